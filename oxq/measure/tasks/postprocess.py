"""Run the user's own function from a model's outputs to what is shipped, and hold it to its contract."""

from __future__ import annotations

import os
import runpy
import traceback
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np

from oxq.config import Config
from oxq.errors import OxqError, cause
from oxq.graph import Array, Feed

_EXPECTED = "Return a dict of arrays by name, with the same names on every call."


@dataclass(frozen=True)
class Postprocess:
    """The function, with what is known of its results."""

    function: Callable[[Feed, Feed], Any]
    #: One of each result, once some were seen. It is not empty, unless all of them were.
    examples: Mapping[str, Array] = field(default_factory=dict)

    def __call__(self, outputs: Feed, feed: Feed) -> Feed:
        """Return what is shipped for one call."""
        try:
            results = self.function(_copied(outputs), _copied(feed))
        except (Exception, SystemExit) as error:  # It is the user's code.
            raise OxqError(f"Your postprocess function raised {self._described(error)}") from error
        return self.conformed(_as_arrays(results))

    def with_examples(self, results: Iterable[Feed]) -> Postprocess:
        """Return the function, bound to the names and types that it gave in these results."""
        examples: Feed = {}
        for result in results:
            examples |= {name: y for name, y in result.items() if y.size or name not in examples}
        return replace(self, examples=examples)

    def conformed(self, results: Feed) -> Feed:
        """Check the names. An empty result, such as `np.array([])`, gets the type and the axes of the others."""
        if not self.examples:
            return results
        if results.keys() != self.examples.keys():
            names = f"{list(results)} for one call, and {list(self.examples)} for others"
            raise OxqError(f"Your postprocess function returned {names}. {_EXPECTED}")
        return {name: y if y.size else _empty_like(self.examples[name], y) for name, y in results.items()}

    def _described(self, error: BaseException) -> str:
        """Name an error, with the last line of the function's own file that it passed through."""
        file = getattr(getattr(self.function, "__code__", None), "co_filename", None)
        lines = [frame.lineno for frame in traceback.extract_tb(error.__traceback__) if frame.filename == file]
        place = f" at line {lines[-1]} of {file}" if lines else ""
        return f"{type(error).__name__}{place}: {cause(str(error))}"


def postprocess_of(config: Config) -> Postprocess | None:
    """Return the function that the options give, or that the file which they name defines."""
    given = config.postprocess
    if given is None:
        return None
    if callable(given):
        return Postprocess(given)
    try:
        defined = runpy.run_path(os.fspath(given))
    except (Exception, SystemExit) as error:  # It is the user's code.
        fault = f"{type(error).__name__}: {cause(str(error))}"
        raise OxqError(f"Cannot load your postprocess file {given}: {fault}") from error
    if not callable(function := defined.get("postprocess")):
        raise OxqError(f"{given} has no function postprocess. Define postprocess(outputs, feed) at its top level.")
    return Postprocess(function)


def _copied(arrays: Feed) -> Feed:
    """The function may work in place, while samples and a stream's states are read again."""
    return {name: np.array(array) for name, array in arrays.items()}


def _as_arrays(results: object) -> Feed:
    if not isinstance(results, Mapping) or not results or not all(isinstance(name, str) for name in results):
        raise OxqError(f"Your postprocess function returned {results!r:.80}. {_EXPECTED}")
    return {name: _as_array(name, value) for name, value in results.items()}


def _as_array(name: str, value: object) -> Array:
    fault = f"Your postprocess function returned no array of numbers or texts for {name!r}"
    try:
        array = np.array(value)  # A copy, since the function may use one buffer for both models.
    except (TypeError, ValueError) as error:
        raise OxqError(f"{fault}: {cause(error)}") from error
    is_text = array.dtype.kind in "OSU" and all(isinstance(item, str | bytes) for item in array.flat)
    if array.dtype.kind not in "biuf" and not is_text:
        raise OxqError(f"{fault}, but {value!r:.80}.")
    return array


def _empty_like(example: Array, empty: Array) -> Array:
    shape = empty.shape if empty.ndim >= example.ndim else (0, *example.shape[1:])
    return np.zeros(shape, example.dtype)
