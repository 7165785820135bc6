"""Compiling the library: for other systems, and in a clone whose C has changed. `.ci/run` checks the wheel."""

import shutil
import subprocess
import sys
from pathlib import Path

import pytest
from building import require

import oxq

ROOT = Path(oxq.__file__).parent.parent


@pytest.mark.slow
def test_it_is_compiled_for_macos(command, tmp_path):
    assert command("fused-ops", "-o", "library", "--platform", "macos-arm64").returncode == 0
    content = (tmp_path / "library").read_bytes()
    assert content.startswith(b"\xcf\xfa\xed\xfe") and b"RegisterCustomOps" in content


@pytest.mark.slow
def test_for_android_it_names_only_the_c_library_and_fits_large_pages(command, tmp_path):
    require(shutil.which("readelf"), "readelf")
    assert command("fused-ops", "-o", "library", "--platform", "android-arm64").returncode == 0
    lines = subprocess.check_output(["readelf", "-Wdl", tmp_path / "library"], text=True).splitlines()
    assert [line.split()[-1] for line in lines if "(NEEDED)" in line] == ["[libc.so]"]
    assert {line.split()[-1] for line in lines if line.startswith("  LOAD")} == {"0x4000"}


def test_a_clone_never_runs_a_library_from_other_c(tmp_path):
    library = oxq.fused_ops_library()
    if not library.is_relative_to(ROOT / "build"):
        pytest.skip("needs an editable install")
    shutil.copytree(ROOT / "oxq", tmp_path / "oxq", ignore=shutil.ignore_patterns("__pycache__"))
    shutil.copytree(library.parent, tmp_path / library.parent.relative_to(ROOT))
    shutil.copy(ROOT / "hatch_build.py", tmp_path)

    def found_without_a_compiler():
        script = "import sys; sys.modules['ziglang'] = None; import oxq; print(oxq.fused_ops_library())"
        return subprocess.run([sys.executable, "-c", script], cwd=tmp_path, capture_output=True, text=True, check=False)

    assert Path(found_without_a_compiler().stdout.strip()).is_relative_to(tmp_path)
    with open(tmp_path / "oxq/fused/contract.h", "a") as header:
        header.write("// A change.\n")
    assert "have changed since they were compiled" in found_without_a_compiler().stderr


def test_a_lost_library_is_named(without_library):
    with pytest.raises(oxq.OxqError, match="is missing"):
        oxq.fused_ops_library()


def test_an_unknown_platform_is_refused(command):
    done = command("fused-ops", "-o", "library", "--platform", "plan9")
    assert done.returncode == 2 and "android-arm64" in done.stderr
