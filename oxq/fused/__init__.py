"""The library of fused ops: its C files, and where the compiled one lies."""

from __future__ import annotations

import sysconfig
from pathlib import Path

from oxq.errors import OxqError
from oxq.files.writing import write_atomically, writing
from oxq.fused.compiling import SOURCES, compiled, fingerprint
from oxq.fused.platforms import THIS_MACHINE

#: Of the ops, and of the local functions that stand in for them.
DOMAIN = "oxq"
_CLONE = SOURCES.parents[1]


def fused_ops_library() -> Path:
    """The library to give to `SessionOptions.register_custom_ops_library`. It is installed with oxq."""
    installed = SOURCES / THIS_MACHINE.file
    if installed.exists():
        return installed
    if not (_CLONE / "hatch_build.py").exists():
        raise OxqError(f"{installed} is missing. Install oxq again, from its source or from a wheel for this system.")
    return _of_the_clone()


def _of_the_clone() -> Path:
    """An editable install runs C that may have changed since. So its library is named after that C."""
    library = _CLONE / "build" / sysconfig.get_platform() / fingerprint(THIS_MACHINE) / THIS_MACHINE.file
    if not library.exists():
        try:
            content = compiled(THIS_MACHINE)
        except OxqError as error:
            raise OxqError(f"The C files in {SOURCES} have changed since they were compiled. {error}") from error
        with writing(library):
            library.parent.mkdir(parents=True, exist_ok=True)
        write_atomically(library, content)  # Processes that compile at once each put a whole file in place.
    return library
