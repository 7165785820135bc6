"""`oxq.quantize`: load, normalize, search for a plan, emit, verify, report.

The steps from `lower` to `fit` run inside `search.steps`, once for each candidate.
"""

from __future__ import annotations

from typing import Any

from oxq.assemble import assemble_report
from oxq.config import OPSETS, Config, configure, steps_of
from oxq.emit.export import Exporter
from oxq.errors import BudgetError
from oxq.graph import Graph
from oxq.graph.integer_io import Coding
from oxq.load.data import input_files, quantization_samples
from oxq.load.model import ModelLike, float_graph, load_model
from oxq.load.samples import DataLike
from oxq.normalize import normalize
from oxq.normalize.pixels import with_integer_inputs
from oxq.progress import announce
from oxq.result import Result
from oxq.search.budget import Budget, meet
from oxq.search.judge import Judge
from oxq.search.steps import best_draft
from oxq.search.tune import Finished, tune
from oxq.targets import TARGETS
from oxq.verify.proof import prove
from oxq.verify.runnable import Runnable
from oxq.verify.timing import timing_feed


def quantize(
    model: ModelLike,
    data: DataLike | None = None,
    *,
    eval_data: DataLike | None = None,
    config: Config | None = None,
    **options: Any,
) -> Result:
    """Quantize a float ONNX model to int8, and prove the result on onnxruntime.

    `model` is a path or a `ModelProto`, which is left unchanged. `data` is an `.npy` or `.npz` path, an array whose
    first axis counts samples, or an iterable of arrays or feed dicts; without it, inputs are generated. `eval_data`
    gives separate samples for the fidelity figure. Any field of `Config` can be given as a keyword.

    Raises `OxqError` for bad input, and its subclass `BudgetError` if only an all-float model meets the budget.
    """
    config = configure(config, options)
    announce("Loading")
    source = load_model(model)
    graph = float_graph(source, config.opset, OPSETS[config.io == "int8"])
    reference = Runnable(source.proto, source.name)
    samples = quantization_samples(source, data, eval_data, config)
    feed, batch = timing_feed(samples.fit[0], source.inputs, config.batch)
    reference.run(samples.fit[0])

    announce("Normalizing")
    codings: dict[str, Coding] = {}
    if config.io != "float":
        graph, codings = with_integer_inputs(graph, samples.fit, config.mean, config.std)
    graph = normalize(graph)

    judge = Judge(reference, Exporter(source.proto, config.io, codings), TARGETS[config.target])
    budget = Budget(config, judge, samples)

    def finish(graph: Graph, without: frozenset[str] = frozenset()) -> Finished:
        draft = best_draft(graph, samples, steps_of(config, generated=samples.fit.generated), judge, without)
        return meet(budget, draft) if budget.is_set else (draft, None)

    (draft, outcome), tuning = finish(graph), None
    if config.tune and (outcome is None or outcome.met):
        (draft, outcome), tuning = tune(graph, (draft, outcome), finish, samples, judge, feed, config.threads)

    announce("Verifying")
    quantized = judge.export(draft.plan)
    proof = prove(source.proto, reference, quantized, judge.target, samples.report, feed, batch, config.threads)
    report = assemble_report(source, graph, draft, quantized, proof, samples, config, outcome, tuning)
    result = Result(quantized, report, (*source.files, *input_files(data, eval_data)))
    if outcome and not outcome.met:
        missed = "; ".join(outcome.shortfalls)
        raise BudgetError(f"Only an all-float model meets the budget. At best, {missed}. Loosen the budget.", result)
    return result
