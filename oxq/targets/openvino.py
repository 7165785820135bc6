"""Compile and run a model with OpenVINO, where that is installed."""

from __future__ import annotations

import os
from collections import Counter
from collections.abc import Callable, Iterator
from functools import partial
from importlib import import_module
from importlib.util import find_spec
from threading import Lock
from typing import Any

import onnx

from oxq import bulk
from oxq.errors import OxqError, cause
from oxq.facts.parts import FloatNode, Kernels
from oxq.graph import Feed
from oxq.graph.integer_io import decoded, encoded, read_codings
from oxq.models.runnable import Executable
from oxq.ops import AVERAGES, WEIGHT_OPS
from oxq.targets.protocol import Form, KernelCensus, Target
from oxq.targets.simulated import Simulated

_LAYERS = ("Convolution", "GroupConvolution", "Deconvolution", "FullyConnected", "MatMul", "RNNSeq", "RNNCell")


class OpenVino(Simulated):
    name = "OpenVINO"
    can_be_timed = True

    @property
    def runs_here(self) -> bool:
        return find_spec("openvino") is not None

    @property
    def basis(self) -> str:
        if self.runs_here:
            return "run on OpenVINO"
        return "simulated on onnxruntime; install the openvino package to have it run on OpenVINO"

    def load(self, model: onnx.ModelProto, what: str, threads: int = 1) -> Executable:
        return Compiled(model, what, threads) if self.runs_here else super().load(model, what)

    def census(self, model: onnx.ModelProto, what: str) -> KernelCensus:
        return KernelCensus(Compiled(model, what, 1).kernels) if self.runs_here else super().census(model, what)

    def float_nodes(self, model: onnx.ModelProto, what: str) -> list[FloatNode]:
        return Compiled(model, what, 1).float_layers


OPENVINO = Target(
    OpenVino(),
    Form(
        pair_safe=True,
        float_bias=True,
        rounded_ops=(*WEIGHT_OPS, *AVERAGES, "Add", "Mul", "Concat", "ReduceMax", "ReduceMin", "GlobalMaxPool"),
        activation_bits=(8,),
        shields_channel_constants=True,
    ),
)


def _openvino() -> Any:
    """Importing it sends a usage event to its makers, unless CI is set. oxq must not cause that."""
    if not find_spec("openvino"):
        raise OxqError('This takes the openvino extra. In a clone of oxq, run: pip install ".[openvino]"')
    before = os.environ.get("CI")
    os.environ["CI"] = "true"
    try:
        return import_module("openvino")
    finally:
        os.environ.pop("CI") if before is None else os.environ.update(CI=before)


class Compiled:
    def __init__(self, model: onnx.ModelProto, what: str, threads: int) -> None:
        self._what = what
        self._outputs = [value.name for value in model.graph.output]
        self._codings = read_codings(model)
        # Left alone, it would run float layers in bfloat16 on some CPUs.
        settings = {"INFERENCE_NUM_THREADS": threads, "NUM_STREAMS": 1, "INFERENCE_PRECISION_HINT": "f32"}
        core = _openvino().Core()
        self._turn = Lock()
        try:
            with bulk.loadable(model) as source:
                self._model = core.compile_model(core.read_model(source), "CPU", settings)
        except RuntimeError as error:
            raise OxqError(f"OpenVINO cannot compile {what}: {cause(error)}") from error

    def run(self, feed: Feed) -> dict[str, Any]:
        try:
            with self._turn:  # Its calls share one request.
                outputs = self._model(encoded(feed, self._codings)).to_tuple()
        except RuntimeError as error:
            raise OxqError(f"OpenVINO cannot run {self._what}: {cause(error)}") from error
        return decoded(dict(zip(self._outputs, outputs, strict=True)), self._codings)

    def bound(self, feed: Feed) -> Callable[[], object]:
        return partial(self.run, feed)

    @property
    def kernels(self) -> Kernels:
        kinds = Counter(kind for _, kind, _ in self._steps() if kind not in ("Const", "Input", "Output"))
        layers = sum(kinds[kind] for kind in _LAYERS)
        return Kernels(
            layers - len(self.float_layers),
            layers,
            kinds["FakeQuantize"],
            0,
            dict(kinds),
            kinds["RNNSeq"] + kinds["RNNCell"],
        )

    @property
    def float_layers(self) -> list[FloatNode]:
        return [
            FloatNode(name, kind, f"OpenVINO computes it in {precision}: it needs a rounded input and int8 weights")
            for name, kind, precision in self._steps()
            if kind in _LAYERS and precision not in ("u8", "i8")
        ]

    def _steps(self) -> Iterator[tuple[str, str, str]]:
        """From its runtime graph: each one's name, kind, and the precision that it really computes in."""
        for op in self._model.get_runtime_model().get_ordered_ops():
            info = op.get_rt_info()
            yield op.get_friendly_name(), info["layerType"].astype(str), info["runtimePrecision"].astype(str)
