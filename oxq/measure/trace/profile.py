"""Time a model kernel by kernel, and charge each kernel to a step."""

from __future__ import annotations

import statistics
import tempfile
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

from oxq.graph import Feed, Node
from oxq.measure.trace.traced_model import TracedModel
from oxq.ops.qdq import DQ
from oxq.targets.cpu.kernels import is_float_layer, is_integer_kernel

_RUNS = 9
# In onnxruntime's profile, the event for a kernel's run has its name with this suffix.
_EVENT_SUFFIX = "_kernel_time"


class _Kernel(NamedTuple):
    name: str
    op: str


@dataclass(frozen=True)
class Profile:
    """Where a model's time goes, in milliseconds."""

    step_ms: list[float]
    #: The kinds of kernel that each step runs.
    step_ops: list[set[str]]
    #: By kind of kernel, the slowest first.
    op_ms: dict[str, float]

    def is_integer(self, step: int, is_marked_integer: bool) -> bool:
        """Return whether a step really runs in integers.

        One with neither a float layer nor an integer kernel does so if its graph is marked for it, and no DQ runs.
        """
        ops = self.step_ops[step]
        if any(map(is_float_layer, ops)):
            return False
        if any(map(is_integer_kernel, ops)):
            return True
        return is_marked_integer and DQ not in ops


def profile(model: TracedModel, steps: Sequence[Sequence[Node]], feed: Feed, total_ms: float | None) -> Profile:
    """Time each kernel of a model on one call, and sum the times by step and by kind.

    Profiling slows each kernel a little, so the times are scaled to add up to `total_ms`, if that is known.
    """
    kernel_ms = _median_kernel_ms(model, feed)
    profiled_ms = sum(kernel_ms.values())
    scale = total_ms / profiled_ms if total_ms and profiled_ms else 1

    step_by_name = _step_by_name(steps)
    step_ms = [0.0] * len(steps)
    step_ops: list[set[str]] = [set() for _ in steps]
    op_ms: dict[str, float] = {}
    step = 0
    for kernel, measured_ms in kernel_ms.items():
        milliseconds = scale * measured_ms
        op_ms[kernel.op] = op_ms.get(kernel.op, 0) + milliseconds
        step = _step_of(kernel, step_by_name, previous=step)
        if steps:
            step_ms[step] += milliseconds
            step_ops[step].add(kernel.op)
    slowest_first = dict(sorted(op_ms.items(), key=lambda item: -item[1]))
    return Profile(step_ms, step_ops, slowest_first)


def _median_kernel_ms(model: TracedModel, feed: Feed) -> dict[_Kernel, float]:
    """Run onnxruntime's profiler, and return each kernel's time in the order in which they run."""
    with tempfile.TemporaryDirectory(prefix="oxq-") as folder:
        session = model.session(model.graph.outputs, profile=Path(folder, "profile"))
        for _ in range(_RUNS):
            session.run(model.encode(feed))
        events = [event for event in session.profile() if event["name"].endswith(_EVENT_SUFFIX)]
    microseconds: dict[_Kernel, list[int]] = {}
    for event in events:
        kernel = _Kernel(event["name"].removesuffix(_EVENT_SUFFIX), event["args"]["op_name"])
        microseconds.setdefault(kernel, []).append(event["dur"])
    return {kernel: statistics.median(times) / 1000 for kernel, times in microseconds.items()}


def _step_by_name(steps: Sequence[Sequence[Node]]) -> dict[str, int]:
    """Map the name of each node and of its result to the first step that has it."""
    step_by_name = {}
    for index in reversed(range(len(steps))):
        for node in steps[index]:
            step_by_name[node.name] = index
            step_by_name[node.output] = index
    return step_by_name


def _step_of(kernel: _Kernel, step_by_name: Mapping[str, int], previous: int) -> int:
    """Return the step that a kernel belongs to, or else that of the kernel before it.

    onnxruntime names a kernel after a node or a tensor that went into it, with something added. So the longest known
    name inside the kernel's decides.
    """
    contained = [name for name in step_by_name if name in kernel.name]
    return step_by_name[max(contained, key=len)] if contained else previous
