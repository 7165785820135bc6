"""The values that a quantized tensor can stand for."""

from __future__ import annotations

import math
from dataclasses import dataclass
from typing import Any

import numpy as np
import numpy.typing as npt

TOP_CODE = 255
#: Scales stay within these, so that the product or quotient of two is still a normal float32.
LEAST_SCALE = 1e-15
MOST_SCALE = 1e15


@dataclass(frozen=True)
class Grid:
    """`value = scale * (code - zero_point)`. Codes are unsigned here, whatever type a file stores them in."""

    scale: float
    zero_point: int
    bits: int = 8

    @staticmethod
    def covering(low: float, high: float, bits: int = 8, *, symmetric: bool = False) -> Grid:
        """The finest grid that spans the range and holds zero exactly."""
        top = 2**bits - 1
        low = min(float(low), 0.0)
        high = max(float(high), 0.0)
        high = 1.0 if high == low else high
        step = max(high, -low) / (top // 2) if symmetric else (high - low) / top
        scale = float(np.clip(step, LEAST_SCALE, MOST_SCALE))
        return Grid(float(np.float32(scale)), top // 2 + 1 if symmetric else min(round(-low / scale), top), bits)

    @property
    def top(self) -> int:
        return (1 << self.bits) - 1

    @property
    def range(self) -> tuple[float, float]:
        return -self.zero_point * self.scale, (self.top - self.zero_point) * self.scale

    def matches(self, other: Grid) -> bool:
        """Equal, but for float32's rounding."""
        same_codes = (self.zero_point, self.bits) == (other.zero_point, other.bits)
        return same_codes and math.isclose(self.scale, other.scale, rel_tol=1e-6)

    def codes(self, values: npt.ArrayLike) -> npt.NDArray[Any]:
        steps = np.rint(np.asarray(values, np.float64) / self.scale)
        return np.asarray(np.clip(steps + self.zero_point, 0, self.top), f"uint{self.bits}")

    def values(self, codes: npt.NDArray[Any]) -> npt.NDArray[Any]:
        steps = codes.astype(np.float32) - np.float32(self.zero_point_for(codes))
        return np.asarray(steps * np.float32(self.scale))

    def zero_point_for(self, codes: npt.NDArray[Any]) -> int:
        """As codes of that type, signed or not, store it."""
        return self.zero_point + int(np.iinfo(codes.dtype).min)

    def after(self, factor: float, offset: float) -> Grid | None:
        """The grid on which the same codes stand for `factor * value + offset`, if there is one."""
        scale = float(np.float32(np.clip(self.scale * factor, 0, 2 * MOST_SCALE)))
        if not LEAST_SCALE <= scale <= MOST_SCALE:
            return None
        zero_point = self.zero_point - offset / scale
        whole = round(zero_point)
        return Grid(scale, whole) if abs(zero_point - whole) < 1e-3 and 0 <= whole <= TOP_CODE else None


UNIT_GRID = Grid(float(np.float32(1 / TOP_CODE)), 0)
