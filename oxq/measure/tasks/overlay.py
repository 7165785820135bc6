"""What became of one sample's decisions, in a form that can be drawn on its picture."""

from __future__ import annotations

from dataclasses import dataclass, field

from oxq.graph import Array

# The status of a decision. Where several fall on one pixel, the highest is shown.
#: Neither model finds anything here.
ABSENT = 0
#: Both models find it.
KEPT = 1
#: Only float finds it.
LOST = 2
#: Only int8 finds it.
NEW = 3


@dataclass(frozen=True)
class Overlay:
    """The regions, boxes and points to draw, each with its status."""

    #: The status of each pixel.
    region: Array | None = None
    #: Left, top, right and bottom, from 0 to 1 or in pixels, and the status. A point is a box with no extent.
    boxes: list[tuple[Array, int]] = field(default_factory=list)
