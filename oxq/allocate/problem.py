"""Tabulate the error and the cost of every choice, so that any assignment can be priced and the cheapest one found."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import numpy as np

from oxq.allocate.edges import consequences
from oxq.allocate.errors import ErrorModel
from oxq.allocate.program import Program
from oxq.allocate.ways import DYNAMIC, Assignment, Way
from oxq.graph import Array, Graph, Node
from oxq.graph.large_constants import weight_count
from oxq.graph.operands import with_constant
from oxq.noise import EXCESS_COST
from oxq.ops import WEIGHT_OPS, Trait, op_of
from oxq.ops.cost import CostModel
from oxq.ops.rates import SHORTEST_CALL

# One layer in this many, and at least one, may be float at the usual price.
_ONE_IN = 10
# Four more bits gain 24 dB. At this price they are bought only for the layers that need them far more than the rest.
_WIDENING = 2


@dataclass(frozen=True, eq=False)
class Point:
    """An assignment, with what the noise model and the cost model expect of it."""

    assignment: Assignment
    error: float
    #: Three percentages, added up: its time over that of the most integer assignment, the layers that it leaves in
    #: float, and the weights that have more bits than were asked. Whoever quantizes wants all three to be low.
    cost: float
    #: Nanoseconds on each of the target's CPUs.
    time: Array
    integer_layers: int
    float_weights: float


class Problem:
    """`ways` lists those that each node may take, from the most integer to the most faithful."""

    def __init__(self, errors: ErrorModel, costs: CostModel, ways: Mapping[Node, Sequence[Way]]) -> None:
        graph, self.ways = errors.placement.graph, ways
        choices = [(node, way) for node, each in ways.items() for way in each]
        edges = list(consequences(errors, costs, ways))
        layers = {node for node, each in ways.items() if each[0].multiplies_in_integers and is_layer(node)}
        # In a block, a float layer needs no conversions and stays in its kernel, so only its time counts against it.
        stock = {node for node in layers if not node.spec.fused}
        rationed = stock | {node for node in ways if _is_conv_in_float(graph, node)}
        floating = [(node, way) for node, way in choices if node in rationed and not way.multiplies_in_integers]
        self._program = Program(choices, [edge.conditions for edge in edges], floating, max(len(layers) // _ONE_IN, 1))
        self._has_edges_to_weigh = any(each[0].reads_codes and len(each) > 1 for each in ways.values())

        def per_variable(of_choices: Sequence[float], of_edges: Sequence[float] = (), of_excess: float = 0) -> Array:
            return np.concatenate([of_choices, of_edges or np.zeros(len(edges)), [of_excess]])

        own_errors = [errors.measured.get((node, way.name)) or way.error(errors, node) for node, way in choices]
        self._errors = per_variable(own_errors, [edge.error for edge in edges])
        works = [*(way.work(costs, node) for node, way in choices), *(edge.work for edge in edges), {}]
        self._times = np.array([costs.time([work]) for work in works])
        self._fixed_time = costs.time(costs.in_float(node) for node in graph.nodes if node not in ways)
        most_integer = self._program.values({node: each[0] for node, each in ways.items()})
        total_time = np.maximum(most_integer @ self._times + self._fixed_time, 1)
        self._time_percents = (100 * self._times / total_time).mean(axis=1)

        self._is_integer = per_variable([way.multiplies_in_integers for _, way in choices])
        self._is_layer = per_variable([node in layers for node, _ in choices])
        is_floating = [node in stock and not way.multiplies_in_integers for node, way in choices]
        layer_percents = 100 * per_variable(is_floating, of_excess=EXCESS_COST) / max(len(layers), 1)
        weights = {node: weight_count(graph, node) for node in ways}
        all_weights = max(sum(weights.values()), 1)
        wide = [weights[node] * max(way.weight_bits - 8, 0) / 24 for node, way in choices]
        self._float_weights = per_variable(wide) / all_weights
        in_four = {node: weights[node] for node in ways if node.spec.weight_bits == 4}
        # A tied table needs its 8 bits anyway.
        apart = {node: count for node, count in in_four.items() if not errors.placement.is_tied(node)}
        widened = per_variable([apart.get(node, 0) * (way.weight_bits > 4) for node, way in choices])
        self._weight_percents = 100 * (self._float_weights + _WIDENING * widened / max(sum(apart.values()), 1))
        # Where the time cannot be estimated, every node counts the same.
        leaves_codes = per_variable([not way.gives_codes and way is not DYNAMIC for _, way in choices])
        is_short = total_time.min(initial=np.inf) < SHORTEST_CALL and not errors.placement.run_time_layers
        work_percents = 100 * leaves_codes / max(len(ways), 1) if is_short else self._time_percents
        self._costs = work_percents + layer_percents + self._weight_percents

    def point(self, assignment: Assignment) -> Point:
        values = self._program.values(assignment)
        return Point(
            assignment,
            error=float(values @ self._errors),
            cost=float(values @ self._costs),
            time=values @ self._times + self._fixed_time,
            integer_layers=round(values @ (self._is_layer * self._is_integer)),
            float_weights=float(values @ self._float_weights),
        )

    def cheapest(self, error_weight: float) -> Point:
        """Minimize the cost plus the weighted error."""
        return self._solved(self._costs + error_weight * self._errors, weigh_edges=self._has_edges_to_weigh)

    def cheapest_in_float(self, error_weight: float) -> Point:
        """The same among the assignments that compute in float wherever they may."""
        costs = self._weight_percents + error_weight * self._errors
        return self._solved(np.where(self._is_integer, np.inf, costs), weigh_edges=False)

    def fastest(self, error_weight: float, float_factor: float) -> Point:
        """The same with no preference for integer kernels, on a CPU where float takes that many times as long."""
        times = self._time_percents * np.where(self._is_integer, 1, float_factor)
        costs = times + self._weight_percents + error_weight * self._errors
        return self._solved(costs, weigh_edges=self._has_edges_to_weigh)

    def _solved(self, costs: Array, *, weigh_edges: bool) -> Point:
        return self.point(self._program.cheapest(costs) if weigh_edges else self._program.cheapest_by_node(costs))


def is_layer(node: Node) -> bool:
    return node.op in WEIGHT_OPS or Trait.NESTS in op_of(node).traits


def _is_conv_in_float(graph: Graph, node: Node) -> bool:
    """onnxruntime runs a float picture's Mul by a factor for each channel as a depthwise Conv."""
    scaled = with_constant(graph, node, "Mul")
    return bool(scaled and scaled[1].size > 1 and graph.rank(node.output) == 4 and graph.size(node.output, 3) != 1)
