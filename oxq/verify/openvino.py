"""Compile and run a model with OpenVINO, where that is installed."""

from __future__ import annotations

import os
from collections import Counter
from importlib import import_module
from importlib.util import find_spec
from typing import Any

import onnx

from oxq.errors import OxqError, cause
from oxq.graph import Feed
from oxq.report.facts import Kernels

_LAYERS = ("Convolution", "GroupConvolution", "Deconvolution", "FullyConnected", "MatMul")


def is_installed() -> bool:
    return find_spec("openvino") is not None


def _openvino() -> Any:
    """Importing it sends a usage event to its makers, unless CI is set. oxq must not cause that."""
    if not is_installed():
        raise OxqError('This takes the openvino extra. In a clone of oxq, run: pip install ".[openvino]"')
    before = os.environ.get("CI")
    os.environ["CI"] = "true"
    try:
        return import_module("openvino")
    finally:
        os.environ.pop("CI") if before is None else os.environ.update(CI=before)


class Compiled:
    """It runs like a `Runnable`."""

    def __init__(self, model: onnx.ModelProto, what: str, threads: int) -> None:
        self._what, self._outputs = what, [value.name for value in model.graph.output]
        # Left alone, it would run float layers in bfloat16 on some CPUs.
        settings = {"INFERENCE_NUM_THREADS": threads, "NUM_STREAMS": 1, "INFERENCE_PRECISION_HINT": "f32"}
        core = _openvino().Core()
        try:
            self._model = core.compile_model(core.read_model(model.SerializeToString()), "CPU", settings)
        except RuntimeError as error:
            raise OxqError(f"OpenVINO cannot compile {what}: {cause(error)}") from error

    def run(self, feed: Feed) -> dict[str, Any]:
        try:
            return dict(zip(self._outputs, self._model(feed).to_tuple(), strict=True))
        except RuntimeError as error:
            raise OxqError(f"OpenVINO cannot run {self._what}: {cause(error)}") from error

    @property
    def kernels(self) -> Kernels:
        """From its runtime graph, which gives the precision that each layer really computes in."""
        infos = [op.get_rt_info() for op in self._model.get_runtime_model().get_ordered_ops()]
        found = [(info["layerType"].astype(str), info["runtimePrecision"].astype(str)) for info in infos]
        layers = [precision for kind, precision in found if kind in _LAYERS]
        kinds = Counter(kind for kind, _ in found if kind not in ("Const", "Input", "Output"))
        return Kernels(sum(p in ("u8", "i8") for p in layers), len(layers), kinds["FakeQuantize"], 0, dict(kinds))
