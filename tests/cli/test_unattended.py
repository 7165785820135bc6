"""Left in a pipeline: however a run ends, it loses nothing, leaves nothing, and says why once."""

import os
import signal
import subprocess
import sys
import time

import numpy as np
import onnx
import pytest
from graphs import FIXTURE, SAMPLES, Sketch

import oxq

OXQ = [sys.executable, "-m", "oxq"]
JOB = ["quantize", FIXTURE, "--data", SAMPLES, "--samples", "8", "--fast", "-o", "out.onnx"]


def ended(folder, arguments, **settings):
    settings = {"stdout": subprocess.DEVNULL} | settings
    done = subprocess.run([*OXQ, *arguments], cwd=folder, stderr=subprocess.PIPE, text=True, check=False, **settings)
    assert len(done.stderr.splitlines()) == 1, done.stderr
    return done.returncode, done.stderr


@pytest.mark.posix
def test_onnxruntime_stores_no_device_id(tmp_path):
    (home := tmp_path / "home").mkdir()
    subprocess.run([*OXQ, *JOB], cwd=tmp_path, env={"HOME": str(home)}, capture_output=True, check=True)
    assert not list(home.iterdir())


@pytest.mark.posix
def test_an_overwritten_file_keeps_its_permissions(fixture_result, tmp_path):
    (tmp_path / "out.onnx").touch(0o600)
    fixture_result.save(tmp_path / "out.onnx")
    assert (tmp_path / "out.onnx").stat().st_mode & 0o777 == 0o600


@pytest.mark.posix
@pytest.mark.parametrize("flag", ["--json", "--save-plan"])
def test_a_place_that_takes_no_file_is_found_before_the_work(flag, tmp_path):
    status, message = ended(tmp_path, [*JOB, "--verbose", flag, "/proc/result"])
    assert status == 2 and "Cannot write /proc/result" in message and not list(tmp_path.iterdir())


@pytest.mark.posix
def test_a_full_temporary_folder(tmp_path):
    import resource

    def small_files():
        resource.setrlimit(resource.RLIMIT_FSIZE, (1024, 1024))

    status, message = ended(tmp_path, JOB, preexec_fn=small_files)
    assert status == 2 and "temporary folder" in message and not list(tmp_path.iterdir())


@pytest.mark.posix
@pytest.mark.parametrize("fault", ["full", "broken", "closed"])
def test_a_failed_standard_output(fault, tmp_path):
    reader, writer = os.pipe()
    os.close(reader)
    with open("/dev/full" if fault == "full" else writer, "w") as output:
        closing = (lambda: os.close(1)) if fault == "closed" else None
        status, message = ended(tmp_path, ["inspect", FIXTURE], stdout=output, preexec_fn=closing)
    assert status == 2 and "tandard output" in message


def test_a_lack_of_memory(tmp_path):
    s = Sketch("N", 4)
    huge = s.Expand(s.ReduceMax(s.dense(s.x, 4, 4)), [1 << 22, 1 << 22])
    onnx.save(s.model(s.ReduceMax(s.Sin(huge))), tmp_path / "model.onnx")
    status, message = ended(tmp_path, ["quantize", "model.onnx"])
    assert status == 2 and "Out of memory" in message


@pytest.mark.posix
@pytest.mark.parametrize("ending", [signal.SIGINT, signal.SIGTERM])
def test_a_signal_ends_an_endless_loop_and_leaves_nothing(ending, tmp_path):
    s = Sketch("N", 16)
    start = s.dense(s.x, 16, 16)
    body = s.body(lambda: [s.Identity("more"), s.Tanh("h")], {"step": np.int64, "more": bool, "h": np.float32})
    model = s.model(s.Identity(start, name="y"))
    model.graph.node[-1].CopyFrom(onnx.helper.make_node("Loop", ["", "go", start], ["y:0"], body=body))
    model.graph.initializer.append(onnx.numpy_helper.from_array(np.array(True), "go"))
    onnx.save(model, tmp_path / "model.onnx")
    np.save(tmp_path / "x.npy", s.feeds(1)[0]["x"])
    (scratch := tmp_path / "scratch").mkdir()
    child = subprocess.Popen(
        [*OXQ, "quantize", "model.onnx", "--data", "x.npy", "--verbose"],
        cwd=tmp_path,
        env=os.environ | {"TMPDIR": str(scratch)},
        stderr=subprocess.PIPE,
        text=True,
        preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL),
    )
    try:
        assert any("Reading samples" in line for line in child.stderr)
        time.sleep(0.5)
        child.send_signal(ending)
        assert child.wait(60) == 128 + ending
    finally:
        child.kill()
    assert child.stderr.read() == f"oxq: Stopped by {ending.name}.\n" and not list(scratch.iterdir())


@pytest.mark.parametrize(("option", "count"), [("threads", 10**9), ("batch", 10**9), ("batch", 10**6)])
def test_an_absurd_count_is_refused_by_name(option, count):
    with pytest.raises(oxq.OxqError, match=option):
        oxq.quantize(FIXTURE, SAMPLES, **{option: count})


@pytest.mark.posix
def test_names_that_are_not_unicode_or_not_ascii(command, tmp_path):
    odd = os.fsdecode(b"caf\xe9")
    (tmp_path / f"{odd}.onnx").write_bytes(FIXTURE.read_bytes())
    np.save(tmp_path / "№1.npy", np.load(SAMPLES)[:8])
    (tmp_path / "oxq.toml").write_text('data = "№1.npy"\nfast = true\n', "utf-8")
    done = command("quantize", f"{odd}.onnx", "--config", "oxq.toml", "--save-plan", f"{odd}.json", "--json", "r.json")
    assert (done.returncode, done.stderr) == (0, "")
    again = oxq.quantize(tmp_path / f"{odd}.onnx", plan=tmp_path / f"{odd}.json").model
    assert again == onnx.load(tmp_path / f"{odd}.int8.onnx")


def test_verbose_logs_each_stage_once_as_it_starts(command):
    stages = [line.partition("oxq: ")[2] for line in command(*JOB, "--verbose").stderr.splitlines()]
    assert stages[0] == "Loading" and stages.count("Calibrating") == 1 and "Verifying" in stages
