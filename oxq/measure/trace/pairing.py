"""Pair the tensors of two models, and cut both into the steps between those."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, replace

from oxq.graph import Array, Builder, Feed, Graph, Grid, Node
from oxq.graph.lineage import METADATA_KEY, Lineage, read_lineage
from oxq.graph.operands import permutation
from oxq.graph.protos import metadata
from oxq.measure.trace.gains import estimated_gains
from oxq.measure.trace.layer_boundaries import LayerBoundaries
from oxq.measure.trace.traced_model import TracedModel
from oxq.models.source import Source
from oxq.ops import CLAMPS, REARRANGEMENTS, WEIGHT_OPS, source_of
from oxq.ops.qdq import DQ, Q, grid_of, quantizer_of
from oxq.runtime import Arithmetic


@dataclass(frozen=True)
class Pair:
    """A tensor of the int8 model, and the tensor of the float model that it stands for."""

    #: It holds floats. If it is rounded, it is the result of a DQ.
    int8_tensor: str
    lineage: Lineage
    #: None if it is not rounded.
    grid: Grid | None

    @property
    def float_tensor(self) -> str:
        """The name of the float model's tensor."""
        return self.lineage.original


@dataclass(frozen=True)
class Step:
    """The nodes of both models that lead to a pair from the pairs before it."""

    pair: Pair
    #: The float node that it is named after.
    node: Node
    nodes: list[Node]
    int8_nodes: list[Node]
    #: The largest block that it lies in.
    block: str | None
    #: The shortest name by which an option can address it.
    alias: str
    #: Where an activation follows a layer inside the step: the codes of the layer's own result, with their grid.
    inner_codes: dict[str, Grid]
    #: Whether the int8 graph has the Q and DQ nodes with which it can run in integers.
    is_marked_integer: bool


@dataclass(frozen=True)
class Pairing:
    """Two models, cut into the same steps."""

    original: TracedModel
    quantized: TracedModel
    steps: list[Step]
    #: Layers of the float model that no step is named after.
    unpaired: list[str]
    notices: list[str]


def pair_models(first: Source, second: Source, feed: Feed, arithmetic: Arithmetic) -> Pairing:
    """Pair the tensors of a float model and a quantized one, and check each pair's shapes on `feed`.

    A model from oxq records its tensors' lineage. Another tool's are paired by name, and their gains are estimated.
    """
    original = TracedModel(first, "literal" if first.is_quantized else "native")
    quantized = TracedModel(second, arithmetic)
    recorded = metadata(second.proto, METADATA_KEY)
    lineages = read_lineage(recorded) if recorded else _lineages_by_name(quantized.graph)

    boundaries = LayerBoundaries(first)
    layer_ends = {_before_transposes(original.graph, lineage).original for lineage in boundaries.ends}
    candidates = _candidates(original.graph, quantized.graph, lineages)
    pairs = {pair.float_tensor: pair for pair in candidates if pair.float_tensor in layer_ends}
    values = _paired_values(pairs, original, quantized, feed)
    pairs = {name: pairs[name] for name in values}

    notices = []
    gains = {} if recorded else estimated_gains(values)
    for name, gain in gains.items():
        lineage = replace(pairs[name].lineage, gain=gain)
        pairs[name] = replace(pairs[name], lineage=lineage)
    if gains:
        notices.append(f"{len(gains)} tensors seem to be rescaled per channel, so their gains were estimated.")

    steps = list(_steps(original.graph, quantized.graph, pairs, boundaries))
    step_nodes = {step.node for step in steps}
    unpaired = [node.name for node in original.graph.nodes if node.op in WEIGHT_OPS and node not in step_nodes]
    return Pairing(original, quantized, steps, unpaired, notices)


def _lineages_by_name(quantized: Graph) -> dict[str, Lineage]:
    # In onnxruntime's QOperator form, a tensor's codes go by its name and a suffix.
    return {name: Lineage(name.removesuffix("_quantized")) for name in quantized.lineage}


def _computed_tensors(graph: Graph) -> list[str]:
    return [name for node in graph.nodes for name in node.outputs]


def _candidates(original: Graph, quantized: Graph, lineages: Mapping[str, Lineage]) -> Iterator[Pair]:
    """Yield a pair for each int8 tensor that stands for a computed float tensor.

    They come in the int8 model's order, so that of two for one tensor, the one after its rounding is the last.
    """
    for name in _computed_tensors(quantized):
        lineage = lineages.get(name)
        if not lineage or not original.producer(lineage.original) or not original.is_float(lineage.original):
            continue
        if readable := _readable(quantized, name):
            tensor, grid = readable
            yield Pair(tensor, _before_transposes(original, lineage), grid)


def _readable(graph: Graph, name: str) -> tuple[str, Grid | None] | None:
    """Return the float tensor to read in place of this one, with its grid, or None if there is none.

    Reading a tensor between an op and its Q would keep the two from fusing, so such a one is read after its DQ.
    """
    if not graph.is_float(name):
        return _dequantized(graph, name)
    if dequantizer := graph.producer(name, DQ):
        is_weight = source_of(graph, dequantizer.inputs[0], (Q, "Reshape")) in graph.constants
        return None if is_weight else (name, grid_of(graph, dequantizer))
    readers = graph.value_readers(name)
    is_only_quantized = bool(readers) and all(reader.op == Q for reader in readers)
    if is_only_quantized and not graph.is_exposed(name):
        codes = readers[0].output
        for reader in graph.readers(codes):
            if reader.op == DQ:
                return reader.output, grid_of(graph, reader)
        return _readable(graph, codes)
    if graph.sole_reader(name, *CLAMPS):
        return None  # The clamp fuses with the op before it.
    return name, None


def _dequantized(graph: Graph, codes: str) -> tuple[str, Grid] | None:
    """Add a DQ for a tensor of codes to the graph, and return its result and its grid."""
    quantizer = quantizer_of(graph, codes)
    grid = grid_of(graph, quantizer) if quantizer else None
    if not quantizer or not grid:
        return None
    return Builder(graph).op(DQ, codes, *quantizer.inputs[1:]), grid


def _before_transposes(graph: Graph, lineage: Lineage) -> Lineage:
    """Move a lineage back to the first of the float model's layouts of its tensor, so that all readers lie after it."""
    while transpose := graph.producer(lineage.original, "Transpose"):
        perm = permutation(graph, transpose)
        source = transpose.inputs[0]
        if not perm or not graph.producer(source):
            break
        lineage = lineage.of_transposed(source, perm)
    return lineage


def _paired_values(
    pairs: Mapping[str, Pair], original: TracedModel, quantized: TracedModel, feed: Feed
) -> dict[str, tuple[Array, Array]]:
    """Return both models' values on one call, for the pairs whose shapes agree and are not empty."""
    if not pairs:
        return {}
    float_values = original.session(pairs).run(original.encode(feed))
    int8_tensors = [pair.int8_tensor for pair in pairs.values()]
    int8_values = quantized.session(int8_tensors).run(quantized.encode(feed))
    values = {}
    for name, pair in pairs.items():
        want = float_values[name]
        got = pair.lineage.restore(int8_values[pair.int8_tensor], want.shape)
        if got is not None and got.size:
            values[name] = want, got
    return values


def _steps(original: Graph, quantized: Graph, pairs: Mapping[str, Pair], boundaries: LayerBoundaries) -> Iterator[Step]:
    """Cut both graphs at the pairs, in the float model's order. Nodes that only change a layout join the next step."""
    float_cuts: set[str] = set()
    int8_cuts: set[str] = set()
    for name in _computed_tensors(original):
        if name not in pairs:
            continue
        pair = pairs[name]
        nodes = original.between(float_cuts, [name])
        main = _main_node(original, nodes)
        if not main:
            continue
        int8_nodes = quantized.between(int8_cuts, [pair.int8_tensor])
        float_cuts.add(name)
        int8_cuts.add(pair.int8_tensor)
        last_quantizer = None
        if dequantizer := quantized.producer(pair.int8_tensor, DQ):
            codes = dequantizer.inputs[0]
            int8_cuts.add(codes)
            last_quantizer = quantizer_of(quantized, codes)

        layers = [node for node in int8_nodes if node.op in WEIGHT_OPS]
        yield Step(
            pair=pair,
            node=main,
            nodes=nodes,
            int8_nodes=int8_nodes,
            block=boundaries.block_of(main.name),
            alias=boundaries.alias_of(main.name),
            inner_codes=_inner_codes(quantized, layers, last_quantizer),
            is_marked_integer=_is_marked_integer(quantized, layers, pair),
        )


def _main_node(graph: Graph, nodes: list[Node]) -> Node | None:
    """Return the node to name a step after: its last layer, or else its last computing op, a clamp only if need be."""
    moving_ops = (*REARRANGEMENTS, Q, DQ)
    computing = [node for node in nodes if node.op not in moving_ops and graph.is_float(node.output)]
    layers = [node for node in computing if node.op in WEIGHT_OPS]
    unclamped = [node for node in computing if node.op not in CLAMPS]
    preferred = layers or unclamped or computing
    return preferred[-1] if preferred else None


def _inner_codes(graph: Graph, layers: list[Node], last_quantizer: Node | None) -> dict[str, Grid]:
    """Return the tensors of codes that these layers' results are rounded to, but for the one that ends the step."""
    grids = {}
    for layer in layers:
        for reader in graph.readers(layer.output):
            if reader.op != Q or reader is last_quantizer:
                continue
            if grid := grid_of(graph, reader):
                grids[reader.output] = grid
    return grids


def _is_marked_integer(graph: Graph, layers: list[Node], pair: Pair) -> bool:
    """Return whether each layer's input and weights come from a DQ. With no layers, a rounded result is enough."""
    if not layers:
        return pair.grid is not None
    return all(graph.producer(operand, DQ) for layer in layers for operand in layer.inputs[:2])
