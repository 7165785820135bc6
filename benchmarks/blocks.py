"""Time the library's kernels on small networks: their share of this CPU's peak, and the cost model's rates for them.

    python benchmarks/blocks.py avx512|avx_vnni|avx2|neon_dot|neon [--rates]

It needs gcc. Name the loops that use the same instructions as onnxruntime does here. The other rates may come from
another CPU, so these are scaled by how far the cost model is off for onnxruntime's own integer Convs.
"""

import os
import subprocess
import sys
import tempfile
import time
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from scipy.optimize import nnls

import oxq
from oxq.emit.export import Exporter
from oxq.fit import fit
from oxq.graph import Builder, Constraint, Graph, TensorType
from oxq.graph.layers import as_layer
from oxq.graph.protos import write_model
from oxq.graph.shapes import infer_all
from oxq.graph.ways import FLOAT, WEIGHT_ONLY
from oxq.kernels import KINDS, Scope, kernels_on_floats
from oxq.kernels.costs import CostsWithKernels
from oxq.measure.timing import cpu_name
from oxq.models.runnable import Runnable
from oxq.ops.cost import CostModel
from oxq.ops.rates import WITH_VNNI, WITHOUT_VNNI
from oxq.plan import place
from oxq.targets import TARGETS

WORKS = [kind for kind in WITH_VNNI if kind.startswith(("block ", "winograd "))]
REPEATS = 3
RANDOM_NETWORKS = 140
PASSES = 8
#: Side, channels, and channels in the middle: three stages of EfficientNet-B0.
SHOWN = [(56, 24, 144), (14, 112, 672), (7, 192, 1152)]
#: Side and channels: three stages of a ResNet.
DENSE = [(56, 64), (28, 128), (14, 256)]


@dataclass(frozen=True)
class Conv:
    outputs: int
    size: int = 1
    groups: int = 1


@dataclass
class Trial:
    model: Runnable
    feed: dict
    #: The number of calls, and then each kind of work.
    work: np.ndarray


def peaks(loops):
    """In billions of multiplications a second: of floats, and of integers."""
    source = Path(oxq.__file__).parent / "fused" / "floats" / "cpus" / f"{loops}.c"
    with tempfile.TemporaryDirectory() as folder:
        program, code = Path(folder, "peak"), Path(__file__).with_name("peak.c")
        command = ["gcc", "-O2", f'-DCPU_FILE="{source}"', code, "-o", program]
        subprocess.run(command, env=os.environ | {"LD_PRELOAD": ""}, check=True)  # gcc crashes under older_cpu.c.
        return [float(word) for word in subprocess.check_output([program]).split()]


def network(side, channels, layers, activation=None):
    """Repeat the layers, between tensors with their channels last. "norm" stands for a LayerNorm, "skip" for a sum."""
    rng = np.random.default_rng(0)
    graph = Graph(["x"], ["y"], {"": 20})
    graph.types["x"] = graph.types["y"] = TensorType(np.dtype(np.float32), (1, side, side, channels))
    build = Builder(graph)
    y = start = build.channels_first("x")
    for layer in layers * REPEATS:
        if layer == "norm":
            y = build.channels_first(build.op("LayerNormalization", build.channels_last(y), np.ones(channels)))
        elif layer == "skip":
            y = start = build.op("Add", y, start)
        else:
            shape = (layer.outputs, channels // layer.groups, layer.size, layer.size)
            weights = rng.normal(0, np.prod(shape[1:]) ** -0.5, shape)
            y = build.op("Conv", y, weights, rng.normal(size=shape[0]), pads=[layer.size // 2] * 4, group=layer.groups)
            if activation and layer.outputs >= channels:
                y = build.op("Mul", y, build.op("Sigmoid", y)) if activation == "swish" else build.op(activation, y)
            channels = layer.outputs
    build.op("Transpose", y, perm=[0, 2, 3, 1], out="y")
    infer_all(graph)
    return graph, {"x": rng.normal(size=graph.shape("x")).astype(np.float32)}


def trial_of(graph, feed, *, integer=True, winograd=False):
    def is_wanted(kernel):
        return winograd or kernel.op != "Winograd"

    kernels = kernels_on_floats(Scope(place(graph), graph.nodes[1:-1], is_wanted=is_wanted))
    graph.kernels = {name: kernel for kernel in kernels for name in kernel.nodes}
    for node in graph.nodes:
        layer = as_layer(graph, node)
        ways = KINDS[graph.kernels[node.name].op].ways(layer) if layer else [FLOAT]
        graph.constrain(node, Constraint.exactly(ways[0] if integer or not layer else WEIGHT_ONLY, ""))
    placement = place(graph)
    model = Exporter(write_model(graph))(fit(placement, {}, TARGETS["cpu"]))
    costs = CostsWithKernels(graph, feed, [])
    works = [costs.in_kernel(node, way) for node, way in placement.ways.items() if node.name in graph.kernels]
    amounts = [sum(work.get(kind, 0) for work in works) for kind in WORKS]
    return Trial(Runnable(model, "the kernels", fused=True), feed, np.array([len(kernels), *amounts]))


def stock_trial(side, channels):
    """Its work is the time that the cost model expects."""
    graph, feed = network(side, channels, [Conv(channels, 3)], "Relu")
    costs = CostModel(graph, feed, [WITHOUT_VNNI if sys.argv[1] in ("avx2", "neon") else WITH_VNNI])
    model = oxq.quantize(write_model(graph), [feed] * 2, fast=True).model
    return Trial(Runnable(model, "the default"), feed, costs.total(place(graph).static))


def nanoseconds(trials):
    """Give each trial's time on this thread's clock. A busy machine only adds time, so the least is taken."""

    def once(trial):
        start = time.thread_time_ns()
        trial.model.run(trial.feed)
        return time.thread_time_ns() - start

    return np.min([[min(once(trial) for _ in range(3)) for trial in trials] for _ in range(PASSES)], axis=0)


def show_shares(loops):
    shown = {}
    for side, narrow, wide in SHOWN:
        size = f"{side}x{side}, {narrow} and {wide} channels"
        for name, integer in (("integers", True), ("floats", False)):
            trial = trial_of(*network(side, narrow, [Conv(wide), Conv(narrow)]), integer=integer)
            shown[f"{size}, 1x1 in {name}"] = trial, side**2 * 2 * narrow * wide, integer
        trial = trial_of(*network(side, wide, [Conv(wide, 5, wide)]))
        shown[f"{size}, depthwise 5x5"] = trial, side**2 * 25 * wide, False
    for side, channels in DENSE:
        trials = {"by onnxruntime": stock_trial(side, channels)}
        for name, winograd in (("in strips", False), ("by Winograd", True)):
            trials[name] = trial_of(*network(side, channels, [Conv(channels, 3)], "Relu"), winograd=winograd)
        for name, trial in trials.items():
            shown[f"{side}x{side}, {channels} channels, 3x3 {name}"] = trial, side**2 * 9 * channels**2, True
    before = peaks(loops)
    times = nanoseconds([trial for trial, _, _ in shown.values()])
    highest = np.maximum(before, peaks(loops))
    print(f"{cpu_name()}. Peak: {highest[0]} GMAC/s in floats, {highest[1]} in integers")
    for (name, (_, products, integer)), taken in zip(shown.items(), times, strict=True):
        rate = REPEATS * products / taken
        print(f"{name}: {rate:.0f} GMAC/s, {100 * rate / highest[int(integer)]:.0f}% of peak")


def random_trial(rng):
    side = int(rng.choice([1, 7, 14, 16, 28, 32, 56, 80]))
    narrow = 8 * int(rng.integers(1, 3 + 280 // max(side, 6)))
    wide = narrow * int(rng.choice([1, 3, 4]))
    size = int(rng.choice([3, 5]))
    kinds = {
        "pointwise": [Conv(wide), Conv(narrow), "skip"],
        "dense": [Conv(narrow, 3)],
        "winograd": [Conv(narrow, 3), "skip"],
        "wide winograd": [Conv(min(wide, 256), 3), Conv(narrow)],
        "grouped": [Conv(narrow, 3, narrow // 8)],
        "separable": [Conv(narrow, size, narrow), Conv(narrow)],
        "inverted": [Conv(wide), Conv(wide, size, wide), Conv(narrow), "skip"],
        "mlp": ["norm", Conv(wide), Conv(narrow), "skip"],
    }
    kind = rng.choice(list(kinds)) if side > 1 else "pointwise"
    activation = "Gelu" if kind == "mlp" else rng.choice(["Relu", "swish"]).item()
    graph, feed = network(side, narrow, kinds[kind], activation)
    return trial_of(graph, feed, integer=rng.random() < 0.75, winograd="winograd" in kind)


def fit_rates():
    rng = np.random.default_rng(0)
    trials = [random_trial(rng) for _ in range(RANDOM_NETWORKS)]
    stock = [stock_trial(side, channels) for side, channels in DENSE]
    times, stock_times = np.split(nanoseconds(trials + stock), [len(trials)])
    rows = np.array([trial.work for trial in trials]) / times[:, None]
    rates, _ = nnls(rows, np.ones(len(rows)))
    scale = np.median([trial.work[0] for trial in stock] / stock_times)
    print(*(f'"{kind}": {rate * scale:.3g}' for kind, rate in zip(WORKS, rates[1:], strict=True)), sep="\n")
    print(f"Scaled by {scale:.2f}. Median error: {100 * np.median(np.abs(rows @ rates - 1)):.0f}%")


if __name__ == "__main__":
    os.environ["OXQ_LOOPS"] = sys.argv[1].replace("_", "-")
    if "--rates" in sys.argv:
        fit_rates()
    else:
        show_shares(sys.argv[1])
