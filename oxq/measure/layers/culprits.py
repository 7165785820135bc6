"""Rank the layers by harm, and say what would mend each."""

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
_MUCH_CLIPPED, _FEW_CODES = 1.0, 32
# Rounding to a well-used grid leaves far more than this.
_WRONG_DB = 10


def culprits(rows: Sequence[LayerRow], histograms: Sequence[Histogram | None]) -> list[Culprit]:
    ranked = sorted(zip(rows, histograms, strict=True), key=lambda entry: entry[0].harm_db)
    return [
        Culprit(row.name, row.harm_db, *_diagnosis(row), shown)
        for row, shown in ranked[:_MOST]
        if row.harm_db < _HARMLESS_DB
    ]


def _diagnosis(row: LayerRow) -> tuple[str, str]:
    name = glob.escape(row.name)
    keep_float = f"--keep-float {shlex.quote(name)}"

    def override(method: str) -> str:
        return (
            f'overrides = [{{ match = {json.dumps(name, ensure_ascii=False)}, range_method = "{method}" }}] in --config'
        )

    if row.clipped is not None and row.clipped > _MUCH_CLIPPED:
        return f"its range clips {row.clipped:.1f}% of its values", override("min-max")
    if row.codes_used is not None and row.codes_used < _FEW_CODES and row.own_sqnr_db < 6 * math.log2(_FEW_CODES):
        return f"its range is so wide that it uses {row.codes_used} codes", override("search")
    if row.own_sqnr_db < _WRONG_DB:
        return "it is further off than rounding explains: a wrong scale, uneven channels or saturation", keep_float
    return "the outputs are sensitive to its rounding", keep_float
