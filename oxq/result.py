"""What `quantize` returns."""

from __future__ import annotations

import os
from dataclasses import dataclass, field
from pathlib import Path

import onnx

from oxq.files import write_atomically
from oxq.load.model import Source
from oxq.report.facts import Report
from oxq.saved import Decided, write_plan


@dataclass(frozen=True)
class Result:
    model: onnx.ModelProto = field(repr=False)
    report: Report
    _decided: Decided = field(repr=False)
    _source: Source = field(repr=False)
    _inputs: tuple[Path, ...] = field(repr=False)

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write the model, whole or not at all, and never over a file that it was made from."""
        write_atomically(path, self.model.SerializeToString(deterministic=True), self._inputs)

    def save_plan(self, path: str | os.PathLike[str]) -> None:
        """Write everything that was decided as JSON, and the weights beside it as `NAME.weights.onnx`."""
        write_plan(path, self._decided, self._source, self._inputs)
