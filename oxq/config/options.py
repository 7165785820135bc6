"""The options themselves: their types, defaults, checks and help."""

from __future__ import annotations

import os
from collections.abc import Callable, Mapping, Sequence
from dataclasses import Field, dataclass, field, fields
from typing import TYPE_CHECKING, Any, Literal, Protocol

from oxq.config.checks import (
    COUNT,
    DECIBELS,
    DEVIATIONS,
    FLAG,
    GLOB,
    MEANS,
    NAMES,
    NUMBER,
    PAIRS,
    PATH,
    PATHS,
    PERCENT,
    POSITIVE,
    PROBABILITY,
    RANGE,
    SETTINGS,
    SHAPES,
    check,
    kind,
    one_of,
    per_output,
    require,
)
from oxq.errors import OxqError

if TYPE_CHECKING:
    import onnx

TASKS = ("classes", "boxes", "mask", "keypoints", "ranking", "embedding", "sound", "values")
TARGET_NAMES = ("cpu", "vnni", "arm64", "web", "openvino", "tensorrt", "qnn")
#: The accuracy steps, in the order in which they run.
STEPS = ("equalize", "gains", "range-search", "floats", "rounding", "bias-correction")
#: Per-channel scales arrive in opset 13, and onnxruntime has no Q or DQ kernel past 27.
OPSETS = range(13, 28)
#: The mean and std of each `preprocess`, in pixel units and RGB order.
PRESETS = {
    "imagenet": ((123.675, 116.28, 103.53), (58.395, 57.12, 57.375)),
    "unit": ((0.0,), (255.0,)),
    "signed": ((127.5,), (127.5,)),
    "raw": ((0.0,), (1.0,)),
    "caffe": ((123.68, 116.779, 103.939), (1.0,)),
}

PathLike = str | os.PathLike[str]

# Which commands take an option.
_QUANTIZE = ("quantize",)
_DIFF = ("diff",)
_ALL = ("quantize", "diff", "inspect")
_WITH_DATA = ("quantize", "diff")
_WITH_PATTERNS = ("quantize", "inspect")


@dataclass(frozen=True)
class OptionInfo:
    commands: tuple[str, ...]
    #: A kind from `checks`, a tuple of choices, or None for objects that only Python can give.
    expected: Any
    #: Whether it shapes the quantized model, and so is recorded in it.
    decides: bool = False


def about(option: Field[Any]) -> OptionInfo:
    found: OptionInfo = option.metadata["about"]
    return found


def _option(default: Any, expected: Any, commands: tuple[str, ...] = (), *, decides: bool = False) -> Any:
    metadata = {"about": OptionInfo(commands, expected, decides)}
    if default == {}:
        return field(default_factory=dict, metadata=metadata)
    return field(default=default, metadata=metadata)


def _check_fields(options: Any) -> None:
    for option in fields(options):
        value = getattr(options, option.name)
        expected = about(option).expected
        is_unset = value is None and option.default is None
        if expected is not None and not is_unset:
            check(option.name, value, expected)


def _check_objects(name: str, value: Any, is_right: Callable[[Any], bool], items: str) -> None:
    is_list = isinstance(value, list | tuple | set | frozenset)
    require(name, value, is_list and all(map(is_right, value)), f"a list of {items}")


class _Pattern(Protocol):
    """What `@oxq.pattern` gives."""

    @property
    def roots(self) -> tuple[str, ...]: ...


@dataclass(frozen=True)
class Override:
    """Settings for the nodes that a glob matches. Where overrides disagree, the later one wins."""

    match: str = _option("", GLOB)
    precision: str | None = _option(None, ("float", "8-bit", "16-bit"))
    per_tensor_weights: bool | None = _option(None, FLAG)
    #: Of the results that leave the matched nodes.
    range: tuple[float, float] | None = _option(None, RANGE)
    range_method: str | None = _option(None, ("min-max", "percentile", "search"))
    percentile: float | None = _option(None, kind(float, "a number over 50, up to 100", gt=50, le=100))
    quantize_pool_output: bool | None = _option(None, FLAG)

    def __post_init__(self) -> None:
        _check_fields(self)
        if self.percentile is not None and self.range_method != "percentile":
            raise OxqError(
                f'The override for {self.match!r} has a percentile, so it needs range_method = "percentile".'
            )


_OPSET = kind(int, f"a whole number from {OPSETS[0]} to {OPSETS[-1]}", ge=OPSETS[0], le=OPSETS[-1])
_TASK = kind(str, f"one of {', '.join(TASKS)}", pattern=f"^({'|'.join(TASKS)})$")
_BITS = kind(Literal[8, 16], "8 or 16")
_WEIGHT_BITS = kind(Literal[4, 8], "4 or 8")
_RATE = kind(int, "a whole number of Hz, from 1,000 to 384,000", ge=1000, le=384_000)
_THREADS = kind(int, "a whole number from 1 to 1024", ge=1, le=1024)
_BATCH = kind(int, "a whole number from 1 to 1,000,000", ge=1, le=10**6)
_STEPS = kind(list[str], "a list of steps")


@dataclass(frozen=True, kw_only=True)
class Config:
    """The options of `quantize`, `diff` and `inspect`. docs/configuration.md explains each."""

    data: PathLike | None = _option(None, PATH, _WITH_DATA)
    eval_data: PathLike | None = _option(None, PATH, _QUANTIZE)
    labels: PathLike | None = _option(None, PATH, _WITH_DATA)
    samples: int | None = _option(None, COUNT, _WITH_DATA, decides=True)
    preprocess: str | None = _option(None, tuple(PRESETS), _WITH_DATA, decides=True)
    mean: Sequence[float] | float | None = _option(None, MEANS, _WITH_DATA, decides=True)
    std: Sequence[float] | float | None = _option(None, DEVIATIONS, _WITH_DATA, decides=True)
    bgr: bool = _option(False, FLAG, _WITH_DATA, decides=True)
    resize: str | None = _option(None, ("crop", "stretch"), _WITH_DATA, decides=True)
    tokenizer: PathLike | None = _option(None, PATH, _WITH_DATA)
    text_column: Sequence[str] = _option((), NAMES, _WITH_DATA)
    sample_rate: int | None = _option(None, _RATE, _WITH_DATA)
    input_shape: Mapping[str, Sequence[int]] = _option({}, SHAPES, _ALL, decides=True)
    input_range: tuple[float, float] | None = _option(None, RANGE, _WITH_DATA, decides=True)
    input_value: Mapping[str, Any] = _option({}, SETTINGS, _WITH_DATA, decides=True)
    state: Mapping[str, str] = _option({}, PAIRS, _WITH_DATA, decides=True)
    inputs: Sequence[str] = _option((), NAMES, _ALL)
    outputs: Sequence[str] = _option((), NAMES, _ALL)
    keras_names: bool = _option(False, FLAG, _ALL)

    target: str = _option("cpu", TARGET_NAMES, _ALL, decides=True)
    activation_bits: int = _option(8, _BITS, _WITH_PATTERNS, decides=True)
    weight_bits: int | None = _option(None, _WEIGHT_BITS, _QUANTIZE, decides=True)
    opset: int | None = _option(None, _OPSET, _QUANTIZE, decides=True)
    io: str = _option("float", ("float", "uint8", "int8"), _QUANTIZE, decides=True)
    integer_lstm: bool = _option(False, FLAG, _QUANTIZE, decides=True)
    fused_ops: bool = _option(False, FLAG, _QUANTIZE, decides=True)
    fused_blocks: bool = _option(False, FLAG, _QUANTIZE, decides=True)
    fast: bool = _option(False, FLAG, _QUANTIZE, decides=True)
    skip: Sequence[str] = _option((), _STEPS, _QUANTIZE, decides=True)
    point: int | None = _option(None, COUNT, _QUANTIZE, decides=True)
    keep_float: Sequence[str] = _option((), NAMES, _WITH_PATTERNS, decides=True)
    overrides: Sequence[Override] = _option((), None, _WITH_PATTERNS, decides=True)
    patterns: Sequence[_Pattern] = _option((), None, _WITH_PATTERNS)
    plugin: Sequence[PathLike] = _option((), PATHS, _WITH_PATTERNS)
    plan: PathLike | None = _option(None, PATH, _QUANTIZE)
    refit: bool = _option(False, FLAG, _QUANTIZE)

    task: str | Mapping[str, str] | None = _option(None, per_output(_TASK), _WITH_DATA, decides=True)
    threshold: float | Mapping[str, float] | None = _option(None, per_output(PROBABILITY), _WITH_DATA, decides=True)
    #: Turns a call's outputs and its feed into the arrays that are shipped. A path is a file that defines it.
    postprocess: Callable[[dict[str, Any], dict[str, Any]], Any] | PathLike | None = _option(None, None, _WITH_DATA)
    require_faithful: bool = _option(False, FLAG, _WITH_DATA)
    min_sqnr: float | Mapping[str, float] | None = _option(None, per_output(DECIBELS), _WITH_DATA, decides=True)
    min_agreement: float | Mapping[str, float] | None = _option(None, per_output(PERCENT), _WITH_DATA, decides=True)
    min_speedup: float | None = _option(None, POSITIVE, _DIFF)
    #: Scores a model, higher being better. The result may score at most `max_drop` below the float model.
    metric: Callable[[onnx.ModelProto], float] | None = _option(None, None, _WITH_DATA)
    max_drop: float | None = _option(None, NUMBER, _WITH_DATA, decides=True)

    tune: bool = _option(False, FLAG, _QUANTIZE, decides=True)
    threads: int = _option(1, _THREADS, _WITH_DATA)
    workers: int | None = _option(None, _THREADS, _WITH_DATA)
    batch: int | None = _option(None, _BATCH, _WITH_DATA, decides=True)
    layers: bool = _option(False, FLAG, _WITH_DATA)
    #: Called with the stage, how much of it is done, and how much there is.
    progress: Callable[[str, int, int], object] | None = _option(None, None, _ALL)

    def __post_init__(self) -> None:
        _check_fields(self)
        for step in self.skip:
            one_of("skip", step, STEPS)
        _check_objects("overrides", self.overrides, lambda item: isinstance(item, Override), "oxq.Override")
        _check_objects("patterns", self.patterns, lambda item: hasattr(item, "roots"), "functions under @oxq.pattern")
        require("metric", self.metric, self.metric is None or callable(self.metric), "a function of a model")
        is_given_well = callable(self.postprocess) or isinstance(self.postprocess, str | os.PathLike | None)
        require("postprocess", self.postprocess, is_given_well, "a function of outputs and a feed, or its file")
        is_function = self.progress is None or callable(self.progress)
        require("progress", self.progress, is_function, "a function of a stage, how much is done, and the total")
        if self.refit and not self.plan:
            raise OxqError("refit takes the decisions of a plan. Give one with --plan.")
        scaled = self.mean is not None or self.std is not None
        if (self.metric is None) != (self.max_drop is None):
            raise OxqError("metric and max_drop go together: give both, or neither.")
        if self.preprocess and scaled:
            raise OxqError("preprocess stands for a mean and a std: give one or the other.")
        if self.io == "int8" and self.opset == 13:
            raise OxqError("int8 inputs and outputs need opset 14 or later. Raise --opset, or use --io uint8.")
        if uses_library(self) and self.activation_bits == 16:
            raise OxqError("fused_ops and fused_blocks need 8-bit activations.")
        if self.weight_bits and not allows_groupwise_weights(self):
            raise OxqError("weight_bits needs 8-bit activations, and opset 21 or later.")
        if len(self.text_column) > 2:
            raise OxqError("text_column takes one column, or two for pairs of texts.")
        if uses_16_bits(self) and (self.opset or 21) < 21:
            raise OxqError("16-bit activations need opset 21 or later. Raise --opset.")


def uses_16_bits(config: Config) -> bool:
    return config.activation_bits == 16 or any(override.precision == "16-bit" for override in config.overrides)


def allows_groupwise_weights(config: Config) -> bool:
    return not uses_16_bits(config) and (config.opset or 21) >= 21


def uses_library(config: Config) -> bool:
    """With fused blocks, the activations and gates that lie outside them become fused ops."""
    return config.fused_ops or config.fused_blocks


def replays(config: Config) -> bool:
    """Whether a plan settles every scale and weight."""
    return bool(config.plan) and not config.refit
