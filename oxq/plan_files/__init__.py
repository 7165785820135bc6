"""A plan on disk: the decisions as JSON, and beside it the rewritten graph that they are about.

Replaying repeats no rewrite and no search, so a plan outlives any change to those.
"""

from __future__ import annotations

import hashlib
import os
from collections.abc import Callable, Collection, Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import Any

import msgspec
import onnx

from oxq import bulk
from oxq.bulk import writing
from oxq.bulk.tensors import read_light, tensors
from oxq.config import Config, uses_library
from oxq.decoding import read_text
from oxq.errors import OxqError, cause, encodable
from oxq.files import check_destination, write_together
from oxq.kernels import with_fused_ops
from oxq.models.source import Source
from oxq.plan_files.decisions import applied, kernel_decisions, node_decisions, tensor_decisions
from oxq.plan_files.formats import FORMAT, Decisions, FileRef, PlanFile
from oxq.plan_files.graph_file import read_graph_file, write_graph_file
from oxq.plan_files.migration import EARLIER_FORMATS, migrated
from oxq.plan_files.options import overruled, with_options
from oxq.targets import target_of

__all__ = ["Decisions", "SavedPlan", "graph_path", "plan_files", "read_plan", "write_plan"]


def graph_path(path: str | os.PathLike[str]) -> Path:
    """Name the weights file of a plan. No two plans' names lead to the same one."""
    path = Path(path)
    name = f"{path.stem}.weights.onnx" if path.suffix == ".json" else f"{path.name}-weights.onnx"
    return path.with_name(encodable(name))


class _Header(msgspec.Struct):
    """What every format says in the same way."""

    format: int
    model_sha256: str
    weights: FileRef
    data: FileRef | None = None

    @property
    def refs(self) -> list[FileRef]:
        return [ref for ref in (self.weights, self.data) if ref]


def plan_files(path: str | os.PathLike[str]) -> list[Path]:
    """List a saved plan, and the files of weights that it names."""
    header, _ = _parsed(path)
    return [Path(path), *(Path(path).with_name(Path(ref.name).name or "?") for ref in header.refs)]


def _check_unshared(path: Path) -> None:
    """Refuse to replace the weights file of another plan, such as one that was renamed from this name."""
    weights = graph_path(path)
    for other in path.parent.iterdir() if weights.exists() else ():
        if other.stem == path.stem and other.name != path.name and other.is_file():
            with open(other, "rb") as file:
                head = file.read(1024)
            if b'"model_sha256"' in head and f'"{weights.name}"'.encode() in head:
                raise OxqError(f"Will not write {weights}: it belongs to the plan {other}. Choose another name.")


def write_plan(path: str | os.PathLike[str], decisions: Decisions, source: Source, protected: Iterable[Path]) -> None:
    protected = list(protected)
    check_destination(path, protected)
    _check_unshared(Path(path))
    bulk.use_disk_for(source.size)
    model = write_graph_file(decisions)
    weights = graph_path(path)
    contents: dict[Path, Callable[[], Iterable[bytes]]] = {weights: partial(writing.serialized, model)}
    if bulk.size_of(model) > writing.MOST_BYTES:
        content, data = writing.with_external_data(model, f"{weights.name}.data")
        contents = {weights: lambda: [content], weights.with_name(f"{weights.name}.data"): data}
    first, *others = (FileRef(name.name, writing.digest_of(chunks())) for name, chunks in contents.items())
    file = PlanFile(
        format=FORMAT,
        model_sha256=source.sha256,
        weights=first,
        data=others[0] if others else None,
        made=decisions.provenance,
        nodes=node_decisions(decisions.plan),
        kernels=kernel_decisions(decisions.plan),
        tensors=tensor_decisions(decisions.plan, integer_outputs="io" in decisions.provenance.options),
    )
    written = {name: chunks() for name, chunks in contents.items()}
    write_together(written | {Path(path): [_one_entry_a_line(file).encode()]}, protected)


def _one_entry_a_line(file: PlanFile) -> str:
    def line(key: str, value: object) -> str:
        return msgspec.json.format(msgspec.json.encode({key: value}), indent=0).decode()[1:-1]

    parts = []
    for key, value in msgspec.to_builtins(file).items():
        entries = ",\n".join(f"    {line(*entry)}" for entry in value.items()) if isinstance(value, dict) else ""
        parts.append(f'  "{key}": {{\n{entries}\n  }}' if entries else f"  {line(key, value)}")
    return "{\n" + ",\n".join(parts) + "\n}\n"


@dataclass(frozen=True)
class SavedPlan:
    decisions: Decisions
    config: Config
    warnings: list[str]


def read_plan(path: str | os.PathLike[str], source: Source, config: Config, stated: Collection[str]) -> SavedPlan:
    """Read the decisions as they now stand in the file, and give `config` the options that the plan was made with."""
    header, content = _parsed(path)
    if not config.refit and header.model_sha256 != source.sha256:
        raise OxqError(
            f"The plan {path} is for another model: its hash starts {header.model_sha256[:12]}, and that of "
            f"{source.name} starts {source.sha256[:12]}. Add --refit if it is the same model, retrained."
        )
    files = plan_files(path)
    model = _read_weights(files, header.refs)
    with _validating(path):
        file = msgspec.convert(migrated(content, model) if header.format in EARLIER_FORMATS else content, PlanFile)
    warnings = list(overruled(config, file, stated))
    config = with_options(config, file, path)
    made = file.made
    if config.fused_ops:  # They change no decision, so any plan can be written with them.
        made = msgspec.structs.replace(made, options=made.options | {"fused_ops": True})
    stored = read_graph_file(model, made, target_of(config))
    plan = applied(stored.plan, file, os.fspath(path))
    if uses_library(config):
        plan = with_fused_ops(plan)
    return SavedPlan(replace(stored, plan=plan), config, warnings)


def _parsed(path: str | os.PathLike[str]) -> tuple[_Header, dict[str, Any]]:
    with _validating(path):
        content = msgspec.json.decode(read_text(path), type=dict[str, Any])
        version = content.get("format")
        if isinstance(version, int) and version > FORMAT:
            raise OxqError(f"The plan {path} has format {version}, and this oxq reads up to {FORMAT}. Upgrade oxq.")
        return msgspec.convert(content, _Header), content


@contextmanager
def _validating(path: str | os.PathLike[str]) -> Iterator[None]:
    try:
        yield
    except msgspec.DecodeError as error:
        raise OxqError(
            f"{path} is not a valid plan: {cause(error)}. Mend it, or make a new one with --save-plan."
        ) from error


def _read_weights(files: list[Path], refs: list[FileRef]) -> onnx.ModelProto:
    plan, *others = files
    for beside, ref in zip(others, refs, strict=True):
        try:
            with open(beside, "rb") as file:
                digest = hashlib.file_digest(file, "sha256").hexdigest()
        except OSError as error:
            raise OxqError(
                f"Cannot read {beside}, which holds the weights of the plan {plan}: {error.strerror}."
            ) from error
        if digest != ref.sha256:
            raise OxqError(f"{beside} is not the file that was saved with the plan {plan}. Keep them together.")
    model = onnx.load_model_from_string(others[0].read_bytes())
    named = {entry.value for tensor in tensors(model) for entry in tensor.external_data if entry.key == "location"}
    if not named <= {beside.name for beside in others[1:]}:
        raise OxqError(
            "The weights file of a plan cannot refer to other external data. Make a new plan with --save-plan."
        )
    is_large = bulk.use_disk_for(sum(beside.stat().st_size for beside in others))
    return read_light(model, plan.absolute().parent) if is_large or named else model
