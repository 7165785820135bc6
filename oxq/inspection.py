"""`oxq.inspect`: what oxq sees in a model, with no data."""

from __future__ import annotations

from dataclasses import replace
from functools import cache
from typing import Any

import onnx

from oxq.config import Config, ConfigLike, configure
from oxq.direct import direct
from oxq.graph.protos import fed_inputs, read_type
from oxq.load.feeds import describe
from oxq.load.generated import generate_samples
from oxq.load.model import ModelLike, Source, load_model
from oxq.load.opset import float_graph
from oxq.load.samples import Samples
from oxq.lower import lower
from oxq.normalize import normalize
from oxq.plan import place
from oxq.report import findings
from oxq.report.facts import Inspection, NearMiss
from oxq.runtime import optimized
from oxq.targets import TARGETS
from oxq.verify import openvino
from oxq.verify.conversion import check_conversion
from oxq.verify.fusion import unfused
from oxq.verify.kernels import count_kernels
from oxq.verify.rules import CHECKED_RUNTIMES, broken_rules, marked_kernels, qdq_graph, unmarked_layers
from oxq.verify.runnable import reference_of


def inspect(model: ModelLike, *, config: ConfigLike | None = None, **options: Any) -> Inspection:
    """For a float model: the matched blocks, the near misses, and what would stay float.

    For a quantized one: the kernels that the target's runtime really runs, and why the rest is not fused.
    """
    config = configure(config, options, "inspect")
    source = load_model(model, config)
    reference = reference_of(source)

    @cache
    def made_up() -> Samples:
        return generate_samples(source, config, anything=True, count=2)

    ends = Inspection(
        quantized=source.is_quantized,
        inputs=_described(fed_inputs(source.proto)),
        outputs=_described(list(source.proto.graph.output)),
        float_nodes=[],
        notices=check_conversion(source, reference, made_up()) if source.original else [],
    )
    if source.is_quantized:
        return _of_quantized(ends, source, config)
    graph = float_graph(source, config)
    directed = direct(normalize(graph), {node.name: node.op for node in graph.nodes}, config, lambda: made_up()[0])
    placement = place(lower(directed.graph, {})[0] if TARGETS[config.target].on_cpu_kernels else directed.graph)
    # Lowering settles some misses, such as a ConvTranspose's.
    settled = {miss.node.name for miss in directed.survey.misses if miss.pattern == "conv-transpose"}
    settled -= {node.name for node in placement.reasons}
    misses = [miss for miss in directed.survey.misses if miss.node.name not in settled]
    blocks = findings.blocks(directed.survey)
    return replace(
        ends,
        patterns=findings.pattern_counts(blocks),
        blocks=blocks,
        near_misses=[NearMiss(miss.pattern, miss.node.label, miss.reason) for miss in misses],
        float_nodes=findings.float_nodes(placement),
    )


def _of_quantized(ends: Inspection, source: Source, config: Config) -> Inspection:
    runtime = TARGETS[config.target].runtime
    if runtime in CHECKED_RUNTIMES:
        graph = qdq_graph(source.proto)
        faults = [f"For {runtime}: {fault}." for fault in broken_rules(graph, runtime)]
        notice = f"Checked against {runtime}'s documented rules, and not run on it."
        found = replace(ends, kernels=marked_kernels(graph), float_nodes=unmarked_layers(graph))
        return replace(found, warnings=faults, notices=[*ends.notices, notice])
    if runtime == "OpenVINO":
        compiled = openvino.Compiled(source.proto, source.name, 1)
        return replace(ends, kernels=compiled.kernels, float_nodes=compiled.float_layers)
    kernels = count_kernels(optimized(source.proto, source.name))
    warnings = list(findings.saturation_warnings(kernels))
    return replace(ends, float_nodes=unfused(source.proto, source.name), kernels=kernels, warnings=warnings)


def _described(values: list[onnx.ValueInfoProto]) -> dict[str, str]:
    return {value.name: describe(read_type(value.type)) for value in values}
