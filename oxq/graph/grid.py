"""The 256 values that a uint8 tensor can stand for."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any

import numpy as np
import numpy.typing as npt

TOP_CODE = 255
#: Scales stay within these, so that the product or quotient of two is still a normal float32.
LEAST_SCALE, MOST_SCALE = 1e-15, 1e15


@dataclass(frozen=True)
class Grid:
    """`value = scale * (code - zero_point)`"""

    scale: float
    zero_point: int

    @staticmethod
    def covering(low: float, high: float) -> Grid:
        """The finest grid that spans the range and holds zero exactly."""
        low, high = min(float(low), 0.0), max(float(high), 0.0)
        if high == low:
            return UNIT_GRID
        scale = float(np.clip((high - low) / TOP_CODE, LEAST_SCALE, MOST_SCALE))
        return Grid(float(np.float32(scale)), min(round(-low / scale), TOP_CODE))

    def codes(self, values: npt.ArrayLike) -> npt.NDArray[Any]:
        steps = np.rint(np.asarray(values, np.float64) / self.scale)
        return np.asarray(np.clip(steps + self.zero_point, 0, TOP_CODE), np.uint8)

    def values(self, codes: npt.NDArray[Any]) -> npt.NDArray[Any]:
        return (codes.astype(np.float32) - np.float32(self.zero_point)) * np.float32(self.scale)

    def after(self, factor: float, offset: float) -> Grid | None:
        """The grid on which the same codes stand for `factor * value + offset`, if there is one."""
        scale = float(np.float32(np.clip(self.scale * factor, 0, 2 * MOST_SCALE)))
        if not LEAST_SCALE <= scale <= MOST_SCALE:
            return None
        zero_point = self.zero_point - offset / scale
        whole = round(zero_point)
        return Grid(scale, whole) if abs(zero_point - whole) < 1e-3 and 0 <= whole <= TOP_CODE else None


UNIT_GRID = Grid(float(np.float32(1 / TOP_CODE)), 0)
