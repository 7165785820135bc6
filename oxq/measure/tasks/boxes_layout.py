"""Where a detector keeps its boxes, scores and classes, and how to read them from there."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from oxq.graph import Array
from oxq.measure.tasks.observed import as_rows
from oxq.measure.tasks.task import Outputs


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
    """A range of columns in an output that has a row for each anchor."""

    output: str
    #: The axis of the columns. None for an output with one number an anchor.
    axis: int | None
    start: int = 0
    stop: int | None = None

    def read(self, outputs: Outputs) -> Array:
        """Return these columns as `(anchors, columns)`."""
        y = outputs[self.output]
        table = y.reshape(-1, 1) if self.axis is None else as_rows(y, self.axis)
        return table[:, self.start : self.stop].astype(np.float64)

    def write(self, outputs: Outputs, table: Array) -> None:
        """Write a table of `(anchors, columns)` into these columns, in place."""
        y = outputs[self.output]
        columns_last = y[..., None] if self.axis is None else np.moveaxis(y, self.axis, -1)
        view = columns_last[..., self.start : self.stop]
        view[...] = table.reshape(view.shape)


@dataclass(frozen=True)
class Layout:
    """How one detector head lays out its results over one or more outputs."""

    boxes: Columns
    #: None for a list that gives no scores. All of its boxes are then certain.
    scores: Columns | None
    #: "corners", "centres" (with sizes) or "offsets" (from anchors, and so undecoded).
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

    @property
    def outputs(self) -> tuple[str, ...]:
        """The names of all outputs that belong to it."""
        tables = [columns.output for columns in (self.boxes, self.scores, self.labels) if columns]
        return tuple(dict.fromkeys([*tables, *self.per_box_outputs, *self.count_outputs]))

    @property
    def is_decoded(self) -> bool:
        """Whether its boxes are places in the picture, so that they can be tested for overlap."""
        return self.form != "offsets"

    def read(self, outputs: Outputs) -> Anchors:
        """Read one sample's anchors from the outputs."""
        boxes = self.boxes.read(outputs)
        if self.form == "centres":
            boxes = _centres_to_corners(boxes)
        scores = self._class_probabilities(self.scores.read(outputs)) if self.scores else np.ones((len(boxes), 1))
        labels = self.labels.read(outputs)[:, 0] if self.labels else scores.argmax(axis=1)
        return Anchors(boxes, scores.max(axis=1), labels, self._read_extras(outputs, len(boxes)))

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
