"""Rank the layers by harm, and say what might mend each."""

from __future__ import annotations

import glob
import json
import math
import shlex
from collections.abc import Sequence

from oxq.facts.layers import Culprit, Histogram, LayerRow

_MOST = 5
# Closer to float than this, an error is float's own rounding.
_HARMLESS_DB = 100
_MUCH_CLIPPED, _MOSTLY, _FEW_CODES = 1.0, 75, 32
# Rounding to a well-used grid leaves far more than this.
_WRONG_DB = 10


def culprits(rows: Sequence[LayerRow], histograms: Sequence[Histogram | None]) -> list[Culprit]:
    ranked = sorted(zip(rows, histograms, strict=True), key=lambda entry: entry[0].task_harm_db)
    total = sum(map(_harm, rows))
    harmful = [(row, shown) for row, shown in ranked[:_MOST] if min(row.harm_db, row.task_harm_db) < _HARMLESS_DB]
    return [_culprit(row, shown, 100 * _harm(row) / total) for row, shown in harmful]


def _harm(row: LayerRow) -> float:
    return float(10 ** -(min(max(row.task_harm_db, -_HARMLESS_DB), 2 * _HARMLESS_DB) / 10))


def _culprit(row: LayerRow, histogram: Histogram | None, share: float) -> Culprit:
    (cause, method), match = _diagnosis(row), glob.escape(row.alias)
    mend = f"--keep-float {shlex.quote(match)}"
    if method:
        quoted = json.dumps(match, ensure_ascii=False)
        mend = f'overrides = [{{ match = {quoted}, range_method = "{method}" }}] in --config'
    return Culprit(row.name, row.harm_db, cause, mend, histogram, row.task_harm_db, share, match, method)


def _diagnosis(row: LayerRow) -> tuple[str, str | None]:
    """The cause, and the range method that suits it, if one does."""
    if row.clipped is not None and row.clipped > _MUCH_CLIPPED:
        return f"its range clips {row.clipped:.1f}% of its values", "min-max"
    if row.clipping_share > _MOSTLY:
        return f"its range clips a few large values, which make {row.clipping_share:.0f}% of its error", "min-max"
    if row.codes_used is not None and row.codes_used < _FEW_CODES and row.own_sqnr_db < 6 * math.log2(_FEW_CODES):
        return f"its range is so wide that it uses {row.codes_used} codes", "search"
    if row.own_sqnr_db < _WRONG_DB:
        return "it is further off than rounding explains: a wrong scale, uneven channels or saturation", None
    return "the outputs are sensitive to its rounding", None
