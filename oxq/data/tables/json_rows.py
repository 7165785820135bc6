"""The rows of a JSON or JSON Lines file."""

from __future__ import annotations

import json
import re
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

from oxq.data.tables.cells import Line, split_lines
from oxq.errors import OxqError

JSON_SUFFIXES = (".jsonl", ".ndjson", ".json")
# Files that were joined keep their byte-order marks, and lines that were cut from a list keep their commas.
_BETWEEN_VALUES = re.compile(r"[\s,\ufeff]*")
#: The line number of the headings, which the file does not have as a line.
NO_LINE = 0
#: The cell for a value that is a list or an object.
NESTED = "[...]"


def json_rows(text: str, path: Path) -> list[Any]:
    """Give each value of the file, or the items of a file that is one list."""
    return [row for _, row in _numbered_rows(text, path)]


def json_lines(text: str, path: Path) -> list[Line]:
    """Give the rows as a table's cells. The names of objects' fields are its headings."""
    rows = _numbered_rows(text, path)
    if not rows or not all(isinstance(row, Mapping) for _, row in rows):
        return [(number, [*map(_cell, row if isinstance(row, list) else [row])]) for number, row in rows]
    fields = [(number, flattened(row)) for number, row in rows]
    names = list(dict.fromkeys(name for _, row in fields for name in row))
    return [(NO_LINE, names), *((number, [_cell(row.get(name)) for name in names]) for number, row in fields)]


def flattened(row: Mapping[Any, Any]) -> dict[str, Any]:
    """Give the fields of objects within a row names such as `translation.en`."""
    fields: dict[str, Any] = {}
    for name, value in row.items():
        if isinstance(value, Mapping):
            fields |= {f"{name}.{inner}": part for inner, part in flattened(value).items()}
        else:
            fields[str(name)] = value
    return fields


def _cell(value: Any) -> str:
    if isinstance(value, list | Mapping):
        return NESTED
    if isinstance(value, bool):
        return str(int(value))
    return "" if value is None else str(value).strip()


def _numbered_rows(text: str, path: Path) -> list[tuple[int, Any]]:
    values = list(_values(text, path))
    if len(values) != 1 or not isinstance(items := values[0][1], list):
        return values
    is_one_pair = path.suffix.lower() != ".json" and [type(item) for item in items] == [str, str]
    return values if is_one_pair else list(enumerate(items, 1))


def _values(text: str, path: Path) -> Iterator[tuple[int, Any]]:
    """Give each value with the number of the line on which it starts."""
    text = "\n".join(split_lines(text))
    decoder = json.JSONDecoder(strict=False)  # People type tabs into strings.
    line = 1
    start = end = 0
    while (gap := _BETWEEN_VALUES.match(text, end)) and gap.end() < len(text):
        line += text.count("\n", start, gap.end())
        start = gap.end()
        try:
            value, end = decoder.raw_decode(text, start)
        except (ValueError, RecursionError) as error:
            raise OxqError(f"What starts on line {line} of {path} is not JSON: {error}. Mend or remove it.") from error
        yield line, value
