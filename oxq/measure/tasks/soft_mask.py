"""Gains from 0 to 1 that are applied as they are, as a noise suppressor's are to a spectrum, or a matte to a photo."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from oxq.graph import Array
from oxq.measure.tasks import mask
from oxq.measure.tasks.observed import ObservedOutput
from oxq.measure.tasks.task import Criterion, Loss, Outputs, Task, agreement, guardrail
from oxq.measure.tasks.values import Values, as_values
from oxq.ops import GATES

# Gains that hardly vary overlap well whatever is done to them. This is 14 dB.
_GAINS = guardrail("the gains", 0.04)
# Its user may apply a threshold after all.
_POSITIVES = guardrail("positives", 0.1, "decisions")
# A shorter row is more likely one of labels.
_MIN_BANDS = 16


@dataclass(frozen=True, eq=False)
class SoftMask(Task):
    """The agreement is the sum of the lesser gains over that of the greater: the IoU over all thresholds at once."""

    kind = "mask"
    #: The same output, read as plain numbers and as a mask with a threshold.
    gains: Values
    thresholded: mask.Mask

    @property
    def reading(self) -> str:
        return "a soft mask, by the overlap of its gains"

    @property
    def criteria(self) -> tuple[Criterion, ...]:
        return agreement("gains"), _GAINS, _POSITIVES

    def losses(self, want: Outputs, got: Outputs) -> list[Loss]:
        want_y, got_y = (y.clip(0, 1).astype(np.float64) for y in self.pair(want, got))
        overlap_loss = float(np.abs(want_y - got_y).sum()), float(np.maximum(want_y, got_y).sum())
        return [overlap_loss, self.gains.proxy_loss(want, got), self.thresholded.losses(want, got)[0]]

    def part_losses(self, want: Outputs, got: Outputs) -> Array | None:
        return self.gains.part_losses(want, got)

    def part_name(self, index: int) -> str:
        return self.gains.part_name(index)

    def proxy_loss(self, want: Outputs, got: Outputs) -> Loss:
        return self.gains.proxy_loss(want, got)

    def probe(self, want: Outputs, rng: np.random.Generator) -> Outputs:
        return self.gains.probe(want, rng)

    def describe_change(self, want: Outputs, got: Outputs) -> str:
        return self.gains.describe_change(want, got)


def recognise(output: ObservedOutput) -> SoftMask | None:
    """Return the task of gates that are often half open: a plane of them, or one for each band of a spectrum."""
    if output.threshold or output.last_op not in GATES or not output.is_probability or output.is_one_number:
        return None
    if output.is_colour_picture or not output.straddles_one_half:
        return None
    has_an_inputs_shape = any(x.shape == output.samples[0].shape for x in output.feeds[0].values())
    has_bands = len(output.shape) < 4 and max(output.shape) >= _MIN_BANDS
    is_spectrum = has_bands and (has_an_inputs_shape or output.is_stream)
    if not is_spectrum and len(output.shape) <= 2:
        return None
    least_share = mask.MAX_UNCERTAIN_WITHOUT_HINT if is_spectrum else mask.MAX_UNCERTAIN_IN_A_PICTURE
    if mask.uncertain_share(output) < least_share:
        return None
    return SoftMask((output.name,), as_values(output), mask.as_mask(output))
