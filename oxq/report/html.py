"""The facts as one page that needs no network. The template escapes everything that it is given."""

from __future__ import annotations

import math
from itertools import groupby

from jinja2 import Environment, PackageLoader, StrictUndefined

from oxq.errors import printable
from oxq.facts.commands import DiffFacts, QuantizeFacts
from oxq.report import charts, wording
from oxq.report.text import summary

_MOODS = {"faithful": "good", "unproven": "fair", "degraded": "bad"}


def render(facts: QuantizeFacts | DiffFacts) -> str:
    environment = Environment(
        loader=PackageLoader("oxq.report", "."),
        autoescape=True,
        undefined=StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
        finalize=lambda value: printable(value) if type(value) is str else value,
    )
    environment.filters |= {"db": _decibels, "short": wording.short, "trial": wording.trial}
    rows = facts.layers.rows if facts.layers else []
    frontier = facts.frontier if isinstance(facts, QuantizeFacts) else []
    speed = facts.speed if facts.speed and facts.speed.is_known else None
    return environment.get_template("page.html").render(
        facts=facts,
        layers=facts.layers,
        verdict=_verdict(facts),
        worst=min(facts.outputs, key=lambda output: output.sqnr_db, default=None),
        summary=[(title, [text for _, text in lines]) for title, lines in groupby(summary(facts), lambda row: row[0])],
        groups=[(block, list(members)) for block, members in groupby(rows, lambda row: row.block)],
        speed=speed,
        trade=charts.trade(frontier, speed) if len(frontier) > 1 else None,
        charts=charts,
    )


def _decibels(value: float) -> str:
    return f"{value:.1f}" if math.isfinite(value) else "exact" if value > 0 else "broken"


def _verdict(facts: QuantizeFacts | DiffFacts) -> tuple[str, str]:
    """A mood for the page's colour, and one sentence."""
    missed = facts.shortfalls if isinstance(facts, DiffFacts) else facts.budget.shortfalls if facts.budget else []
    sentence = facts.verdict.capitalize()
    if facts.agreement is not None and not wording.fails_a_guard(facts):
        sentence += f": {facts.agreement:.1f}% of float's decisions are kept"
    if missed:
        return "bad", f"{sentence}. Missed: {'; '.join(missed)}"
    return _MOODS[facts.verdict], sentence
