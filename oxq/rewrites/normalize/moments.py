"""Follow a tensor through the arithmetic on its moments, to find where it has been normalized.

Exporters spell a norm in too many ways to list. As polynomials in the tensor and its moments, they are all the same.
"""

from __future__ import annotations

from collections import deque
from dataclasses import dataclass, replace
from itertools import product
from typing import NamedTuple

import numpy as np

from oxq.graph import Array, Graph, Node
from oxq.graph.operands import clamp_bounds, integers, permutation, scalar
from oxq.ops import RESHAPES, activations

MEANS = ("ReduceMean", "GlobalAveragePool")


class _Term(NamedTuple):
    """The power of each factor of a product. `deviation` is the root of the variance and its epsilon."""

    x: int = 0
    mean: int = 0
    mean_square: int = 0
    deviation: int = 0


#: Each term's coefficient, which has the tensor's own order of axes.
_Polynomial = dict[_Term, Array]
#: For each axis of a value: which of the tensor's it is, or None if its length is 1.
Layout = tuple[int | None, ...]

_ONE = _Term()
_SQUARED_MEAN = _Term(mean=2)
_MEAN_SQUARE = _Term(mean_square=1)
_SCALED = _Term(x=1, deviation=-1)
_SCALED_MEAN = _Term(mean=1, deviation=-1)
#: By the power of the tensor in a term: what a mean makes of that factor.
_MOMENTS = (_ONE, _Term(mean=1), _MEAN_SQUARE)


@dataclass(frozen=True)
class _Value:
    polynomial: _Polynomial
    layout: Layout


@dataclass(frozen=True)
class Deviation:
    is_centred: bool
    epsilon: float


@dataclass(frozen=True)
class Norm:
    """`y = (x - mean) / deviation * gain + offset` over some axes of `x`. An RMS norm takes no mean away."""

    x: str
    y: str
    axes: tuple[int, ...]
    deviation: Deviation
    gain: Array
    offset: Array
    #: Of `y`.
    layout: Layout


def norm_of(graph: Graph, x: str, mean: Node) -> Norm | None:
    """Find the norm of `x` over the axes of this mean, with all the constant steps after it that can be taken along."""
    algebra = _Algebra(graph, x, mean)
    norm = next(filter(None, map(algebra.norm_at, algebra.values)), None)
    # Even a reader of its shape alone would keep a step's old definition alive.
    while norm and len(graph.readers(norm.y)) == 1 and (reader := graph.sole_reader(norm.y)):
        if not (longer := algebra.norm_at(reader.output)):
            break
        norm = longer
    return norm


class _Algebra:
    """The value of everything that is computed from one tensor, its moments over one set of axes, and constants."""

    def __init__(self, graph: Graph, x: str, mean: Node) -> None:
        self.graph = graph
        self.x = x
        self.rank = graph.rank(x) or 0
        self.axes: tuple[int, ...] = ()
        self.deviation: Deviation | None = None
        layout = tuple(None if graph.size(x, axis) == 1 else axis for axis in range(self.rank))
        self.values = {x: _Value({_Term(x=1): np.ones(())}, layout)}
        # The first mean that is reached settles the axes.
        pending = deque([*graph.between({x}, mean.outputs), *graph.value_readers(x)])
        while pending:
            node = pending.popleft()
            sources = activations(graph, node)
            is_ready = sources and node.output not in self.values and all(name in self.values for name in sources)
            if is_ready and graph.is_float(node.output) and (value := self._value(node)):
                self.values[node.output] = value
                pending += graph.value_readers(node.output)

    def norm_at(self, tensor: str) -> Norm | None:
        value = self.values.get(tensor)
        if not value or not self.deviation or _SCALED not in value.polynomial:
            return None
        gain = value.polynomial[_SCALED]
        offset = value.polynomial.get(_ONE, np.zeros(()))
        expected = _sum({_SCALED: gain, _SCALED_MEAN: -gain * self.deviation.is_centred}, {_ONE: offset})
        if not _are_equal(value.polynomial, expected):
            return None
        return Norm(self.x, tensor, self.axes, self.deviation, gain, offset, value.layout)

    def _value(self, node: Node) -> _Value | None:
        if node.op in ("Add", "Sub", "Mul", "Div"):
            return self._arithmetic(node)
        if not (value := self.values.get(node.inputs[0])):
            return None
        if node.op in MEANS:
            return self._mean(node, value)
        if node.op == "Transpose" and (perm := permutation(self.graph, node)):
            return replace(value, layout=tuple(value.layout[axis] for axis in perm))
        if node.op in RESHAPES:
            return self._reshaped(node, value)
        if clamp_bounds(self.graph, node) == (0, np.inf) and not node.pin:
            variance = _variance(value.polynomial)
            return value if variance else None  # That is never negative.
        exponent = scalar(self.graph, node.inputs[1]) if node.op == "Pow" else _EXPONENTS.get(node.op)
        power = self._power(value.polynomial, exponent)
        keeps_rank = self.graph.rank(node.output) == len(value.layout)
        return replace(value, polynomial=power) if power and keeps_rank else None

    def _arithmetic(self, node: Node) -> _Value | None:
        layout = _broadcast([self.values[name].layout for name in activations(self.graph, node)])
        if layout is None:
            return None
        for name in node.inputs:
            if name in self.graph.constants:
                layout = self._widened(layout, self.graph.constants[name].shape)
        left, right = (self._operand(name, layout) for name in node.inputs)
        if right is not None and node.op == "Div":
            right = self._power(right, -1)
        if left is None or right is None:
            return None
        if node.op == "Sub":
            right = {term: -coefficient for term, coefficient in right.items()}
        return _Value(_sum(left, right) if node.op in ("Add", "Sub") else _product(left, right), layout)

    def _widened(self, layout: Layout, shape: tuple[int, ...]) -> Layout:
        """Take each axis that a constant adds to a moment for the averaged one of its length.

        A wrong guess finds no norm, since the result then does not broadcast against the tensor.
        """
        axes = list(layout)
        for place in range(-min(len(shape), len(axes)), 0):
            fitting = (axis for axis in self.axes if axis not in axes and self.graph.size(self.x, axis) == shape[place])
            if axes[place] is None:
                axes[place] = next(fitting, None)
        return tuple(axes)

    def _operand(self, tensor: str, layout: Layout) -> _Polynomial | None:
        if tensor in self.values:
            return self.values[tensor].polynomial
        constant = self.graph.constants[tensor].astype(np.float64)
        if constant.ndim > len(layout) or not np.isfinite(constant).all():
            return None
        sizes = (1,) * (len(layout) - constant.ndim) + constant.shape
        along = {axis: size for axis, size in zip(layout, sizes, strict=True) if size != 1}
        if any(axis is None or self.graph.size(self.x, axis) != size for axis, size in along.items()):
            return None
        in_order = constant.squeeze().transpose(np.argsort([axis or 0 for axis in along]))
        return {_ONE: in_order.reshape([along.get(axis, 1) for axis in range(self.rank)])}

    def _mean(self, node: Node, value: _Value) -> _Value | None:
        rank = len(value.layout)
        listed = integers(self.graph, node, "axes", 1) if node.op == "ReduceMean" else range(2, rank)
        places = {place % rank for place in listed or ()}
        axes = tuple(sorted(axis for place in places if (axis := value.layout[place]) is not None))
        self.axes = self.axes or axes
        if not axes or axes != self.axes:
            return None
        mean: _Polynomial = {}
        for term, coefficient in value.polynomial.items():
            if term.x >= len(_MOMENTS) or coefficient.size > 1:
                return None
            mean = _sum(mean, _product({term._replace(x=0): coefficient}, {_MOMENTS[term.x]: np.ones(())}))
        kept = [place for place in range(rank) if node.attrs.get("keepdims", 1) or place not in places]
        return _Value(mean, tuple(None if place in places else value.layout[place] for place in kept))

    def _reshaped(self, node: Node, value: _Value) -> _Value | None:
        """Follow a reshape that only adds and removes axes of length 1."""
        sizes = [self.graph.size(node.output, axis) for axis in range(self.graph.rank(node.output) or 0)]
        axes = [axis for axis in value.layout if axis is not None]
        long_sizes = [size for size in sizes if size != 1]
        if not sizes or long_sizes != [self.graph.size(self.x, axis) for axis in axes]:
            return None
        if node.op == "Reshape" and long_sizes.count(None) > 1:
            return None  # Two free axes could trade elements.
        remaining = iter(axes)
        return replace(value, layout=tuple(None if size == 1 else next(remaining) for size in sizes))

    def _power(self, base: _Polynomial, exponent: float | None) -> _Polynomial | None:
        if exponent == 2:
            return _product(base, base)
        if exponent in (0.5, -0.5):
            root = self._root(base)
            return self._power(root, -1) if root and exponent < 0 else root
        if exponent != -1 or len(base) != 1:
            return None
        ((term, coefficient),) = base.items()
        can_invert = term._replace(deviation=0) == _ONE and coefficient.all()
        return {_Term(deviation=-term.deviation): 1 / coefficient} if can_invert else None

    def _root(self, square: _Polynomial) -> _Polynomial | None:
        epsilon = square.get(_ONE, np.zeros(()))
        factor = _variance({term: coefficient for term, coefficient in square.items() if term != _ONE})
        if not factor or epsilon.size > 1 or epsilon.item() < 0:
            return None
        deviation = Deviation(_SQUARED_MEAN in square, epsilon.item() / factor)
        self.deviation = self.deviation or deviation
        return {_Term(deviation=1): np.sqrt(factor)} if deviation == self.deviation else None


_EXPONENTS = {"Sqrt": 0.5, "Reciprocal": -1.0}


def _variance(polynomial: _Polynomial) -> float | None:
    """Give the positive factor by which this is the variance, or the mean square."""
    factor = polynomial.get(_MEAN_SQUARE, np.zeros(()))
    forms = {_MEAN_SQUARE: factor}, {_MEAN_SQUARE: factor, _SQUARED_MEAN: -factor}
    fits = factor.size == 1 and factor.item() > 0 and any(_are_equal(polynomial, form) for form in forms)
    return float(factor.item()) if fits else None


def _broadcast(layouts: list[Layout]) -> Layout | None:
    """Give the layout of an elementwise result, unless that would pair different axes of the tensor."""
    rank = max(map(len, layouts))
    padded = [(None,) * (rank - len(layout)) + layout for layout in layouts]
    paired = [set(axes) - {None} for axes in zip(*padded, strict=True)]
    named = [axis for axes in paired for axis in axes]
    if any(len(axes) > 1 for axes in paired) or len(named) > len(set(named)):
        return None
    return tuple(next(iter(axes), None) for axes in paired)


def _sum(left: _Polynomial, right: _Polynomial) -> _Polynomial:
    sums = {term: np.asarray(left.get(term, 0) + right.get(term, 0)) for term in left | right}
    return {term: coefficient for term, coefficient in sums.items() if coefficient.any()}


def _product(left: _Polynomial, right: _Polynomial) -> _Polynomial:
    total: _Polynomial = {}
    for first, second in product(left, right):
        term = _Term(*(a + b for a, b in zip(first, second, strict=True)))
        total = _sum(total, {term: left[first] * right[second]})
    return total


def _are_equal(left: _Polynomial, right: _Polynomial) -> bool:
    return left.keys() == right.keys() and all(np.allclose(left[t], right[t], rtol=1e-6, atol=0) for t in left)
