"""The manual's examples run, and the benchmark does."""

import re
import shlex
import shutil
import subprocess
import sys
from dataclasses import fields
from pathlib import Path

import numpy as np
import pytest
from example_files import write_what_examples_read
from graphs import FIXTURE, SAMPLES
from typer.testing import CliRunner

import oxq
from oxq.cli import app

ROOT = Path(__file__).parent.parent
PAGES = [*ROOT.glob("*.md"), *ROOT.glob("docs/**/*.md")]
# The benchmarks' commands take many minutes, so they have smaller tests of their own.
WITHOUT_EXAMPLES = {"docs/architecture.md", "docs/benchmarks.md", "CONTRIBUTING.md", "CHANGELOG.md"}
MANUAL = sorted({page.relative_to(ROOT).as_posix() for page in PAGES} - WITHOUT_EXAMPLES)


@pytest.mark.slow
@pytest.mark.parametrize("name", MANUAL)
def test_examples(name, tmp_path, monkeypatch):
    """A block that opens with a file's name in a comment is that file. Installing is left to `.ci/run`."""
    page = (ROOT / name).read_text("utf-8")
    write_what_examples_read(tmp_path, page)
    examples = re.findall(r"```(sh|python|toml)\n(.*?)```", page, re.DOTALL)
    assert examples
    monkeypatch.chdir(tmp_path)  # They run in this process, since starting Python takes longer than most of them do.
    for language, text in examples:
        if file := re.match(r"# (\w+\.\w+)\n", text):
            (tmp_path / file[1]).write_text(text)
        elif language == "python":
            exec(text, {})
        else:
            for line in text.splitlines():
                if line.startswith("python examples/"):
                    subprocess.run([sys.executable, *shlex.split(line)[1:]], check=True)
                if not line.startswith("oxq "):
                    assert line.startswith(("python examples/", "python3 -m venv ", "source ")), line
                    continue
                done = CliRunner().invoke(app, shlex.split(line, comments=True)[1:], catch_exceptions=False)
                assert done.exit_code == 0, done.output
                assert "--plugin" not in line or "2 float-gate" in " ".join(done.stdout.split())
                assert "detector" not in line or "(boxes)" in done.stdout


def test_links_lead_somewhere():
    for page in PAGES:
        for path, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", page.read_text("utf-8")):
            target = page.parent / path if path else page
            assert target.exists(), (page.name, path)
            if anchor:
                headings = re.findall(r"^#+ (.*)", target.read_text("utf-8"), re.MULTILINE)
                assert anchor in [heading.lower().replace(" ", "-") for heading in headings], (page.name, anchor)


def test_every_option_and_public_name_is_in_the_manual():
    options, usage = ((ROOT / "docs" / name).read_text("utf-8") for name in ("configuration.md", "python.md"))
    assert [f.name for f in (*fields(oxq.Config), *fields(oxq.Override)) if f"`{f.name}`" not in options] == []
    assert [name for name in oxq.__all__ if not re.search(f"`{name}[`(]", usage)] == []


@pytest.mark.slow
def test_the_benchmark_writes_a_table_and_a_chart(tmp_path):
    shutil.copy(FIXTURE, tmp_path)
    np.save(tmp_path / "calibration.npy", np.load(SAMPLES)[:32])
    np.save(tmp_path / "evaluation.npy", np.load(SAMPLES)[32:96])
    command = [sys.executable, ROOT / "benchmarks/run.py", tmp_path, "--out", tmp_path, "--seconds", "0.1"]
    subprocess.run(command, check=True)
    rows = [line.split(" | ") for line in (tmp_path / "results.md").read_text("utf-8").splitlines()[2:8]]
    assert [row[1].split(",")[0] for row in rows[1:]] == [
        "oxq",
        "oxq --fused-ops",
        "oxq --fused-blocks",
        *["onnxruntime"] * 2,
    ]
    assert float(rows[1][2]) > float(rows[4][2]) > 10
    assert (tmp_path / "results.png").read_bytes().startswith(b"\x89PNG")
