"""Mixed precision: decide, in this one place, the way in which each node runs."""

from oxq.allocate.errors import ErrorModel
from oxq.allocate.frontier import Frontier, frontier
from oxq.allocate.problem import Point, Problem
from oxq.allocate.ways import Assignment, assigned

__all__ = ["Assignment", "ErrorModel", "Frontier", "Point", "Problem", "assigned", "frontier"]
