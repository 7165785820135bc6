"""`oxq.inspect`: what oxq sees in a model, with no data."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import replace
from functools import cache
from typing import Any

import onnx

from oxq.commands.loading import open_model
from oxq.commands.recognition import recognise
from oxq.commands.scope import command_scope
from oxq.config import Config, ConfigLike, configure
from oxq.data.feeds import describe
from oxq.data.generated import generate_samples
from oxq.data.samples import Samples
from oxq.facts.parts import NearMiss
from oxq.graph.protos import fed_inputs, read_type
from oxq.measure.checks.conversion import check_conversion
from oxq.measure.timing import Stopwatch, timing_feed
from oxq.measure.verdict import limits
from oxq.measure.verdict.with_library import has_fused_ops, timed_with_library
from oxq.models.runnable import reference_of
from oxq.models.source import ModelLike, Source
from oxq.plan import listing, place
from oxq.plan.constraints.idle import idle_overrides
from oxq.report.documents import Inspection
from oxq.rewrites.suiting import suited
from oxq.targets import target_of
from oxq.targets.importing import imported

_TIMING_SECONDS = 0.15


def inspect(model: ModelLike, *, config: ConfigLike | None = None, **options: Any) -> Inspection:
    """For a float model: the matched blocks, the near misses, and what would stay float.

    For a quantized one: the kernels that the target's runtime really runs, and why the rest is not fused.
    """
    config = configure(config, options, "inspect")
    with command_scope(config):
        return _inspected(open_model(model, config), config)


def _inspected(source: Source, config: Config) -> Inspection:
    reference = reference_of(source)

    @cache
    def made_up() -> Samples:
        return generate_samples(source, config, anything=True, count=2)

    is_quantized = source.is_quantized or has_fused_ops(source.proto)
    ends = Inspection(
        quantized=is_quantized,
        inputs=_described(fed_inputs(source.proto)),
        outputs=_described(list(source.proto.graph.output)),
        float_nodes=[],
        notices=check_conversion(source, reference, made_up()) if source.original else [],
    )
    if is_quantized:
        return _with_fused_ops(_of_quantized(ends, source, config), source, made_up)
    recognised = recognise(source, imported(source, config), config, lambda: made_up()[0])
    placement = place(suited(recognised.graph, target_of(config), {}))
    # Lowering settles some misses of layers, such as a ConvTranspose's.
    still_float = {node.name for node in placement.reasons}
    misses = [
        miss for miss in recognised.survey.misses if miss.node.op != "ConvTranspose" or miss.node.name in still_float
    ]
    blocks = listing.blocks(recognised.survey)
    return replace(
        ends,
        warnings=idle_overrides(recognised.asked, placement),
        patterns=listing.pattern_counts(blocks),
        blocks=blocks,
        near_misses=[NearMiss(miss.pattern, miss.node.label, miss.reason) for miss in misses],
        float_nodes=listing.float_nodes(placement, target_of(config)),
    )


def _of_quantized(ends: Inspection, source: Source, config: Config) -> Inspection:
    runtime = target_of(config).runtime
    float_nodes = runtime.float_nodes(source.proto, source.name)
    census = runtime.census(source.proto, source.name)
    notices = [] if runtime.runs_here else [f"Checked against {runtime.name}'s documented rules, and not run on it."]
    warnings = [*census.faults, *limits.saturation_warnings(census.kernels)]
    return replace(
        ends, kernels=census.kernels, float_nodes=float_nodes, warnings=warnings, notices=ends.notices + notices
    )


def _with_fused_ops(found: Inspection, source: Source, made_up: Callable[[], Samples]) -> Inspection:
    if not has_fused_ops(source.proto):
        return found
    watch = Stopwatch(*timing_feed(made_up()[0], source.inputs, None), 1, _TIMING_SECONDS)
    fused, warnings = timed_with_library(source.proto, source.name, watch)
    return replace(found, fused=fused, warnings=found.warnings + warnings)


def _described(values: list[onnx.ValueInfoProto]) -> dict[str, str]:
    return {value.name: describe(read_type(value.type)) for value in values}
