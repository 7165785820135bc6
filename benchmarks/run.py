"""Float, oxq and onnxruntime's quantizer side by side, as a table and a chart.

    python benchmarks/run.py [FOLDER...] [--out FOLDER] [--seconds N]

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
import onnx
import psutil
from matplotlib.figure import Figure

import oxq
from oxq.measure.fused import has_fused_ops
from oxq.measure.timing import cpu_name, race, speedups
from oxq.models.runnable import Runnable

HERE = Path(__file__).resolve().parent
TOOLS = {
    "oxq": [sys.executable, "-m", "oxq", "quantize"],
    "oxq --fused-ops": [sys.executable, "-m", "oxq", "quantize", "--fused-ops"],
    "onnxruntime": [sys.executable, HERE / "peer.py"],
}
THREADS = (1, 2)


@dataclass
class Row:
    case: str
    tool: str
    seconds: float
    peak_bytes: int
    diff: oxq.Diff
    #: For each count of threads.
    float_ms: list[float]
    speedups: list[float]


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


def raced(paths, sample, threads, seconds):
    """The first model's milliseconds, and the others' speed over it. All take turns, so that noise hits them alike."""
    models = [onnx.load(path) for path in paths]
    loaded = [Runnable(model, "a model", threads=threads, fused=has_fused_ops(model)) for model in models]
    times = race(loaded, {models[0].graph.input[0].name: sample}, seconds)
    return 1000 * np.median(times[:, 0]), speedups(times)[1:]


def measure(folder, seconds):
    model, calibration = folder / "model.onnx", folder / "calibration.npy"
    samples = np.load(folder / "evaluation.npy", mmap_mode="r")
    with tempfile.TemporaryDirectory() as scratch:
        results = {tool: Path(scratch, f"{index}.onnx") for index, tool in enumerate(TOOLS)}
        costs = {tool: watched([*TOOLS[tool], model, "--data", calibration, "-o", results[tool]]) for tool in TOOLS}
        races = [raced([model, *results.values()], np.array(samples[:1]), threads, seconds) for threads in THREADS]
        for index, tool in enumerate(TOOLS):
            diff = oxq.diff(model, results[tool], samples)
            yield Row(folder.name, tool, *costs[tool], diff, [ms for ms, _ in races], [by[index] for _, by in races])


def table(rows):
    heads = ["Case", "Model", "SQNR, dB", "Agreement", "1 thread", "2 threads", "MB", "Seconds", "Peak GB"]
    lines = [heads, ["---"] * len(heads)]
    for row in rows:
        size, agreement = row.diff.size, row.diff.agreement
        if row.tool == next(iter(TOOLS)):
            times = [f"{ms:.3g} ms" for ms in row.float_ms]
            lines.append([row.case, "float", "", "", *times, f"{size.float_bytes / 1e6:.2f}", "", ""])
        fidelity = [f"{row.diff.sqnr_db:.1f}", "" if agreement is None else f"{agreement:.1f}%"]
        costs = [f"{size.int8_bytes / 1e6:.2f}", f"{row.seconds:.0f}", f"{row.peak_bytes / 2**30:.2f}"]
        lines.append(["", row.tool, *fidelity, *(f"{speedup:.2f}×" for speedup in row.speedups), *costs])
    return "\n".join(f"| {' | '.join(line)} |" for line in lines) + f"\n\nCPU: {cpu_name()}\n"


def chart(rows, path):
    cases = list(dict.fromkeys(row.case for row in rows))
    panels = {
        "SQNR against float, dB": lambda row: row.diff.sqnr_db,
        "Speed over float, 1 thread": lambda row: row.speedups[0],
        "Speed over float, 2 threads": lambda row: row.speedups[1],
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
    parser.add_argument("--seconds", type=float, default=10, help="how long each race lasts")
    arguments = parser.parse_args()
    if not (folders := arguments.folders):
        # In a process of its own, so that TensorFlow's threads are gone before anything is timed.
        subprocess.run([sys.executable, HERE / "public_cases.py", HERE / "cases"], check=True)
        folders = sorted(model.parent for model in (HERE / "cases").glob("*/model.onnx"))
    rows = [row for folder in folders for row in measure(folder.resolve(), arguments.seconds)]
    arguments.out.mkdir(parents=True, exist_ok=True)
    (arguments.out / "results.md").write_text(table(rows), encoding="utf-8")
    chart(rows, arguments.out / "results.png")
    print(table(rows))


if __name__ == "__main__":
    main()
