"""From a model and its samples to everything that is decided about it."""

from __future__ import annotations

from dataclasses import replace

import numpy as np

from oxq.commands.recognition import Recognised, recognise
from oxq.commands.setup import Setup
from oxq.config import STEPS, deciding_options, steps_of, uses_16_bits, uses_library
from oxq.data.pixels import pixels_of
from oxq.data.streams import matched_states
from oxq.emit.export import Exporter
from oxq.errors import OxqError
from oxq.graph import Graph
from oxq.graph.integer_io import Coding
from oxq.graph.ways import SMOOTHED_DYNAMIC
from oxq.kernels import with_fused_ops
from oxq.measure.tasks.outputs import finite
from oxq.models.decoder import decoder_of
from oxq.models.optional_inputs import defaults_in
from oxq.plan import listing
from oxq.plan.constraints.groupwise import with_groupwise_weights
from oxq.plan.constraints.idle import idle_overrides
from oxq.plan.constraints.states import with_states_constrained
from oxq.plan.constraints.tokens import with_a_scale_for_each_token
from oxq.plan_files import Decisions
from oxq.plan_files.formats import Provenance
from oxq.progress import announce
from oxq.rewrites.integer_inputs import with_integer_inputs
from oxq.search import Outcome, search
from oxq.search.evaluator import Evaluator
from oxq.search.exactness import faulty_rewrites
from oxq.search.refit import refit
from oxq.stages import Candidate
from oxq.stages.library_gain import library_speedup
from oxq.targets import has_groupwise_weights
from oxq.targets.importing import groupwise_bits, imported


def decide(setup: Setup, earlier: Decisions | None = None) -> tuple[Decisions, Outcome]:
    """Decide everything about a model. With `earlier` decisions, about one of its structure, nothing is searched."""
    config = setup.config
    samples = setup.samples
    announce("Normalizing")
    graph = imported(setup.source, config)
    defaults = defaults_in(graph, setup.source.proto)
    calls = samples.calibration.mapped(lambda feed: defaults | feed)
    # A quantized model's float form differs from it by design.
    faulty = (
        frozenset[str]()
        if setup.source.is_quantized
        else faulty_rewrites(graph, setup.judge.reference, calls, setup.target)
    )
    codings: dict[str, Coding] = {}
    if config.io != "float":
        graph, codings = with_integer_inputs(graph, samples.calibration, pixels_of(config))
    export = Exporter(setup.source.proto, config.io, codings, _float_outputs(setup))
    evaluator = Evaluator(setup.judge, export, setup.target)
    evaluator.make_room(samples.calibration[0])
    recognised = recognise(setup.source, graph, config, lambda: evaluator.inside(samples.calibration, graph)[0], faulty)
    if earlier and (lacking := set(earlier.provenance.options.get("patterns", ())) - set(recognised.patterns)):
        raise OxqError(
            f"The plan was made with the patterns {sorted(lacking)}. Give them to --refit too, with --plugin."
        )
    graph = _with_states(recognised.graph, setup)
    outcome = Outcome()
    # A refit gives a layer only a way that its plan has.
    if not earlier or any(way.smoothed for way in earlier.plan.placement.ways.values()):
        graph = _with_ways_for_tokens(graph, setup)
    if earlier:
        candidate = refit(graph, earlier, samples.calibration, evaluator, faulty)
    else:
        candidate, outcome = search(graph, samples, evaluator, config, setup.watch.feed, faulty)
        if setup.target.takes_library and not uses_library(config) and not uses_16_bits(config):
            gain = library_speedup(graph, candidate.calibration.job, candidate.plan)
            outcome = replace(outcome, library_speedup=gain)
    warnings = (*idle_overrides(recognised.asked, candidate.plan.placement), *outcome.warnings)
    provenance = _provenance(setup, recognised, candidate, export, faulty)
    plan = with_fused_ops(candidate.plan) if uses_library(config) else candidate.plan
    return Decisions(plan, provenance, listing.blocks(recognised.survey), warnings), outcome


def exporter_of(setup: Setup, decisions: Decisions) -> Exporter:
    provenance = decisions.provenance
    float_outputs = tuple(provenance.options.get("float_outputs", ()))
    return Exporter(setup.source.proto, setup.config.io, provenance.input_codings, float_outputs)


def _float_outputs(setup: Setup) -> tuple[str, ...]:
    """List the outputs that stay float in spite of an integer `io`, because one scale would ruin them."""
    mixed = [task for task in setup.judge.tasks if task.mixes_scales and setup.config.io != "float"]
    return tuple(name for task in mixed for name in task.outputs)


def _with_ways_for_tokens(graph: Graph, setup: Setup) -> Graph:
    """Take the products off fixed scales if the model is a decoder, or group-wise weights were asked for."""
    is_generated = setup.samples.calibration.generated
    if bits := groupwise_bits(setup.source, setup.config):
        return with_groupwise_weights(graph, bits, weights_alone=is_generated)
    if decoder_of(setup.source) and SMOOTHED_DYNAMIC in setup.target.ways and not has_groupwise_weights(setup.target):
        has_gains = not is_generated and "rounding" in steps_of(setup.config, generated=False)
        return with_a_scale_for_each_token(graph, has_gains=has_gains)
    return graph


def _with_states(graph: Graph, setup: Setup) -> Graph:
    """Constrain what a stream carries. Samples may bring their own states, and the model still be run as a stream."""
    source = setup.source
    samples = setup.samples.calibration
    if setup.target.form.whole_graph or source.is_quantized or samples.decoder:
        return graph
    if samples.stream:
        return with_states_constrained(graph, samples.stream.states, samples, setup.target)
    states = matched_states(source, list(source.inputs))
    has_other_ends = len(states) < min(len(source.inputs), len(source.outputs))
    return with_states_constrained(graph, states, (), setup.target) if has_other_ends else graph


def _provenance(
    setup: Setup, recognised: Recognised, candidate: Candidate, export: Exporter, faulty: frozenset[str]
) -> Provenance:
    options = deciding_options(setup.config)
    example = setup.samples.calibration[0]
    if recognised.patterns:
        options["patterns"] = recognised.patterns
    if faulty:
        options["without_rewrites"] = sorted(faulty)
    if candidate.calibration.untraced:
        options["untraced"] = candidate.calibration.untraced
    if export.float_outputs:
        options["float_outputs"] = list(export.float_outputs)
    floats = [x for x in example.values() if x.dtype.kind == "f" and x.size]
    extremes = [float(f(finite(x))) for x in floats for f in (np.min, np.max)]
    return Provenance(
        options=options,
        steps=[step for step in STEPS if step in candidate.steps],
        rewrites=dict(candidate.rewrites),
        from_generated_data=setup.samples.calibration.generated and candidate.plan.calibrated,
        input_shapes={name: [size or 1 for size in value.shape] for name, value in example.items()},
        input_range=(min(extremes), max(extremes)) if len(set(extremes)) > 1 else None,
        input_codings=dict(export.inputs),
    )
