"""Hand each sample's outputs to the evidence of every task, counting each distinct sample once."""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from oxq.data.samples import Call, Samples
from oxq.graph import Array, Feed
from oxq.measure.sqnr import is_numeric
from oxq.measure.tasks import Task
from oxq.measure.tasks.outputs import outputs_of, paired_outputs, single_samples
from oxq.measure.tasks.postprocess import Postprocess
from oxq.measure.verdict.duplicates import DuplicateFinder, Novelty
from oxq.measure.verdict.evidence import Evidence
from oxq.measure.verdict.ruling import MIN_SAMPLES_TO_PASS
from oxq.models.runnable import Executable
from oxq.progress import track

_MAX_MARGIN_CALLS = 256
# After this many samples, most of them distinct, a whole batch may be added at once, which is far quicker.
_SAMPLES_BEFORE_BATCHING = 2048
# For these kinds of task, a batch's losses are the sums of its samples'.
_ADDITIVE_KINDS = ("classes", "values", "embedding")


class Twin(NamedTuple):
    """A model that was made as the judged one was, but from other samples."""

    model: Executable
    fitted: Samples
    #: They shaped the judged model, but not this one.
    judged: Samples


class Gatherer:
    """Gathers the evidence on a model's tasks. Add the fitted samples first, so that their duplicates are known."""

    def __init__(self, reference: Executable, tasks: Sequence[Task], postprocess: Postprocess | None) -> None:
        self._reference = reference
        self._postprocess = postprocess
        self._tasks = tasks
        self._duplicates = DuplicateFinder()
        # How many held-out samples were added, duplicates included.
        self._given = 0
        #: For each task.
        self.evidence = [Evidence(task) for task in tasks]

    @property
    def distinct_samples(self) -> int:
        """How many of the held-out samples were new."""
        return self.evidence[0].samples

    def add_fitted(self, fitted: Samples, *, with_margins: bool) -> None:
        """Remember the samples that shaped the model, and `with_margins`, add float's margins on some of them."""
        needs_margins = with_margins and any(evidence.takes_margins for evidence in self.evidence)
        margin_calls = _MAX_MARGIN_CALLS if needs_margins else 0
        results = outputs_of(self._reference, fitted[:margin_calls], self._postprocess)
        for call in fitted.calls:
            expected = next(results, {})
            for feed, want in single_samples(call, call.read(), expected):
                novelty = self._duplicates.add(_identifying_inputs(feed, fitted))
                if want and novelty is Novelty.NEW:
                    for evidence in self.evidence:
                        evidence.add_fitted(feed, want)
        self._duplicates.mark_all_as_fitted()

    def add_rare(self, model: Executable, rare: Samples) -> None:
        """Run both models on the samples that were picked for being rare, and add those."""
        for call, expected, actual in paired_outputs(self._reference, model, rare, self._postprocess):
            for feed, want, got in single_samples(call, call.read(), expected, actual):
                for evidence in self.evidence:
                    evidence.add_rare(feed, want, got)

    def add_twin(self, twin: Twin) -> None:
        """Add the samples that judge a twin, after those that were held out."""
        self._duplicates = DuplicateFinder()
        self.add_fitted(twin.fitted, with_margins=False)
        for evidence in self.evidence:
            evidence.end_held_out()
        results = paired_outputs(self._reference, twin.model, twin.judged, self._postprocess)
        for call, expected, actual in track(results, "Comparing a twin", len(twin.judged)):
            self.add_held_out(twin.judged, call, expected, actual)

    def add_held_out(self, samples: Samples, call: Call, expected: Feed, actual: Feed) -> None:
        """Add one of the calls of `samples`, with both models' outputs for it."""
        whole_feed = call.read()
        inputs = _identifying_inputs(whole_feed, samples)
        if self._can_add_as_batch(call, [*inputs.values(), *expected.values(), *actual.values()]):
            self._add_batch(inputs, expected, actual)
            self._given += call.samples
            return
        for feed, want, got in single_samples(call, whole_feed, expected, actual):
            self._add_sample(self._duplicates.add(_identifying_inputs(feed, samples)), feed, want, got)
            self._given += 1

    def _add_sample(self, novelty: Novelty, feed: Feed, want: Feed, got: Feed) -> None:
        if novelty is Novelty.DUPLICATE:
            return
        for evidence in self.evidence:
            evidence.add(feed, want, got, distinct_samples=1 if novelty is Novelty.NEW else 0)

    def _can_add_as_batch(self, call: Call, arrays: list[Array]) -> bool:
        are_mostly_distinct = 2 * self.distinct_samples > self._given
        if call.samples == 1 or self._given < _SAMPLES_BEFORE_BATCHING or not are_mostly_distinct:
            return False
        if any(task.output_filter or task.kind not in _ADDITIVE_KINDS for task in self._tasks):
            return False
        return all(y.shape[:1] == (call.samples,) and is_numeric(y) and np.isfinite(y).all() for y in arrays)

    def _add_batch(self, inputs: Feed, expected: Feed, actual: Feed) -> None:
        is_new = self._duplicates.add_batch(inputs)
        if not is_new.any():
            return
        want = {name: y[is_new] for name, y in expected.items()}
        got = {name: y[is_new] for name, y in actual.items()}
        for evidence in self.evidence:
            evidence.add({}, want, got, distinct_samples=int(is_new.sum()))

    def sample_caveat(self, samples: Samples) -> str:
        """Say why these held-out samples, once added, cannot show a model to be faithful. It is empty if they can."""
        if samples.generated:
            return "the samples are generated. Give real ones with --data"
        if self._duplicates.all_flat:
            return "each sample holds one value throughout. Give real ones, as the model will meet them"
        repeated = self._given - self.distinct_samples
        if repeated > 0 and self.distinct_samples < MIN_SAMPLES_TO_PASS:
            return f"{repeated} of the {self._given} samples compared repeat others, or nearly so. Give varied ones"
        return ""


def _identifying_inputs(inputs: Feed, samples: Samples) -> Feed:
    """Return the inputs that tell one sample from another: no stream state, and no setting that is one integer."""
    states = samples.stream.states if samples.stream else {}
    identifying = {}
    for name, x in inputs.items():
        is_setting = x.ndim == 0 and x.dtype.kind != "f"
        if name not in states and not is_setting:
            identifying[name] = x
    # A token in a stream means little without its context, which is in the state.
    is_token = bool(states) and not any(x.dtype.kind == "f" for x in identifying.values())
    return inputs if is_token or not identifying else identifying
