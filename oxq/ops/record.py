"""What oxq knows of one ONNX op. An op with no record stays float, and nothing passes through it."""

from __future__ import annotations

import math
from collections.abc import Callable
from dataclasses import dataclass, field
from enum import Enum, Flag, auto

from oxq.graph import Graph, Node
from oxq.graph.claims import Pattern

FIRST = slice(1)
ALL = slice(None)


class Trait(Flag):
    NONE = 0
    #: Keeps every element, in order.
    RESHAPES = auto()
    #: Keeps every element, in any order.
    REARRANGES = auto()
    #: Keeps some of the elements.
    SELECTS = auto()
    #: Works on each element of one tensor, or of two.
    UNARY = auto()
    BINARY = auto()
    #: Goes from shut at 0 to open at 1.
    GATES = auto()
    #: Turns logits into probabilities.
    SQUASHES = auto()
    POOLS = auto()
    AVERAGES = auto()
    #: Only its largest inputs count.
    PICKS = auto()
    #: Does a model's heavy arithmetic.
    WEIGHTS = auto()
    #: Holds layers of its own, as a recurrent op or a subgraph does.
    NESTS = auto()
    #: Its integer kernel can give floats at no cost.
    FLOAT_RESULT = auto()
    #: Keeps its channels apart, so idle ones can be added.
    PER_CHANNEL = auto()
    #: onnxruntime fuses it with a DQ before and a Q after.
    FUSES = auto()
    #: Between a DQ and a Q, onnxruntime makes it integer even where it is meant to stay float.
    FUSES_UNASKED = auto()


class IntegerForm(Enum):
    """How `emit` spells the op in integers."""

    #: DQ, op, Q.
    QDQ = auto()
    #: On its input's codes, as they are.
    CODES = auto()
    #: On the codes if it only copies them. A blend is rounded, on the same grid.
    RESIZE = auto()
    #: A Clip of the codes, unless their grid already ends there.
    CLAMP = auto()
    #: As `x * factor + offset`, which the same codes can stand for on another grid.
    AFFINE = auto()
    HARD_SIGMOID = auto()
    TANH = auto()
    SUBTRACTION = auto()


def never(graph: Graph, node: Node, axis: int) -> bool:
    return False


def always(graph: Graph, node: Node, axis: int) -> bool:
    return True


@dataclass(frozen=True)
class Op:
    name: str
    traits: Trait = Trait.NONE
    #: Which inputs carry values.
    data: slice = field(default_factory=lambda: FIRST)
    #: When it runs in integers, or why it cannot. Empty where that takes a look at its neighbours: see `patterns`.
    pattern: Pattern | None = None
    form: IntegerForm = IntegerForm.QDQ
    #: Whether a factor for each channel along that axis comes out as it went in.
    passes_gains: Callable[[Graph, Node, int], bool] = never
    #: The inputs beyond which its result no longer changes.
    span: Callable[[Node], tuple[float, float]] = lambda node: (-math.inf, math.inf)
