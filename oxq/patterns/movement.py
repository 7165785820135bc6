"""Ops that move or pick values, and so run on codes with their input's scale."""

from __future__ import annotations

from oxq.graph import Graph, Need, Node
from oxq.graph.ops import REARRANGEMENTS, SELECTIONS, scalar
from oxq.patterns.claims import Claim, pattern


@pattern("layout", *REARRANGEMENTS, *SELECTIONS)
def layout(graph: Graph, node: Node) -> Claim | str | None:
    if node.inputs[0] in graph.constants:
        return None
    if node.op == "MaxPool" and len(node.outputs) > 1:
        return "it also gives indices, which rounding would change"
    if node.op == "GlobalMaxPool" and graph.rank(node.output) is None:
        return "the rank of its input is unknown"
    return Claim((node,), Need.FOLLOWS)


@pattern("pad", "Pad")
def pad(graph: Graph, node: Node) -> Claim | str:
    if node.input(2) and scalar(graph, node.input(2)) != 0:
        return "it pads with something other than zero"
    return Claim((node,), Need.FOLLOWS)


@pattern("resize", "Resize")
def resize(graph: Graph, node: Node) -> Claim | str:
    mode = node.attrs.get("mode", "nearest")
    if mode == "cubic" or node.attrs.get("antialias"):
        return "onnxruntime has no cubic or antialiased Resize for 8 bits"
    if node.attrs.get("coordinate_transformation_mode") == "tf_crop_and_resize":
        return "it can fill with a value that is not on the grid"
    return Claim((node,), Need.FOLLOWS)
