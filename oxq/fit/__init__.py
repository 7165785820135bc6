"""From statistics to scales and integer weights."""

from __future__ import annotations

from oxq.calibrate import Statistics
from oxq.fit.grids import fit_grids
from oxq.fit.rounding import nearest_weights
from oxq.plan import Plan
from oxq.plan.placement import Placement
from oxq.sense import Sensitivities
from oxq.targets import Target


def fit(placement: Placement, statistics: Statistics, target: Target, senses: Sensitivities, *, search: bool) -> Plan:
    """A plan with every weight rounded to nearest. `search` lets ranges clip where that lowers the error."""
    graph = placement.graph
    grids, calibrated = fit_grids(graph, placement, statistics, target, senses, search=search)
    return Plan(placement, grids, nearest_weights(graph, placement, target), target, calibrated)
