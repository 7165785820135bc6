"""Mlp: a LayerNorm, two dense layers with an activation between them, and a skip, as in a ConvNeXt or a transformer.

The layers may be pointwise Convs, or Gemms between Reshapes. It may lack the norm. A picture's norm may stand alone.
"""

from __future__ import annotations

from collections.abc import Callable, Set
from dataclasses import dataclass, replace

import numpy as np

from oxq.fused.contract import MOST_CHANNELS, MOST_RANK, ActivationKind
from oxq.graph import Graph, Kernel, Node
from oxq.graph.operands import permutation
from oxq.kernels.functions import KernelCall
from oxq.kernels.kind import Kind, Scope, Written, nodes_of
from oxq.kernels.on_floats import stages
from oxq.kernels.on_floats.activations import activation_of, with_activation
from oxq.kernels.on_floats.calls import Layout, kernel_of_stages, write_call
from oxq.kernels.on_floats.pricing import work_in_loops
from oxq.kernels.on_floats.stages import CHANNELS_FIRST, CHANNELS_LAST, Stage


@dataclass(frozen=True)
class _Place:
    """A tensor on the way through the kernel. Whatever its shape, its pixels keep the order of the input's."""

    tensor: str
    channels_first: bool
    #: The changes of layout since the last stage.
    nodes: tuple[Node, ...] = ()

    def axis(self, graph: Graph) -> int:
        return 1 if self.channels_first else (graph.rank(self.tensor) or 0) - 1

    def channels(self, graph: Graph) -> int | None:
        return graph.size(self.tensor, self.axis(graph))

    def pixels(self, graph: Graph) -> list[int | str | None]:
        shape = list(graph.shape(self.tensor) or ())
        return [*shape[:1], *shape[2:]] if self.channels_first else shape[:-1]


@dataclass(frozen=True)
class _Run:
    """The stages that were found so far, by their names in the kernel."""

    start: _Place
    stages: dict[str, Stage]
    end: _Place


_Finder = Callable[[Graph, Node, _Place], Stage | None]


def _match(scope: Scope) -> list[Kernel]:
    graph = scope.placement.graph
    free = {node for node in graph.nodes if node in scope.nodes}
    kernels = []
    for node in graph.nodes:
        for run in _runs_from(graph, node, free) if node in free else ():
            layout = Layout(input=run.start.channels_first, others=run.end.channels_first)
            kernel = kernel_of_stages("Mlp", run.start.tensor, run.start.channels(graph), run.stages, layout=layout)
            if _is_closed(graph, run, free) and scope.is_wanted(kernel):
                kernels.append(kernel)
                free.difference_update(each for stage in run.stages.values() for each in stage.nodes)
                break
    return kernels


def _runs_from(graph: Graph, first: Node, free: Set[Node]) -> list[_Run]:
    """List the kernels that could start with this node, the longest first."""
    x = first.input(0)
    if not x or not graph.is_float(x) or not 2 <= (graph.rank(x) or 0) <= MOST_RANK:
        return []
    is_planar = first.op == "Conv" or (first.op == "Transpose" and permutation(graph, first) == CHANNELS_LAST)
    start = _Place(x, is_planar)
    empty = _Run(start, {}, start)
    normed = _extended(graph, empty, "norm", _norm, first)
    expanded = _extended(graph, normed or empty, "expand", _dense, None if normed else first)
    activated = expanded and _extended(graph, expanded, "activation", _activation)
    projected = activated and _extended(graph, activated, "project", _dense)

    runs = []
    # Without a norm or a GELU, a pair of layers is Block's, as in a squeeze-excite.
    if projected and (normed or projected.stages["activation"].activation[0] == ActivationKind.GELU):
        whole = _with_activation_in_expand(projected)
        skipped = _extended(graph, whole, "skip", _skip)
        # A call takes each tensor in one layout.
        if skipped and (skipped.stages["skip"].operand != x or skipped.end.channels_first == is_planar):
            skip = with_activation(graph, skipped.stages["skip"], free, skipped.end.axis(graph))
            runs.append(_Run(start, {**skipped.stages, "skip": skip}, replace(skipped.end, tensor=skip.output)))
        runs += _with_each_ending(graph, whole)
    if normed and graph.rank(x) == 4:
        runs += _with_each_ending(graph, normed)
    return runs


def _layouts(graph: Graph, place: _Place, reader: Node | None) -> list[_Place]:
    """List this place, and those that changes of layout lead to. `reader` is the first node to follow."""
    places = [place]
    while reader and reader.inputs[0] == place.tensor:
        turn = CHANNELS_LAST if place.channels_first else CHANNELS_FIRST
        is_turned = reader.op == "Transpose" and permutation(graph, reader) == turn
        after = _Place(reader.output, place.channels_first != is_turned, (*place.nodes, reader))
        is_reshaped = reader.op == "Reshape" and not place.channels_first and (graph.rank(reader.output) or 0) > 1
        if not is_turned and not (is_reshaped and after.channels(graph) == place.channels(graph)):
            break
        places.append(place := after)
        reader = graph.sole_reader(place.tensor)
    return places


def _extended(graph: Graph, run: _Run, name: str, find: _Finder, first: Node | None = None) -> _Run | None:
    """Add the stage that follows the changes of layout at the run's end. An empty run needs its `first` node."""
    place = _layouts(graph, run.end, first or graph.sole_reader(run.end.tensor))[-1]
    readers = [first] if first and not place.nodes else graph.value_readers(place.tensor)
    if not readers or not (stage := find(graph, readers[0], place)):
        return None
    found = {**run.stages, name: stage.between(list(place.nodes), [])}
    return _Run(run.start, found, _Place(stage.output, place.channels_first))


def _with_activation_in_expand(run: _Run) -> _Run:
    found = dict(run.stages)
    curve = found.pop("activation")
    found["expand"] = replace(found["expand"].between([], list(curve.nodes)), activation=curve.activation)
    return replace(run, stages=found)


def _with_each_ending(graph: Graph, run: _Run) -> list[_Run]:
    """List the run with the changes of layout that follow it, from all of them down to none."""
    name, last = list(run.stages.items())[-1]
    ends = _layouts(graph, run.end, graph.sole_reader(run.end.tensor))
    return [_Run(run.start, {**run.stages, name: last.between([], list(end.nodes))}, end) for end in reversed(ends)]


def _norm(graph: Graph, node: Node, place: _Place) -> Stage | None:
    x = place.tensor
    if node.op != "LayerNormalization" or node.inputs[0] != x or place.channels_first or len(node.outputs) > 1:
        return None
    channels = place.channels(graph) or 0
    terms = [graph.constants.get(name) for name in node.inputs[1:] if name]
    are_by_channel = all(each is not None and each.shape == (channels,) and each.dtype == np.float32 for each in terms)
    is_over_channels = node.attrs.get("axis", -1) in (-1, (graph.rank(x) or 0) - 1)
    epsilon = float(node.attrs.get("epsilon", 1e-5))
    fits = are_by_channel and is_over_channels and 0 < channels <= MOST_CHANNELS and epsilon >= 0
    return Stage((node,), (epsilon,)) if fits else None


def _dense(graph: Graph, node: Node, place: _Place) -> Stage | None:
    return stages.pointwise(graph, node, place.tensor) if place.channels_first == (node.op == "Conv") else None


def _activation(graph: Graph, node: Node, place: _Place) -> Stage | None:
    return activation_of(graph, place.tensor, place.axis(graph))


def _skip(graph: Graph, node: Node, place: _Place) -> Stage | None:
    stage = stages.skip(graph, node, place.tensor)
    # A Pad that comes with it is one of axis 1.
    return stage if stage and (place.channels_first or len(stage.nodes) == 1) else None


def _is_closed(graph: Graph, run: _Run, free: Set[Node]) -> bool:
    """Whether the result has the input's pixels, and nothing outside reads a tensor or a shape from inside."""
    nodes = {node for stage in run.stages.values() for node in stage.nodes}
    operands = {run.start.tensor, *(stage.operand for stage in run.stages.values() if stage.operand)}
    output = list(run.stages.values())[-1].output
    needed = graph.between(operands, [output])
    shapes = [node for node in needed if node not in nodes]
    inner = {name for node in needed for name in node.outputs} - {output}
    known = {"", *operands, *inner, *graph.constants}
    private = {node.output for node in nodes} - {output}
    return (
        nodes <= free
        and _has_same_pixels(graph, run)
        and not any(graph.is_float(node.output) or len(node.outputs) > 1 for node in shapes)
        and all(name in known for node in needed for name in node.reads)
        and all(not graph.is_exposed(name) and set(graph.readers(name)) <= set(needed) for name in private)
        and all(set(graph.readers(node.output)) <= set(needed) for node in shapes if private.intersection(node.reads))
    )


def _has_same_pixels(graph: Graph, run: _Run) -> bool:
    """Whether the last Reshape gives back the axes of the input. They hold as many pixels, so one may be unknown."""
    reshapes = [node for stage in run.stages.values() for node in stage.nodes if node.op == "Reshape"]
    if not reshapes:
        return True
    before = run.start.pixels(graph)
    after = _Place(reshapes[-1].output, channels_first=False).pixels(graph)
    return len(before) == len(after) and sum(a is None or a != b for a, b in zip(before, after, strict=True)) <= 1


def _write(written: Written, kernel: Kernel) -> KernelCall:
    norms = [node for node in nodes_of(written.plan, kernel) if node.op == "LayerNormalization"]
    terms = [each for node in norms for each in (node.inputs[1], node.input(2) or np.zeros((), np.float32))]
    return write_call(written, kernel, kernel.settings["layout"], terms)


MLP = Kind("Mlp", on_codes=False, match=_match, work=work_in_loops, write=_write, ways=stages.ways_of)
