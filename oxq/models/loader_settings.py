"""Make the settings that speak of an export's model files true of the quantized ones."""

from __future__ import annotations

import copy
import json
from collections.abc import Collection
from pathlib import Path
from typing import Any

from oxq.errors import OxqError
from oxq.models.exports import GENAI_CONFIG, Export, genai_decoder, read_settings, section

_JS = "transformers.js_config"
_EXTERNAL = "use_external_data_format"
# The dtype of a file with no suffix, whose inputs and outputs are float32.
_NO_SUFFIX = "fp32"


def weights_name(model: str) -> str:
    """Name a model's external weights as optimum and transformers.js expect them."""
    return f"{model}_data"


def check_is_whole(export: Export, files: Collection[Path]) -> None:
    """Refuse an export whose settings name models that oxq would leave behind."""
    for path in (file for file in files if file.name == GENAI_CONFIG):
        model = section(read_settings(path), "model")
        named = [section(model, part).get("filename") for part in model if part != "decoder"]
        if others := [name for name in named if isinstance(name, str) and name and name not in export.models]:
            raise OxqError(
                f"{path} also names {', '.join(others)}, and oxq cannot quantize these models together. "
                "Name one model's file."
            )


def true_settings(
    name: str, settings: dict[str, Any], models: Collection[str], external: Collection[str], for_browsers: bool
) -> bytes | None:
    """Rewrite a settings file for a folder of these models, some with external weights. None if it is true already."""
    rewritten = copy.deepcopy(settings)
    if name == GENAI_CONFIG:
        _name_decoder(genai_decoder(rewritten), models)
    else:
        _describe_to_js(rewritten, external, for_browsers)
    return None if rewritten == settings else (json.dumps(rewritten, indent=2) + "\n").encode()


def _name_decoder(decoder: dict[str, Any], models: Collection[str]) -> None:
    if "filename" in decoder and len(models) == 1:
        (decoder["filename"],) = models


def _describe_to_js(config: dict[str, Any], external: Collection[str], for_browsers: bool) -> None:
    """transformers.js fetches as many files of weights as this says, and picks a model's file by its `dtype`."""
    own = section(config, _JS)
    devices = section(own, "device_config")
    for table in (own, *(section(devices, device) for device in devices)):
        table.pop(_EXTERNAL, None)
        if "dtype" in table:
            table["dtype"] = _NO_SUFFIX
    if for_browsers:
        own["dtype"] = _NO_SUFFIX  # A browser would otherwise look for `model_quantized.onnx`.
    if external:
        own[_EXTERNAL] = dict.fromkeys(external, 1)
    if own:
        config[_JS] = own
