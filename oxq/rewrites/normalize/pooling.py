"""Every mean over a whole feature map as GlobalAveragePool."""

from __future__ import annotations

from oxq.graph import Builder, Graph, Node
from oxq.graph.operands import integers


def mean_as_global_pool(graph: Graph, node: Node) -> bool:
    if node.op != "ReduceMean" or not graph.is_float(node.output) or _is_part_of_a_norm(graph, node):
        return False
    x = node.inputs[0]
    rank = graph.rank(node.inputs[0]) or 0
    if rank < 3 or not (listed := integers(graph, node, "axes", 1)):
        return False
    axes = sorted(axis % rank for axis in listed)
    spatial = list(range(2, rank))
    channels_last = axes == list(range(1, rank - 1))
    if axes != spatial and not channels_last:
        return False
    build = Builder(graph, node)
    pooled = build.op("GlobalAveragePool", build.channels_first(x) if channels_last else x)
    if not node.attrs.get("keepdims", 1):
        pooled = build.op("Squeeze", pooled, spatial)
    elif channels_last:
        pooled = build.channels_last(pooled)
    build.op("Identity", pooled, out=node.output)
    return True


def _is_part_of_a_norm(graph: Graph, node: Node) -> bool:
    """onnxruntime recognises a written-out LayerNorm by its ReduceMeans."""
    centres = any(reader.op == "Sub" and reader.inputs[0] == node.inputs[0] for reader in graph.readers(node.output))
    return centres or graph.producer(node.inputs[0], "Pow") is not None


def plain_average_pool(graph: Graph, node: Node) -> bool:
    if node.op != "AveragePool":
        return False
    if set(node.attrs.get("dilations", ())) == {1}:
        # Any `dilations` at all keeps the integer kernel from loading.
        graph.update(node, attrs={key: value for key, value in node.attrs.items() if key != "dilations"})
        return True
    padded = any(node.attrs.get("pads", ())) or node.attrs.get("auto_pad", "").startswith("SAME")
    if padded or "dilations" in node.attrs or list(graph.shape(node.inputs[0]) or ())[2:] != node.attrs["kernel_shape"]:
        return False
    Builder(graph, node).op("GlobalAveragePool", node.inputs[0], out=node.output)
    return True
