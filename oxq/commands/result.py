"""What `quantize` returns."""

from __future__ import annotations

import os
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field, replace
from pathlib import Path

import onnx

from oxq import bulk
from oxq.bulk import writing
from oxq.commands.output_folder import OutputFolder
from oxq.commands.scope import command_scope
from oxq.config import Config
from oxq.errors import OxqError, encodable
from oxq.files import write_together
from oxq.models.loader_settings import weights_name
from oxq.models.source import Source
from oxq.plan_files import Decisions, write_plan
from oxq.report.documents import Report
from oxq.report.text import gist


@dataclass(frozen=True)
class Result:
    model: onnx.ModelProto = field(repr=False)
    report: Report
    _decided: Decisions = field(repr=False)
    _source: Source = field(repr=False)
    #: The files and folders that it was made from.
    _inputs: tuple[Path, ...] = field(repr=False)
    #: Of an export.
    _folder: OutputFolder | None = field(default=None, repr=False)
    #: Of an encoder-decoder export: each model's own result, by its file's name.
    _parts: Mapping[str, Result] = field(default_factory=dict, repr=False)

    def __repr__(self) -> str:
        return f"<oxq.Result: {gist(self.report)}>"

    def _repr_html_(self) -> str:
        return self.report._repr_html_()

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write the model, whole or not at all, and never over a file that it was made from.

        The weights of one that came with over 2 GB go beside it, into `NAME.data`. The result of an export's folder is
        a folder too, with what its loaders need. That replaces only a folder which is still as oxq wrote it.
        """
        path = Path(path)
        with command_scope(Config()):
            if not self._folder:
                write_together(self._contents(path, encodable(f"{path.name}.data")), self._inputs)
                return
            contents: dict[Path, Iterable[bytes]] = {}
            for name, file in self._folder.models.items():
                contents |= self._parts.get(name, self)._contents(file, weights_name(name))
            self._folder.write(path, contents, self._inputs)

    def _contents(self, path: Path, weights_file: str) -> dict[Path, Iterable[bytes]]:
        """Give the bytes of the model's file, and of its weights' file if they do not fit into one."""
        size = max(self.report.size.float_bytes, self.report.size.int8_bytes)
        if size <= writing.MOST_BYTES:
            return {path: writing.serialized(self.model)}
        bulk.use_disk_for(size)
        content, weights = writing.with_external_data(bulk.lightened(self.model), weights_file)
        return {path.with_name(weights_file): weights(), path: [content]}

    def _made_from(self, inputs: Iterable[Path], folder: OutputFolder | None) -> Result:
        """Add the inputs that only the whole command knows of, and the folder that the models go into."""
        report = replace(self.report, notices=[*self.report.notices, *(folder.notices if folder else ())])
        return replace(self, report=report, _inputs=(*self._inputs, *inputs), _folder=folder)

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
