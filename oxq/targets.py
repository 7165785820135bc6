"""What differs between the CPUs and runtimes that a model may be meant for."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Literal

#: How onnxruntime's CPU provider runs a model: as it likes, without 16-bit saturation, or with no integer kernels.
Arithmetic = Literal["native", "exact", "literal"]


@dataclass(frozen=True)
class Target:
    runtime: str = "onnxruntime"
    #: x86 without VNNI adds two neighbouring products in 16 bits, so each such pair of weights must stay small.
    pair_safe: bool = False
    #: Activations are int8 with zero point 0, rather than uint8.
    symmetric: bool = False
    float_bias: bool = False
    #: The ops whose inputs are rounded. Empty for every op that runs in integers.
    rounded_ops: tuple[str, ...] = ()
    #: Of a residual sum, only the skip is rounded: the other term comes straight from its layer's accumulator.
    skip_only: bool = False
    #: Every op runs in integers, on fixed shapes.
    whole_graph: bool = False
    activation_bits: tuple[int, ...] = (8, 16)

    @property
    def on_cpu_kernels(self) -> bool:
        """Whether the graph is shaped for onnxruntime's CPU kernels, rather than written as plain QDQ."""
        return self.runtime == "onnxruntime"

    @property
    def arithmetic(self) -> Arithmetic:
        """What gives its numbers on any CPU. A search would otherwise learn this CPU's saturation."""
        return "literal" if not self.on_cpu_kernels else "native" if self.pair_safe else "exact"


_LAYERS = ("Conv", "ConvTranspose", "Gemm", "MatMul", "Add")

TARGETS = {
    "cpu": Target(pair_safe=True),
    "vnni": Target(),
    "arm64": Target(),
    "openvino": Target(
        "OpenVINO",
        pair_safe=True,
        float_bias=True,
        rounded_ops=(*_LAYERS, "Mul", "GlobalAveragePool", "AveragePool", "Concat"),
        activation_bits=(8,),
    ),
    "tensorrt": Target(
        "TensorRT",
        symmetric=True,
        float_bias=True,
        rounded_ops=_LAYERS,
        skip_only=True,
        activation_bits=(8,),
    ),
    "qnn": Target("QNN", whole_graph=True),
}
