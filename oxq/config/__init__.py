"""Every option, in one typed place. Keywords, flags and the keys of a config file all follow from it."""

from __future__ import annotations

import os
from collections.abc import Mapping, Sequence
from dataclasses import asdict, fields, replace
from typing import Any

from oxq.config.checks import plain, require
from oxq.config.file import WRITTEN_FILES, read_options
from oxq.config.options import (
    OPSETS,
    PRESETS,
    STEPS,
    TARGET_NAMES,
    TASKS,
    Config,
    Override,
    about,
    replays,
    uses_16_bits,
    uses_library,
)
from oxq.errors import OxqError, did_you_mean

__all__ = [
    "OPSETS",
    "PRESETS",
    "STEPS",
    "TARGET_NAMES",
    "TASKS",
    "Config",
    "ConfigLike",
    "Override",
    "about",
    "by_output",
    "configure",
    "deciding_options",
    "replays",
    "stated_options",
    "steps_of",
    "uses_16_bits",
    "uses_library",
]

ConfigLike = Config | str | os.PathLike[str]


def configure(config: ConfigLike | None, options: Mapping[str, Any], command: str) -> Config:
    """A config may serve several commands. A keyword that this one would ignore is a mistake."""
    known = {option.name: about(option).commands for option in fields(Config)}
    for name in options:
        if name not in known:
            raise OxqError(f"There is no option {name!r}.{did_you_mean(name, known)}")
        if command not in known[name]:
            raise OxqError(f"Option {name} is for {' and '.join(known[name])}, not for {command}.")
    if isinstance(config, str | os.PathLike):
        return Config(**{k: v for k, v in read_options(config).items() if k not in WRITTEN_FILES} | dict(options))
    require("config", config, config is None or isinstance(config, Config), "an oxq.Config or the path of a TOML file")
    return replace(config or Config(), **options)


def stated_options(config: ConfigLike | None, options: Mapping[str, Any]) -> set[str]:
    """Those that a keyword or a file spells out. A `Config` cannot tell its defaults from what it was given."""
    return {*options, *(read_options(config) if isinstance(config, str | os.PathLike) else ())}


def steps_of(config: Config, *, generated: bool = False) -> frozenset[str]:
    """Generated inputs say too little about each channel's range and tail to fit anything to those."""
    usable = STEPS[-2:] if generated else STEPS
    return frozenset() if config.fast else frozenset(usable) - set(config.skip)


def deciding_options(config: Config) -> dict[str, Any]:
    """The target, and each other option that shapes the result and is not at its default, as plain data."""
    values = _as_plain_data(config)
    usual = _as_plain_data(Config())
    return {name: value for name, value in values.items() if name == "target" or value != usual[name]}


def _as_plain_data(config: Config) -> dict[str, Any]:
    values = {option.name: plain(getattr(config, option.name)) for option in fields(Config) if about(option).decides}
    tables = [plain(asdict(override)) for override in config.overrides]
    values["overrides"] = [{key: value for key, value in table.items() if value is not None} for table in tables]
    return values


def by_output(option: str, value: Any, outputs: Sequence[str]) -> dict[str, Any]:
    """An option that is one value for all outputs, or a table by name in which "*" stands for the rest."""
    table = dict(value) if isinstance(value, Mapping) else {"*": value}
    if unknown := [name for name in table if name not in (*outputs, "*")]:
        hint = did_you_mean(unknown[0], outputs)
        raise OxqError(f"Option {option} names {unknown[0]!r}, but the outputs are {list(outputs)}.{hint}")
    values = {name: table.get(name, table.get("*")) for name in outputs}
    return {name: value for name, value in values.items() if value is not None}
