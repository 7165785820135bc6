"""Run two models on samples, and judge how much of the first the second keeps."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace

import numpy as np

from oxq.data.samples import Call, Samples
from oxq.data.split import LEAST_TO_SPLIT, Split
from oxq.facts.parts import LabelScore, OutputFidelity
from oxq.graph import Array, Feed
from oxq.measure.sqnr import Comparison, decibels
from oxq.measure.tasks import Task
from oxq.measure.tasks.classes import Classes
from oxq.measure.tasks.embedding import neighbours_kept
from oxq.measure.tasks.outputs import outputs_of, single_samples, viewed
from oxq.measure.verdict.evidence import Evidence
from oxq.measure.verdict.intervals import Share
from oxq.measure.verdict.labels import LabelScorer
from oxq.measure.verdict.perplexity import TokenScorer
from oxq.measure.verdict.repeats import Repeats
from oxq.measure.verdict.ruling import DEGRADED, FAITHFUL, RANKS, UNPROVEN, Ruling, finding, rule
from oxq.models.runnable import Executable, Runnable
from oxq.progress import track

_MOST_MARGINS = 256
# After this many samples, most of them distinct, a batch may count as one.
_LEAST_ALONE = 2048
_SHARED = ("verdict", "reason", "agreement", "agreement_interval", "agreement_basis")


@dataclass(frozen=True)
class Judgement:
    #: Of all outputs together.
    sqnr_db: float
    outputs: list[OutputFidelity]
    labels: LabelScore | None

    @property
    def worst(self) -> OutputFidelity:
        """Among equal verdicts, the one that keeps the fewest decisions."""
        judged = [output for output in self.outputs if output.verdict]
        return max(judged, key=lambda o: (RANKS.index(o.verdict or ""), -(101 if o.agreement is None else o.agreement)))


@dataclass(frozen=True)
class Judge:
    reference: Executable
    tasks: Sequence[Task]

    def judge(
        self,
        model: Executable,
        samples: Samples,
        *,
        fitted: Samples | None = None,
        rare: Samples | None = None,
        margins: bool = False,
        doubt: str = "",
        scorer: LabelScorer | None = None,
    ) -> Judgement:
        """Repeats of the `fitted` samples are no evidence. With `margins`, a classifier's margins on those count."""
        comparison, repeats, evidence = Comparison(), Repeats(), [Evidence(task) for task in self.tasks]
        if fitted:
            readings = [reading for each in evidence for reading in (each, *each.rivals)]
            self._note_fitted(fitted, repeats, [each for each in readings if margins and each.takes_margins])
        if rare:
            self._note_rare(model, rare, evidence)
        results = zip(samples.calls, outputs_of(self.reference, samples), outputs_of(model, samples), strict=True)
        given, tokens = 0, TokenScorer(samples.decoder) if samples.decoder else None
        for call, expected, actual in track(results, "Comparing", len(samples)):
            comparison.add(expected, actual)
            if scorer:
                scorer.add(expected, actual, call.indices)
            if tokens:
                tokens.add(call.read(), expected, actual)
            inputs = _own_inputs(call, samples)
            if 2 * evidence[0].samples > given >= _LEAST_ALONE and self._adds_up(call, inputs, expected, actual):
                given, new = given + call.samples, repeats.new_rows(inputs)
                for each in evidence if new.any() else ():
                    each.add({}, _rows(expected, new), _rows(actual, new), int(new.sum()))
                continue
            for feed, want, got in single_samples(call, inputs, expected, actual):
                given, weight = given + 1, repeats.weight_of(feed)
                for each in evidence if weight is not None else ():
                    each.add(feed, want, got, weight or 0)
        doubt = _doubt(samples, repeats, evidence[0].samples, given) or doubt
        outputs = {output.name: output for output in comparison.outputs}
        # Neighbouring frames rise and fall together.
        run = round(evidence[0].samples ** (1 / 3)) or 1 if samples.stream else 1
        for each in evidence:
            shares, ruling = each.shares(run), rule(each, run, doubt)
            if samples.generated and ruling.verdict == DEGRADED:
                ruling = Ruling(UNPROVEN, f"{doubt}. So far it looks poor: {ruling.reason}")
            elif not doubt and _is_a_kept_constant(each, evidence, outputs):
                ruling = Ruling(FAITHFUL)
            outputs |= {name: _described(outputs[name], each, shares, ruling) for name in each.task.outputs}
        if tokens and samples.decoder:
            outputs[samples.decoder.logits] = tokens.described(outputs[samples.decoder.logits])
        for labels, scores in _twins(evidence):
            outputs[labels] = replace(outputs[labels], **{key: getattr(outputs[scores], key) for key in _SHARED})
        return Judgement(comparison.sqnr_db, list(outputs.values()), scorer.score if scorer else None)

    def judge_held_out(
        self, model: Executable, samples: Split, doubt: str = "", scorer: LabelScorer | None = None
    ) -> Judgement:
        """As `quantize` reports it."""
        if samples.test_source == "in-sample":
            doubt = (
                f"the samples that shaped the model cannot also judge it. Give {LEAST_TO_SPLIT} or more, or --eval-data"
            )
            return self.judge(model, samples.test, doubt=doubt, scorer=scorer)
        # Rounded probabilities do not show how far their margins moved.
        is_coded = isinstance(model, Runnable) and bool(model.codings)
        margins = samples.test_source == "held-out" and not samples.test.stream and not is_coded
        fitted, rare = samples.used, samples.rare
        return self.judge(model, samples.test, fitted=fitted, rare=rare, margins=margins, doubt=doubt, scorer=scorer)

    def _adds_up(self, call: Call, inputs: Feed, expected: Feed, actual: Feed) -> bool:
        """Whether a batch's losses are the sums of its samples', so that it can be judged at once."""
        arrays = [*inputs.values(), *expected.values(), *actual.values()]
        kinds = ("classes", "values", "embedding")
        if call.samples == 1 or any(task.view or task.kind not in kinds for task in self.tasks):
            return False
        return all(y.shape[:1] == (call.samples,) and y.dtype.kind in "biuf" and np.isfinite(y).all() for y in arrays)

    def _note_fitted(self, fitted: Samples, repeats: Repeats, classifiers: list[Evidence]) -> None:
        wanted = fitted[: _MOST_MARGINS if classifiers else 0]
        results = outputs_of(self.reference, wanted)
        for call in fitted.calls:
            for feed, want in single_samples(call, _own_inputs(call, fitted), next(results, {})):
                for each in classifiers if repeats.weight_of(feed) and want else ():
                    each.add_margins(viewed(each.task, feed, want))
        repeats.end_of_fitted()

    def _note_rare(self, model: Executable, rare: Samples, evidence: list[Evidence]) -> None:
        for call, *outputs in zip(rare.calls, outputs_of(self.reference, rare), outputs_of(model, rare), strict=True):
            for feed, want, got in single_samples(call, call.read(), *outputs):
                for each in evidence:
                    each.add_rare(feed, want, got)


def _rows(outputs: Feed, chosen: Array) -> Feed:
    return {name: y[chosen] for name, y in outputs.items()}


def _twins(evidence: list[Evidence]) -> Iterator[tuple[str, str]]:
    """Labels that flipped exactly where their scores did are known as well as those are."""
    scores = {each.task.outputs[0]: each for each in evidence if each.uses_margins}
    for each in evidence:
        twin = each.task.twin if isinstance(each.task, Classes) else None
        if twin and twin in scores and scores[twin].flips == each.flips:
            yield each.task.outputs[0], twin


def _own_inputs(call: Call, samples: Samples) -> Feed:
    """What tells one sample from another: no state, and no setting that is one whole number."""
    whole, states = call.read(), samples.stream.states if samples.stream else {}
    feed = {name: x for name, x in whole.items() if name not in states and (x.ndim or x.dtype.kind == "f")}
    is_token = bool(states) and not any(x.dtype.kind == "f" for x in feed.values())  # It means much in its context.
    return whole if is_token or not feed else feed


def _doubt(samples: Samples, repeats: Repeats, distinct: int, given: int) -> str:
    if samples.generated:
        return "the samples are generated. Give real ones with --data"
    if not repeats.has_texture:
        return "each sample holds one value throughout. Give real ones, as the model will meet them"
    if distinct < min(given, 8):
        return f"{given - distinct} of the {given} samples compared repeat others, or nearly so. Give varied ones"
    return ""


def _is_a_kept_constant(own: Evidence, evidence: list[Evidence], outputs: Mapping[str, OutputFidelity]) -> bool:
    """Such as a detector's anchors. It must not keep the outputs that matter from being proven."""
    is_constant = own.has_values and not own.varies and any(each.varies for each in evidence)
    return is_constant and all(outputs[name].sqnr_db > 60 for name in own.task.outputs)


def _described(
    output: OutputFidelity, evidence: Evidence, shares: list[Share | None], ruling: Ruling
) -> OutputFidelity:
    task, share = evidence.task, shares[0]
    output = replace(output, task=task.kind, reading=task.reading, verdict=ruling.verdict, reason=ruling.reason)
    parts = {
        criterion.subject: decibels(1, part.value)
        for criterion, part in zip(task.criteria, shares, strict=True)
        if part and criterion.unit == "power" and not criterion.is_guard
    }
    output = replace(output, finding=finding(task.criteria[0], share) if share else "")
    if share and task.criteria[0].unit == "decisions":
        kept, low, high = (100 * (1 - min(lost, 1)) for lost in (share.value, share.high, share.low))
        basis = "margins" if evidence.uses_margins else "counted"
        output = replace(output, agreement=kept, agreement_interval=(low, high), agreement_basis=basis)
    if evidence.vectors:
        output = replace(output, neighbours_kept=neighbours_kept(*map(np.array, zip(*evidence.vectors, strict=True))))
    if evidence.is_classifier:
        output = replace(output, classes_seen=evidence.classes_seen)
    return replace(output, parts=parts, least_cosine=evidence.least_cosine, distinct_samples=evidence.samples)
