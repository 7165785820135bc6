"""Join the options of a run with those that its plan was made with."""

from __future__ import annotations

import os
from collections.abc import Collection, Iterator
from dataclasses import fields, replace
from typing import Any

from oxq.config import Config, Override, about, deciding_options
from oxq.errors import OxqError, cause
from oxq.plan_files.formats import PlanFile

# On a replay, samples only serve the report.
_ABOUT_SAMPLES = ("samples", "preprocess", "mean", "std", "bgr", "resize", "input_shape", "input_range")
# These hold on a replay too, as the plan has them unless they are given anew.
_ABOUT_JUDGING = ("input_value", "state", "task", "threshold", "min_sqnr", "min_agreement")
_FREE = (*_ABOUT_SAMPLES, *_ABOUT_JUDGING, "max_drop", "fused_ops", "batch")
_SETTLED = [option.name for option in fields(Config) if about(option).decides and option.name not in _FREE]


def with_options(config: Config, file: PlanFile, path: str | os.PathLike[str]) -> Config:
    made_with = file.made.options
    usual = deciding_options(Config())
    given = deciding_options(config)
    for name, value in given.items():
        if name in _SETTLED and value not in (usual.get(name), made_with.get(name)):
            raise OxqError(
                f"The plan {path} settles {name}, so {value!r} would have no effect. Edit the plan, or leave it out."
            )
    if (config.patterns or config.plugin) and "patterns" not in made_with:
        raise OxqError(f"The plan {path} was made without patterns of your own, so they would have no effect.")
    names = ["target", "io", "fused_ops", "fused_blocks", *(name for name in _ABOUT_JUDGING if name not in given)]
    if not config.refit:
        shapes = {**file.made.input_shapes, **config.input_shape}
        span = config.input_range or file.made.input_range
        return replace(config, **_taken(made_with, names), input_shape=shapes, input_range=span)
    if given.keys().isdisjoint(("preprocess", "mean", "std")):
        names += ["preprocess", "mean", "std"]
    names += [*_SETTLED, *(name for name in ("bgr", "resize", "input_shape") if name not in given)]
    try:
        return replace(config, **_taken(made_with, names))
    except TypeError as error:
        raise OxqError(f"The plan {path} has a damaged override: {cause(error)}.") from error


def _taken(options: dict[str, Any], names: list[str]) -> dict[str, Any]:
    taken = {name: options[name] for name in names if name in options}
    return taken | {"overrides": [Override(**table) for table in taken["overrides"]]} if "overrides" in taken else taken


def overruled(config: Config, file: PlanFile, stated: Collection[str]) -> Iterator[str]:
    """Give a warning for each option that was given at its default, where the plan has another value."""
    usual = deciding_options(Config())
    given = deciding_options(config)
    for name in _SETTLED:
        value = file.made.options.get(name, usual.get(name))
        if name in stated and given.get(name) == usual.get(name) != value:
            yield f"The plan settles {name} as {value!r}, so {getattr(config, name)!r} has no effect."
