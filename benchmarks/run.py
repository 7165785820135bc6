"""Float, oxq and onnxruntime's quantizer side by side, as a table and a chart.

    python benchmarks/run.py [FOLDER...] [--out FOLDER] [--seconds N]

Each folder holds `model.onnx`, `calibration.npy` and `evaluation.npy`. With none, the cases are those of
`public_cases.py`, which are built first. Needs the `bench` extra, and to build the `tf` one.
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
from oxq.measure.timing import cpu_name, race, speedups
from oxq.measure.verdict.with_library import has_fused_ops
from oxq.models.runnable import Runnable

HERE = Path(__file__).resolve().parent
TOOLS = {
    "oxq": [sys.executable, "-m", "oxq", "quantize"],
    "oxq --fused-ops": [sys.executable, "-m", "oxq", "quantize", "--fused-ops"],
    "oxq --fused-blocks": [sys.executable, "-m", "oxq", "quantize", "--fused-blocks"],
    "onnxruntime, min-max": [sys.executable, HERE / "peer.py", "--ranges", "MinMax"],
    "onnxruntime, percentile": [sys.executable, HERE / "peer.py", "--ranges", "Percentile"],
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
    """Plot fidelity against speed, with a panel for each case."""
    cases = list(dict.fromkeys(row.case for row in rows))
    figure = Figure(figsize=(1 + 3.2 * len(cases), 3.6), layout="constrained")
    panels = figure.subplots(1, len(cases), sharey=True, squeeze=False)[0]
    for axes, case in zip(panels, cases, strict=True):
        for row, marker in zip((row for row in rows if row.case == case), "o^DsX", strict=True):
            colour = "tab:blue" if row.tool.startswith("oxq") else "tab:orange"
            axes.plot(row.speedups[0], row.diff.sqnr_db, marker, color=colour, markersize=8, label=row.tool)
        axes.axvline(1, color="grey", linewidth=1, zorder=0)
        axes.set_title(case, parse_math=False)
        axes.set_xlabel("Speed over float, one thread")
        axes.margins(0.15)
        axes.grid(alpha=0.3)
    panels[0].set_ylabel("SQNR against float, dB")
    figure.legend(*panels[0].get_legend_handles_labels(), loc="outside lower center", ncols=len(TOOLS), frameon=False)
    figure.savefig(path, dpi=90)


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
