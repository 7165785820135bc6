"""What the user's own function ships is what is judged."""

import numpy as np
import onnx
import pytest
from graphs import Sketch, run

import oxq

X = np.float32(np.random.default_rng(0).normal(size=(100, 8)))


def shifted(shift):
    s = Sketch("N", 8)
    return s.model(s.Add(s.dense(s.Relu(s.dense(s.x, 8, 32)), 32, 6), shift, name="y"))


def both(shift):
    return [run(shifted(each), {"x": X})[0] for each in (0.0, shift)]


def binned(outputs, feed):
    outputs["y:0"] *= 4
    feed["x"][:] = 0
    return {"bin": np.floor(outputs["y:0"][:, 0]).astype(int)}


def test_the_agreement_is_that_of_the_functions_results_even_if_it_works_in_place():
    want, got = (np.floor(4 * y[:, 0]) for y in both(0.05))
    found = oxq.diff(shifted(0.0), shifted(0.05), X, postprocess=binned, min_agreement={"bin": 95})
    assert (found.verdict, found.agreement) == ("degraded", pytest.approx(100 * np.mean(want == got)))
    assert [output.name for output in found.outputs] == ["bin"] and "'bin' agrees on" in found.shortfalls[0]


def test_a_budget_is_met_on_the_functions_results():
    """The model's own outputs hardly change, but the function tells its two nearly equal columns apart."""
    s = Sketch("N", 8)
    hidden = s.Relu(s.dense(s.x, 8, 32))
    twins = s.filters(1, 32).T + 0.02 * s.filters(2, 32).T
    model = s.model(s.MatMul(hidden, twins, name="y"), s.dense(hidden, 32, 32))

    def is_ahead(outputs, feed):
        return {"ahead": outputs["y:0"][:, 0] > outputs["y:0"][:, 1]}

    def kept(**options):
        fresh = {"x": np.float32(np.random.default_rng(1).normal(size=(2000, 8)))}
        quantized = oxq.quantize(model, X, fast=True, **options).model
        return np.mean(np.equal(*(run(each, fresh)[0].argmax(1) for each in (model, quantized))))

    assert kept() < 0.95 < kept(postprocess=is_ahead, min_agreement=95)


@pytest.mark.parametrize("entry", [int, str, lambda index: (index, index + 1)], ids=["numbers", "texts", "rows"])
def test_a_list_loses_only_the_entries_that_change(entry):
    def over_one_half(outputs, feed):
        return {"found": [entry(index) for index in np.flatnonzero(outputs["y:0"][0] > 0.5)]}

    want, got = (y > 0.5 for y in both(0.1))
    assert (~want.any(axis=1) & got.any(axis=1)).any(), "some list is empty in float alone"
    found = oxq.diff(shifted(0.0), shifted(0.1), X, postprocess=over_one_half)
    assert found.agreement == pytest.approx(100 * want.sum() / got.sum())


@pytest.mark.parametrize("names", [("boxes", "scores", "labels"), ("boxes",)])
def test_every_box_that_is_shipped_counts_however_faint_or_crowded(names):
    def detections(outputs, feed):
        chosen = np.flatnonzero(outputs["y:0"][0] > 0.5)
        columns = {"boxes": [[i, 0, 50 + i, 50] for i in chosen], "scores": 0.3 - chosen / 100, "labels": 0 * chosen}
        return {name: columns[name] for name in names}

    want, got = ((y > 0.5).sum() for y in both(0.1))
    found = oxq.diff(shifted(0.0), shifted(0.1), X, postprocess=detections)
    assert (found.task, found.agreement) == ("boxes", pytest.approx(200 * want / (want + got)))


@pytest.mark.parametrize(
    ("function", "message"),
    [
        (lambda outputs, feed: outputs["z"], r"Your postprocess function raised KeyError at line \d+ of .*: 'z'"),
        (lambda outputs: outputs, "Your postprocess function raised TypeError"),
        (lambda outputs, feed: outputs["y:0"], "Return a dict of arrays"),
        (lambda outputs, feed: {"a": [[1], [1, 2]]}, "no array of numbers or texts for 'a'"),
        (lambda outputs, feed: {"a": None}, "no array of numbers or texts for 'a'"),
        (lambda outputs, feed: {str(feed["x"][0, 0] > 0): 1}, "the same names on every call"),
        (3, "Expected a function"),
        ("absent.py", "Cannot load your postprocess file"),
        (__file__, "has no function postprocess"),
    ],
)
def test_a_fault_in_the_function_is_the_users(function, message):
    with pytest.raises(oxq.OxqError, match=message):
        oxq.diff(shifted(0.0), shifted(0.0), X[:8], postprocess=function)


def test_a_config_file_names_the_function_beside_it_and_no_output_replaces_that(tmp_path):
    onnx.save(shifted(0.0), tmp_path / "model.onnx")
    (tmp_path / "own.py").write_text("def postprocess(outputs, feed):\n    return {'top': outputs['y:0'].argmax(1)}\n")
    (tmp_path / "oxq.toml").write_text('postprocess = "own.py"')
    result = oxq.quantize(tmp_path / "model.onnx", X[:8], config=tmp_path / "oxq.toml", fast=True)
    assert result.report.outputs[0].name == "top"
    with pytest.raises(oxq.OxqError, match=r"own\.py"):
        result.save(tmp_path / "own.py")
