"""How sure a share is, when it comes from a few samples."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from oxq.graph import Array

_DRAWS = 2000
# More units than this are pooled, which changes the interval little.
_MOST_UNITS = 200
# As a multiple of the median error.
_USUAL_SPREAD = 3
#: In log-odds from a threshold: the edges of some bins, and their middles.
EDGES = np.linspace(0, 2, 41) ** 2
DISTANCES = (EDGES[1:] + EDGES[:-1]) / 2


@dataclass(frozen=True)
class Share:
    """Of what was lost, with its 95% interval."""

    value: float
    low: float
    high: float


def share_lost(lost: Array, totals: Array, *, counted: bool) -> Share:
    """A bootstrap over whole samples, with one more that was not seen: a perfect one, or a bad one.

    The bad one loses twice the share of the worst that was seen, and one decision more. With one decision a sample,
    that is the exact binomial interval.
    """
    value, lost, totals = float(lost.sum() / totals.sum()), lost[totals > 0], totals[totals > 0]
    size = totals.mean()
    worst = 2 * (lost / np.maximum(totals, size)).max() * size
    unseen = min(worst + 1, size) if counted else worst
    pools = np.arange(len(lost)) % _MOST_UNITS
    lost, totals = np.bincount(pools, lost), np.bincount(pools, totals)
    rng = np.random.default_rng(0)
    weights, extra = rng.exponential(size=(_DRAWS, len(lost))), rng.exponential(size=_DRAWS)
    seen, whole = weights @ lost, weights @ totals + extra * size
    low, high = np.quantile(seen / whole, 0.025), np.quantile((seen + extra * unseen) / whole, 0.975)
    return Share(value, max(min(float(low), value), 0), max(float(high), value))


def share_flipped(margins: Array, spreads: Array, flips: Array) -> Share:
    """The share of a classifier's choices that flip, from more than counting can tell.

    `margins` is `(samples, rivals)`: by how much float's choice leads, on samples that int8 was fitted to. For each
    held-out sample, `spreads` is how far int8 moved those margins, and `flips` whether its choice changed.
    """
    from scipy.special import ndtr  # It is slow to import, and only a classifier needs it.

    rng = np.random.default_rng(0)
    # A sample with a far larger error than the others may have far larger margins too, or may not. The low end
    # assumes so, and the high end does not. As above, that also adds a sample that flips, and one with a worse error.
    tame = np.minimum(spreads, _USUAL_SPREAD * np.median(spreads))
    wild = np.append(spreads, 1.5 * spreads.max())

    def chances(rivals: Array, sizes: Array) -> Array:
        """Of a flip, for each sample's margins under each error."""
        return np.asarray(1 - ndtr(rivals[:, None, :] / np.maximum(sizes, 1e-30)[:, None]).prod(axis=2))

    def drawn(table: Array, unseen_flip: int) -> Array:
        by_margin, by_spread, by_flip = (rng.exponential(size=(_DRAWS, n)) for n in (*table.shape, len(flips) + 1))
        expected = ((by_margin @ table) * by_spread).sum(axis=1) / by_spread.sum(axis=1)
        flipped = expected + by_flip @ np.append(flips, unseen_flip)
        return np.asarray(flipped / (by_margin.sum(axis=1) + by_flip.sum(axis=1)))

    value = float((chances(margins, tame).mean(axis=1).sum() + flips.sum()) / (len(margins) + len(flips)))
    # Rivals share the leader's error, so all of them together flip less than they would each by itself.
    low = np.quantile(drawn(chances(margins[:, :2], np.append(tame, 0)), 0), 0.025)
    high = np.quantile(drawn(chances(margins, wild), 1), 0.975)
    return Share(value, min(float(low), value), max(float(high), value))


def share_crossed(margins: Array, totals: Array, spreads: Array, counted: tuple[Array, Array]) -> Share:
    """The same for decisions that are made by a threshold, of which a sample has many.

    For each sample that int8 was fitted to, `margins` counts float's scores at each of `DISTANCES` from the threshold,
    and `totals` its decisions. `counted` has what each held-out sample lost, and of how much.
    """
    from scipy.special import ndtr

    rng, (lost, judged) = np.random.default_rng(0), counted
    size = np.concatenate([totals, judged]).mean()

    def drawn(sizes: Array, unseen_loss: float) -> Array:
        table = margins @ ndtr(-DISTANCES[:, None] / np.maximum(sizes, 1e-30))
        by_margin, by_spread, by_count = (rng.exponential(size=(_DRAWS, n)) for n in (*table.shape, len(lost) + 1))
        expected = ((by_margin @ table) * by_spread).sum(axis=1) / by_spread.sum(axis=1)
        whole = by_margin @ totals + by_count @ np.append(judged, size)
        return np.asarray((expected + by_count @ np.append(lost, unseen_loss)) / whole)

    value = float(np.median(drawn(spreads, 0)))
    low = np.quantile(drawn(np.append(spreads, 0), 0), 0.025)
    high = np.quantile(drawn(np.append(spreads, 2 * spreads.max()), max(size, 1)), 0.975)
    return Share(value, min(float(low), value), max(float(high), value))
