"""Exact rewrites that suit a float graph to onnxruntime's integer kernels. They leave float nodes alone."""

from __future__ import annotations

from collections import Counter
from collections.abc import Collection, Mapping
from dataclasses import dataclass, field
from typing import TypeVar

from oxq.graph import Constraint, Feed, Graph, Node, Rule, rewrite
from oxq.graph.operands import blends
from oxq.graph.shapes import element_counts
from oxq.plan import place
from oxq.plan.constraints.edits import narrowed
from oxq.rewrites.lower.broadcast import scale_and_shift_as_conv, spread_constants, spread_gate
from oxq.rewrites.lower.channel_padding import pad_channels
from oxq.rewrites.lower.conv_transpose import conv_transpose_as_conv
from oxq.rewrites.lower.float_result import conv_as_gemm
from oxq.rewrites.lower.groups import merge_groups, repeat_channels
from oxq.rewrites.lower.layout import pool_channels_last
from oxq.rewrites.lower.mean_token import split_off_mean_token
from oxq.rewrites.lower.pixel_packing import pack_pixels
from oxq.rewrites.lower.resize import conv_before_resize, resize_as_gathers
from oxq.rewrites.lower.sources import traced_back
from oxq.rewrites.normalize.reshapes import merge_reshapes
from oxq.rewrites.normalize.transposes import merge_transposes

Known = TypeVar("Known")
#: The rewrites that only buy speed, and so may be left out where a CPU disagrees.
OPTIONAL = tuple(
    rule.__name__ for rule in (pad_channels, pack_pixels, resize_as_gathers, spread_gate, repeat_channels, merge_groups)
)
_OTHERS = (
    conv_transpose_as_conv,
    conv_before_resize,
    scale_and_shift_as_conv,
    pool_channels_last,
    split_off_mean_token,
)
LOWERINGS = (*OPTIONAL, *(rule.__name__ for rule in _OTHERS))
_UNROUNDED = Constraint.in_float(
    "onnxruntime's 8-bit kernel for it rounds down, which the model that it came in does not"
)


@dataclass(frozen=True)
class Lowered:
    graph: Graph
    rewrites: Counter[str]
    #: For each tensor, the one before lowering whose values it has.
    sources: dict[str, str]
    #: What each linear Resize gave before lowering, and what it read. Its result is observed only if it was static.
    blended: dict[str, str] = field(default_factory=dict)

    def inherited(self, known: Mapping[str, Known]) -> dict[str, Known]:
        """Extend what is known of the tensors before lowering to those after it."""
        found = dict(known)
        for y, x in self.blended.items():
            if x in found:
                found.setdefault(y, found[x])
        return {name: found[source] for name, source in self.sources.items() if source in found}


def as_layers(source: Graph, without: Collection[str] = ()) -> tuple[Graph, Counter[str]]:
    """Write as Convs what can run as one, and count the rewrites. This comes before any precision is assigned."""
    graph = source.copy()
    if _came_quantized(graph):
        applied = rewrite(graph, [conv_transpose_as_conv])
        rewrite(graph, [merge_transposes, merge_reshapes])
        return narrowed(graph, filter(blends, graph.nodes), _UNROUNDED), applied
    applied = rewrite(graph, _allowed(without, conv_transpose_as_conv, conv_before_resize, split_off_mean_token))
    if scale_and_shift_as_conv.__name__ not in without:
        applied += _on_nodes(graph, scale_and_shift_as_conv, _integer_nodes(graph))
    rewrite(graph, _allowed(without, merge_transposes, merge_reshapes))
    return graph, applied


def lower(source: Graph, example: Feed, without: Collection[str] = ()) -> Lowered:
    """Give the integer nodes their fastest kernels. `example` tells how large the free axes tend to be."""
    graph = source.copy()
    applied = Counter[str]()
    if not _came_quantized(graph):
        integer = _integer_nodes(graph)
        # These come first, since the dense Convs that they give may be padded or packed.
        for rule in _allowed(without, repeat_channels, merge_groups):
            applied += _on_nodes(graph, rule, integer)
        if applied:
            integer = _integer_nodes(graph)
        if pad_channels.__name__ not in without:
            applied[pad_channels.__name__] = pad_channels(graph, integer, element_counts(graph, example))
        outputs = {node.output for node in integer}  # Padding replaces nodes, but not their tensors.
        for rule in _allowed(without, pack_pixels, resize_as_gathers, spread_gate, pool_channels_last):
            applied += _on_nodes(graph, rule, {node for node in graph.nodes if node.output in outputs})
    rewrite(graph, [conv_as_gemm])
    # Merging the changes of layout removes the links to the old tensors, so those are followed first.
    sources = traced_back(graph, unlowered(source).sources)
    rewrite(graph, _allowed(without, merge_transposes, merge_reshapes))
    spread_constants(graph, _near_integers(graph))
    blended = {node.output: node.inputs[0] for node in source.nodes if blends(node)}
    return Lowered(graph, +applied, traced_back(graph, sources), blended)


def unlowered(graph: Graph) -> Lowered:
    tensors = (*graph.inputs, *(name for node in graph.nodes for name in node.outputs))
    return Lowered(graph, Counter(), {name: name for name in tensors})


def _came_quantized(graph: Graph) -> bool:
    """Most rewrites would rearrange the weights that such a model came with, or round values that it does not."""
    return any(node.spec.weights for node in graph.nodes)


def _allowed(without: Collection[str], *rules: Rule) -> list[Rule]:
    return [rule for rule in rules if rule.__name__ not in without]


def _on_nodes(graph: Graph, rule: Rule, nodes: Collection[Node]) -> Counter[str]:
    return Counter(rule.__name__ for node in graph.nodes if node in nodes and node in graph and rule(graph, node))


def _integer_nodes(graph: Graph) -> set[Node]:
    integer = {node for node in place(graph).static if node.spec.bits == 8}
    # As Gathers, a blend of codes runs on them whatever comes after it.
    return integer | {node for node in graph.nodes if blends(node) and graph.producer(node.inputs[0]) in integer}


def _near_integers(graph: Graph) -> list[Node]:
    """The nodes that run channels-last as the integer Convs do: all but those that follow a float Conv."""
    planar: set[str] = set()
    for node in graph.nodes:
        is_planar = not node.may_be_static if node.op == "Conv" else not planar.isdisjoint(node.inputs)
        if is_planar:
            planar.update(node.outputs)
    return [node for node in graph.nodes if node.may_be_static or node.output not in planar]
