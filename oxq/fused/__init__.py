"""Build the library of fused ops from the C files in this folder."""

from __future__ import annotations

import hashlib
import os
import platform
import shlex
import subprocess
import sys
import tempfile
from importlib.util import find_spec
from pathlib import Path

from platformdirs import user_cache_path

from oxq.errors import OxqError, cause
from oxq.files import write_atomically

#: Of the ops, and of the local functions that stand in for them.
DOMAIN = "oxq"
#: What the library can be built for, with each one's name in zig.
PLATFORMS = {
    "linux-x86_64": "x86_64-linux-gnu.2.17",
    "linux-arm64": "aarch64-linux-gnu.2.17",
    "alpine-x86_64": "x86_64-linux-musl",
    "alpine-arm64": "aarch64-linux-musl",
    "macos-x86_64": "x86_64-macos",
    "macos-arm64": "aarch64-macos",
    "windows-x86_64": "x86_64-windows-gnu",
    "windows-arm64": "aarch64-windows-gnu",
}
_FOLDER = Path(__file__).parent
# A fused multiply-add would round once where the other CPUs round twice.
_FLAGS = ("-std=gnu11", "-O2", "-ffp-contract=off", "-fvisibility=hidden", "-fPIC", "-shared", "-s")
_INSTALL = 'In a clone of oxq, run: pip install ".[fused]"'


def fused_ops_library() -> Path:
    """The library to give to `SessionOptions.register_custom_ops_library`, for a model made with `fused_ops=True`.

    The first call builds it into the user's cache, with the compiler in `CC` or else that of the `fused` extra.
    """
    sources = b"".join(file.read_bytes() for file in sorted(_FOLDER.rglob("*.[ch]")))
    key = hashlib.sha256(sources + repr((_FLAGS, platform.machine(), platform.libc_ver()[0])).encode()).hexdigest()
    suffix = {"win32": "dll", "darwin": "dylib"}.get(sys.platform, "so")
    path = user_cache_path("oxq") / f"fused-ops-{key[:16]}.{suffix}"
    if not path.exists():
        try:
            path.parent.mkdir(parents=True, exist_ok=True)
        except OSError as error:
            raise OxqError(f"Cannot make the cache {path.parent}: {error.strerror}. Set XDG_CACHE_HOME.") from error
        write_atomically(path, build())  # Processes that build at once each put a whole file in place.
    return path


def build(target: str | None = None) -> bytes:
    """The library for this machine, or for one of `PLATFORMS`."""
    compiler = _compiler(target)
    with tempfile.TemporaryDirectory(prefix="oxq-") as folder:
        library = Path(folder, "oxq-fused-ops.so")  # Without a suffix, MinGW would add one.
        command = [*compiler, *_FLAGS, *map(str, sorted(_FOLDER.rglob("*.c"))), "-o", str(library)]
        try:
            done = subprocess.run(command, capture_output=True, text=True, errors="replace", check=False)
        except OSError as error:
            raise OxqError(f"Cannot run the compiler {compiler[0]}: {error.strerror}. Check CC.") from error
        if done.returncode or not library.exists():
            raise OxqError(f"{shlex.join(compiler)} could not build the fused ops: {cause(done.stderr or 'no file')}")
        return library.read_bytes()


def _compiler(target: str | None) -> list[str]:
    if target is not None and target not in PLATFORMS:
        raise OxqError(f"The platform is {target!r}. Expected one of: {', '.join(PLATFORMS)}.")
    if not target and (given := os.environ.get("CC", "").strip()):
        return [word.strip('"') for word in shlex.split(given, posix=os.name == "posix")]  # Windows keeps the quotes.
    if not find_spec("ziglang"):
        other_way = "" if target else ", or CC set to gcc or clang"
        raise OxqError(f"Building the fused ops takes the fused extra{other_way}. {_INSTALL}")
    # Left alone, zig would use every instruction of this CPU.
    return [
        sys.executable,
        "-m",
        "ziglang",
        "cc",
        "-mcpu=baseline",
        *(["-target", PLATFORMS[target]] if target else []),
    ]
