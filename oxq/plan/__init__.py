"""Decide which nodes run in integers, and hold everything that `emit` needs as plain data."""

from oxq.plan.placement import Placement, hold, place
from oxq.plan.plan import Plan, Weights

__all__ = ["Placement", "Plan", "Weights", "hold", "place"]
