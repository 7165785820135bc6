"""The folder that an export's quantized models are saved in, with all that their loaders need and nothing else."""

from __future__ import annotations

import os
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import Any

from oxq.errors import OxqError
from oxq.files.folders import check_folder, write_folder
from oxq.files.links import check_link, lies_in
from oxq.files.ownership import is_own_output
from oxq.models.exports import ENCODER, GENAI_CONFIG, MERGED, SINGLE, Export, read_settings
from oxq.models.loader_files import loader_files
from oxq.models.loader_settings import check_is_whole, true_settings, weights_name

_MOST_NAMED = 8


@dataclass(frozen=True)
class OutputFolder:
    """Its paths count from the top of the folder. It is read before the work, so that a bad file shows at once."""

    source: Path
    #: By their files' names.
    models: Mapping[str, Path]
    copies: Mapping[Path, bytes]
    #: The copies that speak of the models' files.
    settings: Mapping[Path, dict[str, Any]]
    #: The export's entries of which nothing is kept.
    left_out: Sequence[str]
    is_for_browsers: bool = False

    @classmethod
    def of(cls, export: Export, samples: Sequence[Path]) -> OutputFolder:
        """Gather what is copied. `samples` are the files and folders of samples and labels that the run was given."""
        needed = loader_files(export.folder, export.models.values())
        check_is_whole(export, needed)
        private = [path for path in samples if not any(lies_in(m.parent, path) for m in export.models.values())]
        files = {_inside(export, file): file for file in needed if not _is_among(file, private)}
        models = {name: _inside(export, model) for name, model in export.models.items()}
        homes = {Path(), *(model.parent for model in models.values())}
        settings = [name for name in files if name.parent in homes and name.name in ("config.json", GENAI_CONFIG)]
        return cls(
            source=export.folder.absolute(),
            models=models,
            copies={name: _read(file) for name, file in files.items()},
            settings={name: read_settings(files[name]) for name in settings},
            left_out=_left_out(export, {*files, *models.values()}),
        )

    def for_browsers(self) -> OutputFolder:
        """Put the models where transformers.js looks for them. onnxruntime-genai's settings would then be untrue."""
        names = self.models if ENCODER in self.models else [SINGLE]
        untrue = [name for name in self.copies if name.name == GENAI_CONFIG]
        return replace(
            self,
            models={name: Path("onnx", name) for name in names},
            copies={name: content for name, content in self.copies.items() if name not in untrue},
            settings={name: content for name, content in self.settings.items() if name not in untrue},
            left_out=[*self.left_out, *(name.as_posix() for name in untrue)],
            is_for_browsers=True,
        )

    @property
    def notices(self) -> Iterator[str]:
        if self.is_for_browsers and ENCODER in self.models and MERGED not in self.models:
            yield f"transformers.js needs {MERGED}, which this export lacks. optimum writes one unless told not to."
        if self.left_out:
            named = ", ".join(self.left_out[:_MOST_NAMED])
            more = f" and {len(self.left_out) - _MOST_NAMED} more" if self.left_out[_MOST_NAMED:] else ""
            yield f"The result's folder leaves out what no loader is known to need: {named}{more}."

    def check(self, path: Path, protected: Iterable[Path]) -> None:
        check_folder(path, protected, partial(self._is_own, path))

    def write(self, path: Path, models: Mapping[Path, Iterable[bytes]], protected: Iterable[Path]) -> None:
        """Write the folder. `models` has the contents of the models' files, and of any external weights."""
        external = [name for name, model in self.models.items() if model.with_name(weights_name(name)) in models]
        contents: dict[Path, Iterable[bytes]] = {name: [content] for name, content in self.copies.items()}
        for name, settings in self.settings.items():
            if rewritten := true_settings(name.name, settings, self.models, external, self.is_for_browsers):
                contents[name] = [rewritten]
        write_folder(path, contents | dict(models), protected, partial(self._is_own, path))

    def _is_own(self, folder: Path, name: Path) -> bool:
        """Know a result with no manifest: it has oxq's models, and beside them only copies of the export's files."""
        if not any(is_own_output(folder / model) for model in self.models.values()):
            return False
        if name.with_name(name.name.removesuffix(".data")) in self.models.values():
            return is_own_output(folder / name)
        return (self.source / name).is_file() and _read(self.source / name) == _read(folder / name)


def _inside(export: Export, file: Path) -> Path:
    return Path(os.path.relpath(file, export.folder))


def _is_among(file: Path, samples: Sequence[Path]) -> bool:
    """Tell whether a file is one of these, or lies in one, under this name or another."""
    return any(lies_in(file, path) or lies_in(file.parent, path) for path in samples)


def _read(file: Path) -> bytes:
    check_link(file)
    try:
        return file.read_bytes()
    except OSError as error:
        raise OxqError(f"Cannot read {file}: {error.strerror}.") from error


def _left_out(export: Export, kept: set[Path]) -> list[str]:
    """Name the visible entries of the export's kept folders that are not kept themselves."""
    folders = {folder for name in kept for folder in name.parents}
    entries = {folder / name for folder in folders for name in os.listdir(export.folder / folder)}
    passed_over = (".", *export.models)  # The models' external weights are named after them.
    names = [name for name in entries - kept - folders if not name.name.startswith(passed_over)]
    return sorted(name.as_posix() for name in names if not _is_empty_folder(export.folder / name))


def _is_empty_folder(path: Path) -> bool:
    return path.is_dir() and not any(path.glob("*"))
