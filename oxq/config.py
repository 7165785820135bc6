"""Every option, in one typed place."""

from __future__ import annotations

import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, fields, replace
from typing import TYPE_CHECKING, Any

from oxq.errors import OxqError, did_you_mean
from oxq.targets import TARGETS

if TYPE_CHECKING:
    import onnx

#: The accuracy steps, in the order in which they run.
STEPS = ("equalize", "gains", "range-search", "rounding", "bias-correction")
#: Per-channel scales arrive in opset 13, and onnxruntime has no Q or DQ kernel past 27.
OPSETS = range(13, 28)
IO_TYPES = ("float", "uint8", "int8")


@dataclass(frozen=True, kw_only=True)
class Config:
    """The options of `quantize` and `diff`. Each is also a keyword of those, and a flag of the same name."""

    #: "cpu" is right on every x86 and Arm CPU. "vnni" uses full-range weights, which saturate on x86 without VNNI.
    target: str = "cpu"
    #: The result's opset. By default it is the model's own, raised only as far as needed.
    opset: int | None = None
    #: The type of the result's float inputs and outputs: "float", "uint8" or "int8".
    io: str = "float"
    #: With integer `io`, the input becomes raw pixels, and `(pixel - mean) / std` moves into the model.
    mean: Sequence[float] | float | None = None
    std: Sequence[float] | float | None = None

    #: Ranges only: skip every accuracy step.
    fast: bool = False
    #: Accuracy steps to leave out, from `STEPS`.
    skip: Sequence[str] = ()

    #: The budget. Every output must keep this SQNR in dB, and every classifier this top-1 agreement in percent.
    min_sqnr: float | None = None
    min_agreement: float | None = None
    #: Scores a model, higher being better. The result may score at most `max_drop` below the float model.
    metric: Callable[[onnx.ModelProto], float] | None = None
    max_drop: float | None = None

    #: Time alternatives on this CPU and keep the fastest.
    tune: bool = False
    #: How speed is measured. By default the batch is one sample, or the model's own if that is fixed.
    threads: int = 1
    batch: int | None = None

    #: With no data: the shapes and the range of the inputs to generate.
    input_shape: Mapping[str, Sequence[int]] = field(default_factory=dict)
    input_range: tuple[float, float] | None = None

    def __post_init__(self) -> None:
        _one_of("target", self.target, TARGETS)
        _one_of("io", self.io, IO_TYPES)
        _require("skip", self.skip, isinstance(self.skip, list | tuple | set | frozenset), "a list of steps")
        for step in self.skip:
            _one_of("skip", step, STEPS)
        for name in ("fast", "tune"):
            _require(name, getattr(self, name), isinstance(getattr(self, name), bool), "True or False")
        _require(
            "opset",
            self.opset,
            self.opset is None or (_is_count(self.opset) and self.opset in OPSETS),
            f"{OPSETS[0]} to {OPSETS[-1]}",
        )
        _require("threads", self.threads, _is_count(self.threads), "a positive whole number")
        _require("batch", self.batch, self.batch is None or _is_count(self.batch), "a positive whole number")
        self._check_inputs()
        self._check_budget()

    def _check_inputs(self) -> None:
        shapes, span = self.input_shape, self.input_range
        valid = isinstance(shapes, Mapping) and all(
            isinstance(s, Sequence) and all(map(_is_count, s)) for s in shapes.values()
        )
        _require("input_shape", shapes, valid, "input names, each with positive whole sizes")
        valid = span is None or (len(numbers := _numbers(span)) == 2 and numbers[0] < numbers[1])
        _require("input_range", span, valid, "two finite numbers, the lower one first")
        _require("mean", self.mean, self.mean is None or bool(_numbers(self.mean)), "one number, or one per channel")
        _require("std", self.std, self.std is None or min(_numbers(self.std), default=0) > 0, "positive numbers")
        if self.io == "float" and (self.mean is not None or self.std is not None):
            raise OxqError("mean and std turn an integer input into raw pixels, so they need --io uint8 or --io int8.")
        if self.io == "int8" and self.opset == OPSETS[0]:
            raise OxqError("int8 inputs and outputs need opset 14 or later. Raise --opset, or use --io uint8.")

    def _check_budget(self) -> None:
        agreement = self.min_agreement
        _require("min_sqnr", self.min_sqnr, self.min_sqnr is None or _is_number(self.min_sqnr), "a number of dB")
        _require(
            "min_agreement",
            agreement,
            agreement is None or (_is_number(agreement) and 0 <= agreement <= 100),
            "0 to 100",
        )
        _require("metric", self.metric, self.metric is None or callable(self.metric), "a function of a model")
        _require("max_drop", self.max_drop, self.max_drop is None or _is_number(self.max_drop), "a number")
        if (self.metric is None) != (self.max_drop is None):
            raise OxqError("metric and max_drop go together: give both, or neither.")


def configure(config: Config | None, options: Mapping[str, Any]) -> Config:
    known = [option.name for option in fields(Config)]
    for name in options:
        if name not in known:
            raise OxqError(f"There is no option {name!r}.{did_you_mean(name, known)}")
    _require("config", config, config is None or isinstance(config, Config), "an oxq.Config")
    return replace(config or Config(), **options)


def steps_of(config: Config, *, generated: bool = False) -> frozenset[str]:
    """Generated inputs say too little about each channel's range and tail to fit anything to those."""
    usable = STEPS[-2:] if generated else STEPS
    return frozenset() if config.fast else frozenset(usable) - set(config.skip)


def _is_count(value: Any) -> bool:
    return hasattr(value, "__index__") and not isinstance(value, bool) and value > 0


def _is_number(value: Any) -> bool:
    return hasattr(value, "__float__") and not getattr(value, "ndim", 0) and math.isfinite(value)


def _numbers(value: Any) -> list[float]:
    """One finite number or several as a list, and anything else as an empty one."""
    items = [value] if _is_number(value) or not hasattr(value, "__iter__") else list(value)
    return [float(item) for item in items] if all(map(_is_number, items)) else []


def _require(name: str, value: Any, valid: bool, expected: str) -> None:
    if not valid:
        raise OxqError(f"Option {name} is {value!r}. Expected {expected}.")


def _one_of(name: str, value: Any, choices: Sequence[str] | Mapping[str, Any]) -> None:
    if not isinstance(value, str) or value not in choices:
        hint = did_you_mean(str(value), choices)
        raise OxqError(f"Option {name} is {value!r}. Expected one of: {', '.join(choices)}.{hint}")
