"""What a command writes, and where."""

from __future__ import annotations

import os
from dataclasses import replace
from pathlib import Path

import oxq
from oxq.cli.flags import Request
from oxq.errors import OxqError, printable
from oxq.files import check_destination, write_atomically
from oxq.files.links import hub_repository, lies_in

_STANDARD_OUTPUT = Path("-")


def usual_output(model: Path) -> Path:
    """Name the result beside the model, or in the current folder if the model lies in the hub's cache."""
    from oxq.models.exports import export_in

    export = export_in(model)
    given = export.folder if export else model
    if given.name in ("", ".."):
        given = Path(os.path.abspath(given))
    suffix = ".int8" if export else ".int8.onnx"
    repository = hub_repository(given)
    if repository and export:
        return Path(repository.name.rpartition("--")[2] + suffix)
    name = (given.name if given.is_dir() else given.stem) + suffix
    return Path(name) if repository else given.parent / name


class Outputs:
    """A destination that cannot be written fails here, before the work rather than after it."""

    def __init__(self, models: list[Path], request: Request, **defaults: Path) -> None:
        from oxq.models.exports import export_in

        self._files = defaults | request.files
        self._prints_layers = request.config.layers
        has_parts = any(export and export.is_encoder_decoder for export in map(export_in, models))
        if has_parts and "save_plan" in self._files:
            raise OxqError(f"--save-plan is for one model, and {models[0]} has several. Leave it out.")
        _check(self._files, models, request)
        # A page needs the layers, even where the terminal is not to show them. That of several models has none.
        needs_layers = "html" in self._files and not has_parts
        #: The options to run with.
        self.config = replace(request.config, layers=True) if needs_layers else request.config

    def save(self, result: oxq.Result) -> None:
        result.save(self._files["output"])
        if plan := self._files.get("save_plan"):
            result.save_plan(plan)
        self.show(result.report, f"Wrote {self._files['output']}")

    def show(self, facts: oxq.Report | oxq.Diff | oxq.Inspection, headline: str = "") -> None:
        json = self._files.get("json")
        html = self._files.get("html")
        if html and not isinstance(facts, oxq.Inspection):
            write_atomically(html, facts.to_html().encode())
            facts = facts if self._prints_layers else replace(facts, layers=None)
        if json == _STANDARD_OUTPUT:
            print(facts.to_json(), end="")
            return
        if json:
            write_atomically(json, facts.to_json().encode())
        print(*filter(None, [printable(headline)]), facts, sep="\n")


def _check(outputs: dict[str, Path], models: list[Path], request: Request) -> None:
    """Check that each output can be written, and would replace neither an input nor another output."""
    from oxq.commands.inputs import companion_paths, option_paths, paths_among
    from oxq.commands.output_folder import OutputFolder
    from oxq.models.exports import export_in
    from oxq.models.source import files_of
    from oxq.plan_files import graph_path

    if unwritable := [name for name, path in outputs.items() if path == _STANDARD_OUTPUT and name != "json"]:
        raise OxqError(f"Only --json can go to standard output. Give --{unwritable[0].replace('_', '-')} a file name.")
    used = [path for model in models for path in (*files_of(model), *companion_paths(model))]
    used += [*option_paths(request.config), *paths_among(request.config_file)]
    files = {name: path for name, path in outputs.items() if path != _STANDARD_OUTPUT}
    if "save_plan" in files:
        files["weights"] = graph_path(files["save_plan"])
    if "output" in files and (export := export_in(models[0])):
        folder = files.pop("output")
        # Reports and plans hold traces of the samples, and the folder gets published.
        if inside := [path for path in files.values() if lies_in(path, folder)]:
            raise OxqError(f"Will not write {inside[0]}: {folder} is to hold the model alone. Choose another place.")
        OutputFolder.of(export, []).check(folder, used)
    for path in files.values():
        check_destination(path, used)
        used.append(path)
