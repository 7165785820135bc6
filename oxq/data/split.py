"""Samples have three uses: to fit, to choose between candidates, and to report. Enough of them keep those apart."""

from __future__ import annotations

from dataclasses import dataclass

from oxq.data.samples import Samples

#: More calls than this change the result too little to be worth their time.
MOST_CALLS = 320
LEAST_TO_SPLIT = 32


@dataclass(frozen=True)
class Split:
    fit: Samples
    choose: Samples
    report: Samples
    #: "eval-data", "held-out" or "in-sample".
    report_source: str

    @property
    def can_choose(self) -> bool:
        return self.choose.calls[0] not in self.fit.calls

    @property
    def used(self) -> Samples:
        """Those that shaped the model. A replayed plan's are unknown."""
        if self.fit is self.report:
            return self.fit[:0]
        return self.fit + self.choose if self.can_choose else self.fit


def split(samples: Samples, evaluation: Samples | None, *, choosing: bool) -> Split:
    share = len(samples) // 8 if len(samples) >= LEAST_TO_SPLIT else 0
    fit = samples
    report = evaluation
    if report is None and share:
        fit, report = fit[:-share], fit[-share:]
    choose = fit
    if choosing and share:
        fit, choose = fit[:-share], fit[-share:]
    if evaluation:
        return Split(fit, choose, evaluation, "eval-data")
    return Split(fit, choose, report, "held-out") if report else Split(fit, choose, fit, "in-sample")
