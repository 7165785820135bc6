"""Where a detector keeps its boxes, scores and classes, and how to read them from there."""

from __future__ import annotations

from dataclasses import dataclass, field

import numpy as np

from oxq.graph import Array
from oxq.measure.tasks.boxes_grid import lone_points
from oxq.measure.tasks.observed import as_rows
from oxq.measure.tasks.task import Outputs

_FROM_POINTS = ("distances", "distributions")
# The directions of the left, top, right and bottom side.
_OUTWARDS = np.array([-1, -1, 1, 1])


@dataclass(frozen=True, eq=False)
class Anchors:
    """A detector's candidates for one sample, a row each, before any threshold or suppression."""

    #: Corners, or whatever numbers an undecoded head gives.
    boxes: Array
    #: The probability of each one's best class.
    scores: Array
    #: That class.
    labels: Array
    #: Whatever else the detector gives for each, such as keypoints or a mask.
    extras: Array


@dataclass(frozen=True)
class Columns:
    """A range of columns in the outputs that together have a row for each anchor: one output for each level."""

    outputs: tuple[str, ...]
    #: The axis of the columns. None for outputs with one number an anchor.
    axis: int | None
    start: int = 0
    stop: int | None = None

    def read(self, outputs: Outputs) -> Array:
        """Return these columns as `(anchors, columns)`."""
        views = [self._view(outputs[name]) for name in self.outputs]
        return np.concatenate([as_rows(view, -1) for view in views], dtype=np.float64)

    def write(self, outputs: Outputs, table: Array) -> None:
        """Write a table of `(anchors, columns)` into these columns, in place."""
        for name in self.outputs:
            view = self._view(outputs[name])
            count = view.size // table.shape[1]
            view[...] = table[:count].reshape(view.shape)
            table = table[count:]

    def _view(self, y: Array) -> Array:
        columns_last = y[..., None] if self.axis is None else np.moveaxis(y, self.axis, -1)
        return columns_last[..., self.start : self.stop]


@dataclass(frozen=True)
class Layout:
    """How one detector head lays out its results over one or more outputs."""

    boxes: Columns
    #: None for a list that gives no scores. All of its boxes are then certain.
    scores: Columns | None
    #: "corners", "centres" (with sizes), "distances" (of the sides from the anchor, in strides), "distributions" (the
    #: logits of each whole such distance) or "offsets" (from anchors of unknown sizes, and so undecoded).
    form: str
    #: What makes probabilities of the scores: "", "sigmoid" or "softmax".
    activation: str = ""
    #: The class that means that nothing is there.
    background: int | None = None
    #: The first score says whether anything is there, and the others what.
    has_objectness: bool = False
    #: The model has chosen its boxes itself, so their order and number can change.
    is_list: bool = False
    labels: Columns | None = None
    #: More columns beside the boxes or the scores.
    extras: Columns | None = None
    #: Of a list: other outputs with an entry for each box.
    per_box_outputs: tuple[str, ...] = ()
    #: Of a list: outputs that only count the boxes.
    count_outputs: tuple[str, ...] = ()
    #: For distances: each anchor's x, y and stride, if they are known.
    points: Array | None = field(default=None, compare=False)

    @property
    def outputs(self) -> tuple[str, ...]:
        """The names of all outputs that belong to it."""
        parts = (self.boxes, self.scores, self.labels, self.extras)
        tables = [name for columns in parts if columns for name in columns.outputs]
        return tuple(dict.fromkeys([*tables, *self.per_box_outputs, *self.count_outputs]))

    @property
    def has_scores_beside_boxes(self) -> bool:
        """Whether the same outputs hold both."""
        return self.scores is not None and self.scores.outputs == self.boxes.outputs

    @property
    def is_decoded(self) -> bool:
        """Whether its boxes are places in the picture, so that they can be tested for overlap."""
        return self.form != "offsets"

    def read(self, outputs: Outputs) -> Anchors:
        """Read one sample's anchors from the outputs."""
        boxes = self._decoded(self.boxes.read(outputs))
        scores = self._class_probabilities(self.scores.read(outputs)) if self.scores else np.ones((len(boxes), 1))
        labels = self.labels.read(outputs)[:, 0] if self.labels else scores.argmax(axis=1)
        return Anchors(boxes, scores.max(axis=1), labels, self._read_extras(outputs, len(boxes)))

    def _decoded(self, numbers: Array) -> Array:
        if self.form == "centres":
            return _centres_to_corners(numbers)
        if self.form not in _FROM_POINTS:
            return numbers
        distances = _mean_distances(_side_probabilities(numbers)) if self.form == "distributions" else numbers
        points = self._points(len(numbers))
        return np.asarray(np.tile(points[:, :2], 2) + _OUTWARDS * distances * points[:, 2:])

    def backpropagated(self, outputs: Outputs, by_corner: Array) -> Array:
        """Turn weights on the boxes, as `read` gives them, into weights on the numbers that they are decoded from."""
        if self.form not in _FROM_POINTS:
            return by_corner
        by_distance = _OUTWARDS * by_corner * self._points(len(by_corner))[:, 2:]
        if self.form == "distances":
            return np.asarray(by_distance)
        probabilities = _side_probabilities(self.boxes.read(outputs))
        deviations = np.arange(probabilities.shape[2]) - _mean_distances(probabilities)[:, :, None]
        return np.asarray((by_distance[:, :, None] * probabilities * deviations).reshape(len(by_corner), -1))

    @property
    def can_be_drawn(self) -> bool:
        """Whether its boxes are known in the picture's own coordinates."""
        return self.is_decoded and (self.form not in _FROM_POINTS or self.points is not None)

    def _points(self, count: int) -> Array:
        return self.points if self.points is not None and len(self.points) == count else lone_points(count)

    def _class_probabilities(self, raw_scores: Array) -> Array:
        scores = activate(raw_scores, self.activation)
        if self.background is not None:
            scores = np.delete(scores, self.background, axis=1)
        if self.has_objectness:
            scores = scores[:, :1] * scores[:, 1:]
        return scores

    def _read_extras(self, outputs: Outputs, count: int) -> Array:
        tables = [self.extras.read(outputs) if self.extras else np.zeros((count, 0))]
        if count:
            tables += [outputs[name].reshape(count, -1) for name in self.per_box_outputs]
        return np.hstack(tables)


def _side_probabilities(logits: Array) -> Array:
    """Return the probability of each distance, as `(anchors, sides, distances)`."""
    distances = logits.shape[1] // len(_OUTWARDS)
    return activate(logits.reshape(-1, distances), "softmax").reshape(len(logits), -1, distances)


def _mean_distances(probabilities: Array) -> Array:
    return np.asarray((probabilities * np.arange(probabilities.shape[2])).sum(axis=2))


def _centres_to_corners(boxes: Array) -> Array:
    centres = boxes[:, :2]
    half_sizes = boxes[:, 2:] / 2
    return np.hstack([centres - half_sizes, centres + half_sizes])


def activate(scores: Array, activation: str) -> Array:
    """Apply a layout's activation to scores of `(anchors, classes)`."""
    if activation == "softmax":
        powers = np.exp(scores - scores.max(axis=1, keepdims=True))
        return np.asarray(powers / powers.sum(axis=1, keepdims=True))
    if activation == "sigmoid":
        return np.asarray((1 + np.tanh(scores / 2)) / 2)  # This form cannot overflow.
    return scores
