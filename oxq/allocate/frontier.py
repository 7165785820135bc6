"""The frontier: the assignments with the least error for their cost, from the fastest to the most faithful."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass

from oxq.allocate.problem import Point, Problem
from oxq.graph import Array
from oxq.noise import NEGLIGIBLE, loss
from oxq.ops.rates import SAFE_SPEEDUP, SHORTEST_CALL, USUAL_ERROR

# Each point weighs the error this many times more than the one before.
_STRIDE = 1.6
_MOST_POINTS = 28


@dataclass(frozen=True)
class Frontier:
    problem: Problem
    #: The last one is all float.
    points: list[Point]
    default: Point
    #: Of the user's model on each of the target's CPUs. None where the cost model does not know the kernels.
    float_time: Array | None

    def speedup(self, point: Point) -> float | None:
        """Estimate a point's speed over float's, on the target's CPU where that is least."""
        return None if self.float_time is None else float((self.float_time / point.time).min())


def frontier(problem: Problem, float_time: Array | None) -> Frontier:
    """Trace the frontier and choose its default point. Float on 8-bit weights replaces what is slower than float."""
    mixed = _sweep(problem, problem.cheapest)
    if float_time is None or float_time.min() < SHORTEST_CALL:
        return Frontier(problem, mixed, best(mixed), float_time)

    # The default need only match float on average, if it clearly loses on no CPU. What costs more must clearly win.
    default = best(mixed)
    speedups = float_time / default.time
    matches_float = speedups.mean() >= 1 and speedups.min() >= 1 - USUAL_ERROR
    cheap = mixed[: mixed.index(default) + 1] if matches_float else []
    points = _with_floats(problem, cheap + _winners(mixed[len(cheap) :], float_time / (1 + USUAL_ERROR)))
    return Frontier(problem, points, default if cheap else best(points), float_time)


def clear_frontier(problem: Problem, float_time: Array) -> Frontier:
    """Do the same, but keep only the points with integers that clearly beat float, however short the call."""
    points = _with_floats(problem, _winners(_sweep(problem, problem.cheapest), float_time / SAFE_SPEEDUP))
    return Frontier(problem, points, best(points), float_time)


def _winners(points: list[Point], most_time: Array) -> list[Point]:
    return [point for point in points if point.integer_layers and (point.time <= most_time).all()]


def _with_floats(problem: Problem, points: list[Point]) -> list[Point]:
    """Add the more faithful points that compute in float."""
    in_float = _sweep(problem, problem.cheapest_in_float)
    return points + [p for p in in_float if not points or p.error < points[-1].error or p is in_float[-1]]


def best(points: list[Point]) -> Point:
    """Choose the point at which error and cost balance."""
    return min(points, key=lambda point: float(loss(point.error, point.cost)))


def _sweep(problem: Problem, solve: Callable[[float], Point]) -> list[Point]:
    """Solve with ever more weight on the error, until there is none."""
    points = [solve(0.0)]
    weight = 4 / (points[0].error + NEGLIGIBLE)
    for _ in range(_MOST_POINTS):
        if not points[-1].error:
            break
        point = solve(weight := weight * _STRIDE)
        if point.error < points[-1].error:
            points.append(point)
    all_float = problem.point({node: ways[-1] for node, ways in problem.ways.items()})
    return points if all_float.assignment == points[-1].assignment else [*points, all_float]
