"""Find where a detector keeps its boxes, scores and classes, and read them from there."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from oxq.graph import Array
from oxq.measure.tasks.clues import Clues, as_rows, is_probability
from oxq.measure.tasks.task import Outputs

_LEAST_ANCHORS, _MOST_COLUMNS = 16, 1300
# Nearly all anchors see nothing.
_MOST_FIRING = 0.2
_CHOOSING = ("NonMaxSuppression", "TopK")


@dataclass(frozen=True, eq=False)
class Anchors:
    #: Corners, or whatever numbers an undecoded head gives.
    boxes: Array
    #: The probability of each one's best class, and that class.
    scores: Array
    labels: Array
    #: Whatever else it gives for each, such as keypoints or a mask.
    extras: Array


@dataclass(frozen=True)
class Columns:
    output: str
    #: None for an output with one number an anchor.
    axis: int | None
    start: int = 0
    stop: int | None = None

    def of(self, outputs: Outputs) -> Array:
        y = outputs[self.output]
        table = y.reshape(-1, 1) if self.axis is None else as_rows(y, self.axis)
        return table[:, self.start : self.stop].astype(np.float64)

    def put(self, outputs: Outputs, table: Array) -> None:
        """The opposite of `of`."""
        y = outputs[self.output]
        view = y[..., None] if self.axis is None else np.moveaxis(y, self.axis, -1)[..., self.start : self.stop]
        view[...] = table.reshape(view.shape)


@dataclass(frozen=True)
class Layout:
    boxes: Columns
    scores: Columns
    #: "corners", "centres" or "offsets".
    form: str
    #: What makes probabilities of the scores: "", "sigmoid" or "softmax".
    squash: str = ""
    background: int | None = None
    #: The first score says whether anything is there, and the others what.
    has_objectness: bool = False
    #: The model has chosen its boxes itself, so their order and number can change.
    is_list: bool = False
    labels: Columns | None = None
    #: More columns beside the boxes or the scores.
    extras: Columns | None = None
    #: Of a list: other outputs with an entry for each box, and those that only count the boxes.
    companions: tuple[str, ...] = ()
    counts: tuple[str, ...] = ()

    @property
    def outputs(self) -> tuple[str, ...]:
        tables = [each.output for each in (self.boxes, self.scores, self.labels) if each]
        return tuple(dict.fromkeys([*tables, *self.companions, *self.counts]))

    def read(self, outputs: Outputs) -> Anchors:
        boxes, scores = self.boxes.of(outputs), _squashed(self.scores.of(outputs), self.squash)
        if self.form == "centres":
            boxes = np.hstack([boxes[:, :2] - boxes[:, 2:] / 2, boxes[:, :2] + boxes[:, 2:] / 2])
        if self.background is not None:
            scores = np.delete(scores, self.background, axis=1)
        if self.has_objectness:
            scores = scores[:, :1] * scores[:, 1:]
        labels = self.labels.of(outputs)[:, 0] if self.labels else scores.argmax(axis=1)
        extras = [self.extras.of(outputs)] if self.extras else [boxes[:, :0]]
        extras += [outputs[name].reshape(len(boxes), -1) for name in self.companions if len(boxes)]
        return Anchors(boxes, scores.max(axis=1), labels, np.hstack(extras))


def _squashed(scores: Array, squash: str) -> Array:
    if squash == "softmax":
        powers = np.exp(scores - scores.max(axis=1, keepdims=True))
        return np.asarray(powers / powers.sum(axis=1, keepdims=True))
    return (1 + np.tanh(scores / 2)) / 2 if squash == "sigmoid" else scores


@dataclass(frozen=True, eq=False)
class _Table:
    """An output seen as one row an anchor."""

    clues: Clues
    axis: int | None

    @cached_property
    def rows(self) -> Array:
        return np.concatenate([self.columns().of({self.clues.name: y}) for y in self.clues.samples])

    @property
    def width(self) -> int:
        return 1 if self.axis is None else self.clues.shape[self.axis]

    @property
    def counts(self) -> list[int]:
        return [y.size // self.width for y in self.clues.samples]

    @property
    def is_list(self) -> bool:
        return self.clues.follows(*_CHOOSING)

    def columns(self, start: int = 0, stop: int | None = None) -> Columns:
        return Columns(self.clues.name, self.axis, start, stop)


def _tables(clues: Clues) -> Iterator[_Table]:
    shape = clues.shape
    if not shape or clues.samples[0].dtype.kind not in "iuf":
        return
    axes = [-1, 1] if len(shape) in (3, 4) else [-1] if len(shape) > 1 else []
    for axis in sorted(axes, key=lambda axis: shape[axis]):
        if 0 < shape[axis] <= _MOST_COLUMNS and len({y.shape[axis] for y in clues.samples}) == 1:
            yield _Table(clues, axis)
    if len(shape) <= 2:
        yield _Table(clues, None)


def find_layouts(outputs: Sequence[Clues], *, forced: bool) -> list[Layout]:
    """`forced` takes the shapes' word for it, even where the values do not look like a detector's."""
    tables = [table for clues in outputs for table in _tables(clues)]
    tables = [table for table in tables if forced or table.is_list or max(table.counts) >= _LEAST_ANCHORS]
    layouts: list[Layout] = []
    for first in sorted(tables, key=lambda table: table.width):
        taken = {name for layout in layouts for name in layout.outputs}
        if first.clues.name in taken or first.width < 4 or not first.clues.is_real:
            continue
        others = [t for t in tables if t.clues.name not in (*taken, first.clues.name) and t.counts == first.counts]
        layout = next(filter(None, (_in_two(first, other, others, forced) for other in others)), None)
        if not layout and first.is_list:
            layout = _in_one_list(first)
        if layout := layout or _in_one(first, forced):
            rest = [clues for clues in outputs if clues.name not in (*taken, *layout.outputs)]
            layouts.append(_as_list(layout, first.counts, rest) if first.is_list else layout)
    return layouts


def _as_list(layout: Layout, counts: list[int], others: list[Clues]) -> Layout:
    """What else follows the choice of boxes changes its order with them."""
    companions, totals = [], []
    for clues in (clues for clues in others if clues.follows(*_CHOOSING) and clues.values.dtype.kind in "biuf"):
        if all(y.size == 1 for y in clues.samples) and _is_whole(clues.values):
            totals.append(clues.name)
        elif all(y.shape[:1] == (n,) or y.shape[:2] == (1, n) for y, n in zip(clues.samples, counts, strict=True)):
            companions.append(clues.name)
    return replace(layout, is_list=True, companions=tuple(companions), counts=tuple(totals))


def _in_two(boxes: _Table, scores: _Table, others: list[_Table], forced: bool) -> Layout | None:
    # Landmarks may follow the four numbers of a box.
    has_landmarks = scores.width <= 2 and boxes.width <= 40 and boxes.width % 2 == 0 and len(boxes.clues.shape) < 4
    if (boxes.width != 4 and not has_landmarks) or not scores.clues.is_real or _is_whole(scores.rows):
        return None
    form = _form(boxes.rows[:, :4])
    found = Layout(boxes.columns(0, None if form == "offsets" else 4), scores.columns(), form)
    if form != "offsets" and boxes.width > 4:
        found = replace(found, extras=boxes.columns(4))
    if boxes.is_list and is_probability(scores.rows):
        labels = next((t.columns() for t in others if t.width == 1 and t is not scores and _is_whole(t.rows)), None)
        return replace(found, is_list=True, labels=labels)
    return _with_scores(found, scores.rows, forced)


def _in_one(table: _Table, forced: bool) -> Layout | None:
    """Four numbers, then scores. Keypoints or a mask's coefficients may follow those."""
    rows = table.rows
    if table.width < 5 or not len(rows) or (len(table.clues.shape) not in (3, 5) and not forced):
        return None
    bounded = [is_probability(column) for column in rows.T[4:]]
    count = bounded.index(False) if not all(bounded) else len(bounded)
    form = _form(rows[:, :4]) if count else "offsets"
    # Boxes differ in kind from what follows them.
    stands_out = np.median(rows[:, :4]) > 5 * np.median(rows[:, 4]) and form != "offsets"
    is_raw_head = not count and np.median(rows[:, 4]) < -3 and np.abs(np.median(rows[:, :4], axis=0)).max() < 1.5
    if not (forced or is_raw_head or (stands_out and (not is_probability(rows) or table.clues.last_op == "Concat"))):
        return None
    stop = 4 + count if count else None
    extras = table.columns(stop) if stop and stop < table.width else None
    return _with_scores(
        Layout(table.columns(0, 4), table.columns(4, stop), form, extras=extras), rows[:, 4:stop], forced
    )


def _in_one_list(table: _Table) -> Layout | None:
    """Rows of corners, a score and perhaps a class and a picture's number, in any order."""
    rows = table.rows
    if table.width not in (5, 6, 7):
        return None
    real = [column for column in range(table.width) if not len(rows) or not _is_whole(rows[:, column])]
    # A picture's number or a class takes few values, and a corner many.
    variety = [len(np.unique(column)) for column in rows.T]
    starts = sorted(range(table.width - 3), key=lambda start: -min(variety[start : start + 4]))
    for start in (start for start in starts if _form(rows[:, start : start + 4]) == "corners"):
        rest = [column for column in range(table.width) if not start <= column < start + 4]
        scores = [column for column in rest if column in real and is_probability(rows[:, column])]
        labels = [table.columns(column, column + 1) for column in rest if column not in real]
        if scores:
            chosen = table.columns(scores[0], scores[0] + 1)
            return Layout(
                table.columns(start, start + 4), chosen, "corners", is_list=True, labels=labels[-1] if labels else None
            )
    return None


def _with_scores(layout: Layout, rows: Array, forced: bool) -> Layout | None:
    if not len(rows):
        return None
    width, commonest = rows.shape[1], np.bincount(rows.argmax(axis=1))
    has_background = width > 1 and commonest.max() > 0.7 * len(rows) and np.median(rows[:, commonest.argmax()]) > 0.5
    is_joined = layout.boxes.output == layout.scores.output
    squash = "" if is_probability(rows) else "softmax" if has_background and not is_joined else "sigmoid"
    scores = _squashed(rows, squash)
    if has_background and np.allclose(scores.sum(axis=1), 1, atol=0.05):
        layout, best = (
            replace(layout, background=int(commonest.argmax())),
            np.delete(scores, commonest.argmax(), 1).max(1),
        )
    elif is_joined and width > 1 and (squash or _has_objectness(scores)):
        layout, best = replace(layout, has_objectness=True), scores[:, 0]
    else:
        best = scores.max(axis=1)
    is_sparse = np.mean(best > 0.5) < _MOST_FIRING and np.median(best) < 0.25
    return replace(layout, squash=squash) if forced or is_sparse else None


def _has_objectness(scores: Array) -> bool:
    """Then a class is likely wherever the first score is high. A first class would rule the others out."""
    is_there, has_class = scores[:, 0] > 0.3, scores[:, 1:].max(axis=1) > 0.3
    return bool(np.mean(has_class) > _MOST_FIRING or (is_there.any() and np.mean(has_class[is_there]) > 0.7))


def _form(boxes: Array) -> str:
    boxes = boxes[boxes.any(axis=1)]  # A list may be filled up with zeros.
    if not len(boxes):
        return "corners"
    # Places lie all over a picture. Offsets lie on both sides of zero.
    if np.mean(boxes[:, :2] >= 0, axis=0).min() < 0.75 or np.mean(boxes[:, 2:] > 0) < 0.95:
        return "offsets"
    return "corners" if np.mean(boxes[:, 2:] >= boxes[:, :2]) > 0.98 else "centres"


def _is_whole(values: Array) -> bool:
    return bool(values.size and (values == np.round(values)).all())
