"""A waveform. Two that sound the same can differ in phase and in length, so their spectra are compared."""

from __future__ import annotations

import math
from dataclasses import dataclass

import numpy as np

from oxq.errors import OxqError
from oxq.graph import Array
from oxq.measure.tasks.clues import Clues
from oxq.measure.tasks.task import Criterion, Loss, Outputs, Task, noise_like, power

_FRAME, _HOP, _BANDS = 1024, 256, 48
_LEAST_LENGTH = 4 * _FRAME
# What lies 50 dB under a clip's loudest band is not heard beside it.
_FLOOR = 1e-5


@dataclass(frozen=True)
class Sound(Task):
    kind = "sound"

    @property
    def reading(self) -> str:
        return "sound, by its spectra"

    @property
    def criteria(self) -> tuple[Criterion, ...]:
        return (Criterion("the spectra", good=0.04, tolerable=0.1, unit="power"),)

    @property
    def needs_equal_shapes(self) -> bool:
        return False

    def losses(self, want: Outputs, got: Outputs) -> list[Loss]:
        first, second = map(_band_powers, self.pair(want, got))
        a, b = (np.log(each + _FLOOR * first.max() + 1e-30) for each in (first, second))
        signal = power(a - a.mean())
        return [(min(power(a - b) if a.shape == b.shape else _warped_error(a, b), signal), signal)]

    def stand_in(self, want: Outputs, got: Outputs) -> Loss:
        return self.losses(want, got)[0]

    def probe(self, want: Outputs, rng: np.random.Generator) -> Outputs:
        """The waveform's own relative error stands for that of the spectra."""
        y = want[self.outputs[0]]
        return {self.outputs[0]: noise_like(y, rng) * math.sqrt(self.stand_in(want, want)[1] / (power(y) or 1))}

    def change(self, want: Outputs, got: Outputs) -> str:
        a, b = (power(y) + 1e-30 for y in self.pair(want, got))
        return f"the loudness changes by {10 * math.log10(b / a):+.1f} dB"


def _band_powers(y: Array) -> Array:
    """`(frames, bands)`, with wider bands for higher tones."""
    padded = np.pad(y.ravel().astype(np.float64), _FRAME // 2)
    frames = np.lib.stride_tricks.sliding_window_view(padded, _FRAME)[::_HOP]
    starts = np.unique(np.geomspace(2, _FRAME // 2, _BANDS, endpoint=False).astype(int))
    return np.add.reduceat(np.abs(np.fft.rfft(frames * np.hanning(_FRAME))) ** 2, starts, axis=1)


def _warped_error(a: Array, b: Array) -> float:
    """Dynamic time warping: from one frame of `a` to the next, `b` stands still or moves on by one or two."""
    best = np.r_[0, np.full(len(b) - 1, np.inf)]
    for frame in a:
        padded = np.r_[np.inf, np.inf, best]
        best = np.minimum.reduce([best, padded[1:-1], padded[:-2]]) + np.square(b - frame).sum(axis=1)
    return float(best[-1])


def as_sound(clues: Clues) -> Sound:
    if not clues.is_real or not clues.shape or max(clues.shape) != math.prod(clues.shape):
        raise OxqError(f"Sound needs one long axis of numbers, but output {clues.name!r} is {list(clues.shape)}.")
    return Sound((clues.name,))


def recognise(clues: Clues) -> Sound | None:
    """One long row that swings about zero, within full scale, and mostly in low tones."""
    if not clues.is_real or not clues.shape or not _LEAST_LENGTH <= max(clues.shape) == math.prod(clues.shape):
        return None
    wave = max(clues.samples, key=np.size).ravel()
    is_smooth = power(np.diff(wave)) < power(wave)
    return as_sound(clues) if is_smooth and abs(wave.mean()) < 0.2 * wave.std() and np.abs(wave).max() < 2 else None
