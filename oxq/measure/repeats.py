"""Tell new samples from repeats. The same sample twice is no more evidence than once."""

from __future__ import annotations

import hashlib

import numpy as np

from oxq.graph import Array, Feed
from oxq.measure.running import finite

_BLOCKS = 256
# Only exact repeats are looked for past this many, since each sample is held against all those before it.
_MOST_SKETCHES = 512


class Repeats:
    def __init__(self) -> None:
        self._digests: set[bytes] = set()
        self._sketches: dict[int, list[Array]] = {}
        #: Whether any sample's values differed from each other.
        self.has_texture = False

    def is_new(self, feed: Feed) -> bool:
        """Nearly equal floats count as equal."""
        arrays = [x.astype(str) if x.dtype.hasobject else x for x in feed.values() if x.size]
        if not self._is_unseen(b"".join(x.tobytes() for x in arrays)):
            return False
        self.has_texture |= all(x.size <= 1 for x in arrays) or any((x != x.flat[0]).any() for x in arrays)
        if any(x.dtype.kind != "f" for x in arrays):
            return True
        sketch = np.concatenate([np.zeros(0), *map(_sketch, arrays)])
        earlier = self._sketches.setdefault(len(sketch), [])
        if earlier and _is_near(sketch, np.array(earlier)):
            return False
        if len(earlier) < _MOST_SKETCHES:
            earlier.append(sketch)
        return True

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


def _is_near(sketch: Array, others: Array) -> bool:
    """Close as a whole, and in nearly every place that is not empty, so that one large constant hides nothing."""
    spread = np.square(sketch - sketch.mean()).sum()
    for other in others[np.square(others - sketch).sum(axis=1) <= 1e-4 * spread]:
        sizes = np.maximum(np.abs(sketch), np.abs(other))
        if np.count_nonzero(np.abs(sketch - other) > 0.02 * sizes) <= 0.15 * np.count_nonzero(sizes):
            return True
    return False
