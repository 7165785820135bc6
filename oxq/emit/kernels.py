"""Replace the written nodes of each of the plan's kernels by a call into the library."""

from __future__ import annotations

from oxq.emit.writer import Writer
from oxq.graph import Graph, Node, rewrite
from oxq.kernels import KINDS
from oxq.kernels.functions import KernelCall
from oxq.rewrites.normalize.transposes import merge_transposes, sink_transpose


def write_kernels_on_floats(writer: Writer) -> list[KernelCall]:
    """Write these, and cancel the Transposes between them."""
    if calls := _written(writer, on_codes=False):
        rewrite(writer.graph, [_cancel_transposes])
    return calls


def write_kernels_on_codes(writer: Writer) -> list[KernelCall]:
    """Write these last, once it is settled which codes the model's own inputs and outputs are."""
    return _written(writer, on_codes=True)


def _written(writer: Writer, *, on_codes: bool) -> list[KernelCall]:
    kernels = [kernel for kernel in writer.plan.kernels if KINDS[kernel.op].on_codes == on_codes]
    return [call for kernel in kernels if (call := KINDS[kernel.op].write(writer, kernel))]


def _cancel_transposes(graph: Graph, node: Node) -> bool:
    # onnxruntime's float Resize is slow with its channels last, so that one keeps its layout.
    if not graph.is_float(node.output) or node.op == "Resize":
        return False
    return merge_transposes(graph, node) or sink_transpose(graph, node)
