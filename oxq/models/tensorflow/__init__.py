"""TensorFlow's kinds of model, converted by tf2onnx. TensorFlow is imported only when one turns up."""

from __future__ import annotations

import os
import sys
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager, redirect_stderr, redirect_stdout
from importlib.util import find_spec
from pathlib import Path
from typing import Any
from warnings import catch_warnings

import onnx
from google.protobuf.message import DecodeError

from oxq.config import Config
from oxq.errors import OxqError, cause
from oxq.files import silenced
from oxq.graph import Feed
from oxq.models.tensorflow.leftovers import check_is_converted, check_loads
from oxq.models.tensorflow.repair import repaired
from oxq.progress import announce

_SUFFIXES = (".keras", ".h5", ".hdf5", ".pb", ".tflite")


def is_tensorflow(model: object) -> bool:
    if not isinstance(model, str | os.PathLike):
        return any(base.__name__ == "Model" and "keras" in base.__module__ for base in type(model).__mro__)
    path = Path(model)
    if path.is_dir():
        return (path / "saved_model.pb").is_file()
    return path.is_file() and path.suffix.lower() in _SUFFIXES and not (path.suffix.lower() == ".pb" and _is_onnx(path))


def _is_onnx(path: Path) -> bool:
    try:
        return bool(onnx.load_model_from_string(path.read_bytes()).graph.output)
    except (DecodeError, OSError):
        return False


def convert(
    model: Any, name: str, config: Config, check: Callable[[Mapping[str, Any]], None]
) -> tuple[onnx.ModelProto, Callable[[Feed], Feed], Sequence[str], dict[str, str]]:
    """Give the ONNX model, a function that runs the original on its feeds, any notices, and each output's loss.

    `check` is first called with the type of each input.
    """
    if not (find_spec("tensorflow") and find_spec("tf2onnx")):
        raise OxqError(
            f'{name} is a TensorFlow model, which takes the tf extra. In a clone of oxq, run: pip install ".[tf]"'
        )
    announce("Converting")
    with _quietly(f"Cannot convert {name}"):
        from oxq.models.tensorflow.forms import converted
        from oxq.models.tensorflow.losses import losses_of

        proto, run, notices, network = converted(model, config, check)
        losses = [] if network is None else losses_of(model, network)
    proto = repaired(proto)
    check_is_converted(proto, name, network)
    if not (config.inputs or config.outputs):  # What is cut off need not load.
        check_loads(proto, name, network)

    def run_original(feed: Feed) -> Feed:
        with _quietly(f"TensorFlow cannot run {name}"):
            results = run([feed[value.name] for value in proto.graph.input])
        return dict(zip((value.name for value in proto.graph.output), results, strict=True))

    return proto, run_original, notices, dict(zip((value.name for value in proto.graph.output), losses, strict=False))


@contextmanager
def _quietly(failure: str) -> Iterator[None]:
    """Hide TensorFlow's logs, and give its failures a message. No setting reaches the logs once it is imported."""
    sys.stderr.flush()
    # The sink stays open: loggers that are set up meanwhile keep it.
    sink = open(os.devnull, "w")  # noqa: SIM115
    try:
        with silenced(2), redirect_stdout(sink), redirect_stderr(sink), catch_warnings(action="ignore"):
            yield
    except OxqError:
        raise
    except Exception as error:  # TensorFlow, Keras and tf2onnx share no narrower base
        raise OxqError(f"{failure}: {cause(error)}") from error
