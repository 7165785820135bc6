"""Tell new samples from repeats. The same sample twice is no more evidence than once."""

from __future__ import annotations

import hashlib

import numpy as np

from oxq.graph import Array, Feed
from oxq.measure.tasks.outputs import finite

_BLOCKS = 256
_NEAR = 2e-3
# Only exact repeats are looked for past this many, since each sample is held against all those before it.
_MOST_SKETCHES = 512


class Repeats:
    def __init__(self) -> None:
        self._digests: set[bytes] = set()
        self._sketches: dict[int, list[Array]] = {}
        # How many of each length came from the samples that shaped the model.
        self._fitted: dict[int, int] = {}
        #: Whether any sample's values differed from each other.
        self.has_texture = False

    def end_of_fitted(self) -> None:
        self._fitted = {length: len(sketches) for length, sketches in self._sketches.items()}

    def weight_of(self, feed: Feed) -> int | None:
        """1 for a new sample, and 0 for nearly an earlier one. None for an exact repeat, or nearly a fitted sample."""
        arrays = [x.astype(str) if x.dtype.hasobject else x for x in feed.values() if x.size]
        if not self._is_unseen(b"".join(x.tobytes() for x in arrays)):
            return None
        self.has_texture |= all(x.size <= 1 for x in arrays) or any((x != x.flat[0]).any() for x in arrays)
        if any(x.dtype.kind != "f" for x in arrays):
            return 1
        sketch = np.concatenate([np.zeros(0), *map(_sketch, arrays)])
        earlier = self._sketches.setdefault(len(sketch), [])
        if earlier and (near := _near(sketch, np.array(earlier))).size:
            return None if near[0] < self._fitted.get(len(sketch), 0) else 0
        if len(earlier) < _MOST_SKETCHES:
            earlier.append(sketch)
        return 1

    def new_rows(self, feed: Feed) -> Array:
        """Which of a batch's rows are no exact repeats."""
        rows = np.concatenate(
            [np.ascontiguousarray(x).reshape(len(x), -1).view(np.uint8) for x in feed.values()], axis=1
        )
        return np.array([self._is_unseen(row.tobytes()) for row in rows])

    def _is_unseen(self, content: bytes) -> bool:
        known = len(self._digests)
        self._digests.add(hashlib.blake2b(content, digest_size=12).digest())
        return len(self._digests) > known


def _sketch(x: Array) -> Array:
    """A small input as it is. Of a large one, sums with random signs: plain sums would not tell it from its mirror."""
    flat = finite(x).ravel().astype(np.float64)
    if flat.size <= _BLOCKS:
        return flat
    signs = 2 * np.random.default_rng(0).integers(2, size=flat.size, dtype=np.int8) - 1
    return np.add.reduceat((flat - flat.mean()) * signs, np.arange(0, flat.size, -(-flat.size // _BLOCKS)))


def _near(sketch: Array, others: Array) -> Array:
    """Find those that are close in every place, each by its own size, so that one large constant hides nothing."""
    sizes = np.abs(sketch)
    allowed = _NEAR * np.maximum(sizes, np.median(sizes) if sizes.size else 0)
    return np.flatnonzero((np.abs(others - sketch) <= allowed).all(axis=1))
