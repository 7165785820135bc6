"""Give tensors that only dense layers write and read another basis, in which rounding does less harm.

Any invertible matrix can go into the writers, and its inverse into the readers, at no cost in time.
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from oxq.graph import Array, Builder, Graph, Node
from oxq.graph.layers import Layer, as_layer
from oxq.graph.operands import with_scalar
from oxq.ops import AVERAGES, ON_CODES, REARRANGEMENTS
from oxq.plan import Placement
from oxq.plan.channels import Group, channel_groups
from oxq.sense import Sensitivities

_LEAST_CHANNELS, _MOST_CHANNELS = 4, 1024
#: These pass on an offset per channel too.
_KEEP_OFFSETS = (*REARRANGEMENTS, "Add", "Resize", "GlobalAveragePool")
_LINEAR = (*_KEEP_OFFSETS, *AVERAGES, "Sub", "Pad", "Slice", "Gather", "Concat")
# Directions that the samples barely show get this share of the mean, so that the next sample is not clipped there.
_DAMPING = 0.01
# The harm of rounding weights, beside that of rounding tensors of the same spread.
_WEIGHT_NOISE = 0.4
_ROUNDS = 4


@dataclass(frozen=True)
class _Rounding:
    """Something that is rounded on one scale. Its harm goes with the product of these two's traces."""

    sensitivity: Array
    spread: Array


def linear_groups(placement: Placement) -> list[Group]:
    return [group for group in channel_groups(placement) if _is_linear(placement.graph, group)]


def _is_linear(graph: Graph, group: Group) -> bool:
    if group.fixed or not group.is_free or not group.readers or not _LEAST_CHANNELS <= group.count <= _MOST_CHANNELS:
        return False
    # Packed pixels repeat the channels in order.
    return (
        all(layer.groups == 1 for layer in (*group.writers, *group.readers))
        and all(node.op in _LINEAR or with_scalar(graph, node, "Mul") for node in group.links)
        and all(len(places) % group.count == 0 for places in group.channels.values())
        and all((places == np.arange(len(places)) % group.count).all() for places in group.channels.values())
    )


def with_new_bases(source: Graph, groups: Sequence[Group], senses: Sensitivities) -> Graph | None:
    """None if no group would gain."""
    graph, changed = source.copy(), False
    for group in groups:
        if not all(name in senses and senses[name].by_pair is not None for name in group.axes):
            continue
        offsets = _offsets(source, group, senses)
        if (basis := _best_basis(_roundings(source, group, senses, offsets))) is not None:
            _apply(graph, group, basis, offsets)
            changed = True
    return graph if changed else None


def _folded(matrix: Array | None, count: int) -> Array:
    """The sum of the blocks on its diagonal, one for each packed pixel."""
    assert matrix is not None
    pixels = len(matrix) // count
    return np.asarray(np.einsum("pipj->ij", matrix.reshape(pixels, count, pixels, count)), np.float64)


def _mean(senses: Sensitivities, tensor: str, count: int) -> Array:
    return np.asarray(np.reshape(senses[tensor].means, (-1, count)).mean(axis=0))  # type: ignore[arg-type]


def _offsets(graph: Graph, group: Group, senses: Sensitivities) -> dict[str, Array]:
    """What is taken off each tensor: its mean, unless padding would then stand for another value."""
    if any(layer.is_padded for layer in group.readers) or any(node.op not in _KEEP_OFFSETS for node in group.links):
        return dict.fromkeys(group.axes, np.zeros(group.count))
    offsets = {layer.node.output: _mean(senses, layer.node.output, group.count) for layer in group.writers}
    for node in (node for node in graph.nodes if node in group.links):
        offsets[node.output] = np.sum([offsets[name] for name in node.inputs if name in group.axes], axis=0)
    return offsets


def _roundings(graph: Graph, group: Group, senses: Sensitivities, offsets: dict[str, Array]) -> list[_Rounding]:
    count, tensors = group.count, {}
    for name, places in group.channels.items():
        mean, offset = _mean(senses, name, count), offsets[name]
        about_zero = _folded(senses[name].products, count) * count / len(places)
        spread = about_zero - np.outer(mean, mean) + np.outer(mean - offset, mean - offset)
        tensors[name] = _Rounding(_folded(senses[name].by_pair, count), spread)
    roundings = [each for name, each in tensors.items() if not graph.producer(name, *ON_CODES)]
    for layer in group.writers:
        own, rows = tensors[layer.node.output], layer.weights.reshape(layer.out_channels, -1)
        roundings.append(_Rounding(own.sensitivity, _like(_folded(rows @ rows.T, count), own.spread)))
    for layer in (layer for layer in group.readers if layer.node.output in senses):
        own, columns = tensors[layer.x], np.moveaxis(layer.weights, 1, 0).reshape(layer.in_channels, -1)
        importance = np.repeat(senses[layer.node.output].by_channel, columns.shape[1] // layer.out_channels)
        roundings.append(
            _Rounding(_like(_folded(columns * importance @ columns.T, count), own.sensitivity), own.spread)
        )
    return [_Rounding(_damped(each.sensitivity), _damped(each.spread)) for each in roundings]


def _like(matrix: Array, model: Array) -> Array:
    return np.asarray(matrix * (_WEIGHT_NOISE * np.trace(model) / (np.trace(matrix) or 1)))


def _damped(matrix: Array) -> Array:
    return np.asarray(matrix + _DAMPING * np.trace(matrix) / len(matrix) * np.eye(len(matrix)))


def _power(matrix: Array, exponent: float) -> Array:
    values, vectors = np.linalg.eigh(matrix)
    return np.asarray(vectors * values.clip(1e-12 * values.max()) ** exponent @ vectors.T)


def _best_basis(roundings: list[_Rounding]) -> Array | None:
    """`T` with the least sum of `trace(H / M) * trace(S * M)`, where `M = T.T @ T`.

    For one term, `M` is the geometric mean of `H` and the inverse of `S`. Several are weighed against each other in
    a few rounds. A last rotation gives every channel the same share of each direction, so that all fill the grid.
    """
    if not (roundings := [each for each in roundings if np.trace(each.sensitivity) > 0 < np.trace(each.spread)]):
        return None
    count = len(roundings[0].spread)
    metric = inverse = np.eye(count)
    for _ in range(_ROUNDS):
        sensitivity = np.sum([each.sensitivity * np.vdot(each.spread, metric) for each in roundings], axis=0)
        spread = np.sum([each.spread * np.vdot(each.sensitivity, inverse) for each in roundings], axis=0)
        root, over_root = _power(spread, 0.5), _power(spread, -0.5)
        metric = over_root @ _power(root @ sensitivity @ root, 0.5) @ over_root
        metric *= np.trace(spread) / np.vdot(spread, metric)
        inverse = np.linalg.inv(metric)
    stretch = _power(metric, 0.5)
    angles = 2 * np.pi / count * np.outer(range(count), range(count))
    hartley = (np.cos(angles) + np.sin(angles)) / np.sqrt(count)
    return np.asarray(hartley @ np.linalg.eigh(stretch @ spread @ stretch)[1].T @ stretch)


def _apply(graph: Graph, group: Group, basis: Array, offsets: dict[str, Array]) -> None:
    for stale in group.writers:
        layer = _current(graph, stale.node)
        matrix = np.kron(np.eye(layer.out_channels // group.count), basis)
        bias = layer.bias - np.resize(offsets[layer.node.output], layer.out_channels)
        layer.rebuild(Builder(graph, layer.node), np.tensordot(matrix, layer.weights, 1), matrix @ bias)
    for stale in group.readers:
        layer = _current(graph, stale.node)
        matrix = np.kron(np.eye(layer.in_channels // group.count), np.linalg.inv(basis))
        weights = np.moveaxis(np.moveaxis(layer.weights, 1, -1) @ matrix, -1, 1)
        bias = layer.bias + layer.response_to(np.resize(offsets[layer.x], layer.in_channels))
        layer.rebuild(Builder(graph, layer.node), weights, bias)
    for name in group.axes:  # No gain or shift leads back to the user's tensor.
        graph.lineage.pop(name, None)


def _current(graph: Graph, stale: Node) -> Layer:
    layer = as_layer(graph, graph.producer(stale.output))
    assert layer is not None
    return layer
