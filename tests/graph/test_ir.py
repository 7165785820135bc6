"""The graph, its builder, and the loop that applies rewrites."""

import numpy as np
import pytest
from graphs import Sketch, graph_of, run

import oxq
from oxq.graph import Builder, Constraint, rewrite
from oxq.graph.builder import bypass
from oxq.graph.protos import write_model


def chain():
    s = Sketch("N", 3)
    turned = s.Transpose(s.Mul(s.x, 2.0, name="double"), perm=[1, 0], name="turn")
    return graph_of(s.model(s.Relu(turned, name="end")))


def names(graph):
    return [node.name for node in graph.nodes]


def test_defining_a_tensor_anew_drops_what_only_the_old_definition_needed():
    graph = chain()
    Builder(graph, graph.producer("turn:0")).op("Transpose", "x", perm=[1, 0], out="turn:0")
    assert names(graph) == ["turn/Transpose", "end"]
    assert not graph.constants
    assert not graph.producer("double:0")


def test_a_copy_is_edited_alone():
    graph = chain()
    copy = graph.copy()
    copy.freeze("double:0", np.ones((1, 3), np.float32))
    assert (names(graph), names(copy)) == (["double", "turn", "end"], ["turn", "end"])


def test_between_gives_only_what_is_missing_in_an_order_that_runs():
    assert [node.name for node in chain().between({"double:0"}, ["end:0"])] == ["turn", "end"]


def test_a_new_node_inherits_origins_and_marks_and_has_a_type():
    graph = chain()
    held = graph.constrain(graph.specify(graph.producer("double:0"), bits=16), Constraint.in_float("why"))
    y = Builder(graph, held, graph.producer("turn:0")).op("Add", "x", 1.0)
    node = graph.producer(y)
    assert (node.origins, node.constraint.reason, node.spec.bits) == (("double", "turn"), "why", 16)
    assert graph.is_float(y) and graph.shape(y) == ("N", 3)


def test_fresh_names_are_never_taken():
    graph = chain()
    assert len({"double", graph.fresh("double"), graph.fresh("double")}) == 3


def test_bypassing_an_output_keeps_its_name():
    graph = chain()
    assert bypass(graph, graph.producer("end:0"), "turn:0")
    model = write_model(graph)
    assert [value.name for value in model.graph.output] == ["end:0"]
    assert run(model, {"x": -np.ones((1, 3), np.float32)})[0].tolist() == [[-2]] * 3


def test_rewrites_that_undo_each_other_raise_rather_than_hang():
    def restless(graph, node):
        return bool(graph.update(node))

    with pytest.raises(RuntimeError, match="restless"):
        rewrite(chain(), [restless])


def test_a_pattern_cannot_change_the_graph_through_attributes():
    @oxq.pattern("meddler", "Transpose")
    def reverses(graph, node):
        assert node.attrs["perm"] == [1, 0]
        node.attrs["perm"].reverse()

    @oxq.pattern("meddler", "Transpose")
    def assigns(graph, node):
        node.attrs["perm"] = [0, 1]

    s = Sketch(4, 4)
    model, feeds = s.model(s.Transpose(s.dense(s.x, 4, 4), perm=[1, 0])), s.feeds(4)
    assert oxq.quantize(model, feeds, patterns=[reverses]).model.graph == oxq.quantize(model, feeds).model.graph
    with pytest.raises(oxq.OxqError, match=r"meddler.*TypeError"):
        oxq.quantize(model, feeds, patterns=[assigns])
