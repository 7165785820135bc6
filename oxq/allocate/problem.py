"""Tabulate the error and the cost of every choice, so that any assignment can be priced and the cheapest one found."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import numpy as np

from oxq.allocate.assignment import Assignment
from oxq.allocate.edges import consequences
from oxq.allocate.errors import ErrorModel
from oxq.allocate.program import Program
from oxq.allocate.ways import PRICINGS
from oxq.graph import Array, Graph, Node, Way
from oxq.graph.large_constants import weight_count
from oxq.graph.operands import with_constant
from oxq.graph.ways import DYNAMIC
from oxq.kernels.costs import CostsWithKernels
from oxq.noise import EXCESS_COST
from oxq.ops import WEIGHT_OPS, Trait, op_of
from oxq.ops.rates import SHORTEST_CALL
from oxq.plan import Placement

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
    """The price of every variable of the program: each choice, each consequence on an edge, and the excess.

    `ways` lists those that each node may take, from the most integer to the most faithful.
    """

    def __init__(self, errors: ErrorModel, costs: CostsWithKernels, ways: Mapping[Node, Sequence[Way]]) -> None:
        placement = errors.placement
        graph = placement.graph
        self.ways = ways
        self._choices = choices = [(node, way) for node, each in ways.items() for way in each]
        self._edges = edges = list(consequences(errors, costs, ways))
        self._has_edges_to_weigh = any(each[0].reads_codes and len(each) > 1 for each in ways.values())

        layers = {node for node, each in ways.items() if each[0].multiplies_in_integers and is_layer(node)}
        # In a kernel, a float layer needs no conversions, so only its time counts against it.
        stock_layers = {node for node in layers if node.name not in graph.kernels}
        rationed = stock_layers | {node for node in ways if _is_conv_in_float(graph, node)}
        floating = [(node, way) for node, way in choices if node in rationed and not way.multiplies_in_integers]
        allowance = max(len(layers) // _ONE_IN, 1)
        self._program = Program(choices, [edge.conditions for edge in edges], floating, allowance)

        own_errors = [
            errors.measured.get((node, way)) or PRICINGS[way].error(errors, node, way) for node, way in choices
        ]
        self._errors = self._per_variable(own_errors, [edge.error for edge in edges])

        own_works = [PRICINGS[way].work(costs, node, way) for node, way in choices]
        self._times = np.array([costs.time([work]) for work in (*own_works, *(edge.work for edge in edges), {})])
        self._fixed_time = costs.time(costs.in_float(node) for node in graph.nodes if node not in ways)
        most_integer = self._program.values({node: each[0] for node, each in ways.items()})
        total_time = np.maximum(most_integer @ self._times + self._fixed_time, 1)
        self._time_percents = (100 * self._times / total_time).mean(axis=1)

        self._is_integer = self._per_variable([way.multiplies_in_integers for _, way in choices])
        self._is_layer = self._per_variable([node in layers for node, _ in choices])
        is_floating = [node in stock_layers and not way.multiplies_in_integers for node, way in choices]
        layer_percents = 100 * self._per_variable(is_floating, of_excess=EXCESS_COST) / max(len(layers), 1)

        weights = {node: weight_count(graph, node) for node in ways}
        self._float_weights = self._float_shares(weights)
        self._weight_percents = 100 * (self._float_weights + self._widening_costs(placement, weights))

        is_too_short_to_time = total_time.min(initial=np.inf) < SHORTEST_CALL and not placement.unrounded_layers
        work_percents = self._node_percents() if is_too_short_to_time else self._time_percents
        self._costs = work_percents + layer_percents + self._weight_percents

    def _per_variable(self, of_choices: Sequence[float], of_edges: Sequence[float] = (), of_excess: float = 0) -> Array:
        return np.concatenate([of_choices, of_edges or np.zeros(len(self._edges)), [of_excess]])

    def _float_shares(self, weights: Mapping[Node, int]) -> Array:
        """Give each choice's share of all weights that it leaves in float. A float16 one counts a third."""
        wide = [weights[node] * max(way.weight_bits - 8, 0) / 24 for node, way in self._choices]
        return np.asarray(self._per_variable(wide) / max(sum(weights.values()), 1))

    def _widening_costs(self, placement: Placement, weights: Mapping[Node, int]) -> Array:
        """Price each choice that gives 8 bits where 4 were asked for. A tied table needs its 8 bits anyway."""
        in_four = [node for node in weights if placement.ways[node].weight_bits == 4]
        counts = {node: weights[node] for node in in_four if not placement.is_tied(node)}
        widened = self._per_variable([counts.get(node, 0) * (way.weight_bits > 4) for node, way in self._choices])
        return np.asarray(_WIDENING * widened / max(sum(counts.values()), 1))

    def _node_percents(self) -> Array:
        """Stand in for the time, by counting every node that leaves integers the same."""
        leaves_integers = [not way.gives_codes and way is not DYNAMIC for _, way in self._choices]
        return np.asarray(100 * self._per_variable(leaves_integers) / max(len(self.ways), 1))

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
        """Do the same among the assignments that compute in float wherever they may."""
        costs = self._weight_percents + error_weight * self._errors
        return self._solved(np.where(self._is_integer, np.inf, costs), weigh_edges=False)

    def fastest(self, error_weight: float, float_factor: float) -> Point:
        """Do the same with no preference for integer kernels, on a CPU where float takes that many times as long."""
        times = self._time_percents * np.where(self._is_integer, 1, float_factor)
        costs = times + self._weight_percents + error_weight * self._errors
        return self._solved(costs, weigh_edges=self._has_edges_to_weigh)

    def _solved(self, costs: Array, *, weigh_edges: bool) -> Point:
        return self.point(self._program.cheapest(costs) if weigh_edges else self._program.cheapest_by_node(costs))


def is_layer(node: Node) -> bool:
    return node.op in WEIGHT_OPS or Trait.NESTS in op_of(node).traits


def _is_conv_in_float(graph: Graph, node: Node) -> bool:
    """Whether it is a picture's Mul by a factor for each channel. In float, onnxruntime runs that as a Conv."""
    scaled = with_constant(graph, node, "Mul")
    return bool(scaled and scaled[1].size > 1 and graph.rank(node.output) == 4 and graph.size(node.output, 3) != 1)
