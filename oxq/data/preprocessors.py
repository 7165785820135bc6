"""The tokenizer or the preprocessor that a Hugging Face export leaves beside its model."""

from __future__ import annotations

import os
from collections.abc import Sequence
from importlib import import_module
from pathlib import Path
from typing import Any

from oxq.errors import OxqError, cause

TOKENIZER_FILES = ("tokenizer.json", "tokenizer_config.json")
PREPROCESSOR_FILES = ("preprocessor_config.json", "processor_config.json")


def from_extra(module: str, purpose: str) -> Any:
    # Without it, transformers says on import that it found no torch.
    os.environ.setdefault("TRANSFORMERS_NO_ADVISORY_WARNINGS", "1")
    try:
        return import_module(module)
    except ImportError as error:
        raise OxqError(
            f'{purpose} takes the language extra. In a clone of oxq, run: pip install ".[language]"'
        ) from error


def folder_with(model_files: Sequence[Path], names: Sequence[str]) -> Path | None:
    """Look beside the model, and above it if it lies in a repository's `onnx` folder."""
    folders = [file.parent for file in model_files[:1]]
    folders += [folder.parent for folder in folders if folder.name == "onnx"]
    return next((folder for folder in folders if any((folder / name).is_file() for name in names)), None)


def pretrained(kind: str, place: str | os.PathLike[str], purpose: str) -> Any:
    """Load with one of transformers' Auto classes. Code that comes with the files is never run."""
    loader = getattr(from_extra("transformers", purpose), kind)
    try:
        return loader.from_pretrained(place, trust_remote_code=False)
    except Exception as error:  # The hub's, the tokenizers' and transformers' own share no narrower base.
        raise OxqError(
            f"{purpose} takes the model's files, but {os.fspath(place)} cannot be loaded: {cause(error)}"
        ) from error
