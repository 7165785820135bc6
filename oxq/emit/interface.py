"""Turn a written graph's float inputs and outputs into codes."""

from __future__ import annotations

from collections.abc import Container, Mapping

import msgspec

from oxq.emit.pins import HALF, as_signed, as_unsigned
from oxq.emit.writer import Writer
from oxq.errors import OxqError
from oxq.graph import Builder
from oxq.graph.integer_io import Coding


def make_interface_integer(
    writer: Writer, dtype: str, inputs: Mapping[str, Coding], float_outputs: Container[str]
) -> dict[str, Coding]:
    """Make the ends codes of that type, and say what the codes of each stand for."""
    graph = writer.graph
    plan = writer.plan
    signed = dtype == "int8"
    codings = dict(inputs)
    outputs = {
        name: writer.codes(name) for name in graph.outputs if plan.graph.is_float(name) and name not in float_outputs
    }
    if fixed := [
        name for name in outputs if name in graph.constants or any(name in n.captures for n in graph.readers(name))
    ]:
        raise OxqError(f"Output {fixed[0]!r} is a constant, or is read inside a subgraph, so it must stay float.")
    if wide := [name for name in outputs if plan.grids[name].bits != 8]:
        raise OxqError(f"Output {wide[0]!r} is 16-bit, so it cannot be {dtype}. Leave out --io, or keep it in 8 bits.")
    for name, codes in outputs.items():
        producer = graph.producer(name)
        assert producer is not None
        real = graph.fresh(f"{name}/real")
        graph.update(producer, outputs=tuple(real if output == name else output for output in producer.outputs))
        graph.redirect(name, real, graph.readers(name))
        build = Builder(graph, producer)
        if signed:
            as_signed(build, codes, name)
        else:
            build.op("Identity", codes, out=name)
        codings[name] = Coding.of(plan.grids[name])
    for name in inputs:
        readers = graph.readers(name)
        build = Builder(graph)
        quantizer = graph.producer(writer.coded.get(name, ""))
        graph.types.pop(name)
        codes = as_unsigned(build, name) if signed else name
        if floats := [node for node in readers if node is not quantizer and node.op not in ("Shape", "Size")]:
            graph.redirect(name, writer.dequantize(build, codes, plan.grids[name]), floats)
        if quantizer:
            graph.redirect(quantizer.output, codes, graph.readers(quantizer.output))
    shift = int(HALF) * signed
    return {
        name: msgspec.structs.replace(coding, dtype=dtype, zero_point=[point - shift for point in coding.zero_point])
        for name, coding in codings.items()
    }
