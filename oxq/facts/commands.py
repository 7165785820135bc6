"""What `quantize`, `diff` and `inspect` report."""

from __future__ import annotations

from dataclasses import dataclass, field

from oxq.facts.layers import Layers
from oxq.facts.parts import (
    Block,
    BudgetOutcome,
    FloatNode,
    FrontierPoint,
    FusedRun,
    Kernels,
    LabelScore,
    NearMiss,
    OutputFidelity,
    PartSummary,
    Replies,
    SampleUse,
    Size,
    Speed,
    Tuning,
)
from oxq.graph.integer_io import Coding

SCHEMA_VERSION = 1


@dataclass(frozen=True, kw_only=True)
class Verdict:
    """That of the worst output."""

    #: "faithful", "degraded" or "unproven".
    verdict: str
    task: str
    agreement: float | None
    agreement_interval: tuple[float, float] | None


@dataclass(frozen=True, kw_only=True)
class Facts:
    schema_version: int = SCHEMA_VERSION
    warnings: list[str] = field(default_factory=list)
    #: How anything that was open to interpretation was read.
    notices: list[str] = field(default_factory=list)
    #: Of a model with fused ops, where their library could be built.
    fused: FusedRun | None = None


@dataclass(frozen=True, kw_only=True)
class ComparisonFacts(Facts, Verdict):
    #: Of all outputs together.
    sqnr_db: float
    outputs: list[OutputFidelity]
    kernels: Kernels
    size: Size
    labels: LabelScore | None
    #: None where the target's runtime was not run.
    speed: Speed | None
    #: Of a decoder, whose `speed` is that of a prompt: the speed of one more token.
    token_speed: Speed | None = None
    #: Of a generator.
    replies: Replies | None = None
    #: With the `layers` option.
    layers: Layers | None = None


@dataclass(frozen=True, kw_only=True)
class QuantizeFacts(ComparisonFacts):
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
    #: What the codes of integer inputs and outputs stand for.
    io: dict[str, Coding]
    budget: BudgetOutcome | None
    tuning: Tuning | None
    #: From the fastest to the most faithful. Empty where no gradients were computed, as with `fast` or a plan.
    frontier: list[FrontierPoint] = field(default_factory=list)
    #: What to do with this result, in a sentence or two.
    next_step: str = ""
    #: Of an encoder-decoder export, whose verdict, outputs, size and speed are those of the whole.
    parts: list[PartSummary] = field(default_factory=list)


@dataclass(frozen=True, kw_only=True)
class DiffFacts(ComparisonFacts):
    """How a second model differs from a first."""

    #: Where the second model was run, and what its figures rest on.
    target: str = "cpu"
    proof: str = "run on onnxruntime"
    samples: int
    generated: bool
    #: Of a stream: the output that each state input takes from the call before.
    states: dict[str, str]
    speed: Speed
    float_kernels: Kernels
    #: Each limit that is missed, with the value reached.
    shortfalls: list[str]


@dataclass(frozen=True, kw_only=True)
class InspectFacts(Facts):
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
