"""What `quantize` returns."""

from __future__ import annotations

import os
from dataclasses import dataclass, field
from pathlib import Path

import onnx

from oxq import bulk
from oxq.bulk import writing
from oxq.commands.scope import command_scope
from oxq.config import Config
from oxq.errors import OxqError, encodable
from oxq.files import write_together
from oxq.models.source import Source
from oxq.plan.files import Decisions, write_plan
from oxq.report.documents import Report
from oxq.report.text import gist


@dataclass(frozen=True)
class Result:
    model: onnx.ModelProto = field(repr=False)
    report: Report
    _decided: Decisions = field(repr=False)
    _source: Source = field(repr=False)
    _inputs: tuple[Path, ...] = field(repr=False)

    def __repr__(self) -> str:
        return f"<oxq.Result: {gist(self.report)}>"

    def _repr_html_(self) -> str:
        return self.report._repr_html_()

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write the model, whole or not at all, and never over a file that it was made from.

        The weights of one that came with over 2 GB go beside it, into `NAME.data`.
        """
        path, size = Path(path), max(self.report.size.float_bytes, self.report.size.int8_bytes)
        if size <= writing.MOST_BYTES:
            write_together({path: writing.serialized(self.model)}, self._inputs)
            return
        with command_scope(Config()):
            bulk.use_disk_for(size)
            beside = path.with_name(encodable(f"{path.name}.data"))
            content, weights = writing.with_external_data(bulk.lightened(self.model), beside.name)
            write_together({beside: weights(), path: [content]}, self._inputs)

    def save_plan(self, path: str | os.PathLike[str]) -> None:
        """Write everything that was decided as JSON, and the weights in a file beside it."""
        with command_scope(Config()):
            write_plan(path, self._decided, self._source, self._inputs)


class BudgetError(OxqError):
    """The model misses a limit, or is not faithful where that is required. `result` is the one that came closest."""

    exit_status = 1

    def __init__(self, message: str, result: Result) -> None:
        super().__init__(message)
        self.result = result
