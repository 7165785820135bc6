"""The options themselves: their types, defaults, checks and help."""

from __future__ import annotations

import os
from collections.abc import Callable, Mapping, Sequence
from dataclasses import Field, dataclass, field, fields
from typing import TYPE_CHECKING, Any

from oxq.config import checks
from oxq.config.checks import COUNT, FLAG, NAMES, PATH, RANGE, Check, is_count, is_number, list_of, numbers
from oxq.errors import OxqError
from oxq.targets import TARGETS

if TYPE_CHECKING:
    import onnx

    from oxq.patterns import Pattern

#: The accuracy steps, in the order in which they run.
STEPS = ("equalize", "gains", "range-search", "rounding", "bias-correction")
#: Per-channel scales arrive in opset 13, and onnxruntime has no Q or DQ kernel past 27.
OPSETS = range(13, 28)
#: The mean and std of each `preprocess`, in pixel units and RGB order.
PRESETS = {
    "imagenet": ((123.675, 116.28, 103.53), (58.395, 57.12, 57.375)),
    "unit": ((0.0,), (255.0,)),
    "signed": ((127.5,), (127.5,)),
    "raw": ((0.0,), (1.0,)),
}

PathLike = str | os.PathLike[str]
Choices = list[str] | Mapping[str, Any]

# Which commands take an option.
_QUANTIZE, _DIFF, _ALL = ("quantize",), ("diff",), ("quantize", "diff", "inspect")
_WITH_DATA, _WITH_PATTERNS = ("quantize", "diff"), ("quantize", "inspect")


@dataclass(frozen=True)
class About:
    commands: tuple[str, ...]
    check: Check | Choices
    #: Whether it shapes the quantized model, and so is recorded in it.
    decides: bool = False


def about(option: Field[Any]) -> About:
    found: About = option.metadata["about"]
    return found


def _option(default: Any, check: Check | Choices, commands: tuple[str, ...] = (), *, decides: bool = False) -> Any:
    metadata = {"about": About(commands, check, decides)}
    if default == {}:
        return field(default_factory=dict, metadata=metadata)
    return field(default=default, metadata=metadata)


def _check_fields(options: Any) -> None:
    for option in fields(options):
        value, check = getattr(options, option.name), about(option).check
        if value is None and option.default is None:
            continue
        if isinstance(check, tuple):
            checks.require(option.name, value, check[0](value), check[1])
        else:
            checks.one_of(option.name, value, check)


@dataclass(frozen=True)
class Override:
    """Settings for the nodes that a glob matches. Where overrides disagree, the later one wins."""

    match: str = _option("", (checks.is_text, "a glob of node names, op types or blocks"))
    precision: str | None = _option(None, ["float", "8-bit", "16-bit"])
    per_tensor_weights: bool | None = _option(None, FLAG)
    #: Of the results that leave the matched nodes.
    range: tuple[float, float] | None = _option(None, RANGE)
    range_method: str | None = _option(None, ["min-max", "percentile", "search"])
    percentile: float | None = _option(None, (lambda v: is_number(v) and 50 < v <= 100, "over 50, up to 100"))
    quantize_pool_output: bool | None = _option(None, FLAG)

    def __post_init__(self) -> None:
        _check_fields(self)
        if self.percentile is not None and self.range_method != "percentile":
            raise OxqError(
                f'The override for {self.match!r} has a percentile, so it needs range_method = "percentile".'
            )


_OPSET: Check = (lambda v: is_count(v) and v in OPSETS, f"{OPSETS[0]} to {OPSETS[-1]}")
_BITS: Check = (lambda v: is_count(v) and v in (8, 16), "8 or 16")
_STEPS = list_of(checks.is_text, "steps")
_MEAN: Check = (lambda v: bool(numbers(v)), "one number, or one per channel")
_STD: Check = (lambda v: min(numbers(v), default=0) > 0, "positive numbers")
_PERCENT: Check = (lambda v: is_number(v) and 0 <= v <= 100, "0 to 100")
_SHAPES: Check = (
    lambda v: isinstance(v, Mapping) and all(isinstance(s, Sequence) and all(map(is_count, s)) for s in v.values()),
    "input names, each with positive whole sizes",
)
_OVERRIDES = list_of(lambda v: isinstance(v, Override), "oxq.Override")
_PATTERNS = list_of(lambda v: hasattr(v, "roots"), "functions under @oxq.pattern")


@dataclass(frozen=True, kw_only=True)
class Config:
    """The options of `quantize`, `diff` and `inspect`. docs/configuration.md explains each."""

    data: PathLike | None = _option(None, PATH, _WITH_DATA)
    eval_data: PathLike | None = _option(None, PATH, _QUANTIZE)
    labels: PathLike | None = _option(None, PATH, _DIFF)
    samples: int | None = _option(None, COUNT, _WITH_DATA, decides=True)
    preprocess: str | None = _option(None, PRESETS, _WITH_DATA, decides=True)
    mean: Sequence[float] | float | None = _option(None, _MEAN, _WITH_DATA, decides=True)
    std: Sequence[float] | float | None = _option(None, _STD, _WITH_DATA, decides=True)
    bgr: bool = _option(False, FLAG, _WITH_DATA, decides=True)
    resize: str = _option("crop", ["crop", "stretch"], _WITH_DATA, decides=True)
    input_shape: Mapping[str, Sequence[int]] = _option({}, _SHAPES, _ALL, decides=True)
    input_range: tuple[float, float] | None = _option(None, RANGE, _WITH_DATA, decides=True)
    inputs: Sequence[str] = _option((), NAMES, _ALL)
    outputs: Sequence[str] = _option((), NAMES, _ALL)

    target: str = _option("cpu", TARGETS, _WITH_PATTERNS, decides=True)
    activation_bits: int = _option(8, _BITS, _WITH_PATTERNS, decides=True)
    opset: int | None = _option(None, _OPSET, _QUANTIZE, decides=True)
    io: str = _option("float", ["float", "uint8", "int8"], _QUANTIZE, decides=True)
    fast: bool = _option(False, FLAG, _QUANTIZE, decides=True)
    skip: Sequence[str] = _option((), _STEPS, _QUANTIZE, decides=True)
    keep_float: Sequence[str] = _option((), NAMES, _WITH_PATTERNS, decides=True)
    overrides: Sequence[Override] = _option((), _OVERRIDES, _WITH_PATTERNS, decides=True)
    patterns: Sequence[Pattern] = _option((), _PATTERNS, _WITH_PATTERNS)
    plugin: Sequence[PathLike] = _option((), list_of(checks.is_path, "paths"), _WITH_PATTERNS)
    plan: PathLike | None = _option(None, PATH, _QUANTIZE)

    min_sqnr: float | None = _option(None, (is_number, "a number of dB"), _WITH_DATA, decides=True)
    min_agreement: float | None = _option(None, _PERCENT, _WITH_DATA, decides=True)
    min_speedup: float | None = _option(None, (lambda v: is_number(v) and v > 0, "a positive number"), _DIFF)
    #: Scores a model, higher being better. The result may score at most `max_drop` below the float model.
    metric: Callable[[onnx.ModelProto], float] | None = _option(None, (callable, "a function of a model"), _QUANTIZE)
    max_drop: float | None = _option(None, (is_number, "a number"), _QUANTIZE, decides=True)

    tune: bool = _option(False, FLAG, _QUANTIZE, decides=True)
    threads: int = _option(1, COUNT, _WITH_DATA)
    batch: int | None = _option(None, COUNT, _WITH_DATA)
    layers: bool = _option(False, FLAG, _WITH_DATA)

    def __post_init__(self) -> None:
        _check_fields(self)
        for step in self.skip:
            checks.one_of("skip", step, STEPS)
        target = TARGETS[self.target]
        wide = self.activation_bits == 16 or any(override.precision == "16-bit" for override in self.overrides)
        scaled = self.mean is not None or self.std is not None
        if (self.metric is None) != (self.max_drop is None):
            raise OxqError("metric and max_drop go together: give both, or neither.")
        if self.preprocess and scaled:
            raise OxqError("preprocess stands for a mean and a std: give one or the other.")
        if self.io == "int8" and self.opset == 13:
            raise OxqError("int8 inputs and outputs need opset 14 or later. Raise --opset, or use --io uint8.")
        if wide and (self.opset or 21) < 21:
            raise OxqError("16-bit activations need opset 21 or later. Raise --opset.")
        if wide and 16 not in target.activation_bits:
            raise OxqError(f"Target {self.target} takes only 8-bit activations.")
        if (self.tune or self.io != "float") and not target.on_cpu_kernels:
            raise OxqError(f"--tune and integer --io are for onnxruntime's CPU targets, not for {self.target}.")
