"""What `quantize`, `diff` and `inspect` report. The field names are those of the JSON."""

from __future__ import annotations

import json
from dataclasses import dataclass, field
from importlib import import_module
from typing import Any

import msgspec

from oxq.graph.integer_io import Coding
from oxq.load.samples import InputRange
from oxq.report.layer_facts import Layers

SCHEMA_VERSION = 1


@dataclass(frozen=True)
class OutputFidelity:
    name: str
    #: Infinite for equal outputs, and minus infinity where only one model gives NaN or infinity.
    sqnr_db: float
    cosine: float
    max_error: float
    rmse: float
    #: Percent of top-1 decisions that agree, for an output shaped like a classifier's.
    agreement: float | None
    #: Calls on which the two shapes differed. The whole output then counts as error.
    shape_mismatches: int


@dataclass(frozen=True)
class LabelScore:
    output: str
    #: "accuracy" in percent, or "rmse".
    metric: str
    float_value: float
    int8_value: float


@dataclass(frozen=True)
class Speed:
    float_ms: float
    int8_ms: float
    speedup: float
    threads: int
    batch: int
    cpu: str


@dataclass(frozen=True)
class Size:
    float_bytes: int
    int8_bytes: int


@dataclass(frozen=True)
class Kernels:
    #: Conv, Gemm and MatMul kernels that run in integers, and all of them.
    integer: int
    total: int
    #: QuantizeLinear and DequantizeLinear kernels left after fusion.
    round_trips: int
    #: Kernels whose weights can saturate on x86 without VNNI.
    saturating: int
    by_op: dict[str, int]


@dataclass(frozen=True)
class Block:
    pattern: str
    #: What a glob can address it by.
    name: str
    #: The user's nodes that it covers.
    nodes: list[str]
    #: The name of the block around it.
    parent: str | None = None


@dataclass(frozen=True)
class NearMiss:
    pattern: str
    name: str
    reason: str


@dataclass(frozen=True)
class FloatNode:
    name: str
    op: str
    reason: str


@dataclass(frozen=True)
class SampleUse:
    generated: bool
    #: Of generated inputs, by name.
    input_ranges: dict[str, InputRange]
    #: False where every scale came with the model or from a plan.
    calibrated: bool
    given: int
    fit: int
    choose: int
    report: int
    #: "eval-data", "held-out" or "in-sample".
    report_source: str


@dataclass(frozen=True)
class BudgetOutcome:
    met: bool
    #: The blocks that went back to float.
    floated: list[Block]
    #: What is still missed, if it is not met.
    shortfalls: list[str]


@dataclass(frozen=True)
class Tuning:
    chosen: str
    speedup_over_default: float
    speedup_over_float: float
    alternatives: int
    cpu: str


@dataclass(frozen=True, kw_only=True)
class _Facts:
    schema_version: int = SCHEMA_VERSION
    warnings: list[str] = field(default_factory=list)
    #: How anything that was open to interpretation was read.
    notices: list[str] = field(default_factory=list)

    def to_json(self) -> str:
        """Strict JSON: an infinite or undefined figure is `null`."""
        return json.dumps(self.to_dict(), indent=2) + "\n"

    def to_dict(self) -> dict[str, Any]:
        return dict(json.loads(msgspec.json.encode(self)))

    def __str__(self) -> str:
        return str(import_module("oxq.report.text").render(self))


@dataclass(frozen=True, kw_only=True)
class _Comparison(_Facts):
    #: Of all outputs together.
    sqnr_db: float
    outputs: list[OutputFidelity]
    kernels: Kernels
    size: Size
    #: With the `layers` option.
    layers: Layers | None = None

    def to_html(self) -> str:
        """One page that needs no network. With the `layers` option it shows where the error comes from."""
        return str(import_module("oxq.report.html").render(self))


@dataclass(frozen=True, kw_only=True)
class Report(_Comparison):
    """What `quantize` did, and how the result runs."""

    target: str
    opset: int
    patterns: dict[str, int]
    blocks: list[Block]
    rewrites: dict[str, int]
    #: The accuracy steps that the result kept.
    steps: list[str]
    float_nodes: list[FloatNode]
    samples: SampleUse
    #: What the figures rest on: a run on the target's own runtime, or a simulation.
    proof: str
    #: None where that runtime was not run.
    speed: Speed | None
    #: What the codes of integer inputs and outputs stand for.
    io: dict[str, Coding]
    budget: BudgetOutcome | None
    tuning: Tuning | None


@dataclass(frozen=True, kw_only=True)
class Diff(_Comparison):
    """How a second model differs from a first."""

    samples: int
    generated: bool
    labels: LabelScore | None
    speed: Speed
    float_kernels: Kernels
    #: Each of `min_sqnr`, `min_agreement` and `min_speedup` that is missed, with the value reached.
    shortfalls: list[str]


@dataclass(frozen=True, kw_only=True)
class Inspection(_Facts):
    """What oxq sees in a float model, or how onnxruntime runs a quantized one."""

    quantized: bool
    inputs: dict[str, str]
    outputs: dict[str, str]
    float_nodes: list[FloatNode]
    #: Only for a float model.
    patterns: dict[str, int] = field(default_factory=dict)
    blocks: list[Block] = field(default_factory=list)
    near_misses: list[NearMiss] = field(default_factory=list)
    #: Only for a quantized model.
    kernels: Kernels | None = None
