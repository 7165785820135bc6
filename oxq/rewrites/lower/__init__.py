"""Exact rewrites that suit a float graph to onnxruntime's integer kernels. They leave held nodes alone."""

from __future__ import annotations

from collections import Counter
from collections.abc import Collection
from functools import cache

from oxq.graph import Feed, Graph, Node, Rule, rewrite
from oxq.graph.operands import blends
from oxq.graph.shapes import element_counts
from oxq.plan import hold, place
from oxq.rewrites.lower.broadcast import scale_and_shift_as_conv, spread_constants, spread_gate
from oxq.rewrites.lower.channel_padding import pad_channels
from oxq.rewrites.lower.conv_transpose import conv_transpose_as_conv
from oxq.rewrites.lower.layout import pool_channels_last
from oxq.rewrites.lower.pixel_packing import pack_pixels
from oxq.rewrites.lower.resize import conv_before_resize, resize_as_gathers
from oxq.rewrites.normalize.reshapes import merge_reshapes
from oxq.rewrites.normalize.transposes import merge_transposes

__all__ = ["LOWERINGS", "OPTIONAL", "lower", "spread_constants"]

#: The rewrites that only buy speed, and so may be left out where a CPU disagrees.
OPTIONAL = tuple(rule.__name__ for rule in (pad_channels, pack_pixels, resize_as_gathers, spread_gate))
LOWERINGS = (
    *OPTIONAL,
    *(
        rule.__name__
        for rule in (conv_transpose_as_conv, conv_before_resize, scale_and_shift_as_conv, pool_channels_last)
    ),
)
_UNROUNDED = "onnxruntime's 8-bit kernel for it rounds down, which the model that it came in does not"


def lower(source: Graph, example: Feed, without: Collection[str] = ()) -> tuple[Graph, Counter[str]]:
    """The lowered graph, and how often each rewrite applied. `example` tells how large the free axes tend to be."""
    graph = source.copy()
    if any(node.style.weights for node in graph.nodes):
        # The other rewrites would rearrange the weights that it came with, or round values that it does not.
        applied = rewrite(graph, [conv_transpose_as_conv])
        rewrite(graph, [merge_transposes, merge_reshapes])
        return hold(graph, filter(blends, graph.nodes), _UNROUNDED), applied

    def allowed(*rules: Rule) -> list[Rule]:
        return [rule for rule in rules if rule.__name__ not in without]

    applied = rewrite(graph, allowed(conv_transpose_as_conv, conv_before_resize))

    @cache
    def integer_after(rewrites: int) -> set[Node]:
        """Placing is slow, and most rules change nothing."""
        integer = {node for node in place(graph).integer if node.style.bits == 8}
        # As Gathers, a blend of codes runs on them whatever comes after it.
        return integer | {node for node in graph.nodes if blends(node) and graph.producer(node.inputs[0]) in integer}

    def on_integer_nodes(rule: Rule) -> None:
        if rule.__name__ not in without:
            integer = integer_after(applied.total())
            applied[rule.__name__] += sum(rule(graph, n) for n in graph.nodes if n in integer and n in graph)

    on_integer_nodes(scale_and_shift_as_conv)
    if pad_channels.__name__ not in without:
        sizes = element_counts(graph, example)
        applied[pad_channels.__name__] = pad_channels(graph, integer_after(applied.total()), sizes)
    for rule in (pack_pixels, resize_as_gathers, spread_gate, pool_channels_last):
        on_integer_nodes(rule)
    rewrite(graph, allowed(merge_transposes, merge_reshapes))
    return graph, +applied
