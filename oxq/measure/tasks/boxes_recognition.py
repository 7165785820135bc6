"""Recognise a detector's outputs, and work out their layout from their shapes and values."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from oxq.graph import Array
from oxq.measure.sqnr import is_numeric
from oxq.measure.tasks.boxes_layout import Columns, Layout, activate
from oxq.measure.tasks.observed import ObservedOutput, is_probability

# After one of these, the model has chosen its boxes itself.
_SELECTING_OPS = ("NonMaxSuppression", "TopK")
# A box is four numbers.
_BOX = 4
_MIN_ANCHORS = 16
_MAX_COLUMNS = 1300
_MAX_COLUMNS_WITH_LANDMARKS = 40
# Corners and a score, and perhaps a class and a picture's number.
_LIST_WIDTHS = (5, 6, 7)

# Nearly all anchors see nothing.
_MAX_FIRING_SHARE = 0.2
_MAX_MEDIAN_SCORE = 0.25
# A background class wins on more than this share of the anchors.
_BACKGROUND_SHARE = 0.7
_SUM_TOLERANCE = 0.05
# A score over this is likely. With an objectness score, over that share of the likely objects have a likely class.
_LIKELY_SCORE = 0.3
_CLASSIFIED_SHARE = 0.7

# In one output, the coordinates are usually this many times the first score.
_COORDINATES_OVER_SCORE = 5
# In a raw head, the first logit is usually far below zero, and the offsets are near it.
_MAX_RAW_LOGIT = -3
_MAX_RAW_OFFSET = 1.5

# The least shares of decoded boxes that start inside the picture, and that have a positive size or far corner.
_INSIDE_SHARE = 0.75
_POSITIVE_SHARE = 0.95
# As corners, over this share of the last two numbers are at least the first two.
_ORDERED_SHARE = 0.98


@dataclass(frozen=True, eq=False)
class _Table:
    """One way to see an output as a table with a row for each anchor."""

    output: ObservedOutput
    #: The axis of the columns. None makes one column of all its values.
    axis: int | None

    @property
    def name(self) -> str:
        return self.output.name

    @cached_property
    def rows(self) -> Array:
        """The anchors of all samples."""
        return np.concatenate([self.columns().read({self.name: y}) for y in self.output.samples])

    @property
    def width(self) -> int:
        return 1 if self.axis is None else self.output.shape[self.axis]

    @property
    def anchor_counts(self) -> list[int]:
        """The number of rows in each sample."""
        return [y.size // self.width for y in self.output.samples]

    @property
    def is_list(self) -> bool:
        return _is_selected(self.output)

    @property
    def may_hold_boxes(self) -> bool:
        """Whether its type and its width allow that. A post-processing may round boxes to whole pixels."""
        is_rounded = self.output.is_postprocessed and self.output.name_contains("box")
        return self.width >= _BOX and (self.output.is_real or is_rounded)

    def columns(self, start: int = 0, stop: int | None = None) -> Columns:
        return Columns(self.name, self.axis, start, stop)

    def column(self, index: int) -> Columns:
        return self.columns(index, index + 1)


def find_layouts(outputs: Sequence[ObservedOutput], *, forced: bool) -> list[Layout]:
    """Find the detector heads among these outputs. No output belongs to two.

    With `forced`, fitting shapes are enough, even where the values do not look like a detector's.
    """
    tables = [table for output in outputs for table in _tables_of(output)]
    if not forced:
        tables = [table for table in tables if table.is_list or max(table.anchor_counts) >= _MIN_ANCHORS]
    layouts = []
    taken: set[str] = set()
    for boxes in sorted(tables, key=lambda table: table.width):
        if boxes.name in taken or not boxes.may_hold_boxes:
            continue
        others = [table for table in tables if table.name not in taken and table.name != boxes.name]
        partners = [table for table in others if table.anchor_counts == boxes.anchor_counts]
        layout = _layout_around(boxes, partners, forced)
        if not layout:
            continue
        if boxes.is_list:
            unused = [output for output in outputs if output.name not in (*taken, *layout.outputs)]
            layout = _as_list(layout, boxes.anchor_counts, unused)
        layouts.append(layout)
        taken.update(layout.outputs)
    return layouts


def _is_selected(output: ObservedOutput) -> bool:
    """Return whether an output has only chosen entries, rather than one for each anchor."""
    if output.is_postprocessed:
        return bool(output.varying_axes) or output.name_contains("box")
    return output.follows(*_SELECTING_OPS)


def _tables_of(output: ObservedOutput) -> Iterator[_Table]:
    """Yield the ways to see an output as a table. Those with columns come narrowest first."""
    shape = output.shape
    if not shape or output.samples[0].dtype.kind not in "iuf":
        return
    axes = []
    if len(shape) > 1:
        axes.append(-1)
    if len(shape) in (3, 4):
        axes.append(1)
    for axis in sorted(axes, key=lambda axis: shape[axis]):
        is_fixed = len({y.shape[axis] for y in output.samples}) == 1
        if is_fixed and 0 < shape[axis] <= _MAX_COLUMNS:
            yield _Table(output, axis)
    if len(shape) <= 2:
        yield _Table(output, None)


def _layout_around(boxes: _Table, partners: list[_Table], forced: bool) -> Layout | None:
    """Find the scores for a table that may hold boxes: in a partner with as many rows, or else in the table itself."""
    for scores in partners:
        if layout := _two_output_layout(boxes, scores, partners, forced):
            return layout
    if boxes.width == _BOX and boxes.output.is_postprocessed and boxes.output.name_contains("box"):
        return Layout(boxes.columns(), None, _box_form(boxes.rows), is_list=True, labels=_labels_among(partners))
    layout = _one_list_layout(boxes) if boxes.is_list else None
    return layout or _one_output_layout(boxes, forced)


def _as_list(layout: Layout, box_counts: list[int], others: list[ObservedOutput]) -> Layout:
    """Mark a layout as a list, and add the other outputs that follow the choice of boxes and so change with it."""
    per_box_outputs = []
    count_outputs = []
    for output in others:
        if not _is_selected(output) or not is_numeric(output.values):
            continue
        if all(y.size == 1 for y in output.samples) and _are_integers(output.values):
            count_outputs.append(output.name)
        elif all(map(_has_an_entry_per_box, output.samples, box_counts)):
            per_box_outputs.append(output.name)
    return replace(layout, is_list=True, per_box_outputs=tuple(per_box_outputs), count_outputs=tuple(count_outputs))


def _has_an_entry_per_box(y: Array, count: int) -> bool:
    return y.shape[:1] == (count,) or y.shape[:2] == (1, count)


def _two_output_layout(boxes: _Table, scores: _Table, partners: list[_Table], forced: bool) -> Layout | None:
    """Read one table as boxes and another as their scores. A list may have its labels in a third."""
    if boxes.width != _BOX and not _may_have_landmarks(boxes, scores):
        return None
    if not scores.output.is_real or _are_integers(scores.rows):
        return None
    form = _box_form(boxes.rows[:, :_BOX])
    if form == "offsets":
        layout = Layout(boxes.columns(), scores.columns(), form)
    else:
        landmarks = boxes.columns(_BOX) if boxes.width > _BOX else None
        layout = Layout(boxes.columns(0, _BOX), scores.columns(), form, extras=landmarks)
    if boxes.is_list and is_probability(scores.rows) and _background_class(scores.rows) is None:
        return replace(layout, is_list=True, labels=_labels_among(partners))
    return _with_score_format(layout, scores.rows, forced)


def _labels_among(partners: list[_Table]) -> Columns | None:
    return next((table.columns() for table in partners if table.width == 1 and _are_integers(table.rows)), None)


def _may_have_landmarks(boxes: _Table, scores: _Table) -> bool:
    """Return whether pairs of coordinates could follow each box, as they do in a detector of one class, like faces."""
    has_one_class = scores.width <= 2
    has_pairs = boxes.width <= _MAX_COLUMNS_WITH_LANDMARKS and boxes.width % 2 == 0
    return has_one_class and has_pairs and len(boxes.output.shape) < 4


def _one_output_layout(table: _Table, forced: bool) -> Layout | None:
    """Read each row as a box and then its scores. Keypoints or a mask's coefficients may follow those."""
    rows = table.rows
    if table.width <= _BOX or not len(rows):
        return None
    if not forced and len(table.output.shape) not in (3, 5):
        return None
    boxes = rows[:, :_BOX]
    probability_count = _count_leading_probabilities(rows[:, _BOX:])
    if probability_count:
        form = _box_form(boxes)
        scores_stop = _BOX + probability_count
        extras = table.columns(scores_stop) if scores_stop < table.width else None
        layout = Layout(table.columns(0, _BOX), table.columns(_BOX, scores_stop), form, extras=extras)
        is_plausible = layout.is_decoded and _boxes_stand_out(table)
    else:
        scores_stop = table.width
        layout = Layout(table.columns(0, _BOX), table.columns(_BOX), "offsets")
        is_plausible = _is_raw_head(rows)
    if not forced and not is_plausible:
        return None
    return _with_score_format(layout, rows[:, _BOX:scores_stop], forced)


def _count_leading_probabilities(rows: Array) -> int:
    for index, column in enumerate(rows.T):
        if not is_probability(column):
            return index
    return int(rows.shape[1])


def _boxes_stand_out(table: _Table) -> bool:
    """Return whether the first four columns differ in kind from the scores after them."""
    rows = table.rows
    are_larger = np.median(rows[:, :_BOX]) > _COORDINATES_OVER_SCORE * np.median(rows[:, _BOX])
    # If all lie from 0 to 1, they could all be scores, unless the graph joins them from separate branches.
    are_separate = not is_probability(rows) or table.output.last_op == "Concat"
    return bool(are_larger and are_separate)


def _is_raw_head(rows: Array) -> bool:
    usual_logit = np.median(rows[:, _BOX])
    usual_offsets = np.median(rows[:, :_BOX], axis=0)
    return bool(usual_logit < _MAX_RAW_LOGIT and np.abs(usual_offsets).max() < _MAX_RAW_OFFSET)


def _one_list_layout(table: _Table) -> Layout | None:
    """Read each row as corners, a score, and perhaps a class and a picture's number, in any order."""
    if table.width not in _LIST_WIDTHS:
        return None
    rows = table.rows
    is_integer = [_are_integers(column) for column in rows.T]
    # A picture's number or a class takes few values, and a corner many. So the most varied four are tried first.
    distinct_counts = [len(np.unique(column)) for column in rows.T]
    starts = range(table.width - _BOX + 1)
    for start in sorted(starts, key=lambda start: -min(distinct_counts[start : start + _BOX])):
        stop = start + _BOX
        if _box_form(rows[:, start:stop]) != "corners":
            continue
        rest = [*range(start), *range(stop, table.width)]
        scores = [index for index in rest if not is_integer[index] and is_probability(rows[:, index])]
        integers = [index for index in rest if is_integer[index]]
        if scores:
            labels = table.column(integers[-1]) if integers else None
            return Layout(table.columns(start, stop), table.column(scores[0]), "corners", is_list=True, labels=labels)
    return None


def _with_score_format(layout: Layout, raw_scores: Array, forced: bool) -> Layout | None:
    """Complete a layout with its activation, and its background class or objectness.

    The result is None if too many anchors fire for these to be a detector's scores.
    """
    if not len(raw_scores):
        return None
    background = _background_class(raw_scores)
    shares_output = len(layout.outputs) == 1
    if is_probability(raw_scores):
        activation = ""
    elif background is not None and not shares_output:
        activation = "softmax"
    else:
        activation = "sigmoid"
    layout = replace(layout, activation=activation)

    scores = activate(raw_scores, activation)
    may_have_objectness = shares_output and scores.shape[1] > 1
    if background is not None and np.allclose(scores.sum(axis=1), 1, atol=_SUM_TOLERANCE):
        layout = replace(layout, background=background)
        confidences = np.delete(scores, background, axis=1).max(axis=1)
    elif may_have_objectness and (activation or _has_objectness(scores)):
        layout = replace(layout, has_objectness=True)
        confidences = scores[:, 0]
    else:
        confidences = scores.max(axis=1)
    is_sparse = np.mean(confidences > 0.5) < _MAX_FIRING_SHARE and np.median(confidences) < _MAX_MEDIAN_SCORE
    return layout if forced or is_sparse else None


def _background_class(scores: Array) -> int | None:
    """Return the class that wins with a high score on most anchors, if one does."""
    wins = np.bincount(scores.argmax(axis=1), minlength=1)
    commonest = int(wins.argmax())
    wins_mostly = scores.shape[1] > 1 and wins[commonest] > _BACKGROUND_SHARE * len(scores)
    return commonest if wins_mostly and np.median(scores[:, commonest]) > 0.5 else None


def _has_objectness(scores: Array) -> bool:
    """Return whether the first score says that an object is there, rather than being that of a first class.

    A class is then likely wherever the first score is high, whereas a first class would rule the others out.
    """
    has_object = scores[:, 0] > _LIKELY_SCORE
    has_class = scores[:, 1:].max(axis=1) > _LIKELY_SCORE
    if np.mean(has_class) > _MAX_FIRING_SHARE:
        return True  # The classes alone would fire too often.
    return bool(has_object.any() and np.mean(has_class[has_object]) > _CLASSIFIED_SHARE)


def _box_form(boxes: Array) -> str:
    """Tell from four columns whether they are "corners", "centres" or "offsets"."""
    boxes = boxes[boxes.any(axis=1)]  # A list may be filled up with zeros.
    if not len(boxes):
        return "corners"
    first_pair = boxes[:, :2]
    last_pair = boxes[:, 2:]
    # Coordinates lie all over a picture. Offsets lie on both sides of zero.
    inside_share = np.mean(first_pair >= 0, axis=0).min()
    if inside_share < _INSIDE_SHARE or np.mean(last_pair > 0) < _POSITIVE_SHARE:
        return "offsets"
    return "corners" if np.mean(last_pair >= first_pair) > _ORDERED_SHARE else "centres"


def _are_integers(values: Array) -> bool:
    return bool(values.size and (values == np.round(values)).all())
