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

import msgspec

from oxq.decoding import read_text
from oxq.errors import OxqError, cause
from oxq.files.folders import MANIFEST
from oxq.models.exports import GENAI_CONFIG, read_json

_SETTINGS = """
    config.json generation_config.json genai_config.json *processor_config.json *_processor.json open_clip_config.json
    modules.json config_sentence_transformers.json sentence_*_config.json router_config.json
"""
_TOKENIZERS = """
    tokenizer.* *tokenizer_config.json special_tokens_map.json added_tokens.json tokenization_*.py
    vocab.* vocabulary.* vocab-src.json vocab-tgt.json *_vocab.json merges.* dict.txt dict.??.txt dict.??_??.txt
    tekken.json normalizer.json emoji.json byte_maps.json word_shape.json word_pronunciation.json alphabet.json
    *.model *.model.v[0-9]* *.spm *.tiktoken *.tokenizer *.vocab *.merges *.bpe *.codes
    *.jinja chat_template.json
"""
# The model card is often the only place that names the licence.
_LEGAL = "readme.md licen[cs]e licen[cs]e.* copying notice notice.txt notice.md use_policy.md thirdpartynotices.txt"
# Only in capitals may more words go with it: LICENSE-MIT is a licence, and license_plates.txt is not.
_LEGAL_IN_CAPITALS = re.compile(r"([A-Z]+[-_])*(LICEN[CS]E|COPYING|NOTICE)S?([-_.][^.]+)?(\.\d+)*(\.txt|\.md)?")
# Subfolders that are like the top one.
_SUBFOLDERS = "onnx [0-9]_* *tokenizer tokenizer_[0-9] additional_chat_templates"
# Those with files of their own: the texts of licences, and the n-grams that decode a speech model's scores.
_OTHER_SUBFOLDERS = {"licen[cs]es": "*.txt *.md", "language_model": "attrs.json unigrams.txt *.arpa *.bin"}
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


class _Module(msgspec.Struct):
    path: str = ""
    type: str = ""


def loader_files(top: Path, models: Iterable[Path]) -> list[Path]:
    """List what loaders need in the folder of an export, apart from its models. Dead links are among them."""
    homes = {top, *(top / os.path.relpath(model.parent, top) for model in models)}
    modules = _modules(top)
    subfolders = [entry for home in homes for entry in _listed(home) if _is_part(entry)]
    folders = {*homes, *modules, *(folder for folder in subfolders if _matches(folder, _SUBFOLDERS))}
    files = [file for folder in folders for file in known_files(folder)]
    for name, patterns in _OTHER_SUBFOLDERS.items():
        others = [file for folder in subfolders if _matches(folder, name) for file in _files_in(folder)]
        files += [file for file in others if _matches(file, patterns) and not _matches(file, _WEIGHTS)]
    for folder, kind in modules.items():
        if folder not in homes and not kind.endswith("Transformer"):  # That one is what the ONNX model stands for.
            files += _module_files(folder)
    for file in files:  # The list grows meanwhile.
        files += [named for named in _named_by(file) if named not in files]
    return sorted(set(files))


def known_files(folder: Path) -> list[Path]:
    """List the settings, tokenizer files and licences that lie directly in a folder."""
    return [file for file in _files_in(folder) if _is_known(file)]


def _matches(path: Path, patterns: str) -> bool:
    return any(fnmatchcase(path.name.lower(), pattern) for pattern in patterns.split())


def _is_known(file: Path) -> bool:
    is_named = _matches(file, _SETTINGS + _TOKENIZERS + _LEGAL) or bool(_LEGAL_IN_CAPITALS.fullmatch(file.name))
    return is_named and not _matches(file, _WEIGHTS)


def _is_part(entry: Path) -> bool:
    """Tell a subfolder of the export from a file, and from a result that oxq wrote into it."""
    return entry.is_dir() and not (entry / MANIFEST).exists()


def _listed(folder: Path) -> list[Path]:
    try:
        return sorted(entry for entry in folder.iterdir() if not entry.name.startswith("."))
    except OSError as error:
        raise OxqError(f"Cannot read the folder {folder}: {error.strerror}.") from error


def _files_in(folder: Path) -> list[Path]:
    """List a folder's visible files, and its dead links."""
    return [entry for entry in _listed(folder) if entry.is_file() or not entry.exists()]


def _modules(top: Path) -> dict[Path, str]:
    """Give the folder and the class of each module that sentence-transformers runs, such as `1_Pooling`."""
    path = top / "modules.json"
    try:
        modules = msgspec.convert(read_json(path, []), list[_Module])
    except msgspec.ValidationError as error:
        raise OxqError(f"Cannot read the modules in {path}: {cause(error)}.") from error
    if outside := [each.path for each in modules if Path(each.path).anchor or ".." in Path(each.path).parts]:
        raise OxqError(f"{path} names the module {outside[0]}, outside the export's folder. Move it inside.")
    return {top / each.path: each.type for each in modules if (top / each.path).is_dir()}


def _module_files(folder: Path) -> Iterator[Path]:
    """Yield the files of a module that runs outside the ONNX model, such as a Dense one, and of its own modules."""
    yield from [file for name in _MODULE_WEIGHTS if os.path.lexists(file := folder / name)][:1]
    yield from (file for file in _files_in(folder) if _is_known(file) or _matches(file, "*_config.json"))
    for inner in _listed(folder):
        if inner.is_dir() and not inner.is_symlink():
            yield from _module_files(inner)


def _named_by(file: Path) -> list[Path]:
    """List the files beside this one that it names, and the Python modules that it names or imports."""
    if not file.is_file() or not _matches(file, f"{_NAMING} config.json modules.json"):
        return []
    text = read_text(file)
    names = {f"{module}.py" for module in _PYTHON_MODULE.findall(text)}
    if _matches(file, _NAMING):
        names |= {Path(quoted).name for quoted in _QUOTED.findall(text)}
    return [other for other in _files_in(file.parent) if other.name in names and not _matches(other, _WEIGHTS)]
