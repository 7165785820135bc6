"""How a node is to be quantized. The nodes that replace it inherit this."""

from __future__ import annotations

from dataclasses import dataclass
from enum import Enum, auto
from typing import Any

import numpy.typing as npt

from oxq.graph.grid import Grid


class Need(Enum):
    """When claimed nodes run in integers."""

    ALWAYS = auto()
    #: Whenever their inputs can be had as codes.
    EAGER = auto()
    #: When the nodes before them are integer, unless those would rather hand over floats.
    FOLLOWS = auto()
    #: Only between integer nodes, to spare a round trip.
    BETWEEN = auto()
    #: They compute in float on weights that are stored in 8 bits.
    STORED = auto()
    #: They compute in float, and their result is rounded.
    OUTPUT = auto()
    NEVER = auto()
    #: The claim only names a block. The patterns inside it decide.
    PARTS = auto()


@dataclass(frozen=True, eq=False)
class WeightGrid:
    """The scales and unsigned zero points that a quantized model gave a constant: one pair, or one per row."""

    scales: npt.NDArray[Any]
    zero_points: npt.NDArray[Any]
    signed: bool


@dataclass(frozen=True)
class Spec:
    #: Overrules the patterns.
    need: Need | None = None
    #: Held in float, it still keeps its weights in 8 bits.
    stored: bool = False
    #: On such weights it multiplies in integers after all, by dynamic quantization of its input.
    dynamic: bool = False
    #: A pointwise Conv that is to be lowered to an integer Gemm, whose result need not be rounded.
    float_result: bool = False
    #: It is part of a block, which the library runs as one kernel.
    fused: bool = False
    #: There, a dense layer multiplies in integers, with a scale for each pixel that is found at run time.
    by_pixel: bool = False
    #: Its input is multiplied by a gain for each channel, and its weights are divided by those.
    smoothed: bool = False
    #: With a block size, a product has a scale for each block of its weights, and of its input at run time.
    block_size: int = 0
    weight_bits: int = 8
    bits: int = 8
    per_tensor: bool = False
    #: "min-max", "percentile" or "search"; empty to follow the accuracy steps.
    range_method: str = ""
    percentile: float = 99.99
    weights: WeightGrid | None = None
    #: A linear Resize in a plan of format 1. Its biases count on onnxruntime's 8-bit kernel, which rounds down.
    truncates: bool = False

    @property
    def scales_at_run_time(self) -> bool:
        """Whether it needs no grid, and so is marked before calibration."""
        return self.fused or self.block_size > 0


@dataclass(frozen=True)
class Pin:
    """Marks a Clip as a place where values are rounded whatever else is decided.

    With no grid, one is calibrated, and all pins with that `tie` share it.
    """

    grid: Grid | None = None
    tie: str = ""
