"""Pair the tensors of two models, and cut both into the steps between those."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, replace

from oxq.graph import Array, Builder, Feed, Graph, Grid, Node
from oxq.graph.lineage import METADATA_KEY, Lineage, read_lineage
from oxq.graph.operands import permutation
from oxq.graph.protos import metadata
from oxq.measure.trace.gains import estimated_gains
from oxq.measure.trace.open_model import OpenModel
from oxq.measure.trace.units import Units
from oxq.models.source import Source
from oxq.ops import CLAMPS, REARRANGEMENTS, WEIGHT_OPS, source_of
from oxq.ops.qdq import DQ, Q, grid_of, quantizer_of
from oxq.runtime import Arithmetic


@dataclass(frozen=True)
class Pair:
    #: In the int8 model.
    tensor: str
    lineage: Lineage
    grid: Grid | None


@dataclass(frozen=True)
class Step:
    pair: Pair
    #: The node that it is known by, and all those in the float model since the paired tensors before.
    node: Node
    nodes: list[Node]
    int8_nodes: list[Node]
    block: str | None
    alias: str
    #: The codes of the layer's own result, where an activation follows inside the step, and their grids.
    inner: dict[str, Grid]
    is_marked_integer: bool


@dataclass(frozen=True)
class Pairing:
    original: OpenModel
    quantized: OpenModel
    steps: list[Step]
    unpaired: list[str]
    notices: list[str]


def pair_models(first: Source, second: Source, feed: Feed, arithmetic: Arithmetic) -> Pairing:
    original, quantized = OpenModel(first, "literal" if first.is_quantized else "native"), OpenModel(second, arithmetic)
    recorded = metadata(second.proto, METADATA_KEY)
    # In onnxruntime's QOperator form, a tensor's codes go by its name and a suffix.
    by_name = {name: Lineage(name.removesuffix("_quantized")) for name in quantized.graph.lineage}
    lineages = read_lineage(recorded) if recorded else by_name
    units = Units(first)
    ends = {_earliest(original.graph, lineage).original for lineage in units.ends}
    candidates = _candidates(original.graph, quantized.graph, lineages)
    pairs = {pair.lineage.original: pair for pair in candidates if pair.lineage.original in ends}
    values = _tried(pairs, original, quantized, feed) if pairs else {}
    pairs = {name: pairs[name] for name in values}
    gains = {} if recorded else estimated_gains(values)
    for name, gain in gains.items():
        pairs[name] = replace(pairs[name], lineage=replace(pairs[name].lineage, gain=gain))
    steps = list(_steps(original.graph, quantized.graph, pairs, units))
    named = {step.node for step in steps}
    unpaired = [node.name for node in original.graph.nodes if node.op in WEIGHT_OPS and node not in named]
    notices = []
    if gains:
        notices.append(f"{len(gains)} tensors seem to be rescaled per channel, so their gains were estimated.")
    return Pairing(original, quantized, steps, unpaired, notices)


def _tried(
    pairs: Mapping[str, Pair], original: OpenModel, quantized: OpenModel, feed: Feed
) -> dict[str, tuple[Array, Array]]:
    """Both models' values on one call, for the pairs whose shapes agree."""
    want = original.session(pairs).run(original.encode(feed))
    raw = quantized.session(pair.tensor for pair in pairs.values()).run(quantized.encode(feed))
    got = {name: pair.lineage.restore(raw[pair.tensor], want[name].shape) for name, pair in pairs.items()}
    return {name: (want[name], value) for name, value in got.items() if value is not None and value.size}


def _candidates(original: Graph, quantized: Graph, lineages: Mapping[str, Lineage]) -> Iterator[Pair]:
    """In the int8 model's order, so that of two for one tensor, the one after its rounding comes last."""
    for name in [name for node in quantized.nodes for name in node.outputs if name in lineages]:
        if not original.producer(lineages[name].original) or not original.is_float(lineages[name].original):
            continue
        if found := _readable(quantized, name):
            yield Pair(found[0], _earliest(original, lineages[name]), found[1])


def _readable(graph: Graph, name: str) -> tuple[str, Grid | None] | None:
    """The float tensor to read for this one, which must not come between an op and the Q that it fuses with."""
    if not graph.is_float(name):
        source = quantizer_of(graph, name)
        if not source or not (grid := grid_of(graph, source)):
            return None
        return Builder(graph).op(DQ, name, *source.inputs[1:]), grid
    if source := graph.producer(name, DQ):
        is_weight = source_of(graph, source.inputs[0], (Q, "Reshape")) in graph.constants
        return None if is_weight else (name, grid_of(graph, source))
    readers = graph.value_readers(name)
    if readers and all(reader.op == Q for reader in readers) and not graph.is_exposed(name):
        after = next((node for node in graph.readers(readers[0].output) if node.op == DQ), None)
        return (after.output, grid_of(graph, after)) if after else _readable(graph, readers[0].output)
    return None if graph.sole_reader(name, *CLAMPS) else (name, None)


def _earliest(graph: Graph, lineage: Lineage) -> Lineage:
    """Of the float model's layouts of one tensor, the first. All its readers then lie after the pair."""
    while (step := graph.producer(lineage.original, "Transpose")) and (perm := permutation(graph, step)):
        if not graph.producer(step.inputs[0]):
            break
        lineage = lineage.of_transposed(step.inputs[0], perm)
    return lineage


def _steps(original: Graph, quantized: Graph, pairs: Mapping[str, Pair], units: Units) -> Iterator[Step]:
    """A stretch that only changes the layout joins the step after it."""
    known: set[str] = set()
    known_int8: set[str] = set()
    for name in [name for node in original.nodes for name in node.outputs if name in pairs]:
        pair, nodes = pairs[name], original.between(known, [name])
        working = [n for n in nodes if n.op not in (*REARRANGEMENTS, Q, DQ) and original.is_float(n.output)]
        if not working:
            continue
        int8_nodes = quantized.between(known_int8, [pair.tensor])
        known.add(name)
        source = quantized.producer(pair.tensor, DQ)
        known_int8.update([pair.tensor, *(source.inputs[:1] if source else ())])
        layers = [node for node in int8_nodes if node.op in WEIGHT_OPS]
        rounders = [q for layer in layers for q in quantized.readers(layer.output) if q.op == Q]
        own = source and quantizer_of(quantized, source.inputs[0])
        inner = {q.output: grid for q in rounders if q is not own and (grid := grid_of(quantized, q))}
        marked = (
            all(quantized.producer(x, DQ) for layer in layers for x in layer.inputs[:2]) if layers else bool(pair.grid)
        )
        main = max(reversed(working), key=lambda node: (node.op in WEIGHT_OPS, node.op not in CLAMPS))
        yield Step(pair, main, nodes, int8_nodes, units.block_of(main.name), units.alias_of(main.name), inner, marked)
