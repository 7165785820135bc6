"""Time a model kernel by kernel, and charge each kernel to a step."""

from __future__ import annotations

import statistics
import tempfile
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from oxq.graph import Feed, Node
from oxq.measure.trace.open_model import OpenModel
from oxq.ops.qdq import DQ
from oxq.targets.cpu.kernels import is_float_layer, is_integer_kernel

_RUNS = 9
_SUFFIX = "_kernel_time"


@dataclass(frozen=True)
class Profile:
    #: By step.
    milliseconds: list[float]
    ops: list[set[str]]
    #: The slowest first.
    by_op: dict[str, float]

    def is_integer(self, step: int, marked: bool) -> bool:
        """A step with no kernel of either kind works on codes, or on floats, as its graph is marked."""
        ops = self.ops[step]
        return not any(map(is_float_layer, ops)) and (any(map(is_integer_kernel, ops)) or (marked and DQ not in ops))


def profile(side: OpenModel, steps: Sequence[Sequence[Node]], feed: Feed, total_ms: float | None) -> Profile:
    """Profiling slows each kernel a little, so the times are scaled to add up to `total_ms`."""
    with tempfile.TemporaryDirectory(prefix="oxq-") as folder:
        session = side.session(side.graph.outputs, profile=Path(folder, "profile"))
        for _ in range(_RUNS):
            session.run(side.encode(feed))
        events = [event for event in session.profile() if event["name"].endswith(_SUFFIX)]
    durations: dict[tuple[str, str], list[int]] = {}
    for event in events:
        durations.setdefault((event["name"].removesuffix(_SUFFIX), event["args"]["op_name"]), []).append(event["dur"])

    # onnxruntime names a kernel after a node or a tensor that went into it, with something added.
    owners = {
        name: index for index, nodes in reversed(list(enumerate(steps))) for n in nodes for name in (n.name, n.output)
    }
    found = Profile([0.0] * len(steps), [set() for _ in steps], {})
    by_op: dict[str, float] = {}
    medians = {key: statistics.median(times) / 1000 for key, times in durations.items()}
    scale = total_ms / sum(medians.values()) if total_ms and any(medians.values()) else 1
    step = 0
    for (name, op), profiled in medians.items():
        median = scale * profiled
        by_op[op] = by_op.get(op, 0) + median
        step = owners.get(max((known for known in owners if known in name), key=len, default=""), step)
        if steps:
            found.milliseconds[step] += median
            found.ops[step].add(op)
    found.by_op.update(sorted(by_op.items(), key=lambda item: -item[1]))
    return found
