"""Tell new samples from duplicates. The same sample twice is no more evidence than once."""

from __future__ import annotations

import hashlib
import math
from enum import Enum, auto

import numpy as np

from oxq.graph import Array, Feed
from oxq.measure.tasks.outputs import finite

_SKETCH_LENGTH = 256
_RELATIVE_TOLERANCE = 2e-3
# Only exact duplicates are looked for past this many, since each sample is compared with all those before it.
_MAX_SKETCHES = 512


class Novelty(Enum):
    """How a sample relates to those before it."""

    NEW = auto()
    #: Nearly an earlier sample that did not shape the model.
    NEAR_DUPLICATE = auto()
    #: Exactly an earlier sample, or nearly one that shaped the model.
    DUPLICATE = auto()


class DuplicateFinder:
    """Remembers each sample that it is shown: by a hash for exact duplicates, and by a sketch for near ones."""

    def __init__(self) -> None:
        self._digests: set[bytes] = set()
        # By their length.
        self._sketches: dict[int, list[Array]] = {}
        # How many sketches of each length came from the samples that shaped the model.
        self._fitted_counts: dict[int, int] = {}
        #: Whether every sample so far held one value throughout.
        self.all_flat = True

    def mark_all_as_fitted(self) -> None:
        """Record that the samples so far are those that shaped the model."""
        self._fitted_counts = {length: len(sketches) for length, sketches in self._sketches.items()}

    def add(self, feed: Feed) -> Novelty:
        """Remember a sample, and return how new it is."""
        arrays = [_without_objects(x) for x in feed.values() if x.size]
        if not self._add_digest(b"".join(x.tobytes() for x in arrays)):
            return Novelty.DUPLICATE
        if not _is_flat(arrays):
            self.all_flat = False
        if any(x.dtype.kind != "f" for x in arrays):
            return Novelty.NEW  # Ids and tokens are never nearly the same.
        return self._add_sketch(np.concatenate([np.zeros(0), *map(_sketch, arrays)]))

    def add_batch(self, feed: Feed) -> Array:
        """Remember each row of a batch, and return which are new. For speed, near duplicates count as new."""
        as_bytes = [np.ascontiguousarray(x).reshape(len(x), -1).view(np.uint8) for x in feed.values()]
        rows = np.concatenate(as_bytes, axis=1)
        return np.array([self._add_digest(row.tobytes()) for row in rows])

    def _add_digest(self, content: bytes) -> bool:
        """Remember some bytes, and return whether they are new."""
        digest = hashlib.blake2b(content, digest_size=12).digest()
        is_new = digest not in self._digests
        self._digests.add(digest)
        return is_new

    def _add_sketch(self, sketch: Array) -> Novelty:
        earlier = self._sketches.setdefault(len(sketch), [])
        match = _first_near(sketch, earlier)
        if match is None:
            if len(earlier) < _MAX_SKETCHES:
                earlier.append(sketch)
            return Novelty.NEW
        shaped_the_model = match < self._fitted_counts.get(len(sketch), 0)
        return Novelty.DUPLICATE if shaped_the_model else Novelty.NEAR_DUPLICATE


def _without_objects(x: Array) -> Array:
    """Turn an array of Python strings into one whose bytes are its text."""
    return x.astype(str) if x.dtype.hasobject else x


def _is_flat(arrays: list[Array]) -> bool:
    """Return whether each input holds one value throughout. Inputs that are all single numbers cannot help that."""
    if all(x.size <= 1 for x in arrays):
        return False
    return not any((x != x.flat[0]).any() for x in arrays)


def _sketch(x: Array) -> Array:
    """Return a short vector that stands for an input: a small one itself, and for a large one sums over its stretches.

    The sums take random signs, since plain ones would not tell a picture from its mirror image.
    """
    flat = finite(x).ravel().astype(np.float64)
    if flat.size <= _SKETCH_LENGTH:
        return flat
    bits = np.random.default_rng(0).integers(2, size=flat.size, dtype=np.int8)
    signs = 2 * bits - 1
    starts = np.arange(0, flat.size, math.ceil(flat.size / _SKETCH_LENGTH))
    return np.add.reduceat((flat - flat.mean()) * signs, starts)


def _first_near(sketch: Array, others: list[Array]) -> int | None:
    """Return the index of the first of the others that is close to the sketch in every element.

    Each element's tolerance follows its own size, so that one large constant hides nothing.
    """
    if not others:
        return None
    sizes = np.abs(sketch)
    typical_size = np.median(sizes) if sizes.size else 0
    tolerances = _RELATIVE_TOLERANCE * np.maximum(sizes, typical_size)
    is_near = (np.abs(np.array(others) - sketch) <= tolerances).all(axis=1)
    return int(is_near.argmax()) if is_near.any() else None
