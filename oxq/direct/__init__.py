"""Turn what the user and the target ask for into marks on a normalized graph, which later rewrites carry along."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from dataclasses import dataclass

from oxq.config import Config, Override
from oxq.direct.claims import apply_claims
from oxq.direct.overrides import apply_overrides, convert_between_widths
from oxq.direct.plugins import own_patterns
from oxq.direct.replacements import replace_subgraphs
from oxq.direct.target import suit_target
from oxq.graph import Feed, Graph
from oxq.patterns.survey import Survey, survey
from oxq.targets import TARGETS


@dataclass(frozen=True)
class Directed:
    graph: Graph
    survey: Survey
    #: The user's patterns that claimed or replaced anything.
    patterns: list[str]


def direct(source: Graph, ops: Mapping[str, str], config: Config, example: Callable[[], Feed]) -> Directed:
    """`ops` gives the type of each node of the user's model, by name. `example` is a call to try replacements on."""
    own, target = own_patterns(config), TARGETS[config.target]
    graph, replaced = replace_subgraphs(source, own, example)
    found = survey(graph, own)
    marked = graph.copy()
    suit_target(marked, target, config.activation_bits)
    apply_claims(marked, found.own, target)
    overrides = [*config.overrides, *(Override(glob, "float") for glob in config.keep_float)]
    apply_overrides(marked, overrides, found, ops, target)
    convert_between_widths(marked, target)
    return Directed(marked, found, list(dict.fromkeys([*replaced, *(claim.name for claim in found.own)])))
