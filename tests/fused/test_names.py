"""Each body has a name of its own, and the files of earlier releases, whose functions share names, still run."""

import numpy as np
import onnx
import pytest
from block_networks import efficient, sketch_of
from graphs import collect, decibels, kernels, optimized

import oxq
from oxq.fused.contract import MOST_NAMES
from oxq.fused.names import op_called
from oxq.measure.verdict import with_library


@pytest.fixture(scope="module", params=["fused_ops", "fused_blocks"])
def case(request):
    s, source = sketch_of(efficient)
    feeds = s.feeds(6, N=1, H=20, W=24)
    return source, oxq.quantize(source, feeds, fast=True, **{request.param: True}).model, feeds


def renamed(model, identify):
    """A copy, in which `identify` gives each function's name and overload."""
    copy = onnx.load_from_string(model.SerializeToString())
    copy.ir_version = 10
    for function in copy.functions:
        function.name, function.overload = identify(function.name)
    for node in copy.graph.node:
        if node.domain == "oxq":
            node.op_type, node.overload = identify(node.op_type)
    return copy


def with_overloads(model):
    return renamed(model, lambda name: (op_called(name), name))


def test_no_two_functions_share_a_name_and_the_library_takes_them_all(case):
    _, model, _ = case
    names = [function.name for function in model.functions]
    assert len(names) == len(set(names)) > len(set(map(op_called, names)))
    assert not any(function.overload for function in model.functions)
    taken = [node for node in optimized(model, fused=True).graph.node if node.domain == "oxq"]
    assert len(taken) == sum(node.domain == "oxq" for node in model.graph.node)


def test_a_file_with_overloads_still_runs_and_is_read(case):
    source, model, feeds = case
    stored = with_overloads(model)
    assert kernels(stored, fused=True) == kernels(model, fused=True)
    np.testing.assert_array_equal(collect(stored, feeds, fused=True), collect(model, feeds, fused=True))
    assert oxq.diff(source, stored, feeds).fused.kernels == oxq.inspect(model).fused.kernels


def test_it_is_refused_where_overloads_are_ignored(case, monkeypatch):
    source, model, feeds = case
    monkeypatch.setattr(with_library, "VERSION", "1.26.0")
    with pytest.raises(oxq.OxqError, match=r"1\.27 or later"):
        oxq.diff(source, with_overloads(model), feeds)
    with pytest.raises(oxq.OxqError, match=r"1\.27 or later"):
        oxq.inspect(with_overloads(model))


def test_a_function_beyond_the_last_name_runs_as_its_body(case):
    _, model, feeds = case
    first, second = (function.name for function in model.functions[:2])
    late = {first: f"{op_called(first)}_{MOST_NAMES - 1}", second: f"{op_called(second)}_{MOST_NAMES}"}
    crowded = renamed(model, lambda name: (late.get(name, name), ""))
    left = sum(node.op_type == second for node in model.graph.node)
    inspection = oxq.inspect(crowded)
    assert inspection.fused.kernels == sum(node.domain == "oxq" for node in model.graph.node) - left
    assert f"so {left} calls run as they do without it" in " ".join(inspection.warnings)
    assert decibels(collect(model, feeds), collect(crowded, feeds, fused=True)) > 25
