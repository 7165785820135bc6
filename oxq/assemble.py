"""Gather what `quantize` decided and measured into its report."""

from __future__ import annotations

from collections.abc import Iterator

import onnx

from oxq.config import STEPS, Config
from oxq.graph import Graph
from oxq.graph.integer_io import read_codings
from oxq.load.generated import DEFAULT_RANGE
from oxq.load.model import Source
from oxq.load.split import Split
from oxq.patterns import match
from oxq.report import findings
from oxq.report.facts import BudgetOutcome, Report, SampleUse, Size, Tuning
from oxq.search.steps import Draft
from oxq.verify.proof import Proof


def assemble_report(
    source: Source,
    normalized: Graph,
    draft: Draft,
    model: onnx.ModelProto,
    proof: Proof,
    samples: Split,
    config: Config,
    budget: BudgetOutcome | None,
    tuning: Tuning | None,
) -> Report:
    generated = samples.fit.generated
    use = SampleUse(
        generated=generated,
        input_range=(config.input_range or DEFAULT_RANGE) if generated else None,
        given=samples.fit.given,
        fit=samples.fit.size,
        choose=samples.choose.size * samples.can_choose,
        report=samples.report.size,
        report_source=samples.report_source,
    )
    return Report(
        target=config.target,
        opset=draft.plan.graph.opset,
        patterns=findings.pattern_counts(findings.blocks(match(normalized))),
        rewrites=dict(draft.rewrites),
        steps=[step for step in STEPS if step in draft.steps],
        float_nodes=findings.float_nodes(draft.plan.placement),
        samples=use,
        sqnr_db=proof.fidelity.sqnr_db,
        outputs=proof.fidelity.outputs,
        kernels=proof.kernels,
        size=Size(source.size, model.ByteSize()),
        speed=proof.speed,
        io=read_codings(model),
        budget=budget,
        tuning=tuning,
        warnings=list(_warnings(draft, proof, use, config)),
    )


def _warnings(draft: Draft, proof: Proof, use: SampleUse, config: Config) -> Iterator[str]:
    if use.input_range:
        what = "The scales come" if use.report_source == "eval-data" else "The scales and the fidelity figure come"
        low, high = use.input_range
        span = f"from {low:g} to {high:g}" + ("" if config.input_range else " (assumed: see --input-range)")
        yield f"{what} from generated data {span}. Give real samples with --data before you rely on this model."
    placement = draft.plan.placement
    if not placement.integer and not placement.stored:
        yield "Nothing in this model could be quantized, so the result is still float."
    planned = placement.integer_layers
    if proof.kernels.integer < planned:
        yield f"Only {proof.kernels.integer} of {planned} planned layers run in integers. `oxq inspect` says why."
    yield from filter(None, [proof.checker_warning])
    advice = (
        "Leave out --fast." if config.fast else "More samples may help, and --min-sqnr keeps the worst blocks in float."
    )
    yield from findings.fidelity_warnings(proof.fidelity.outputs, advice)
    yield from findings.speed_warnings(
        proof.speed, "" if config.tune else "--tune keeps in float whatever is faster so."
    )
    yield from findings.saturation_warnings(proof.kernels)
