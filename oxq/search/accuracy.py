"""Try the accuracy stages in turn, and keep only what the real int8 model shows to help."""

from __future__ import annotations

import numpy as np

from oxq.data.samples import Samples
from oxq.data.split import Split
from oxq.fit.sequential import refinable_layers
from oxq.graph import Array
from oxq.progress import announce
from oxq.search.evaluator import Evaluator
from oxq.stages import ACCURACY_STAGES, Candidate, Lowered, calibrated, with_integer_subgraphs

# Each step helps far more often than not, and the samples that judge it are few. So only a clear loss, and on
# most of them, drops one.
_CLEARLY_WORSE, _MOST_CALLS = 1.5, 0.85
# Where plain ranges had to leave a stretch in float, they do not beat an integer model that reaches 25 dB.
_SOUND_ERROR = 10**-2.5
# Integers inside a subgraph may add error as long as 33 dB remain.
_SLIGHT_ERROR = 10**-3.3


def best_candidate(start: Lowered, samples: Split, evaluator: Evaluator) -> Candidate:
    best = plain = calibrated(start, start.placement)
    if not plain.plan.calibrated and plain.plan.weights and not refinable_layers(plain.plan):
        return plain  # It came with every scale and every weight.
    errors = _Errors(evaluator, samples.choose, plain)
    for stage in ACCURACY_STAGES:
        steps = stage.steps & start.allowed
        proposed = stage.propose(best, steps) if steps else None
        if proposed and not (samples.can_choose and _is_clearly_worse(errors.of(proposed), errors.of(best))):
            best = proposed
    if best is not plain and errors.of(best).sum() > errors.of(plain).sum():
        best = plain
    if start.allowed and (faster := with_integer_subgraphs(best)):
        return faster if errors.of(faster).sum() <= max(_CLEARLY_WORSE * errors.of(best).sum(), _SLIGHT_ERROR) else best
    return best


def _is_clearly_worse(after: Array, before: Array) -> bool:
    return bool(after.sum() > _CLEARLY_WORSE * before.sum() and np.mean(after > before) >= _MOST_CALLS)


class _Errors:
    """Each candidate's error on each call, measured once."""

    def __init__(self, evaluator: Evaluator, samples: Samples, plain: Candidate) -> None:
        self._evaluator, self._samples, self._plain = evaluator, samples, plain
        self._known: dict[Candidate, Array] = {}

    def of(self, candidate: Candidate) -> Array:
        if candidate not in self._known:
            announce("Comparing candidates")
            self._known[candidate] = self._evaluator.errors(candidate.plan, self._samples)
        errors = self._known[candidate]
        is_partly_float = candidate.plan.placement.integer_layers < candidate.start.placement.integer_layers
        return (
            np.maximum(errors, _SOUND_ERROR / len(errors)) if candidate is self._plain and is_partly_float else errors
        )
