"""The file beside a plan: an ONNX model of the rewritten float graph, which also holds the integer weights."""

from __future__ import annotations

from dataclasses import fields, replace

import msgspec
import numpy as np
import onnx
from onnx import helper

from oxq import bulk
from oxq.facts.parts import Block
from oxq.graph import Grid, Pin
from oxq.graph.lineage import read_lineage, write_lineage
from oxq.graph.protos import metadata, read_graph, read_type, write_model, write_type
from oxq.graph.spec import Spec, WeightGrid
from oxq.plan import Plan, Weights, place
from oxq.plan_files.formats import Decisions, Provenance
from oxq.targets import Target

NOTES_KEY = "oxq.plan"


class _NodeNotes(msgspec.Struct, omit_defaults=True):
    name: str
    origins: tuple[str, ...]
    bits: int = 8
    is_pin: bool = False
    #: The scale and zero point that its constant operand came with.
    constant_grid: tuple[float, int] | None = None


class _Notes(msgspec.Struct):
    #: By each node's first output.
    nodes: dict[str, _NodeNotes]
    #: For each layer's output, the initializers that hold the fields of its `Weights`.
    weights: dict[str, dict[str, str]]
    pinned_inputs: dict[str, tuple[float, int]]
    lineage: str
    blocks: list[Block]


def write_graph_file(decisions: Decisions) -> onnx.ModelProto:
    plan = decisions.plan
    graph = decisions.plan.graph.copy()
    nodes = graph.nodes
    model = write_model(graph, nodes)
    tensors = [name for node in nodes for name in node.outputs if name in graph.types]
    model.graph.value_info.extend(helper.make_value_info(name, write_type(graph.types[name])) for name in tensors)
    lineage = write_lineage({name: graph.lineage[name] for name in tensors if name in graph.lineage})
    notes = _Notes({}, {}, {n: (g.scale, g.zero_point) for n, g in graph.pins.items()}, lineage, decisions.blocks)
    for node in nodes:
        given = node.spec.weights
        grid = (float(given.scales[0]), int(given.zero_points[0])) if given and given.scales.size == 1 else None
        notes.nodes[_key(node.outputs)] = _NodeNotes(node.name, node.origins, node.spec.bits, bool(node.pin), grid)
    for output, weights in plan.weights.items():
        arrays = {f.name: value for f in fields(weights) if (value := getattr(weights, f.name)) is not None}
        notes.weights[output] = {key: graph.fresh(f"{output}/{key}") for key in arrays}
        model.graph.initializer.extend(bulk.from_array(arrays[k], n) for k, n in notes.weights[output].items())
    model.metadata_props.add(key=NOTES_KEY, value=msgspec.json.encode(notes).decode())
    return model


def read_graph_file(model: onnx.ModelProto, provenance: Provenance, target: Target) -> Decisions:
    """Read the graph and its weights. The plan's JSON has yet to give it its ways, grids and kernels."""
    notes = msgspec.json.decode(metadata(model, NOTES_KEY) or "", type=_Notes)
    graph = read_graph(model)
    graph.types |= {value.name: read_type(value.type) for value in model.graph.value_info}
    graph.pins = {name: Grid(*grid) for name, grid in notes.pinned_inputs.items()}
    graph.lineage = read_lineage(notes.lineage)
    weights = {
        output: Weights(**{key: graph.constants.pop(name) for key, name in names.items()})
        for output, names in notes.weights.items()
    }
    for node in graph.nodes:
        note = notes.nodes[_key(node.outputs)]
        spec = Spec(bits=note.bits)
        if note.constant_grid:
            scale, zero_point = note.constant_grid
            spec = replace(spec, weights=WeightGrid(np.array([scale], np.float32), np.array([zero_point]), False))
        attrs = {**node.attrs, "pin": Pin()} if note.is_pin else node.attrs
        graph.update(node, name=note.name, origins=note.origins, attrs=attrs, spec=spec)
    return Decisions(Plan(place(graph), {}, weights, target, calibrated=False), provenance, notes.blocks)


def _key(outputs: tuple[str, ...]) -> str:
    return next(filter(None, outputs))
