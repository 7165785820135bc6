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
    """The settings of a node that runs in integers."""

    #: Overrules the patterns.
    need: Need | None = None
    #: Of its activations.
    bits: int = 8
    #: All of its weights share one scale.
    per_tensor: bool = False
    #: "min-max", "percentile" or "search"; empty to follow the accuracy steps.
    range_method: str = ""
    percentile: float = 99.99
    weights: WeightGrid | None = None
    #: A linear Resize runs on onnxruntime's 8-bit kernel, which rounds down. The biases after it must count on that.
    rounds_down: bool = False


@dataclass(frozen=True)
class Pin:
    """Marks a Clip as a place where values are rounded whatever else is decided.

    With no grid, one is calibrated, and all pins with that `tie` share it.
    """

    grid: Grid | None = None
    tie: str = ""
