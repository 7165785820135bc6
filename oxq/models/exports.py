"""The folder of a Hugging Face export: one model, or an encoder and its decoders, with their settings beside them."""

from __future__ import annotations

import json
import os
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from oxq.decoding import read_text
from oxq.errors import OxqError, cause
from oxq.files.links import check_link

ENCODER = "encoder_model.onnx"
MERGED = "decoder_model_merged.onnx"
#: An export that is not merged reads a prompt with the first, and single tokens with the second.
FOR_PROMPTS = "decoder_model.onnx"
FOR_STEPS = "decoder_with_past_model.onnx"
SINGLE = "model.onnx"

GENAI_CONFIG = "genai_config.json"
# Loaders look for these at the top of a repository.
_TOP_FILES = ("config.json", "modules.json", "tokenizer.json", "tokenizer_config.json", "preprocessor_config.json")


@dataclass(frozen=True)
class Export:
    folder: Path
    #: By their files' names. A hub repository has them in its `onnx` folder.
    models: dict[str, Path]

    @property
    def is_encoder_decoder(self) -> bool:
        return len(self.models) > 1


def export_in(model: object) -> Export | None:
    """Find the models in a folder, or in its `onnx` subfolder. Return None for a file, an object or a SavedModel."""
    if not isinstance(model, str | os.PathLike) or not Path(model).is_dir() or Path(model, "saved_model.pb").exists():
        return None
    folder = Path(model)
    if models := _models_in(folder):
        return Export(top_of(folder), models)
    if models := _models_in(folder / "onnx"):
        return Export(folder, models)
    raise OxqError(
        f"{folder} is a folder with no saved_model.pb, no {SINGLE}, and no {ENCODER} beside a decoder. "
        "Name the model's file."
    )


def top_of(folder: Path) -> Path:
    """Return the repository of which this is the `onnx` subfolder, or the folder itself if it needs nothing above."""
    whole = Path(os.path.abspath(folder))
    if whole.name != "onnx":
        return folder
    is_part = any(os.path.lexists(whole.parent / name) and not (whole / name).exists() for name in _TOP_FILES)
    return Path(os.path.normpath(folder / "..")) if is_part else folder


def _models_in(folder: Path) -> dict[str, Path]:
    """A dead link counts, so that reading it says what is wrong."""
    parts = [name for name in (ENCODER, MERGED, FOR_PROMPTS, FOR_STEPS) if os.path.lexists(folder / name)]
    if ENCODER in parts and {MERGED, FOR_PROMPTS} & set(parts):
        return {name: folder / name for name in parts}
    named = genai_decoder(read_settings(folder / GENAI_CONFIG)).get("filename")
    singles = [name for name in (named, SINGLE) if isinstance(name, str) and name == Path(name).name]
    return next(({name: folder / name} for name in singles if name and os.path.lexists(folder / name)), {})


def genai_decoder(settings: dict[str, Any]) -> dict[str, Any]:
    """Return the part of onnxruntime-genai's settings that describes the decoder."""
    return section(section(settings, "model"), "decoder")


def section(settings: dict[str, Any], key: str) -> dict[str, Any]:
    """Return the table under a key, or an empty one."""
    found = settings.get(key)
    return found if isinstance(found, dict) else {}


def read_settings(path: Path) -> dict[str, Any]:
    """Read a JSON table, which is empty if there is no such file."""
    settings = read_json(path, {})
    if not isinstance(settings, dict):
        raise OxqError(f"Cannot read the settings in {path}: expected a table in braces.")
    return settings


def read_json(path: Path, default: object) -> Any:
    """Read a JSON file, or give the default if there is none."""
    check_link(path)
    try:
        return json.loads(read_text(path)) if path.is_file() else default
    except ValueError as error:
        raise OxqError(f"Cannot read the settings in {path}: {cause(error)}.") from error
