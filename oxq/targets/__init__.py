"""One module per runtime: the form that it wants, its rules, and how to run it and count its kernels."""

from __future__ import annotations

from oxq.config import Config
from oxq.config.options import uses_16_bits
from oxq.errors import OxqError
from oxq.targets.cpu import ANY_CPU, ARM_CPU, VNNI_CPU
from oxq.targets.openvino import OPENVINO
from oxq.targets.protocol import Target
from oxq.targets.qnn import QNN
from oxq.targets.tensorrt import TENSORRT

__all__ = ["TARGETS", "Target", "target_of"]

TARGETS = {"cpu": ANY_CPU, "vnni": VNNI_CPU, "arm64": ARM_CPU, "openvino": OPENVINO, "tensorrt": TENSORRT, "qnn": QNN}


def target_of(config: Config) -> Target:
    """Refuses the options that it cannot honour."""
    target = TARGETS[config.target]
    if uses_16_bits(config) and 16 not in target.activation_bits:
        raise OxqError(f"Target {config.target} takes only 8-bit activations.")
    if (config.tune or config.io != "float") and not target.on_cpu_kernels:
        raise OxqError(f"--tune and integer --io are for onnxruntime's CPU targets, not for {config.target}.")
    return target
