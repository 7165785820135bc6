"""`oxq.quantize`: load, normalize, direct, search for a plan, emit, verify, report.

The steps from `lower` to `fit` run inside `search.steps`, once for each candidate.
"""

from __future__ import annotations

import json
from typing import Any

import numpy as np

from oxq.assemble import assemble_report
from oxq.config import STEPS, ConfigLike, configure, deciding_options
from oxq.direct import direct
from oxq.emit.export import Exporter
from oxq.errors import BudgetError
from oxq.graph.integer_io import Coding
from oxq.job import Job, prepare
from oxq.load.data import DataLike
from oxq.load.model import ModelLike, load_model
from oxq.load.opset import float_graph
from oxq.load.pixels import pixels_of
from oxq.normalize import normalize
from oxq.normalize.pixels import with_integer_inputs
from oxq.progress import announce
from oxq.report import findings
from oxq.report.facts import BudgetOutcome, Tuning
from oxq.result import Result
from oxq.saved import Decided, read_plan
from oxq.saved.formats import Made
from oxq.search import search
from oxq.search.judge import Judge
from oxq.verify.proof import Prover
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

    `model` is the path of an ONNX or TensorFlow model, a `ModelProto`, which is left unchanged, or a Keras model.
    `data` is a file or a folder of samples, an array whose first axis counts them, or any iterable of arrays or feed
    dicts; without it, inputs are generated. `eval_data` gives separate samples for the fidelity figure. `config` is
    a `Config` or a TOML file, and any of its fields can be given as a keyword.

    Raises `OxqError` for bad input, and its subclass `BudgetError` if only an all-float model meets the budget.
    """
    config = configure(config, options, "quantize")
    announce("Loading")
    source = load_model(model, config)
    saved = read_plan(config.plan, source, config) if config.plan else None
    job = prepare(source, data, eval_data, saved.config if saved else config)
    decided, budget, tuning = (saved.decided, None, None) if saved else _decide(job)

    announce("Verifying")
    export = Exporter(job.source.proto, job.config.io, decided.made.input_codings)
    quantized = export(decided.plan, {"oxq.version": __version__, "oxq.options": json.dumps(decided.made.options)})
    prover = Prover(
        job.source.proto, job.reference, job.target, job.samples.report, job.feed, job.batch, config.threads
    )
    report = assemble_report(job, decided, export, quantized, prover, budget, tuning)
    result = Result(quantized, report, decided, source, (*job.files, *(saved.files if saved else ())))
    if budget and not budget.met:
        missed = "; ".join(budget.shortfalls)
        raise BudgetError(f"Only an all-float model meets the budget. At best, {missed}. Loosen the budget.", result)
    return result


def _decide(job: Job) -> tuple[Decided, BudgetOutcome | None, Tuning | None]:
    config, samples = job.config, job.samples
    announce("Normalizing")
    graph = float_graph(job.source, config)
    ops = {node.name: node.op for node in graph.nodes}
    codings: dict[str, Coding] = {}
    if config.io != "float":
        graph, codings = with_integer_inputs(graph, samples.fit, pixels_of(config))
    judge = Judge(job.reference, Exporter(job.source.proto, config.io, codings), job.target)
    directed = direct(normalize(graph), ops, config, lambda: judge.inside(samples.fit, graph)[0])

    draft, budget, tuning = search(directed.graph, samples, judge, config, job.feed)
    example = samples.fit[0]
    extremes = [float(f(x)) for x in example.values() if x.dtype.kind == "f" for f in (np.min, np.max)]
    made = Made(
        options=deciding_options(config) | ({"patterns": directed.patterns} if directed.patterns else {}),
        steps=[step for step in STEPS if step in draft.steps],
        rewrites=dict(draft.rewrites),
        from_generated_data=samples.fit.generated and draft.plan.calibrated,
        input_shapes={name: list(value.shape) for name, value in example.items()},
        input_range=(min(extremes), max(extremes)) if len(set(extremes)) > 1 else None,
        input_codings=codings,
    )
    return Decided(draft.plan, made, findings.blocks(directed.survey)), budget, tuning
