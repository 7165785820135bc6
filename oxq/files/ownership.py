"""Tell the files that oxq wrote from those that it must not replace."""

from __future__ import annotations

import mmap
import os
import re
from collections.abc import Iterable
from pathlib import Path

from oxq.errors import OxqError
from oxq.files.links import files_under, is_hub_blob, is_same, real

_REPORT = rb'\{.*"schema_version": \d+,\s+"warnings"'
_PLAN = rb'\{\s+"format": \d+,\s+"model_sha256"'
_PAGE = rb"<!doctype html>.*<title>oxq: "
_HEADS = re.compile(b"|".join([_REPORT, _PLAN, _PAGE]), re.DOTALL)
_HEAD_BYTES = 1024
# The keys in the metadata of a quantized model and of a plan's weights, as protobuf stores them.
_STAMPS = (b"\n\x0boxq.version\x12", b"\n\x08oxq.plan\x12")


def is_own_output(path: Path) -> bool:
    """Tell by its contents whether oxq wrote a file. External weights are known by their model."""
    model = path.with_suffix("") if path.suffix == ".data" else path
    if not (model.is_file() and model.stat().st_size and os.access(model, os.R_OK)):
        return False
    with open(model, "rb") as file, mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ) as content:
        return bool(_HEADS.match(content[:_HEAD_BYTES])) or any(content.rfind(stamp) >= 0 for stamp in _STAMPS)


def check_replaces_no_input(path: Path, inputs: Iterable[Path]) -> None:
    """Refuse a path that leads to an input, or to a file in a folder that is one, unless oxq put that file there."""
    for used in inputs:
        if is_same(path, used) or _is_users_file_in(used, path):
            raise OxqError(f"Will not write {path}: this run uses {used}. Choose another name.")
    if is_hub_blob(path):
        raise OxqError(f"Will not write {path}: it belongs to the hub's cache. Choose another name.")


def _is_users_file_in(folder: Path, path: Path) -> bool:
    if not folder.is_dir() or not path.is_file() or is_own_output(real(path)):
        return False
    return any(file.is_file() and file.samefile(path) for file in files_under(folder))
