"""Recognise a detector's outputs, and work out their layout from their shapes and values."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from oxq.graph import Array
from oxq.measure.sqnr import is_numeric
from oxq.measure.tasks.boxes_layout import Columns, Layout, activate
from oxq.measure.tasks.boxes_tables import Table, is_selected, tables_of
from oxq.measure.tasks.observed import ObservedOutput, is_probability

# A box is four numbers.
_BOX = 4
_MIN_ANCHORS = 16
_MAX_COLUMNS_WITH_LANDMARKS = 40
# Corners and a score, and perhaps a class and a picture's number.
_LIST_WIDTHS = (5, 6, 7)
# How many distances a side's distribution may have. Beside scores in one output, it must be a usual number.
_DISTANCE_COUNTS = range(7, 33)
_USUAL_DISTANCE_COUNTS = (8, 16, 17)
# A box's place follows that of its anchor by more than this. Its reach does not.
_MIN_PLACE_CORRELATION = 0.7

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


def find_layouts(outputs: Sequence[ObservedOutput], *, forced: bool) -> list[Layout]:
    """Find the detector heads among these outputs. No output belongs to two.

    With `forced`, the anchors may be few, and many of them may fire. The numbers must still be able to be boxes.
    """
    tables = tables_of(outputs)
    if not forced:
        tables = [table for table in tables if table.is_list or max(table.anchor_counts) >= _MIN_ANCHORS]
    layouts = []
    taken: set[str] = set()
    for boxes in sorted(tables, key=lambda table: (not table.has_levels, table.width)):
        if not taken.isdisjoint(boxes.names) or not _may_hold_boxes(boxes):
            continue
        others = [table for table in tables if {*taken, *boxes.names}.isdisjoint(table.names)]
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


def _may_hold_boxes(table: Table) -> bool:
    """Return whether its type and its width allow that. A post-processing may round boxes to whole pixels."""
    return table.width >= _BOX and (table.output.is_real or _is_called_boxes(table))


def _is_called_boxes(table: Table) -> bool:
    return table.output.is_postprocessed and table.output.name_contains("box")


def _layout_around(boxes: Table, partners: list[Table], forced: bool) -> Layout | None:
    """Find the scores for a table that may hold boxes: in a partner with as many rows, or else in the table itself."""
    for scores in partners:
        if layout := _two_output_layout(boxes, scores, partners, forced):
            return layout
    if boxes.width == _BOX and _is_called_boxes(boxes):
        return Layout(boxes.columns(), None, _box_form(boxes.rows), is_list=True, labels=_labels_among(partners))
    layout = _one_list_layout(boxes) if boxes.is_list else _one_output_distributions(boxes, forced)
    return layout or _one_output_layout(boxes, forced)


def _as_list(layout: Layout, box_counts: list[int], others: list[ObservedOutput]) -> Layout:
    """Mark a layout as a list, and add the other outputs that follow the choice of boxes and so change with it."""
    per_box_outputs = []
    count_outputs = []
    for output in others:
        if not is_selected(output) or not is_numeric(output.values):
            continue
        if all(y.size == 1 for y in output.samples) and _are_integers(output.values):
            count_outputs.append(output.name)
        elif all(map(_has_an_entry_per_box, output.samples, box_counts)):
            per_box_outputs.append(output.name)
    return replace(layout, is_list=True, per_box_outputs=tuple(per_box_outputs), count_outputs=tuple(count_outputs))


def _has_an_entry_per_box(y: Array, count: int) -> bool:
    return y.shape[:1] == (count,) or y.shape[:2] == (1, count)


def _two_output_layout(boxes: Table, scores: Table, partners: list[Table], forced: bool) -> Layout | None:
    """Read one table as boxes and another as their scores. A list may have its labels in a third."""
    if not scores.output.is_real or _are_integers(scores.rows):
        return None
    if not (layout := _with_box_format(boxes, scores, forced)):
        return None
    has_probabilities = is_probability(scores.rows)
    if boxes.is_list and has_probabilities and _background_class(scores.rows) is None:
        return replace(layout, is_list=True, labels=_labels_among(partners))
    if boxes.has_levels and not layout.extras:
        layout = replace(layout, extras=_extras_among(partners, scores))
    # No model but a detector gives probabilities and a box's sides at each point of several grids.
    is_evident = boxes.has_levels and layout.points is not None and has_probabilities
    return _with_score_format(layout, scores.rows, forced or is_evident)


def _with_box_format(boxes: Table, scores: Table, forced: bool) -> Layout | None:
    """Start a layout with the form of its boxes. The result is None if the table holds none."""
    if _may_be_raw_head(boxes, forced) and _may_be_distributions(boxes.rows):
        return Layout(boxes.columns(), scores.columns(), "distributions", points=boxes.points)
    if boxes.width != _BOX and not _may_have_landmarks(boxes, scores):
        return None
    form = _box_form(boxes.rows[:, :_BOX])
    if form == "offsets":
        return Layout(boxes.columns(), scores.columns(), form)
    landmarks = boxes.columns(_BOX) if boxes.width > _BOX else None
    layout = Layout(boxes.columns(0, _BOX), scores.columns(), form, extras=landmarks)
    return replace(layout, form="distances", points=boxes.points) if _holds_distances(boxes) else layout


def _may_be_raw_head(table: Table, forced: bool) -> bool:
    return not table.is_list and (forced or table.has_levels or table.points is not None)


def _may_be_distributions(rows: Array) -> bool:
    """Return whether these could be the logits of each side's distances, rather than scores."""
    distances, rest = divmod(rows.shape[1], _BOX)
    return not rest and distances in _DISTANCE_COUNTS and not is_probability(rows) and not _are_all_quiet(rows)


def _holds_distances(table: Table) -> bool:
    """Return whether positive numbers say how far a box reaches from its anchor, rather than where it lies."""
    if not table.has_levels or table.points is None:
        return False
    first_numbers = table.rows[: len(table.points), 0]
    if not np.ptp(first_numbers):
        return False
    correlations = np.corrcoef([first_numbers, *table.points[:, :2].T])[0, 1:]
    return bool(np.abs(correlations).max() < _MIN_PLACE_CORRELATION)


def _extras_among(partners: list[Table], scores: Table) -> Columns | None:
    """Find what else the levels give for each anchor, such as landmarks. Further scores are judged by themselves."""
    others = [table for table in partners if set(table.names).isdisjoint(scores.names)]
    return next((table.columns() for table in others if table.has_levels and not is_probability(table.rows)), None)


def _labels_among(partners: list[Table]) -> Columns | None:
    return next((table.columns() for table in partners if table.width == 1 and _are_integers(table.rows)), None)


def _may_have_landmarks(boxes: Table, scores: Table) -> bool:
    """Return whether pairs of coordinates could follow each box, as they do in a detector of one class, like faces."""
    has_one_class = scores.width <= 2
    has_pairs = boxes.width <= _MAX_COLUMNS_WITH_LANDMARKS and boxes.width % 2 == 0
    return has_one_class and has_pairs and len(boxes.output.shape) < 4


def _one_output_distributions(table: Table, forced: bool) -> Layout | None:
    """Read each row as a distribution for each side, with the scores before or after those."""
    if not _may_be_raw_head(table, forced):
        return None
    for width in [_BOX * count for count in _USUAL_DISTANCE_COUNTS if _BOX * count < table.width]:
        classes = table.width - width
        # The logits of far distances are as quiet as scores, but a wrong cut makes the four sides unlike.
        cuts = sorted([(0, width), (classes, 0)], key=lambda cut: _unlikeness(table.rows[:, cut[0] : cut[0] + width]))
        sides_start, scores_start = cuts[0]
        scores = table.rows[:, scores_start : scores_start + classes]
        if _are_all_quiet(scores) and _may_be_distributions(table.rows[:, sides_start : sides_start + width]):
            sides = table.columns(sides_start, sides_start + width)
            score_columns = table.columns(scores_start, scores_start + classes)
            activation = "" if is_probability(scores) else "sigmoid"
            return Layout(sides, score_columns, "distributions", activation, points=table.points)
    return None


def _unlikeness(logits: Array) -> float:
    """Return how much the mean logits of the four sides differ from each other."""
    return float(logits.mean(axis=0).reshape(_BOX, -1).std(axis=0).mean())


def _are_all_quiet(scores: Array) -> bool:
    """Return whether every column is that of a class which nearly no anchor sees."""
    highest_median = np.median(scores, axis=0).max()
    return bool(highest_median < (_MAX_MEDIAN_SCORE if is_probability(scores) else _MAX_RAW_LOGIT))


def _one_output_layout(table: Table, forced: bool) -> Layout | None:
    """Read each row as a box and then its scores. Keypoints or a mask's coefficients may follow those."""
    rows = table.rows
    if table.width <= _BOX or not len(rows):
        return None
    if not forced and not table.has_levels and len(table.output.shape) not in (3, 5):
        return None
    probability_count = _count_leading_probabilities(rows[:, _BOX:])
    if probability_count:
        scores_stop = _BOX + probability_count
        extras = table.columns(scores_stop) if scores_stop < table.width else None
        form = _box_form(rows[:, :_BOX])
        layout = Layout(table.columns(0, _BOX), table.columns(_BOX, scores_stop), form, extras=extras)
        is_plausible = _boxes_stand_out(table, forced) if layout.is_decoded else forced
    else:
        scores_stop = table.width
        layout = Layout(table.columns(0, _BOX), table.columns(_BOX), "offsets")
        is_plausible = _is_raw_head(rows, forced) and max(table.anchor_counts) >= _MIN_ANCHORS
    return _with_score_format(layout, rows[:, _BOX:scores_stop], forced) if is_plausible else None


def _count_leading_probabilities(rows: Array) -> int:
    for index, column in enumerate(rows.T):
        if not is_probability(column):
            return index
    return int(rows.shape[1])


def _boxes_stand_out(table: Table, forced: bool) -> bool:
    """Return whether the first four columns differ in kind from the scores after them."""
    rows = table.rows
    are_larger = np.median(rows[:, :_BOX]) > _COORDINATES_OVER_SCORE * np.median(rows[:, _BOX])
    # If all lie from 0 to 1, they could all be scores, unless the graph joins them from separate branches.
    are_separate = not is_probability(rows) or table.output.last_op == "Concat"
    return bool(are_larger or are_separate) if forced else bool(are_larger and are_separate)


def _is_raw_head(rows: Array, forced: bool) -> bool:
    usual_logit = np.median(rows[:, _BOX])
    usual_offsets = np.median(rows[:, :_BOX], axis=0)
    return bool(usual_logit < (-1 if forced else _MAX_RAW_LOGIT) and np.abs(usual_offsets).max() < _MAX_RAW_OFFSET)


def _one_list_layout(table: Table) -> Layout | None:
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
    shares_output = layout.has_scores_beside_boxes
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
