"""Respell the attributes that later opsets dropped, and that onnx's converter does not handle."""

from __future__ import annotations

import onnx_graphsurgeon as gs

# It puts each point half a pixel further on than half_pixel does, which another rounding makes up for.
_SHIFTED = "tf_half_pixel_for_nn"
_ROUNDINGS = {"floor": "round_prefer_ceil", "round_prefer_floor": "ceil"}


def respell_resizes(top: gs.Graph) -> None:
    for graph in (top, *top.subgraphs(recursive=True)):
        for attrs in (node.attrs for node in graph.nodes if node.op == "Resize"):
            is_shifted = attrs.get("coordinate_transformation_mode") == _SHIFTED
            rounding = _ROUNDINGS.get(attrs.get("nearest_mode", "round_prefer_floor"))
            if is_shifted and rounding and attrs.get("mode", "nearest") == "nearest":
                attrs.update(coordinate_transformation_mode="half_pixel", nearest_mode=rounding)
