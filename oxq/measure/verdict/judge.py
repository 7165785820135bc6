"""Run two models on samples, and judge how much of the first the second keeps."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace

import numpy as np

from oxq.config import Config
from oxq.data.samples import Samples
from oxq.data.split import LEAST_TO_SPLIT, Split
from oxq.facts.parts import LabelScore, OutputFidelity
from oxq.graph import Array
from oxq.measure.sqnr import Comparison, decibels
from oxq.measure.tasks import Task
from oxq.measure.tasks.classes import Classes
from oxq.measure.tasks.embedding import neighbours_kept
from oxq.measure.tasks.outputs import paired_outputs
from oxq.measure.tasks.postprocess import Postprocess
from oxq.measure.tasks.recognition import Shipped, shipped_of, tasks_of
from oxq.measure.tasks.values import Values
from oxq.measure.verdict.evidence import Evidence
from oxq.measure.verdict.gathering import Gatherer, Twin
from oxq.measure.verdict.intervals import Estimate
from oxq.measure.verdict.labels import LabelScorer
from oxq.measure.verdict.perplexity import TokenScorer
from oxq.measure.verdict.ruling import DEGRADED, FAITHFUL, UNPROVEN, Ruling, finding, meets_bounds, rule, severity
from oxq.models.runnable import Executable, Runnable
from oxq.models.source import Source
from oxq.progress import track

# A constant output is kept if its SQNR is over this.
_KEPT_CONSTANT_DB = 60

#: In percent.
_LEAST_AGREEMENT = 90


@dataclass(frozen=True)
class Judgement:
    """The figures and the verdict of each output of a model."""

    #: Of all outputs together.
    sqnr_db: float
    outputs: list[OutputFidelity]
    labels: LabelScore | None
    #: Whether all estimates are good enough, which more samples might then prove.
    meets_bounds: bool
    #: How many further samples judged twins of the model.
    twin_samples: int
    #: On how many samples the first task lost nothing at all.
    unchanged_samples: int

    @property
    def is_bad(self) -> bool:
        """Whether the model is degraded, or keeps too few decisions, however few samples show that."""
        agreements = [output.agreement for output in self.outputs if output.agreement is not None]
        return self.worst.verdict == DEGRADED or min(agreements, default=100) < _LEAST_AGREEMENT

    @property
    def worst(self) -> OutputFidelity:
        """The output with the worst verdict, and among those the one that keeps the fewest decisions."""

        def badness(output: OutputFidelity) -> tuple[int, float]:
            agreement = math.inf if output.agreement is None else output.agreement
            return severity(output.verdict), -agreement

        return max((output for output in self.outputs if output.verdict), key=badness)


@dataclass(frozen=True)
class Judge:
    """Judges quantized models against one float model, by its tasks."""

    reference: Executable
    #: Of the model's own outputs. Searches compare models by these.
    tasks: Sequence[Task]
    #: If the user gave a post-processing, verdicts and limits go by its results.
    shipped: Shipped | None = None

    @classmethod
    def of(
        cls,
        source: Source,
        reference: Executable,
        samples: Samples,
        config: Config,
        labels: Array | None,
        notice: Callable[[str], None],
    ) -> Judge:
        """Make the judge for a model, once its tasks are settled on some of the samples."""
        tasks = tasks_of(source, reference, samples, config, labels, notice)
        return cls(reference, tasks, shipped_of(reference, samples, config, labels, notice))

    @property
    def judged_tasks(self) -> Sequence[Task]:
        """The tasks that get a verdict."""
        return self.shipped.tasks if self.shipped else self.tasks

    @property
    def postprocess(self) -> Postprocess | None:
        """What turns the model's outputs into those that are judged."""
        return self.shipped.postprocess if self.shipped else None

    def judge(
        self,
        model: Executable,
        samples: Samples,
        *,
        fitted: Samples | None = None,
        rare: Samples | None = None,
        margins: bool = False,
        caveat: str = "",
        scorer: LabelScorer | None = None,
        twins: Iterable[Twin] = (),
    ) -> Judgement:
        """Compare a model with the reference on `samples`, and give each output its verdict.

        `fitted` are the samples that shaped the model. Their duplicates are no evidence, but with `margins`, float's
        margins on them are. `rare` samples count only for the classes and tails. `caveat` is any reason that the caller
        knows why these samples cannot show a model to be faithful. `scorer` compares both models with labels. While
        the verdict is open only for want of samples, one of the `twins` after another adds its own.
        """
        gatherer = Gatherer(self.reference, self.judged_tasks, self.postprocess)
        if fitted:
            gatherer.add_fitted(fitted, with_margins=margins)
        if rare:
            gatherer.add_rare(model, rare)

        comparison = Comparison()
        token_scorer = TokenScorer(samples.decoder) if samples.decoder and not self.shipped else None
        results = paired_outputs(self.reference, model, samples, self.postprocess)
        for call, expected, actual in track(results, "Comparing", len(samples)):
            comparison.add(expected, actual)
            if scorer:
                scorer.add(expected, actual, call.indices)
            if token_scorer:
                token_scorer.add(call.read(), expected, actual)
            gatherer.add_held_out(samples, call, expected, actual)

        caveat = gatherer.sample_caveat(samples) or caveat
        held_out = gatherer.distinct_samples
        rulings = _rulings(comparison.outputs, gatherer, samples, caveat)
        waiting = iter(twins)
        while _want_samples(rulings, gatherer.evidence) and (twin := next(waiting, None)):
            gatherer.add_twin(twin)
            rulings = _rulings(comparison.outputs, gatherer, samples, caveat)

        outputs = _with_verdicts(comparison.outputs, gatherer, rulings, _run_length(gatherer, samples))
        if token_scorer and samples.decoder:
            logits = samples.decoder.logits
            outputs[logits] = token_scorer.with_figures(outputs[logits])
        for follower, scores in _labels_that_follow_scores(gatherer.evidence):
            outputs[follower] = _with_verdict_of(outputs[follower], outputs[scores])
        return Judgement(
            sqnr_db=comparison.sqnr_db,
            outputs=list(outputs.values()),
            labels=scorer.score if scorer else None,
            meets_bounds=all(map(meets_bounds, gatherer.evidence)),
            twin_samples=gatherer.distinct_samples - held_out,
            unchanged_samples=gatherer.evidence[0].lost_by_sample.count(0),
        )

    def judge_validation(self, model: Executable, samples: Split) -> Judgement:
        """Judge a candidate without the test samples, which must stay unseen if they are to vouch for it."""
        if not samples.can_validate:
            return self.judge(model, samples.validation)
        return self.judge_held_out(
            model, Split(samples.calibration, samples.calibration, samples.validation, "held-out")
        )

    def judge_held_out(
        self,
        model: Executable,
        samples: Split,
        caveat: str = "",
        scorer: LabelScorer | None = None,
        twins: Iterable[Twin] = (),
    ) -> Judgement:
        """Judge a model on the test samples of the split that shaped it, as `quantize` reports it."""
        if samples.test_source == "in-sample":
            caveat = (
                f"the samples that shaped the model cannot also judge it. Give {LEAST_TO_SPLIT} or more, or --eval-data"
            )
            return self.judge(model, samples.test, caveat=caveat, scorer=scorer)
        # Rounded probabilities do not show how far their margins moved.
        has_integer_io = isinstance(model, Runnable) and bool(model.codings)
        margins = samples.test_source == "held-out" and not samples.test.stream and not has_integer_io
        return self.judge(
            model,
            samples.test,
            fitted=samples.used,
            rare=samples.rare,
            margins=margins,
            caveat=caveat,
            scorer=scorer,
            twins=twins,
        )


def _run_length(gatherer: Gatherer, samples: Samples) -> int:
    """Neighbouring frames of a stream rise and fall together. A cube root is usual for a block bootstrap."""
    return max(round(float(gatherer.distinct_samples ** (1 / 3))), 1) if samples.stream else 1


def _rulings(figures: Sequence[OutputFidelity], gatherer: Gatherer, samples: Samples, caveat: str) -> list[Ruling]:
    """Rule on each task."""
    outputs = {output.name: output for output in figures}
    any_task_varies = any(evidence.varies for evidence in gatherer.evidence)
    rulings = []
    for evidence in gatherer.evidence:
        ruling = rule(evidence, _run_length(gatherer, samples), caveat)
        if samples.generated and ruling.verdict == DEGRADED:
            ruling = Ruling(UNPROVEN, f"{caveat}. So far it looks poor: {ruling.reason}")
        elif not caveat and any_task_varies and _is_a_kept_constant(evidence, outputs):
            ruling = Ruling(FAITHFUL)  # Such as a detector's anchors, which must not leave its boxes unproven.
        rulings.append(ruling)
    return rulings


def _want_samples(rulings: Sequence[Ruling], all_evidence: list[Evidence]) -> bool:
    """Return whether more samples could make every task faithful, and some need them."""
    followers = dict(_labels_that_follow_scores(all_evidence))
    own = [
        each for each, evidence in zip(rulings, all_evidence, strict=True) if evidence.task.outputs[0] not in followers
    ]
    unsettled = [ruling for ruling in own if ruling.verdict != FAITHFUL]
    return bool(unsettled) and all(ruling.wants_samples for ruling in unsettled)


def _with_verdicts(
    figures: Sequence[OutputFidelity], gatherer: Gatherer, rulings: Sequence[Ruling], run_length: int
) -> dict[str, OutputFidelity]:
    """Return all outputs by name, with the verdicts of those that have a task."""
    outputs = {output.name: output for output in figures}
    for evidence, ruling in zip(gatherer.evidence, rulings, strict=True):
        estimates = evidence.estimates(run_length)
        for name in evidence.task.outputs:
            outputs[name] = _with_findings(outputs[name], evidence, estimates, ruling)
    return outputs


def _is_a_kept_constant(evidence: Evidence, outputs: Mapping[str, OutputFidelity]) -> bool:
    is_constant = evidence.has_values and not evidence.varies
    return is_constant and all(outputs[name].sqnr_db > _KEPT_CONSTANT_DB for name in evidence.task.outputs)


def _with_findings(
    output: OutputFidelity, evidence: Evidence, estimates: list[Estimate | None], ruling: Ruling
) -> OutputFidelity:
    """Fill in an output's task, its verdict, and the figures that the verdict rests on."""
    task = evidence.task
    headline = estimates[0]
    output = replace(
        output,
        task=task.kind,
        reading=task.reading,
        verdict=ruling.verdict,
        reason=ruling.reason,
        finding=finding(task.criteria[0], headline) if headline else "",
        parts=_sqnr_by_part(task, estimates),
        least_cosine=evidence.least_cosine,
        distinct_samples=evidence.samples,
    )
    if headline and task.makes_decisions:
        output = replace(
            output,
            agreement=_percent_kept(headline.value),
            agreement_interval=(_percent_kept(headline.high), _percent_kept(headline.low)),
            agreement_basis="margins" if evidence.uses_margins else "counted",
        )
    if evidence.want_vectors:
        kept = neighbours_kept(np.array(evidence.want_vectors), np.array(evidence.got_vectors))
        output = replace(output, neighbours_kept=kept)
    if isinstance(task, Values) and task.peak:
        output = replace(output, psnr_db=decibels(task.peak**2, output.rmse**2))
    if evidence.is_classifier:
        output = replace(output, classes_seen=evidence.classes_seen)
    return output


def _percent_kept(lost: float) -> float:
    return 100 * (1 - min(lost, 1))


def _sqnr_by_part(task: Task, estimates: list[Estimate | None]) -> dict[str, float]:
    parts = {}
    for criterion, estimate in zip(task.criteria, estimates, strict=True):
        if estimate and criterion.unit == "power" and not criterion.is_guardrail:
            parts[criterion.subject] = decibels(1, estimate.value)
    return parts


def _labels_that_follow_scores(all_evidence: list[Evidence]) -> Iterator[tuple[str, str]]:
    """Yield each output of labels that flipped exactly where an output of scores did, with that output.

    The scores' margins then speak for the labels too.
    """
    with_margins = {evidence.task.outputs[0]: evidence for evidence in all_evidence if evidence.uses_margins}
    for labels in all_evidence:
        if not isinstance(labels.task, Classes) or not labels.task.score_output:
            continue
        scores = with_margins.get(labels.task.score_output)
        if scores and scores.lost_by_sample == labels.lost_by_sample:
            yield labels.task.outputs[0], labels.task.score_output


def _with_verdict_of(output: OutputFidelity, other: OutputFidelity) -> OutputFidelity:
    return replace(
        output,
        verdict=other.verdict,
        reason=other.reason,
        agreement=other.agreement,
        agreement_interval=other.agreement_interval,
        agreement_basis=other.agreement_basis,
    )
