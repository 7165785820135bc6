"""The cost model: how long onnxruntime's CPU kernels take, without timing anything.

A node's time is the work that it does, counted by kind, times a rate for each kind.
"""

from __future__ import annotations

import math
from collections import Counter
from collections.abc import Container, Iterable, Mapping, Sequence
from typing import Literal

import numpy as np

from oxq.graph import Array, Feed, Graph, Node
from oxq.graph.layers import Layer, as_layer
from oxq.graph.nested import product_sizes
from oxq.ops.idioms import self_gate, source_of
from oxq.ops.rates import WITHOUT_VNNI, Rates
from oxq.ops.record import Trait
from oxq.ops.sizes import as_called
from oxq.ops.table import CLAMPS, RESHAPES, op_of

#: How much of each kind of work is done. The kinds are the keys of `Rates`.
Work = Mapping[str, float]
#: Depthwise Convs take their fast kernel at multiples of this many channels, and dense ones work in tiles this wide.
TILE = 16
#: Float Convs work on this many channels at a time.
FLOAT_LANES = 8
#: Ops that take several passes in float, and their kinds of work. Any other curve counts as a Sigmoid does.
SLOW_CURVES = {"Gelu": "float gelu", "LayerNormalization": "float norm"}


def nanoseconds(work: Work, rates: Rates = WITHOUT_VNNI) -> float:
    return sum(amount * rates[kind] for kind, amount in work.items())


def is_fast(inputs: int, outputs: int) -> bool:
    """Whether a dense Conv takes the kernel that needs no im2col."""
    return inputs % 4 == 0 and outputs % 8 == 0 and outputs >= TILE


def is_grouped(layer: Layer) -> bool:
    """Whether a Conv takes neither the dense kernels nor the depthwise ones. One with a depth multiplier is such."""
    return layer.groups > 1 and not layer.is_depthwise


def pixel_work(inputs: int, outputs: int, taps: int, *, groups: int = 1, depthwise: bool = False) -> Work:
    """Count the work for one output pixel of an integer Conv. Each output reads `inputs` channels."""
    if depthwise:
        path = "depthwise" if outputs % TILE == 0 else "slow depthwise"
        return {f"{path} output": outputs, f"{path} product": outputs * taps, f"{path} tap": taps}
    if groups > 1:
        # Each group gathers its patch tap by tap, and runs a product of its own, which is a whole tile wide.
        lanes = groups * round_up(outputs // groups, TILE)
        return {
            "group": groups,
            "group tap": groups * taps,
            "group output": outputs,
            "group product": lanes * inputs * taps,
        }
    path = "conv" if is_fast(inputs, outputs) else "slow conv"
    lanes = round_up(outputs, TILE)
    return {f"{path} output": lanes, f"{path} product": lanes * inputs * taps, f"{path} tap": taps}


def repeating_work(elements: int) -> Work:
    """Count the Tile and the Transpose that repeat each channel, and so give that many codes."""
    return {"copy": elements, "transpose": elements}


def pixel_cost(inputs: int, outputs: int, taps: int, *, depthwise: bool = False) -> float:
    return nanoseconds(pixel_work(inputs, outputs, taps, depthwise=depthwise))


class CostModel:
    """Counts the work in one call like `example`, and gives its time on each of the `cpus`.

    Lowering gives integer Convs other shapes. With the `lowered` graph, they are counted as they are there.
    """

    def __init__(self, graph: Graph, example: Feed, cpus: Sequence[Rates], lowered: Graph | None = None) -> None:
        self.graph = as_called(graph, example)
        self._cpus = tuple(cpus)
        self._lowered_work: dict[tuple[str, ...], Work] = {}
        if lowered:
            costs = CostModel(lowered, example, cpus)
            convs = _convs_by_origin(lowered)
            shared = convs.keys() & _convs_by_origin(graph).keys()
            self._lowered_work = {origins: costs._with_repeated_input(convs[origins]) for origins in shared}

    def time(self, works: Iterable[Work]) -> Array:
        """Nanoseconds on each CPU."""
        works = list(works)
        return np.array([math.fsum(nanoseconds(work, rates) for work in works) for rates in self._cpus])

    def total(self, integer: Container[Node]) -> Array:
        """The time of all nodes, without conversions, if those are in integers and the rest in float."""
        return self.time(self.in_integers(n) if n in integer else self.in_float(n) for n in self.graph.nodes)

    def of_source(self) -> Array:
        """The time of the user's float model. It takes a pass for each step of an activation that is one node here."""
        spelled_out = [node for node in self.graph.nodes if Trait.GATES in op_of(node).traits]
        steps = [self.in_float(node) for node in spelled_out for _ in node.origins[1:]]
        return np.asarray(self.total(()) + self.time(steps))

    def percent(self, works: Iterable[Work], total: Array) -> float:
        """The share of `total`, averaged over the CPUs."""
        return float(np.mean(100 * self.time(works) / np.maximum(total, 1)))

    def elements(self, tensor: str) -> int:
        return math.prod(size for size in self.graph.shape(tensor) or () if isinstance(size, int))

    def in_integers(self, node: Node) -> Work:
        layer = as_layer(self.graph, node)
        if not layer or not layer.kernel:
            return self._simple_work(node, "")
        if node.origins in self._lowered_work:
            return self._lowered_work[node.origins]
        inputs = layer.weights.shape[1]
        outputs = layer.out_channels
        pixels = self.elements(node.output) / outputs
        work = pixel_work(inputs, outputs, math.prod(layer.kernel), groups=layer.groups, depthwise=layer.is_depthwise)
        return {"kernel": 1, "weight": layer.weights.size} | {kind: pixels * each for kind, each in work.items()}

    def in_float(self, node: Node) -> Work:
        layer = as_layer(self.graph, node)
        if (gated := self_gate(self.graph, node)) and gated.gate.op == "Sigmoid" and len(gated.nodes) == 2:
            return {}  # A swish is one kernel.
        if node.op in SLOW_CURVES:
            return {"kernel": 1, SLOW_CURVES[node.op]: self.elements(node.output)}
        if not layer or not layer.kernel:
            return self._simple_work(node, "float ")
        if is_grouped(layer):
            return self._float_groups(layer)
        path = "float depthwise" if layer.is_depthwise else "float conv"
        outputs = self.elements(node.output) / layer.out_channels * round_up(layer.out_channels, FLOAT_LANES)
        products = outputs * layer.weights[0].size
        return {"kernel": 1, "float weight": layer.weights.size, f"{path} output": outputs, f"{path} product": products}

    def in_float_between_codes(self, node: Node) -> Work:
        """Count a node in float, with a conversion on each side."""
        work = Counter(self.in_float(node))
        work.update(self.conversion(node.inputs[0], "dequantize"))
        work.update(self.conversion(node.output, "quantize"))
        return work

    def as_gemm(self, node: Node) -> Work:
        """Count a pointwise Conv that runs as an integer Gemm, whose float result is then laid out as a picture."""
        outputs = self.elements(node.output)
        inputs = self.graph.size(node.inputs[0], 1) or 1
        work = {"kernel": 1, "gemm output": outputs, "gemm product": outputs * inputs}
        return work | dict.fromkeys(("reorder", "float transpose"), self._reordered(node.output))

    def with_row_scales(self, node: Node) -> Work:
        """Count a product that finds a scale for each row of its input, rounds it, and scales its result back."""
        x = node.inputs[0]
        # Layers that read one tensor share five small kernels, which pass over it.
        share = 1 / max(sum(reader.op == "Gemm" for reader in self.graph.readers(x)), 1)
        inputs = share * self.elements(x)
        passes_after = 2 if node.input(2) else 1
        return {
            **self.in_integers(node),
            "kernel": 1 + 5 * share + passes_after,
            "float ramp": inputs,
            "float pool": inputs,
            "quantize": inputs,
            "float arithmetic": inputs + passes_after * self.elements(node.output),
        }

    def groupwise(self, node: Node, *, bits: int, group_size: int) -> Work:
        """Count a product by group-wise weights. Each group's sum is scaled in float, by a scale from memory."""
        work = {**self.in_integers(node), "quantize": 2 * self.elements(node.inputs[0])}
        products = work.get("gemm product", 0)
        weights = work.get("weight", 0) * (bits / 8 + 4 / group_size)
        return {
            **work,
            "weight": weights,
            "gemm product": 0,
            "groupwise product": products,
            "groupwise sum": products / group_size,
        }

    def conversion(self, tensor: str, kind: Literal["quantize", "dequantize"]) -> Work:
        moved = self._reordered(tensor)
        return {"kernel": 3 if moved else 1, kind: self.elements(tensor), "reorder": moved, "transpose": moved}

    def extra_mul(self, tensor: str) -> Work:
        return {"kernel": 1, "arithmetic": self.elements(tensor)}

    def _with_repeated_input(self, conv: Node) -> Work:
        """Count a lowered Conv, with the repeat of its input's channels if lowering added one."""
        work = Counter(self.in_integers(conv))
        tile = self.graph.producer(source_of(self.graph, conv.inputs[0], ("Reshape", "Transpose")), "Tile")
        if tile and tile.origins == conv.origins:
            work.update({"kernel": 2, **repeating_work(self.elements(tile.output))})
        return work

    def _float_groups(self, layer: Layer) -> Work:
        """Count a grouped float Conv. Groups that do not fill whole vectors each take an im2col and a product.

        A vector holds eight channels on AVX2 and sixteen on AVX-512, so those multiples have rates of their own.
        """
        multiple = math.gcd(layer.weights.shape[1], layer.out_channels // layer.groups, TILE)
        path = {8: "float group of eights", 16: "float group of sixteens"}.get(multiple, "float group")
        outputs = self.elements(layer.node.output)
        patches = outputs / layer.out_channels * layer.in_channels * math.prod(layer.kernel)
        amounts = {
            "call": layer.groups * (self.graph.size(layer.x, 0) or 1),
            "patch": 0 if math.prod((*layer.kernel, *layer.strides)) == 1 else patches,
            "output": outputs,
            "product": outputs * layer.weights[0].size,
        }
        return {"kernel": 1, "float weight": layer.weights.size} | {f"{path} {kind}": n for kind, n in amounts.items()}

    def _reordered(self, tensor: str) -> int:
        """Float and integer Convs lay a picture out differently. At the model's ends, either one must move it."""
        is_inner = tensor not in self.graph.inputs and tensor not in self.graph.outputs
        return self.elements(tensor) if is_inner and (self.graph.rank(tensor) or 0) > 3 else 0

    def _simple_work(self, node: Node, prefix: str) -> Work:
        outputs = self.elements(node.output)
        traits = op_of(node).traits
        if node.op in (*RESHAPES, *CLAMPS) or not self.graph.is_float(node.output):
            return {}  # These are free, or fused into the op before.
        if node.op in ("Gemm", "MatMul"):
            layer = as_layer(self.graph, node)
            length = layer.in_channels if layer else self.graph.size(node.inputs[0], -1) or 1
            amounts: dict[str, float] = {"gemm output": outputs, "gemm product": outputs * length}
            amounts["weight"] = layer.weights.size if layer else 0
        elif node.op == "If" and (weights := max(map(sum, product_sizes(self.graph, node)))):
            rows = outputs / (self.graph.size(node.output, -1) or 1)  # Its products are taken to have its result's.
            amounts = {"gemm product": rows * weights, "weight": weights}
        elif node.op == "ConvTranspose":
            # A product gives each input pixel's whole patch, and the patches are then added up one value at a time.
            patches = self.elements(node.inputs[1]) / (inputs := self.graph.size(node.inputs[0], 1) or 1)
            values = patches * self.elements(node.inputs[0]) / inputs
            amounts = {"gemm product": values * inputs, "gemm output": values, "transpose": values}
        elif Trait.POOLS in traits:
            window = math.prod(node.attrs.get("kernel_shape", [0]))
            amounts = {"pool": outputs * window or self.elements(node.inputs[0])}
        elif Trait.BINARY in traits:
            amounts = {"arithmetic": outputs}
        elif node.op == "Transpose":
            amounts = {"transpose": outputs}
        elif traits & (Trait.REARRANGES | Trait.SELECTS) or node.op in ("Concat", "Pad", "Resize"):
            amounts = {"copy": outputs}
        else:
            amounts = {"ramp" if node.op == "HardSigmoid" else "curve": outputs}
        return {"kernel": 1} | {prefix + kind: amount for kind, amount in amounts.items()}


def _convs_by_origin(graph: Graph) -> dict[tuple[str, ...], Node]:
    """Leave out those that stand for the same nodes as another does."""
    convs = [node for node in graph.nodes if node.op == "Conv"]
    counts = Counter(node.origins for node in convs)
    return {node.origins: node for node in convs if counts[node.origins] == 1}


def round_up(count: int, multiple: int) -> int:
    return math.ceil(count / multiple) * multiple
