"""What `diff` asks of any two models: that they have one interface, and that the second meets the limits."""

from __future__ import annotations

from oxq.config import Config
from oxq.data.feeds import describe
from oxq.errors import OxqError
from oxq.facts.parts import Speed
from oxq.graph import TensorType
from oxq.measure.verdict import limits
from oxq.measure.verdict.judge import Judgement
from oxq.models.source import Source
from oxq.targets.protocol import Runtime


def shortfalls(judgement: Judgement, speed: Speed, config: Config) -> list[str]:
    """List the limits on fidelity, the verdict and the speed that are missed."""
    missed = limits.fidelity_shortfalls(judgement.outputs, config)
    missed += limits.verdict_shortfalls(judgement.worst.verdict, config)
    if config.min_speedup is not None and speed.speedup < config.min_speedup:
        missed.append(f"the speed is {limits.rounded_down(speed.speedup, 2)}× float's, not {config.min_speedup:g}")
    return missed


def untimed_notices(runtime: Runtime) -> list[str]:
    if runtime.runs_here and runtime.can_be_timed:
        return []
    return [f"The speeds are those of onnxruntime on this CPU. They say nothing about {runtime.name}."]


def check_interfaces(first: Source, second: Source) -> None:
    for side, ours, theirs in (("inputs", first.inputs, second.inputs), ("outputs", first.outputs, second.outputs)):
        if ours.keys() != theirs.keys():
            raise OxqError(
                f"The {side} differ: {first.name} has {list(ours)}, and {second.name} has {list(theirs)}. "
                "Compare a model with one that was made from it."
            )
        for name, kind in ours.items():
            if not _agree(kind, theirs[name]):
                raise OxqError(
                    f"{name!r} is {describe(kind)} in {first.name}, but {describe(theirs[name])} in {second.name}. "
                    "The two models must have one interface."
                )


def _agree(first: TensorType, second: TensorType) -> bool:
    if first.shape is None or second.shape is None:
        return first.dtype == second.dtype
    sizes = [
        (a, b) for a, b in zip(first.shape, second.shape, strict=False) if isinstance(a, int) and isinstance(b, int)
    ]
    return first.dtype == second.dtype and len(first.shape) == len(second.shape) and all(a == b for a, b in sizes)
