"""A plan on disk: the decisions as JSON, and beside it the rewritten graph that they are about.

Replaying repeats no rewrite and no search, so a plan outlives any change to those.
"""

from __future__ import annotations

import hashlib
import os
from collections.abc import Iterable
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import msgspec

from oxq.config import Config, deciding_options
from oxq.errors import OxqError, cause
from oxq.files import check_destination, read_text, write_atomically
from oxq.models.source import Source
from oxq.plan.files.decisions import applied, node_decisions, tensor_decisions
from oxq.plan.files.formats import FORMAT, Decisions, FileRef, PlanFile, format_of
from oxq.plan.files.graph_file import read_graph_file, write_graph_file

__all__ = ["Decisions", "SavedPlan", "graph_path", "read_plan", "write_plan"]

# On a replay, samples only serve the report.
_ABOUT_SAMPLES = ("samples", "preprocess", "mean", "std", "bgr", "resize", "input_shape", "input_range")
# These hold on a replay too, as the plan has them unless they are given anew.
_ABOUT_JUDGING = ("input_value", "state", "task", "threshold", "min_sqnr", "min_agreement")


def graph_path(path: str | os.PathLike[str]) -> Path:
    return Path(path).with_name(f"{Path(path).stem}.weights.onnx")


def write_plan(path: str | os.PathLike[str], decisions: Decisions, source: Source, protected: Iterable[Path]) -> None:
    protected = list(protected)
    check_destination(path, protected)
    content = write_graph_file(decisions)
    file = PlanFile(
        format=format_of(decisions.plan),
        model_sha256=source.sha256,
        weights=FileRef(graph_path(path).name, _digest(content)),
        made=decisions.provenance,
        nodes=node_decisions(decisions.plan),
        tensors=tensor_decisions(decisions.plan, integer_outputs="io" in decisions.provenance.options),
    )
    write_atomically(graph_path(path), content, protected)
    write_atomically(path, _one_entry_a_line(file).encode(), protected)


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


def read_plan(path: str | os.PathLike[str], source: Source, config: Config) -> SavedPlan:
    """The decisions as they now stand in the file, and `config` with the options that the plan was made with."""
    file = _parsed(path)
    if file.model_sha256 != (digest := source.sha256):
        raise OxqError(
            f"The plan {path} is for another model: its hash starts {file.model_sha256[:12]}, and that of "
            f"{source.name} starts {digest[:12]}. Make a new plan with --save-plan."
        )
    beside = Path(path).with_name(Path(file.weights.name).name or "?")
    try:
        content = beside.read_bytes()
    except OSError as error:
        raise OxqError(
            f"Cannot read {beside}, which holds the weights of the plan {path}: {error.strerror}."
        ) from error
    if _digest(content) != file.weights.sha256:
        raise OxqError(f"{beside} is not the file that was saved with the plan {path}. Keep the two together.")
    config = _with_options(config, file, path)
    # Fused ops change no decision, so any plan can be written with them.
    made = (
        msgspec.structs.replace(file.made, options=file.made.options | {"fused_ops": True})
        if config.fused_ops
        else file.made
    )
    stored = read_graph_file(content, made)
    return SavedPlan(replace(stored, plan=applied(stored.plan, file, os.fspath(path))), config, (Path(path), beside))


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


def _with_options(config: Config, file: PlanFile, path: str | os.PathLike[str]) -> Config:
    made_with, usual = file.made.options, deciding_options(Config())
    for name, value in deciding_options(config).items():
        if name not in (*_ABOUT_SAMPLES, *_ABOUT_JUDGING, "max_drop", "fused_ops") and value not in (
            usual.get(name),
            made_with.get(name),
        ):
            raise OxqError(
                f"The plan {path} settles {name}, so {value!r} would have no effect. Edit the plan, or leave it out."
            )
    if (config.patterns or config.plugin) and "patterns" not in made_with:
        raise OxqError(f"The plan {path} was made without patterns of your own, so they would have no effect.")
    kept: dict[str, Any] = {name: made_with[name] for name in ("target", "io", "fused_ops") if name in made_with}
    kept |= {
        name: made_with[name] for name in _ABOUT_JUDGING if name in made_with and getattr(config, name) in (None, {})
    }
    shapes = {**file.made.input_shapes, **config.input_shape}
    return replace(config, **kept, input_shape=shapes, input_range=config.input_range or file.made.input_range)


def _digest(content: bytes) -> str:
    return hashlib.sha256(content).hexdigest()
