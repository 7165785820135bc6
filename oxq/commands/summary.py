"""Prove the model that `quantize` made, and gather what was decided and measured into its report."""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from dataclasses import replace

import onnx

from oxq import bulk
from oxq.commands.advice import with_layers
from oxq.commands.deciding import exporter_of
from oxq.commands.next_step import mend_for, next_step
from oxq.commands.setup import Setup
from oxq.commands.twins import Twins
from oxq.config import replays, uses_library
from oxq.emit.export import Exporter
from oxq.facts.parts import BudgetOutcome, FloatNode, FusedRun, SampleUse, Size, Speed
from oxq.fit.ways import nearest_weights
from oxq.graph.integer_io import read_codings
from oxq.graph.protos import all_graphs
from oxq.graph.ways import BY_CALL
from oxq.measure.checks.on_target import TargetCheck, TargetChecker
from oxq.measure.verdict import limits
from oxq.measure.verdict.continuations import same_continuations
from oxq.measure.verdict.gathering import Twin
from oxq.measure.verdict.judge import Judgement
from oxq.measure.verdict.labels import LabelScorer
from oxq.measure.verdict.with_library import judge_with_library
from oxq.models.optional_inputs import listed_initializers
from oxq.models.runnable import Executable, Loader
from oxq.models.source import Source
from oxq.ops import WEIGHT_OPS
from oxq.plan import Plan, listing
from oxq.plan.derived import has_cpu_kernel
from oxq.plan_files import Decisions
from oxq.progress import announce
from oxq.report.documents import Report
from oxq.search import Outcome
from oxq.targets import TARGETS

# The speed that the cost model must expect of the library. A smaller gain lies within its error.
_WORTH_THE_LIBRARY = 1.15


def assemble_report(setup: Setup, decisions: Decisions, model: onnx.ModelProto, outcome: Outcome) -> Report:
    announce("Verifying")
    plan = decisions.plan
    samples = setup.samples
    config = setup.config
    checker = TargetChecker(setup.source, setup.judge.reference, setup.target, samples.test, setup.watch)
    proof = checker.check(model)
    twins = Twins(setup, decisions)
    stock = _judged(setup, decisions, outcome.budget, proof.loaded, twins.loaded(checker.load))

    def judged_with(load: Loader) -> Judgement:
        return _judged(setup, decisions, outcome.budget, load(model), twins.loaded(load))

    ways = judge_with_library(model, setup.source.proto, stock, judged_with, setup.watch, setup.target.arithmetic)
    judgement = ways.judgement
    mend = mend_for(config, judgement, outcome.frontier)
    use = SampleUse(
        generated=samples.calibration.generated,
        input_ranges=dict(samples.calibration.ranges),
        calibrated=plan.calibrated,
        given=samples.calibration.given,
        fit=samples.calibration.size,
        choose=samples.validation.size if samples.can_validate else 0,
        report=samples.test.size,
        report_source=samples.test_source,
        states=dict(samples.calibration.stream.states) if samples.calibration.stream else {},
        fitted_weights=_has_fitted_weights(setup, decisions),
        cross_fitted=judgement.twin_samples,
    )
    report = Report(
        **limits.verdict_of(judgement),
        labels=judgement.labels,
        target=setup.config.target,
        opset=plan.graph.opset,
        patterns=listing.pattern_counts(decisions.blocks),
        blocks=decisions.blocks,
        rewrites=decisions.provenance.rewrites,
        steps=decisions.provenance.steps,
        float_nodes=[*_wide_layers(plan), *listing.float_nodes(plan.placement, plan.target)],
        samples=use,
        sqnr_db=judgement.sqnr_db,
        outputs=judgement.outputs,
        kernels=proof.kernels,
        size=Size(setup.source.size, bulk.size_of(model)),
        proof=proof.basis,
        speed=proof.speed,
        token_speed=proof.token_speed,
        replies=same_continuations(setup.judge.reference, proof.loaded, samples.test),
        fused=ways.fused,
        io=read_codings(model),
        budget=_replayed_budget(setup, judgement, model) if config.plan else outcome.budget,
        tuning=outcome.tuning,
        frontier=list(outcome.frontier),
        next_step=next_step(
            judgement,
            mend,
            generated=samples.test.generated,
            uses_library=bool(ways.fused),
            speed=ways.fused.speed if ways.fused else _deployed(proof, None),
        ),
        warnings=[
            *_warnings(setup, decisions, proof, judgement, use, mend, ways.fused),
            *ways.warnings,
            *_size_warnings(setup.source, model),
        ],
        notices=[
            *setup.notices,
            *outcome.notices,
            *_lstm_notices(plan),
            *_import_notices(setup),
            *_optional_notices(setup.source, model),
            *_fusing_notices(setup, plan, model, outcome),
            *_weight_notices(plan, exporter_of(setup, decisions), model, checker),
        ],
    )
    if not config.layers:
        return report
    quantized = Source(model, "the int8 model", 0)
    return with_layers(report, setup, quantized, samples.test, setup.target)


def _has_fitted_weights(setup: Setup, decisions: Decisions) -> bool:
    return not replays(setup.config) and bool({"rounding", "bias-correction"} & set(decisions.provenance.steps))


def _judged(
    setup: Setup, decisions: Decisions, budget: BudgetOutcome | None, model: Executable, twins: Iterable[Twin]
) -> Judgement:
    scorer = None if setup.labels is None else LabelScorer(setup.labels, setup.judge.judged_tasks)
    is_shaped = decisions.plan.calibrated or _has_fitted_weights(setup, decisions)
    if not is_shaped and setup.samples.test_source == "in-sample":
        return setup.judge.judge(model, setup.samples.test, scorer=scorer)  # No sample shaped it.
    caveat = ""
    if budget and budget.used_report_samples:
        caveat = "the budget was searched on these samples too. Give new ones to oxq diff"
    return setup.judge.judge_held_out(model, setup.samples, caveat, scorer, twins)


def _replayed_budget(setup: Setup, judgement: Judgement, model: onnx.ModelProto) -> BudgetOutcome | None:
    config = setup.config
    checked = False
    missed = []
    if limits.has_fidelity_limits(config) and not setup.samples.test.generated:
        checked = True
        missed = limits.fidelity_shortfalls(judgement.outputs, config)
    if config.metric:
        checked = True
        missed += limits.metric_shortfalls(config, limits.metric_score(config, setup.source.proto), model)
    return BudgetOutcome(not missed, [], missed) if checked else None


def _wide_layers(plan: Plan) -> list[FloatNode]:
    graph = plan.graph
    placement = plan.placement
    layers = [node for node in graph.nodes if node in placement.static and node.op in WEIGHT_OPS]
    wide = [node for node in layers if not has_cpu_kernel(graph, placement, node, plan.grids, plan.target)]
    reason = "onnxruntime has no CPU kernel for it at this width, so it computes in float on rounded values"
    return [] if plan.target.form.plain_qdq else [FloatNode(node.label, node.op, reason) for node in wide]


def _warnings(
    setup: Setup,
    decisions: Decisions,
    proof: TargetCheck,
    judgement: Judgement,
    use: SampleUse,
    mend: str,
    fused: FusedRun | None,
) -> Iterator[str]:
    config = setup.config
    plan = decisions.plan
    yield from _generated_warnings(use, decisions.provenance.from_generated_data)
    if not plan.graph.kernels and not any(way.has_integer_weights for way in plan.placement.ways.values()):
        yield "Nothing in this model could be quantized, so the result is " + (
            "as it was." if setup.source.is_quantized else "still float."
        )
    planned = plan.placement.integer_layers - len(_wide_layers(plan))
    if proof.kernels.integer < min(planned, proof.kernels.total):
        yield f"Only {proof.kernels.integer} of {planned} planned layers run in integers. `oxq inspect` says why."
    yield from decisions.warnings
    yield from proof.warnings
    yield from limits.verdict_warnings(judgement.outputs, mend)
    yield from limits.label_warnings(judgement.labels)
    if config.plan and limits.has_fidelity_limits(config) and setup.samples.test.generated:
        yield "The limits were not checked, since there are no real samples. Give some with --data."
    for name in decisions.provenance.options.get("without_rewrites", ()):
        yield f"The rewrite {name} would have changed this model's results, so it was left out. Please report it."
    if fault := decisions.provenance.options.get("untraced"):
        yield f"No gains or float layers were chosen, since tracing what matters failed. Please report it: {fault}"
    for name in decisions.provenance.options.get("float_outputs", ()):
        yield f"Output {name!r} stays float: one scale would erase the smaller of its parts."
    is_tunable = plan.target.is_timed_on_host and not config.tune and not setup.source.is_quantized
    advice = "--tune keeps in float whatever is faster so." if is_tunable else ""
    speed = _deployed(proof, fused)
    advice = "That is without the library of fused ops." if uses_library(config) and speed is proof.speed else advice
    yield from limits.speed_warnings(speed, advice, "the original" if setup.source.is_quantized else "float")
    if not proof.warnings:
        yield from limits.saturation_warnings(proof.kernels)


def _deployed(proof: TargetCheck, fused: FusedRun | None) -> Speed | None:
    """Blocks are written for the library, and a decoder spends its time on single tokens."""
    return fused.speed if fused and fused.blocks else proof.token_speed or proof.speed


def _size_warnings(source: Source, model: onnx.ModelProto) -> Iterator[str]:
    if (size := bulk.size_of(model)) > source.size:
        stored = sum(tensor.ByteSize() for graph in all_graphs(model.graph) for tensor in graph.initializer)
        stored += size - model.ByteSize()
        yield (
            f"The result is {size / source.size:.2f}× the size of its source. Nodes, their names and metadata take "
            f"{(size - stored) / 1e3:.1f} kB of it, and weights and scales {stored / 1e3:.1f} kB."
        )


def _generated_warnings(use: SampleUse, from_generated: bool) -> Iterator[str]:
    if not from_generated:
        return
    bases = {"given": "", "inferred": " (inferred from the model)", "assumed": " (assumed: see --input-range)"}
    spans = dict.fromkeys(f"from {r.low:.4g} to {r.high:.4g}{bases[r.basis]}" for r in use.input_ranges.values())
    source = f"generated data {', '.join(spans)}".strip()
    yield f"The scales come from {source}. Give real samples with --data before you rely on this model."


def _import_notices(setup: Setup) -> Iterator[str]:
    """Which options could not have their usual effect."""
    config = setup.config
    ends = (*setup.source.inputs.values(), *setup.source.outputs.values())
    if replays(config) and not setup.samples.test.generated:
        yield "These samples are taken as new. If the plan was made from them, the figures are optimistic."
    if config.io != "float" and any(kind.dtype in ("uint8", "int8") and kind.dtype != config.io for kind in ends):
        yield f"--io turns floats into {config.io}. Inputs and outputs that are integers already keep their types."
    reshapes = any(o.range_method or o.per_tensor_weights or o.precision == "16-bit" for o in config.overrides)
    if setup.source.is_quantized and (reshapes or config.activation_bits == 16):
        yield "The model's own scales and weights are kept. Widths and methods apply only where it has none."
    if setup.source.is_quantized and setup.target.form.pair_safe and setup.target.form.plain_qdq:
        yield "The model's own weights are kept. If they use the full range, they can saturate on x86 without VNNI."


def _lstm_notices(plan: Plan) -> Iterator[str]:
    if BY_CALL in plan.placement.ways.values():
        yield "An integer LSTM has one scale for each call, so a sample's result depends a little on its batch."


def _optional_notices(source: Source, model: onnx.ModelProto) -> Iterator[str]:
    listed, kept = ([tensor.name for tensor in listed_initializers(each)] for each in (source.proto, model))
    if kept:
        yield f"{len(kept)} inputs stay optional, such as {kept[0]!r}. Fidelity is for the values that they had here."
    if fixed := [name for name in listed if name not in kept]:
        yield f"{len(fixed)} inputs had stored values, such as {fixed[0]!r}. They are constants now, and cannot be fed."


def _fusing_notices(setup: Setup, plan: Plan, model: onnx.ModelProto, outcome: Outcome) -> Iterator[str]:
    config = setup.config
    if config.fused_blocks and not plan.graph.kernels:
        yield "--fused-blocks made no block: this model has none that would be faster than onnxruntime's own kernels."
    elif config.fused_ops and not model.functions:
        yield "--fused-ops changed nothing: no activation, gate or Resize here is a kernel between 8-bit tensors."
    if (gain := outcome.library_speedup or 1) >= _WORTH_THE_LIBRARY:
        yield f"With oxq's library, --fused-blocks should make this model about {gain:.1f}× as fast as it is now."


def _weight_notices(plan: Plan, export: Exporter, model: onnx.ModelProto, checker: TargetChecker) -> Iterator[str]:
    """What it costs to keep imported weights exact."""
    unsigned = {name: weights.zero_points for name, weights in plan.weights.items() if weights.zero_points is not None}
    unsigned = {name: points for name, points in unsigned.items() if points.ndim == 1}  # Group-wise ones are oxq's own.
    if any(len(set(points.tolist())) > 1 for points in unsigned.values()):
        yield "Some weights keep a zero point per channel, which older versions of onnxruntime do not run."
    if not unsigned or plan.target != TARGETS["cpu"]:
        return
    as_given = nearest_weights(plan.placement, TARGETS["vnni"], {})
    if changed := {name: as_given[name] for name in unsigned if as_given[name].zero_points is None}:
        other = export(replace(plan, weights={**plan.weights, **changed}))
        cost = checker.watch.speed(*checker.timed(model, other)).speedup
        yield (
            f"The weights of {len(changed)} of the layers could saturate without VNNI, so they are stored as uint8, "
            f"with the same values. That takes {cost:.2f}× the time on this CPU. --target vnni keeps them as int8."
        )
