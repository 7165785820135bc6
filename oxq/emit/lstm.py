"""Write an LSTM as onnxruntime's own integer op, which finds one scale for each call."""

from __future__ import annotations

import numpy as np

from oxq.emit.writer import Writer
from oxq.graph import Node
from oxq.plan.codes import rounded_by_column

_MICROSOFT = "com.microsoft"
_OPTIONAL_INPUTS = range(3, 8)


def write(writer: Writer, node: Node) -> None:
    """Write the op. It takes both matrices transposed, and their scales after all the usual inputs."""
    build = writer.builder(node)
    paired = writer.plan.target.form.pair_safe
    matrices = []
    grids = []
    for name in node.inputs[1:3]:
        directions = [rounded_by_column(matrix.T, paired=paired) for matrix in writer.plan.graph.constants[name]]
        codes, scales = map(np.stack, zip(*directions, strict=True))
        matrices.append(build.constant(codes))
        grids += [build.constant(scales), build.constant(np.zeros(scales.shape, np.int8))]
    inputs = (node.inputs[0], *matrices, *map(node.input, _OPTIONAL_INPUTS), *grids)
    attrs = {key: value for key, value in node.attrs.items() if key != "layout"}
    writer.graph.opsets.setdefault(_MICROSOFT, 1)
    writer.copy(Node(node.name, f"{_MICROSOFT}:DynamicQuantizeLSTM", inputs, node.outputs, attrs, node.origins))
