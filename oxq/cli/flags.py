"""Give a command a flag for each of its options in `Config`."""

import inspect
import json
from collections.abc import Callable
from dataclasses import dataclass, fields
from functools import wraps
from importlib import import_module
from pathlib import Path
from typing import Annotated, Any

import typer

from oxq.cli.help import HELP
from oxq.cli.progress import log_each_stage
from oxq.config import Config, about
from oxq.config.file import WRITTEN_FILES, read_options
from oxq.errors import OxqError

Command = Callable[..., None]

# How a flag's argument is read, by the way that its help shows it. The rest are strings.
_TYPES: dict[str, Any] = {"": bool, "N": int, "8|16": int, "4|8": int, "X": float}
_TYPES |= {"LOW HIGH": tuple[float, float], "PATH": Path, "FILE": Path}
_SHORT = {"output": ["-o"], "verbose": ["-v"]}


@dataclass(frozen=True)
class Request:
    config: Config
    #: The deciding options that were spelled out, even at their defaults.
    stated: dict[str, Any]
    #: The files to write, by option.
    files: dict[str, Path]
    config_file: Path | None


def with_flags(*written: str) -> Callable[[Command], Command]:
    """The command takes its arguments, then a `Request`. `written` names the files that it can write."""

    def decorate(command: Command) -> Command:
        *arguments, _ = inspect.signature(command).parameters.values()
        taken = [o for o in fields(Config) if command.__name__ in about(o).commands and o.name in HELP]
        flags = [_flag(option.name, option.default) for option in taken]
        flags[1:1] = [_flag(name, None) for name in (*written, "config")]
        flags.append(_flag("verbose", None))

        @wraps(command)
        def run(**given: Any) -> None:
            models = [given.pop(argument.name) for argument in arguments]
            file = given.pop("config")
            if given.pop("verbose"):
                log_each_stage()
            options = read_options(file) if file else {}
            for name, value in given.items():
                if value is not None and value is not False and value != []:
                    value = _PARSERS[name](name, value) if name in _PARSERS else value
                    options[name] = [*options.get(name, []), *value] if name in ("keep_float", "plugin") else value
            files = {name: path for name in WRITTEN_FILES if (path := options.pop(name, None)) and name in written}
            import_module("oxq.runtime").silence()
            stated = {o.name: options[o.name] for o in taken if about(o).decides and o.name in options}
            command(*models, Request(Config(**options), stated, files, file))

        parameters = [*arguments, *flags]
        run.__signature__ = inspect.Signature(parameters)  # type: ignore[attr-defined]
        run.__annotations__ = {parameter.name: parameter.annotation for parameter in parameters}
        return run

    return decorate


def _flag(name: str, default: Any) -> inspect.Parameter:
    metavar, text = HELP[name]
    kind = list[str] if default == () or "=" in metavar else _TYPES.get(metavar, str)
    names = [f"--{name.replace('_', '-')}", *_SHORT.get(name, ())]
    text += f" [default: {default}]" if type(default) in (str, int) else ""
    option = typer.Option(*names, help=text, metavar=metavar or None, show_default=False)
    annotation = Annotated[kind | None, option]  # type: ignore[valid-type]
    return inspect.Parameter(name, inspect.Parameter.KEYWORD_ONLY, default=None, annotation=annotation)


def _numbers(name: str, text: str) -> list[float]:
    try:
        return [float(part) for part in text.split(",")]
    except ValueError:
        raise OxqError(f"--{name} is {text!r}. Expected one number, or one per channel with commas between.") from None


def _names(_: str, texts: list[str]) -> list[str]:
    return [name for text in texts for name in text.split(",")]


def _shapes(_: str, texts: list[str]) -> dict[str, list[int]]:
    shapes = {}
    for text in texts:
        name, _, sizes = text.rpartition("=")
        if not name or not all(size.strip().isdecimal() for size in sizes.split(",")):
            raise OxqError(f"--input-shape is {text!r}. Expected a name and sizes, such as image=1,3,48,192.")
        shapes[name] = [int(size) for size in sizes.split(",")]
    return shapes


def _pairs(name: str, texts: list[str]) -> dict[str, str]:
    if bad := [text for text in texts if not all(text.rpartition("="))]:
        raise OxqError(f"--{name.replace('_', '-')} is {bad[0]!r}. Expected {HELP[name][0]}.")
    return {key: value for key, _, value in (text.rpartition("=") for text in texts)}


def _settings(name: str, texts: list[str]) -> dict[str, Any]:
    try:
        return {key: json.loads(value.lower()) for key, value in _pairs(name, texts).items()}
    except ValueError:
        raise OxqError(f"--input-value is {texts}. Expected numbers, such as rate=16000 or size=[480,640].") from None


def _per_output(name: str, texts: list[str]) -> Any:
    """A value with no output's name holds for all the others."""
    table: dict[str, Any] = {}
    for output, _, value in (text.rpartition("=") for text in texts):
        try:
            table[output or "*"] = value if name == "task" else float(value)
        except ValueError:
            raise OxqError(
                f"--{name.replace('_', '-')} is {value!r}. Expected {HELP[name][0]}, with a number."
            ) from None
    return table["*"] if list(table) == ["*"] else table


_PARSERS: dict[str, Callable[[str, Any], Any]] = {"mean": _numbers, "std": _numbers, "input_shape": _shapes}
_PARSERS |= dict.fromkeys(("skip", "inputs", "outputs", "text_column"), _names)
_PARSERS |= dict.fromkeys(("task", "threshold", "min_sqnr", "min_agreement"), _per_output)
_PARSERS |= {"state": _pairs, "input_value": _settings}
