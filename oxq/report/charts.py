"""The geometry of the page's charts."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass

from oxq.facts.layers import Histogram, LayerRow
from oxq.facts.parts import FrontierPoint, Speed

Place = tuple[float, float]
# Beyond this, a layer is as good as exact, and would squash the rest of the chart.
_TOP_DB = 60
# How far above the worst layer's harm a layer still gets any colour.
_SHADED_DB = 20


@dataclass(frozen=True)
class Depth:
    """Positions run from 0 to 1, left to right and top to bottom."""

    ticks: list[tuple[int, float]]
    #: Each layer, its place, and the heights of its error so far and of its own.
    points: list[tuple[LayerRow, float, float, float]]


def depth(rows: Sequence[LayerRow]) -> Depth:
    values = [min(max(value, -20), _TOP_DB) for row in rows for value in (row.sqnr_db, row.own_sqnr_db)]
    low = 10 * math.floor(min(values) / 10 - 0.01)
    high = 10 * math.ceil(max(values) / 10)

    def height(value: float) -> float:
        return (high - min(max(value, low), high)) / (high - low)

    points = [(row, (i + 0.5) / len(rows), height(row.sqnr_db), height(row.own_sqnr_db)) for i, row in enumerate(rows)]
    return Depth([(tick, height(tick)) for tick in range(low, high + 1, 10)], points)


def heat(row: LayerRow, rows: Sequence[LayerRow]) -> float:
    """1 for the most harmful layer, falling to 0."""
    worst = min(max(min(other.task_harm_db for other in rows), -_TOP_DB), _TOP_DB)
    return round(min(max(1 - (row.task_harm_db - worst) / _SHADED_DB, 0), 1) ** 2, 2)


def bars(histogram: Histogram) -> list[float]:
    """Heights from 0 to 1, on a log scale: it is the rare values that set a range."""
    return [math.log1p(count) / (math.log1p(max(histogram.counts)) or 1) for count in histogram.counts]


def span(histogram: Histogram) -> tuple[float, float]:
    """Where the codes start and end, from 0 to 1."""
    start, end = ((bound - histogram.low) / (histogram.high - histogram.low) for bound in histogram.range)
    return start, end


def timeline(values: Sequence[float]) -> tuple[list[tuple[int, float]], list[tuple[float, float]]]:
    """Ticks in dB with their heights, and each value's place. Both run from 0 to 1, as in `Depth`."""
    points = [((i + 0.5) / len(values), 1 - min(max(value, 0), _TOP_DB) / _TOP_DB) for i, value in enumerate(values)]
    return [(tick, 1 - tick / _TOP_DB) for tick in range(0, _TOP_DB + 1, 20)], points


@dataclass(frozen=True)
class Trade:
    """The frontier, with places from 0 to 1 as in `Depth`. Speed runs from left to right."""

    #: What runs from left to right. Another runtime's speed cannot be estimated, so its integer layers stand for it.
    axis: str
    x_ticks: list[tuple[str, float]]
    y_ticks: list[tuple[int, float]]
    #: Each point, its estimated place, and its place as far as it was measured.
    points: list[tuple[FrontierPoint, Place, Place | None]]


def trade(frontier: Sequence[FrontierPoint], speed: Speed | None) -> Trade:
    """`speed` is that of the chosen point, which is the only one that is timed."""
    has_speeds = frontier[0].estimated_speedup is not None

    def estimated(point: FrontierPoint) -> Place:
        return point.estimated_speedup or point.integer_layers, min(max(point.estimated_db, 0), _TOP_DB)

    def measured(point: FrontierPoint) -> Place | None:
        if point.measured_db is None:
            return None
        x = speed.speedup if speed and has_speeds and point.chosen else estimated(point)[0]
        return x, min(max(point.measured_db, 0), _TOP_DB)

    xs, ys = zip(*map(estimated, frontier), *filter(None, map(measured, frontier)), strict=True)
    stride = 10 ** math.floor(math.log10(max(max(xs) - min(xs), 0.2 if has_speeds else 2) / 2))
    stride *= 2 if max(xs) - min(xs) > 10 * stride else 1
    first = math.ceil(min(xs) / stride) - 1
    last = math.floor(max(xs) / stride) + 1
    low = 10 * math.floor(min(ys) / 10 - 0.01)
    high = 10 * math.ceil(max(ys) / 10)

    def placed(place: Place) -> Place:
        return (place[0] / stride - first) / (last - first), (high - place[1]) / (high - low)

    return Trade(
        "speed over float" if has_speeds else "layers in integers",
        [(f"{n * stride:g}", placed((n * stride, 0))[0]) for n in range(max(first, 0), last + 1)],
        [(tick, placed((0, tick))[1]) for tick in range(low, high + 1, 10)],
        [(p, placed(estimated(p)), placed(found) if (found := measured(p)) else None) for p in frontier],
    )
