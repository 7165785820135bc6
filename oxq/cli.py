"""The `oxq` command. Exit status 1 is a missed quality gate, and 2 is bad input."""

import io
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

import oxq
from oxq.config import IO_TYPES, STEPS
from oxq.errors import BudgetError, OxqError, printable
from oxq.files import check_destination, write_atomically
from oxq.progress import listening
from oxq.targets import TARGETS

if TYPE_CHECKING:
    from oxq.report.facts import Diff, Inspection, Report

app = typer.Typer(add_completion=False, no_args_is_help=True, pretty_exceptions_enable=False, rich_markup_mode=None)


def _option(text: str, metavar: str | None = None, *names: str) -> Any:
    return typer.Option(*names, help=text, metavar=metavar, show_default=False)


Model = Annotated[Path, typer.Argument(metavar="MODEL", help="An ONNX file.", show_default=False)]
Data = Annotated[
    Path | None, _option("Samples: an .npy, or an .npz keyed by input name. The first axis counts them.", "FILE")
]
Json = Annotated[
    Path | None, _option("Also write the report as JSON; - writes it alone to standard output.", "FILE", "--json")
]
InputShape = Annotated[
    list[str] | None, _option("With no data: an input's shape. Repeat for more inputs.", "NAME=1,3,48,192")
]
InputRange = Annotated[
    tuple[float, float] | None, _option("With no data: the range of the inputs. [default: -1 1]", "LOW HIGH")
]
Threads = Annotated[int, _option("Threads for the speed figure. [default: 1]", "N")]
Batch = Annotated[int | None, _option("Batch size for the speed figure. [default: 1]", "N")]


def _show_version(wanted: bool) -> None:
    if wanted:
        print(f"oxq {oxq.__version__}")
        raise typer.Exit


@app.callback()
def _root(
    version: Annotated[bool, typer.Option("--version", callback=_show_version, help="Show the version.")] = False,
) -> None:
    """Quantize ONNX models to int8, and prove the result on onnxruntime."""


@app.command(epilog="Example: oxq quantize model.onnx --data samples.npy")
def quantize(
    model: Model,
    data: Data = None,
    output: Annotated[
        Path | None, _option("Where to write. [default: NAME.int8.onnx beside the model]", "FILE", "--output", "-o")
    ] = None,
    json: Json = None,
    eval_data: Annotated[Path | None, _option("Separate samples for the fidelity figure.", "FILE")] = None,
    input_shape: InputShape = None,
    input_range: InputRange = None,
    fast: Annotated[bool, _option("Ranges only, for quick iteration.", None, "--fast")] = False,
    skip: Annotated[list[str] | None, _option(f"Leave out an accuracy step: {', '.join(STEPS)}.", "STEP")] = None,
    min_sqnr: Annotated[float | None, _option("Keep blocks in float until every output has this SQNR.", "DB")] = None,
    min_agreement: Annotated[float | None, _option("The same, for top-1 agreement with float.", "PERCENT")] = None,
    tune: Annotated[bool, _option("Time alternatives on this CPU and keep the fastest.", None, "--tune")] = False,
    threads: Threads = 1,
    batch: Batch = None,
    target: Annotated[
        str,
        _option("vnni uses full-range weights, which saturate on x86 without VNNI. [default: cpu]", "|".join(TARGETS)),
    ] = "cpu",
    opset: Annotated[
        int | None, _option("The result's opset. [default: the model's, or 13 if that is lower]", "N")
    ] = None,
    io: Annotated[str, _option("The type of the inputs and outputs. [default: float]", "|".join(IO_TYPES))] = "float",
    mean: Annotated[
        str | None, _option("With integer --io: take raw pixels, and fold in (pixel - mean) / std.", "M[,M,M]")
    ] = None,
    std: Annotated[str | None, _option("See --mean.", "S[,S,S]")] = None,
) -> None:
    """Write an int8 model, and say how faithful and how fast it is."""
    config = oxq.Config(
        target=target,
        opset=opset,
        io=io,
        mean=_numbers("--mean", mean),
        std=_numbers("--std", std),
        fast=fast,
        skip=[step for listed in skip or () for step in listed.split(",")],
        min_sqnr=min_sqnr,
        min_agreement=min_agreement,
        tune=tune,
        threads=threads,
        batch=batch,
        input_shape=_shapes(input_shape),
        input_range=input_range,
    )
    output = output or model.parent / f"{model.name.removesuffix('.onnx')}.int8.onnx"
    used = _checked_destinations([model], [data, eval_data], output, json)
    try:
        with _progress():
            result = oxq.quantize(model, data, eval_data=eval_data, config=config)
    except BudgetError as error:
        _show(error.result.report, json, used)
        raise
    result.save(output)
    _show(result.report, json, used, f"Wrote {output}")


@app.command(epilog="Example: oxq diff model.onnx model.int8.onnx --data samples.npy --labels labels.npy")
def diff(
    float_model: Annotated[Path, typer.Argument(metavar="FLOAT", help="The reference model.", show_default=False)],
    int8_model: Annotated[
        Path, typer.Argument(metavar="INT8", help="The model to hold against it.", show_default=False)
    ],
    data: Data = None,
    labels: Annotated[
        Path | None, _option("An .npy with a class index or a regression target per sample.", "FILE")
    ] = None,
    json: Json = None,
    input_shape: InputShape = None,
    input_range: InputRange = None,
    threads: Threads = 1,
    batch: Batch = None,
) -> None:
    """Compare two models with one interface, whoever quantized them."""
    config = oxq.Config(threads=threads, batch=batch, input_shape=_shapes(input_shape), input_range=input_range)
    used = _checked_destinations([float_model, int8_model], [data, labels], None, json)
    with _progress():
        facts = oxq.diff(float_model, int8_model, data, labels=labels, config=config)
    _show(facts, json, used)


@app.command(epilog="Example: oxq inspect model.onnx")
def inspect(model: Model, json: Json = None) -> None:
    """List a float model's blocks, or what onnxruntime really fuses in a quantized one."""
    used = _checked_destinations([model], [], None, json)
    _show(oxq.inspect(model), json, used)


def _numbers(flag: str, text: str | None) -> list[float] | None:
    try:
        return None if text is None else [float(part) for part in text.split(",")]
    except ValueError:
        raise OxqError(f"{flag} is {text!r}. Expected one number, or one per channel with commas between.") from None


def _shapes(texts: list[str] | None) -> dict[str, list[int]]:
    shapes = {}
    for text in texts or ():
        name, _, sizes = text.rpartition("=")
        if not name or not all(size.strip().isdecimal() for size in sizes.split(",")):
            raise OxqError(f"--input-shape is {text!r}. Expected a name and sizes, such as image=1,3,48,192.")
        shapes[name] = [int(size) for size in sizes.split(",")]
    return shapes


def _checked_destinations(
    models: list[Path], others: list[Path | None], output: Path | None, json: Path | None
) -> list[Path]:
    """Fail before the work, not after it. Returns the files that the JSON must not replace."""
    from oxq.load.model import files_of

    used = [*(file for model in models for file in files_of(model)), *filter(None, others)]
    for path in (output, json):
        if path and str(path) != "-":
            check_destination(path, used)
            used += [path] * (path is output)
    return used


def _show(facts: "Report | Diff | Inspection", json: Path | None, used: list[Path], headline: str = "") -> None:
    if str(json) == "-":
        print(facts.to_json(), end="")
        return
    print(*filter(None, [printable(headline)]), facts, sep="\n")
    if json:
        write_atomically(json, facts.to_json().encode(), used)


@contextmanager
def _progress() -> Iterator[None]:
    """A bar on standard error, and only on a terminal."""
    if not sys.stderr.isatty():
        yield
        return
    from rich import console, progress

    columns = (
        progress.SpinnerColumn(),
        progress.TextColumn("{task.description:<26}"),
        progress.BarColumn(),
        progress.TimeElapsedColumn(),
    )
    with progress.Progress(*columns, console=console.Console(stderr=True), transient=True, refresh_per_second=4) as bar:
        task = bar.add_task("Starting", total=None)
        with listening(lambda step, done, total: bar.update(task, description=step, completed=done, total=total or 1)):
            yield


def main() -> None:
    for stream in (sys.stdout, sys.stderr):
        if isinstance(stream, io.TextIOWrapper):
            stream.reconfigure(errors="backslashreplace")
    try:
        app(prog_name="oxq")
    except OxqError as error:
        print(f"oxq: {printable(str(error))}", file=sys.stderr)
        sys.exit(1 if isinstance(error, BudgetError) else 2)
