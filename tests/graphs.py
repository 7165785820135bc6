"""Build small float models, and look at what onnxruntime makes of a quantized one."""

import tempfile
from collections import Counter
from pathlib import Path

import numpy as np
import onnx
import onnxruntime as ort
from onnx import helper, numpy_helper

import oxq
from oxq.fused.names import op_called
from oxq.models.source import load_model
from oxq.targets.importing import imported

FIXTURES = Path(__file__).parent.parent / "fixtures"
FIXTURE, SAMPLES, LABELS = (FIXTURES / name for name in ("model.onnx", "samples.npy", "labels.npy"))
FLOAT_KERNELS = {"Conv", "FusedConv", "ConvTranspose", "Gemm", "FusedGemm", "MatMul", "FusedMatMul"}
CONVERSIONS = ("QuantizeLinear", "DequantizeLinear")


class Sketch:
    """`s.Relu(x)` adds a node and gives its output's name. Operands that are not names become constants."""

    def __init__(self, *shape, opset=17, seed=0, bounded=False):
        self.rng = np.random.default_rng(seed)
        self.opset = opset
        self.nodes, self.constants, self.inputs = [], [], {}
        self.nested = 0
        self.x = self.input("x", *shape) if shape else None
        if bounded:  # Dense layers get fixed scales only where something bounds their input.
            self.x = self.Clip(self.x, -8.0, 8.0)

    def input(self, name, *shape, dtype=np.float32):
        self.inputs[name] = shape, np.dtype(dtype)
        return name

    def __getattr__(self, op):
        if not op[0].isupper():
            raise AttributeError(op)

        def add(*operands, outputs=1, name=None, **attributes):
            name = name or f"{op.lower()}{len(self.nodes) + self.nested}"
            results = [f"{name}:{index}" for index in range(outputs)]
            self.nodes.append(helper.make_node(op, list(map(self.constant, operands)), results, name, **attributes))
            return results[0] if outputs == 1 else results

        return add

    def constant(self, value):
        if isinstance(value, str):
            return value
        array = np.asarray(value)
        array = array.astype(np.float32) if array.dtype == np.float64 else array
        self.constants.append(numpy_helper.from_array(array, f"k{len(self.constants)}"))
        return self.constants[-1].name

    def normal(self, *shape, spread=1.0):
        return self.rng.normal(0, spread, shape)

    def filters(self, *shape):
        return self.normal(*shape, spread=np.prod(shape[1:]) ** -0.5)

    def conv(self, x, inputs, outputs, size=1, rank=2, gain=1.0, **attributes):
        """`gain` makes some output channels louder than others."""
        weights = self.filters(outputs, inputs // attributes.get("group", 1), *[size] * rank)
        if "auto_pad" not in attributes:
            attributes.setdefault("pads", [size // 2] * 2 * rank)
        loud = np.reshape(gain, (-1, *[1] * (rank + 1)))
        return self.Conv(x, weights * loud, self.normal(outputs, spread=0.2) * gain, **attributes)

    def dense(self, x, inputs, outputs):
        return self.Add(self.MatMul(x, self.filters(outputs, inputs).T), self.normal(outputs, spread=0.2))

    def swish(self, x):
        return self.Mul(x, self.Sigmoid(x))

    def hard_sigmoid(self, x):
        return self.Mul(self.Clip(self.Add(x, 3.0), 0.0, 6.0), 1 / 6)

    def body(self, build, inputs=None):
        """A subgraph of the nodes that `build` adds. It gives their results. `inputs` has a dtype for each name."""
        start = len(self.nodes)
        results = [helper.make_empty_tensor_value_info(name) for name in build()]
        nodes, self.nodes[start:] = self.nodes[start:], []
        self.nested += len(nodes)
        types = {name: helper.np_dtype_to_tensor_dtype(np.dtype(dtype)) for name, dtype in (inputs or {}).items()}
        shapes = {name: None if kind == onnx.TensorProto.FLOAT else [] for name, kind in types.items()}
        given = [helper.make_tensor_value_info(name, kind, shapes[name]) for name, kind in types.items()]
        return helper.make_graph(nodes, "body", given, results)

    def model(self, *outputs):
        """Outputs get their inferred types, or a rank of their own where inference finds none."""
        inputs = [
            helper.make_tensor_value_info(name, helper.np_dtype_to_tensor_dtype(dtype), shape)
            for name, (shape, dtype) in self.inputs.items()
        ]
        ends = [helper.make_empty_tensor_value_info(name) for name in outputs]
        graph = helper.make_graph(self.nodes, "sketch", inputs, ends, self.constants)
        domains = sorted({node.domain for node in self.nodes} - {""})
        opsets = [helper.make_opsetid("", self.opset), *(helper.make_opsetid(domain, 1) for domain in domains)]
        model = helper.make_model(graph, opset_imports=opsets, ir_version=10)
        model = onnx.shape_inference.infer_shapes(model, data_prop=True)
        del model.graph.value_info[:]
        for index, value in enumerate(model.graph.output):
            if not value.type.tensor_type.HasField("shape"):
                y = run(model, self.feeds(1)[0])[index]
                value.type.CopyFrom(
                    helper.make_tensor_type_proto(helper.np_dtype_to_tensor_dtype(y.dtype), [None] * y.ndim)
                )
        return model

    def feeds(self, count=24, **sizes):
        """Noise on top of a level per channel, so that pooled values vary too."""
        sizes = {"N": 4, "H": 10, "W": 12, "T": 7} | sizes

        def draw(shape, dtype):
            shape = [sizes.get(size, size) for size in shape]
            if dtype.kind != "f":
                return self.rng.integers(0, 2, shape).astype(dtype)
            level = self.rng.uniform(-1, 1, shape[:2] + [1] * (len(shape) - 2))
            return (level + self.rng.uniform(-1, 1, shape)).astype(dtype)

        return [{name: draw(*kind) for name, kind in self.inputs.items()} for _ in range(count)]


def session(model, fused=False, **settings):
    options = ort.SessionOptions()
    if fused:
        options.register_custom_ops_library(str(oxq.fused_ops_library()))
    options.intra_op_num_threads = 1
    options.log_severity_level = 4
    for key, value in settings.items():
        setattr(options, key, value)
    return ort.InferenceSession(model.SerializeToString(), options, providers=["CPUExecutionProvider"])


def run(model, feed):
    return session(model).run(None, feed)


def collect(model, feeds, index=0, **settings):
    loaded = session(model, **settings)
    return [loaded.run(None, feed)[index] for feed in feeds]


def decibels(expected, actual):
    assert [y.shape for y in expected] == [y.shape for y in actual]
    want, got = (np.concatenate([y.ravel() for y in side]).astype(np.float64) for side in (expected, actual))
    return 10 * np.log10(np.sum(want**2) / max(np.sum((want - got) ** 2), 1e-30))


def sqnr(model, other, feeds, part=...):
    """Of the worst output."""
    return min(
        decibels(*([y[part] for y in collect(m, feeds, index)] for m in (model, other)))
        for index in range(len(model.graph.output))
    )


def optimized(model, **settings):
    with tempfile.TemporaryDirectory() as folder:
        session(model, optimized_model_filepath=f"{folder}/optimized.onnx", **settings)
        return onnx.load(f"{folder}/optimized.onnx")


def kernels(model, **settings):
    return Counter(op_called(node.op_type) for node in optimized(model, **settings).graph.node)


def conversions(model):
    found = kernels(model)
    return sum(found[op] for op in CONVERSIONS)


def quantized(sketch, *outputs, least_db=28, **options):
    """Quantize, and check on fresh samples that the result is valid and close."""
    model = sketch.model(*outputs)
    result = oxq.quantize(model, sketch.feeds(), **options)
    onnx.checker.check_model(result.model, full_check=True)
    assert not [warning for warning in result.report.warnings if "tracing" in warning]
    assert (found := sqnr(model, result.model, sketch.feeds(6))) >= least_db, found
    return result


def assert_integer(result, most_conversions=2):
    """Every layer is integer, with Q and DQ only at the ends."""
    assert not FLOAT_KERNELS & kernels(result.model).keys()
    assert conversions(result.model) <= most_conversions, kernels(result.model)


def reasons(facts):
    return " | ".join(f"{node.op}: {node.reason}" for node in facts.float_nodes)


def graph_of(model):
    return imported(load_model(model, oxq.Config()), oxq.Config())
