"""What a command writes, and where."""

from __future__ import annotations

from dataclasses import replace
from pathlib import Path

import oxq
from oxq.cli.flags import Request
from oxq.errors import OxqError, printable
from oxq.files import check_destination, check_folder, write_atomically


def usual_output(model: Path) -> Path:
    from oxq.models.exports import export_in

    stem = model.absolute().name if model.is_dir() else model.stem
    return model.parent / (f"{stem}.int8" if export_in(model) else f"{stem}.int8.onnx")


class Outputs:
    """A destination that cannot be written fails here, before the work rather than after it."""

    def __init__(self, models: list[Path], request: Request, **defaults: Path) -> None:
        from oxq.models.exports import export_in
        from oxq.models.source import files_of
        from oxq.plan.files import graph_path, plan_files

        config, files = request.config, defaults | request.files
        self._files, self._prints_layers = files, config.layers
        #: The options to run with. A page needs the layers, even where the terminal is not to show them.
        self.config = replace(config, layers=True) if "html" in files else config
        if unwritable := [name for name, path in files.items() if str(path) == "-" and name != "json"]:
            raise OxqError(
                f"Only --json can go to standard output. Give --{unwritable[0].replace('_', '-')} a file name."
            )
        read = [config.data, config.eval_data, config.labels, config.plan, *config.plugin, request.config_file]
        used = [*(file for model in models for file in files_of(model)), *(Path(path) for path in read if path)]
        used += plan_files(config.plan) if config.plan else []
        checked = dict(files)
        if "output" in defaults and (export := export_in(models[0])):
            check_folder(checked.pop("output"), export.folder)
            if len(export.models) > 1:
                if "save_plan" in files:
                    raise OxqError(f"--save-plan is for one model, and {export.folder} has several. Leave it out.")
                self.config = config  # Its page is the summary alone.
        for path in (*checked.values(), *([graph_path(files["save_plan"])] if "save_plan" in files else [])):
            if str(path) != "-":
                check_destination(path, used)
                used.append(path)

    def save(self, result: oxq.Result) -> None:
        result.save(self._files["output"])
        if plan := self._files.get("save_plan"):
            result.save_plan(plan)
        self.show(result.report, f"Wrote {self._files['output']}")

    def show(self, facts: oxq.Report | oxq.Diff | oxq.Inspection, headline: str = "") -> None:
        json, html = self._files.get("json"), self._files.get("html")
        if html and not isinstance(facts, oxq.Inspection):
            write_atomically(html, facts.to_html().encode())
            facts = facts if self._prints_layers else replace(facts, layers=None)
        if str(json) == "-":
            print(facts.to_json(), end="")
            return
        if json:
            write_atomically(json, facts.to_json().encode())
        print(*filter(None, [printable(headline)]), facts, sep="\n")
