"""The parts of a report."""

from __future__ import annotations

from dataclasses import dataclass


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
class InputRange:
    low: float
    high: float
    #: "given", "inferred" from the model, or "assumed".
    basis: str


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


#: Timing noise alone reaches this.
SLOWER = 0.97


_POOR_DB, _POOR_AGREEMENT = 15.0, 90.0


def is_poor(output: OutputFidelity) -> bool:
    disagrees = output.agreement is not None and output.agreement < _POOR_AGREEMENT and output.sqnr_db < 2 * _POOR_DB
    return output.sqnr_db < _POOR_DB or disagrees
