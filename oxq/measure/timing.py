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
from oxq.models.decoder import Decoder
from oxq.models.runnable import Executable

_TURN_SECONDS = 0.004
_LEAST_ROUNDS = 5
_MOST_BYTES = 2 << 30
# Two sessions of one model differ by this much, for where their memory happens to lie.
_LEAST_DOUBT = 1.02
_MOST_RETRIES, _WIDEST_INTERVAL = 2, 1.3


def timing_feed(feed: Feed, inputs: Inputs, batch: int | None) -> tuple[Feed, int]:
    """One call at the asked batch size, and that size."""
    firsts = {name: kind.shape[0] for name, kind in inputs.items() if kind.shape}
    free = [name for name, first in firsts.items() if not isinstance(first, int)]
    lengths = {len(feed[name]) for name in free}
    if len(lengths) == 1 and (batch or all(feed[name].ndim > 1 for name in free)):
        rows = np.arange(batch or 1) % lengths.pop()
        if batch and (size := batch * sum(feed[name][:1].nbytes for name in free)) > _MOST_BYTES:
            raise OxqError(f"A batch of {batch} is {size >> 20} MiB of input, over {_MOST_BYTES >> 20}. Lower --batch.")
        return feed | {name: feed[name][rows] for name in free}, len(rows)
    own = max((len(value) for value in feed.values() if value.ndim > 1), default=1)
    if batch not in (None, own):
        shapes = ", ".join(f"{name!r} {describe(kind)}" for name, kind in inputs.items())
        raise OxqError(
            f"Cannot time a batch of {batch}: the model has no free batch axis ({shapes}). Leave out --batch."
        )
    return feed, own


def race(models: Sequence[Executable], feed: Feed, seconds: float) -> Array:
    """Seconds per call, `(rounds, models)`, from about `seconds` of running."""
    runs = [model.bound(feed) for model in models]

    def turn(index: int, calls: int) -> float:
        # The first call of a turn refills the caches that the other models emptied.
        if calls > 1:
            runs[index]()
        start = time.perf_counter()
        for _ in range(calls):
            runs[index]()
        return (time.perf_counter() - start) / calls

    warm = [min(turn(index, 1), turn(index, 1)) for index in range(len(models))]
    calls = 1 if min(warm) > 10 * _TURN_SECONDS else max(2, int(_TURN_SECONDS / min(warm)))
    rounds: list[list[float]] = []
    deadline = time.perf_counter() + seconds
    while len(rounds) < _LEAST_ROUNDS or time.perf_counter() < deadline:
        rounds.append([turn(index, calls) for index in range(len(models))])
    return np.array(rounds)


def speedups(times: Array) -> Array:
    """Each model's speed as a multiple of the first one's."""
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
        float_ms, int8_ms = (1000 * float(median) for median in np.median(times, axis=0))
        # Whole rounds are drawn, so that a busy moment stays with both models.
        drawn = np.median(times[np.random.default_rng(0).integers(len(times), size=(400, len(times)))], axis=1)
        speedup, (low, high) = float_ms / int8_ms, np.quantile(drawn[:, 0] / drawn[:, 1], [0.025, 0.975])
        interval = min(float(low), speedup / _LEAST_DOUBT), max(float(high), speedup * _LEAST_DOUBT)
        return Speed(float_ms, int8_ms, speedup, self.threads, self.batch, cpu_name(), interval)


def cpu_name() -> str:
    info = Path("/proc/cpuinfo")
    lines = [line.partition(":") for line in info.read_text().splitlines()] if info.exists() else []
    facts = {key.strip(): value.strip() for key, _, value in lines}
    name = facts.get("model name") or platform.processor() or platform.machine()
    return f"{name}, {'with' if 'vnni' in facts['flags'] else 'without'} VNNI" if "flags" in facts else name
