"""Say what tf2onnx left unconverted, and where that is in the user's model."""

from __future__ import annotations

import re
from collections.abc import Iterable, Sequence
from typing import Any

import onnx

from oxq.errors import OxqError
from oxq.graph.protos import all_nodes
from oxq.runtime import Session

# Where tf2onnx puts an op that it has no form for.
_LEFTOVER_DOMAINS = ("", "ai.onnx.converters.tensorflow")
# TensorFlow numbers a scope that is opened a second time.
_NUMBER = re.compile(r"_\d+$")
_MOST_NAMED = 5
_ADVICE = "Replace that part, or take it out of the model and compute it apart."


def check_is_converted(model: onnx.ModelProto, name: str, network: Any) -> None:
    """Refuse a conversion that still has TensorFlow's ops, naming their layers if `network` is a Keras model."""
    if leftovers := _leftovers(model):
        raise OxqError(f"Cannot convert {name}: tf2onnx has no ONNX form for {_listed(leftovers, network)}. {_ADVICE}")


def check_loads(model: onnx.ModelProto, name: str, network: Any) -> None:
    """Refuse a conversion that onnxruntime cannot load, naming the layer of the node that it blames."""
    try:
        Session(model, "the conversion")
    except OxqError as error:
        quoted = set(re.split(r"""["'()]""", str(error)))
        if not (faulty := [node for node in all_nodes(model) if node.name and node.name in quoted]):
            raise OxqError(f"Cannot convert {name}: {error}") from error
        raise OxqError(
            f"Cannot convert {name}: tf2onnx has no form that loads for {_listed(faulty, network)}. {_ADVICE} {error}"
        ) from error


def unloadable_export(model: onnx.ModelProto, name: str, error: OxqError) -> str:
    """Word the message for a file that the user made with tf2onnx, and that onnxruntime cannot load."""
    advice = (
        "Pass oxq the Keras file, or the SavedModel, in its place: oxq converts that itself, "
        "and mends much of what tf2onnx leaves."
    )
    if ops := sorted({node.op_type for node in _leftovers(model)}):
        return f"onnxruntime cannot load {name}, since tf2onnx left TensorFlow's {', '.join(ops)} in it. {advice}"
    return f"tf2onnx wrote {name}, and it does not load. {advice} {error}"


def _leftovers(model: onnx.ModelProto) -> list[onnx.NodeProto]:
    """List the nodes that are still TensorFlow's, those inside loops too."""
    return [
        node
        for node in all_nodes(model)
        if node.domain in _LEFTOVER_DOMAINS and not onnx.defs.has(node.op_type, node.domain)
    ]


def _listed(nodes: Sequence[onnx.NodeProto], network: Any) -> str:
    """List the nodes' ops, by the place that they come from."""
    ops_by_place: dict[str, set[str]] = {}
    for node in nodes:
        ops_by_place.setdefault(_place(node.name, network), set()).add(node.op_type)
    parts = [f"{', '.join(sorted(ops))} in {place}" for place, ops in ops_by_place.items()]
    others = f", and {len(parts) - _MOST_NAMED} more" if len(parts) > _MOST_NAMED else ""
    return "; ".join(parts[:_MOST_NAMED]) + others


def _place(node_name: str, network: Any) -> str:
    """Name the innermost Keras layer that made a node, or else the node. Its name is a path of scopes."""
    path = []
    inner = network
    for scope in node_name.split("/")[1:-1]:
        if (layer := _named(scope, getattr(inner, "layers", ()))) is not None:
            path.append(layer.name)
            inner = layer
    if not path:
        return f"the node {node_name!r}"
    return f"the {type(inner).__name__} layer {'/'.join(path)!r}"


def _named(scope: str, layers: Iterable[Any]) -> Any:
    by_name = {layer.name: layer for layer in layers}
    return by_name.get(scope, by_name.get(_NUMBER.sub("", scope)))
