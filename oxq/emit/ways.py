"""What each way means in the file: how a node's integer weights are laid out, and how the node is written."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass

from oxq.emit import dynamic, floats, groupwise, lstm, static, weight_only
from oxq.emit.writer import Writer
from oxq.graph import Array, Node, Way
from oxq.graph.ways import (
    BY_CALL,
    BY_PIXEL,
    BY_STRIP,
    DYNAMIC,
    FLOAT,
    FLOAT_RESULT,
    GROUPWISE,
    HALF_WEIGHTS,
    SMOOTHED_DYNAMIC,
    SMOOTHED_WEIGHT_ONLY,
    STATIC,
    WEIGHT_ONLY,
)
from oxq.plan import Plan, Weights


@dataclass(frozen=True)
class Spelling:
    write: Callable[[Writer, Node], None]
    #: Gives the constants that hold a node's integer weights, by the keys under which `write` finds them.
    lay_out: Callable[[Plan, Node, Weights], dict[str, Array]] | None = None


_STATIC = Spelling(static.write, static.lay_out)
_DYNAMIC = Spelling(dynamic.write, dynamic.lay_out)
_WEIGHT_ONLY = Spelling(weight_only.write, weight_only.lay_out)

SPELLINGS: dict[Way, Spelling] = {
    STATIC: _STATIC,
    FLOAT_RESULT: _STATIC,
    DYNAMIC: _DYNAMIC,
    BY_CALL: Spelling(lstm.write),
    # Only the library rounds strips and pixels. The body of its function computes in float.
    BY_STRIP: _WEIGHT_ONLY,
    BY_PIXEL: _WEIGHT_ONLY,
    SMOOTHED_DYNAMIC: _DYNAMIC,
    **dict.fromkeys(GROUPWISE, Spelling(groupwise.write, groupwise.lay_out)),
    WEIGHT_ONLY: _WEIGHT_ONLY,
    SMOOTHED_WEIGHT_ONLY: _WEIGHT_ONLY,
    HALF_WEIGHTS: Spelling(floats.write_on_half_weights),
    FLOAT: Spelling(floats.write),
}
