"""Float, oxq and onnxruntime's quantizer side by side, as a table and a chart.

    python benchmarks/run.py [FOLDER...] [--out FOLDER]

Each folder holds `model.onnx`, `calibration.npy` and `evaluation.npy`. With none, the cases are those of
`public_cases.py`, which are built first. Needs the `bench` extra, the `fused` one or `CC`, and to build the `tf` one.
"""

import argparse
import subprocess
import sys
import tempfile
import time
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import psutil
from matplotlib.figure import Figure

import oxq

HERE = Path(__file__).resolve().parent
TOOLS = {
    "oxq": [sys.executable, "-m", "oxq", "quantize"],
    "oxq --fused-ops": [sys.executable, "-m", "oxq", "quantize", "--fused-ops"],
    "onnxruntime": [sys.executable, HERE / "peer.py"],
}


@dataclass
class Row:
    case: str
    tool: str
    seconds: float
    peak_bytes: int
    #: At one thread and at two.
    diffs: list[oxq.Diff]

    @property
    def speeds(self):
        """With the library, where there are fused ops."""
        return [(diff.fused or diff).speed for diff in self.diffs]


def watched(command):
    """Seconds and peak private memory."""
    start, peak = time.perf_counter(), 0
    child = psutil.Popen(command, stdout=subprocess.DEVNULL)
    while child.poll() is None:
        with suppress(psutil.NoSuchProcess):
            memory = child.memory_info()
            peak = max(peak, memory.rss - getattr(memory, "shared", 0))
        time.sleep(0.05)
    if child.returncode:
        raise subprocess.CalledProcessError(child.returncode, command)
    return time.perf_counter() - start, peak


def measure(folder, tool):
    model = folder / "model.onnx"
    with tempfile.TemporaryDirectory() as scratch:
        result = Path(scratch, "int8.onnx")
        seconds, peak = watched([*TOOLS[tool], model, "--data", folder / "calibration.npy", "-o", result])
        samples = np.load(folder / "evaluation.npy", mmap_mode="r")
        diffs = [oxq.diff(model, result, samples), oxq.diff(model, result, samples[:1], threads=2)]
    return Row(folder.name, tool, seconds, peak, diffs)


def table(rows):
    heads = ["Case", "Model", "SQNR, dB", "Agreement", "ms, 1 thread", "ms, 2 threads", "MB", "Seconds", "Peak GB"]
    lines = [heads, ["---"] * len(heads)]
    for row in rows:
        first = row.diffs[0]
        if row.tool == next(iter(TOOLS)):
            times = [f"{diff.speed.float_ms:.2f}" for diff in row.diffs]
            lines.append([row.case, "float", "", "", *times, f"{first.size.float_bytes / 1e6:.2f}", "", ""])
        agreement = first.outputs[0].agreement
        fidelity = [f"{first.sqnr_db:.1f}", "" if agreement is None else f"{agreement:.1f}%"]
        times = [f"{speed.int8_ms:.2f} ({speed.speedup:.2f}×)" for speed in row.speeds]
        costs = [f"{first.size.int8_bytes / 1e6:.2f}", f"{row.seconds:.0f}", f"{row.peak_bytes / 2**30:.2f}"]
        lines.append(["", row.tool, *fidelity, *times, *costs])
    return "\n".join(f"| {' | '.join(line)} |" for line in lines) + f"\n\nCPU: {rows[0].diffs[0].speed.cpu}\n"


def chart(rows, path):
    cases = list(dict.fromkeys(row.case for row in rows))
    panels = {
        "SQNR against float, dB": lambda row: row.diffs[0].sqnr_db,
        "Speed over float, 1 thread": lambda row: row.speeds[0].speedup,
        "Speed over float, 2 threads": lambda row: row.speeds[1].speedup,
    }
    figure = Figure(figsize=(11, 1.3 + 0.8 * len(cases)), layout="constrained")
    for axes, (title, value) in zip(figure.subplots(1, len(panels), sharey=True), panels.items(), strict=True):
        for offset, tool in zip((0.28, 0, -0.28), TOOLS, strict=True):
            values = [value(row) for row in rows if row.tool == tool]
            bars = axes.barh([offset - place for place in range(len(cases))], values, 0.26, label=tool)
            axes.bar_label(bars, fmt="%.3g", padding=2)
        axes.axvline(title.startswith("Speed"), color="grey", linewidth=1, zorder=0)
        axes.set_yticks([-place for place in range(len(cases))], cases, parse_math=False)
        axes.set_title(title)
        axes.margins(x=0.15)
    figure.legend(*axes.get_legend_handles_labels(), loc="outside lower center", ncols=len(TOOLS))
    figure.savefig(path, dpi=80)


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("folders", nargs="*", type=Path, metavar="FOLDER")
    parser.add_argument("--out", type=Path, default=HERE / "cases", help="where results.md and results.png go")
    arguments = parser.parse_args()
    if not (folders := arguments.folders):
        # In a process of its own, so that TensorFlow's threads are gone before anything is timed.
        subprocess.run([sys.executable, HERE / "public_cases.py", HERE / "cases"], check=True)
        folders = sorted(model.parent for model in (HERE / "cases").glob("*/model.onnx"))
    rows = [measure(folder.resolve(), tool) for folder in folders for tool in TOOLS]
    arguments.out.mkdir(parents=True, exist_ok=True)
    (arguments.out / "results.md").write_text(table(rows), encoding="utf-8")
    chart(rows, arguments.out / "results.png")
    print(table(rows))


if __name__ == "__main__":
    main()
