"""One score for each sample, which is used only to put samples in order, as a reranker's is."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from oxq.errors import OxqError
from oxq.graph import Array
from oxq.measure.tasks.observed import ObservedOutput
from oxq.measure.tasks.task import Criterion, Loss, Outputs, Task, agreement, guardrail
from oxq.measure.tasks.values import Values, as_values

# Many users also drop what scores under some threshold. This is 14 dB.
_SCORES = guardrail("the scores", 0.04)


@dataclass(frozen=True, eq=False)
class Ranking(Task):
    """A decision is which of two samples comes first."""

    kind = "ranking"
    #: The same output, read as plain numbers.
    scores: Values

    @property
    def reading(self) -> str:
        return "a ranking, by the pairs of samples that keep their order"

    @property
    def criteria(self) -> tuple[Criterion, ...]:
        return agreement("ordered pairs"), _SCORES

    def losses(self, want: Outputs, got: Outputs) -> list[Loss]:
        """One sample alone has no order to lose. `verdict/orders.py` counts that between samples."""
        return [(0, 0), self.scores.losses(want, got)[0]]

    def part_losses(self, want: Outputs, got: Outputs) -> Array | None:
        return self.scores.part_losses(want, got)

    def part_name(self, index: int) -> str:
        return self.scores.part_name(index)

    def proxy_loss(self, want: Outputs, got: Outputs) -> Loss:
        return self.scores.proxy_loss(want, got)

    def probe(self, want: Outputs, rng: np.random.Generator) -> Outputs:
        return self.scores.probe(want, rng)

    def describe_change(self, want: Outputs, got: Outputs) -> str:
        return self.scores.describe_change(want, got)


def as_ranking(output: ObservedOutput) -> Ranking:
    """Read an output as scores to order samples by. Raise an error unless it has one for each."""
    if not output.is_one_number:
        raise OxqError(
            f"A ranking needs one score for each sample, but output {output.name!r} is {list(output.shape)}."
        )
    return Ranking((output.name,), as_values(output))
