"""What a pattern is, and what it can say about the nodes that it recognises."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from dataclasses import KW_ONLY, dataclass, field

from oxq.graph.builder import Builder
from oxq.graph.ir import Graph, Node
from oxq.graph.spec import Need


@dataclass(frozen=True, eq=False)
class Claim:
    """Nodes that belong together, the one that gives their result last."""

    nodes: Sequence[Node]
    need: Need = Need.PARTS
    #: Why they stay float, if they do.
    reason: str = ""
    _: KW_ONLY
    #: What to call it, if not by its pattern's name.
    name: str = ""
    #: By tensor: a fixed `(low, high)`, or the tensor whose scale it shares.
    ranges: Mapping[str, tuple[float, float] | str] = field(default_factory=dict)
    #: Adds nodes that compute the same, and returns the tensor that takes the result's place.
    replacement: Callable[[Builder], str] | None = None
    #: The patterns inside a block keep their own names, and a node that one of them declines stays float.
    is_block: bool = False
    #: Whether an override may ask for these nodes in integers, against the claim's `need`.
    can_be_forced: bool = True
    #: Whether the constants of nodes that stay float may still be stored in 8 bits.
    can_store_weights: bool = True


@dataclass(frozen=True)
class Miss:
    pattern: str
    node: Node
    reason: str


#: Gives a claim, the reason for a near miss, or None where nothing resembles the pattern.
Finder = Callable[[Graph, Node], Claim | str | None]


@dataclass(frozen=True)
class Pattern:
    name: str
    roots: tuple[str, ...]
    find: Finder


def pattern(name: str, *roots: str) -> Callable[[Finder], Pattern]:
    """Make a pattern of a function, which is called on each float32 node whose op is one of `roots`."""
    return lambda find: Pattern(name, roots, find)
