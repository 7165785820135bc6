"""Quantize one model: decide or replay, write, and prove."""

from __future__ import annotations

import json
from dataclasses import replace

from oxq import bulk
from oxq.commands.deciding import decide, exporter_of
from oxq.commands.result import Result
from oxq.commands.setup import Setup
from oxq.commands.summary import assemble_report
from oxq.models.source import Source
from oxq.plan_files import SavedPlan
from oxq.search import Outcome
from oxq.version import __version__


def quantized(source: Source, setup: Setup, saved: SavedPlan | None = None) -> Result:
    """`source` is the model as it was given. That of the setup may have had its sizes fixed for the target."""
    if saved and not setup.config.refit:
        decisions = saved.decisions
        outcome = Outcome()
    else:
        decisions, outcome = decide(setup, saved.decisions if saved else None)
    decisions = replace(decisions, warnings=(*(saved.warnings if saved else ()), *decisions.warnings))
    stamp = {"oxq.version": __version__, "oxq.options": json.dumps(decisions.provenance.options)}
    model = exporter_of(setup, decisions)(decisions.plan, stamp)
    report = assemble_report(setup, decisions, model, outcome)
    return Result(bulk.whole(model), report, decisions, source, source.files)
