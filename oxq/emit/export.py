"""The finished file: the written graph, with the original's interface and metadata."""

from __future__ import annotations

from collections.abc import Container, Mapping
from dataclasses import dataclass, field

import numpy as np
import onnx

from oxq.emit import write
from oxq.emit.any_rank import drop_reshapes
from oxq.emit.interface import make_interface_integer
from oxq.emit.kernels import write_kernels_on_codes, write_kernels_on_floats
from oxq.emit.writer import Writer
from oxq.fused import DOMAIN
from oxq.graph import Builder, Graph, integer_io, lineage
from oxq.graph.integer_io import Coding, write_codings
from oxq.graph.protos import fed_inputs, write_model
from oxq.kernels.functions import attach
from oxq.ops import CLAMPS, self_gate
from oxq.ops.qdq import DQ, Q, grid_of, quantizer_of
from oxq.plan import Plan
from oxq.plan.placement import LEAST_SHARED
from oxq.targets import Target

# The newest that every supported onnxruntime loads.
_NEWEST_IR = 11


@dataclass(frozen=True)
class Exporter:
    original: onnx.ModelProto
    io: str = "float"
    #: With integer `io`: what the pinned inputs' uint8 codes stand for.
    inputs: Mapping[str, Coding] = field(default_factory=dict)
    float_outputs: tuple[str, ...] = ()

    def __call__(self, plan: Plan, stamp: Mapping[str, str] | None = None) -> onnx.ModelProto:
        """Write a plan's model. With a `stamp` of metadata it is the final one, and also records its lineage."""
        writer = write(plan)
        drop_reshapes(writer)
        calls = write_kernels_on_floats(writer)
        codings = {} if self.io == "float" else make_interface_integer(writer, self.io, self.inputs, self.float_outputs)
        lineages = {} if stamp is None else _lineages(writer, codings)
        calls += write_kernels_on_codes(writer)
        model = _compact(writer.graph, plan.target)
        attach(model, calls)
        _copy_description(self.original, model)
        for value in (*model.graph.input, *model.graph.output):
            if value.name in codings:
                value.type.tensor_type.elem_type = onnx.helper.np_dtype_to_tensor_dtype(np.dtype(self.io))
        added = {integer_io.METADATA_KEY: write_codings(codings)} if codings else {}
        if stamp is not None:
            added |= {**stamp, lineage.METADATA_KEY: lineage.write_lineage(lineages)}
        model.metadata_props.extend(entry for entry in self.original.metadata_props if entry.key not in added)
        model.metadata_props.extend(onnx.StringStringEntryProto(key=key, value=value) for key, value in added.items())
        return model


def _lineages(writer: Writer, coded_ends: Container[str]) -> dict[str, lineage.Lineage]:
    """Give each tensor's lineage, by the name of its values, or of its codes where the model has only those."""
    plan = writer.plan
    found = {}
    written = {name for node in writer.graph.nodes for name in node.outputs}
    swishes = filter(None, (self_gate(plan.graph, node) for node in plan.graph.nodes))
    inner = {node.output for gated in swishes for node in gated.nodes[:-1]}
    for node in plan.graph.nodes:
        for name in node.outputs:
            known = plan.graph.lineage.get(name)
            codes = writer.coded.get(name, "")
            if not known or not plan.graph.is_float(name) or name in inner or plan.graph.sole_reader(name, *CLAMPS):
                continue
            if name in written and name not in coded_ends:
                found[name] = known
            elif codes in written and grid_of(writer.graph, quantizer_of(writer.graph, codes)) == plan.grids[name]:
                found[codes] = known
    called = [node.output for node in writer.graph.nodes if node.op.startswith(f"{DOMAIN}:")]
    return found | {name: writer.graph.lineage[name] for name in called if name in writer.graph.lineage}


def _compact(graph: Graph, target: Target) -> onnx.ModelProto:
    """Write the graph with equal constants stored once. Each node says which of the user's nodes it stands for."""
    if not target.form.whole_graph:  # QNN reads codes that two DQs share with the scale of the first.
        _share_constants(graph)
    if not target.form.plain_qdq:  # Other runtimes want a constant right behind each DQ.
        _share_weights(graph)
    nodes = graph.nodes
    model = write_model(graph, nodes)
    for node, proto in zip(nodes, model.graph.node, strict=True):
        if len(node.origins) > 1 and "Linear" not in node.op:
            proto.doc_string = "\n".join(node.origins)
    return model


def _share_constants(graph: Graph) -> None:
    first: dict[object, str] = {}
    # Each tensor keeps a scale of its own, so that one can be edited without changing others.
    scales = {node.inputs[1] for node in graph.nodes if node.op == Q}
    for name in dict.fromkeys(name for node in graph.nodes for name in node.inputs if name not in scales):
        # onnxruntime's `x64quantprecision` option fails on int8 constants that two layers share.
        value = graph.constants.get(name)
        if value is not None and value.dtype.kind in "fuib" and value.dtype != np.int8 and not graph.is_exposed(name):
            twin = first.setdefault((value.dtype, value.shape, value.tobytes()), name)
            graph.redirect(name, twin, graph.readers(name) if twin != name else ())


def _share_weights(graph: Graph) -> None:
    """Store equal weights once. Each further layer reads a Reshape, which onnxruntime folds into a copy of its own."""
    last: dict[object, str] = {}
    for node in graph.nodes:
        value = graph.constants.get(node.input(0))
        if value is None or value.dtype != np.int8 or value.size < LEAST_SHARED or node.op not in (DQ, "Cast"):
            continue
        key = value.shape, value.tobytes()
        last[key] = Builder(graph, node).op("Reshape", last[key], value.shape) if key in last else node.inputs[0]
        graph.redirect(node.inputs[0], last[key], [node])


def _copy_description(original: onnx.ModelProto, model: onnx.ModelProto) -> None:
    model.ir_version = max(model.ir_version, min(original.ir_version, _NEWEST_IR))
    for name in ("producer_name", "producer_version", "domain", "model_version", "doc_string"):
        if original.HasField(name):
            setattr(model, name, getattr(original, name))
    graph = model.graph
    graph.name = original.graph.name or graph.name
    graph.doc_string = original.graph.doc_string
    graph.metadata_props.extend(original.graph.metadata_props)
    taken = {value.name for value in (*graph.input, *fed_inputs(original))}
    del graph.input[:], graph.output[:]
    graph.input.extend(value for value in original.graph.input if value.name in taken)
    graph.initializer.extend(tensor for tensor in original.graph.initializer if tensor.name in taken)  # Their defaults.
    graph.output.extend(original.graph.output)
