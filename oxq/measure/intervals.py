"""How sure a share is, when it comes from a few samples."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from oxq.graph import Array

_DRAWS = 2000
# More units than this are pooled, which changes the interval little.
_MOST_UNITS = 200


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
    # As above, one more sample stands for those not seen: one with thrice the worst error, and one that flips.
    spreads = np.append(spreads, 3 * spreads.max())
    chances = 1 - ndtr(margins[:, None, :] / np.maximum(spreads, 1e-30)[:, None]).prod(axis=2)
    value = float((chances[:, :-1].mean(axis=1).sum() + flips.sum()) / (len(margins) + len(flips)))
    by_margin, by_flip, by_spread, extra = (
        rng.exponential(size=(_DRAWS, count)) for count in (len(margins), len(flips), len(spreads), 1)
    )
    whole = by_margin.sum(axis=1) + by_flip.sum(axis=1) + extra[:, 0]

    def drawn(count: int) -> Array:
        expected = ((by_margin @ chances[:, :count]) * by_spread[:, :count]).sum(axis=1)
        return np.asarray(expected / by_spread[:, :count].sum(axis=1) + by_flip @ flips)

    low = np.quantile(drawn(len(spreads) - 1) / whole, 0.025)
    high = np.quantile((drawn(len(spreads)) + extra[:, 0]) / whole, 0.975)
    return Share(value, min(float(low), value), max(float(high), value))
