"""The library's limits and the numbers that files hold, read from `contract.h`, which says what each one means."""

import re
from enum import IntEnum
from pathlib import Path

_HEADER = Path(__file__).with_suffix(".h").read_text(encoding="utf-8")
_LIMITS = {name: int(value) for name, value in re.findall(r"^#define (\w+) (\d+)$", _HEADER, re.MULTILINE)}
_KINDS = {name: int(value) for name, value in re.findall(r"^ +(\w+) = (\d+),$", _HEADER, re.MULTILINE)}

MOST_RANK = _LIMITS["MOST_RANK"]
MOST_NAMES = _LIMITS["MOST_NAMES"]

# Of the kernels on floats.
MOST_CHANNELS = _LIMITS["MOST_CHANNELS"]
MOST_TAPS = _LIMITS["MOST_TAPS"]
MOST_STEP = _LIMITS["MOST_STEP"]
MOST_PAD = _LIMITS["MOST_PAD"]
LONGEST_ROW = _LIMITS["LONGEST_ROW"]
LONGEST_INTEGER_ROW = _LIMITS["LONGEST_INTEGER_ROW"]

# Of the ops on codes.
MOST_PRODUCT_RATIO = _LIMITS["MOST_PRODUCT_RATIO"]
MOST_SUM_WEIGHT = _LIMITS["MOST_SUM_WEIGHT"]
MOST_SUM_RATIO = _LIMITS["MOST_SUM_RATIO"]


class ActivationKind(IntEnum):
    CLAMP = _KINDS["CLAMP"]
    LEAKY = _KINDS["LEAKY"]
    SIGMOID = _KINDS["SIGMOID"]
    HARD_SIGMOID = _KINDS["HARD_SIGMOID"]
    SWISH = _KINDS["SWISH"]
    HARD_SWISH = _KINDS["HARD_SWISH"]
    GELU = _KINDS["GELU"]


class RoundingKind(IntEnum):
    UNROUNDED = _KINDS["UNROUNDED"]
    BY_PIXEL = _KINDS["BY_PIXEL"]
    BY_STRIP = _KINDS["BY_STRIP"]


class PaddingKind(IntEnum):
    GIVEN_PADS = _KINDS["GIVEN_PADS"]
    SAME_UPPER = _KINDS["SAME_UPPER"]
    SAME_LOWER = _KINDS["SAME_LOWER"]


class ResizeKind(IntEnum):
    NEAREST = _KINDS["NEAREST"]
    HALF_PIXEL = _KINDS["HALF_PIXEL"]
    ASYMMETRIC = _KINDS["ASYMMETRIC"]
    ALIGN_CORNERS = _KINDS["ALIGN_CORNERS"]
