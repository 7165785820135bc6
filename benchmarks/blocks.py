"""Time the Block kernel on single layers: its share of this CPU's peak, and the cost model's rates for it.

    python benchmarks/blocks.py avx512|avx2|neon_dot|neon

It needs gcc. Name the loops of this CPU, and run nothing else meanwhile. The other rates may come from another CPU, so
these are scaled by how far the cost model is off for the same layers in float.
"""

import os
import subprocess
import sys
import tempfile
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from scipy.optimize import nnls

import oxq
from oxq.emit.export import Exporter
from oxq.fit import fit
from oxq.graph import Builder, Constraint, Graph, TensorType
from oxq.graph.protos import write_model
from oxq.graph.ways import BY_PIXEL, FLOAT, WEIGHT_ONLY
from oxq.kernels import Scope, kernels_on_floats
from oxq.kernels.costs import CostsWithKernels
from oxq.measure.timing import cpu_name, race
from oxq.models.runnable import Runnable
from oxq.ops.cost import CostModel
from oxq.ops.rates import WITH_VNNI, WITHOUT_VNNI
from oxq.plan import place
from oxq.targets import TARGETS

KINDS = [kind for kind in WITH_VNNI if kind.startswith("block ")]
REPEATS, RANDOM_NETWORKS, PASSES = 4, 120, 5
#: Side, channels, and channels in the middle: three stages of EfficientNet-B0.
SHOWN = [(56, 24, 144), (14, 112, 672), (7, 192, 1152)]


@dataclass
class Trial:
    #: The model with the library, and without it.
    pair: list
    feed: dict
    #: The number of blocks, and then each kind of work.
    work: np.ndarray
    expected_in_float: float


def peaks(loops):
    """In billions of multiplications a second: of floats, and of integers."""
    source = Path(oxq.__file__).parent / "fused" / "blocks" / "cpus" / f"{loops}.c"
    with tempfile.TemporaryDirectory() as folder:
        program, code = Path(folder, "peak"), Path(__file__).with_name("peak.c")
        subprocess.run(["gcc", "-O2", f'-DCPU_FILE="{source}"', code, "-o", program], check=True)
        return [float(word) for word in subprocess.check_output([program]).split()]


def trial_of(side, channels, layers, *, integer, swish=False):
    """Each layer is its outputs, or None if it is depthwise, and its kernel."""
    rng, graph = np.random.default_rng(0), Graph(["x"], ["y"], {"": 17})
    graph.types["x"] = graph.types["y"] = TensorType(np.dtype(np.float32), (1, side, side, channels))
    build, width = Builder(graph), channels
    ways = {}
    y = build.channels_first("x")
    for outputs, size in layers * REPEATS:
        shape = (outputs or width, width if outputs else 1, size, size)
        weights = rng.normal(0, np.prod(shape[1:]) ** -0.5, shape)
        y = build.op("Conv", y, weights, rng.normal(size=shape[0]), pads=[size // 2] * 4, group=1 if outputs else width)
        ways[y] = BY_PIXEL if integer and outputs else WEIGHT_ONLY
        y, width = build.op("Mul", y, build.op("Sigmoid", y)) if swish else y, shape[0]
    build.op("Transpose", y, perm=[0, 2, 3, 1], out="y")
    feed = {"x": rng.normal(size=graph.shape("x")).astype(np.float32)}
    expected = CostModel(graph, feed, [WITH_VNNI if sys.argv[1] == "avx512" else WITHOUT_VNNI]).total(())[0]
    fused = [graph.constrain(node, Constraint.exactly(ways.get(node.output, FLOAT), "")) for node in graph.nodes[1:-1]]
    placement = place(graph)
    graph.kernels = {name: kernel for kernel in kernels_on_floats(Scope(placement, fused)) for name in kernel.nodes}
    model = Exporter(write_model(graph))(fit(placement, {}, TARGETS["cpu"]))
    costs = CostsWithKernels(graph, feed, [])
    amounts = [sum(costs.in_kernel(node, placement.ways[node]).get(kind, 0) for node in fused) for kind in KINDS]
    calls = sum(node.op_type.startswith("Block") for node in model.graph.node)
    pair = [Runnable(model, "the blocks", fused=each) for each in (True, False)]
    return Trial(pair, feed, np.array([calls, *amounts]), expected)


def nanoseconds(trials, passes):
    """Give each trial's time with the library and without. A busy machine only adds time, so the least is taken."""
    times = [[race(trial.pair, trial.feed, 0).min(axis=0) for trial in trials] for _ in range(passes)]
    return 1e9 * np.min(times, axis=0).T


def show_shares(loops):
    shown = {}
    for side, narrow, wide in SHOWN:
        size, dense = f"{side}x{side}, {narrow} and {wide} channels", [(wide, 1), (narrow, 1)]
        for name, integer in (("integers", True), ("floats", False)):
            trial = trial_of(side, narrow, dense, integer=integer)
            shown[f"{size}, 1x1 in {name}"] = trial, side**2 * 2 * narrow * wide, integer
        shown[f"{size}, depthwise 5x5"] = trial_of(side, wide, [(None, 5)], integer=False), side**2 * 25 * wide, False
    before, (times, _) = peaks(loops), nanoseconds([trial for trial, _, _ in shown.values()], 2 * PASSES)
    highest = np.maximum(before, peaks(loops))
    print(f"{cpu_name()}. Peak: {highest[0]} GMAC/s in floats, {highest[1]} in integers")
    for (name, (_, products, integer)), time in zip(shown.items(), times, strict=True):
        rate = REPEATS * products / time
        print(f"{name}: {rate:.0f} GMAC/s, {100 * rate / highest[int(integer)]:.0f}% of peak")


def fit_rates():
    rng, trials = np.random.default_rng(0), []
    for _ in range(RANDOM_NETWORKS):
        side = int(rng.choice([1, 7, 14, 16, 28, 32, 56, 112]))
        narrow = 8 * int(rng.integers(1, 2 + 200 // max(side, 5)))
        wide, size = narrow * int(rng.choice([1, 3, 6])), int(rng.choice([3, 5]))
        inverted = [(wide, 1), (None, size), (narrow, 1)]
        kinds = [[(narrow, 1)], [(narrow, 3)], inverted[1:], inverted, inverted]
        layers = kinds[rng.integers(len(kinds) if side > 1 else 1)]
        trials.append(trial_of(side, narrow, layers, integer=rng.random() < 0.6, swish=rng.random() < 0.4))
    fused, in_float = nanoseconds(trials, PASSES)
    rows = np.array([trial.work for trial in trials]) / fused[:, None]
    rates, _ = nnls(rows, np.ones(len(rows)))
    scale = np.median([trial.expected_in_float for trial in trials] / in_float)
    print(*(f'"{kind}": {rate * scale:.3g}' for kind, rate in zip(KINDS, rates[1:], strict=True)), sep="\n")
    print(f"Median error: {100 * np.median(np.abs(rows @ rates - 1)):.0f}%")


if __name__ == "__main__":
    os.environ["OXQ_LOOPS"] = sys.argv[1].replace("_", "-")
    show_shares(sys.argv[1])
    fit_rates()
