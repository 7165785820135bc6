"""onnxruntime's CPU provider."""

from __future__ import annotations

import onnx

from oxq.facts.parts import FloatNode
from oxq.graph.ways import WAYS
from oxq.models.runnable import Runnable
from oxq.ops.rates import WITH_VNNI, WITHOUT_VNNI, Rates
from oxq.runtime import optimized
from oxq.targets.cpu.fusion import unfused
from oxq.targets.cpu.kernels import count_kernels
from oxq.targets.protocol import Form, KernelCensus, Target


class OnnxRuntime:
    name = "onnxruntime"
    basis = "run on onnxruntime"
    runs_here = True
    can_be_timed = True
    is_host = True

    def load(self, model: onnx.ModelProto, what: str, threads: int = 1) -> Runnable:
        return Runnable(model, what, threads=threads)

    def census(self, model: onnx.ModelProto, what: str) -> KernelCensus:
        return KernelCensus(count_kernels(optimized(model, what)))

    def float_nodes(self, model: onnx.ModelProto, what: str) -> list[FloatNode]:
        return unfused(model, what)


ONNXRUNTIME = OnnxRuntime()


def _cpu(form: Form, *rates: Rates) -> Target:
    return Target(ONNXRUNTIME, form, WAYS, rates, takes_library=True)


ANY_CPU = _cpu(Form(plain_qdq=False, pair_safe=True, on_arm=True), WITHOUT_VNNI, WITH_VNNI)
#: x86 with VNNI, and Arm, take weights of the full range.
VNNI_CPU = _cpu(Form(plain_qdq=False), WITH_VNNI)
ARM_CPU = _cpu(Form(plain_qdq=False, on_arm=True), WITH_VNNI)
