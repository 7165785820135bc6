"""However a run ends, it leaves nothing behind, and gives one message and the right status."""

import atexit
import gc
import io
import os
import signal
import sys
import tempfile
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import NoReturn

from oxq.errors import OxqError, cause, printable
from oxq.files.temporary import remove_folder
from oxq.progress import log

_BAD_INPUT = 2
_OWN_FAULT = 3
_ENDINGS = [getattr(signal, name) for name in ("SIGINT", "SIGTERM", "SIGHUP") if hasattr(signal, name)]


def run_process(command: Callable[[], object]) -> None:
    # Imports and graphs make many objects that all live on, so searching them for cycles, then and at exit, is wasted.
    gc.set_threshold(20_000)
    atexit.register(gc.freeze)
    if isinstance(sys.stderr, io.TextIOWrapper):
        sys.stderr.reconfigure(errors="backslashreplace")
    for ending in _ENDINGS:
        if signal.getsignal(ending) is not signal.SIG_IGN:
            signal.signal(ending, _end)
    try:
        _check_standard_output()
        _in_one_temporary_folder(command)
    except OxqError as error:
        stop(str(error), error.exit_status)
    except MemoryError as error:
        stop(f"Out of memory: {cause(error)}. Free some, or give fewer or smaller samples.", _BAD_INPUT)
    except OSError as error:
        stop(f"The system refused: {cause(error)}.", _BAD_INPUT)
    except Exception as error:
        log.debug("The fault", exc_info=True)
        fault = f"{type(error).__name__}: {cause(error)}"
        stop(f"This is a fault in oxq: {fault}. Please report it, with what --verbose prints.", _OWN_FAULT)


def _in_one_temporary_folder(command: Callable[[], object]) -> None:
    """Put all others into one, since a signal can come just as one of those is made or removed."""
    folder = tempfile.mkdtemp(prefix="oxq-")
    try:
        tempfile.tempdir = os.environ["TMPDIR"] = folder
        command()
    finally:
        remove_folder(Path(folder))


def stop(message: str, status: int) -> NoReturn:
    with suppress(OSError, AttributeError):  # With standard error gone too, the status is all that can be said.
        sys.stderr.write(f"oxq: {printable(message)}\n")
    sys.exit(status)


def _end(number: int, _: object) -> NoReturn:
    for ending in _ENDINGS:
        signal.signal(ending, signal.SIG_IGN)
    stop(f"Stopped by {signal.Signals(number).name}.", 128 + number)


class _StandardOutput(io.FileIO):
    def write(self, data: object, /) -> int:
        try:
            return super().write(data)  # type: ignore[arg-type]
        except OSError as error:
            # What is still buffered would fail again as Python exits.
            os.dup2(os.open(os.devnull, os.O_WRONLY), self.fileno())
            raise OxqError(f"Cannot write to standard output: {error.strerror}.") from error


def _check_standard_output() -> None:
    """The command-line library would turn a broken pipe into status 1."""
    if sys.stdout is None:
        raise OxqError("Standard output is closed. Send it to a file, or to /dev/null.")
    raw = io.BufferedWriter(_StandardOutput(sys.stdout.fileno(), "w", closefd=False))
    sys.stdout = io.TextIOWrapper(raw, sys.stdout.encoding, "backslashreplace", line_buffering=True)
