"""oxq's models beside what OpenVINO and LiteRT make of the same network with their own quantizers, at one thread.

    python benchmarks/other_runtimes.py FOLDER...

The folders are those that `run.py` takes. LiteRT is run where one also holds `model.keras`. Needs the `openvino`,
`fused` and `tf` extras, and `pip install nncf`.
"""

import contextlib
import logging
import os
import sys
from pathlib import Path

import numpy as np
import onnx

import oxq
from oxq.measure.sqnr import Comparison
from oxq.measure.timing import cpu_name, race, speedups
from oxq.models.runnable import Runnable
from oxq.targets.openvino import Compiled

EVALUATED = 160


def by_nncf(model, feeds):
    os.environ["CI"] = os.environ["NNCF_CI"] = "true"  # Or it reports its use to its makers.
    import nncf

    nncf.set_log_level(logging.ERROR)
    opset = next(entry.version for entry in model.opset_import if not entry.domain)
    return nncf.quantize(
        model if opset >= 13 else onnx.version_converter.convert_version(model, 13), nncf.Dataset(feeds)
    )


class OnLiteRt:
    """In float, or with `feeds` in full integers."""

    def __init__(self, path, output, feeds=None):
        import keras
        import tensorflow as tf
        from ai_edge_litert.interpreter import Interpreter

        network = keras.saving.load_model(path)
        # XNNPACK takes more of a graph whose batch is fixed.
        image = keras.Input(network.input_shape[1:], batch_size=1)
        converter = tf.lite.TFLiteConverter.from_keras_model(keras.Model(image, network(image)))
        if feeds:
            converter.optimizations = [tf.lite.Optimize.DEFAULT]
            converter.representative_dataset = lambda: (list(feed.values()) for feed in feeds)
        self.output, self.interpreter = output, Interpreter(model_content=converter.convert(), num_threads=1)
        self.interpreter.allocate_tensors()

    def run(self, feed):
        self.bound(feed)()
        return {self.output: self.interpreter.get_tensor(self.interpreter.get_output_details()[0]["index"])}

    def bound(self, feed):
        self.interpreter.set_tensor(self.interpreter.get_input_details()[0]["index"], *feed.values())
        return self.interpreter.invoke


def contestants(folder, model, feeds):
    name, saved = folder.name, folder / "model.keras"
    yield "onnxruntime, float", Runnable(model, name)
    yield "onnxruntime, oxq", Runnable(oxq.quantize(model, feeds).model, name)
    blocks = oxq.quantize(model, feeds, fused_blocks=True).model
    yield "onnxruntime, oxq --fused-blocks", Runnable(blocks, name, fused=True)
    yield "OpenVINO, float", Compiled(model, name, threads=1)
    yield "OpenVINO, oxq", Compiled(oxq.quantize(model, feeds, target="openvino").model, name, threads=1)
    yield "OpenVINO, NNCF", Compiled(by_nncf(model, feeds), name, threads=1)
    if saved.exists():
        yield "LiteRT, float", OnLiteRt(saved, model.graph.output[0].name)
        yield "LiteRT, int8", OnLiteRt(saved, model.graph.output[0].name, feeds)


def rows(folder):
    model = onnx.load(folder / "model.onnx")
    calibration, evaluation = (
        [{model.graph.input[0].name: x[None]} for x in np.load(folder / f"{name}.npy")]
        for name in ("calibration", "evaluation")
    )
    with contextlib.redirect_stdout(sys.stderr):
        names, models = zip(*contestants(folder, model, calibration), strict=True)
    expected = [models[0].run(feed) for feed in evaluation[:EVALUATED]]
    for name, loaded, speedup in zip(names, models, speedups(race(models, evaluation[0], seconds=8)), strict=True):
        sqnr = (
            ""
            if "float" in name
            else f"{Comparison(zip(expected, map(loaded.run, evaluation), strict=False)).sqnr_db:.1f}"
        )
        yield f"| {folder.name} | {name} | {sqnr} | {speedup:.2f} |"


if __name__ == "__main__":
    print(f"CPU: {cpu_name()}\n\n| Case | Model | SQNR, dB | Speed over onnxruntime's float |\n|---|---|---|---|")
    for argument in sys.argv[1:]:
        print(*rows(Path(argument)), sep="\n", flush=True)
