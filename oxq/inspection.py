"""`oxq.inspect`: what oxq sees in a model, with no data."""

from __future__ import annotations

import onnx

from oxq.graph.protos import fed_inputs, read_type
from oxq.load.feeds import describe
from oxq.load.model import ModelLike, float_graph, load_model
from oxq.lower import lower
from oxq.normalize import normalize
from oxq.patterns import match
from oxq.plan import place
from oxq.report import findings
from oxq.report.facts import Inspection, NearMiss
from oxq.runtime import Session, optimized
from oxq.verify.fusion import unfused
from oxq.verify.kernels import count_kernels


def inspect(model: ModelLike) -> Inspection:
    """For a float model: the matched blocks, the near misses, and what would stay float.

    For a quantized one: the kernels that onnxruntime really runs, and why the rest is not fused.
    """
    source = load_model(model)
    inputs, outputs = _described(fed_inputs(source.proto)), _described(list(source.proto.graph.output))
    if source.is_quantized:
        kernels = count_kernels(optimized(source.proto, source.name))
        return Inspection(
            quantized=True,
            inputs=inputs,
            outputs=outputs,
            float_nodes=unfused(source.proto, source.name),
            kernels=kernels,
            warnings=list(findings.saturation_warnings(kernels)),
        )
    graph = float_graph(source)
    Session(source.proto, source.name, level="none")
    graph = normalize(graph)
    blocks = findings.blocks(match(graph))
    placement = place(lower(graph, {})[0])
    return Inspection(
        quantized=False,
        inputs=inputs,
        outputs=outputs,
        patterns=findings.pattern_counts(blocks),
        blocks=blocks,
        near_misses=[NearMiss(miss.pattern, miss.node.label, miss.reason) for miss in placement.matches.misses],
        float_nodes=findings.float_nodes(placement),
    )


def _described(values: list[onnx.ValueInfoProto]) -> dict[str, str]:
    return {value.name: describe(read_type(value.type)) for value in values}
