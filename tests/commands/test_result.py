"""Saving loses nothing."""

import os

import numpy as np
import onnx
import pytest
from cases import tiny

import oxq


@pytest.mark.posix
def test_save_never_replaces_an_input(tmp_path):
    onnx.save(tiny(), tmp_path / "model.onnx")
    np.save(tmp_path / "x.npy", np.eye(8))
    os.link(tmp_path / "model.onnx", tmp_path / "hard.onnx")
    (tmp_path / "soft.onnx").symlink_to("model.onnx")
    result = oxq.quantize(tmp_path / "model.onnx", tmp_path / "x.npy")
    before = {path: path.read_bytes() for path in tmp_path.iterdir()}
    for path in [*before, tmp_path, tmp_path / "nowhere/out.onnx"]:
        with pytest.raises(oxq.OxqError, match="write"):
            result.save(path)
    assert {path: path.read_bytes() for path in tmp_path.iterdir()} == before


def test_an_interrupted_save_leaves_the_old_file_and_nothing_else(tmp_path, monkeypatch, fixture_result):
    def interrupt(_):
        raise KeyboardInterrupt

    (tmp_path / "out.onnx").write_bytes(b"old")
    monkeypatch.setattr(os, "fsync", interrupt)
    with pytest.raises(KeyboardInterrupt):
        fixture_result.save(tmp_path / "out.onnx")
    assert [path.read_bytes() for path in tmp_path.iterdir()] == [b"old"]
