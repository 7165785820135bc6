"""Count the pairs of samples whose order int8 changes. A reranker's samples are compared within their query."""

from __future__ import annotations

from collections import defaultdict

import numpy as np

from oxq.graph import Array, Feed
from oxq.measure.tasks.observed import token_input_of
from oxq.measure.tasks.task import Loss

# With fewer pairs that share a query, all samples count as one list.
_MIN_PAIRS = 32
# The work grows with the square of a list's length, so a longer one is cut up.
_LONGEST_LIST = 512


class Orders:
    """Accumulates both models' scores."""

    def __init__(self) -> None:
        self._queries: list[bytes] = []
        self._scores: list[tuple[float, float]] = []

    def add(self, feed: Feed, want: Array, got: Array | None) -> None:
        """Add a sample's scores. `got` is None if it cannot be compared, which loses all of the sample's pairs."""
        if want.size:
            self._queries.append(_query_of(feed))
            self._scores.append((float(want.flat[0]), np.nan if got is None else float(got.flat[0])))
        else:
            self._queries.append(b"")
            self._scores.append((np.nan, np.nan))

    @property
    def losses(self) -> list[Loss]:
        """For each sample: its pairs that change their order, and all of its pairs that float does not tie.

        Each pair counts with both of its samples, so a bootstrap over those would give half the true spread. The losses
        are therefore the jackknife's pseudo-values, which have the same sum and lie twice as far from their mean.
        """
        scores = np.array(self._scores)
        lost = np.zeros(len(scores))
        totals = np.zeros(len(scores))
        for members in self._lists():
            want, got = (np.sign(side[:, None] - side) for side in scores[members].T)
            is_ordered = np.abs(want) == 1
            lost[members] = (is_ordered & (want != got)).sum(axis=1)
            totals[members] = is_ordered.sum(axis=1)
        share = lost.sum() / (totals.sum() or 1)
        return list(zip((2 * lost - share * totals).tolist(), totals.tolist(), strict=True))

    def _lists(self) -> list[list[int]]:
        by_query = defaultdict(list)
        for index, query in enumerate(self._queries):
            by_query[query].append(index)
        lists = list(by_query.values())
        if sum(len(members) * (len(members) - 1) // 2 for members in lists) < _MIN_PAIRS:
            lists = [list(range(len(self._queries)))]
        return [each[start : start + _LONGEST_LIST] for each in lists for start in range(0, len(each), _LONGEST_LIST)]


def _query_of(feed: Feed) -> bytes:
    """Return the tokens of a pair's first text. It ends in the same separator as the whole does."""
    if not (name := token_input_of(feed)):
        return b""
    tokens = feed[name][0]
    mask = next((x[0] for key, x in feed.items() if "mask" in key.lower() and x.shape == feed[name].shape), None)
    real = tokens if mask is None else tokens[mask != 0]
    return bytes(real[: np.argmax(real == real[-1])].tobytes()) if real.size else b""
