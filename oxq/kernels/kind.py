"""What oxq knows of one kind of kernel: how it is matched, priced and written."""

from __future__ import annotations

from collections.abc import Callable, Container, Mapping, Sequence, Set
from dataclasses import dataclass
from typing import Any, Protocol

from oxq.graph import Graph, Kernel, Node, Way
from oxq.graph.layers import Layer
from oxq.kernels.functions import KernelCall
from oxq.ops.cost import CostModel, Work
from oxq.plan import Placement, Plan


@dataclass(frozen=True)
class Scope:
    """Where a matcher looks."""

    placement: Placement
    #: Those that a kernel on floats may take.
    nodes: Container[Node] = ()
    #: The tensors that exist as 8-bit codes, between which a kernel on codes may run.
    coded: Set[str] = frozenset()
    #: Asked of a kernel whose nodes Block could run too.
    is_wanted: Callable[[Kernel], bool] = lambda kernel: True


class Written(Protocol):
    """A plan's graph as `emit` has written it, in standard ops. A kernel's nodes become the body of its function."""

    plan: Plan
    graph: Graph
    #: The name of each tensor's codes.
    coded: dict[str, str]
    #: For each layer's output, the names of the constants that hold its weights.
    weight_names: dict[str, dict[str, str]]


@dataclass(frozen=True)
class Kind:
    #: The library's op.
    op: str
    #: Whether it takes and gives codes. Such a kernel only replaces static nodes, so it changes no decision.
    on_codes: bool
    match: Callable[[Scope], list[Kernel]]
    #: What one of its nodes adds to its work, when it runs in that way.
    work: Callable[[CostModel, Kernel, Node, Way], Work]
    #: Replaces its nodes by a call. It gives None, and leaves them, if the library could not give their result.
    write: Callable[[Written, Kernel], KernelCall | None]
    #: The ways that it has for a layer with 8-bit weights. It can always run one in float.
    ways: Callable[[Layer], tuple[Way, ...]] = lambda layer: ()


def kernel_of(op: str, nodes: Sequence[Node], operands: Sequence[str], settings: Mapping[str, Any]) -> Kernel:
    """Make the record of a match, from its nodes and the tensors that it takes."""

    def place_of(tensor: str) -> tuple[str, int]:
        reader = next(node for node in nodes if tensor in node.inputs)
        return reader.name, reader.inputs.index(tensor)

    return Kernel(op, tuple(node.name for node in nodes), tuple(map(place_of, operands)), settings)


def nodes_of(plan: Plan, kernel: Kernel) -> list[Node]:
    return [plan.placement.by_name[name] for name in kernel.nodes]


def operands_of(plan: Plan, kernel: Kernel) -> list[str]:
    return [plan.placement.by_name[name].inputs[index] for name, index in kernel.operands]
