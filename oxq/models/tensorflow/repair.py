"""Mend what tf2onnx leaves unconverted, and make its output the same every time."""

from __future__ import annotations

import re
from collections.abc import Mapping
from itertools import count
from typing import Any

import numpy as np
import onnx
from onnx import helper, numpy_helper

from oxq.graph.protos import all_graphs, read_graph
from oxq.ops.qdq import DQ, Q

# tf2onnx numbers the names that it makes up from one counter per process, in the order of a set.
_SERIAL = re.compile(r"__\d+")


def convert_fake_quant(model: onnx.ModelProto) -> None:
    """It gives up, in silence, on a narrow range, a minimum above zero, or fewer than 8 bits."""
    constants = {tensor.name: tensor for tensor in model.graph.initializer}
    nodes = []
    for node in model.graph.node:
        attrs = {attribute.name: helper.get_attribute_value(attribute) for attribute in node.attribute}
        is_fake = node.op_type in ("FakeQuantWithMinMaxVars", "FakeQuantWithMinMaxArgs")
        if not is_fake or attrs.get("num_bits", 8) > 8 or not set(node.input[1:]) <= constants.keys():
            nodes.append(node)
            continue
        bounds = [numpy_helper.to_array(constants[name]).item() for name in node.input[1:]]
        low, high = bounds or (attrs.get("min", -6), attrs.get("max", 6))
        # TensorFlow moves the range until zero is one of its codes.
        first, last = attrs.get("narrow_range", 0), 2 ** attrs.get("num_bits", 8) - 1
        scale = np.float32(high - low) / np.float32(last - first)
        zero = np.clip(np.floor(first - np.float32(low) / scale + 0.5), first, last)
        values = {"low": (first - zero) * scale, "high": (last - zero) * scale, "scale": scale}
        arrays = {key: np.array(value, np.float32) for key, value in values.items()} | {
            "zero": np.array(zero, np.uint8)
        }
        name = {key: f"{node.name}/{key}" for key in (*arrays, "clip", "codes")}
        model.graph.initializer.extend(numpy_helper.from_array(array, name[key]) for key, array in arrays.items())
        grid = [name["scale"], name["zero"]]
        nodes += [
            helper.make_node("Clip", [node.input[0], name["low"], name["high"]], [name["clip"]], name["clip"]),
            helper.make_node("QuantizeLinear", [name["clip"], *grid], [name["codes"]], name["codes"]),
            helper.make_node("DequantizeLinear", [name["codes"], *grid], node.output, node.name),
        ]
    _replace_nodes(model, nodes)


def convert_erfc(model: onnx.ModelProto) -> None:
    """TensorFlow writes Gelu with it."""
    nodes = []
    for node in model.graph.node:
        if node.op_type == "Erfc":
            one, erf = f"{node.name}/one", f"{node.name}/Erf"
            model.graph.initializer.append(numpy_helper.from_array(np.ones((), np.float32), one))
            nodes.append(helper.make_node("Erf", node.input, [erf], erf))
            node = helper.make_node("Sub", [one, erf], node.output, node.name)
        nodes.append(node)
    _replace_nodes(model, nodes)


def canonical_names(model: onnx.ModelProto) -> None:
    """Order the nodes by the graph's structure, and number constants and made-up names in that order."""
    top = model.graph
    _share_equal_constants(top)
    writers = {name: node for node in top.node for name in node.output}
    stored = [node for node in top.node if node.op_type == "Constant"]
    _replace_nodes(model, [*stored, *(writers[next(filter(None, node.outputs))] for node in read_graph(model).nodes)])
    graphs = list(all_graphs(top))
    # Of equal constants and conversions it keeps any one, so their names mean nothing.
    anonymous = {tensor.name: "const" for graph in graphs for tensor in graph.initializer}
    for node in (node for node in top.node if node.op_type in (Q, DQ)):
        node.name, anonymous[node.output[0]] = node.output[0], node.op_type
    kept = {value.name for value in (*top.input, *top.output)}
    serials = count(1)
    names: dict[str, str] = {}
    for name in (name for graph in graphs for node in graph.node for name in (*node.input, node.name, *node.output)):
        if name in names or name in kept:
            continue
        if name in anonymous:
            names[name] = f"{anonymous[name]}__{next(serials)}"
        else:
            stem, port = re.fullmatch(r"(.*?)(:\d+)?", name, re.DOTALL).groups("")  # type: ignore[union-attr]
            renamed = names.get(stem) or (f"{_SERIAL.sub('', stem)}__{next(serials)}" if _SERIAL.search(stem) else stem)
            names[name] = renamed + port
    used = sorted(
        (t for t in top.initializer if t.name in names or t.name in kept), key=lambda t: names.get(t.name, t.name)
    )
    del top.initializer[:], top.value_info[:]
    top.initializer.extend(used)
    rename(model, names)
    for node in (node for graph in graphs for node in graph.node if not node.domain):
        node.ClearField("domain")
    top.name, top.doc_string = "tf2onnx", ""
    free = [dim for value in (*top.input, *top.output) for dim in value.type.tensor_type.shape.dim if dim.dim_param]
    order = list(dict.fromkeys(dim.dim_param for dim in free))
    for dim in free:
        dim.dim_param = f"unk__{order.index(dim.dim_param)}"
    # It lists its opsets in the order of a set too.
    model.opset_import.sort(key=lambda entry: entry.domain)


def _share_equal_constants(graph: onnx.GraphProto) -> None:
    """It shares only some of them, and not the same ones each time."""
    first: dict[object, str] = {}
    arrays = ((tensor.name, numpy_helper.to_array(tensor)) for tensor in graph.initializer)
    twins = {name: first.setdefault((x.dtype, x.shape, x.tobytes()), name) for name, x in arrays}
    for node in graph.node:
        node.input[:] = [twins.get(name, name) for name in node.input]


def rename(model: onnx.ModelProto, names: Mapping[str, str]) -> None:
    for graph in all_graphs(model.graph):
        named: list[Any] = [*graph.input, *graph.output, *graph.value_info, *graph.initializer, *graph.node]
        for item in named:
            item.name = names.get(item.name, item.name)
        for node in graph.node:
            node.input[:], node.output[:] = (
                [names.get(name, name) for name in side] for side in (node.input, node.output)
            )


def _replace_nodes(model: onnx.ModelProto, nodes: list[onnx.NodeProto]) -> None:
    del model.graph.node[:]
    model.graph.node.extend(nodes)
