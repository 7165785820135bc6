"""Open a model as a command's options ask."""

from __future__ import annotations

import os
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from oxq.config import Config
from oxq.data.forms import listing_of
from oxq.data.pixels import check_scaling_is_known
from oxq.data.preprocessors import PREPROCESSOR_FILES, folder_with
from oxq.data.shapes import check_shapes
from oxq.models.exports import ENCODER, Export
from oxq.models.source import ModelLike, Source, load_model
from oxq.progress import announce


def open_model(model: ModelLike, config: Config, data: object = None) -> Source:
    def check_photos(types: Mapping[str, Any]) -> None:
        files = [Path(model)] if isinstance(model, str | os.PathLike) else []
        has_photos = listing_of(config.data if data is None else data, config.labels).photos
        if (
            has_photos
            and len(types) == 1
            and not (config.inputs or config.plan or folder_with(files, PREPROCESSOR_FILES))
        ):
            check_scaling_is_known(*next(iter(types.items())), config)

    announce("Loading")
    source = load_model(model, config, check_photos)
    check_shapes(source.inputs, config.input_shape)
    return source


def open_parts(export: Export, config: Config) -> dict[str, Source]:
    """Open an encoder and its decoders, by their files' names. `input_shape` speaks of the encoder."""
    sources = {ENCODER: open_model(export.models[ENCODER], config)}
    return sources | {name: load_model(path, config) for name, path in export.models.items() if name != ENCODER}
