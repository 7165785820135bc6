"""Turn what the target, the rules and the user ask for into constraints on nodes, which later rewrites carry along."""

from __future__ import annotations

from collections.abc import Collection, Mapping

from oxq.config import Config, Override
from oxq.graph import Graph
from oxq.patterns.survey import Survey
from oxq.plan.constraints.claims import apply_claims
from oxq.plan.constraints.exact import keep_exact_values, keep_optional_paths
from oxq.plan.constraints.lstm import make_lstms_integer
from oxq.plan.constraints.overrides import apply_overrides, convert_between_widths
from oxq.plan.constraints.target import suit_target
from oxq.targets import target_of


def constrained(
    source: Graph, found: Survey, ops: Mapping[str, str], config: Config, optional: Collection[str]
) -> Graph:
    """Copy a normalized graph, with the constraints that need no samples. The user's come last, and so win.

    `ops` gives the type of each node of the user's model, by name. `optional` names the inputs with defaults.
    """
    graph = source.copy()
    target = target_of(config)
    suit_target(graph, target, config.activation_bits)
    if not target.form.whole_graph:
        keep_exact_values(graph)
    keep_optional_paths(graph, optional)
    apply_claims(graph, found.own, target)
    apply_overrides(graph, overrides_of(config), found, ops, target)
    convert_between_widths(graph, target)
    if config.integer_lstm:
        make_lstms_integer(graph)
    return graph


def overrides_of(config: Config) -> list[Override]:
    return [*config.overrides, *(Override(glob, "float") for glob in config.keep_float)]
