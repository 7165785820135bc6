"""The parts of a report."""

from __future__ import annotations

from dataclasses import dataclass, field


@dataclass(frozen=True)
class OutputFidelity:
    name: str
    #: Infinite for equal outputs, and minus infinity where only one model gives NaN or infinity.
    sqnr_db: float
    cosine: float
    max_error: float
    rmse: float
    #: Percent of float's decisions that are kept. None for a task that makes none, or where the samples gave none.
    agreement: float | None = None
    #: Calls on which the two shapes differed. The whole output then counts as error.
    shape_mismatches: int = 0
    #: Text counts as 1 where it is the same, and as 0 where it is not.
    is_text: bool = False
    #: A stream's state has no task and no verdict: its errors show in the other outputs.
    task: str | None = None
    verdict: str | None = None
    #: How it was read, and why it is not faithful.
    reading: str = "a state"
    reason: str = ""
    #: The main figure that the verdict rests on, with its interval and its bound.
    finding: str = ""
    #: 95%, as low and high.
    agreement_interval: tuple[float, float] | None = None
    #: "counted", or estimated from float's "margins" on all samples and int8's errors on the held-out ones.
    agreement_basis: str | None = None
    #: How many different samples the verdict rests on.
    distinct_samples: int = 0
    #: Of values: by how many dB each part's error lies under its own spread.
    parts: dict[str, float] = field(default_factory=dict)
    #: Of a picture: the peak signal-to-noise ratio of int8's against float's.
    psnr_db: float | None = None
    #: Of an embedding: the worst sample's cosine, and the percent of samples whose nearest neighbour is the same.
    least_cosine: float | None = None
    neighbours_kept: float | None = None
    #: Of a classifier: those that float chose for some sample. The verdict says nothing of the others.
    classes_seen: list[int] | None = None
    #: Of a decoder's next tokens: in nats from float's, and on the samples' own text in float and in int8.
    kl_divergence: float | None = None
    perplexity: tuple[float, float] | None = None


@dataclass(frozen=True)
class Replies:
    """How many of a generator's greedy replies are float's in every token."""

    same: int
    total: int
    #: The most tokens that a reply was given. None if each ran to its own end.
    tokens: int | None = None


@dataclass(frozen=True)
class LabelScore:
    output: str
    #: "accuracy" in percent, or "rmse".
    metric: str
    float_value: float
    int8_value: float
    #: Of an accuracy: the 95% interval of int8's less float's, in points.
    change_interval: tuple[float, float] | None = None


@dataclass(frozen=True)
class Speed:
    float_ms: float
    int8_ms: float
    speedup: float
    threads: int
    batch: int
    cpu: str
    #: 95%, as low and high.
    speedup_interval: tuple[float, float]

    @property
    def is_tie(self) -> bool:
        return self.speedup_interval[0] <= 1 <= self.speedup_interval[1]

    @property
    def is_known(self) -> bool:
        """On a busy machine the ends of the interval can be twofold apart, and then the ratio says nothing."""
        return self.speedup_interval[1] <= 2 * self.speedup_interval[0]


@dataclass(frozen=True)
class FusedRun:
    """A model with fused ops, run with their library. The report's speed and kernels are those without it."""

    #: How many of the library's kernels run.
    kernels: int
    #: Beside the same file without the library, and beside float.
    over_stock: Speed
    speed: Speed | None = None
    sqnr_db: float | None = None
    verdict: str | None = None
    #: Among the kernels: the blocks, their dense layers, and those of them that multiply in integers.
    blocks: int = 0
    dense_layers: int = 0
    integer_layers: int = 0


@dataclass(frozen=True)
class Size:
    float_bytes: int
    int8_bytes: int


@dataclass(frozen=True)
class Kernels:
    #: Conv, Gemm, MatMul and recurrent kernels that run in integers, and all of them.
    integer: int
    total: int
    #: QuantizeLinear and DequantizeLinear kernels left after fusion.
    round_trips: int
    #: Kernels whose weights can saturate on x86 without VNNI.
    saturating: int
    by_op: dict[str, int]
    #: Among the total: recurrent layers, and MatMuls of two activations, as in attention, with those in integers.
    recurrent: int = 0
    products: int = 0
    integer_products: int = 0
    #: Where it was run on an NPU: how many ops that took, and the names of those that it left to the CPU.
    on_npu: int | None = None
    off_npu: list[str] = field(default_factory=list)


@dataclass(frozen=True)
class PartSummary:
    """One model of an encoder-decoder export, measured alone. A decoder's speed is that of a token, if it takes one."""

    file: str
    sqnr_db: float
    size: Size
    kernels: Kernels
    speed: Speed | None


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
    #: Of a stream: the output that each state input takes from the call before.
    states: dict[str, str] = field(default_factory=dict)
    #: Whether the rounding of the weights was fitted to the samples.
    fitted_weights: bool = False
    #: Of those that shaped the model: how many also count for the verdict, on a twin that was fitted without them.
    cross_fitted: int = 0


@dataclass(frozen=True)
class BudgetOutcome:
    met: bool
    #: The blocks that went back to float.
    floated: list[Block]
    #: What is still missed, if it is not met.
    shortfalls: list[str]
    #: It took the report's own samples to find a model that meets it on them too.
    used_report_samples: bool = False


@dataclass(frozen=True)
class FrontierPoint:
    """One assignment of precisions. Its fidelity is the SQNR of what the outputs' decisions rest on."""

    #: What gives it, with the same model, samples and other options. None for one that only a search can find.
    flag: str | None
    chosen: bool
    integer_layers: int
    #: The percent of the weights that are not in 8 bits. One in float16 counts a third.
    float_weights: float
    #: By the noise model, and by the cost model, which knows only onnxruntime's CPU kernels.
    estimated_db: float
    estimated_speedup: float | None
    #: On the validation samples, if it was built.
    measured_db: float | None


@dataclass(frozen=True)
class Tuning:
    chosen: str
    speedup_over_default: float
    speedup_over_float: float
    alternatives: int
    cpu: str
