"""Learn from the samples all that any assignment needs. No later stage calibrates again."""

from __future__ import annotations

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property

import numpy as np

from oxq.allocate.distances import distance_constraints
from oxq.allocate.guard import destroyed, keep_destroyed_in_float
from oxq.allocate.kernels import with_kernels
from oxq.allocate.slow_groups import keep_slow_groups_in_float
from oxq.allocate.tail import tail_constraints
from oxq.allocate.unbounded import unbounded_constraints
from oxq.calibrate import Statistics, observe
from oxq.equalize import Equalization, equalize
from oxq.errors import OxqError
from oxq.graph import Feed, Graph
from oxq.graph.ways import DYNAMIC
from oxq.kernels.costs import CostsWithKernels
from oxq.measure.tasks import Task
from oxq.measure.timing import timing_feed
from oxq.models.decoder import Decoder
from oxq.ops.cost import CostModel
from oxq.ops.rates import Rates
from oxq.plan import Placement, place
from oxq.rewrites.suiting import lowered, prepared
from oxq.sensitivity import Sensitivities, estimate_sensitivities
from oxq.targets import Target

# A channel's sensitivity settles after a few dozen calls.
_TRACED_CALLS = 48
_EQUALIZING = frozenset({"equalize", "gains"})
_NEED_GRADIENTS = _EQUALIZING | {"floats"}


@dataclass(frozen=True)
class Job:
    calls: Sequence[Feed]
    target: Target
    tasks: Sequence[Task]
    #: The names of the rewrites to leave out.
    without: frozenset[str] = frozenset()
    fused_blocks: bool = False
    decoder: Decoder | None = None
    #: How many samples the calls have whose time counts.
    batch: int | None = None


@dataclass(frozen=True, eq=False)
class Calibration:
    job: Job
    #: Before any rewrite for the target, and so as another quantizer would run it.
    source: Graph
    #: With every node in integers that can be, and the same before the guard against one scale has constrained any.
    placement: Placement
    unguarded: Placement
    statistics: Statistics
    rewrites: Counter[str]
    #: The accuracy steps that were taken, or are to be.
    steps: frozenset[str] = frozenset()
    equalization: Equalization | None = None
    sensitivities: Sensitivities = field(default_factory=dict)
    #: Why there are no sensitivities, if onnxruntime could not compute the gradients.
    untraced: str = ""

    @property
    def _cpus(self) -> tuple[Rates, ...]:
        return self.job.target.rates_or_guess

    @cached_property
    def whole_call(self) -> Feed:
        """A call whose time counts, at the batch that was asked for."""
        types = {name: self.source.type(name) for name in self.source.inputs}
        return timing_feed(self.job.calls[0], types, self.job.batch)[0] if self.job.batch else self.job.calls[0]

    @property
    def takes_steps(self) -> bool:
        return bool(self.job.decoder and self.job.decoder.takes_steps)

    @cached_property
    def _example(self) -> Feed:
        """The call to price. A prompt and a reply as long have two tokens for each pass over the weights."""
        decoder = self.job.decoder
        return decoder.part(self.whole_call, 0, 2) if decoder and self.takes_steps else self.whole_call

    @cached_property
    def prompt_costs(self) -> CostsWithKernels:
        return CostsWithKernels(self.placement.graph, self.whole_call, self._cpus)

    @cached_property
    def costs(self) -> CostsWithKernels:
        job = self.job
        graph = self.placement.graph
        faster = (
            lowered(graph, job.target, job.calls[0], job.without).graph
            if self.sensitivities and self.placement.static
            else None
        )
        return CostsWithKernels(graph, self._example, self._cpus, faster)

    @cached_property
    def source_costs(self) -> CostModel:
        return CostModel(self.source, self._example, self._cpus)


def calibrated(source: Graph, job: Job, steps: frozenset[str], *, traced: bool = False) -> Calibration:
    """Find the tensors' ranges, and their sensitivities if those accuracy steps need them or `traced` asks for them."""
    graph, rewrites = prepared(source, job.target, job.without)
    if job.fused_blocks:
        graph = with_kernels(graph, _stock_costs(graph, job))
    graph = keep_slow_groups_in_float(graph, job.target, job.calls[0], job.without)
    traced = traced or bool(steps & _NEED_GRADIENTS)
    calibration = _observed(source, graph, job, rewrites, detailed=traced or "range-search" in steps)
    if not traced:
        return calibration
    calls = job.calls[:: -(-len(job.calls) // _TRACED_CALLS)]
    try:
        cache = job.decoder.hidden if job.decoder else ()  # Its errors show in the tokens after it.
        return replace(
            calibration, sensitivities=estimate_sensitivities(calibration.unguarded, job.tasks, calls, cache)
        )
    except OxqError as error:
        return replace(calibration, untraced=str(error))  # The steps do without, and the report warns of it.


def _stock_costs(graph: Graph, job: Job) -> CostModel:
    """Price onnxruntime's own kernels as they will be after lowering."""
    faster = lowered(graph, job.target, job.calls[0], job.without).graph
    return CostModel(graph, job.calls[0], job.target.rates_or_guess, faster)


def with_accuracy_steps(plain: Calibration, steps: frozenset[str]) -> Calibration:
    """Equalize the channels if that is among the steps, and note the others for `build`."""
    job = plain.job
    placement = plain.unguarded
    later = steps - _EQUALIZING
    if not steps & _EQUALIZING or not placement.static:
        return replace(plain, steps=later)
    doomed = destroyed(placement, plain.statistics, job.target).keys()
    slack = _slack_percent(plain)
    equalization = equalize(
        placement, plain.statistics, plain.sensitivities, plain.costs, slack, doomed, job.target, steps
    )
    if not equalization.rescalings:
        return replace(plain, steps=later)
    graph, sensitivities = equalization.rescaled()
    # Gains change each tensor's histogram, which only another run can give.
    equalized = _observed(plain.source, graph, job, plain.rewrites, detailed=True)
    return replace(equalized, steps=later | equalization.steps, equalization=equalization, sensitivities=sensitivities)


def _slack_percent(calibration: Calibration) -> float:
    """Estimate by how much the rewrites make the model faster than a plain int8 one."""
    plain_time = calibration.source_costs.total(place(calibration.source).static)
    time = calibration.costs.total(calibration.unguarded.static)
    return 100 * float(np.mean(plain_time / np.maximum(time, 1) - 1))


def _observed(source: Graph, graph: Graph, job: Job, rewrites: Counter[str], *, detailed: bool) -> Calibration:
    placement = place(graph)
    has_range_methods = any(node.spec.range_method for node in placement.graph.nodes)
    statistics = observe(placement, job.calls, detailed=detailed or has_range_methods)
    guarded = _without_needless_grids(keep_destroyed_in_float(placement, statistics, job.target), job.target)
    return Calibration(job, source, guarded, placement, statistics, rewrites)


def _without_needless_grids(placement: Placement, target: Target) -> Placement:
    """Take the nodes off fixed scales that would only lose by them. They were static so far, to get their gains."""
    if DYNAMIC not in target.ways:
        return placement
    for constraints_of in (unbounded_constraints, distance_constraints, tail_constraints):
        if constraints := constraints_of(placement):
            graph = placement.graph.copy()
            for node in filter(constraints.__contains__, placement.ways):
                graph.constrain(node, constraints[node])
            placement = place(graph)
    return placement
