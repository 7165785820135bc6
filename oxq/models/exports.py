"""The folder of a Hugging Face export: one model, or an encoder and its decoders, with their settings beside them."""

from __future__ import annotations

import json
import os
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from oxq.decoding import read_text
from oxq.errors import OxqError, cause

ENCODER, MERGED = "encoder_model.onnx", "decoder_model_merged.onnx"
#: An export that is not merged reads a prompt with the first, and single tokens with the second.
FOR_PROMPTS, FOR_STEPS = "decoder_model.onnx", "decoder_with_past_model.onnx"
_SINGLE = "model.onnx"
_SETTINGS = (".json", ".txt", ".model", ".spm", ".tiktoken", ".jinja")


@dataclass(frozen=True)
class Export:
    folder: Path
    #: By the names above. A hub repository has them in its `onnx` folder.
    models: dict[str, Path]

    @property
    def settings_files(self) -> list[Path]:
        """What a loader needs beside the models, such as the tokenizer."""
        folders = dict.fromkeys([self.folder, *(model.parent for model in self.models.values())])
        return [file for each in folders for file in sorted(each.iterdir()) if file.suffix in _SETTINGS]

    def token(self, key: str) -> list[int]:
        """Give the ids under a key such as `eos_token_id`."""
        for name in ("generation_config.json", "config.json"):
            if (ids := read_settings(self.folder / name).get(key)) is not None:
                return ids if isinstance(ids, list) else [ids]
        raise OxqError(f"Neither generation_config.json nor config.json in {self.folder} has a {key}. Add it there.")


def export_in(model: object) -> Export | None:
    """None if it is no folder, or a SavedModel."""
    if not isinstance(model, str | os.PathLike) or not Path(model).is_dir() or Path(model, "saved_model.pb").exists():
        return None
    folder = Path(model)
    for place in (folder, folder / "onnx"):
        parts = {name: place / name for name in (ENCODER, MERGED, FOR_PROMPTS, FOR_STEPS) if (place / name).is_file()}
        if ENCODER in parts and parts.keys() & {MERGED, FOR_PROMPTS}:
            return Export(folder, parts)
        if (place / _SINGLE).is_file():
            return Export(folder, {_SINGLE: place / _SINGLE})
    raise OxqError(
        f"{folder} is a folder with no saved_model.pb, no {_SINGLE}, and no {ENCODER} beside a decoder. "
        "Name the model's file."
    )


def read_settings(path: Path) -> dict[str, Any]:
    """Empty if there is no such file."""
    try:
        return dict(json.loads(read_text(path))) if path.is_file() else {}
    except (ValueError, TypeError) as error:
        raise OxqError(f"Cannot read the settings in {path}: {cause(error)}.") from error
