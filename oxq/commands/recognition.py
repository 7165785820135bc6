"""The steps that `quantize` and `inspect` share: one spelling, what it holds, and what was asked of it."""

from __future__ import annotations

from collections.abc import Callable, Collection
from dataclasses import dataclass

from oxq.config import Config
from oxq.graph import Feed, Graph
from oxq.models.folding import fold_new_constants
from oxq.models.source import Source
from oxq.patterns.plugins import own_patterns
from oxq.patterns.replacements import replace_subgraphs
from oxq.patterns.survey import Survey, survey
from oxq.plan.constraints import constrained, overrides_of
from oxq.plan.constraints.globs import matching
from oxq.plan.constraints.idle import Asked
from oxq.rewrites.normalize import normalize


@dataclass(frozen=True)
class Recognised:
    graph: Graph
    survey: Survey
    #: The user's patterns that claimed or replaced anything.
    patterns: list[str]
    asked: Asked


def recognise(
    source: Source, graph: Graph, config: Config, example: Callable[[], Feed], without: Collection[str] = ()
) -> Recognised:
    """Normalize a graph, find its patterns, and constrain its nodes.

    `example` is a call to try the user's replacements on, and `without` names rewrites to leave out.
    """
    ops = {node.name: node.op_type for node in source.proto.graph.node if node.name and node.op_type != "Constant"}
    ops |= {node.name: node.op for node in graph.nodes}
    own = own_patterns(config)
    graph, replaced = replace_subgraphs(normalize(graph, without), own, example)
    if replaced:
        fold_new_constants(graph)
        graph = normalize(graph, without)
    found = survey(graph, own)
    used = dict.fromkeys([*replaced, *(claim.name for claim in found.own)])
    overrides = overrides_of(config)
    asked = [(each, frozenset(n.label for n in matching(each.match, graph.nodes, found, ops))) for each in overrides]
    optional = [name for name in graph.inputs if name not in source.inputs]
    return Recognised(constrained(graph, found, ops, config, optional), found, list(used), asked)
