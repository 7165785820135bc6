"""The files of an export that its loaders read, beside the models.

A file is taken only if there is a reason to, since whatever else lies there may be private, and the result gets
published. A corpus and a vocabulary can both be a `.txt`, so the formats that samples come in are taken by name.
"""

from __future__ import annotations

import os
import re
from collections.abc import Iterable, Iterator
from fnmatch import fnmatchcase
from pathlib import Path

from oxq.decoding import read_text
from oxq.errors import OxqError
from oxq.files.folders import MANIFEST
from oxq.models.exports import GENAI_CONFIG, read_json

_SETTINGS = """
    config.json generation_config.json genai_config.json *processor_config.json *_processor.json open_clip_config.json
    modules.json config_sentence_transformers.json sentence_*_config.json router_config.json
"""
_TOKENIZERS = """
    tokenizer.json tokenizer.[0-9]*.json *tokenizer_config.json special_tokens_map.json added_tokens.json
    vocab.txt vocab.json vocab-src.json vocab-tgt.json *_vocab.json merges.txt dict.txt dict.??.txt dict.??_??.txt
    tekken.json normalizer.json emoji.json byte_maps.json word_shape.json word_pronunciation.json alphabet.json
    *.model *.model.v[0-9]* *.spm *.tiktoken *.tokenizer *.vocab *.bpe *.codes tokenizer.bin
    *.jinja chat_template.json
"""
# The model card is often the only place that names the licence.
_LEGAL = re.compile(
    r"(.*[-_])?(licen[cs]es?|copying|notices?|use_policy)([-_.].*)?|thirdpartynotices.*|readme\.md", re.IGNORECASE
)
_DATA_SUFFIXES = (".csv", ".tsv", ".json", ".jsonl", ".parquet", ".xlsx", ".npy", ".npz", ".png", ".jpg", ".wav")
_SUBFOLDERS = "onnx [0-9]*_* *tokenizer tokenizer_[0-9] additional_chat_templates"
# In these, a file of any name counts: the texts of licences, and the n-grams of a speech model's decoder.
_WHOLE_SUBFOLDERS = "licen[cs]es language_model"
# What sentence-transformers' modules keep their own weights in, the preferred one first.
_MODULE_WEIGHTS = ("model.safetensors", "pytorch_model.bin")
# Whatever names these, they are the float model again.
_WEIGHTS = """
    *.onnx* *.ort *.safetensors* *model*.bin* *.pt *.pth *.ckpt* *.h5 *.keras *.msgpack *.ot *.gguf *.tflite *.pb
"""
# These can name further files: code that comes with the model, or a vocabulary of its own.
_NAMING = f"*.py *tokenizer_config.json *processor_config.json {GENAI_CONFIG}"
_QUOTED = re.compile(r"""["']([\w./+-]+)["']""")
_PYTHON_MODULE = re.compile(r"""(?:from\s+\.|["'](?:[\w./-]+--)?)(\w+)(?:\s+import\b|\.[A-Z]\w*["'])""")


def loader_files(top: Path, models: Iterable[Path]) -> list[Path]:
    """List what loaders need in the folder of an export, apart from its models. Dead links are among them."""
    homes = {top / os.path.relpath(model.parent, top) for model in models}
    modules = _modules(top)
    subfolders = [entry for home in (top, *homes) for entry in _listed(home) if _is_part(entry)]
    folders = dict.fromkeys([top, *homes, *modules, *(each for each in subfolders if _matches(each, _SUBFOLDERS))])
    files = [file for folder in folders for file in known_files(folder)]
    files += [file for each in subfolders if _matches(each, _WHOLE_SUBFOLDERS) for file in _files_in(each)]
    files += [file for folder in modules if not {folder, folder / "onnx"} & {top, *homes} for file in _module(folder)]
    for file in files:  # The list grows meanwhile.
        files += [named for named in _named_by(file) if named not in files]
    return sorted(set(files))


def known_files(folder: Path) -> list[Path]:
    """List the settings, tokenizer files and licences that lie directly in a folder."""
    return [file for file in _files_in(folder) if _is_known(file)]


def _matches(path: Path, patterns: str) -> bool:
    return any(fnmatchcase(path.name.lower(), pattern) for pattern in patterns.split())


def _is_known(file: Path) -> bool:
    is_legal = bool(_LEGAL.fullmatch(file.name)) and file.suffix.lower() not in _DATA_SUFFIXES
    return is_legal or _matches(file, _SETTINGS + _TOKENIZERS)


def _is_part(entry: Path) -> bool:
    """Tell a subfolder of the export from a file, and from a result that oxq wrote into it."""
    return entry.is_dir() and not (entry / MANIFEST).exists()


def _listed(folder: Path) -> list[Path]:
    try:
        return sorted(entry for entry in folder.iterdir() if not entry.name.startswith("."))
    except OSError as error:
        raise OxqError(f"Cannot read the folder {folder}: {error.strerror}.") from error


def _files_in(folder: Path) -> list[Path]:
    return [entry for entry in _listed(folder) if entry.is_file() or not entry.exists()]


def _modules(top: Path) -> list[Path]:
    """List the folders of the modules that sentence-transformers runs in turn, such as `1_Pooling`."""
    entries = read_json(top / "modules.json", [])
    names = [entry.get("path") for entry in entries if isinstance(entry, dict)] if isinstance(entries, list) else []
    inside = [name for name in names if isinstance(name, str) and not Path(name).anchor and ".." not in name]
    return [top / name for name in inside if (top / name).is_dir()]


def _module(folder: Path) -> Iterator[Path]:
    """Yield the files of a module that runs outside the ONNX model, such as a Dense one, and of its own modules."""
    yield from [file for name in _MODULE_WEIGHTS if os.path.lexists(file := folder / name)][:1]
    yield from (file for file in _files_in(folder) if _is_known(file) or _matches(file, "*_config.json"))
    for inner in _listed(folder):
        if inner.is_dir() and not inner.is_symlink():
            yield from _module(inner)


def _named_by(file: Path) -> list[Path]:
    """List the files beside this one that it names, and the Python modules that it names or imports."""
    if not file.is_file() or not _matches(file, f"{_NAMING} config.json modules.json"):
        return []
    text = read_text(file)
    names = {f"{module}.py" for module in _PYTHON_MODULE.findall(text)}
    if _matches(file, _NAMING):
        names |= {Path(quoted).name for quoted in _QUOTED.findall(text)}
    return [other for other in _files_in(file.parent) if other.name in names and not _matches(other, _WEIGHTS)]
