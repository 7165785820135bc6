"""Everything on disk that a command is given, so that no output replaces any of it."""

from __future__ import annotations

import os
from pathlib import Path

from oxq.config import Config
from oxq.files.ownership import is_own_output
from oxq.models.exports import export_in, top_of
from oxq.models.loader_files import known_files
from oxq.plan_files import plan_files


def paths_among(*given: object) -> list[Path]:
    """List those of the arguments that are paths."""
    return [Path(each).absolute() for each in given if isinstance(each, str | os.PathLike)]


def option_paths(config: Config) -> list[Path]:
    """List the files and folders that the options name."""
    plan = plan_files(config.plan) if config.plan else ()
    code = (config.postprocess, *config.plugin)
    return paths_among(config.data, config.eval_data, config.labels, config.tokenizer, *code, *plan)


def companion_paths(model: object) -> list[Path]:
    """List what belongs to a model besides its own files: all of an export, or the settings beside a file."""
    if export := export_in(model):
        return [export.folder.absolute()]
    folders = {folder for path in paths_among(model) for folder in (path.parent, top_of(path.parent))}
    files = [file for folder in folders if os.access(folder, os.R_OK) for file in known_files(folder)]
    return [file for file in files if not is_own_output(file)]
