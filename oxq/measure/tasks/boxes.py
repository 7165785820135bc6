"""A detector's boxes: those over a threshold, after non-maximum suppression. `boxes_layout` reads them."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from oxq.graph import Array
from oxq.measure.tasks.boxes_layout import Anchors, Layout
from oxq.measure.tasks.log_odds import CERTAIN_MARGIN, log_odds, log_odds_slope, margin_loss, margin_weights
from oxq.measure.tasks.observed import ObservedOutput
from oxq.measure.tasks.overlay import KEPT, LOST, NEW, Overlay
from oxq.measure.tasks.task import (
    TINY,
    Criterion,
    Loss,
    Outputs,
    Task,
    agreement,
    centred_loss,
    count_true,
    guardrail,
    losses_by_label,
    noise_like,
    power,
)

_DEFAULT_THRESHOLD = 0.5
_SUPPRESSION_IOU = 0.45
_MATCH_IOU = 0.5
_MAX_CANDIDATES = 1000
# A box whose score is this many times under the threshold is too far off for int8 to make it fire.
_OUT_OF_REACH = 10
# An undecoded box is the same if its numbers move by less than this share of their size.
_MAX_DRIFT = 0.25
# In the proxy loss, a box that is off by its own size counts as a score does that goes from the threshold to certain.
_BOX_WEIGHT = CERTAIN_MARGIN**2
_EXTRAS = guardrail("what goes with the boxes", 0.1)
_FORM_NAMES = {
    "corners": "as corners",
    "centres": "as centres and sizes",
    "distances": "as the distances of their sides",
    "distributions": "as a distribution for each side",
    "offsets": "undecoded",
}


@dataclass(frozen=True)
class _Matching:
    """The detections of two models, as indices of their anchors."""

    #: Those that both have, in float and in int8, in the same order.
    kept_in_want: list[int]
    kept_in_got: list[int]
    #: Those that only float has.
    lost: list[int]
    #: Those that only int8 has.
    new: list[int]


@dataclass(frozen=True)
class Boxes(Task):
    """Object detection. The agreement is the F1 of int8's detections against float's.

    Undecoded boxes cannot be tested for overlap, so there the same anchors must fire, with nearly the same numbers.
    """

    kind = "boxes"
    layout: Layout
    threshold: float
    #: The user's post-processing has chosen the boxes, so none is suppressed.
    is_final: bool = False

    @property
    def reading(self) -> str:
        if not self.threshold:
            return "a list of boxes, all of which count"
        return f"boxes, {_FORM_NAMES[self.layout.form]}, with a score over {self.threshold:g}"

    @property
    def criteria(self) -> tuple[Criterion, ...]:
        subject = "boxes" if self.layout.is_decoded else "firing anchors"
        return agreement(subject), _EXTRAS

    @property
    def needs_equal_shapes(self) -> bool:
        return not self.layout.is_list

    @property
    def mixes_scales(self) -> bool:
        return self.layout.has_scores_beside_boxes

    def _anchors(self, want: Outputs, got: Outputs) -> tuple[Anchors, Anchors]:
        return self.layout.read(want), self.layout.read(got)

    def _match(self, want: Anchors, got: Anchors) -> _Matching:
        detect = _firing if self.is_final else _non_max_suppression
        return _matched(want, got, detect(want, self.threshold), detect(got, self.threshold))

    def losses(self, want: Outputs, got: Outputs) -> list[Loss]:
        if self.layout.is_decoded:
            return self._decoded_losses(*self._anchors(want, got))
        return self._undecoded_losses(*self._anchors(want, got))

    def _decoded_losses(self, want: Anchors, got: Anchors) -> list[Loss]:
        matching = self._match(want, got)
        kept = len(matching.kept_in_want)
        changed = len(matching.lost) + len(matching.new)
        f1_loss = changed, 2 * kept + changed
        extras_loss = 0.0, 0.0
        if kept and want.extras.size:
            extras_loss = centred_loss(want.extras[matching.kept_in_want], got.extras[matching.kept_in_got], mean=0)
        return [f1_loss, extras_loss]

    def _undecoded_losses(self, want: Anchors, got: Anchors) -> list[Loss]:
        want_fires = want.scores > self.threshold
        got_fires = got.scores > self.threshold
        either_fires = want_fires | got_fires
        stays = self._squared_drifts(want, got) < _MAX_DRIFT**2
        is_kept = want_fires & got_fires & (want.labels == got.labels) & stays
        anchors_loss = count_true(either_fires & ~is_kept), count_true(either_fires)
        return [anchors_loss, centred_loss(want.extras[is_kept], got.extras[is_kept], mean=0)]

    def part_losses(self, want: Outputs, got: Outputs) -> Array | None:
        want_anchors, got_anchors = self._anchors(want, got)
        labels = want_anchors.labels
        if not self.layout.is_decoded:
            fires = want_anchors.scores > self.threshold
            is_lost = (got_anchors.scores <= self.threshold) | (labels != got_anchors.labels)
            return losses_by_label(labels[fires].astype(int), is_lost[fires])
        matching = self._match(want_anchors, got_anchors)
        detections = matching.kept_in_want + matching.lost
        return losses_by_label(labels[detections].astype(int), np.isin(detections, matching.lost))

    def part_name(self, index: int) -> str:
        return f"the boxes of class {index}"

    def _margins(self, anchors: Anchors) -> Array:
        return np.asarray(log_odds(anchors.scores) - log_odds(self.threshold))

    def score_margins(self, outputs: Outputs) -> Array | None:
        if self.layout.is_list:
            return None  # Its entries have no fixed places to compare.
        return self._margins(self.layout.read(outputs))

    def decision_margins(self, outputs: Outputs) -> Array | None:
        """Leave out the boxes that suppression would drop whatever their score."""
        margins = self.score_margins(outputs)
        if margins is None or not self.layout.is_decoded:
            return margins
        return margins[_non_max_suppression(self.layout.read(outputs), self.threshold / _OUT_OF_REACH)]

    def _squared_drifts(self, want: Anchors, got: Anchors) -> Array:
        """Return the square of how far each anchor's box has moved, as a share of its size."""
        squared_distances = np.square(want.boxes - got.boxes).sum(axis=1)
        return np.asarray(squared_distances / self._squared_sizes(want))

    def _squared_sizes(self, anchors: Anchors) -> Array:
        boxes = anchors.boxes
        if self.layout.is_decoded:
            squared_diagonals = np.square(boxes[:, 2:] - boxes[:, :2]).sum(axis=1)
            return np.asarray(squared_diagonals.clip(min=TINY))
        # An anchor that fits its object has offsets near zero, so none counts as smaller than the mean.
        squares = np.square(boxes).sum(axis=1)
        return np.asarray(squares.clip(min=squares.mean() + TINY))

    def proxy_loss(self, want: Outputs, got: Outputs) -> Loss:
        """Compare the scores near the threshold, and the places and classes of the confident boxes."""
        want_anchors, got_anchors = self._anchors(want, got)
        if self.layout.is_list:
            got_anchors = _aligned(want_anchors, got_anchors)
        score_noise, signal = margin_loss(self._margins(want_anchors), self._margins(got_anchors))
        is_relabelled = want_anchors.labels != got_anchors.labels
        box_errors = self._squared_drifts(want_anchors, got_anchors).clip(0, 1) + is_relabelled
        box_noise = power(np.sqrt(box_errors) * want_anchors.scores)
        return score_noise + _BOX_WEIGHT * box_noise, signal

    def probe(self, want: Outputs, rng: np.random.Generator) -> Outputs:
        layout = self.layout
        anchors = layout.read(want)
        probes = {name: np.zeros(y.shape, np.float32) for name, y in want.items()}

        if layout.scores:
            scores = layout.scores.read(want)
            layout.scores.write(probes, noise_like(scores, rng) * self._score_weights(scores, anchors))

        box_weights = anchors.scores * np.sqrt(_BOX_WEIGHT / self._squared_sizes(anchors))
        by_corner = noise_like(anchors.boxes, rng) * box_weights[:, None]
        layout.boxes.write(probes, layout.backpropagated(want, by_corner))

        if layout.extras:
            extras = layout.extras.read(want)
            layout.extras.write(probes, _extras_probe(extras, anchors.scores, rng))
        return probes

    def _score_weights(self, scores: Array, anchors: Anchors) -> Array:
        """Return how much an error matters in each raw score. An anchor's weight is shared among its classes."""
        weights = margin_weights(self._margins(anchors))[:, None] / np.sqrt(scores.shape[1])
        if self.layout.activation:
            return np.asarray(weights)  # The scores are logits already.
        # A class far behind the best one decides nothing, however steep its log-odds are.
        probabilities = np.maximum(scores, anchors.scores[:, None] / 2).clip(0, 1)
        return np.asarray(weights * log_odds_slope(probabilities))

    def describe_change(self, want: Outputs, got: Outputs) -> str:
        if not self.layout.is_decoded:
            return super().describe_change(want, got)
        matching = self._match(*self._anchors(want, got))
        return f"boxes: {len(matching.kept_in_want)} kept, {len(matching.lost)} lost, {len(matching.new)} new"

    def overlay(self, want: Outputs, got: Outputs) -> Overlay | None:
        if not self.layout.can_be_drawn:
            return None
        want_anchors, got_anchors = self._anchors(want, got)
        matching = self._match(want_anchors, got_anchors)
        kept = [(want_anchors.boxes[index], KEPT) for index in matching.kept_in_want]
        lost = [(want_anchors.boxes[index], LOST) for index in matching.lost]
        new = [(got_anchors.boxes[index], NEW) for index in matching.new]
        return Overlay(boxes=kept + lost + new)


def as_boxes(layout: Layout, outputs: Sequence[ObservedOutput]) -> Boxes:
    """Make the task for a layout, with the first threshold that the user gave for any of its outputs."""
    own = [output for output in outputs if output.name in layout.outputs]
    # A function that gives more boxes for some pictures than for others has applied a threshold of its own.
    is_final = layout.is_list and any(output.is_postprocessed and output.varying_axes for output in own)
    given = (output.threshold for output in own if output.threshold)
    return Boxes(layout.outputs, layout, next(given, 0 if is_final else _DEFAULT_THRESHOLD), is_final)


def _extras_probe(extras: Array, scores: Array, rng: np.random.Generator) -> Array:
    """Draw a probe under which the extras of a box count as much as the box does."""
    if not extras.size:
        return extras
    squared_size = np.square(extras).sum(axis=1).mean() or np.inf
    return np.asarray(noise_like(extras, rng) * scores[:, None] * np.sqrt(_BOX_WEIGHT / squared_size))


def _matched(want: Anchors, got: Anchors, want_detections: Array, got_detections: Array) -> _Matching:
    """Give each of float's detections, the best first, the unmatched one of int8 in its class that overlaps it most."""
    unmatched = got_detections.tolist()
    kept_in_want = []
    kept_in_got = []
    lost = []
    for index in want_detections.tolist():
        has_same_class = got.labels[unmatched] == want.labels[index]
        overlaps = _iou(want.boxes[index], got.boxes[unmatched]) * has_same_class
        if overlaps.max(initial=0) > _MATCH_IOU:
            kept_in_want.append(index)
            kept_in_got.append(unmatched.pop(overlaps.argmax()))
        else:
            lost.append(index)
    return _Matching(kept_in_want, kept_in_got, lost, new=unmatched)


def _firing(anchors: Anchors, threshold: float) -> Array:
    """Return the indices of the boxes over the threshold, the best first."""
    firing = np.flatnonzero(anchors.scores > threshold)
    best_first = np.argsort(-anchors.scores[firing], kind="stable")
    return np.asarray(firing[best_first][:_MAX_CANDIDATES])


def _non_max_suppression(anchors: Anchors, threshold: float) -> Array:
    """Return the indices of the boxes over the threshold that no better box of their class covers, the best first."""
    waiting = _firing(anchors, threshold)
    chosen = []
    while waiting.size:
        best = waiting[0]
        rest = waiting[1:]
        chosen.append(best)
        has_other_class = anchors.labels[rest] != anchors.labels[best]
        is_apart = _iou(anchors.boxes[best], anchors.boxes[rest]) < _SUPPRESSION_IOU
        waiting = rest[has_other_class | is_apart]
    return np.array(chosen, int)


def _iou(box: Array, others: Array) -> Array:
    """Return the intersection over union of one box with each of the others. It is 1 for equal boxes, even if empty."""
    top_left = np.maximum(box[:2], others[:, :2])
    bottom_right = np.minimum(box[2:], others[:, 2:])
    intersections = (bottom_right - top_left).clip(min=0).prod(axis=1)
    area = (box[2:] - box[:2]).prod()
    other_areas = (others[:, 2:] - others[:, :2]).prod(axis=1)
    unions = area + other_areas - intersections
    is_equal = (others == box).all(axis=1)
    return np.asarray(np.where(is_equal, 1, intersections / np.maximum(unions, TINY)))


def _aligned(want: Anchors, got: Anchors) -> Anchors:
    """Return, for each box in float's list, the one in int8's that overlaps it most. One of its class counts double."""
    if not len(want.scores) or not len(got.scores):
        return replace(want, scores=np.zeros_like(want.scores))
    nearest = []
    for box, label in zip(want.boxes, want.labels, strict=True):
        class_weights = np.where(got.labels == label, 2, 1)
        nearest.append((_iou(box, got.boxes) * class_weights).argmax())
    return Anchors(got.boxes[nearest], got.scores[nearest], got.labels[nearest], got.extras[nearest])
