"""Find texts, or pairs of texts, in files, tables and lists."""

from __future__ import annotations

import csv
import io
import json
import os
import re
from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Any

from oxq.data.folders import Listing
from oxq.data.tables.cells import NUMBER
from oxq.decoding import read_text
from oxq.errors import OxqError, cause, did_you_mean

#: One text, or the two that a reranker compares.
Text = tuple[str, ...]
_USUAL_HEADINGS = ("text", "sentence", "content", "prompt")


def texts_in(
    data: Any, listing: Listing, columns: Sequence[str], notice: Callable[[str], None], *, takes_pairs: bool
) -> list[Text] | None:
    """None if the data is of another kind, such as a table of token ids."""
    if listing.texts:
        return [(text,) for file in listing.texts if (text := read_text(file).strip())]
    if isinstance(data, str | os.PathLike):
        rows = _rows_of_file(Path(data), takes_pairs=takes_pairs)
    elif hasattr(data, "columns"):
        rows = data.to_dict("records")
    else:
        rows = (
            list(data)
            if isinstance(data, list | tuple) or getattr(getattr(data, "dtype", 0), "kind", "") in ("U", "O")
            else []
        )
    cells = [cell for row in rows for cell in _cells(row)]
    if not cells or sum(isinstance(cell, str) and not _is_numbers(cell) for cell in cells) < min(
        len(rows) / 2 + 1, len(rows)
    ):
        return None
    where = os.fspath(data) if isinstance(data, str | os.PathLike) else "the samples"
    if isinstance(rows[0], Mapping):
        names = _text_columns(rows, columns, where, takes_pairs=takes_pairs)
        notice(f"The texts were taken from {names} of {where}.")
        rows = [[row.get(name) for name in names] for row in rows if isinstance(row, Mapping)]
    texts = [tuple(cell.strip() for cell in _cells(row) if isinstance(cell, str) and cell.strip()) for row in rows]
    if long := [number for number, text in enumerate(texts, 1) if len(text) > 2]:
        raise OxqError(f"Sample {long[0]} of {where} has {len(texts[long[0] - 1])} texts. Give one, or a pair.")
    return list(filter(None, texts))


def _cells(row: Any) -> list[Any]:
    if isinstance(row, Mapping):
        return list(row.values())
    return list(row) if isinstance(row, list | tuple) else [row]


def _is_numbers(text: str) -> bool:
    return all(map(NUMBER.fullmatch, filter(None, re.split(r"[\s,;|]", text))))


def _rows_of_file(path: Path, *, takes_pairs: bool) -> list[Any]:
    suffix = path.suffix.lower()
    if suffix not in (".txt", ".jsonl", ".ndjson", ".csv", ".tsv") or path.is_dir():
        return []
    text = read_text(path)
    if suffix in (".csv", ".tsv"):
        return _records(text, path)
    lines = [(number, line) for number, line in enumerate(re.split(r"\r\n|\r|\n", text), 1) if line.strip()]
    if suffix != ".txt":
        return [_json_line(line, number, path) for number, line in lines]
    are_pairs = takes_pairs and all(line.strip().count("\t") == 1 for _, line in lines)
    return [line.strip().split("\t") if are_pairs else line for _, line in lines]


def _json_line(line: str, number: int, path: Path) -> Any:
    try:
        return json.loads(line)
    except ValueError as error:
        raise OxqError(f"Line {number} of {path} is not JSON: {cause(error)}.") from error


def _records(text: str, path: Path) -> list[dict[str, str]]:
    """The separator is the one that gives the most rows one width. The first such row has the headings."""
    readings = []
    for mark in "\t;,|":
        try:
            rows = [
                row for row in csv.reader(io.StringIO(text, newline=""), delimiter=mark) if any(map(str.strip, row))
            ]
        except csv.Error as error:
            raise OxqError(f"Cannot read the table {path}: {cause(error)}.") from error
        width, count = Counter(map(len, rows)).most_common(1)[0] if rows else (0, 0)
        readings.append((count * (width > 1 and count >= 0.9 * len(rows) - 2), mark == ",", width, rows))
    is_table, _, width, rows = max(readings, key=lambda reading: reading[:2])
    if not is_table:  # In a single column, a comma needs no quotes.
        return [{",".join(rows[0]): ",".join(row)} for row in rows[1:]]
    headings, *body = rows[next(i for i, row in enumerate(rows) if len(row) == width and (row[-1] or row[1])) :]
    return [dict(zip(headings, row, strict=False)) for row in body]


def _text_columns(
    rows: Sequence[Mapping[str, Any]], asked: Sequence[str], where: str, *, takes_pairs: bool
) -> list[str]:
    known = {str(name).strip().casefold(): name for name in rows[0]}
    if missing := [name for name in asked if name.casefold() not in known]:
        raise OxqError(f"{where} has no column {missing[0]!r}.{did_you_mean(missing[0], list(map(str, rows[0])))}")
    if asked:
        return [known[name.casefold()] for name in asked]
    worded = [
        name
        for name in rows[0]
        if 2 * sum(" " in str(row.get(name, "")).strip() and isinstance(row.get(name), str) for row in rows) > len(rows)
    ]
    if len(worded) == 1 or (len(worded) == 2 and takes_pairs):
        return worded
    if usual := [known[name] for name in _USUAL_HEADINGS if name in known]:
        return usual[:1]
    raise OxqError(f"Which column of {where} holds the texts: {worded or list(rows[0])}? Name it with --text-column.")
