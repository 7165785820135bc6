"""Turn what the user and the target ask for into marks on a normalized graph, which later rewrites carry along."""

from __future__ import annotations

from collections.abc import Collection, Mapping

from oxq.config import Config, Override
from oxq.errors import OxqError
from oxq.graph import Graph
from oxq.patterns.plugins import own_patterns as own_patterns
from oxq.patterns.replacements import replace_subgraphs as replace_subgraphs
from oxq.patterns.survey import Survey
from oxq.patterns.survey import survey as survey
from oxq.plan.marking.claims import apply_claims
from oxq.plan.marking.exact import keep_exact_values, keep_optional_paths
from oxq.plan.marking.overrides import apply_overrides, convert_between_widths
from oxq.plan.marking.target import suit_target
from oxq.plan.placement import can_be_dynamic, with_dynamic_quantization
from oxq.targets import target_of


def mark(source: Graph, found: Survey, ops: Mapping[str, str], config: Config, optional: Collection[str]) -> Graph:
    """`ops` gives the type of each node of the user's model, by name. `optional` names the inputs with defaults."""
    graph, target = source.copy(), target_of(config)
    suit_target(graph, target, config.activation_bits)
    if not target.whole_graph:
        keep_exact_values(graph)
    keep_optional_paths(graph, optional)
    apply_claims(graph, found.own, target)
    overrides = [*config.overrides, *(Override(glob, "float") for glob in config.keep_float)]
    apply_overrides(graph, overrides, found, ops, target)
    convert_between_widths(graph, target)
    if config.integer_lstm:
        lstms = [node for node in graph.nodes if node.op == "LSTM" and not node.held and can_be_dynamic(graph, node)]
        if not lstms:
            raise OxqError("integer_lstm finds no LSTM that is large, outside any subgraph, and not kept in float.")
        return with_dynamic_quantization(graph, lstms)
    return graph
