"""The `oxq` command."""

import dataclasses
import json
import os
import shutil
import signal
import subprocess
import sys
from functools import partial

import numpy as np
import onnx
import pytest
from graphs import FIXTURE, LABELS, SAMPLES, Sketch

import oxq


def test_quantize_diff_and_inspect(command, tmp_path):
    shutil.copy(FIXTURE, tmp_path / "net.v2.onnx")
    done = command("quantize", "net.v2.onnx", "--data", SAMPLES, "--fast", "--json", "report.json")
    assert (done.returncode, done.stderr) == (0, "")
    assert len(done.stdout.splitlines()) <= 24
    for expected in ("Wrote net.v2.int8.onnx", "2 squeeze-excite", "14 of 14", "held-out", "SQNR", "1 thread"):
        assert expected in " ".join(done.stdout.split())
    report = json.loads((tmp_path / "report.json").read_text())
    assert report["size"]["int8_bytes"] == (tmp_path / "net.v2.int8.onnx").stat().st_size
    speedup, (at_least, at_most) = report["speed"]["speedup"], report["speed"]["speedup_interval"]
    assert ("× float" in done.stdout) == (at_most <= 2 * at_least)
    assert ("slower than float" in done.stdout) == (speedup < 0.97 and at_most < 1)

    done = command("diff", "net.v2.onnx", "net.v2.int8.onnx", "--data", SAMPLES, "--labels", LABELS, "--json", "-")
    assert json.loads(done.stdout)["labels"]["int8_value"] > 92
    assert "14 of 14" in command("inspect", "net.v2.int8.onnx").stdout


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        # Windows words the cause in its own way.
        (["quantize", "missing.onnx"], "No such file" if os.name == "posix" else "Cannot read the model missing.onnx"),
        (["quantize", "model.onnx", "--data", LABELS], "Got shape [400]"),
        (["quantize", "model.onnx", "-o", "./model.onnx"], "Will not write"),
        (["quantize", "model.onnx", "-o", "a", "--json", "a"], "Will not write"),
        (["quantize", "model.onnx", "--input-shape", "image=1,x"], "such as"),
        (["quantize", "model.onnx", "--io", "uint8", "--mean", "red"], "--mean"),
        (["inspect", "model.onnx", "--json", "model.onnx"], "Will not write"),
        (["diff", "model.onnx", "model.onnx", "--labels", LABELS], "no data"),
    ],
)
def test_bad_input_is_one_message_and_status_2(command, tmp_path, arguments, message):
    shutil.copy(FIXTURE, tmp_path)
    done = command(*arguments)
    assert (done.returncode, done.stdout, done.stderr.count("\n")) == (2, "", 1)
    assert message in done.stderr
    assert [path.read_bytes() for path in tmp_path.iterdir()] == [FIXTURE.read_bytes()]


def test_a_missed_budget_is_status_1_and_writes_no_model(command, tmp_path):
    done = command("quantize", FIXTURE, "--data", SAMPLES, "--fast", "--min-sqnr", "150", "-o", "out.onnx")
    assert done.returncode == 1
    assert "Only an all-float model" in done.stderr
    assert not list(tmp_path.iterdir())


@pytest.mark.posix
def test_progress_shows_on_a_terminal_and_ctrl_c_leaves_nothing(tmp_path):
    master, slave = os.openpty()
    line = [sys.executable, "-m", "oxq", "quantize", FIXTURE, "--data", SAMPLES, "--min-sqnr", "150", "-o", "out.onnx"]
    environment = os.environ | {"TERM": "xterm"}
    listen = partial(signal.signal, signal.SIGINT, signal.SIG_DFL)  # A background job inherits it as ignored.
    with subprocess.Popen(line, cwd=tmp_path, stderr=slave, env=environment, preexec_fn=listen) as child:
        os.close(slave)
        shown = b""
        while b"Fitting" not in shown and b"Calibrating" not in shown:
            shown += os.read(master, 4096)
        child.send_signal(signal.SIGINT)
        with pytest.raises(OSError, match="Input/output"):  # How a terminal says that the other side has closed.
            while True:
                shown += os.read(master, 4096)
    os.close(master)
    assert child.returncode == 130
    assert b"Traceback" not in shown
    assert not list(tmp_path.iterdir())


def test_names_from_a_model_stay_text(command, tmp_path):
    s = Sketch("N", 8)
    onnx.save(s.model(s.Sin(s.dense(s.x, 8, 4), name="\x1b[2J[bold]gone\r")), tmp_path / "model.onnx")
    np.save(tmp_path / "x.npy", np.eye(8))
    for arguments in (["inspect", "model.onnx"], ["quantize", "model.onnx", "--data", "x.npy"]):
        assert r"\x1b[2J[bold]gone\r" in command(*arguments).stdout


def test_every_option_has_a_flag_and_help_is_light(command):
    helps = [command(name, "--help").stdout for name in ("quantize", "diff", "inspect")]
    assert all("Example: oxq" in text for text in helps)
    text = "".join(helps)
    names = {field.name for field in dataclasses.fields(oxq.Config)} - {
        "metric",
        "progress",
        "max_drop",
        "patterns",
        "overrides",
    }
    assert [name for name in names if f"--{name.replace('_', '-')}" not in text] == []
    probe = "import sys, oxq.cli; sys.exit(bool({'onnx', 'onnxruntime', 'numpy'} & set(sys.modules)))"
    assert subprocess.run([sys.executable, "-c", probe], check=False).returncode == 0
