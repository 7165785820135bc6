"""Each kind of CPU's kernels against numpy, at odd sizes."""

import itertools
import platform
from pathlib import Path

import numpy as np
import pytest
from building import answer, built, compiler_for, driver_on, emulator_for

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


def paths_that_agree(command):
    given, cases = b"", list(calls())
    for op, inputs, y in cases:
        given += np.array([op, y.size // 3], np.int64).tobytes()
        given += b"".join(np.array([x.ndim, *x.shape], np.int64).tobytes() + x.tobytes() for x in inputs)
    names, results = answer(command, given)
    expected = np.concatenate([np.tile(y.ravel(), len(names)) for _, _, y in cases])
    np.testing.assert_array_equal(np.frombuffer(results, np.uint8), expected)
    return names


@pytest.mark.slow
def test_this_cpu_under_sanitizers(sanitized_build):
    found = paths_that_agree([driver_on(sanitized_build, "ops")])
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
    assert paths_that_agree([*emulator_for(machine, cpu), built("ops", compiler_for(machine), tmp_path)]) == paths
