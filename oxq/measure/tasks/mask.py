"""Independent yes-or-no decisions: a mask, several labels at once, or voice activity."""

from __future__ import annotations

import math
from dataclasses import dataclass, replace

import numpy as np

from oxq.errors import OxqError
from oxq.graph import Array
from oxq.measure.sqnr import is_numeric
from oxq.measure.tasks.log_odds import log_odds, log_odds_slope, margin_loss, margin_weights
from oxq.measure.tasks.observed import ObservedOutput, as_rows
from oxq.measure.tasks.overlay import ABSENT, KEPT, LOST, NEW, Overlay
from oxq.measure.tasks.task import (
    Criterion,
    Loss,
    Outputs,
    Task,
    agreement,
    centred_loss,
    count_true,
    guardrail,
    noise_like,
)
from oxq.ops import GATES

_DEFAULT_THRESHOLD = 0.5
_PROBABILITIES = guardrail("the probabilities", 0.15)

# A probability in this range is uncertain. A picture that a Sigmoid bounds has many such, and a mask has few.
_UNCERTAIN_RANGE = (0.2, 0.8)
# The share of them that a mask may have, by whether anything else speaks for one.
MAX_UNCERTAIN_WITHOUT_HINT = 0.1
MAX_UNCERTAIN_IN_A_PICTURE = 0.3
_MAX_UNCERTAIN_IN_A_ROW = 0.9
# A logit this far from zero is a confident one.
_CONFIDENT_LOGIT = 2
# With several labels, over this share of the samples have more than one, yet under that share of all labels are on.
_MIN_SAMPLES_WITH_SEVERAL = 0.3
_MAX_LABELS_ON = 0.35
# The share of a mask's logits that may lie near zero.
_MAX_NEAR_ZERO = 0.08


@dataclass(frozen=True)
class Mask(Task):
    """Scores that are each positive over a threshold. The agreement is the intersection over union of the positives."""

    kind = "mask"
    threshold: float
    is_logits: bool
    channel_axis: int
    #: Only if the output might be a bounded quantity after all, whose values must then be kept too.
    mean_probability: float | None = None

    @property
    def reading(self) -> str:
        subject = "the sigmoid of its logits" if self.is_logits else "it"
        return f"a mask, on where {subject} is over {self.threshold:g}"

    @property
    def criteria(self) -> tuple[Criterion, ...]:
        criteria = [agreement("positives")]
        if self.mean_probability is not None:
            criteria.append(_PROBABILITIES)
        return tuple(criteria)

    def _positives(self, want: Outputs, got: Outputs) -> tuple[Array, Array]:
        threshold = log_odds(self.threshold) if self.is_logits else self.threshold
        want_y, got_y = self.pair(want, got)
        return np.asarray(want_y > threshold), np.asarray(got_y > threshold)

    def _margins(self, y: Array) -> Array:
        logits = y if self.is_logits else log_odds(y)
        return np.asarray(logits - log_odds(self.threshold))

    def losses(self, want: Outputs, got: Outputs) -> list[Loss]:
        want_on, got_on = self._positives(want, got)
        losses = [(count_true(want_on != got_on), count_true(want_on | got_on))]
        if self.mean_probability is not None:
            losses.append(centred_loss(*self.pair(want, got), self.mean_probability))
        return losses

    def part_losses(self, want: Outputs, got: Outputs) -> Array | None:
        want_on, got_on = self._positives(want, got)
        if want_on.ndim < 2:
            return None
        lost = as_rows(want_on & ~got_on, self.channel_axis).sum(axis=0)
        totals = as_rows(want_on, self.channel_axis).sum(axis=0)
        return np.array([lost, totals], float)

    def part_name(self, index: int) -> str:
        return f"the positives of label {index}"

    def score_margins(self, outputs: Outputs) -> Array:
        return self._margins(outputs[self.outputs[0]]).ravel()

    def proxy_loss(self, want: Outputs, got: Outputs) -> Loss:
        return margin_loss(self.score_margins(want), self.score_margins(got))

    def probe(self, want: Outputs, rng: np.random.Generator) -> Outputs:
        name = self.outputs[0]
        y = want[name]
        probe = noise_like(y, rng) * margin_weights(self._margins(y))
        if not self.is_logits:
            probe = probe * log_odds_slope(y)
        return {name: probe}

    def describe_change(self, want: Outputs, got: Outputs) -> str:
        want_y, got_y = self.pair(want, got)
        if want_y.size != 1:
            return super().describe_change(want, got)
        return f"{want_y.item():.3g} in float, {got_y.item():.3g} in int8"

    def overlay(self, want: Outputs, got: Outputs) -> Overlay | None:
        want_on, got_on = self._positives(want, got)
        region = np.select([want_on & got_on, want_on, got_on], [KEPT, LOST, NEW], default=ABSENT)
        if region.ndim == 4:
            region = region.max(self.channel_axis)
        region = region.squeeze()
        return Overlay(region=region) if region.ndim == 2 else None


def as_mask(output: ObservedOutput) -> Mask:
    """Read an output as a mask, whatever it looks like."""
    is_logits = output.is_real and not output.is_probability
    return Mask((output.name,), output.threshold or _DEFAULT_THRESHOLD, is_logits, output.channel_axis)


def as_named_mask(output: ObservedOutput) -> Mask:
    """Read an output that the user calls a mask. Raise an error if its numbers could only ever be positives."""
    task = as_mask(output)
    if task.is_logits and output.values.size and output.values.min() >= 0:
        raise OxqError(
            f"Output {output.name!r} lies from {output.values.min():.3g} to {output.values.max():.3g}, so it holds no "
            "mask's probabilities or logits. Threshold it with --postprocess, or choose another --task."
        )
    return task


def uncertain_share(output: ObservedOutput) -> float:
    """Return the share of an output's probabilities that lie far from both 0 and 1."""
    low, high = _UNCERTAIN_RANGE
    return float(np.mean((output.values > low) & (output.values < high)))


def recognise(output: ObservedOutput) -> Mask | None:
    """Return the task of an output that looks like a mask: as flags, probabilities or logits."""
    values = output.values
    if not values.size or not is_numeric(values):
        return None
    if not output.is_real:
        return as_mask(output) if _holds_flags(output) else None
    if output.is_probability:
        if not _holds_mask_probabilities(output):
            return None
        return replace(as_mask(output), mean_probability=float(values.mean()))
    if _holds_multi_label_logits(output) or _holds_mask_logits(output):
        return as_mask(output)
    return None


def _holds_flags(output: ObservedOutput) -> bool:
    has_several = math.prod(output.shape[1:]) > 1
    return bool(has_several and output.values.min() >= 0 and output.values.max() <= 1)


def _holds_mask_probabilities(output: ObservedOutput) -> bool:
    if not output.is_decisive:
        return False
    has_hint = output.last_op in GATES or output.is_stream or output.name_contains("mask", "prob")
    if not has_hint:
        return uncertain_share(output) < MAX_UNCERTAIN_WITHOUT_HINT and bool(output.values.max() > 0.5)
    is_picture = len(output.shape) > 2
    max_share = MAX_UNCERTAIN_IN_A_PICTURE if is_picture else _MAX_UNCERTAIN_IN_A_ROW
    return uncertain_share(output) < max_share


def _holds_multi_label_logits(output: ObservedOutput) -> bool:
    """Return whether it is a row of logits that are mostly off, but often with several on at once."""
    if len(output.shape) != 2:
        return False
    is_mostly_off = np.median(output.values) < -_CONFIDENT_LOGIT and np.mean(output.values > 0) < _MAX_LABELS_ON
    labels_on = (output.rows(1) > 0).sum(axis=1)
    return bool(is_mostly_off and np.mean(labels_on > 1) > _MIN_SAMPLES_WITH_SEVERAL)


def _holds_mask_logits(output: ObservedOutput) -> bool:
    """Return whether it is one plane, or is named like a mask, and its values lie in two modes well away from zero."""
    if len(output.shape) <= 2:
        return False
    is_one_plane = len(output.shape) > 3 and output.shape[output.channel_axis] == 1
    if not is_one_plane and not output.name_contains("mask"):
        return False
    values = output.values
    has_both_signs = values.min() < -_CONFIDENT_LOGIT and values.max() > _CONFIDENT_LOGIT
    typical_size = np.median(np.abs(values))
    near_zero_share = np.mean(np.abs(values) < typical_size / 4)
    return bool(has_both_signs and typical_size > _CONFIDENT_LOGIT and near_zero_share < _MAX_NEAR_ZERO)
