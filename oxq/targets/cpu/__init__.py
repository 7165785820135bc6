"""onnxruntime's CPU provider."""

from __future__ import annotations

import onnx

from oxq.facts.parts import FloatNode
from oxq.models.runnable import Runnable
from oxq.ops.rates import WITH_VNNI, WITHOUT_VNNI
from oxq.runtime import optimized
from oxq.targets.cpu.fusion import unfused
from oxq.targets.cpu.kernels import count_kernels
from oxq.targets.protocol import KernelCensus, Target


class OnnxRuntime:
    name, basis = "onnxruntime", "run on onnxruntime"
    runs_here = can_be_timed = True

    def load(self, model: onnx.ModelProto, what: str, threads: int = 1) -> Runnable:
        return Runnable(model, what, threads=threads)

    def census(self, model: onnx.ModelProto, what: str) -> KernelCensus:
        return KernelCensus(count_kernels(optimized(model, what)))

    def float_nodes(self, model: onnx.ModelProto, what: str) -> list[FloatNode]:
        return unfused(model, what)


ONNXRUNTIME = OnnxRuntime()
ANY_CPU = Target(ONNXRUNTIME, on_cpu_kernels=True, pair_safe=True, on_arm=True, cpus=(WITHOUT_VNNI, WITH_VNNI))
#: x86 with VNNI, and Arm, take weights of the full range.
VNNI_CPU = Target(ONNXRUNTIME, on_cpu_kernels=True)
ARM_CPU = Target(ONNXRUNTIME, on_cpu_kernels=True, on_arm=True)
