"""A detector's boxes: those over a threshold, after suppression. `anchors` finds them in the outputs."""

from __future__ import annotations

from dataclasses import dataclass, replace

import numpy as np

from oxq.graph import Array
from oxq.measure.tasks.anchors import Anchors, Layout
from oxq.measure.tasks.task import (
    KEPT,
    LOST,
    NEW,
    Criterion,
    Loss,
    Marks,
    Outputs,
    Task,
    by_label,
    guard,
    how_many,
    kept,
    log_odds,
    near_threshold,
    nearness,
    noise_like,
    off_centre,
    per_probability,
    power,
)

_SUPPRESSED, _MATCHED = 0.45, 0.5
_MOST_CANDIDATES = 1000
# An undecoded box is the same if its numbers move by less than this share of their size.
_MOST_DRIFT = 0.25
# In the stand-in, a box that is off by its own size counts as a score does that goes from the threshold to certain.
_BOX_WEIGHT = 36


@dataclass(frozen=True)
class Boxes(Task):
    kind = "boxes"
    layout: Layout
    threshold: float

    @property
    def reading(self) -> str:
        form = {"corners": "as corners", "centres": "as centres and sizes", "offsets": "undecoded"}[self.layout.form]
        return f"boxes, {form}, with a score over {self.threshold:g}"

    @property
    def criteria(self) -> tuple[Criterion, ...]:
        return kept("firing anchors" if self.layout.form == "offsets" else "boxes"), guard(
            "what goes with the boxes", 0.1
        )

    @property
    def needs_equal_shapes(self) -> bool:
        return not self.layout.is_list

    @property
    def mixes_scales(self) -> bool:
        return len(self.outputs) == 1

    def losses(self, want: Outputs, got: Outputs) -> list[Loss]:
        a, b = self.layout.read(want), self.layout.read(got)
        if self.layout.form == "offsets":
            first, second = a.scores > self.threshold, b.scores > self.threshold
            same = first & second & (a.labels == b.labels) & (self._drift(a, b) < _MOST_DRIFT**2)
            return [(how_many((first | second) & ~same), how_many(first | second)), (0, 0)]
        pairs, lost, new = self._matched(a, b)
        changed, extras = len(lost) + len(new), (0.0, 0.0)
        if pairs and a.extras.size:
            ours, theirs = np.array(pairs).T
            extras = off_centre(a.extras[ours], b.extras[theirs], 0)
        return [(changed, 2 * len(pairs) + changed), extras]  # One less F1.

    def parts(self, want: Outputs, got: Outputs) -> Array | None:
        a, b = self.layout.read(want), self.layout.read(got)
        if self.layout.form == "offsets":
            fires = a.scores > self.threshold
            return by_label(a.labels[fires].astype(int), ((b.scores <= self.threshold) | (a.labels != b.labels))[fires])
        pairs, lost, _ = self._matched(a, b)
        found = [*(index for index, _ in pairs), *lost]
        return by_label(a.labels[found].astype(int), np.arange(len(found)) >= len(pairs))

    def odds(self, outputs: Outputs) -> Array | None:
        return None if self.layout.is_list else log_odds(self.layout.read(outputs).scores) - log_odds(self.threshold)

    def margins(self, outputs: Outputs) -> Array | None:
        odds = self.odds(outputs)
        if odds is None or self.layout.form == "offsets":
            return odds
        return odds[replace(self, threshold=self.threshold / 10)._survivors(self.layout.read(outputs))]

    def part_name(self, index: int) -> str:
        return f"the boxes of class {index}"

    def _matched(self, a: Anchors, b: Anchors) -> tuple[list[tuple[int, int]], list[int], list[int]]:
        """The boxes that both models have, those that only float has, and those that only int8 has."""
        free, pairs, lost = self._survivors(b).tolist(), [], []
        for index in self._survivors(a).tolist():
            overlaps = _overlaps(a.boxes[index], b.boxes[free]) * (b.labels[free] == a.labels[index])
            if overlaps.max(initial=0) > _MATCHED:
                pairs.append((index, free.pop(overlaps.argmax())))
            else:
                lost.append(index)
        return pairs, lost, free

    def _survivors(self, anchors: Anchors) -> Array:
        firing = np.flatnonzero(anchors.scores > self.threshold)
        waiting, chosen = firing[np.argsort(-anchors.scores[firing], kind="stable")][:_MOST_CANDIDATES], []
        while waiting.size:
            best, rest = waiting[0], waiting[1:]
            chosen.append(best)
            is_rival = anchors.labels[rest] == anchors.labels[best]
            waiting = rest[~is_rival | (_overlaps(anchors.boxes[best], anchors.boxes[rest]) < _SUPPRESSED)]
        return np.array(chosen, int)

    def _drift(self, a: Anchors, b: Anchors) -> Array:
        """The square of how far each anchor's box has moved, as a share of its size."""
        return np.asarray(np.square(a.boxes - b.boxes).sum(axis=1) / self._squared_sizes(a))

    def _squared_sizes(self, a: Anchors) -> Array:
        if self.layout.form != "offsets":
            return np.asarray(np.square(a.boxes[:, 2:] - a.boxes[:, :2]).sum(axis=1).clip(1e-30))
        squares = np.square(a.boxes).sum(axis=1)
        return np.asarray(squares.clip(squares.mean() + 1e-30))  # An anchor that fits its object has offsets near zero.

    def stand_in(self, want: Outputs, got: Outputs) -> Loss:
        a, b = self.layout.read(want), self.layout.read(got)
        if self.layout.is_list:
            b = _aligned(a, b)
        level = log_odds(self.threshold)
        noise, signal = near_threshold(log_odds(a.scores) - level, log_odds(b.scores) - level)
        moved = self._drift(a, b).clip(0, 1) + (a.labels != b.labels)
        return noise + _BOX_WEIGHT * power(np.sqrt(moved) * a.scores), signal

    def probe(self, want: Outputs, rng: np.random.Generator) -> Outputs:
        layout, a = self.layout, self.layout.read(want)
        probes = {name: np.zeros(y.shape, np.float32) for name, y in want.items()}
        scores = layout.scores.of(want)
        weights = nearness(log_odds(a.scores) - log_odds(self.threshold))[:, None] / np.sqrt(scores.shape[1])
        if not layout.squash:
            weights = weights * per_probability(np.maximum(scores, a.scores[:, None] / 2).clip(0, 1))
        layout.scores.put(probes, noise_like(scores, rng) * weights)
        weights = (a.scores * np.sqrt(_BOX_WEIGHT / self._squared_sizes(a)))[:, None]
        layout.boxes.put(probes, noise_like(a.boxes, rng) * weights)
        if layout.extras and (extras := layout.extras.of(want)).size:
            sizes = np.square(extras).sum(axis=1).mean() or np.inf
            layout.extras.put(probes, noise_like(extras, rng) * a.scores[:, None] * np.sqrt(_BOX_WEIGHT / sizes))
        return probes

    def change(self, want: Outputs, got: Outputs) -> str:
        if self.layout.form == "offsets":
            return super().change(want, got)
        pairs, lost, new = self._matched(self.layout.read(want), self.layout.read(got))
        return f"boxes: {len(pairs)} kept, {len(lost)} lost, {len(new)} new"

    def marks(self, want: Outputs, got: Outputs) -> Marks | None:
        if self.layout.form == "offsets":
            return None
        a, b = self.layout.read(want), self.layout.read(got)
        pairs, lost, new = self._matched(a, b)
        boxes = [(a.boxes[index], KEPT) for index, _ in pairs] + [(a.boxes[index], LOST) for index in lost]
        return Marks(boxes=boxes + [(b.boxes[index], NEW) for index in new])


def _overlaps(box: Array, others: Array) -> Array:
    """Intersection over union."""
    common = (np.minimum(box[2:], others[:, 2:]) - np.maximum(box[:2], others[:, :2])).clip(0).prod(axis=1)
    union = (box[2:] - box[:2]).prod() + (others[:, 2:] - others[:, :2]).prod(axis=1) - common
    return np.asarray(np.where((others == box).all(axis=1), 1, common / np.maximum(union, 1e-30)))


def _aligned(a: Anchors, b: Anchors) -> Anchors:
    """A list has no fixed places, so each of float's boxes is held against the one that overlaps it most."""
    if not len(a.scores) or not len(b.scores):
        return replace(a, scores=np.zeros_like(a.scores))
    nearest = [
        (_overlaps(box, b.boxes) * (1 + (b.labels == label))).argmax()
        for box, label in zip(a.boxes, a.labels, strict=True)
    ]
    return Anchors(b.boxes[nearest], b.scores[nearest], b.labels[nearest], b.extras[nearest])
