"""oxq's `openvino` target beside NNCF's default model, both run on OpenVINO at one thread.

    python benchmarks/on_openvino.py FOLDER...

The folders are those that `run.py` takes. Needs the `openvino` extra and `pip install nncf`.
"""

import logging
import os
import sys
from pathlib import Path

import numpy as np
import onnx

import oxq
from oxq.measure.fidelity import Comparison
from oxq.measure.timing import race, speedups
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


def row(folder):
    model = onnx.load(folder / "model.onnx")
    calibration, evaluation = (
        [{model.graph.input[0].name: x[None]} for x in np.load(folder / f"{name}.npy")]
        for name in ("calibration", "evaluation")
    )
    ours = oxq.quantize(model, calibration, target="openvino").model
    plain, *rivals = (Compiled(m, folder.name, threads=1) for m in (model, ours, by_nncf(model, calibration)))
    cells = [
        [f"{Comparison((plain.run(x), r.run(x)) for x in evaluation[:EVALUATED]).sqnr_db:.1f}" for r in rivals],
        [f"{r.kernels.integer} of {r.kernels.total}" for r in rivals],
        [f"{speedup:.2f}" for speedup in speedups(race([plain, *rivals], evaluation[0], seconds=5))[1:]],
    ]
    return f"| {folder.name} | {' | '.join(map(' / '.join, cells))} |"


if __name__ == "__main__":
    rows = [row(Path(argument)) for argument in sys.argv[1:]]
    print(
        "Each cell is oxq / NNCF.\n",
        "| Case | SQNR, dB | Layers in int8 | Speed over float |",
        "|---" * 4 + "|",
        *rows,
        sep="\n",
    )
