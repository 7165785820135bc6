"""A plan on disk: the decisions as JSON, and beside it the rewritten graph that they are about.

Replaying repeats no rewrite and no search, so a plan outlives any change to those.
"""

from __future__ import annotations

import hashlib
import os
from collections.abc import Collection, Iterable
from dataclasses import dataclass, replace
from pathlib import Path

import msgspec

from oxq.config import Config
from oxq.errors import OxqError, cause
from oxq.files import check_destination, read_text, write_together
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
    return path.with_name(name.encode(errors="backslashreplace").decode())


def plan_files(path: str | os.PathLike[str]) -> list[Path]:
    """A saved plan, and the weights file that it names."""
    return [Path(path), Path(path).with_name(Path(_parsed(path).weights.name).name or "?")]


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
    content = write_graph_file(decisions)
    file = PlanFile(
        format=format_of(decisions.plan),
        model_sha256=source.sha256,
        weights=FileRef(graph_path(path).name, _digest(content)),
        made=decisions.provenance,
        nodes=node_decisions(decisions.plan),
        tensors=tensor_decisions(decisions.plan, integer_outputs="io" in decisions.provenance.options),
    )
    write_together({graph_path(path): [content], Path(path): [_one_entry_a_line(file).encode()]}, protected)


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
    files: tuple[Path, Path]
    warnings: list[str]


def read_plan(path: str | os.PathLike[str], source: Source, config: Config, stated: Collection[str]) -> SavedPlan:
    """The decisions as they now stand in the file, and `config` with the options that the plan was made with."""
    file = _parsed(path)
    if not config.refit and file.model_sha256 != (digest := source.sha256):
        raise OxqError(
            f"The plan {path} is for another model: its hash starts {file.model_sha256[:12]}, and that of "
            f"{source.name} starts {digest[:12]}. Add --refit if it is the same model, retrained."
        )
    beside = plan_files(path)[1]
    try:
        content = beside.read_bytes()
    except OSError as error:
        raise OxqError(
            f"Cannot read {beside}, which holds the weights of the plan {path}: {error.strerror}."
        ) from error
    if _digest(content) != file.weights.sha256:
        raise OxqError(f"{beside} is not the file that was saved with the plan {path}. Keep the two together.")
    warnings = list(overruled(config, file, stated))
    config = with_options(config, file, path)
    # Fused ops change no decision, so any plan can be written with them.
    made = (
        msgspec.structs.replace(file.made, options=file.made.options | {"fused_ops": True})
        if config.fused_ops
        else file.made
    )
    stored = read_graph_file(content, made)
    return SavedPlan(
        replace(stored, plan=applied(stored.plan, file, os.fspath(path))), config, (Path(path), beside), warnings
    )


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


def _digest(content: bytes) -> str:
    return hashlib.sha256(content).hexdigest()
