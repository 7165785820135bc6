"""Build a driver around the library's C files, for this CPU or an emulated one, and run it."""

import os
import platform
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

import oxq

SOURCES = Path(oxq.__file__).parent / "fused"
ZIG = [sys.executable, "-m", "ziglang", "cc", "-mcpu=baseline"]
# Checks as calls compile three times as fast. The address sanitizer also finds what those that are left out would.
SANITIZED = [
    "gcc",
    "-fsanitize=address,undefined",
    "-fno-sanitize=null,pointer-overflow,object-size",
    "-fno-sanitize-recover=all",
    "-fno-sanitize-address-use-after-scope",
    "--param=asan-instrumentation-with-call-threshold=0",
]


def require(is_there, what):
    if os.name != "posix":
        pytest.skip("needs POSIX")
    if not is_there and not os.environ.get("CI"):
        pytest.skip(f"needs {what}")


def compiler_for(machine):
    """zig takes a minute to build a static C library of its own, so the system's is used."""
    if machine == platform.machine():
        return ["gcc"]
    require(Path(f"/usr/{machine}-linux-gnu").exists(), f"the C library of {machine}")
    return [*ZIG, "-target", f"{machine}-linux-gnu.2.28"]


def emulator_for(machine, cpu):
    require(shutil.which(f"qemu-{machine}"), "qemu")
    return [f"qemu-{machine}", "-cpu", cpu, "-L", f"/usr/{machine}-linux-gnu"]


def built(part, compiler, folder):
    """`part` is "ops" or "floats"."""
    require(shutil.which(compiler[0]), compiler[0])
    files = [file for file in (SOURCES / part).rglob("*.c") if file.name != "offer.c"]
    files += [SOURCES / "cpu.c", Path(__file__).with_name(f"{part}_driver.c")]
    subprocess.run(
        [*compiler, "-O1", "-ffp-contract=off", f"-I{SOURCES / part}", *files, "-o", folder / part], check=True
    )
    return folder / part


def sanitized_library(folder):
    """The whole library, with every symbol in sight, so that a driver can link to it too."""
    require(shutil.which("gcc"), "gcc")
    flags = ["-O1", "-ffp-contract=off", "-fPIC", "-shared"]
    subprocess.run([*SANITIZED, *flags, *SOURCES.rglob("*.c"), "-o", folder / "library.so"], check=True)
    return folder / "library.so"


def driver_on(library, part):
    driver = library.with_name(part)
    source = Path(__file__).with_name(f"{part}_driver.c")
    subprocess.run([*SANITIZED, f"-I{SOURCES / part}", source, library, "-o", driver], check=True)
    return driver


def answer(command, given):
    """The names of the paths that ran, and the bytes after them."""
    settings = os.environ | {"ASAN_OPTIONS": "allocator_may_return_null=1:max_allocation_size_mb=256"}
    done = subprocess.run(command, input=given, capture_output=True, check=False, env=settings)
    assert done.returncode == 0, done.stderr.decode()[:3000]
    names, _, results = done.stdout.partition(b"\n")
    return names.decode().split(), results
