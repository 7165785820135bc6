"""`oxq.quantize`. The stages from calibration to a plan are in `oxq.stages`, and `oxq.search` runs them."""

from __future__ import annotations

from typing import Any

from oxq.commands.encoder_decoder import quantized_together
from oxq.commands.inputs import companion_paths, option_paths, paths_among
from oxq.commands.loading import open_model
from oxq.commands.one_model import quantized
from oxq.commands.output_folder import OutputFolder
from oxq.commands.result import BudgetError, Result
from oxq.commands.scope import command_scope
from oxq.commands.setup import prepare
from oxq.config import Config, ConfigLike, configure, stated_options
from oxq.data.forms import DataLike
from oxq.data.labels import LabelsLike
from oxq.measure.verdict import limits
from oxq.models.exports import export_in
from oxq.models.source import ModelLike
from oxq.plan_files import read_plan
from oxq.targets import TARGETS


def quantize(
    model: ModelLike,
    data: DataLike | None = None,
    *,
    eval_data: DataLike | None = None,
    labels: LabelsLike | None = None,
    config: ConfigLike | None = None,
    **options: Any,
) -> Result:
    """Quantize a model to int8, and prove the result.

    `model` is the path of an ONNX or TensorFlow model or of a Hugging Face export's folder, a Keras model, or a
    `ModelProto` or `gs.Graph`, which is left unchanged. `data` is a file or a folder of samples, an array whose first
    axis counts them, a list of texts, or any iterable of arrays or feed dicts; without it, inputs are generated.
    `eval_data` gives separate samples for the verdict, and `labels` belong to those, or else to `data`. `config` is a
    `Config` or a TOML file, and any of its fields can be a keyword.

    Raises `OxqError` for bad input, and its subclass `BudgetError` if a limit or `require_faithful` is not met.
    """
    stated = stated_options(config, options)
    settled = configure(config, options, "quantize")
    with command_scope(settled):
        export = export_in(model)
        samples = paths_among(data, eval_data, labels, settled.data, settled.eval_data, settled.labels)
        folder = OutputFolder.of(export, samples) if export else None
        if export and export.is_encoder_decoder:
            result = quantized_together(export, data, eval_data, labels, settled)
        else:
            result = _quantized(model, data, eval_data, labels, settled, stated)
        inputs = [*samples, *option_paths(settled), *paths_among(config), *companion_paths(model)]
    if folder and TARGETS[result.report.target].is_for_browsers:
        folder = folder.for_browsers()
    result = result._made_from(inputs, folder)
    _hold_to_limits(result, settled)
    return result


def _quantized(
    model: ModelLike,
    data: DataLike | None,
    eval_data: DataLike | None,
    labels: LabelsLike | None,
    config: Config,
    stated: set[str],
) -> Result:
    source = open_model(model, config, data)
    saved = read_plan(config.plan, source, config, stated) if config.plan else None
    return quantized(source, prepare(source, data, eval_data, labels, saved.config if saved else config), saved)


def _hold_to_limits(result: Result, config: Config) -> None:
    budget = result.report.budget
    verdict = result.report.verdict
    if budget and not budget.met:
        missed = "; ".join(budget.shortfalls)
        if config.plan:
            raise BudgetError(f"The plan misses its limits on these samples: {missed}. Make a new plan.", result)
        raise BudgetError(f"Only an all-float model meets the budget. At best, {missed}. Loosen the budget.", result)
    if limits.verdict_shortfalls(verdict, config):
        raise BudgetError(f"The verdict is {verdict}, and a faithful model is required. The warnings say why.", result)
