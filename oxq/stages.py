"""The stages from a marked graph to a plan. Each takes one frozen value and gives the next."""

from __future__ import annotations

from collections import Counter
from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import TypeVar

from oxq.calibrate import Statistics
from oxq.calibrate.observe import observe
from oxq.equalize import equalize, keep_destroyed_in_float
from oxq.errors import OxqError
from oxq.fit import fit
from oxq.fit.sequential import refinable_layers, refine
from oxq.graph import Feed, Graph, rewrite
from oxq.graph.nested import holds_products
from oxq.measure.tasks import Task
from oxq.ops import RESHAPES
from oxq.ops.cost import Clock
from oxq.plan import Plan, place
from oxq.plan.placement import Placement, with_run_time_scales
from oxq.rewrites.lower.broadcast import spread_constants
from oxq.rewrites.normalize.reshapes import merge_reshapes
from oxq.rewrites.normalize.transposes import merge_transposes
from oxq.rewrites.suiting import suited
from oxq.sense import Sensitivities, sense
from oxq.spare import spared
from oxq.targets import Target

Known = TypeVar("Known")
# Sensitivities settle after a few dozen calls. Clipping is rare, and takes more.
_SENSED_CALLS, _CLIPPED_CALLS = 32, 128
_RESCALING, _SEQUENTIAL = frozenset({"equalize", "gains"}), frozenset({"rounding", "bias-correction"})


@dataclass(frozen=True)
class Lowered:
    """What every candidate starts from."""

    placement: Placement
    rewrites: Counter[str]
    calls: Sequence[Feed]
    target: Target
    #: The accuracy steps that may be used.
    allowed: frozenset[str]
    tasks: Sequence[Task]
    #: Whether the outputs will be integers.
    coded_outputs: bool = False


@dataclass(frozen=True, eq=False)
class Candidate:
    """A plan, with what it takes to make it again once more of its nodes are held in float."""

    plan: Plan
    statistics: Statistics
    steps: frozenset[str]
    start: Lowered
    #: Of the plan's graph. Empty until a step needs them.
    senses: Sensitivities = field(default_factory=dict)
    #: Why there are none, if onnxruntime could not carry the probes back.
    untraced: str = ""


def lowered(
    graph: Graph,
    calls: Sequence[Feed],
    target: Target,
    allowed: frozenset[str],
    tasks: Sequence[Task],
    without: Collection[str] = (),
) -> Lowered:
    """`without` names lowerings to leave out."""
    graph, rewrites = suited(graph, target, calls[0], without)
    return Lowered(place(graph), rewrites, calls, target, allowed, tasks)


def calibrated(start: Lowered, placement: Placement, steps: frozenset[str] = frozenset()) -> Candidate:
    """With plain ranges, and each weight rounded to nearest."""
    detailed = bool(start.allowed - _SEQUENTIAL) or any(node.style.range_method for node in placement.graph.nodes)
    statistics = observe(placement, start.calls, detailed=detailed)
    placement = keep_destroyed_in_float(placement, statistics, start.target)
    if start.target.on_cpu_kernels and (spread := spread_constants(placement.graph)) is not placement.graph:
        placement = place(spread)
    return Candidate(fit(placement, statistics, start.target, {}, search=False), statistics, steps, start)


def refitted(candidate: Candidate, placement: Placement, steps: frozenset[str]) -> Candidate:
    plan = fit(
        placement, candidate.statistics, candidate.start.target, candidate.senses, search="range-search" in steps
    )
    if steps & _SEQUENTIAL:
        plan = refine(
            plan, candidate.start.calls, candidate.senses, rounding="rounding" in steps, bias="bias-correction" in steps
        )
    return replace(candidate, plan=plan, steps=steps)


def with_fewer_integers(candidate: Candidate, placement: Placement) -> Candidate:
    """The layers that are left keep their weights. Those mostly make up for their own errors, which remain."""
    plan = refitted(candidate, placement, candidate.steps - _SEQUENTIAL).plan
    weights = {name: candidate.plan.weights.get(name, nearest) for name, nearest in plan.weights.items()}
    return replace(candidate, plan=replace(plan, weights=weights))


def _rescaled(candidate: Candidate, steps: frozenset[str]) -> Candidate | None:
    start = candidate.start
    senses, _ = _sensed(start.placement, start, start.calls[:: -(-len(start.calls) // _SENSED_CALLS)], None)
    clock = Clock(start.placement.graph, start.calls[0])
    equalized = equalize(start.placement, candidate.statistics, senses, clock, start.target, steps)
    return calibrated(start, place(equalized.graph), equalized.steps) if equalized.steps else None


def _with_senses(candidate: Candidate) -> Candidate:
    if candidate.senses or candidate.untraced:
        return candidate
    start = candidate.start
    senses, fault = _sensed(candidate.plan.placement, start, start.calls[:_CLIPPED_CALLS], candidate.statistics)
    return replace(candidate, senses=senses, untraced=fault)


def _sensed(
    placement: Placement, start: Lowered, calls: Sequence[Feed], ranges: Statistics | None
) -> tuple[Sensitivities, str]:
    """The steps do without them if they must, and the report then warns of it."""
    try:
        return sense(placement, start.tasks, calls, ranges=ranges), ""
    except OxqError as error:
        return {}, str(error)


def _with_searched_ranges(candidate: Candidate, steps: frozenset[str]) -> Candidate:
    return refitted(_with_senses(candidate), candidate.plan.placement, candidate.steps | steps)


def _with_cheap_floats(candidate: Candidate, steps: frozenset[str]) -> Candidate | None:
    plan, candidate = candidate.plan, _with_senses(candidate)
    clock = Clock(plan.graph, candidate.start.calls[0])
    graph = spared(plan, candidate.statistics, candidate.senses, clock, coded_outputs=candidate.start.coded_outputs)
    if not graph:
        return None
    statistics, senses = _across_layouts(graph, candidate.statistics), _across_layouts(graph, candidate.senses)
    rewrite(graph, [merge_transposes, merge_reshapes])
    return refitted(replace(candidate, statistics=statistics, senses=senses), place(graph), candidate.steps | steps)


def _across_layouts(graph: Graph, known: Mapping[str, Known]) -> dict[str, Known]:
    """A layer that has been written anew reads and writes the same values under new names."""
    found = dict(known)
    moves = [(node.inputs[0], node.output) for node in graph.nodes if node.op in (*RESHAPES, "Transpose")]
    for old, new in (*moves, *(move[::-1] for move in reversed(moves))):
        if old in found:
            found.setdefault(new, found[old])
    return found


def _with_refined_weights(candidate: Candidate, steps: frozenset[str]) -> Candidate | None:
    if not refinable_layers(candidate.plan):
        return None
    return refitted(candidate, candidate.plan.placement, candidate.steps | steps)


def with_integer_subgraphs(candidate: Candidate) -> Candidate | None:
    """No sample can be followed into a subgraph, so the products there find their scales at run time."""
    placement, graph = candidate.plan.placement, candidate.plan.graph
    nodes = [node for node in graph.nodes if node in placement.stored and not node.held and holds_products(graph, node)]
    if not nodes or not candidate.start.target.on_cpu_kernels:
        return None
    return replace(candidate, plan=replace(candidate.plan, placement=place(with_run_time_scales(graph, nodes))))


@dataclass(frozen=True)
class AccuracyStage:
    #: The steps that it carries out, as `--skip` names them.
    steps: frozenset[str]
    #: Takes the best candidate so far, and those of its steps that are allowed. None if it has nothing to do.
    propose: Callable[[Candidate, frozenset[str]], Candidate | None]


ACCURACY_STAGES = (
    AccuracyStage(_RESCALING, _rescaled),
    AccuracyStage(frozenset({"range-search"}), _with_searched_ranges),
    AccuracyStage(frozenset({"floats"}), _with_cheap_floats),
    AccuracyStage(_SEQUENTIAL, _with_refined_weights),
)
