"""Carry out the user's overrides."""

from __future__ import annotations

from collections.abc import Mapping, Sequence

from oxq.config import Override
from oxq.errors import OxqError
from oxq.graph import Constraint, Graph, Need, Node, Pin
from oxq.graph.ways import UNCONSTRAINED
from oxq.ops import REARRANGEMENTS, WEIGHT_OPS, final_readers, source_of
from oxq.ops.record import Trait
from oxq.ops.table import having
from oxq.patterns import match
from oxq.patterns.survey import Survey
from oxq.plan import place
from oxq.plan.constraints.edits import current, fix_range, overrule, pin_builder, pin_tensor, results_of
from oxq.plan.constraints.globs import matching
from oxq.targets import Target

_POOLS = having(Trait.POOLS)


def apply_overrides(
    graph: Graph, overrides: Sequence[Override], found: Survey, ops: Mapping[str, str], target: Target
) -> None:
    chosen = [(override, matching(override.match, graph.nodes, found, ops)) for override in overrides]
    for override, nodes in chosen:
        _set_precision(graph, override, nodes)
        changes = {
            "per_tensor": override.per_tensor_weights,
            "range_method": override.range_method,
            "percentile": override.percentile,
        }
        for node in current(graph, nodes):
            graph.specify(node, **{key: value for key, value in changes.items() if value is not None})
        if override.quantize_pool_output is not None:
            _set_pools(graph, override, nodes)
    # These come last, since they add nodes and rename tensors.
    ranges = {name: o.range for o, nodes in chosen if o.range for name in results_of(graph, nodes)}
    for tensor, span in ranges.items():
        fix_range(graph, tensor, span, target)


def _set_precision(graph: Graph, override: Override, nodes: list[Node]) -> None:
    if override.precision == "float":
        overrule(graph, nodes, Constraint.in_float(f"it matches {override.match!r}, which is to stay float"))
    elif override.precision:
        bits = int(override.precision.removesuffix("-bit"))
        around = match(graph).around
        for node in current(graph, nodes):
            has_form = node in around and around[node][0].can_be_forced
            need = Need.ALWAYS if has_form else node.spec.need
            graph.constrain(graph.specify(node, bits=bits, need=need), UNCONSTRAINED)


def _set_pools(graph: Graph, override: Override, nodes: list[Node]) -> None:
    pools = [node for node in current(graph, nodes) if node.op in _POOLS]
    if not pools:
        raise OxqError(f"The override for {override.match!r} sets quantize_pool_output, but matches no pool.")
    for pool in pools:
        if override.quantize_pool_output:
            graph.constrain(graph.specify(current(graph, [pool])[0], need=Need.ALWAYS), UNCONSTRAINED)
            continue
        # Whatever ran in integers on the pool's output would have to round it first.
        readers = [reader.output for reader in final_readers(graph, pool.output, REARRANGEMENTS)]
        unrounded = [pool, *(node for node in graph.between((), readers) if _reads(graph, node, pool.output))]
        reason = f"the output of the pool {pool.label!r} is not to be quantized"
        overrule(graph, unrounded, Constraint.weight_only(reason))


def _reads(graph: Graph, node: Node, tensor: str) -> bool:
    return any(source_of(graph, name) == tensor for name in node.inputs)


def convert_between_widths(graph: Graph, target: Target) -> None:
    """Pin each tensor whose readers want another width. An 8-bit kernel cannot read 16-bit codes, nor QNN mix any."""
    if not target.form.whole_graph and all(node.spec.bits == 8 for node in graph.nodes):
        return
    integer = {node.name for node in place(graph).static}
    for tensor in [name for node in graph.nodes if node.name in integer for name in node.outputs]:
        producer = graph.producer(tensor)
        assert producer is not None
        readers = [node for node in graph.value_readers(tensor) if node.name in integer]
        others = [node for node in readers if node.spec.bits != producer.spec.bits and not node.pin]
        if others and (target.form.whole_graph or producer.spec.bits == 16):
            graph.redirect(tensor, pin_builder(graph, others[0]).pin(tensor, Pin(tie=f"{tensor}/converted")), others)
        elif target.form.whole_graph and producer.op in WEIGHT_OPS and not readers:
            pin_tensor(graph, tensor, Pin(tie=tensor))  # A Gemm would hand over floats.
