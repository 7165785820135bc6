"""Divide the samples into calibration, validation and test sets."""

from __future__ import annotations

from dataclasses import dataclass, replace

from oxq.data.samples import Samples

#: More calls than this change the result too little to be worth their time.
MOST_CALLS = 320
LEAST_TO_SPLIT = 32


@dataclass(frozen=True)
class Split:
    """With too few samples to keep the three apart, they are the same."""

    #: These set the scales and the weights.
    calibration: Samples
    #: These choose between candidates.
    validation: Samples
    #: These give the report's figures.
    test: Samples
    #: "eval-data", "held-out" or "in-sample".
    test_source: str
    #: Those of the calibration samples that were picked for a rare result or an extreme value.
    rare: Samples | None = None

    @property
    def can_validate(self) -> bool:
        return self.validation.calls[0] not in self.calibration.calls

    def with_rare(self, rare: Samples) -> Split:
        return replace(self, calibration=self.calibration + rare, rare=rare) if rare else self

    @property
    def used(self) -> Samples:
        """Those that shaped the model. A replayed plan's are unknown."""
        if self.calibration is self.test:
            return self.calibration[:0]
        return self.calibration + self.validation if self.can_validate else self.calibration


def split(samples: Samples, evaluation: Samples | None, *, validating: bool) -> Split:
    """Set an eighth of the calls aside for the test, unless `evaluation` serves, and an eighth for validation."""
    share = len(samples) // 8 if len(samples) >= LEAST_TO_SPLIT else 0
    test_share = 2 * share if samples.decoder and not validating else share  # Its texts are few, and long.
    calibration = samples
    test = evaluation
    if test is None and share:
        calibration, test = calibration[:-test_share], calibration[-test_share:]
    validation = calibration
    if validating and share:
        calibration, validation = calibration[:-share], calibration[-share:]
    if evaluation:
        return Split(calibration, validation, evaluation, "eval-data")
    if test:
        return Split(calibration, validation, test, "held-out")
    return Split(calibration, validation, calibration, "in-sample")
