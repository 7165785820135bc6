"""A plan on disk: the decisions as JSON, and beside it the rewritten graph that they are about.

Replaying repeats no rewrite and no search, so a plan outlives any change to those.
"""

from __future__ import annotations

import hashlib
import os
from collections.abc import Callable, Collection, Iterable
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path

import msgspec
import onnx

from oxq import bulk
from oxq.bulk import writing
from oxq.bulk.tensors import read_light, tensors
from oxq.config import Config
from oxq.decoding import read_text
from oxq.errors import OxqError, cause, encodable
from oxq.files import check_destination, write_together
from oxq.models.source import Source
from oxq.plan.files.decisions import applied, node_decisions, tensor_decisions
from oxq.plan.files.formats import FORMAT, Decisions, FileRef, PlanFile, format_of
from oxq.plan.files.graph_file import read_graph_file, write_graph_file
from oxq.plan.files.options import overruled, with_options

__all__ = ["Decisions", "SavedPlan", "graph_path", "plan_files", "read_plan", "write_plan"]


def graph_path(path: str | os.PathLike[str]) -> Path:
    """No two plans' names lead to the same one."""
    path = Path(path)
    name = f"{path.stem}.weights.onnx" if path.suffix == ".json" else f"{path.name}-weights.onnx"
    return path.with_name(encodable(name))


def plan_files(path: str | os.PathLike[str]) -> list[Path]:
    """A saved plan, and the files of weights that it names."""
    file = _parsed(path)
    return [Path(path), *(Path(path).with_name(Path(ref.name).name or "?") for ref in (file.weights, file.data) if ref)]


def _check_unshared(path: Path) -> None:
    """The first release gave `plan.fast` and `plan` the weights file that `plan.json` has."""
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
    model, weights = write_graph_file(decisions), graph_path(path)
    contents: dict[Path, Callable[[], Iterable[bytes]]] = {weights: partial(writing.serialized, model)}
    if bulk.size_of(model) > writing.MOST_BYTES:
        content, data = writing.with_external_data(model, f"{weights.name}.data")
        contents = {weights: lambda: [content], weights.with_name(f"{weights.name}.data"): data}
    first, *others = (FileRef(name.name, writing.digest_of(chunks())) for name, chunks in contents.items())
    file = PlanFile(
        format=format_of(decisions.plan, has_data=bool(others)),
        model_sha256=source.sha256,
        weights=first,
        data=others[0] if others else None,
        made=decisions.provenance,
        nodes=node_decisions(decisions.plan),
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
    files: list[Path]
    warnings: list[str]


def read_plan(path: str | os.PathLike[str], source: Source, config: Config, stated: Collection[str]) -> SavedPlan:
    """The decisions as they now stand in the file, and `config` with the options that the plan was made with."""
    file = _parsed(path)
    if not config.refit and file.model_sha256 != (digest := source.sha256):
        raise OxqError(
            f"The plan {path} is for another model: its hash starts {file.model_sha256[:12]}, and that of "
            f"{source.name} starts {digest[:12]}. Add --refit if it is the same model, retrained."
        )
    files = plan_files(path)
    model = _read_weights(files, [ref for ref in (file.weights, file.data) if ref])
    warnings = list(overruled(config, file, stated))
    config = with_options(config, file, path)
    # Fused ops change no decision, so any plan can be written with them.
    made = (
        msgspec.structs.replace(file.made, options=file.made.options | {"fused_ops": True})
        if config.fused_ops
        else file.made
    )
    stored = read_graph_file(model, made)
    return SavedPlan(replace(stored, plan=applied(stored.plan, file, os.fspath(path))), config, files, warnings)


def _parsed(path: str | os.PathLike[str]) -> PlanFile:
    try:
        content = msgspec.json.decode(read_text(path))
        version = content.get("format") if isinstance(content, dict) else None
        if isinstance(version, int) and version > FORMAT:
            raise OxqError(f"The plan {path} has format {version}, and this oxq reads up to {FORMAT}. Upgrade oxq.")
        return msgspec.convert(content, PlanFile)
    except (msgspec.DecodeError, msgspec.ValidationError) as error:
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
