"""Mixed precision: decide, in this one place, the way in which each node runs."""

from oxq.allocate.assignment import Assignment, assigned
from oxq.allocate.errors import ErrorModel
from oxq.allocate.frontier import Frontier, frontier
from oxq.allocate.problem import Point, Problem

__all__ = ["Assignment", "ErrorModel", "Frontier", "Point", "Problem", "assigned", "frontier"]
