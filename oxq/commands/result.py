"""What `quantize` returns."""

from __future__ import annotations

import os
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field, replace
from pathlib import Path

import onnx

from oxq import bulk
from oxq.bulk import writing
from oxq.commands.scope import command_scope
from oxq.config import Config
from oxq.errors import OxqError, encodable
from oxq.files import make_folder, write_together
from oxq.models.exports import Export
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
    #: Of an export: by its place in the folder, each quantized model and each file to copy.
    _folder: Mapping[Path, Result | Path] = field(default_factory=dict, repr=False)

    def __repr__(self) -> str:
        return f"<oxq.Result: {gist(self.report)}>"

    def _repr_html_(self) -> str:
        return self.report._repr_html_()

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write the model, whole or not at all, and never over a file that it was made from.

        The weights of one that came with over 2 GB go beside it, into `NAME.data`. The result of an export's folder is
        a folder too, with the same tokenizer and settings.
        """
        with command_scope(Config()):
            if not self._folder:
                write_together(self._contents(Path(path)), self._inputs)
                return
            contents: dict[Path, Iterable[bytes]] = {}
            for name, part in self._folder.items():
                make_folder((file := Path(path) / name).parent)
                contents |= part._contents(file) if isinstance(part, Result) else {file: [part.read_bytes()]}
            write_together(contents, self._inputs)

    def _contents(self, path: Path) -> dict[Path, Iterable[bytes]]:
        size = max(self.report.size.float_bytes, self.report.size.int8_bytes)
        if size <= writing.MOST_BYTES:
            return {path: writing.serialized(self.model)}
        bulk.use_disk_for(size)
        beside = path.with_name(encodable(f"{path.name}.data"))
        content, weights = writing.with_external_data(bulk.lightened(self.model), beside.name)
        return {beside: weights(), path: [content]}

    def _in_folder(self, export: Export, results: Mapping[Path, Result]) -> Result:
        files: dict[Path, Result | Path] = {**{file: file for file in export.settings_files}, **results}
        inputs = [file for result in results.values() for file in result._inputs]
        folder = {file.relative_to(export.folder): part for file, part in files.items()}
        return replace(self, _folder=folder, _inputs=(*inputs, *export.settings_files))

    def save_plan(self, path: str | os.PathLike[str]) -> None:
        """Write everything that was decided as JSON, and the weights in a file beside it."""
        if self.report.parts:
            raise OxqError("A plan is for one model, and this result has several.")
        with command_scope(Config()):
            write_plan(path, self._decided, self._source, self._inputs)


class BudgetError(OxqError):
    """The model misses a limit, or is not faithful where that is required. `result` is the one that came closest."""

    exit_status = 1

    def __init__(self, message: str, result: Result) -> None:
        super().__init__(message)
        self.result = result
