"""The choice of ways as an integer linear program.

Each way of each node is a variable, 0 or 1. So is each rounding and each conversion between floats and codes, which
the ways around it force to 1. Such a program is close to a minimum cut, so it is quick to solve.
"""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any, Generic, TypeVar

import numpy as np

from oxq.graph import Array, Node

#: What is chosen for a node: usually its way.
Option = TypeVar("Option")
Choice = tuple[Node, Option]


@dataclass(frozen=True)
class Condition(Generic[Option]):
    """It holds if any choice in `given` is made, and none in `unless`."""

    given: Sequence[Choice[Option]]
    unless: Sequence[Choice[Option]] = ()


class Program(Generic[Option]):
    """Its variables are the choices; the consequences, each of which follows from any of its conditions; and last,
    how many of the `rationed` choices are made beyond the `allowance`."""

    def __init__(
        self,
        choices: Sequence[Choice[Option]],
        consequences: Sequence[Sequence[Condition[Option]]],
        rationed: Sequence[Choice[Option]],
        allowance: int,
    ) -> None:
        self._choices = choices
        self._consequences = consequences
        self._rationed = rationed
        self._allowance = allowance
        self._columns = {choice: column for column, choice in enumerate(choices)}
        self._by_node: dict[Node, dict[Option, int]] = {}
        for (node, way), column in self._columns.items():
            self._by_node.setdefault(node, {})[way] = column

    def values(self, assignment: Mapping[Node, Option]) -> Array:
        """Give each variable's value."""

        def is_made(choices: Sequence[Choice[Option]]) -> bool:
            return any(assignment[node] is way for node, way in choices)

        made = [assignment[node] is way for node, way in self._choices]
        follow = [any(is_made(c.given) and not is_made(c.unless) for c in each) for each in self._consequences]
        excess = sum(assignment[node] is way for node, way in self._rationed) - self._allowance
        return np.array([*made, *follow, max(excess, 0)], float)

    def cheapest(self, costs: Array) -> dict[Node, Option]:
        """Find the assignment whose variables cost least together."""
        from scipy.optimize import milp  # It is slow to import, which `--fast` cannot spare.

        is_choice = np.arange(len(costs)) < len(self._choices)
        found = milp(costs, constraints=self._constraints, integrality=is_choice, options={"mip_rel_gap": 1e-3})
        return self.cheapest_by_node(-found.x)

    def cheapest_by_node(self, costs: Array) -> dict[Node, Option]:
        """Take each node's cheapest way, whatever follows from it."""
        return {node: min(ways, key=lambda way: costs[ways[way]]) for node, ways in self._by_node.items()}

    @cached_property
    def _constraints(self) -> tuple[Any, list[float], list[float]]:
        from scipy.sparse import coo_array

        one_way_each = [dict.fromkeys(ways.values(), 1) for ways in self._by_node.values()]
        implied = [
            {column: 1, **self._terms(condition.given, -1), **self._terms(condition.unless, 1)}
            for column, conditions in enumerate(self._consequences, len(self._choices))
            for condition in conditions
        ]
        excess = len(self._choices) + len(self._consequences)
        rows = [*one_way_each, *implied, {excess: 1, **self._terms(self._rationed, -1)}]
        entries = [(row, column, factor) for row, terms in enumerate(rows) for column, factor in terms.items()]
        row_places, column_places, factors = zip(*entries, strict=True)
        lowest = [1.0] * len(one_way_each) + [0.0] * len(implied) + [-self._allowance]
        highest = [1.0] * len(one_way_each) + [np.inf] * (len(implied) + 1)
        return coo_array((factors, np.array([row_places, column_places], np.int32))).tocsc(), lowest, highest

    def _terms(self, choices: Sequence[Choice[Option]], factor: int) -> Mapping[int, int]:
        return {self._columns[choice]: factor for choice in choices}
