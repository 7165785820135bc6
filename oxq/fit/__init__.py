"""From statistics to scales and integer weights."""

from __future__ import annotations

from oxq.calibrate import Statistics
from oxq.fit.grids import fit_grids
from oxq.fit.ways import nearest_weights
from oxq.plan import Placement, Plan
from oxq.targets import Target


def fit(placement: Placement, statistics: Statistics, target: Target, *, search: bool = False) -> Plan:
    """Make a plan with every weight rounded to nearest. `search` lets ranges clip where that lowers the error."""
    grids, calibrated = fit_grids(placement, statistics, target, search=search)
    weights = nearest_weights(placement, target, statistics)
    kernels = tuple(dict.fromkeys(placement.graph.kernels.values()))
    return Plan(placement, grids, weights, target, kernels, calibrated)
