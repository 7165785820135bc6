"""Where the error comes from."""

from __future__ import annotations

from dataclasses import dataclass


@dataclass(frozen=True)
class Histogram:
    """The float model's values, in the units of the quantized tensor."""

    low: float
    high: float
    counts: list[int]
    #: What the codes can stand for.
    range: tuple[float, float]


@dataclass(frozen=True)
class LayerRow:
    """The nodes from one paired tensor to the next: usually a layer with its activation."""

    name: str
    op: str
    #: The largest block that it lies in.
    block: str | None
    nodes: list[str]
    #: The float model's tensor where it ends.
    tensor: str
    #: With all the error so far.
    sqnr_db: float
    #: With only the error that it adds to the inputs that it was given.
    own_sqnr_db: float
    #: Of the model's outputs, or of their logits, with that error alone.
    harm_db: float
    #: Percent of its values that lie beyond its codes, and how many of those it uses. None where it rounds nothing.
    clipped: float | None
    codes_used: int | None
    integer: bool
    float_ms: float
    int8_ms: float
    #: Like `harm_db`, but of what the decisions rest on. Culprits are ranked by it.
    task_harm_db: float
    #: The shortest name by which an option can address it.
    alias: str
    #: Percent of its own error that comes from the values beyond its codes.
    clipping_share: float


@dataclass(frozen=True)
class Trial:
    """What a mend did when the model was quantized again with it, and without it."""

    #: In what the decisions rest on.
    gain_db: float
    #: As a multiple of that without it. None where the target's runtime was not timed.
    speed: float | None
    helps: bool


@dataclass(frozen=True)
class Culprit:
    name: str
    harm_db: float
    cause: str
    #: An option of `oxq quantize`, or a table for its config file. It is advice only if its `trial` helps.
    mend: str
    histogram: Histogram | None
    task_harm_db: float
    #: Its percent of all layers' harm.
    share: float
    #: The mend as an override: the glob, and the range method, without which it keeps those nodes in float.
    match: str
    range_method: str | None
    trial: Trial | None = None


@dataclass(frozen=True)
class BadSample:
    index: int
    sqnr_db: float
    file: str | None
    #: Top-1 classes, for a classifier: float's, then int8's.
    classes: tuple[int, int] | None
    #: PNG thumbnails as data URIs, by caption.
    pictures: dict[str, str]
    #: What became of its decisions.
    change: str


@dataclass(frozen=True)
class Layers:
    samples: int
    rows: list[LayerRow]
    #: The most harmful first.
    culprits: list[Culprit]
    #: Layers of the float model with no paired tensor of their own. Each counts with a later one.
    unpaired: list[str]
    #: Milliseconds in each kind of kernel.
    float_kernel_ms: dict[str, float]
    int8_kernel_ms: dict[str, float]
    worst_samples: list[BadSample]
    #: Of a stream: the SQNR of each stretch of frames in turn.
    stream_sqnr_db: list[float]
