"""The cost model of a graph in which the library runs some of the nodes."""

from __future__ import annotations

from oxq.graph import Node, Way
from oxq.graph.ways import FLOAT
from oxq.kernels import KINDS
from oxq.ops.cost import CostModel, Work


class CostsWithKernels(CostModel):
    def in_float(self, node: Node) -> Work:
        return self.in_kernel(node, FLOAT) if node.name in self.graph.kernels else super().in_float(node)

    def in_kernel(self, node: Node, way: Way) -> Work:
        kernel = self.graph.kernels[node.name]
        return KINDS[kernel.op].work(self, kernel, node, way)
