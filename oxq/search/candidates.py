"""A calibrated graph and its frontier, whose points are built and measured when a search asks, and only once."""

from __future__ import annotations

from dataclasses import dataclass, field

import numpy as np

from oxq.allocate import Frontier, Point
from oxq.config import Config, steps_of
from oxq.data.split import Split
from oxq.facts.parts import FrontierPoint
from oxq.fit import fit
from oxq.fit.sequential import refinable_layers
from oxq.graph import Array, Graph
from oxq.measure.sqnr import decibels
from oxq.measure.verdict import limits
from oxq.measure.verdict.judge import Judgement
from oxq.noise import loss
from oxq.plan import Plan
from oxq.progress import announce
from oxq.search.allocation import Freedom, frontier_of
from oxq.search.evaluator import Evaluator
from oxq.stages import Calibration, Candidate, Job, build, calibrated, with_accuracy_steps

_WORTH_ITS_TIME = "rounding here would cause much of the model's error, and float costs little time"
_FASTER = "float is as fast or faster for this model, so only its weights are 8-bit"


@dataclass(frozen=True)
class Candidates:
    calibration: Calibration
    evaluator: Evaluator
    samples: Split
    _frontiers: dict[Freedom, Frontier] = field(default_factory=dict)
    _built: dict[Point, Candidate] = field(default_factory=dict)
    _errors: dict[Point, Array] = field(default_factory=dict)

    @property
    def frontier(self) -> Frontier:
        return self.frontier_with(Freedom.USUAL)

    def frontier_with(self, freedom: Freedom) -> Frontier:
        if freedom not in self._frontiers:
            self._frontiers[freedom] = frontier_of(self.calibration, self.evaluator, self.samples.validation, freedom)
        return self._frontiers[freedom]

    def points_after(self, start: Point, freedom: Freedom) -> list[Point]:
        """List the more faithful points, up to the float model. Those of the usual frontier keep their flags."""
        flagged = self.frontier.points
        points = [
            next((each for each in flagged if each.assignment == point.assignment), point)
            for point in self.frontier_with(freedom).points
        ]
        *mixed, in_float = points
        return [*(each for each in mixed if each.error < start.error and each.assignment != start.assignment), in_float]

    def built(self, point: Point, reason: str = "") -> Candidate:
        """Build a point, once. `reason` says why nodes leave integers that would not in the default."""
        if point not in self._built:
            self._built[point] = self.build(self.calibration, point, reason)
        return self._built[point]

    def build(self, calibration: Calibration, point: Point, reason: str) -> Candidate:
        default = self.frontier.default
        usual = _WORTH_ITS_TIME if default.integer_layers else _FASTER
        reasons = {
            node: usual if default.assignment.get(node) is way else reason or "the point that was asked for has it so"
            for node, way in point.assignment.items()
        }
        placement = calibration.placement
        known = {
            node: why for node, why in placement.reasons.items() if not placement.ways[node].multiplies_in_integers
        }
        return build(calibration, point.assignment, reasons | known)

    def errors(self, point: Point) -> Array:
        """Measure a point's error on each validation call."""
        if point not in self._errors:
            self._errors[point] = self.errors_of(self.built(point).plan)
        return self._errors[point]

    def judged(self, plan: Plan) -> Judgement:
        """Give a plan's verdict on the validation samples."""
        announce("Checking the default")
        evaluator = self.evaluator
        return evaluator.judge.judge_validation(evaluator.load(evaluator.export(plan)), self.samples)

    def errors_of(self, plan: Plan) -> Array:
        announce("Comparing candidates")
        return self.evaluator.errors(plan, self.samples.validation)

    def described(self, chosen: Point) -> tuple[FrontierPoint, ...]:
        """List the frontier for the report. A chosen point that is not on it comes last, with no flag."""
        if not self.calibration.sensitivities:
            return ()
        flags = {point: f"--point {number}" for number, point in enumerate(self.frontier.points, 1)}

        def is_measured(point: Point) -> bool:
            return point in self._errors or (point in self._built and not self.samples.validation.decoder)

        return tuple(
            FrontierPoint(
                flag=flags.get(point),
                chosen=point is chosen,
                integer_layers=point.integer_layers,
                float_weights=100 * point.float_weights,
                estimated_db=decibels(1, point.error),
                estimated_speedup=self.frontier.speedup(point),
                measured_db=decibels(1, self.errors(point).sum()) if is_measured(point) else None,
            )
            for point in dict.fromkeys([*flags, chosen])
        )


def candidates_for(
    graph: Graph, samples: Split, evaluator: Evaluator, config: Config, faulty: frozenset[str]
) -> Candidates:
    """Calibrate with the accuracy steps, unless the real int8 model shows that plain ranges do better."""
    steps = steps_of(config, generated=samples.calibration.generated)
    if samples.calibration.generated and any(node.constraint.ways[0].group_size for node in graph.nodes):
        steps = frozenset()  # Made-up tokens say nothing about the weights.
    must_rank = limits.has_limits(config) or config.tune or config.point is not None
    calls = evaluator.inside(samples.calibration, graph)
    job = Job(calls, evaluator.target, evaluator.judge.tasks, faulty, config.fused_blocks, calls.decoder, config.batch)
    plain = calibrated(graph, job, steps, traced=must_rank)
    if steps:
        if plain.placement.unrounded_layers and not plain.placement.static:  # There are no ranges to compare.
            return Candidates(with_accuracy_steps(plain, steps), evaluator, samples)
        plain_plan = fit(plain.placement, plain.statistics, job.target)
        came_complete = plain_plan.weights and not plain_plan.calibrated and not refinable_layers(plain_plan)
        if not came_complete:
            stepped = Candidates(with_accuracy_steps(plain, steps), evaluator, samples)
            if not _is_better(plain_plan, stepped) or stepped.judged(plain_plan).is_bad:
                return stepped
    return Candidates(plain, evaluator, samples)


def _is_better(plain: Plan, stepped: Candidates) -> bool:
    """Compare the measured errors. The steps seldom hurt, so plain ranges must win in sum, and call after call.

    They also pay for the layers that the guard left in float, as any point does.
    """
    default = stepped.frontier.default
    layers = default.integer_layers
    fewer_layers = 100 * max(layers - plain.placement.integer_layers, 0) / max(layers, 1)
    plain_errors = stepped.errors_of(plain)
    errors = stepped.errors(default)
    signs = np.sign(errors - plain_errors)
    differing = np.count_nonzero(signs)
    passes_sign_test = signs.sum() >= min(2 * np.sqrt(differing), differing)
    return bool(passes_sign_test and loss(plain_errors.sum(), fewer_layers) < loss(errors.sum(), 0))
