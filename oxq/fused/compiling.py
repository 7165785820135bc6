"""Compile the library from the C files in this folder. Building a wheel imports this, with no dependency installed."""

from __future__ import annotations

import hashlib
import subprocess
import sys
import tempfile
from importlib.util import find_spec
from pathlib import Path

from oxq.errors import OxqError, cause
from oxq.fused.platforms import Platform

SOURCES = Path(__file__).parent
# A fused multiply-add would round once where the other CPUs round twice.
_FLAGS = ("-std=gnu11", "-O2", "-ffp-contract=off", "-fvisibility=hidden", "-fPIC", "-shared", "-s")


def compiled(platform: Platform) -> bytes:
    if not find_spec("ziglang"):
        raise OxqError('Compiling the library takes the fused extra. In a clone of oxq, run: pip install ".[fused]"')
    target = ["-target", platform.triple] if platform.triple else []
    command = [sys.executable, "-m", "ziglang", "cc", *target, *platform.flags, *_FLAGS]
    with tempfile.TemporaryDirectory(prefix="oxq-") as folder:
        library = Path(folder, platform.file)
        command += [*map(str, sorted(SOURCES.rglob("*.c"))), "-o", str(library)]
        done = subprocess.run(command, capture_output=True, text=True, errors="replace", check=False)
        if done.returncode or not library.exists():
            raise OxqError(f"zig could not compile the library: {cause(done.stderr or 'it wrote no file')}")
        return library.read_bytes()


def fingerprint(platform: Platform) -> str:
    """Give a digest of all that the library is compiled from."""
    digest = hashlib.sha256(repr((_FLAGS, platform)).encode())
    for file in sorted(SOURCES.rglob("*.[ch]")):
        digest.update(file.read_bytes())
    return digest.hexdigest()[:16]
