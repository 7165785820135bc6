"""Respell the attributes that later opsets dropped, and that onnx's converter does not handle."""

from __future__ import annotations

import onnx
import onnx_graphsurgeon as gs

from oxq.graph.protos import all_nodes

# It puts each point half a pixel further on than half_pixel does, which another rounding makes up for.
_SHIFTED = "tf_half_pixel_for_nn"
_ROUNDINGS = {"floor": "round_prefer_ceil", "round_prefer_floor": "ceil"}
_OLD = {"coordinate_transformation_mode": "asymmetric", "nearest_mode": "floor"}


def respell_resizes(top: gs.Graph) -> None:
    for graph in (top, *top.subgraphs(recursive=True)):
        for attrs in (node.attrs for node in graph.nodes if node.op == "Resize"):
            is_shifted = attrs.get("coordinate_transformation_mode") == _SHIFTED
            rounding = _ROUNDINGS.get(attrs.get("nearest_mode", "round_prefer_floor"))
            if is_shifted and rounding and attrs.get("mode", "nearest") == "nearest":
                attrs.update(coordinate_transformation_mode="half_pixel", nearest_mode=rounding)


def keep_old_coordinates(converted: onnx.ModelProto) -> None:
    """Before opset 11 a Resize was asymmetric. Older versions of the converter leave it at the new default."""
    for node in all_nodes(converted):
        given = {attribute.name for attribute in node.attribute}
        if node.op_type == "Resize" and "coordinate_transformation_mode" not in given:
            node.attribute.extend(onnx.helper.make_attribute(*pair) for pair in _OLD.items() if pair[0] not in given)
