"""`oxq.quantize`. The stages from `lower` to `fit` are in `oxq.stages`, and run once for each candidate."""

from __future__ import annotations

import json
from typing import Any

import numpy as np

from oxq.commands.loading import open_model
from oxq.commands.recognition import MarkedGraph, recognise
from oxq.commands.result import BudgetError, Result
from oxq.commands.setup import Setup, prepare
from oxq.commands.summary import assemble_report
from oxq.config import STEPS, ConfigLike, configure, deciding_options
from oxq.data.pixels import pixels_of
from oxq.data.reader import DataLike
from oxq.emit.export import Exporter
from oxq.facts.parts import BudgetOutcome, Tuning
from oxq.graph.integer_io import Coding
from oxq.measure.proof import Prover
from oxq.models.front_end import float_graph
from oxq.models.source import ModelLike
from oxq.plan import listing
from oxq.plan.files import Decisions, read_plan
from oxq.plan.files.formats import Provenance
from oxq.progress import announce
from oxq.rewrites.integer_inputs import with_integer_inputs
from oxq.search import search
from oxq.search.evaluator import Evaluator
from oxq.stages import Candidate
from oxq.version import __version__


def quantize(
    model: ModelLike,
    data: DataLike | None = None,
    *,
    eval_data: DataLike | None = None,
    config: ConfigLike | None = None,
    **options: Any,
) -> Result:
    """Quantize a model to int8, and prove the result.

    `model` is the path of an ONNX or TensorFlow model, a Keras model, or a `ModelProto` or `gs.Graph`,
    which is left unchanged.
    `data` is a file or a folder of samples, an array whose first axis counts them, or any iterable of arrays or feed
    dicts; without it, inputs are generated. `eval_data` gives separate samples for the fidelity figure. `config` is
    a `Config` or a TOML file, and any of its fields can be given as a keyword.

    Raises `OxqError` for bad input, and its subclass `BudgetError` if only an all-float model meets the budget.
    """
    config = configure(config, options, "quantize")
    source = open_model(model, config)
    saved = read_plan(config.plan, source, config) if config.plan else None
    setup = prepare(source, data, eval_data, saved.config if saved else config)
    decisions, budget, tuning = (saved.decisions, None, None) if saved else _decide(setup)

    announce("Verifying")
    export = Exporter(setup.source.proto, setup.config.io, decisions.provenance.input_codings)
    quantized = export(
        decisions.plan, {"oxq.version": __version__, "oxq.options": json.dumps(decisions.provenance.options)}
    )
    prover = Prover(
        setup.source.proto, setup.reference, setup.target, setup.samples.report, setup.feed, setup.batch, config.threads
    )
    report = assemble_report(setup, decisions, export, quantized, prover, budget, tuning)
    result = Result(quantized, report, decisions, source, (*setup.files, *(saved.files if saved else ())))
    if budget and not budget.met:
        missed = "; ".join(budget.shortfalls)
        raise BudgetError(f"Only an all-float model meets the budget. At best, {missed}. Loosen the budget.", result)
    return result


def _decide(setup: Setup) -> tuple[Decisions, BudgetOutcome | None, Tuning | None]:
    config, samples = setup.config, setup.samples
    announce("Normalizing")
    graph = float_graph(setup.source, config)
    codings: dict[str, Coding] = {}
    if config.io != "float":
        graph, codings = with_integer_inputs(graph, samples.fit, pixels_of(config))
    evaluator = Evaluator(setup.reference, Exporter(setup.source.proto, config.io, codings), setup.target)
    marked = recognise(setup.source, graph, config, lambda: evaluator.inside(samples.fit, graph)[0])

    candidate, budget, tuning = search(marked.graph, samples, evaluator, config, setup.feed)
    provenance = _provenance(setup, marked, candidate, codings)
    return Decisions(candidate.plan, provenance, listing.blocks(marked.survey)), budget, tuning


def _provenance(setup: Setup, marked: MarkedGraph, candidate: Candidate, codings: dict[str, Coding]) -> Provenance:
    options, example = deciding_options(setup.config), setup.samples.fit[0]
    if marked.patterns:
        options["patterns"] = marked.patterns
    extremes = [float(f(x)) for x in example.values() if x.dtype.kind == "f" for f in (np.min, np.max)]
    return Provenance(
        options=options,
        steps=[step for step in STEPS if step in candidate.steps],
        rewrites=dict(candidate.start.rewrites),
        from_generated_data=setup.samples.fit.generated and candidate.plan.calibrated,
        input_shapes={name: list(value.shape) for name, value in example.items()},
        input_range=(min(extremes), max(extremes)) if len(set(extremes)) > 1 else None,
        input_codings=codings,
    )
