"""The format of a plan. Users keep these files: a change needs a new `FORMAT`, and a reader for the old one."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Annotated, Any, Final, Literal

from msgspec import Meta, Struct

from oxq.facts.parts import Block
from oxq.graph.grid import LEAST_SCALE, MOST_SCALE
from oxq.graph.integer_io import Coding
from oxq.graph.operands import blends
from oxq.ops import Trait, op_of
from oxq.plan import Plan

#: Format 2 adds the precision "dynamic", and rounds a linear Resize to nearest. Format 3 adds `data`.
#: Format 4 gives the precision "weights" to any op that reads a large constant, and adds "blockwise" and `fused`.
FORMAT: Final = 4


class _Entry(Struct, forbid_unknown_fields=True, omit_defaults=True):
    pass


class FileRef(_Entry):
    name: str
    sha256: str


class Provenance(_Entry):
    """How the plan came about."""

    #: The options that decided anything, as the model's metadata records them.
    options: dict[str, Any]
    steps: list[str]
    rewrites: dict[str, int]
    from_generated_data: bool
    #: Of one call, so that a replay can run the model with no samples.
    input_shapes: dict[str, list[int]]
    input_range: tuple[float, float] | None
    #: With integer `io`: what the inputs' codes stand for.
    input_codings: dict[str, Coding]


class NodeDecision(_Entry):
    op: str
    #: With "weights", it computes in float on weights that are stored in 8 bits. With "dynamic", it multiplies
    #: by those in integers, on a scale that is found at run time. With "blockwise", each block has its own.
    precision: Literal["integer", "dynamic", "blockwise", "weights", "float"]
    reason: str = ""
    #: It is part of a block. "dynamic" then means a scale for each pixel.
    fused: bool = False


class TensorDecision(_Entry):
    """`value = scale * (code - zero_point)` with unsigned codes, or the tensor or op that settles it."""

    scale: Annotated[float, Meta(ge=LEAST_SCALE / 2, le=2 * MOST_SCALE)] | None = None
    zero_point: Annotated[int, Meta(ge=0)] | None = None
    bits: Literal[8, 16] = 8
    same_as: str = ""
    derived_by: str = ""


class PlanFile(_Entry):
    format: Literal[1, 2, 3, 4]
    model_sha256: str
    weights: FileRef
    made: Provenance
    nodes: dict[str, NodeDecision]
    tensors: dict[str, TensorDecision]
    #: The external data of a weights file that would be over 2 GB.
    data: FileRef | None = None


def format_of(plan: Plan, *, has_data: bool) -> Literal[1, 2, 3, 4]:
    """Give the earliest format that means the same, since earlier releases read it too."""
    others = [node for node in plan.placement.stored if node.output not in plan.weights]
    if any(Trait.NESTS not in op_of(node).traits for node in others) or any(
        n.spec.scales_at_run_time or n.spec.smoothed or n.spec.weight_bits != 8 for n in plan.graph.nodes
    ):
        return 4
    if has_data:
        return 3
    resizes = [node for node in plan.placement.integer if blends(node)]
    if any(node.spec.truncates for node in resizes):
        return 1
    return 2 if plan.placement.dynamic or resizes else 1


@dataclass(frozen=True)
class Decisions:
    plan: Plan
    provenance: Provenance
    blocks: list[Block]
    #: About this run's options. They are not saved.
    warnings: tuple[str, ...] = ()
