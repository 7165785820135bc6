"""A waveform. Two that sound the same can differ in phase and in length, so their spectra are compared."""

from __future__ import annotations

import math
from dataclasses import dataclass

import numpy as np

from oxq.errors import OxqError
from oxq.graph import Array
from oxq.measure.tasks.clues import Clues
from oxq.measure.tasks.task import Criterion, Loss, Outputs, Task, guard, noise_like, power

_FRAME, _HOP, _BANDS = 1024, 256, 16
# The first bin of each band. Higher tones have wider ones, as on the mel scale.
_STARTS = (32 * (np.geomspace(1, 17, _BANDS, endpoint=False) - 1)).astype(int)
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
        """A voice whose length changes draws other noise, and its spectra differ by about this much for that alone."""
        return Criterion("the spectra", good=0.06, tolerable=0.12, unit="power"), guard("the loudness", 0.015)

    @property
    def needs_equal_shapes(self) -> bool:
        return False

    def losses(self, want: Outputs, got: Outputs) -> list[Loss]:
        before, after = (math.sqrt(power(y) / max(y.size, 1)) for y in self.pair(want, got))
        return [self.stand_in(want, got), ((before - after) ** 2, before**2)]

    def stand_in(self, want: Outputs, got: Outputs) -> Loss:
        first, second = (_band_powers(_spectra(y)) for y in self.pair(want, got))
        a, b = (np.log(each + _floor(first)) for each in (first, second))
        signal = power(a - a.mean())
        return min(_warped_error(a, b), signal), signal

    def probe(self, want: Outputs, rng: np.random.Generator) -> Outputs:
        """Carry a probe of the log spectra back to the waveform. An error counts most where the sound is quiet."""
        y = want[self.outputs[0]]
        spectra = _spectra(y)
        powers = _band_powers(spectra)
        by_band = _smoothed(noise_like(powers, rng) / (powers + _floor(powers)))
        by_bin = by_band.repeat(np.diff(_STARTS, append=spectra.shape[1]), axis=1)
        frames = _FRAME * np.fft.irfft(by_bin * spectra) * np.hanning(_FRAME)
        places = np.add.outer(_HOP * np.arange(len(frames)), np.arange(_FRAME))
        padded = np.bincount(places.ravel(), frames.ravel())
        return {self.outputs[0]: padded[_FRAME // 2 :][: y.size].reshape(y.shape)}

    def change(self, want: Outputs, got: Outputs) -> str:
        a, b = (power(y) + 1e-30 for y in self.pair(want, got))
        return f"the loudness changes by {10 * math.log10(b / a):+.1f} dB"


def _spectra(y: Array) -> Array:
    """`(frames, bins)`"""
    padded = np.pad(y.ravel().astype(np.float64), _FRAME // 2)
    return np.fft.rfft(np.lib.stride_tricks.sliding_window_view(padded, _FRAME)[::_HOP] * np.hanning(_FRAME))


def _band_powers(spectra: Array) -> Array:
    return _smoothed(np.add.reduceat(np.abs(spectra) ** 2, _STARTS, axis=1))


def _smoothed(frames: Array) -> Array:
    """Sum each frame with its neighbours, so that a shift by part of a frame changes little."""
    padded = np.pad(frames, ((1, 1), (0, 0)))
    return np.asarray(padded[:-2] + frames + padded[2:])


def _floor(powers: Array) -> float:
    return float(_FLOOR * powers.max() + 1e-30)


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
