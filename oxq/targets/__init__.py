"""One module per runtime: the form that it wants, its rules, and how to run it and count its kernels."""

from __future__ import annotations

from oxq.config import Config, uses_16_bits, uses_library
from oxq.errors import OxqError
from oxq.graph.ways import BY_CALL
from oxq.targets.cpu import ANY_CPU, ARM_CPU, VNNI_CPU
from oxq.targets.openvino import OPENVINO
from oxq.targets.protocol import Target
from oxq.targets.qnn import QNN
from oxq.targets.tensorrt import TENSORRT
from oxq.targets.web import WEB

__all__ = ["TARGETS", "Target", "has_groupwise_weights", "target_of"]

TARGETS = {
    "cpu": ANY_CPU,
    "vnni": VNNI_CPU,
    "arm64": ARM_CPU,
    "web": WEB,
    "openvino": OPENVINO,
    "tensorrt": TENSORRT,
    "qnn": QNN,
}


def target_of(config: Config) -> Target:
    """Give the config's target, and refuse the options that it cannot honour."""
    target = TARGETS[config.target]
    if uses_16_bits(config) and 16 not in target.form.activation_bits:
        raise OxqError(f"Target {config.target} takes only 8-bit activations.")
    if (config.tune and not target.is_timed_on_host) or (config.io != "float" and target.form.plain_qdq):
        raise OxqError(f"--tune and integer --io are for onnxruntime's CPU targets, not for {config.target}.")
    if config.integer_lstm and BY_CALL not in target.ways:
        raise OxqError(f"integer_lstm uses an op of onnxruntime's own, which --target {config.target} lacks.")
    if uses_library(config) and not target.takes_library:
        names = [name for name, other in TARGETS.items() if other.takes_library]
        raise OxqError(f"fused_ops and fused_blocks need one of the CPU targets: {', '.join(names)}.")
    if config.weight_bits and not has_groupwise_weights(target):
        names = [name for name, other in TARGETS.items() if has_groupwise_weights(other)]
        raise OxqError(f"weight_bits needs one of the targets {', '.join(names)}.")
    return target


def has_groupwise_weights(target: Target) -> bool:
    return any(way.group_size for way in target.ways)
