"""Import, folding, sorting and cutting, which onnx-graphsurgeon does."""

import numpy as np
import onnx
import onnx_graphsurgeon as gs
import pytest
from graphs import Sketch, assert_integer, graph_of, kernels, quantized, run, sqnr
from onnx import TensorProto, helper, numpy_helper

import oxq
from oxq.graph.protos import all_graphs
from oxq.models.surgery import edited


def two_layers():
    s = Sketch("N", 8)
    hidden = s.Relu(s.dense(s.x, 8, 16), name="hidden")
    return s, s.model(s.dense(hidden, 16, 4))


def branch(s, build):
    """A subgraph of the nodes that `build` adds."""
    start = len(s.nodes)
    ends = [helper.make_tensor_value_info(name, TensorProto.FLOAT, None) for name in build()]
    nodes, s.nodes = s.nodes[start:], s.nodes[:start]
    return helper.make_graph(nodes, "branch", [], ends)


def test_a_graphsurgeon_graph_works_in_every_function_and_stays_as_it_is():
    s, model = two_layers()
    graph, feeds = gs.import_onnx(model), s.feeds(4)
    before = gs.export_onnx(graph).SerializeToString()
    result = oxq.quantize(graph, feeds)
    assert result.model.graph.node == oxq.quantize(model, feeds).model.graph.node
    assert oxq.diff(graph, gs.import_onnx(result.model), feeds).sqnr_db > 30
    assert oxq.inspect(graph).patterns["gemm"] == 2
    assert gs.export_onnx(graph).SerializeToString() == before


def test_a_graph_that_was_built_in_graphsurgeon():
    x, y = gs.Variable("x", np.float32, ["N", 4]), gs.Variable("y", np.float32, ["N", 4])
    graph = gs.Graph(
        [gs.Node("MatMul", inputs=[x, gs.Constant("w", np.eye(4, dtype=np.float32))], outputs=[y])], [x], [y]
    )
    assert_integer(oxq.quantize(graph, np.random.default_rng(0).normal(size=(8, 4))))


@pytest.mark.parametrize("name", ["hidden:0", "hidden"])
def test_the_two_halves_of_a_cut_model_make_the_whole(name):
    s, model = two_layers()
    model.metadata_props.add(key="owner", value="us")
    feeds = s.feeds()
    first = oxq.quantize(model, feeds, outputs=[name]).model
    middles = [{"hidden:0": run(first, feed)[0]} for feed in feeds]
    second = oxq.quantize(model, middles, inputs=[name]).model
    assert np.allclose(run(second, middles[0])[0], run(model, feeds[0])[0], atol=0.05)
    assert first.metadata_props[0].value == "us"
    assert oxq.inspect(model, inputs=[name]).inputs == {"hidden:0": "float32 [?, 16]"}
    assert oxq.diff(model, first, feeds, outputs=[name]).sqnr_db > 30


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"outputs": ["hiden:0"]}, "Did you mean 'hidden:0'"),
        ({"inputs": ["hidden"], "outputs": ["add1"]}, "do not need"),
    ],
)
def test_a_cut_that_cannot_be_made(options, message):
    with pytest.raises(oxq.OxqError, match=message):
        oxq.inspect(two_layers()[1], **options)


def test_a_constant_if_is_replaced_by_its_branch():
    s = Sketch("N", 8)
    hidden = s.Relu(s.dense(s.x, 8, 8))
    taken = branch(s, lambda: [s.dense(hidden, 8, 8), s.Identity(hidden)])
    other = branch(s, lambda: [s.Neg(hidden), s.Abs(hidden)])
    is_wide = s.Equal(s.Shape(s.x, start=1), [8])
    y, z = s.If(is_wide, then_branch=taken, else_branch=other, outputs=2)
    result = quantized(s, s.Add(y, z))
    assert_integer(result)
    assert "If" not in {node.op_type for node in result.model.graph.node}


@pytest.mark.parametrize("kind", ["integers", "outer product"])
def test_a_large_constant_that_a_small_one_describes_stays_described(kind):
    s = Sketch("N", 8)
    if kind == "integers":
        table = s.ConstantOfShape([2000, 2000], value=numpy_helper.from_array(np.ones(1, np.int64)))
    else:
        table = s.Neg(s.Mul(s.normal(2000, 1), s.normal(1, 2000)))
    result = quantized(s, s.dense(s.x, 8, 4), s.Gather(table, s.ArgMax(s.x, axis=1, keepdims=0)))
    assert result.model.ByteSize() < 30_000


def test_a_large_constant_on_the_way_to_weights_is_folded():
    s = Sketch("N", 300)
    update = s.MatMul(s.normal(300, 2, spread=0.1), s.normal(2, 300, spread=0.1))
    assert_integer(quantized(s, s.MatMul(s.x, s.Add(s.filters(300, 300), update))))


def test_a_long_model_out_of_order_with_dead_nodes_is_sorted(capfd):
    s = Sketch("N", 8, opset=11)
    y = s.Add(s.dense(s.x, 8, 8), s.Unsqueeze(s.Neg(s.Unsqueeze(1.0, axes=[0])), axes=[0]))
    s.Sin(y)
    for _ in range(1200):
        y = s.Abs(y)
    model = s.model(y)
    model.graph.node.reverse()
    assert {node.op for node in graph_of(model).nodes} == {"MatMul", "Add", "Abs"}
    assert capfd.readouterr() == ("", "")


def test_a_round_trip_keeps_odd_attributes_and_stores_a_shared_weight_once():
    s = Sketch("N", 8)
    weights = s.constant(s.filters(8, 8))
    branches = {key: branch(s, lambda: [s.MatMul(s.x, weights, name="same")]) for key in ("then_branch", "else_branch")}
    y = s.Add(s.If(s.Greater(s.ReduceSum(s.x), 0.0), **branches), s.Constant(value_floats=[0.5]))
    model = s.model(y)
    assert sqnr(model, edited(model), s.feeds(2)) > 100
    odd = [helper.make_attribute("raw", b"\xff"), helper.make_attribute("none", [], attr_type=onnx.AttributeProto.INTS)]
    model.graph.node[-1].attribute.extend(odd)
    result = edited(model)
    assert list(result.graph.node[-1].attribute) == odd
    assert [tensor.name for graph in all_graphs(result.graph) for tensor in graph.initializer].count(weights) == 1


@pytest.mark.parametrize(("axis", "lookups"), [(-1, 0), (1, 0), (0, 1)])
def test_a_size_that_the_graph_fixes_is_not_looked_up_on_each_call(axis, lookups):
    s = Sketch("N", 16)
    size = s.Cast(s.Gather(s.Shape(s.x), np.array(axis)), to=onnx.TensorProto.FLOAT)
    model = s.model(s.Div(s.dense(s.x, 16, 8), s.Sqrt(size)))
    result = oxq.quantize(model, s.feeds(8), fast=True).model
    assert kernels(result)["Shape"] == lookups
    assert sqnr(model, result, [{"x": np.tile(s.feeds(1)[0]["x"], (5, 1))}]) > 30
