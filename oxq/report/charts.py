"""The geometry of the page's charts."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass

from oxq.facts.layers import Histogram, LayerRow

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
    low, high = 10 * math.floor(min(values) / 10 - 0.01), 10 * math.ceil(max(values) / 10)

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
