"""Progress on standard error: a line for each stage if that is asked for, or else a bar on a terminal."""

import logging
import sys
from collections.abc import Iterator
from contextlib import contextmanager

from oxq.progress import Listener, StageTimer, log


def log_each_stage() -> None:
    handler = logging.StreamHandler()
    handler.setFormatter(logging.Formatter("%(asctime)s oxq: %(message)s", "%H:%M:%S"))
    log.addHandler(handler)
    log.setLevel(logging.DEBUG)


@contextmanager
def progress_bar() -> Iterator[Listener | None]:
    if log.handlers or not (sys.stderr and sys.stderr.isatty()):
        yield None
        return
    from rich import console, progress

    columns = (
        progress.SpinnerColumn(),
        progress.TextColumn("{task.description:<26}"),
        progress.BarColumn(),
        progress.TimeElapsedColumn(),
        progress.TextColumn("{task.fields[left]}"),
    )
    with progress.Progress(*columns, console=console.Console(stderr=True), transient=True, refresh_per_second=4) as bar:
        task = bar.add_task("Starting", total=None, left="")
        timer = StageTimer()

        def show(stage: str, done: int, total: int) -> None:
            left = timer.time_left(stage, done, total)
            bar.update(task, description=stage, completed=done, total=total + 1, left=left)

        yield show
