"""onnxruntime's aarch64 build under emulation, on a CPU with dot products and on one without."""

import os
import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import onnx
import pytest
from graphs import FIXTURE, SAMPLES, Sketch, collect, decibels
from onnxruntime import GraphOptimizationLevel

import oxq

SYSTEM = Path("/usr/aarch64-linux-gnu")
#: Each one's part number. Only the second has dot products.
CPUS = {"cortex-a72": "0xd08", "neoverse-n1": "0xd0c"}


@pytest.fixture(scope="module")
def on_arm(tmp_path_factory):
    """`OXQ_ARM_WHEEL` is a folder into which the aarch64 wheel is installed: see .ci/run."""
    libraries = list(Path(os.environ.get("OXQ_ARM_WHEEL", "")).glob("onnxruntime/capi/libonnxruntime.so.*"))
    if not (libraries and SYSTEM.exists() and shutil.which("qemu-aarch64")):
        (pytest.fail if os.environ.get("CI") else pytest.skip)("needs qemu-user, Arm's libraries and OXQ_ARM_WHEEL")
    folder = tmp_path_factory.mktemp("arm")
    (folder / "libonnxruntime.so.1").symlink_to(libraries[0].resolve())
    compiler = [sys.executable, "-m", "ziglang", "cc", "-target", "aarch64-linux-gnu.2.28", "-std=c11", "-w", "-O1"]
    source = Path(__file__).with_suffix(".c").with_stem("on_arm")
    subprocess.run([*compiler, source, folder / "libonnxruntime.so.1", "-o", folder / "on_arm"], check=True)

    def run(cpu, model, x, like):
        ends = {model.graph.input[0].name: "x", model.graph.output[0].name: "y"}
        onnx.save(renamed(model, ends), folder / "model.onnx")
        x.tofile(folder / "x")
        emulator = ["qemu-aarch64", "-cpu", cpu, "-L", system_of(cpu, folder), "-E", f"LD_LIBRARY_PATH={folder}"]
        arguments = ["model.onnx", "x", "y", *map(str, (like.size, *x.shape))]
        subprocess.run([*emulator, "on_arm", *arguments], cwd=folder, check=True)
        return np.fromfile(folder / "y", np.float32).reshape(like.shape)

    return run


def system_of(cpu, folder):
    """The emulator looks here first for any file. onnxruntime crashes on what the host says about its CPU."""
    root = folder / cpu
    facts = {"processor": 0, "CPU implementer": "0x41", "CPU architecture": 8, "CPU variant": "0x0"}
    facts |= {"CPU part": CPUS[cpu], "CPU revision": 0}
    files = {"proc/cpuinfo": "".join(f"{key}\t: {value}\n" for key, value in facts.items())}
    files |= {f"sys/devices/system/cpu/{name}": "0\n" for name in ("possible", "present", "online")}
    for name, text in files.items():
        (root / name).parent.mkdir(parents=True, exist_ok=True)
        (root / name).write_text(text)
    if not (root / "lib").exists():
        (root / "lib").symlink_to(SYSTEM / "lib")
    return root


def renamed(source, names):
    model = onnx.ModelProto.FromString(source.SerializeToString())
    for value in (*model.graph.input, *model.graph.output):
        value.name = names.get(value.name, value.name)
    for node in model.graph.node:
        node.input[:], node.output[:] = ([names.get(name, name) for name in side] for side in (node.input, node.output))
    return model


def literal(model, x):
    feed = {model.graph.input[0].name: x}
    return collect(model, [feed], graph_optimization_level=GraphOptimizationLevel.ORT_DISABLE_ALL)[0]


@pytest.mark.parametrize("cpu", CPUS)
@pytest.mark.parametrize("target", ["cpu", "arm64"])
def test_the_fixture_is_as_close_on_arm_as_was_reported(on_arm, cpu, target):
    x = np.load(SAMPLES)[:16]
    result, want = oxq.quantize(FIXTURE, SAMPLES, eval_data=x, target=target, fast=True), literal(onnx.load(FIXTURE), x)
    assert decibels([want], [on_arm(cpu, result.model, x, want)]) == pytest.approx(result.report.sqnr_db, abs=1.5)


@pytest.mark.parametrize("target", ["cpu", "arm64"])
def test_imported_weights_of_minus_128_do_not_wrap(on_arm, target):
    s = Sketch(1, 64, 6, 6)

    def rounded(x, scale):
        grid = np.float32(scale), np.uint8(128)
        return s.DequantizeLinear(s.QuantizeLinear(x, *grid), *grid)

    weights = s.DequantizeLinear(np.full((16, 64, 3, 3), -128, np.int8), np.float32(0.001), np.int8(0))
    model, x = s.model(rounded(s.Conv(rounded(s.x, 0.02), weights), 2)), np.full((1, 64, 6, 6), -2.56, np.float32)
    want = literal(model, x)
    assert not np.array_equal(on_arm("cortex-a72", model, x, want), want)
    assert np.array_equal(on_arm("cortex-a72", oxq.quantize(model, target=target).model, x, want), want)
