"""Never give a default that is known to be degraded: walk on along the frontier until the validation samples pass."""

from __future__ import annotations

from bisect import bisect_left
from collections.abc import Callable
from functools import cache

from oxq.allocate import Point
from oxq.measure.verdict.judge import Judgement
from oxq.search.allocation import Freedom
from oxq.search.candidates import Candidates

_REASON = "the model would otherwise be degraded"


def rescued(candidates: Candidates, start: Point) -> tuple[Point, tuple[str, ...]]:
    """Give the start if it will do. Otherwise give the first point that meets the verdict's bounds, and a notice."""
    judged = cache(lambda point: candidates.judged(candidates.built(point, _REASON).plan))
    if not judged(start).is_bad:
        return start, ()
    ahead = candidates.points_after(start, Freedom.UNSETTLED)
    point = _first(ahead, lambda each: judged(each).meets_bounds and not judged(each).is_bad)
    if judged(point).is_bad:
        return start, ()  # Even float does not mend it, so the cause lies in what was asked for.
    return point, (_notice(candidates, start, point, judged(start)),)


def _first(points: list[Point], will_do: Callable[[Point], bool]) -> Point:
    """Find the first point that will do, or else the last. Each try is slow, and the near ones are the likeliest."""
    reach = 1
    while reach < len(points) and not will_do(points[reach - 1]):
        reach *= 2
    return points[bisect_left(points, True, lo=reach // 2, hi=min(reach, len(points)) - 1, key=will_do)]


def _notice(candidates: Candidates, start: Point, point: Point, judgement: Judgement) -> str:
    worst = judgement.worst
    costs = [f"{point.integer_layers} layers are integer, rather than {start.integer_layers}"]
    speeds = [candidates.frontier.speedup(each) for each in (point, start)]
    if speeds[0] and speeds[1]:
        costs.append(f"its speed is estimated at {speeds[0]:.1f}× float's, rather than {speeds[1]:.1f}×")
    if point.float_weights > start.float_weights:
        costs.append("its file is larger")
    flag = f"--point {candidates.frontier.points.index(start) + 1}"
    return (
        f"The usual model was too far from float on the validation samples: {worst.reason or worst.finding}. "
        f"So oxq took a more faithful one, in which {', and '.join(costs)}. {flag} gives the usual one."
    )
