"""The `oxq` command. Exit status 1 is a missed limit, and nothing else."""

from pathlib import Path
from typing import Annotated

import typer

import oxq
from oxq.cli.flags import Request, with_flags
from oxq.cli.help import GroupedCommand
from oxq.cli.outputs import Outputs, usual_output
from oxq.cli.process import run_process, stop
from oxq.cli.progress import progress_bar
from oxq.errors import printable
from oxq.files import check_destination, write_atomically
from oxq.fused import fused_ops_library
from oxq.fused.compiling import compiled
from oxq.fused.platforms import PLATFORMS, platform_named

app = typer.Typer(add_completion=False, no_args_is_help=True, pretty_exceptions_enable=False, rich_markup_mode=None)

_FORMS = (
    "An ONNX file, or the folder of a Hugging Face export. With the tf extra, also a .keras, .h5, .pb or .tflite file "
    "or a SavedModel folder."
)
Model = Annotated[Path, typer.Argument(metavar="MODEL", help=_FORMS, show_default=False)]


def _show_version(wanted: bool) -> None:
    if wanted:
        print(f"oxq {oxq.__version__}")
        raise typer.Exit


@app.callback()
def _root(
    version: Annotated[bool, typer.Option("--version", callback=_show_version, help="Show the version.")] = False,
) -> None:
    """Quantize ONNX models to int8, and prove the result on onnxruntime."""


@app.command(cls=GroupedCommand, epilog="Example: oxq quantize model.onnx --data samples.npy")
@with_flags("output", "json", "html", "save_plan")
def quantize(model: Model, request: Request) -> None:
    """Write an int8 model, and say whether it is faithful, and how fast it is."""
    outputs = Outputs([model], request, output=usual_output(model))
    try:
        with progress_bar() as progress:
            result = oxq.quantize(model, config=outputs.config, progress=progress, **request.stated)
    except oxq.BudgetError as error:
        outputs.show(error.result.report)
        raise
    outputs.save(result)


@app.command(
    cls=GroupedCommand,
    epilog="Example: oxq diff model.onnx model.int8.onnx --data samples.npy --labels labels.npy --layers",
)
@with_flags("json", "html")
def diff(
    float_model: Annotated[
        Path, typer.Argument(metavar="FLOAT", help="The reference model, or its export's folder.", show_default=False)
    ],
    int8_model: Annotated[
        Path, typer.Argument(metavar="INT8", help="The model to hold against it.", show_default=False)
    ],
    request: Request,
) -> None:
    """Compare two models with one interface, whoever quantized them."""
    outputs = Outputs([float_model, int8_model], request)
    with progress_bar() as progress:
        facts = oxq.diff(float_model, int8_model, config=outputs.config, progress=progress)
    outputs.show(facts)
    if facts.shortfalls:
        stop(f"Missed: {'; '.join(facts.shortfalls)}.", 1)


@app.command(cls=GroupedCommand, epilog="Example: oxq inspect model.onnx")
@with_flags("json")
def inspect(model: Model, request: Request) -> None:
    """List a model's blocks, or what fuses in a quantized one."""
    outputs = Outputs([model], request)
    with progress_bar() as progress:
        facts = oxq.inspect(model, config=outputs.config, progress=progress)
    outputs.show(facts)


@app.command("fused-ops", epilog="Example: oxq fused-ops -o liboxq.so --platform linux-arm64")
def fused_ops(
    output: Annotated[Path, typer.Option("--output", "-o", metavar="FILE", help="Where to write it.")],
    platform: Annotated[
        str | None, typer.Option(metavar="NAME", help=f"By default this machine, or: {', '.join(PLATFORMS)}.")
    ] = None,
) -> None:
    """Write the library that speeds up a model made with --fused-blocks or --fused-ops."""
    check_destination(output, ())
    write_atomically(output, compiled(platform_named(platform)) if platform else fused_ops_library().read_bytes())
    print(printable(f"Wrote {output}"))


def main() -> None:
    run_process(lambda: app(prog_name="oxq"))
