"""Fit the cost model's rates to this CPU, or measure its error on real networks.

    python benchmarks/cost_model.py fit
    python benchmarks/cost_model.py groups cpu|vnni
    python benchmarks/cost_model.py web
    python benchmarks/cost_model.py curves cpu|vnni|web
    python benchmarks/cost_model.py check cpu|vnni FOLDER...

`fit` times a few hundred small random networks: in float, in integers, and partly in each. It prints the rates for
`oxq/ops/rates.py`. `groups` keeps the other rates, and fits only those of grouped Convs. It scales its times by how
far the kept rates are off on this CPU, and bears a busy machine. `check` takes the folders that `run.py` does, or any
with a `model.onnx` and a `calibration.npy` or `.npz`, and holds the estimated speed of their default models against the
measured one. Give `vnni` on a CPU that has it; `older_cpu.c` hides it. Run nothing else during `fit` or `check`.

`web` fits the rates of WebAssembly. It needs Node, with onnxruntime-web in `NODE_PATH`. `curves` times a GELU and a
LayerNorm beside a Sigmoid, and scales the Sigmoid's rate by that.
"""

import json
import subprocess
import sys
import tempfile
import time
from collections import Counter, defaultdict
from dataclasses import replace
from itertools import cycle, islice, pairwise
from pathlib import Path

import numpy as np
import onnx
from onnx import helper, numpy_helper
from scipy.optimize import least_squares, nnls

import oxq
from oxq.allocate.ways import PRICINGS
from oxq.emit import write
from oxq.graph import Constraint
from oxq.graph.protos import write_model
from oxq.graph.ways import FLOAT
from oxq.measure.timing import cpu_name, race
from oxq.models.runnable import Runnable
from oxq.models.source import load_model
from oxq.ops import WEIGHT_OPS, Trait, op_of
from oxq.ops.cost import SLOW_CURVES, CostModel
from oxq.ops.rates import IN_WEBASSEMBLY, WITH_VNNI, WITHOUT_VNNI
from oxq.plan import place
from oxq.plan.constraints.edits import narrowed
from oxq.rewrites.normalize import normalize
from oxq.runtime import Session
from oxq.stages import Job, build, calibrated
from oxq.targets import TARGETS
from oxq.targets.importing import imported

NETWORKS = 300
GROUPED_NETWORKS = 150
WEB_NETWORKS = 210
IN_FLOAT = Constraint.in_float("it is timed so")
RATES = {"cpu": WITHOUT_VNNI, "vnni": WITH_VNNI, "web": IN_WEBASSEMBLY}
FITTED_APART = ("block", "winograd", *SLOW_CURVES.values())  # By blocks.py, and by `curves`.
KINDS = [kind for kind in WITHOUT_VNNI if not kind.startswith(FITTED_APART)]
#: Rows and channels: of a ConvNeXt's stages, and of a transformer.
CURVE_SHAPES = [(3136, 96), (784, 192), (196, 384), (128, 768), (128, 3072)]
GROUP_KINDS = [kind for kind in KINDS if "group" in kind.split()]
# A busy machine only ever adds time, and can stay busy for a while. So the least of several passes is taken.
PROFILED_CALLS, PASSES = 4, 3
TIMED_CALLS = 5
GROUP_PASSES = 3
#: Kernels, and the starts of the kinds of work that only they do.
FAMILIES = {
    ("QLinearConv", "QGemm"): ("conv ", "slow ", "depthwise", "gemm", "weight", "group"),
    ("Conv", "FusedConv", "Gemm", "FusedGemm"): (
        "float conv",
        "float depthwise",
        "float gemm",
        "float weight",
        "float group",
    ),
    ("QLinearAdd", "QLinearMul"): ("arithmetic",),
    ("QLinearSigmoid",): ("curve",),
    ("ReorderInput", "ReorderOutput"): ("reorder",),
    ("QuantizeLinear",): ("quantize",),
    ("DequantizeLinear",): ("dequantize",),
}


class Network:
    """A few blocks of one kind, at random sizes. The kind is "grouped", "tokens", or by default any other."""

    def __init__(self, rng, kind=""):
        self.rng, self.nodes, self.constants = rng, [], []
        self.activation = rng.choice(["Relu", "Relu", "Sigmoid", "HardSigmoid"])
        blocks = [self.plain, self.separable, self.inverted, self.excited, self.padded, self.decoder, self.tokens]
        # Networks that are mostly one op tell its rate from those of the ops that usually go with it.
        ops = ["Add", "Mul", "Sigmoid", "HardSigmoid", "MaxPool", "Pad", "Transpose", "1x1", "depthwise", "depthwise"]
        self.alone = rng.choice(ops)
        block = rng.choice(blocks) if rng.random() < 0.55 else self.repeated
        block = getattr(self, kind) if kind else block
        if block == self.grouped:
            self.width = int(rng.choice([1, 1, 2, 3, 4, 8, 8, 12, 16, 24, 32, 48, 64]))
            self.multiplier = int(rng.choice([2, 3, 4, 8] if self.width == 1 else [1, 1, 1, 2]))
            self.size = int(rng.choice([1, 3, 3, 3, 5]))
            side = int(rng.choice([7, 14, 28, 56]))
            channels = self.width * max(int(rng.uniform(400, 3000) / side / self.width), 2)
            shape = [1, channels, side, side]
        elif block == self.tokens:
            channels = int(rng.choice([16, 32, 64, 128, 384, 768]))
            shape = [max(int(rng.choice([1, 8_000, 32_000, 128_000])) // channels, 1), channels]
        else:
            side = int(rng.choice([8, 14, 28, 56, 112]))
            multiple = int(rng.choice([4, 8, 16, 16]))
            channels = int(rng.uniform(200, 1600) / side) // multiple * multiple + multiple
            shape = [1, int(rng.choice([3, channels, channels + 1])), side, side]
        x = "x" if shape[1] == channels else self.conv("x", shape[1], channels, int(rng.choice([1, 3])))
        for _ in range(rng.integers(2, 5)):
            x = block(x, channels)
        ends = [helper.make_tensor_value_info("x", 1, shape)], [helper.make_tensor_value_info(x, 1, None)]
        graph = helper.make_graph(self.nodes, "random", *ends, self.constants)
        self.model = helper.make_model(graph, opset_imports=[helper.make_opsetid("", 17)], ir_version=9)
        self.model = onnx.shape_inference.infer_shapes(self.model)
        self.feed = {"x": rng.normal(size=shape).astype(np.float32)}

    def op(self, op, *operands, **attributes):
        names = []
        for operand in operands:
            if not isinstance(operand, str):
                values = np.asarray(operand, np.float32 if np.asarray(operand).dtype.kind == "f" else None)
                self.constants.append(numpy_helper.from_array(values, f"k{len(self.constants)}"))
            names.append(operand if isinstance(operand, str) else self.constants[-1].name)
        self.nodes.append(helper.make_node(op, names, [name := f"n{len(self.nodes)}"], name, **attributes))
        return name

    def conv(self, x, inputs, outputs, size=1, group=1):
        weights = self.rng.normal(0, (inputs // group * size**2) ** -0.5, (outputs, inputs // group, size, size))
        return self.op("Conv", x, weights, self.rng.normal(0, 0.1, outputs), pads=[size // 2] * 4, group=group)

    def activated(self, x):
        y = self.op(self.activation, x)
        return y if self.activation == "Relu" else self.op("Mul", x, y)

    def depthwise(self, x, channels):
        return self.conv(x, channels, channels, int(self.rng.choice([3, 3, 5])), channels)

    def plain(self, x, channels):
        return self.activated(self.conv(x, channels, channels, 3))

    def separable(self, x, channels):
        return self.activated(self.conv(self.activated(self.depthwise(x, channels)), channels, channels))

    def inverted(self, x, channels):
        wide = channels * int(self.rng.choice([2, 4, 6]))
        y = self.activated(self.depthwise(self.activated(self.conv(x, channels, wide)), wide))
        return self.op("Add", x, self.conv(y, wide, channels))

    def excited(self, x, channels):
        x = self.activated(self.depthwise(x, channels))
        squeezed = self.op("Relu", self.conv(self.op("GlobalAveragePool", x), channels, 8))
        return self.conv(self.op("Mul", x, self.op("Sigmoid", self.conv(squeezed, 8, channels))), channels, channels)

    def padded(self, x, channels):
        y = self.conv(self.depthwise(x, channels), channels, channels + 4)
        y = self.op("Relu", self.op("Add", y, self.op("Pad", x, [0, 0, 0, 0, 0, 4, 0, 0])))
        return self.conv(y, channels + 4, channels)

    def decoder(self, x, channels):
        small = self.conv(self.op("MaxPool", x, kernel_shape=[2, 2], strides=[2, 2]), channels, channels)
        large = self.op("Resize", small, "", [1.0, 1.0, 2.0, 2.0], mode=str(self.rng.choice(["nearest", "linear"])))
        return self.activated(self.conv(self.op("Concat", x, large, axis=1), 2 * channels, channels))

    def grouped(self, x, channels):
        groups = channels // self.width
        wide = channels * self.multiplier
        y = self.op("Relu", self.conv(x, channels, wide, self.size, groups))
        return self.op("Relu", self.conv(y, wide, channels, self.size, groups))

    def repeated(self, x, channels):
        y, op = self.conv(x, channels, channels) if x == "x" else x, str(self.alone)
        first = y
        for _ in range(3):
            if op in ("Add", "Mul"):
                y = self.op(op, y, first if op == "Add" else self.op("Sigmoid", first))
            elif op == "MaxPool":
                y = self.op(op, y, kernel_shape=[3, 3], pads=[1] * 4)
            elif op == "Pad":
                y = self.op("Slice", self.op(op, y, [0, 0, 0, 0, 0, 4, 0, 0]), [4], [channels + 4], [1])
            elif op == "Transpose":
                y = self.op("Add", self.op(op, y, perm=[0, 1, 3, 2]), first)
            elif op == "depthwise":
                y = self.depthwise(y, channels)
            else:
                y = self.conv(y, channels, channels) if op == "1x1" else self.op(op, y)
        return self.conv(y, channels, channels)

    def tokens(self, x, channels):
        weights = self.rng.normal(0, channels**-0.5, (channels, channels))
        return self.op(self.rng.choice(["Relu", "Erf"]), self.op("Gemm", x, weights, np.zeros(channels)))


def graph_of(model):
    config = oxq.Config()
    return normalize(imported(load_model(model, config), config))


def work_of(placement, feed):
    """What the cost model counts for the whole graph, with its conversions."""
    graph, integer = placement.graph, placement.static
    costs, work = CostModel(graph, feed, ()), Counter()
    for node in graph.nodes:
        way = placement.ways.get(node, FLOAT)
        work.update(PRICINGS[way].work(costs, node, way))
    for tensor in placement.quantized:
        writer, readers = graph.producer(tensor), graph.value_readers(tensor)
        gives_codes = writer in integer and Trait.FLOAT_RESULT not in op_of(writer).traits
        if writer not in integer:
            work.update(costs.conversion(tensor, "quantize"))
        elif gives_codes and (graph.is_exposed(tensor) or not integer.issuperset(readers)):
            work.update(costs.conversion(tensor, "dequantize"))
    return [work[kind] for kind in KINDS]


def variants(network, target="cpu"):
    """Give the work and the model of the float network, its int8 form, and one with a run of its layers in float."""
    graph = graph_of(network.model)
    target = replace(TARGETS[target], rates=())  # With no rates, no grouped Conv is kept in float for being slow.
    yield work_of(place(narrowed(graph, graph.nodes, IN_FLOAT)), network.feed), network.model
    layers = [index for index, node in enumerate(graph.nodes) if node.op in WEIGHT_OPS]
    start, end = sorted(network.rng.choice(layers, size=2))
    for marked in (graph, narrowed(graph, graph.nodes[start : end + 1], IN_FLOAT)):
        # Lowering avoids the slow kernels, whose rates are needed too.
        without = frozenset(["pad_channels", "pack_pixels"] if network.rng.random() < 0.4 else ())
        without |= {"repeat_channels", "merge_groups"}
        plan = build(calibrated(marked, Job([network.feed], target, (), without), frozenset()), {}, {}).plan
        yield work_of(plan.placement, network.feed), write_model(write(plan).graph)


def kernel_equations(model, work, feed):
    """Give the work and the nanoseconds of each family of kernels, and their number, from onnxruntime's profiler."""
    with tempfile.TemporaryDirectory() as folder:
        session = Session(model, profile=Path(folder, "profile"))
        for _ in range(PROFILED_CALLS):
            session.run(feed)
        events = [event for event in session.profile() if event["name"].endswith("_kernel_time")]
    kernels, reordered = defaultdict(lambda: defaultdict(list)), {}
    for event in events:
        kernels[event["args"]["op_name"]][event["name"]].append(1000 * event["dur"] + 500)  # It rounds down.
        if event["args"]["op_name"].startswith("Reorder"):
            reordered[event["name"]] = int(event["args"]["output_size"]) / 4
    # onnxruntime adds changes of layout of its own, so those are counted as it ran them.
    amounts = dict(zip(KINDS, work, strict=True)) | {"reorder": sum(reordered.values())}
    for ops, kinds in FAMILIES.items():
        if times := [min(each) for op in ops for each in kernels[op].values()]:
            yield [amounts[kind] * kind.startswith(kinds) for kind in KINDS], sum(times), len(times)


def equations(counted, models, feed):
    """Give a row of work and a time for each model, and for each family of its kernels.

    The last three unknowns are a call from Python, the change of layout at its ends, and the profiler's overhead.
    """
    moved = feed["x"].size if feed["x"].ndim > 3 else 0
    rounds = race([Runnable(model, "a network") for model in models], feed, 0)
    for work, model, seconds in zip(counted, models, rounds.min(axis=0), strict=True):
        yield [*work, 1, moved, 0], 1e9 * seconds
        for family_work, nanoseconds, kernels in kernel_equations(model, work, feed):
            yield [*family_work, 0, 0, kernels], nanoseconds


def fit():
    rng = np.random.default_rng(0)
    networks = (Network(rng, "grouped" if index >= NETWORKS else "") for index in range(NETWORKS + GROUPED_NETWORKS))
    cases = [(*zip(*variants(network), strict=True), network.feed) for network in networks]
    passes = [[each for case in cases for each in equations(*case)] for _ in range(PASSES)]
    works = np.array([work for work, _ in passes[0]])
    times = np.min([[nanoseconds for _, nanoseconds in each] for each in passes], axis=0)
    start = np.log(nnls(works / times[:, None], np.ones(len(times)))[0] + 0.01)
    found = least_squares(lambda logs: np.log(works @ np.exp(logs) / times), start, loss="soft_l1", f_scale=0.1)
    rates = np.exp(found.x[:-3])
    print(f"# {cpu_name()}: the median error of a time is {np.median(np.abs(found.fun)):.0%}")
    for kind, rate in zip(KINDS, rates, strict=True):
        print(f'    "{kind}": {round(rate, 4):g},')


def least_time(session, feed):
    """The nanoseconds of the shortest of a few calls, by this thread's clock, which stops while others run."""
    times = []
    for _ in range(TIMED_CALLS):
        start = time.thread_time_ns()
        session.run_here(feed)
        times.append(time.thread_time_ns() - start)
    return min(times)


def fit_groups(kept_rates):
    rng = np.random.default_rng(0)
    # One network in three has no groups, and shows how far the kept rates are off. They take turns with the others.
    networks = [Network(rng, "grouped" if index % 3 else "") for index in range(GROUPED_NETWORKS * 3 // 2)]
    cases = [(work, Session(model), net.feed) for net in networks for work, model in islice(variants(net), 2)]
    times = np.min([[least_time(session, feed) for _, session, feed in cases] for _ in range(GROUP_PASSES)], axis=0)
    works = np.array([work for work, _, _ in cases])
    is_new = np.isin(KINDS, GROUP_KINDS)
    known = works[:, ~is_new] @ [kept_rates[kind] for kind in KINDS if kind not in GROUP_KINDS]
    has_groups = works[:, is_new].any(axis=1)
    scale = np.median((times / known)[~has_groups])

    def errors(logs):
        return np.log((known + works[:, is_new] @ np.exp(logs)) * scale / times)[has_groups]

    start = np.log([kept_rates[kind] + 0.001 for kind in GROUP_KINDS])
    found = least_squares(errors, start, loss="soft_l1", f_scale=0.1)
    median, high = np.quantile(np.abs(found.fun), [0.5, 0.9])
    print(f"# {cpu_name()} takes {scale:.2f} times as long as the kept rates say.")
    print(f"# The median error of a time is {median:.0%}, and nine in ten are within {high:.0%}.")
    for kind, rate in zip(GROUP_KINDS, np.exp(found.x), strict=True):
        print(f'    "{kind}": {rate:.3g},')


def raced_on_web(races):
    """Give the nanoseconds of each race's models, which take turns in WebAssembly on an input of its shape."""
    listed = []
    with tempfile.TemporaryDirectory() as folder:
        for models, shape in races:
            files = [f"{folder}/{len(listed)}-{index}.onnx" for index in range(len(models))]
            for model, file in zip(models, files, strict=True):
                onnx.save(model, file)
            listed.append({"files": files, "shape": shape})
        # A browser starts on a quick compiler's code, and soon replaces it.
        command = ["node", "--no-liftoff", Path(__file__).with_name("time_on_web.cjs")]
        given = json.dumps(listed).encode()
        return np.min([json.loads(subprocess.check_output(command, input=given)) for _ in range(PASSES)], axis=0)


def timed_on_web(networks):
    """Give the work and the nanoseconds of each network's variants."""
    cases = [(*zip(*variants(network, "web"), strict=True), network.feed["x"].shape) for network in networks]
    return np.array([works for works, _, _ in cases]), raced_on_web((models, shape) for _, models, shape in cases)


def fit_web(works, times):
    is_counted = works.any(axis=(0, 1))
    kinds = [kind for kind, counted in zip(KINDS, is_counted, strict=True) if counted]
    works = np.dstack([works[..., is_counted], np.ones(times.shape)])  # The last unknown is a call from JavaScript.
    # There is no profiler to tell the kernels apart, so a rate that the times leave open stays near its native share.
    native = np.log([max(WITHOUT_VNNI[kind], 0.001) for kind in [*kinds, "kernel"]])

    def residuals(logs):
        errors = np.log(works @ np.exp(logs) / times)
        shared = errors.mean(axis=1, keepdims=True)  # A busy machine slows a network's variants alike.
        shares = logs - native
        return np.r_[(errors - 0.7 * shared).ravel(), 0.05 * (shares - shares.mean())]

    rates = np.exp(least_squares(residuals, native + 1, loss="soft_l1", f_scale=0.1).x)
    errors = np.log(works @ rates / times)
    median, high = np.quantile(np.abs(errors[:, 1:] - errors[:, :1]), [0.5, 0.9])
    print(f"# {cpu_name()}: a speed over float has a median error of {median:.0%}. Nine in ten are within {high:.0%}.")
    for kind, rate in zip(kinds, rates[:-1], strict=True):
        print(f'    "{kind}": {rate:.3g},')


def web_networks():
    rng = np.random.default_rng(0)
    return (Network(rng, kind) for kind in islice(cycle(["", "", "", "", "", "grouped", "tokens"]), WEB_NETWORKS))


def repeated_op(op, shape):
    scales = [numpy_helper.from_array(np.ones(shape[-1], np.float32), "scales")] if op == "LayerNormalization" else []
    names = ["x", "a", "b", "c", "y"]
    nodes = [helper.make_node(op, [x, *(each.name for each in scales)], [y]) for x, y in pairwise(names)]
    ends = ([helper.make_tensor_value_info(name, 1, shape)] for name in ("x", "y"))
    graph = helper.make_graph(nodes, op, *ends, scales)
    return helper.make_model(graph, opset_imports=[helper.make_opsetid("", 20)], ir_version=9)


def fit_curves(cpu):
    races = [([repeated_op(op, shape) for op in ("Sigmoid", *SLOW_CURVES)], shape) for shape in CURVE_SHAPES]
    times = raced_on_web(races) if cpu == "web" else np.array([raced_here(*each) for each in races])
    ratios = np.median(times[:, 1:] / times[:, :1], axis=0)
    for kind, ratio in zip(SLOW_CURVES.values(), ratios, strict=True):
        print(f'    "{kind}": {ratio * RATES[cpu]["float curve"]:.3g},')


def raced_here(models, shape):
    feed = {"x": np.random.default_rng(0).normal(size=shape).astype(np.float32)}
    return race([Runnable(model, "an op") for model in models], feed, 1).min(axis=0)


def check(target, folders):
    print(f"| Network | Estimated | Measured on {cpu_name()} |\n|---|---|---|")
    for folder in folders:
        (data,) = folder.glob("calibration.np[yz]")
        # Fitting the weights changes no kernel.
        options = {"target": target, "samples": 16, "skip": ["rounding", "bias-correction"]}
        report = oxq.quantize(folder / "model.onnx", data, **options).report
        estimated = next(point.estimated_speedup for point in report.frontier if point.chosen)
        print(f"| {folder.name} | {estimated:.2f} | {report.speed.speedup:.2f} |", flush=True)


if __name__ == "__main__":
    if sys.argv[1] == "fit":
        fit()
    elif sys.argv[1] == "groups":
        fit_groups(RATES[sys.argv[2]])
    elif sys.argv[1] == "curves":
        fit_curves(sys.argv[2])
    elif sys.argv[1] == "web":
        fit_web(*timed_on_web(web_networks()))
    else:
        check(sys.argv[2], [Path(argument) for argument in sys.argv[3:]])
