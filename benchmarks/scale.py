"""Time and peak memory, at one size and at ten times it: of `quantize` by weights, and of `diff` by rows.

    python benchmarks/scale.py [--megabytes N...] [--rows N...] [--fast]

The networks are stacks of dense layers with random weights. Memory is the largest resident size of the process.
"""

import argparse
import os
import subprocess
import sys
import tempfile
import time
from itertools import pairwise
from pathlib import Path

import numpy as np
from onnx import TensorProto, helper

OXQ = [sys.executable, "-m", "oxq"]
WIDTH = 2048


def write_network(folder, widths, rows):
    """With external data, a layer at a time, so that this process stays small."""
    rng, nodes, weights, x = np.random.default_rng(0), [], [], "x"
    with open(folder / "weights", "wb") as file:
        for index, shape in enumerate(pairwise(widths)):
            values = rng.standard_normal(shape, np.float32) * np.float32((2 / shape[0]) ** 0.5)
            tensor = TensorProto(name=f"w{index}", dims=shape, data_type=TensorProto.FLOAT)
            tensor.data_location = TensorProto.EXTERNAL
            for key, value in {"location": "weights", "offset": file.tell(), "length": values.nbytes}.items():
                tensor.external_data.add(key=key, value=str(value))
            file.write(values.data)
            weights.append(tensor)
            nodes.append(helper.make_node("MatMul", [x, tensor.name], [f"y{index}"]))
            nodes.append(helper.make_node("Relu", [f"y{index}"], [x := f"x{index}"]))
    nodes[-1] = helper.make_node("Softmax", nodes[-1].input, [x])
    ends = [[helper.make_tensor_value_info(*end)] for end in (("x", 1, ["N", widths[0]]), (x, 1, ["N", widths[-1]]))]
    graph = helper.make_graph(nodes, "stack", *ends, weights)
    model = helper.make_model(graph, opset_imports=[helper.make_opsetid("", 17)], ir_version=9)
    (folder / "model.onnx").write_bytes(model.SerializeToString())
    np.save(folder / "x.npy", rng.standard_normal((rows, widths[0]), np.float32))
    return (folder / "weights").stat().st_size


def measured(folder, *arguments):
    """Seconds, and peak bytes."""
    start = time.perf_counter()
    child = subprocess.Popen([*OXQ, *arguments], cwd=folder, stdout=subprocess.DEVNULL)
    _, status, usage = os.wait4(child.pid, 0)
    if status:
        raise SystemExit(f"oxq {' '.join(arguments)} failed")
    return time.perf_counter() - start, usage.ru_maxrss * (1 if sys.platform == "darwin" else 1024)


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--megabytes", type=int, nargs="*", default=[50, 500])
    parser.add_argument("--rows", type=int, nargs="*", default=[100_000, 1_000_000])
    parser.add_argument("--fast", action="store_true", help="quantize with --fast")
    arguments = parser.parse_args()
    quantize = ["quantize", "model.onnx", "--data", "x.npy", *["--fast"] * arguments.fast]
    print("| Command | Size | Seconds | Peak, MB | Peak over the model's size |\n|---|---|---|---|---|")
    for megabytes in arguments.megabytes:
        with tempfile.TemporaryDirectory() as folder:
            size = write_network(Path(folder), [WIDTH] * (round(megabytes * 1e6 / 4 / WIDTH**2) + 1) + [10], 64)
            seconds, peak = measured(folder, *quantize)
        print(f"| quantize | {size / 1e6:.0f} MB | {seconds:.0f} | {peak / 1e6:.0f} | {peak / size:.1f} |", flush=True)
    for rows in arguments.rows:
        with tempfile.TemporaryDirectory() as folder:
            write_network(Path(folder), [16, 32, 5], 256)
            measured(folder, *quantize)
            write_network(Path(folder), [16, 32, 5], rows)
            seconds, peak = measured(folder, "diff", "model.onnx", "model.int8.onnx", "--data", "x.npy")
        print(f"| diff | {rows:,} rows | {seconds:.0f} | {peak / 1e6:.0f} | |", flush=True)


if __name__ == "__main__":
    main()
