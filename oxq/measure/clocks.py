"""Time a call by the clocks that can stand for its duration."""

from __future__ import annotations

import time
from functools import cache

import numpy as np

from oxq.graph import Array

# Some systems count a thread's time only at each turn of the scheduler, which is longer than most calls.
_COARSEST_TICK = 1e-4
# A model runs on its caller's thread if that does this share of the process's work.
_OWN_SHARE = 0.9


def read_clocks() -> Array:
    """Return the seconds on the wall, those that this thread has worked, and those that the whole process has."""
    return np.array([time.perf_counter(), time.thread_time(), time.process_time()])


def durations(spans: Array) -> Array:
    """Choose the clock for spans of `read_clocks`, which are `(rounds, models, clocks)`.

    The thread's own stops while other programs have the CPU, so it is taken if every model does its work there.
    """
    on_wall, in_thread, in_process = np.moveaxis(spans, 2, 0)
    is_all_in_thread = (in_thread.sum(axis=0) >= _OWN_SHARE * in_process.sum(axis=0)).all()
    return np.asarray(in_thread if is_all_in_thread and _thread_clock_is_fine() else on_wall)


@cache
def _thread_clock_is_fine() -> bool:
    start = time.thread_time()
    while (now := time.thread_time()) == start:
        pass
    return now - start < _COARSEST_TICK
