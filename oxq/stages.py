"""The stages from a marked graph to a plan. Each takes one frozen value and gives the next."""

from __future__ import annotations

from collections import Counter
from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass, field, replace

from oxq.calibrate import Statistics
from oxq.calibrate.observe import observe
from oxq.equalize import equalize, keep_destroyed_in_float
from oxq.equalize.basis import linear_groups, with_new_bases
from oxq.equalize.floats import with_cheap_floats
from oxq.fit import fit
from oxq.fit.sequential import refinable_layers, refine
from oxq.graph import Feed, Graph
from oxq.graph.nested import holds_products
from oxq.measure.tasks import Task
from oxq.ops.cost import Clock
from oxq.plan import Plan, place
from oxq.plan.placement import Placement, with_run_time_scales
from oxq.rewrites.lower import lower
from oxq.rewrites.lower.broadcast import spread_constants
from oxq.sense import Sensitivities, sense
from oxq.targets import Target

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


@dataclass(frozen=True, eq=False)
class Candidate:
    """A plan, with what it takes to make it again once more of its nodes are held in float."""

    plan: Plan
    statistics: Statistics
    steps: frozenset[str]
    start: Lowered
    #: Of the plan's graph. Empty until a step needs them.
    senses: Sensitivities = field(default_factory=dict)


def lowered(
    graph: Graph,
    calls: Sequence[Feed],
    target: Target,
    allowed: frozenset[str],
    tasks: Sequence[Task],
    without: Collection[str] = (),
) -> Lowered:
    """`without` names lowerings to leave out."""
    rewrites: Counter[str] = Counter()
    if target.on_cpu_kernels:
        graph, rewrites = lower(graph, calls[0], without)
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


def _in_new_bases(candidate: Candidate, steps: frozenset[str]) -> Candidate | None:
    start = candidate.start
    if not (groups := linear_groups(start.placement)):
        return None
    paired = {name for group in groups for name in group.axes}
    senses = sense(start.placement, start.tasks, _spread(start.calls, _SENSED_CALLS), paired=paired)
    if not (graph := with_new_bases(start.placement.graph, groups, senses)):
        return None
    placement = place(graph)
    return calibrated(replace(start, placement=placement), placement, steps)


def _rescaled(candidate: Candidate, steps: frozenset[str]) -> Candidate | None:
    start = candidate.start
    senses = sense(start.placement, start.tasks, _spread(start.calls, _SENSED_CALLS))
    clock = Clock(start.placement.graph, start.calls[0])
    equalized = equalize(start.placement, candidate.statistics, senses, clock, start.target, steps)
    return calibrated(start, place(equalized.graph), candidate.steps | equalized.steps) if equalized.steps else None


def _with_senses(candidate: Candidate) -> Candidate:
    if candidate.senses:
        return candidate
    calls, placement = candidate.start.calls[:_CLIPPED_CALLS], candidate.plan.placement
    return replace(candidate, senses=sense(placement, candidate.start.tasks, calls, ranges=candidate.statistics))


def _spread(calls: Sequence[Feed], most: int) -> Sequence[Feed]:
    return calls[:: -(-len(calls) // most)]


def _with_searched_ranges(candidate: Candidate, steps: frozenset[str]) -> Candidate:
    return refitted(_with_senses(candidate), candidate.plan.placement, candidate.steps | steps)


def _with_cheap_floats(candidate: Candidate, steps: frozenset[str]) -> Candidate | None:
    plan, candidate = candidate.plan, _with_senses(candidate)
    graph = with_cheap_floats(plan, candidate.statistics, candidate.senses, Clock(plan.graph, candidate.start.calls[0]))
    return refitted(candidate, place(graph), candidate.steps | steps) if graph else None


def _with_refined_weights(candidate: Candidate, steps: frozenset[str]) -> Candidate | None:
    if not refinable_layers(candidate.plan):
        return None
    return refitted(_with_senses(candidate), candidate.plan.placement, candidate.steps | steps)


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
    AccuracyStage(frozenset({"basis"}), _in_new_bases),
    AccuracyStage(_RESCALING, _rescaled),
    AccuracyStage(frozenset({"range-search"}), _with_searched_ranges),
    AccuracyStage(frozenset({"floats"}), _with_cheap_floats),
    AccuracyStage(_SEQUENTIAL, _with_refined_weights),
)
