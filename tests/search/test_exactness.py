"""A rewrite that changes a model's results never reaches a file."""

import pytest
from graphs import Sketch, assert_integer, quantized

from oxq.graph import Builder
from oxq.rewrites import normalize
from oxq.search import exactness


def drops_the_sign(graph, node):
    return node.op == "Atan" and bool(Builder(graph, node).op("Abs", node.inputs[0], out=node.output))


def breaks_the_shape(graph, node):
    return node.op == "Atan" and bool(Builder(graph, node).op("Reshape", node.inputs[0], [7, 7], out=node.output))


@pytest.mark.parametrize("rule", [drops_the_sign, breaks_the_shape])
def test_a_faulty_rewrite_is_found_left_out_and_named(monkeypatch, rule):
    monkeypatch.setattr(normalize, "_SPELLING", (rule, *normalize._SPELLING))
    monkeypatch.setattr(exactness, "NORMALIZATIONS", (rule.__name__, *exactness.NORMALIZATIONS))
    s = Sketch("N", 8)
    result = quantized(s, s.Atan(s.dense(s.x, 8, 4)))
    assert_integer(result)
    (warning,) = [warning for warning in result.report.warnings if "left out" in warning]
    assert rule.__name__ in warning
