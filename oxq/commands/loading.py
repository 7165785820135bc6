"""Open a model as a command's options ask."""

from __future__ import annotations

from oxq.config import Config
from oxq.data.shapes import check_shapes
from oxq.models.source import ModelLike, Source, load_model
from oxq.progress import announce


def open_model(model: ModelLike, config: Config) -> Source:
    announce("Loading")
    source = load_model(model, config)
    check_shapes(source.inputs, config.input_shape)
    return source
