"""A loaded model that takes and gives floats, whether or not its own ends are integer."""

from __future__ import annotations

from collections.abc import Callable
from functools import partial
from typing import Any, Protocol

import onnx

from oxq.errors import OxqError
from oxq.graph import Feed
from oxq.graph.integer_io import decoded, encoded, read_codings
from oxq.models.source import Source
from oxq.models.tensorflow import is_tensorflow
from oxq.models.tensorflow.leftovers import unloadable_export
from oxq.runtime import Session


class Executable(Protocol):
    """A model that is loaded in some runtime."""

    def run(self, feed: Feed) -> dict[str, Any]: ...

    def bound(self, feed: Feed) -> Callable[[], object]:
        """Give the call to time: only what a deployment would do."""


Loader = Callable[[onnx.ModelProto], Executable]


class Runnable:
    """A model that is loaded in onnxruntime."""

    def __init__(self, model: onnx.ModelProto, what: str, **settings: Any) -> None:
        self.session = Session(model, what, **settings)
        self.codings = read_codings(model)

    def encode(self, feed: Feed) -> Feed:
        return encoded(feed, self.codings)

    def run(self, feed: Feed) -> dict[str, Any]:
        return decoded(self.session.run(self.encode(feed)), self.codings)

    def bound(self, feed: Feed) -> Callable[[], object]:
        return partial(self.session.run_here, self.encode(feed))


def reference_of(source: Source) -> Runnable:
    """Load the user's model so that it computes what it means: a quantized one could saturate in this CPU's kernels."""
    try:
        return Runnable(source.proto, source.name, arithmetic="literal" if source.is_quantized else "native")
    except OxqError as error:
        is_from_tensorflow = source.original or any(map(is_tensorflow, source.files))
        if source.proto.producer_name != "tf2onnx" or is_from_tensorflow:
            raise
        raise OxqError(unloadable_export(source.proto, source.name, error)) from error
