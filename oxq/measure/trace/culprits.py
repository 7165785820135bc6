"""Rank the layers by the error that each causes in the outputs, and suggest a cause and a fix for the worst."""

from __future__ import annotations

import glob
import json
import math
import shlex
from collections.abc import Sequence

from oxq.facts.layers import Culprit, Histogram, LayerRow

_MAX_CULPRITS = 5
# Closer to float than this, an error is float's own rounding.
_NEGLIGIBLE_DB = 100
# An SQNR is clamped to this range, so that the layers' shares of the error are always finite.
_SQNR_RANGE_DB = (-100, 200)
_MAX_CLIPPED_PERCENT = 1.0
# Clipping is the cause if it makes more than this percent of a layer's own error.
_MAX_CLIPPING_SHARE = 75
_FEW_CODES = 32
# What rounding to that few codes leaves, at 6 dB a bit.
_FEW_CODES_DB = 6 * math.log2(_FEW_CODES)
# Rounding to a well-used grid leaves far more than this.
_BROKEN_DB = 10


def culprits(rows: Sequence[LayerRow], histograms: Sequence[Histogram | None]) -> list[Culprit]:
    """Return the few layers that cause most of the proxy loss, the worst first. `histograms` has one for each row."""
    worst_first = sorted(range(len(rows)), key=lambda index: rows[index].task_harm_db)
    total_noise = sum(map(_noise_ratio, rows))
    found = []
    for index in worst_first[:_MAX_CULPRITS]:
        row = rows[index]
        if min(row.harm_db, row.task_harm_db) < _NEGLIGIBLE_DB:
            share = 100 * _noise_ratio(row) / total_noise
            found.append(_culprit(row, histograms[index], share))
    return found


def _noise_ratio(row: LayerRow) -> float:
    low, high = _SQNR_RANGE_DB
    sqnr_db = min(max(row.task_harm_db, low), high)
    return float(10 ** -(sqnr_db / 10))


def _culprit(row: LayerRow, histogram: Histogram | None, share: float) -> Culprit:
    cause, range_method = _diagnosis(row)
    match = glob.escape(row.alias)
    if range_method:
        quoted = json.dumps(match, ensure_ascii=False)
        fix = f'overrides = [{{ match = {quoted}, range_method = "{range_method}" }}] in --config'
    else:
        fix = f"--keep-float {shlex.quote(match)}"
    return Culprit(row.name, row.harm_db, cause, fix, histogram, row.task_harm_db, share, match, range_method)


def _diagnosis(row: LayerRow) -> tuple[str, str | None]:
    """Return the likely cause of a layer's error, and the range method that would suit it, if one would."""
    if row.clipped is not None and row.clipped > _MAX_CLIPPED_PERCENT:
        return f"its range clips {row.clipped:.1f}% of its values", "min-max"
    if row.clipping_share > _MAX_CLIPPING_SHARE:
        return f"its range clips a few large values, which make {row.clipping_share:.0f}% of its error", "min-max"
    if row.codes_used is not None and row.codes_used < _FEW_CODES and row.own_sqnr_db < _FEW_CODES_DB:
        return f"its range is so wide that it uses {row.codes_used} codes", "search"
    if row.own_sqnr_db < _BROKEN_DB:
        return "it is further off than rounding explains: a wrong scale, uneven channels or saturation", None
    return "the outputs are sensitive to its rounding", None
