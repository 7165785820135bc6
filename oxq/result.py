"""What `quantize` returns."""

from __future__ import annotations

import os
from dataclasses import dataclass, field
from pathlib import Path

import onnx

from oxq.files import write_atomically
from oxq.report.facts import Report


@dataclass(frozen=True)
class Result:
    model: onnx.ModelProto = field(repr=False)
    report: Report
    _inputs: tuple[Path, ...] = field(default=(), repr=False)

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write the model, whole or not at all, and never over a file that it was made from."""
        write_atomically(path, self.model.SerializeToString(deterministic=True), self._inputs)
