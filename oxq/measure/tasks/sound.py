"""A waveform. Two that sound the same can differ in phase and in length, so their spectra are compared."""

from __future__ import annotations

import math
from dataclasses import dataclass

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from oxq.errors import OxqError
from oxq.graph import Array
from oxq.measure.tasks.observed import ObservedOutput
from oxq.measure.tasks.task import TINY, Criterion, Loss, Outputs, Task, guardrail, noise_like, power

_FRAME = 1024
_HOP = 256
_BANDS = 16
# The first of the 513 bins in each band. Higher tones have wider bands, as on the mel scale.
_BAND_STARTS = (32 * (np.geomspace(1, 17, _BANDS, endpoint=False) - 1)).astype(int)
# What lies 50 dB under a clip's loudest band is not heard beside it.
_AUDIBLE_SHARE = 1e-5

# A voice whose length changes draws other noise, and its spectra differ by about this much for that alone.
_SPECTRA = Criterion("the spectra", max_loss=0.06, max_upper_bound=0.12, unit="power")
_LOUDNESS = guardrail("the loudness", 0.015)

# No stream gives its sound in shorter frames.
_SHORTEST_FRAME = 64

# What a waveform looks like.
_MIN_LENGTH = 4 * _FRAME
_MAX_AMPLITUDE = 2
# In standard deviations.
_MAX_OFFSET = 0.2


@dataclass(frozen=True)
class Sound(Task):
    """Audio. Its log spectra, once aligned in time, and its loudness must be kept."""

    kind = "sound"

    @property
    def reading(self) -> str:
        return "sound, by its spectra"

    @property
    def criteria(self) -> tuple[Criterion, ...]:
        return _SPECTRA, _LOUDNESS

    @property
    def needs_equal_shapes(self) -> bool:
        return False

    def losses(self, want: Outputs, got: Outputs) -> list[Loss]:
        want_rms, got_rms = map(_rms, self.pair(want, got))
        loudness_loss = (want_rms - got_rms) ** 2, want_rms**2
        return [self.proxy_loss(want, got), loudness_loss]

    def proxy_loss(self, want: Outputs, got: Outputs) -> Loss:
        """Compare the log spectra, aligned in time."""
        want_powers, got_powers = (_band_powers(_stft(y)) for y in self.pair(want, got))
        floor = _audible_floor(want_powers)
        want_log = np.log(want_powers + floor)
        got_log = np.log(got_powers + floor)
        signal = power(want_log - want_log.mean())
        noise = _time_warped_error(want_log, got_log)
        return min(noise, signal), signal

    def probe(self, want: Outputs, rng: np.random.Generator) -> Outputs:
        """Draw a probe for the log spectra, and backpropagate it to the waveform.

        An error counts most where the sound is quiet. In silence it has no slope, but adds its own power to each band.
        The slope at a faint hiss stands for that, and is right for an error that is just audible.
        """
        name = self.outputs[0]
        y = want[name]
        spectra = _stft(y)
        powers = _band_powers(spectra)
        floor = _audible_floor(powers)
        hiss = math.sqrt(floor) / 2 * (rng.normal(size=spectra.shape) + 1j * rng.normal(size=spectra.shape))
        # Back through the logarithm, the smoothing, the sum over each band, the Fourier transform and the framing.
        by_power = noise_like(powers, rng) / (powers + floor)
        by_band = _smoothed(by_power)
        band_widths = np.diff(_BAND_STARTS, append=spectra.shape[1])
        by_bin = by_band.repeat(band_widths, axis=1)
        frames = _FRAME * np.fft.irfft(by_bin * (spectra + hiss)) * np.hanning(_FRAME)
        unpadded = _overlap_add(frames)[_FRAME // 2 :]
        return {name: unpadded[: y.size].reshape(y.shape)}

    def describe_change(self, want: Outputs, got: Outputs) -> str:
        want_power, got_power = (power(y) + TINY for y in self.pair(want, got))
        return f"the loudness changes by {10 * math.log10(got_power / want_power):+.1f} dB"


def _rms(y: Array) -> float:
    return math.sqrt(power(y) / max(y.size, 1))


def _stft(y: Array) -> Array:
    """Return the short-time Fourier transform, as `(frames, bins)`."""
    padded = np.pad(y.ravel().astype(np.float64), _FRAME // 2)
    frames = sliding_window_view(padded, _FRAME)[::_HOP]
    return np.fft.rfft(frames * np.hanning(_FRAME))


def _overlap_add(frames: Array) -> Array:
    positions = np.add.outer(_HOP * np.arange(len(frames)), np.arange(_FRAME))
    return np.bincount(positions.ravel(), weights=frames.ravel())


def _band_powers(spectra: Array) -> Array:
    return _smoothed(np.add.reduceat(np.abs(spectra) ** 2, _BAND_STARTS, axis=1))


def _smoothed(frames: Array) -> Array:
    """Sum each frame with its neighbours, so that a shift by part of a frame changes little."""
    padded = np.pad(frames, ((1, 1), (0, 0)))
    return np.asarray(padded[:-2] + frames + padded[2:])


def _audible_floor(powers: Array) -> float:
    return float(_AUDIBLE_SHARE * powers.max() + TINY)


def _time_warped_error(want: Array, got: Array) -> float:
    """Return the least squared error under dynamic time warping.

    From one frame of `want` to the next, `got` stands still or moves on by one or two.
    """
    # For each frame of `got`: the least error of any alignment so far that ends there.
    errors = np.full(len(got), np.inf)
    errors[0] = 0
    for frame in want:
        padded = np.concatenate([[np.inf, np.inf], errors])
        one_back = padded[1:-1]
        two_back = padded[:-2]
        errors = np.minimum.reduce([errors, one_back, two_back]) + np.square(got - frame).sum(axis=1)
    return float(errors[-1])


def _is_one_row(output: ObservedOutput) -> bool:
    if not output.is_real or not output.shape:
        return False
    return max(output.shape) == math.prod(output.shape)


def as_sound(output: ObservedOutput) -> Sound:
    """Read an output as a waveform, whatever it looks like. Raise an error if its shape cannot be one's."""
    if not _is_one_row(output) or max(output.shape) < _SHORTEST_FRAME:
        raise OxqError(f"Sound needs one long axis of numbers, but output {output.name!r} is {list(output.shape)}.")
    return Sound((output.name,))


def recognise(output: ObservedOutput) -> Sound | None:
    """Return the task of one long row that swings about zero, within full scale, and mostly in low tones."""
    if not _is_one_row(output) or max(output.shape) < _MIN_LENGTH:
        return None
    wave = max(output.samples, key=np.size).ravel()
    is_low_pitched = power(np.diff(wave)) < power(wave)
    if not is_low_pitched or np.abs(wave).max() >= _MAX_AMPLITUDE:
        return None
    is_centred = abs(wave.mean()) < _MAX_OFFSET * wave.std()
    return as_sound(output) if is_centred else None
