"""Prove the model that `quantize` made, and gather what was decided and measured into its report."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import replace

import onnx

from oxq.commands.setup import Setup
from oxq.emit.export import Exporter
from oxq.facts.parts import BudgetOutcome, FloatNode, SampleUse, Size, Tuning
from oxq.fit.rounding import nearest_weights
from oxq.graph.integer_io import read_codings
from oxq.measure import limits
from oxq.measure.proof import Proof, Prover
from oxq.models.source import Source
from oxq.ops import WEIGHT_OPS
from oxq.plan import Plan, listing
from oxq.plan.derived import is_on_kernels
from oxq.plan.files import Decisions
from oxq.report.documents import Report
from oxq.targets import TARGETS


def assemble_report(
    setup: Setup,
    decisions: Decisions,
    export: Exporter,
    model: onnx.ModelProto,
    prover: Prover,
    budget: BudgetOutcome | None,
    tuning: Tuning | None,
) -> Report:
    plan, samples, proof = decisions.plan, setup.samples, prover.prove(model)
    use = SampleUse(
        generated=samples.fit.generated,
        input_ranges=dict(samples.fit.ranges),
        calibrated=plan.calibrated,
        given=samples.fit.given,
        fit=samples.fit.size,
        choose=samples.choose.size * samples.can_choose,
        report=samples.report.size,
        report_source=samples.report_source,
    )
    report = Report(
        target=setup.config.target,
        opset=plan.graph.opset,
        patterns=listing.pattern_counts(decisions.blocks),
        blocks=decisions.blocks,
        rewrites=decisions.provenance.rewrites,
        steps=decisions.provenance.steps,
        float_nodes=[*_wide_layers(plan), *listing.float_nodes(plan.placement)],
        samples=use,
        sqnr_db=proof.fidelity.sqnr_db,
        outputs=proof.fidelity.outputs,
        kernels=proof.kernels,
        size=Size(setup.source.size, model.ByteSize()),
        proof=proof.basis,
        speed=proof.speed,
        io=read_codings(model),
        budget=budget,
        tuning=tuning,
        warnings=list(_warnings(setup, decisions, proof, use)),
        notices=[*setup.notices, *_import_notices(setup), *_weight_notices(plan, export, model, prover)],
    )
    if not setup.config.layers:
        return report
    from oxq.measure.layers import trace  # It brings Pillow, which a plain run should not wait for.

    layers, notices = trace(
        setup.source, Source(model, "the int8 model", 0), samples.report, setup.feed, setup.target.arithmetic
    )
    return replace(report, layers=layers, notices=[*report.notices, *notices])


def _wide_layers(plan: Plan) -> list[FloatNode]:
    graph, placement = plan.graph, plan.placement
    layers = [node for node in graph.nodes if node in placement.integer and node.op in WEIGHT_OPS]
    wide = [node for node in layers if not is_on_kernels(graph, placement, node, plan.grids, plan.target)]
    reason = "onnxruntime has no CPU kernel for it at this width, so it computes in float on rounded values"
    return [FloatNode(node.label, node.op, reason) for node in wide] if plan.target.on_cpu_kernels else []


def _warnings(setup: Setup, decisions: Decisions, proof: Proof, use: SampleUse) -> Iterator[str]:
    config, plan = setup.config, decisions.plan
    yield from _generated_warnings(use, decisions.provenance.from_generated_data, setup.samples.report.generated)
    if not plan.placement.integer and not plan.placement.stored:
        yield "Nothing in this model could be quantized, so the result is " + (
            "as it was." if setup.source.is_quantized else "still float."
        )
    planned = plan.placement.integer_layers - len(_wide_layers(plan))
    if proof.kernels.integer < min(planned, proof.kernels.total):
        yield f"Only {proof.kernels.integer} of {planned} planned layers run in integers. `oxq inspect` says why."
    yield from proof.warnings
    advice = (
        "Leave out --fast." if config.fast else "More samples may help, and --min-sqnr keeps the worst blocks in float."
    )
    # Scales that were fitted to real data say nothing of themselves on made-up inputs.
    if not (config.plan and setup.samples.report.generated):
        yield from limits.fidelity_warnings(proof.fidelity.outputs, advice * (plan.calibrated and not use.generated))
    tunable = plan.target.on_cpu_kernels and not config.tune and not setup.source.is_quantized
    yield from limits.speed_warnings(
        proof.speed,
        "--tune keeps in float whatever is faster so." * tunable,
        "the original" if setup.source.is_quantized else "float",
    )
    if not proof.warnings:
        yield from limits.saturation_warnings(proof.kernels)


def _generated_warnings(use: SampleUse, from_generated: bool, measured: bool) -> Iterator[str]:
    if not from_generated and not measured:
        return
    what = " and ".join(["the scales"] * from_generated + ["the fidelity figure"] * measured).capitalize()
    bases = {"given": "", "inferred": " (inferred from the model)", "assumed": " (assumed: see --input-range)"}
    spans = ", ".join(
        dict.fromkeys(f"from {r.low:.4g} to {r.high:.4g}{bases[r.basis]}" for r in use.input_ranges.values())
    )
    advice = " before you rely on this model" * from_generated
    yield (
        f"{what} come{'s' * (not from_generated)} from generated data {spans}".strip()
        + f". Give real samples with --data{advice}."
    )


def _import_notices(setup: Setup) -> Iterator[str]:
    """Which options could not have their usual effect."""
    config, ends = setup.config, (*setup.source.inputs.values(), *setup.source.outputs.values())
    if config.io != "float" and any(kind.dtype in ("uint8", "int8") and kind.dtype != config.io for kind in ends):
        yield f"--io turns floats into {config.io}. Inputs and outputs that are integers already keep their types."
    reshapes = any(o.range_method or o.per_tensor_weights or o.precision == "16-bit" for o in config.overrides)
    if setup.source.is_quantized and (reshapes or config.activation_bits == 16):
        yield "The model's own scales and weights are kept. Widths and methods apply only where it has none."
    if setup.source.is_quantized and setup.target.pair_safe and not setup.target.on_cpu_kernels:
        yield "The model's own weights are kept. If they use the full range, they can saturate on x86 without VNNI."


def _weight_notices(plan: Plan, export: Exporter, model: onnx.ModelProto, prover: Prover) -> Iterator[str]:
    """What it costs to keep imported weights exact."""
    unsigned = {name: weights.zero_points for name, weights in plan.weights.items() if weights.zero_points is not None}
    if any(len(set(points.tolist())) > 1 for points in unsigned.values()):
        yield "Some weights keep a zero point per channel, which older versions of onnxruntime do not run."
    if not unsigned or plan.target != TARGETS["cpu"]:
        return
    as_given = nearest_weights(plan.graph, plan.placement, TARGETS["vnni"])
    if changed := {name: as_given[name] for name in unsigned if as_given[name].zero_points is None}:
        other = export(replace(plan, weights={**plan.weights, **changed}))
        cost = prover.speed(prover.timed(model, other)).speedup
        yield (
            f"The weights of {len(changed)} of the layers could saturate without VNNI, so they are stored as uint8, "
            f"with the same values. That takes {cost:.2f}× the time on this CPU. --target vnni keeps them as int8."
        )
