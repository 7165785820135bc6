"""A choice among classes, for each sample, pixel or token. `classes_recognition` finds such outputs."""

from __future__ import annotations

import math
from dataclasses import dataclass
from itertools import groupby

import numpy as np

from oxq.graph import Array
from oxq.measure.tasks.items import edit_loss
from oxq.measure.tasks.log_odds import log_odds, log_odds_slope
from oxq.measure.tasks.observed import as_rows
from oxq.measure.tasks.overlay import ABSENT, KEPT, LOST, Overlay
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

# The chosen class and its four runners-up.
_TOP_K = 5
#: Below this log-probability, float32 has no digits left.
MIN_LOG_PROBABILITY = -80.0
# Rounded to 8 bits, a small probability becomes zero. The proxy loss does not look below this one.
_MIN_PROXY_PROBABILITY = 1e-6

_FOREGROUND = guardrail("places outside the commonest class", 0.2, "decisions")
# One number from 0 to 1 may be a regression after all.
_PROBABILITY = guardrail("the probability", 0.15)
# Many users act only on a confident choice. This is a root mean square change of 0.14 in its probability.
_CONFIDENCE = guardrail("the top probabilities", 0.02)


@dataclass(frozen=True)
class Classes(Task):
    """Classification. A decision is kept if the top class is the same."""

    kind = "classes"
    #: "labels", "ranks" (the best first), "probabilities", "logits", or for two classes one "probability" or "logit".
    form: str
    axis: int = -1
    #: A sample has a choice for each of many positions, such as pixels or tokens.
    is_dense: bool = False
    #: A class that fills most positions, and so would hide the loss of all the others.
    background: int | None = None
    #: The output is bare scores, which might be something else.
    is_guess: bool = False
    #: The scores are integers on a scale that is not known, so they give no probabilities.
    is_coded: bool = False
    #: Only for the form "probability".
    mean_probability: float | None = None
    #: One class is nearly always chosen.
    is_imbalanced: bool = False
    #: The background is the blank of a CTC sequence, so only the order of the other classes is a result.
    has_blanks: bool = False
    #: The background is the tag of the tokens that are no entity, so only the other tags are a result.
    has_tags: bool = False
    #: For labels: the output with the scores that they are chosen by.
    score_output: str | None = None

    @property
    def has_scores(self) -> bool:
        """Whether the output holds scores, rather than only the classes that were chosen."""
        return self.form not in ("labels", "ranks")

    @property
    def reading(self) -> str:
        if self.has_blanks:
            return f"a sequence of classes, without class {self.background}, from {self.form}"
        if self.has_tags:
            return f"a tag for each token, without class {self.background}, from {self.form}"
        if self.is_dense:
            return f"classes for each place, from {self.form}"
        return f"classes, from {self.form}"

    @property
    def _decisions(self) -> str:
        return "tags" if self.has_tags else "top classes"

    @property
    def criteria(self) -> tuple[Criterion, ...]:
        criteria = [agreement(self._decisions)]
        if self._guards_foreground:
            criteria.append(_FOREGROUND)
        if self.mean_probability is not None:
            criteria.append(_PROBABILITY)
        if self._guards_confidence:
            criteria.append(_CONFIDENCE)
        return tuple(criteria)

    @property
    def _guards_foreground(self) -> bool:
        return self.background is not None and not self.has_blanks and not self.has_tags

    @property
    def _guards_confidence(self) -> bool:
        """Guessed logits are also read as values, and a softmax at each of many places would be slow."""
        if self.is_coded:
            return False
        return self.form == "probabilities" or (self.form == "logits" and not self.is_guess and not self.is_dense)

    def choices(self, y: Array) -> Array:
        """Return the class that is chosen at each position."""
        if self.form == "labels":
            return y
        if self.form == "ranks":
            return y[..., 0]
        if self.form == "probability":
            return np.asarray(y > 0.5)
        if self.form == "logit":
            return np.asarray(y > 0)
        return np.asarray(y.argmax(self.axis))

    def both_choices(self, want: Outputs, got: Outputs) -> tuple[Array, Array]:
        """Return float's choices and int8's."""
        want_y, got_y = self.pair(want, got)
        return self.choices(want_y), self.choices(got_y)

    def top_logits(self, want: Array, got: Array) -> tuple[Array, Array]:
        """Return both models' logits for float's top few classes, as `(positions, classes)` with its choice first."""
        want_logits = self._logits(want)
        got_logits = self._logits(got)
        count = min(_TOP_K, want_logits.shape[1])
        unsorted_top = np.argpartition(-want_logits, count - 1, axis=1)[:, :count]
        order = np.argsort(-np.take_along_axis(want_logits, unsorted_top, axis=1), axis=1)
        top = np.take_along_axis(unsorted_top, order, axis=1)
        return np.take_along_axis(want_logits, top, axis=1), np.take_along_axis(got_logits, top, axis=1)

    def _logits(self, y: Array) -> Array:
        """Return scores of any form on the scale of logits, as `(positions, classes)`."""
        if self.form == "probability":
            return np.stack([np.zeros(y.size), log_odds(y.ravel())], axis=1)
        if self.form == "logit":
            return np.stack([np.zeros(y.size), y.ravel()], axis=1)
        rows = as_rows(y, self.axis).astype(np.float64)
        if self.form == "probabilities":
            return np.asarray(np.log(rows.clip(min=math.exp(MIN_LOG_PROBABILITY))))
        return rows

    def losses(self, want: Outputs, got: Outputs) -> list[Loss]:
        want_y, got_y = self.pair(want, got)
        want_choices = self.choices(want_y)
        got_choices = self.choices(got_y)
        changed = count_true(want_choices != got_choices)
        foreground = count_true((want_choices != self.background) | (got_choices != self.background))
        losses: list[Loss] = []
        if self.has_blanks:
            losses.append(_ctc_edits(want_choices, got_choices, self.background))
        else:
            losses.append((changed, foreground if self.has_tags else want_choices.size))
        if self._guards_foreground:
            losses.append((changed, foreground))
        if self.mean_probability is not None:
            losses.append(centred_loss(want_y, got_y, self.mean_probability))
        if self._guards_confidence:
            losses.append((power(self._confidences(want_y) - self._confidences(got_y)), want_choices.size))
        return losses

    def _confidences(self, y: Array) -> Array:
        """Return the probability of the top class at each position."""
        if self.form == "probabilities":
            return np.asarray(y.max(self.axis))
        return np.asarray(1 / np.exp(y - y.max(self.axis, keepdims=True)).sum(self.axis))

    def part_losses(self, want: Outputs, got: Outputs) -> Array | None:
        want_choices, got_choices = self.both_choices(want, got)
        return losses_by_label(np.asarray(want_choices), np.asarray(want_choices != got_choices))

    def proxy_loss(self, want: Outputs, got: Outputs) -> Loss:
        """Compare the margins by which float's choice leads its runners-up. Labels can only be counted."""
        if not self.has_scores:
            return self.losses(want, got)[0]
        want_logits, got_logits = self.top_logits(*self.pair(want, got))
        if self.form == "probabilities":
            floor = math.log(_MIN_PROXY_PROBABILITY)
            want_logits = want_logits.clip(min=floor)
            got_logits = got_logits.clip(min=floor)
        want_margins = want_logits[:, :1] - want_logits
        got_margins = got_logits[:, :1] - got_logits
        return power(want_margins - got_margins), power(want_margins)

    def probe(self, want: Outputs, rng: np.random.Generator) -> Outputs:
        name = self.outputs[0]
        y = want[name]
        if not self.has_scores or self.form == "logit":
            return {name: noise_like(y, rng)}
        if self.form == "probability":
            return {name: noise_like(y, rng) * log_odds_slope(y)}
        probe = self._probe_of_scores(np.moveaxis(y, self.axis, -1), rng)
        return {name: np.moveaxis(probe, -1, self.axis)}

    def _probe_of_scores(self, scores: Array, rng: np.random.Generator) -> Array:
        """Draw a probe for logits or probabilities that have their classes on the last axis.

        Half of its variance is on the top classes. The rest is on all, since other samples have other top classes.
        """
        classes = scores.shape[-1]
        count = min(_TOP_K, classes)
        lowest_top_score = np.partition(scores, -count)[..., -count, None]
        is_top = scores >= lowest_top_score
        variances = (count - 1) * (is_top / count + 1 / classes)
        probe = noise_like(scores, rng) * np.sqrt(variances)

        # A shift of all logits changes no margin, so the probe has no mean. A class that is ruled out gets none of it.
        impossible = TINY if self.form == "probabilities" else -np.inf
        is_possible = scores > impossible
        mean = probe.mean(axis=-1, keepdims=True, where=is_possible | is_top)
        probe = is_possible * (probe - mean)
        if self.form == "probabilities":
            probe = probe / scores.clip(min=TINY)  # The derivative of the logarithm.
        return np.asarray(probe)

    def describe_change(self, want: Outputs, got: Outputs) -> str:
        want_choices, got_choices = self.both_choices(want, got)
        if want_choices.size != 1:
            return super().describe_change(want, got)
        return f"class {_class_name(want_choices)} in float, {_class_name(got_choices)} in int8"

    def overlay(self, want: Outputs, got: Outputs) -> Overlay | None:
        want_choices, got_choices = (choices.squeeze() for choices in self.both_choices(want, got))
        if want_choices.ndim != 2:
            return None
        is_changed = want_choices != got_choices
        is_background = want_choices == (self.background or 0)
        return Overlay(region=np.select([is_changed, is_background], [LOST, ABSENT], default=KEPT))


def _class_name(choice: Array) -> str:
    value = choice.item()
    return str(int(value) if choice.dtype == bool else value)


def _ctc_edits(want: Array, got: Array, blank: int | None) -> Loss:
    """Decode two models' rows of choices as CTC does, and return the edits between them and their length."""
    rows = zip(as_rows(want, -1), as_rows(got, -1), strict=True)
    losses = [edit_loss(_ctc_decode(want_row, blank), _ctc_decode(got_row, blank)) for want_row, got_row in rows]
    return sum(edits for edits, _ in losses), sum(length for _, length in losses)


def _ctc_decode(row: Array, blank: int | None) -> list[int]:
    """Collapse each run of one label, and drop the blanks."""
    return [label for label, _ in groupby(row.tolist()) if label != blank]
