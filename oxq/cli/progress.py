"""A progress bar on standard error, and only on a terminal."""

import sys
from collections.abc import Iterator
from contextlib import contextmanager

from oxq.progress import listening


@contextmanager
def progress_bar() -> Iterator[None]:
    if not sys.stderr.isatty():
        yield
        return
    from rich import console, progress

    columns = (
        progress.SpinnerColumn(),
        progress.TextColumn("{task.description:<26}"),
        progress.BarColumn(),
        progress.TimeElapsedColumn(),
    )
    with progress.Progress(*columns, console=console.Console(stderr=True), transient=True, refresh_per_second=4) as bar:
        task = bar.add_task("Starting", total=None)
        with listening(lambda step, done, total: bar.update(task, description=step, completed=done, total=total or 1)):
            yield
