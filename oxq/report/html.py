"""The facts as one page that needs no network. The template escapes everything that it is given."""

from __future__ import annotations

import math
from itertools import groupby

from jinja2 import Environment, PackageLoader, StrictUndefined

from oxq.errors import printable
from oxq.facts.commands import DiffFacts, QuantizeFacts
from oxq.facts.parts import SLOWER, is_poor
from oxq.report import charts, wording
from oxq.report.text import summary

_GOOD_DB, _GOOD_AGREEMENT = 20.0, 97.0


def render(facts: QuantizeFacts | DiffFacts) -> str:
    environment = Environment(
        loader=PackageLoader("oxq.report", "."),
        autoescape=True,
        undefined=StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
        finalize=lambda value: printable(value) if type(value) is str else value,
    )
    environment.filters |= {"db": _decibels, "short": wording.short}
    rows = facts.layers.rows if facts.layers else []
    return environment.get_template("page.html").render(
        facts=facts,
        layers=facts.layers,
        verdict=_verdict(facts),
        worst=min(facts.outputs, key=lambda output: output.sqnr_db, default=None),
        summary=[(title, [text for _, text in lines]) for title, lines in groupby(summary(facts), lambda row: row[0])],
        groups=[(block, list(members)) for block, members in groupby(rows, lambda row: row.block)],
        charts=charts,
    )


def _decibels(value: float) -> str:
    return f"{value:.1f}" if math.isfinite(value) else "exact" if value > 0 else "broken"


def _verdict(facts: QuantizeFacts | DiffFacts) -> tuple[str, str]:
    """A mood for the page's colour, and one sentence."""
    missed = facts.shortfalls if isinstance(facts, DiffFacts) else facts.budget.shortfalls if facts.budget else []
    if missed:
        return "bad", f"Missed: {'; '.join(missed)}"
    poor = any(map(is_poor, facts.outputs))
    close = all(o.sqnr_db >= _GOOD_DB or (o.agreement or 0) >= _GOOD_AGREEMENT for o in facts.outputs)
    fidelity = "Far from float" if poor else "Faithful to float" if close else "Fairly close to float"
    speedup = facts.speed.speedup if facts.speed else None
    if speedup is None:
        return "bad" if poor else "good", fidelity
    pace = f"slower ({speedup:.2f}×)" if speedup < SLOWER else f"{speedup:.2f}× as fast"
    fine = close and speedup >= SLOWER
    joint = "and" if poor == (speedup < SLOWER) else "but"
    return "bad" if poor else "good" if fine else "fair", f"{fidelity}, {joint} {pace}"
