"""Find the trivial answer that an output is mostly made of. A model is judged on what it adds to that."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from operator import itemgetter

import numpy as np

from oxq.errors import OxqError
from oxq.graph import Array, Feed, Graph, Node, TensorType
from oxq.graph.protos import write_model, write_type
from oxq.ops import AVERAGES, REARRANGEMENTS
from oxq.ops.qdq import DQ, Q
from oxq.runtime import Session

_SUMS = ("Add", "Sub")
# All operands of these are values. Those of the next ones, after the first, only say how.
_JOINS = (*_SUMS, "Mul", "Div", "Concat", "Min", "Max")
_MOVES = (*REARRANGEMENTS, *AVERAGES, "ReduceMean", "Slice", "Split", "Gather", "Resize", "Upsample", "Pad")
_SQUEEZES = ("Cast", "Clip", "Relu", "Tanh", "Round", Q, DQ)
_SIZES = ("Shape", "Size")
# A difference with a smaller share of the output's variance is only float's own rounding.
_NEGLIGIBLE = 1e-8


@dataclass(frozen=True, eq=False)
class Baseline:
    """An answer that takes no weights."""

    #: The input that it comes from.
    input: str
    answer: Callable[[Mapping[str, Array]], Array]
    #: Whether the graph itself carries it to the output. Otherwise the model reconstructs its input.
    is_skip: bool

    def subtracted(self, feed: Mapping[str, Array], y: Array) -> Array:
        """Return what an output adds to the answer for its feed, or the output itself if the two do not fit."""
        answer = self.answer(feed)
        return y - answer if _fits(answer, y) else y


def find_baseline(graph: Graph, name: str, feeds: Sequence[Feed], outputs: Sequence[Array]) -> Baseline | None:
    """Return a baseline that leaves less of an output to explain than its mean does, if there is one."""
    if outputs[0].dtype.kind != "f":
        return None
    for baseline in _candidates(graph, name, feeds[0]):
        try:
            answers = [baseline.answer(feed) for feed in feeds]
        except OxqError:
            continue  # The skip cannot run alone on these feeds, as when a fixed batch was cut into samples.
        if all(map(_fits, answers, outputs)):
            differences = [y - answer for y, answer in zip(outputs, answers, strict=True)]
            if _NEGLIGIBLE * _spread(outputs) < _spread(differences) < _spread(outputs):
                return baseline
    return None


def _candidates(graph: Graph, name: str, feed: Feed) -> Iterator[Baseline]:
    if skip := _skip_to(graph, name):
        yield skip
    for input_name, x in feed.items():
        if x.dtype.kind == "f":
            yield Baseline(input_name, itemgetter(input_name), is_skip=False)


def _fits(answer: Array, y: Array) -> bool:
    return answer.ndim == y.ndim and all(size in (1, own) for size, own in zip(answer.shape, y.shape, strict=True))


def _spread(samples: Sequence[Array]) -> float:
    """Return the variance about what all samples share: each element's mean if they have one shape."""
    if len(samples) > 1 and len({y.shape for y in samples}) == 1 and samples[0].size:
        return float(np.var(samples, axis=0, dtype=np.float64, ddof=1).mean())
    values = np.concatenate([y.ravel() for y in samples])
    return float(values.var(dtype=np.float64)) if values.size else 0


def _skip_to(graph: Graph, name: str) -> Baseline | None:
    """Make the model that gives an output without all that weights add to it. None if nothing else reaches it."""
    # The tensors that hold some of an input as it came, and those that hold anything learned.
    skipping = set(graph.inputs)
    learned: set[str] = set()
    bare = graph.copy()
    for node in graph.between((), [name]):
        operands = node.inputs if node.op in _JOINS else node.inputs[:1]
        only_learned = [x for x in operands if x in learned and x not in skipping]
        hands_on = node.op in (*_JOINS, *_MOVES, *_SQUEEZES) and not skipping.isdisjoint(operands)
        if hands_on and (node.op in _SUMS or not only_learned):
            skipping.update(node.outputs)
            if only_learned:
                _drop_term(bare, node, only_learned[0])
        ends_a_skip = node.output not in skipping and not skipping.isdisjoint(node.reads)
        if node.op not in _SIZES and (ends_a_skip or not learned.isdisjoint(node.reads)):
            learned.update(node.outputs)
    return _as_baseline(bare, name) if name in skipping and name in learned else None


def _drop_term(graph: Graph, node: Node, term: str) -> None:
    """Replace a sum or a difference by its other operand."""
    (other,) = (x for x in node.inputs if x != term)
    is_negated = node.op == "Sub" and node.inputs[0] == term
    graph.update(node, op="Neg" if is_negated else "Identity", inputs=(other,))


def _as_baseline(graph: Graph, name: str) -> Baseline:
    nodes = graph.between((), [name])
    inputs = [x for x in graph.inputs if any(x in node.reads for node in nodes)]
    # With no shapes, it takes a single sample as well as a batch.
    types = {x: write_type(TensorType(graph.type(x).dtype, None)) for x in inputs}
    session = Session(write_model(graph, nodes, types, [name]), "the model's skip")
    return Baseline(inputs[0], lambda feed: session.run({x: feed[x] for x in inputs})[name], is_skip=True)
