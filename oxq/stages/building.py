"""Build the plan of one assignment: constrain the nodes, lower the static ones, and fit the scales and weights."""

from __future__ import annotations

from collections import Counter
from collections.abc import Mapping
from dataclasses import dataclass

from oxq.allocate import Assignment, assigned
from oxq.fit import fit
from oxq.fit.sequential import refinable_layers, refine
from oxq.graph import Node
from oxq.graph.ways import FLOAT
from oxq.plan import Plan, place
from oxq.rewrites.suiting import lowered
from oxq.stages.calibration import Calibration

_REFINING = frozenset({"rounding", "bias-correction"})


@dataclass(frozen=True, eq=False)
class Candidate:
    plan: Plan
    calibration: Calibration
    #: The accuracy steps that had anything to do, and how often each rewrite applied.
    steps: frozenset[str]
    rewrites: Counter[str]


def build(calibration: Calibration, assignment: Assignment, reasons: Mapping[Node, str]) -> Candidate:
    """Build a plan. Nodes that the assignment leaves out keep their ways, and `reasons` say why others go to float."""
    job = calibration.job
    steps = calibration.steps
    graph = assigned(calibration.placement, assignment, reasons)
    present = calibration.placement.ways
    if all(way is present[node] or present[node] is FLOAT for node, way in assignment.items()):
        steps -= {"floats"}
    elif calibration.equalization:
        graph = calibration.equalization.undone_in_float(graph)
    fast = lowered(graph, job.target, job.calls[0], job.without)
    plan = fit(place(fast.graph), fast.inherited(calibration.statistics), job.target, search="range-search" in steps)
    if not refinable_layers(plan):
        steps -= _REFINING
    if steps & _REFINING:
        plan = refine(plan, job.calls, rounding="rounding" in steps, bias="bias-correction" in steps)
    return Candidate(plan, calibration, steps, calibration.rewrites + fast.rewrites)
