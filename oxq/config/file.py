"""Read the options in a TOML file."""

from __future__ import annotations

import os
import tomllib
from collections.abc import Collection, Mapping
from dataclasses import fields
from pathlib import Path
from typing import Any

from oxq.config.options import Config, Override
from oxq.decoding import read_text
from oxq.errors import OxqError, cause, did_you_mean

#: Where the command line writes. The library writes nothing unasked, so it passes over these.
WRITTEN_FILES = ("output", "json", "html", "save_plan")
_PATHS = (*WRITTEN_FILES, "data", "eval_data", "labels", "plan", "plugin", "postprocess")
_LISTS = ("skip", "keep_float", "plugin", "inputs", "outputs", "text_column")
_ONLY_IN_PYTHON = ("metric", "max_drop", "patterns", "progress")


def read_options(path: str | os.PathLike[str]) -> dict[str, Any]:
    """Keys may be spelled as flags are. Paths are taken from the file's own folder."""
    try:
        table = tomllib.loads(read_text(path))
    except tomllib.TOMLDecodeError as error:
        raise OxqError(f"{path} is not valid TOML: {cause(error)}.") from error
    known = [*(option.name for option in fields(Config) if option.name not in _ONLY_IN_PYTHON), *WRITTEN_FILES]
    options = _known(table, known, os.fspath(path))

    def beside(key: str, value: Any) -> Any:
        if isinstance(value, list) and key in _LISTS:
            return [beside(key, item) for item in value]
        if not isinstance(value, str):
            raise OxqError(f"{key} in {path} is {value!r}. Expected a path in quotes.")
        return Path(value) if value == "-" else Path(path).parent / value

    options |= {key: [options[key]] for key in _LISTS if isinstance(options.get(key), str)}
    options |= {key: beside(key, options[key]) for key in _PATHS if key in options}
    # A tokenizer that is no folder is a name on the hub.
    if isinstance(name := options.get("tokenizer"), str) and (Path(path).parent / name).is_dir():
        options["tokenizer"] = Path(path).parent / name
    return _with_overrides(options, os.fspath(path))


def _with_overrides(options: Mapping[str, Any], where: str) -> dict[str, Any]:
    """The options, with each table of `overrides` as an `Override`."""
    tables = options.get("overrides", [])
    if not isinstance(tables, list) or not all(isinstance(table, dict) for table in tables):
        raise OxqError(f"Write each override in {where} under a heading of its own: [[overrides]].")
    names = [option.name for option in fields(Override)]
    overrides = [Override(**_known(table, names, f"an override of {where}")) for table in tables]
    return {**options, "overrides": overrides} if overrides else dict(options)


def _known(table: Mapping[str, Any], known: Collection[str], where: str) -> dict[str, Any]:
    options = {key.replace("-", "_"): value for key, value in table.items()}
    if unknown := [key for key in options if key not in known]:
        hint = did_you_mean(unknown[0], known) or f" Expected one of: {', '.join(known)}."
        raise OxqError(f"Unknown key {unknown[0]!r} in {where}.{hint}")
    if len(options) < len(table):
        raise OxqError(f"A key is given twice in {where}, with - and with _. Keep one.")
    return options
