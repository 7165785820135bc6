"""What a pattern is, and what it can say about the nodes that it recognises."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from enum import Enum, auto

from oxq.graph import Graph, Node


class Need(Enum):
    """When the claimed nodes run in integers."""

    ALWAYS = auto()
    #: Whenever their inputs can be had as codes.
    EAGER = auto()
    #: When the nodes before them are integer, unless those would rather hand over floats.
    FOLLOWS = auto()
    #: Only between integer nodes, to spare a round trip.
    BETWEEN = auto()
    #: They compute in float on weights that are stored in 8 bits.
    STORED = auto()
    NEVER = auto()


@dataclass(frozen=True, eq=False)
class Claim:
    pattern: str
    nodes: tuple[Node, ...]
    need: Need
    #: Why they stay float, if they do.
    reason: str = ""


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
