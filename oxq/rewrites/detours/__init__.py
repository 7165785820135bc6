"""Exact rewrites that spell an op which a runtime rejects or gets wrong in ops that it gets right."""

from __future__ import annotations

from collections import Counter
from collections.abc import Collection

from oxq.graph import Graph, Rule, rewrite
from oxq.rewrites.detours.functions import as_elu, floor_as_max, length_as_root, softsign_as_quotient
from oxq.rewrites.detours.windows import ceiling_as_pads, counted_padding_as_pad, pad_as_conv, uneven_as_gathers
from oxq.targets import Target

_BY_RUNTIME: dict[str, tuple[Rule, ...]] = {
    "OpenVINO": (counted_padding_as_pad,),
    "QNN": (
        as_elu,
        floor_as_max,
        softsign_as_quotient,
        length_as_root,
        ceiling_as_pads,
        uneven_as_gathers,
        pad_as_conv,
    ),
}
DETOURS = tuple(rule.__name__ for rules in _BY_RUNTIME.values() for rule in rules)


def detour(source: Graph, target: Target, without: Collection[str] = ()) -> tuple[Graph, Counter[str]]:
    graph = source.copy()
    rules = _BY_RUNTIME.get(target.runtime.name, ())
    return graph, rewrite(graph, [rule for rule in rules if rule.__name__ not in without])
