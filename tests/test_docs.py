"""The manual's examples run, and the benchmark does."""

import re
import shlex
import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from graphs import FIXTURE, LABELS, SAMPLES

ROOT = Path(__file__).parent.parent


@pytest.mark.parametrize("page", ["usage.md", "accuracy.md", "speed.md"])
def test_examples(page, command, tmp_path):
    shutil.copy(FIXTURE, tmp_path)
    for file in (SAMPLES, LABELS):
        np.save(tmp_path / file.name, np.load(file)[:40])
    examples = re.findall(r"```(sh|python)\n(.*?)```", (ROOT / "docs" / page).read_text(), re.DOTALL)
    assert examples
    for language, text in examples:
        if language == "python":
            subprocess.run([sys.executable, "-c", text], cwd=tmp_path, check=True)
        for line in text.splitlines() if language == "sh" else ():
            done = command(*shlex.split(line, comments=True)[1:])
            assert done.returncode == 0, done.stderr


def test_the_benchmark_writes_a_table_and_a_chart(tmp_path):
    shutil.copy(FIXTURE, tmp_path)
    np.save(tmp_path / "calibration.npy", np.load(SAMPLES)[:64])
    np.save(tmp_path / "evaluation.npy", np.load(SAMPLES)[64:])
    subprocess.run([sys.executable, ROOT / "benchmarks/run.py", tmp_path, "--out", tmp_path], check=True)
    rows = [line.split(" | ") for line in (tmp_path / "results.md").read_text().splitlines()[2:5]]
    assert [row[1] for row in rows] == ["float", "oxq", "onnxruntime"]
    assert float(rows[1][2]) > float(rows[2][2]) > 10
    assert (tmp_path / "results.png").read_bytes().startswith(b"\x89PNG")
