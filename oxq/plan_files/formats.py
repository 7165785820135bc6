"""The format of a plan. Users keep these files: a change needs a new `FORMAT`, and a step in `migration.py`."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Annotated, Any, Final, Literal

from msgspec import Meta, Struct

from oxq.facts.parts import Block
from oxq.graph.grid import LEAST_SCALE, MOST_SCALE
from oxq.graph.integer_io import Coding
from oxq.plan import Plan

FORMAT: Final = 5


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
    #: The name of its way.
    precision: str
    reason: str = ""
    #: As in its `Spec`.
    rounds_down: bool = False


class KernelDecision(_Entry):
    op: str
    nodes: list[str]


class TensorDecision(_Entry):
    """`value = scale * (code - zero_point)` with unsigned codes, or the tensor or op that settles it."""

    scale: Annotated[float, Meta(ge=LEAST_SCALE / 2, le=2 * MOST_SCALE)] | None = None
    zero_point: Annotated[int, Meta(ge=0)] | None = None
    bits: Literal[8, 16] = 8
    same_as: str = ""
    derived_by: str = ""


class PlanFile(_Entry):
    format: Literal[5]
    model_sha256: str
    weights: FileRef
    made: Provenance
    nodes: dict[str, NodeDecision]
    tensors: dict[str, TensorDecision]
    #: Those that the allocator chose, each under the name of its last node. Fused ops follow from the rest.
    kernels: dict[str, KernelDecision] = {}
    #: The external data of a weights file that would be over 2 GB.
    data: FileRef | None = None


@dataclass(frozen=True)
class Decisions:
    plan: Plan
    provenance: Provenance
    blocks: list[Block]
    #: About this run's options. They are not saved.
    warnings: tuple[str, ...] = ()
