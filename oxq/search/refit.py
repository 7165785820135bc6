"""Take the decisions of an earlier plan to a retrained model, with no search."""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import replace

from oxq.data.samples import Samples
from oxq.errors import OxqError
from oxq.graph import Graph, Node
from oxq.ops import WEIGHT_OPS
from oxq.plan import Placement, hold, place
from oxq.plan.files import Decisions
from oxq.plan.placement import can_be_dynamic, with_run_time_scales
from oxq.rewrites.lower import OPTIONAL
from oxq.search.evaluator import Evaluator
from oxq.stages import ACCURACY_STAGES, Candidate, calibrated, lowered, refitted


def refit(
    graph: Graph, earlier: Decisions, samples: Samples, evaluator: Evaluator, faulty: frozenset[str]
) -> Candidate:
    """Nodes are known by the names of the user's nodes that they stand for."""
    before, made = earlier.plan.placement, earlier.provenance
    _check_structure(graph, before.graph)
    steps, unused = frozenset(made.steps), set(OPTIONAL) - made.rewrites.keys()
    graph, calls = _held_alike(graph, before), evaluator.inside(samples, graph)
    start = lowered(graph, calls, evaluator.target, steps, evaluator.judge.tasks, unused | faulty)
    candidate = calibrated(replace(start, coded_outputs=evaluator.export.io != "float"), start.placement)
    for stage in ACCURACY_STAGES:
        if "floats" in stage.steps:
            candidate = _dynamic_alike(candidate, before, stage.steps & steps)
        elif stage.steps & steps:
            candidate = stage.propose(candidate, stage.steps & steps) or candidate
    return candidate


def _check_structure(graph: Graph, before: Graph) -> None:
    for ours, theirs, fault in ((graph, before, "the plan lacks"), (before, graph, "this model lacks")):
        known = {origin for node in theirs.nodes for origin in node.origins}
        if odd := [node for node in ours.nodes if node.op in WEIGHT_OPS and node.origins and node.label not in known]:
            raise OxqError(
                f"--refit needs a model of the plan's structure and node names, but {fault} the layer "
                f"{odd[0].label!r}. Make a new plan with --save-plan."
            )


def _held_alike(graph: Graph, before: Placement) -> Graph:
    integer = before.integer | before.dynamic
    # A layer may have brought integer Transposes with it, which say nothing about the layer.
    layers = {node.label for node in integer if node.op in WEIGHT_OPS}
    others = {node.label for node in integer}
    floats = {node.label: node for node in sorted(before.reasons, key=lambda node: node.op in WEIGHT_OPS)}

    def held(graph: Graph, nodes: Iterable[Node], kept: set[str]) -> Graph:
        groups: dict[tuple[str, bool], list[Node]] = {}
        for node in nodes:
            if (twin := floats.get(node.label)) and node.label not in kept:
                groups.setdefault((before.reasons[twin], twin in before.stored), []).append(node)
        for (reason, stored), members in groups.items():
            graph = hold(graph, members, reason, stored=stored)
        return graph

    graph = held(graph, [node for node in graph.nodes if node.op in WEIGHT_OPS], layers)
    # Most other ops follow their layers into float.
    now = place(graph)
    return held(graph, [node for node in graph.nodes if node in now.integer or node in now.stored], others)


def _dynamic_alike(candidate: Candidate, before: Placement, steps: frozenset[str]) -> Candidate:
    graph, labels = candidate.plan.graph, {node.label for node in before.dynamic}
    nodes = [node for node in graph.nodes if node.label in labels and can_be_dynamic(graph, node)]
    return refitted(candidate, place(with_run_time_scales(graph, nodes)), candidate.steps | steps)
