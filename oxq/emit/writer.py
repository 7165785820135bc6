"""Keeps track of which tensors exist as floats and which as codes, and converts on demand."""

from __future__ import annotations

from dataclasses import replace
from typing import Any

import numpy as np

from oxq.graph import Array, Builder, Grid, Node, TensorType
from oxq.graph.grid import LEAST_SCALE
from oxq.graph.operands import clamp_bounds, needs_channels_first, with_constant
from oxq.graph.protos import names_in_use
from oxq.ops import ON_CODES, source_of
from oxq.ops.qdq import grid_of, quantizer_of
from oxq.ops.record import Trait
from oxq.ops.table import having
from oxq.plan import Plan
from oxq.plan.edges import rounded_tensors

_NEARLY_INFINITE = 3e38
# An NPU computes its float ops in float16.
_LARGEST_HALF = float(np.finfo(np.float16).max)


class Writer:
    """The graph as it is written. A tensor keeps its name for its float value, whether computed or dequantized."""

    def __init__(self, plan: Plan) -> None:
        self.plan = plan
        self.graph = plan.graph.blank()
        # New names must follow from the plan alone, so that a saved one gives the same bytes.
        self.graph.names = names_in_use(plan.graph)
        self.graph.constants = {k: v for k, v in self.graph.constants.items() if k in self.graph.names}
        self.graph.types = {k: v for k, v in self.graph.types.items() if k in self.graph.names}
        #: The tensors that the target wants rounded.
        self.edges = rounded_tensors(plan.graph, plan.placement, plan.target, plan.grids)
        #: The name of each tensor's codes.
        self.coded: dict[str, str] = {}
        #: For each layer's output, the names of the constants that hold its weights.
        self.weight_names: dict[str, dict[str, str]] = {}
        #: For each float weight that is stored in 8 bits, the tensor that gives it back.
        self.widened: dict[str, str] = {}
        #: What was written for one layer's input, and serves the other layers that read it.
        self.shared: dict[object, Any] = {}
        self._made_as_codes: set[str] = set()
        self._dequantized: dict[str, str] = {}
        self._is_for_cpu_kernels = not plan.target.form.plain_qdq

    def builder(self, node: Node) -> Builder:
        return Builder(self.graph, node)

    def parameters(self, build: Builder, grid: Grid) -> tuple[str, str]:
        zero_point = np.array(grid.zero_point, f"uint{grid.bits}")
        return build.constant(np.float32(grid.scale)), build.constant(self._stored(zero_point))

    def _stored(self, codes: Array) -> Array:
        return np.asarray(codes.astype(np.int16) - 128, np.int8) if self.plan.target.form.symmetric else codes

    def quantize(self, build: Builder, real: str, grid: Grid) -> str:
        return build.op("QuantizeLinear", real, *self.parameters(build, grid))

    def dequantize(self, build: Builder, codes: str, grid: Grid, out: str = "") -> str:
        source = quantizer_of(self.graph, codes)
        shared = source.inputs[1:] if source and grid_of(self.graph, source) == grid else None
        return build.op("DequantizeLinear", codes, *(shared or self.parameters(build, grid)), out=out)

    def constant(self, build: Builder, value: Array, grid: Grid | None = None) -> str:
        """Add a constant operand. It fuses only as uint8 behind a DQ."""
        if not grid and value.size == 1 and abs(value.item()) > LEAST_SCALE and build.spec.bits == 8:
            grid = Grid(abs(float(value.item())), int(value.item() < 0))
        grid = grid or Grid.covering(value.min(initial=0), value.max(initial=0), build.spec.bits)
        return self.dequantize(build, build.constant(grid.codes(value)), grid)

    def define(self, tensor: str, codes: str) -> None:
        self.coded[tensor] = codes
        self._made_as_codes.add(tensor)
        dtype = np.int8 if self.plan.target.form.symmetric else f"uint{self.plan.grids[tensor].bits}"
        self.graph.types[codes] = TensorType(np.dtype(dtype), self.plan.graph.shape(tensor))

    def is_coded(self, tensor: str) -> bool:
        """Whether it was computed as codes, rather than as floats."""
        return tensor in self._made_as_codes

    def codes(self, tensor: str) -> str:
        if tensor not in self.coded:
            self.coded[tensor] = self.quantize_float(self._beside(tensor), tensor, self.plan.grids[tensor])
        return self.coded[tensor]

    def quantize_float(self, build: Builder, tensor: str, grid: Grid) -> str:
        shielded = self._is_for_cpu_kernels and self._needs_shield(tensor)
        return self.quantize(build, build.op("Min", tensor, _NEARLY_INFINITE) if shielded else tensor, grid)

    def rounded(self, tensor: str) -> str:
        """Name the DQ output that an integer op must read in order to fuse."""
        if tensor not in self._dequantized:
            out = tensor if tensor in self._made_as_codes else ""
            codes = self.codes(tensor)
            self._dequantized[tensor] = self.dequantize(self._beside(tensor), codes, self.plan.grids[tensor], out)
        return self._dequantized[tensor]

    def real(self, tensor: str) -> str:
        return self.rounded(tensor) if tensor in self._made_as_codes else tensor

    def copy(self, node: Node) -> None:
        """Write a node in float, and keep the runtime from making something else of it."""
        if node.op in ("Shape", "Size") and self.is_coded(node.inputs[0]) and self._is_for_cpu_kernels:
            node = replace(node, inputs=(self.coded[node.inputs[0]],))
        for name in node.reads:
            self.real(name)
        if needs_channels_first(node) and self._is_for_cpu_kernels:
            node = self._behind_reshape(node)
        if self.plan.target.form.whole_graph and self.plan.graph.is_float(node.output):
            node = replace(node, inputs=tuple(self._out_of_codes(node, name) for name in node.inputs))
        node = self.kept_apart(node)
        bounds = clamp_bounds(self.plan.graph, node)
        if bounds and self._is_unrounded_result(node.inputs[0]):
            # onnxruntime leaves a Gemm in float if a Relu or a Clip follows it with no Q after that.
            build = self.builder(node)
            low, high = bounds
            capped = build.op("Min", node.inputs[0], high) if high < np.inf else node.inputs[0]
            build.op("Max", capped, low, out=node.output)
        else:
            self.graph.add(node)

    def _out_of_codes(self, reader: Node, tensor: str) -> str:
        """Put a Clip that changes nothing between a DQ and a float op. QNN's simulator fuses the two wrongly."""
        if not self.is_coded(tensor):
            return tensor
        bound = max(_LARGEST_HALF, *map(abs, self.plan.grids[tensor].range))
        return self.builder(reader).op("Clip", tensor, -bound, bound)

    def _behind_reshape(self, node: Node) -> Node:
        """Put a Reshape before a Resize that has only one layout. onnxruntime moves no Transpose through that."""
        build = self.builder(node)
        x = node.inputs[0]
        rank = self.plan.graph.rank(x)
        same_shape = [0] * rank if rank else build.op("Shape", x)  # A Shape costs a second DQ.
        if "axes" in node.attrs:  # Here it would not even load, so the Reshape must be one that it cannot drop.
            same_shape = build.op("Shape", x)
            x = build.op("Flatten", x, axis=0)
        return replace(node, inputs=(build.op("Reshape", x, same_shape), *node.inputs[1:]))

    def kept_apart(self, node: Node) -> Node:
        """Keep a constant for each channel from being fused into the op before, where the target misreads that."""
        graph = self.plan.graph
        is_at_risk = self.plan.target.form.shields_channel_constants and node.op in ("Mul", "Add")
        if not is_at_risk or not (operands := with_constant(graph, node, node.op)):
            return node
        x, constant = operands
        is_one_pixel = set((graph.shape(node.output) or ())[2:]) == {1} and not graph.size(node.output, 0)
        if constant.size == 1 or not is_one_pixel or self.graph.producer(x, "DequantizeLinear"):
            return node
        shielded = self.builder(node).op("Min", x, _NEARLY_INFINITE)
        return replace(node, inputs=tuple(shielded if name == x else name for name in node.inputs))

    def _is_unrounded_result(self, tensor: str) -> bool:
        from_integers = self.plan.graph.producer(tensor) in self.plan.placement.static
        return self._is_for_cpu_kernels and from_integers and not self.is_coded(tensor)

    def _beside(self, tensor: str) -> Builder:
        graph = self.plan.graph
        node = graph.producer(tensor) or min(graph.readers(tensor), key=lambda reader: reader.name, default=None)
        return Builder(self.graph, *filter(None, [node]))

    def _needs_shield(self, tensor: str) -> bool:
        """Whether a Q here could complete a fusion around a node that is meant to stay float."""
        graph = self.plan.graph
        node = graph.producer(source_of(graph, tensor, ON_CODES), *having(Trait.FUSES_UNASKED))
        if node is None or node in self.plan.placement.static:
            return False
        source = node.inputs[0]
        while source not in self._made_as_codes and (step := graph.producer(source, *ON_CODES)):
            source = step.inputs[0]
        return source in self._made_as_codes or source in graph.pins
