"""Each kind of CPU's kernels against numpy, at odd sizes."""

import itertools
import os
import platform
import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

import oxq

SOURCES = Path(oxq.__file__).parent / "fused"
ZIG = [sys.executable, "-m", "ziglang", "cc", "-mcpu=baseline"]
SHAPES = [(1, 1), (1, 31), (3, 33), (2, 5, 7), (1, 9, 11, 67), (3, 40, 41, 3), (2, 3, 4096), (2, 2, 5003), (1, 130, 64)]


def product(a, b, terms):
    exact = (a.astype(np.float32) - terms[0]) * (b.astype(np.float32) - terms[1])
    return np.rint(exact * terms[3] + terms[2]).clip(0, 255).astype(np.uint8)


def total(a, b, terms):
    return np.rint((a * terms[0] + b * terms[1]) * terms[2] + terms[3]).clip(0, 255).astype(np.uint8)


def calls():
    """Each op's index, its inputs, and its result."""
    rng = np.random.default_rng(0)

    def codes(*shape):
        return rng.integers(0, 256, shape, np.uint8)

    def terms(ratio):
        return np.array([*codes(3), ratio], np.float32)

    for shape in SHAPES:
        x, channels, table = codes(*shape), shape[-1], codes(256)
        tables = codes(channels, 256)
        yield 0, [x, table], table[x]
        yield 0, [x, tables], tables[np.arange(channels), x]
        for batch, ratio in ((1, 1 / 97), (shape[0], 1 / 128), (1, 256)):  # The second is full of ties.
            gate, given = codes(batch, *[1] * (len(shape) - 2), channels), terms(ratio)
            yield 1, [x, gate, given], product(x, gate, given)
        gains, first, second = codes(channels), terms(1 / 200), terms(1 / 150)
        yield 2, [x, gains, first, table, second], product(x, table[product(x, gains, first)], second)
        sums = np.float32([[3, 1, 0.25, 0], [20001, 31113, 2**-14, -250.2], [32767, 32767, 32, -(2**28)]])
        for (axis, size), given in itertools.product(enumerate(shape), sums):
            places = rng.integers(0, size, (2, size + 3), np.int32)
            yield 3, [x, np.int32(axis), places, given], total(*(x.take(row, axis) for row in places), given)


def paths_that_agree(folder, compiler, emulator=()):
    needed = [program for program in (compiler[0], *emulator[:1]) if not shutil.which(program)]
    if needed and not os.environ.get("CI"):
        pytest.skip(f"needs {needed[0]}")
    files = [SOURCES / "kernels.c", SOURCES / "ops.c", Path(__file__).with_name("driver.c")]
    subprocess.run([*compiler, "-O2", "-ffp-contract=off", f"-I{SOURCES}", *files, "-o", folder / "driver"], check=True)
    given, cases = b"", list(calls())
    for op, inputs, y in cases:
        given += np.array([op, y.size // 3], np.int64).tobytes()
        given += b"".join(np.array([x.ndim, *x.shape], np.int64).tobytes() + x.tobytes() for x in inputs)
    done = subprocess.run([*emulator, folder / "driver"], input=given, capture_output=True, check=False)
    assert done.returncode == 0, done.stderr
    names, _, results = done.stdout.partition(b"\n")
    expected = np.concatenate([np.tile(y.ravel(), len(names.split())) for _, _, y in cases])
    np.testing.assert_array_equal(np.frombuffer(results, np.uint8), expected)
    return names.decode().split()


def compiler_for(machine):
    """zig takes a minute to build a static C library of its own, so the system's is used."""
    if machine == platform.machine():
        return ["gcc"]
    if not Path(f"/usr/{machine}-linux-gnu").exists() and not os.environ.get("CI"):
        pytest.skip(f"needs the C library of {machine}")
    return [*ZIG, "-target", f"{machine}-linux-gnu.2.28"]


def test_this_cpu_under_sanitizers(tmp_path):
    found = paths_that_agree(tmp_path, ["gcc", "-fsanitize=address,undefined", "-fno-sanitize-recover=all"])
    if platform.system() == "Linux":
        assert ("avx512" in found) == ("avx512vbmi" in Path("/proc/cpuinfo").read_text())


@pytest.mark.parametrize(
    ("machine", "cpu", "paths"),
    [
        ("x86_64", "Haswell", ["avx2", "scalar"]),
        ("x86_64", "Nehalem", ["scalar"]),
        ("aarch64", "cortex-a53", ["neon", "scalar"]),
    ],
)
def test_emulated_cpus(machine, cpu, paths, tmp_path):
    assert (
        paths_that_agree(
            tmp_path, compiler_for(machine), [f"qemu-{machine}", "-cpu", cpu, "-L", f"/usr/{machine}-linux-gnu"]
        )
        == paths
    )
