"""Every op's record, and the families that follow from them."""

from __future__ import annotations

from oxq.graph import Node
from oxq.ops.record import IntegerForm, Op, Trait
from oxq.ops.records import RECORDS

OPS = {op.name: op for op in RECORDS}
_UNKNOWN = Op("")


def op_of(node: Node) -> Op:
    return OPS.get(node.op, _UNKNOWN)


def having(trait: Trait) -> tuple[str, ...]:
    return tuple(name for name, op in OPS.items() if trait in op.traits)


RESHAPES = having(Trait.RESHAPES)
REARRANGEMENTS = having(Trait.REARRANGES)
SELECTIONS = having(Trait.SELECTS)
UNARY = having(Trait.UNARY)
BINARY = having(Trait.BINARY)
WEIGHT_OPS = having(Trait.WEIGHTS)
GATES = having(Trait.GATES)
SQUASHES = having(Trait.SQUASHES)
AVERAGES = having(Trait.AVERAGES)
CLAMPS = tuple(name for name, op in OPS.items() if op.form is IntegerForm.CLAMP)
#: These give values within the range of their first input, so they can run on its codes.
ON_CODES = tuple(
    name for name, op in OPS.items() if op.form in (IntegerForm.CODES, IntegerForm.RESIZE, IntegerForm.CLAMP)
)
