"""Samples in numpy's own files."""

import gc
import tempfile

import numpy as np
import pytest
from graphs import Sketch

import oxq


def in_version_2(path, x):
    with open(path, "wb") as file:
        np.lib.format.write_array(file, x, version=(2, 0))


@pytest.mark.parametrize("order", ["C", "F"])
@pytest.mark.parametrize(
    ("name", "save"), [("x.npy", np.save), ("x.npy", in_version_2), ("x.npz", np.savez), ("x.npz", np.savez_compressed)]
)
def test_a_file_gives_the_model_of_its_array_and_leaves_no_copy(name, save, order, tmp_path, monkeypatch):
    (scratch := tmp_path / "scratch").mkdir()
    monkeypatch.setattr(tempfile, "tempdir", str(scratch))
    s = Sketch("N", 8, 6, 6)
    model, x = s.model(s.conv(s.x, 8, 16, 3)), np.float32(s.normal(12, 8, 6, 6))
    save(tmp_path / name, np.asarray(x, order=order))
    assert oxq.quantize(model, tmp_path / name, fast=True).model.graph == oxq.quantize(model, x, fast=True).model.graph
    gc.collect()
    assert not list(scratch.iterdir())
