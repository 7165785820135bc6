"""A choice among classes, for each sample, pixel or token."""

from __future__ import annotations

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from difflib import SequenceMatcher
from itertools import groupby

import numpy as np

from oxq.errors import OxqError
from oxq.graph import Array
from oxq.measure.tasks.clues import Clues, as_rows
from oxq.measure.tasks.task import (
    KEPT,
    LOST,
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
    noise_like,
    off_centre,
    per_probability,
    power,
)
from oxq.ops import AVERAGES, WEIGHT_OPS

_RIVALS = 4
#: Below this log-probability, float32 has no digits left.
LEAST_SCORE = -80.0
# The share of the choices beyond which one class hides the others.
_LOPSIDED = 0.9
_FOREGROUND = guard("places outside the commonest class", 0.2, "decisions")
# One number from 0 to 1 may be a regression after all.
_PROBABILITY = guard("the probability", 0.15)
# Many users act only on a confident choice. This is a usual change of 0.14 in its probability.
_CONFIDENCE = guard("the top probabilities", 0.02)


@dataclass(frozen=True)
class Classes(Task):
    kind = "classes"
    #: "labels", "ranks" (the best first), "probability" (of one of two classes), "probabilities" or "logits".
    form: str
    axis: int = -1
    is_dense: bool = False
    #: A class that fills most places, and so would hide the loss of all the others.
    background: int | None = None
    is_guess: bool = False
    #: The mean of a lone probability.
    centre: float | None = None
    #: One class is nearly always chosen.
    is_lopsided: bool = False
    #: The background is a sequence's blank, so that only the run of the other classes is a result.
    has_blanks: bool = False
    #: Of labels: the output whose scores they are chosen by.
    twin: str | None = None

    @property
    def has_scores(self) -> bool:
        return self.form not in ("labels", "ranks")

    @property
    def reading(self) -> str:
        if self.has_blanks:
            return f"a sequence of classes, without class {self.background}, from {self.form}"
        return f"classes{' for each place' if self.is_dense else ''}, from {self.form}"

    @property
    def criteria(self) -> tuple[Criterion, ...]:
        criteria = [kept("top classes")]
        if self.background is not None and not self.has_blanks:
            criteria.append(_FOREGROUND)
        if self.centre is not None:
            criteria.append(_PROBABILITY)
        if self.form == "probabilities":
            criteria.append(_CONFIDENCE)
        return tuple(criteria)

    def decisions(self, y: Array) -> Array:
        if not self.has_scores:
            return y[..., 0] if self.form == "ranks" else y
        return np.asarray(y > 0.5 if self.form == "probability" else y.argmax(self.axis))

    def scores(self, y: Array) -> Array:
        """`(places, classes)`, on the scale of logits."""
        if self.form == "probability":
            return np.stack([np.zeros(y.size), log_odds(y.ravel())], axis=1)
        rows = as_rows(y, self.axis).astype(np.float64)
        return np.log(rows.clip(math.exp(LEAST_SCORE))) if self.form == "probabilities" else rows

    def leaders(self, want: Array, got: Array) -> tuple[Array, Array]:
        """Both models' scores for float's leading classes, its choice first."""
        a, b = self.scores(want), self.scores(got)
        count = min(_RIVALS + 1, a.shape[1])
        top = np.argpartition(-a, count - 1, axis=1)[:, :count]
        order = np.take_along_axis(top, np.argsort(-np.take_along_axis(a, top, 1), axis=1), 1)
        return np.take_along_axis(a, order, 1), np.take_along_axis(b, order, 1)

    def losses(self, want: Outputs, got: Outputs) -> list[Loss]:
        first, second = self.pair(want, got)
        a, b = self.decisions(first), self.decisions(second)
        losses: list[Loss] = [(how_many(a != b), a.size)]
        if self.has_blanks:
            losses = [_edits(a, b, self.background)]
        elif self.background is not None:
            losses.append((losses[0][0], how_many((a != self.background) | (b != self.background))))
        if self.centre is not None:
            losses.append(off_centre(first, second, self.centre))
        if self.form == "probabilities":
            losses.append((power(first.max(self.axis) - second.max(self.axis)), a.size))
        return losses

    def parts(self, want: Outputs, got: Outputs) -> Array | None:
        a, b = map(self.decisions, self.pair(want, got))
        return by_label(np.asarray(a), np.asarray(a != b))

    def stand_in(self, want: Outputs, got: Outputs) -> Loss:
        if not self.has_scores:
            return self.losses(want, got)[0]
        a, b = self.leaders(*self.pair(want, got))
        if self.form == "probabilities":
            a, b = a.clip(math.log(1e-6)), b.clip(math.log(1e-6))  # Rounded to 8 bits, a small one becomes zero.
        margins = a[:, :1] - a
        return power(margins - (b[:, :1] - b)), power(margins)

    def probe(self, want: Outputs, rng: np.random.Generator) -> Outputs:
        """Half of it is on the leading classes. The rest is on all, since other samples have other leaders."""
        y = want[self.outputs[0]]
        if self.form not in ("logits", "probabilities"):
            return {self.outputs[0]: noise_like(y, rng) * (per_probability(y) if self.has_scores else 1)}
        rows = np.moveaxis(y, self.axis, -1)
        count = min(_RIVALS + 1, rows.shape[-1])
        leads = rows >= np.partition(rows, -count)[..., -count, None]
        probe = noise_like(rows, rng) * np.sqrt((count - 1) * (leads / count + 1 / rows.shape[-1]))
        is_seen = rows > (1e-30 if self.form == "probabilities" else -np.inf)
        probe = is_seen * (probe - probe.mean(axis=-1, keepdims=True, where=is_seen | leads))
        probe = probe / rows.clip(1e-30) if self.form == "probabilities" else probe
        return {self.outputs[0]: np.moveaxis(probe, -1, self.axis)}

    def change(self, want: Outputs, got: Outputs) -> str:
        a, b = map(self.decisions, self.pair(want, got))
        if a.size != 1:
            return super().change(want, got)
        first, second = (int(x.item()) if x.dtype == bool else x.item() for x in (a, b))
        return f"class {first} in float, {second} in int8"

    def marks(self, want: Outputs, got: Outputs) -> Marks | None:
        a, b = (self.decisions(y).squeeze() for y in self.pair(want, got))
        if a.ndim != 2:
            return None
        return Marks(np.where(a != b, LOST, np.where(a == (self.background or 0), 0, KEPT)))


def _edits(want: Array, got: Array, blank: int | None) -> Loss:
    """Compare two rows of choices as CTC decodes them: with each run as one, and without the blanks."""
    changed = total = 0
    for rows in zip(as_rows(want, -1), as_rows(got, -1), strict=True):
        a, b = ([label for label, _ in groupby(row.tolist()) if label != blank] for row in rows)
        steps = [] if a == b else SequenceMatcher(None, a, b, autojunk=False).get_opcodes()
        changed += sum(max(end - start, to - at) for step, start, end, at, to in steps if step != "equal")
        total += max(len(a), len(b))
    return min(changed, total), total


def _classes(clues: Clues, form: str, axis: int = -1, *, is_guess: bool = False) -> Classes:
    task = Classes((clues.name,), form, axis, is_guess=is_guess)
    decisions = [task.decisions(y).ravel() for y in clues.samples if y.size]
    if not decisions or decisions[0].dtype.kind not in "biu":
        return task
    labels, counts = np.unique(np.concatenate(decisions), return_counts=True)
    centre = float(clues.values.mean()) if form == "probability" else None
    if all(each.size == 1 for each in decisions):
        return replace(task, centre=centre, is_lopsided=bool(counts.max() >= _LOPSIDED * counts.sum()))
    background = int(labels[counts.argmax()]) if 2 * counts.max() > counts.sum() else None
    is_sequence = len(clues.shape) == 3 and clues.shape[0] == 1 and axis == -1 and task.has_scores
    has_blanks = is_sequence and background in (0, clues.shape[-1] - 1) and clues.shape[-1] > 2
    return replace(task, is_dense=True, background=background, centre=centre, has_blanks=has_blanks)


def with_twins(tasks: Sequence[Task], outputs: Sequence[Clues]) -> Iterator[Task]:
    """Each output of labels learns which scores it follows, if any."""
    samples = {clues.name: clues.samples for clues in outputs}
    choosers = [task for task in tasks if isinstance(task, Classes) and not task.is_dense]
    choices = {task: [str(task.decisions(y)) for y in samples[task.outputs[0]]] for task in choosers}

    def go_together(first: list[str], second: list[str]) -> bool:
        return 1 < len(set(first)) == len(set(second)) == len(set(zip(first, second, strict=True))) < len(first)

    for task in tasks:
        if isinstance(task, Classes) and task in choosers and not task.has_scores:
            twins = [other for other in choosers if other.has_scores and go_together(choices[task], choices[other])]
            task = replace(task, twin=twins[0].outputs[0] if twins else None)
        yield task


def _class_axis(clues: Clues) -> int:
    long_axes = [axis for axis, size in enumerate(clues.shape) if axis and size > 1]
    return long_axes[0] if len(long_axes) == 1 else clues.channel_axis


def _is_one_number(clues: Clues) -> bool:
    return math.prod(clues.shape[1:]) == 1 and (len(clues.shape) > 1 or clues.shape in ((), (1,)))


def as_classes(clues: Clues) -> Classes:
    if not clues.is_real:
        return _classes(clues, "labels")
    if _is_one_number(clues) and not clues.is_probability:
        raise OxqError(f"Output {clues.name!r} is one number, and not a probability, so it holds no classes.")
    return recognise(clues) or _classes(clues, "probability" if _is_one_number(clues) else "logits", _class_axis(clues))


def recognise(clues: Clues) -> Classes | None:
    """Where the values leave no doubt."""
    if not clues.is_real:
        if clues.last_op == "TopK" and clues.shape and clues.shape[-1] > 1:
            return _classes(clues, "ranks")
        is_signal = clues.values.dtype.kind in "iu" and clues.values.itemsize <= 2 and len(np.unique(clues.values)) > 64
        return None if is_signal else _classes(clues, "labels")
    if not clues.values.size:
        return None
    if _is_one_number(clues):
        is_binary = clues.is_probability and not clues.is_stream and clues.last_op not in WEIGHT_OPS
        is_binary = is_binary and clues.makes_up_its_mind
        return _classes(clues, "probability") if is_binary else None
    for axis in dict.fromkeys([_class_axis(clues), -1, min(1, len(clues.shape) - 1)]):
        rows = clues.rows(axis)
        if rows.shape[1] > 1 and clues.is_probability and np.allclose(rows.sum(axis=1), 1, atol=0.01):
            return _classes(clues, "probabilities", axis)
        if rows.shape[1] > 1 and rows.max() <= 0 and np.allclose(np.exp(rows).sum(axis=1), 1, atol=0.01):
            return _classes(clues, "logits", axis)
    if clues.last_op == "Softmax":  # Rounded, it no longer sums to one.
        return _classes(clues, "probabilities" if clues.is_probability else "logits", _class_axis(clues))
    return None


def guess(clues: Clues) -> Classes | None:
    """A last layer's scores, if their choice varies, and in a picture is mostly that of the next pixel too."""
    axis = _class_axis(clues)
    if not clues.is_real or not clues.values.size or len(clues.shape) < 2 or clues.shape[axis] < 2:
        return None
    if clues.is_called("logit"):
        return _classes(clues, "logits", axis, is_guess=True)
    choices = [y.argmax(axis) for y in clues.samples if y.size]
    is_fixed = len(choices) >= 16 and len(np.unique(np.concatenate([each.ravel() for each in choices]))) == 1
    if is_fixed or clues.last_op not in (*WEIGHT_OPS, *AVERAGES, "ReduceMean"):
        return None
    if choices[0].ndim > 2:
        is_smooth = (
            np.mean([np.mean(each[..., 1:] == each[..., :-1]) for each in choices if each.shape[-1] > 1] or 1) > 0.85
        )
        is_picture = clues.shape[axis] == 3 and not clues.is_called("seg", "mask", "class")
        if not is_smooth or is_picture:
            return None
    elif choices[0].ndim == 2 and clues.last_op not in ("Gemm", "MatMul"):
        return None
    return _classes(clues, "logits", axis, is_guess=True)
