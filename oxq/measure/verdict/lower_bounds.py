"""Check that a model will meet the user's limits on new samples: the lower end of its 95% interval must meet them."""

from __future__ import annotations

import math
from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from oxq.config import Config, by_output
from oxq.data.split import LEAST_TO_SPLIT, Split
from oxq.facts.parts import OutputFidelity
from oxq.measure.sqnr import Comparison, decibels
from oxq.measure.tasks.outputs import paired_outputs
from oxq.measure.verdict import limits
from oxq.measure.verdict.intervals import estimate_loss
from oxq.measure.verdict.judge import Judge
from oxq.measure.verdict.ruling import MAX_ADVISED_SAMPLES, round_to_digits
from oxq.models.runnable import Executable

# The number of samples to advise is searched in steps of this factor.
_GROWTH = 1.25


@dataclass(frozen=True)
class LimitChecker:
    """Checks a search's candidates against the user's limits, on the validation samples."""

    judge: Judge
    samples: Split
    config: Config

    def shortfalls(self, model: Executable, *, cautious: bool) -> list[str]:
        """List the limits that a model misses. If `cautious`, the lower ends of its intervals must meet them too."""
        outputs = self._judged(model)
        missed = limits.fidelity_shortfalls(outputs, self.config)
        if missed or not cautious:
            return missed
        sqnr_bounds = self._sqnr_lower_bounds(model) if self.config.min_sqnr is not None else {}
        at_lower_ends = []
        for output in outputs:
            agreement = self._agreement_lower_bound(output)
            sqnr_db = sqnr_bounds.get(output.name, output.sqnr_db)
            at_lower_ends.append(replace(output, agreement=agreement, sqnr_db=sqnr_db))
        missed = limits.fidelity_shortfalls(at_lower_ends, self.config)
        return [f"at the lower end of its interval, {shortfall}" for shortfall in missed]

    def warnings(self, model: Executable) -> Iterator[str]:
        """Say which limits these samples cannot show a model to meet, and how many samples would."""
        if not self.samples.can_validate:
            yield (
                "The limits were checked on the samples that set the scales, so they may not hold on new ones. "
                f"Give {LEAST_TO_SPLIT} or more samples."
            )
        elif self.config.min_agreement is None:
            for shortfall in self.shortfalls(model, cautious=True):
                yield f"The limits may not hold on new samples: {shortfall}."
        else:
            yield from self._agreement_warnings(model)

    def _agreement_warnings(self, model: Executable) -> Iterator[str]:
        for output in self._judged(model):
            limit = self._min_agreements.get(output.name)
            if not limit or not output.agreement_interval:
                continue
            low, _ = output.agreement_interval
            if low < limit:
                yield (
                    f"These samples cannot show that {output.name!r} keeps {limit:g}%: its interval reaches down to "
                    f"{limits.rounded_down(low, 1)}. About {self._samples_needed(output, limit)} new ones would: "
                    "give them to oxq diff."
                )

    def _judged(self, model: Executable) -> list[OutputFidelity]:
        return self.judge.judge_validation(model, self.samples).outputs

    @cached_property
    def _min_agreements(self) -> dict[str, float]:
        names = list(self._sampling_gaps)
        return by_output("min_agreement", self.config.min_agreement, names)

    @cached_property
    def _sampling_gaps(self) -> dict[str, float]:
        """By how many points even a perfect model's interval reaches below 100, for want of samples, by output."""
        gaps = {}
        for output in self._judged(self.judge.reference):
            low = output.agreement_interval[0] if output.agreement_interval else 100
            gaps[output.name] = 100 - low
        return gaps

    def _agreement_lower_bound(self, output: OutputFidelity) -> float | None:
        """Return the low end of the agreement's interval.

        Where the sampling gap takes up most of what the limit allows, no model is blamed for it, so it is added back.
        """
        if output.agreement is None or not output.agreement_interval or self.config.min_agreement is None:
            return output.agreement
        low, _ = output.agreement_interval
        gap = self._sampling_gaps[output.name]
        allowed_loss = 100 - self._min_agreements.get(output.name, 0)
        return low + gap if gap > allowed_loss / 2 else low

    def _sqnr_lower_bounds(self, model: Executable) -> dict[str, float]:
        """Return the low end of the SQNR's interval, for each output that has a signal and a finite error."""
        results = paired_outputs(self.judge.reference, model, self.samples.validation, self.judge.postprocess)
        calls = [Comparison([(expected, actual)]) for _, expected, actual in results]
        bounds = {}
        for name in calls[0].signals:
            noises, signals = np.array([(call.noises[name], call.signals[name]) for call in calls]).T
            if signals.any() and np.isfinite(noises).all():
                noise_share = estimate_loss(noises, signals, counted=False)
                bounds[name] = decibels(1, noise_share.high)
        return bounds

    def _samples_needed(self, output: OutputFidelity, limit: float) -> int:
        """Estimate how many samples would lift the low end of the agreement's interval to the limit.

        The sampling gap falls with the number of samples, and the rest of the interval's width with its root.
        """
        assert output.agreement is not None and output.agreement_interval
        low, _ = output.agreement_interval
        gap = self._sampling_gaps[output.name]
        rest = max(output.agreement - low - gap, 0)
        room = output.agreement - limit
        given = output.distinct_samples
        if output.agreement_basis == "margins":
            given += self.samples.calibration.size
        factor = 1.0
        while gap / factor + rest / math.sqrt(factor) > room and given * factor < MAX_ADVISED_SAMPLES:
            factor *= _GROWTH
        return round_to_digits(given * factor, 2)
