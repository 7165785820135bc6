"""Whether a model will meet the user's limits on new samples: the lower end of its 95% interval must meet them."""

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
from oxq.measure.tasks.outputs import outputs_of
from oxq.measure.verdict import limits
from oxq.measure.verdict.intervals import share_lost
from oxq.measure.verdict.judge import Judge
from oxq.models.runnable import Executable

_MOST_SAMPLES = 100_000


@dataclass(frozen=True)
class Assurance:
    """Judges on the validation samples."""

    judge: Judge
    samples: Split
    config: Config

    def shortfalls(self, model: Executable, *, cautious: bool) -> list[str]:
        outputs = self._judged(model)
        if (missed := limits.fidelity_shortfalls(outputs, self.config)) or not cautious:
            return missed
        sqnr_db = self._least_sqnr(model) if self.config.min_sqnr is not None else {}
        lower_ends = [
            replace(output, agreement=self._least_agreement(output), sqnr_db=sqnr_db.get(output.name, output.sqnr_db))
            for output in outputs
        ]
        missed = limits.fidelity_shortfalls(lower_ends, self.config)
        return [f"at the lower end of its interval, {each}" for each in missed]

    def warnings(self, model: Executable) -> Iterator[str]:
        """Say which limits these samples cannot show a model to meet, and how many samples would."""
        if not self.samples.can_validate:
            yield (
                "The limits were checked on the samples that set the scales, so they may not hold on new ones. "
                f"Give {LEAST_TO_SPLIT} or more samples."
            )
            return
        if self.config.min_agreement is None:
            yield from (f"The limits may not hold on new samples: {x}." for x in self.shortfalls(model, cautious=True))
            return
        for output in self._judged(model):
            limit = self._limits.get(output.name)
            if limit and output.agreement_interval and (low := output.agreement_interval[0]) < limit:
                yield (
                    f"These samples cannot show that {output.name!r} keeps {limit:g}%: its interval reaches down to "
                    f"{limits.rounded_down(low, 1)}. About {self._samples_needed(output, limit)} new ones would: "
                    "give them to oxq diff."
                )

    def _judged(self, model: Executable) -> list[OutputFidelity]:
        samples = self.samples
        if not samples.can_validate:
            return self.judge.judge(model, samples.validation).outputs
        unseen = Split(samples.calibration, samples.calibration, samples.validation, "held-out")
        return self.judge.judge_held_out(model, unseen).outputs

    @cached_property
    def _limits(self) -> dict[str, float]:
        return by_output("min_agreement", self.config.min_agreement, list(self._doubts))

    @cached_property
    def _doubts(self) -> dict[str, float]:
        """By how many points even a perfect model's interval reaches below 100, for want of samples."""
        perfect = self._judged(self.judge.reference)
        return {output.name: 100 - (output.agreement_interval or (100, 100))[0] for output in perfect}

    def _least_agreement(self, output: OutputFidelity) -> float | None:
        """Where a lack of samples takes up most of what the limit allows, no model is blamed for that part."""
        if output.agreement is None or not output.agreement_interval or self.config.min_agreement is None:
            return output.agreement
        doubt, allowed = self._doubts[output.name], 100 - self._limits.get(output.name, 0)
        return output.agreement_interval[0] + (doubt if doubt > allowed / 2 else 0)

    def _least_sqnr(self, model: Executable) -> dict[str, float]:
        samples = self.samples.validation
        pairs = zip(outputs_of(self.judge.reference, samples), outputs_of(model, samples), strict=True)
        calls = [Comparison([pair]) for pair in pairs]
        least = {}
        for name in calls[0].signals:
            noises, signals = np.array([(call.noises[name], call.signals[name]) for call in calls]).T
            if signals.any() and np.isfinite(noises).all():
                least[name] = decibels(1, share_lost(noises, signals, counted=False).high)
        return least

    def _samples_needed(self, output: OutputFidelity, limit: float) -> int:
        """The doubt that a perfect model has too falls with the number of samples, and the rest with its root."""
        assert output.agreement is not None and output.agreement_interval
        doubt = self._doubts[output.name]
        spread = max(output.agreement - output.agreement_interval[0] - doubt, 0)
        given = output.distinct_samples + (self.samples.calibration.size if output.agreement_basis == "margins" else 0)
        times = 1.0
        while doubt / times + spread / math.sqrt(times) > output.agreement - limit and given * times < _MOST_SAMPLES:
            times *= 1.25
        return int(float(f"{given * times:.2g}"))
