"""What surrounds the work of every command."""

from __future__ import annotations

import errno
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager

from oxq import bulk
from oxq.config import Config
from oxq.errors import OxqError
from oxq.progress import listening
from oxq.runtime import at_most


@contextmanager
def command_scope(config: Config) -> Iterator[None]:
    """Set up progress, the store and the threads. The work writes only in the temporary folder, so only that fills."""
    try:
        with listening(config.progress), bulk.scope(), at_most(config.workers):
            yield
    except OSError as error:
        if error.errno not in (errno.ENOSPC, errno.EFBIG, errno.EDQUOT):
            raise
        raise OxqError(
            f"Cannot write in the temporary folder {tempfile.gettempdir()}: {error.strerror}. Free some room, or set "
            "TMPDIR to another."
        ) from error
