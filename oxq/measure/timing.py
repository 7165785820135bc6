"""Time models against each other. Rounds are interleaved, so that a busy moment slows them all alike."""

from __future__ import annotations

import platform
import time
from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np

from oxq.data.feeds import Inputs, describe
from oxq.errors import OxqError
from oxq.facts.parts import Speed
from oxq.graph import Array, Feed
from oxq.measure.clocks import durations, read_clocks
from oxq.models.decoder import PLACE_LISTS, Decoder
from oxq.models.runnable import Executable

_TURN_SECONDS = 0.004
_LEAST_ROUNDS = 5
_MOST_BYTES = 2 << 30
# Two sessions of one model differ by this much, for where their memory happens to lie.
_LEAST_MARGIN = 1.02
_MOST_RETRIES = 2
_WIDEST_INTERVAL = 1.3
_RESAMPLES = 400


def timing_feed(feed: Feed, inputs: Inputs, batch: int | None) -> tuple[Feed, int]:
    """Give one call at the asked batch size, and that size."""
    axes = _batch_axes(inputs)
    lengths = {feed[name].shape[axis] for name, axis in axes.items()}
    if len(lengths) == 1 and (batch or all(feed[name].ndim > 1 for name in axes)):
        length = lengths.pop()
        if batch and (size := batch * sum(feed[name].nbytes for name in axes) // length) > _MOST_BYTES:
            raise OxqError(f"A batch of {batch} is {size >> 20} MiB of input, over {_MOST_BYTES >> 20}. Lower --batch.")
        rows = np.arange(batch or 1) % length
        return feed | {name: feed[name].take(rows, axis) for name, axis in axes.items()}, len(rows)
    own = max((len(value) for value in feed.values() if value.ndim > 1), default=1)
    if batch not in (None, own):
        shapes = ", ".join(f"{name!r} {describe(kind)}" for name, kind in inputs.items())
        raise OxqError(
            f"Cannot time a batch of {batch}: the model has no free batch axis ({shapes}). Leave out --batch."
        )
    return feed, own


def _batch_axes(inputs: Inputs) -> dict[str, int]:
    """Give the batch axis of each input that has a free one: its first, or one that is named like another's first."""
    shapes = {name: kind.shape for name, kind in inputs.items() if kind.shape}
    batch_names = {shape[0] for shape in shapes.values() if len(shape) > 1 and isinstance(shape[0], str)}
    axes = {}
    for name, shape in shapes.items():
        named = [axis for axis, size in enumerate(shape) if size in batch_names]
        if named:
            axes[name] = named[0]
        elif not isinstance(shape[0], int) and name not in PLACE_LISTS:
            axes[name] = 0
    return axes


def race(models: Sequence[Executable], feed: Feed, seconds: float) -> Array:
    """Run the models in turn for about `seconds`, and give the seconds per call as `(rounds, models)`."""
    runs = [model.bound(feed) for model in models]

    def turn(index: int, calls: int) -> Array:
        # The first call of a turn refills the caches that the other models emptied.
        if calls > 1:
            runs[index]()
        start = read_clocks()
        for _ in range(calls):
            runs[index]()
        return np.asarray((read_clocks() - start) / calls)

    shortest = durations(np.array([[turn(index, 1) for index in range(len(models))] for _ in range(2)])).min()
    calls = 1 if shortest > 10 * _TURN_SECONDS else max(2, int(_TURN_SECONDS / shortest))
    rounds: list[list[Array]] = []
    deadline = time.perf_counter() + seconds
    while len(rounds) < _LEAST_ROUNDS or time.perf_counter() < deadline:
        rounds.append([turn(index, calls) for index in range(len(models))])
    return durations(np.array(rounds))


def speedups(times: Array) -> Array:
    """Give each model's speed as a multiple of the first one's."""
    return np.asarray(np.median(times[:, :1] / times, axis=0))


@dataclass(frozen=True)
class Stopwatch:
    """The call that is timed, and how."""

    feed: Feed
    batch: int
    threads: int
    seconds: float

    def speed(self, first: Executable, second: Executable) -> Speed:
        """Time the second model beside the first. If the machine's load makes that meaningless, go on for longer."""
        times = race([first, second], self.feed, self.seconds)
        for _ in range(_MOST_RETRIES if self.seconds else 0):
            low, high = self._summed_up(times).speedup_interval
            if high > _WIDEST_INTERVAL * low:
                times = np.concatenate([times, race([first, second], self.feed, 4 * self.seconds)])
        return self._summed_up(times)

    def token_speed(self, decoder: Decoder | None, first: Executable, second: Executable) -> Speed | None:
        """Time a decoder on the last token of the prompt, after the others."""
        step = decoder.last_step(first.run, self.feed) if decoder else None
        return replace(self, feed=step).speed(first, second) if step else None

    def _summed_up(self, times: Array) -> Speed:
        """Give the median times, and a bootstrap interval of their ratio."""
        float_ms, int8_ms = (1000 * float(median) for median in np.median(times, axis=0))
        speedup = float_ms / int8_ms
        # Whole rounds are drawn, so that a busy moment stays with both models.
        rounds = np.random.default_rng(0).integers(len(times), size=(_RESAMPLES, len(times)))
        medians = np.median(times[rounds], axis=1)
        low, high = np.quantile(medians[:, 0] / medians[:, 1], [0.025, 0.975])
        interval = min(float(low), speedup / _LEAST_MARGIN), max(float(high), speedup * _LEAST_MARGIN)
        return Speed(float_ms, int8_ms, speedup, self.threads, self.batch, cpu_name(), interval)


def cpu_name() -> str:
    """Name this CPU, and on x86 say whether it has VNNI."""
    info = Path("/proc/cpuinfo")
    lines = [line.partition(":") for line in info.read_text().splitlines()] if info.exists() else []
    facts = {key.strip(): value.strip() for key, _, value in lines}
    name = facts.get("model name") or platform.processor() or platform.machine()
    if "flags" not in facts:
        return name
    return f"{name}, with VNNI" if "vnni" in facts["flags"] else f"{name}, without VNNI"
