"""The samples for one run: given or generated, and split by use."""

from __future__ import annotations

import os
from pathlib import Path

from oxq.config import Config, steps_of
from oxq.load.generated import check_shapes, generate_samples
from oxq.load.model import Source
from oxq.load.samples import DataLike, Samples, read_samples
from oxq.load.split import MOST_CALLS, Split, split


def given_or_generated(source: Source, data: DataLike | None, config: Config, most: int | None = None) -> Samples:
    check_shapes(source.inputs, config.input_shape)
    if data is None:
        return generate_samples(source, config.input_shape, config.input_range)
    return read_samples(data, source.inputs, most)


def quantization_samples(source: Source, data: DataLike | None, eval_data: DataLike | None, config: Config) -> Split:
    evaluation = None if eval_data is None else read_samples(eval_data, source.inputs)
    return split(given_or_generated(source, data, config, MOST_CALLS), evaluation, choosing=bool(steps_of(config)))


def input_files(*data: object) -> list[Path]:
    return [Path(item).absolute() for item in data if isinstance(item, str | os.PathLike)]
