"""Give each node its way, and hold everything that `emit` needs as plain data."""

from oxq.plan.placement import Placement, place
from oxq.plan.plan import Plan, Weights

__all__ = ["Placement", "Plan", "Weights", "place"]
