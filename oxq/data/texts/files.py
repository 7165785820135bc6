"""Read a file of texts as lines, as JSON's rows or as a table's columns."""

from __future__ import annotations

import re
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

from oxq.data.tables.cells import Line, split_lines, table_lines, usual_width, with_width
from oxq.data.tables.contents import heads_texts, is_heading_row, is_number
from oxq.data.tables.json_rows import JSON_SUFFIXES, json_rows
from oxq.data.texts.columns import Column
from oxq.data.texts.headings import has_asked, top_of
from oxq.decoding import read_text

TEXT_SUFFIXES = (".txt", ".csv", ".tsv", *JSON_SUFFIXES)
_LINES_LOOKED_AT = 200
_PARTS_LOOKED_AT = 1000


def read_documents(files: Sequence[Path], notice: Callable[[str], None]) -> list[str]:
    """Read each file as one text. Thousands may share an encoding, so only the first that is not UTF-8 is named."""
    notices: list[str] = []
    texts = ["\n".join(split_lines(read_text(file, notices.append))) for file in files]
    for first in notices[:1]:
        notice(first + (f" {len(notices) - 1} more files are not UTF-8 either." if notices[1:] else ""))
    return texts


def read_rows(path: Path, asked: Sequence[str], notice: Callable[[str], None]) -> list[Any] | list[Column] | None:
    """Give the file's rows, or its columns if it is a table. None if it is rows of numbers."""
    text = read_text(path, notice)
    if path.suffix.lower() in JSON_SUFFIXES:
        return json_rows(text, path)
    lines = [(number, line) for number, line in enumerate(split_lines(text), 1) if line.strip()]
    names_texts = bool(lines) and _names_texts(lines[0][1], asked)
    if not names_texts and _are_token_ids([line for _, line in lines[:_LINES_LOOKED_AT]]):
        return None
    if path.suffix.lower() != ".txt" or names_texts:
        return _columns(table_lines(text, path, notice, of_texts=True), path, asked, notice)
    # A quote in a plain text file is part of its text.
    split = [(number, [cell.strip() for cell in line.strip().split("\t")]) for number, line in lines]
    width = usual_width([cells for _, cells in split])
    if width > 1 and all(len(cells) <= width for _, cells in split):
        return _columns(split, path, asked, notice)
    return [line for _, line in lines]


def _parts(line: str, marks: str) -> list[str]:
    """Split the start of a line at any of the marks, before it is known which of them separates cells."""
    parts = re.split(f"[{marks}]", line, maxsplit=_PARTS_LOOKED_AT)[:_PARTS_LOOKED_AT]
    return list(filter(None, (part.strip(' "') for part in parts)))


def _are_token_ids(lines: list[str]) -> bool:
    """Whether most lines are only numbers, and are not the ids and labels beside a column that is empty."""
    numbers = [line for line in lines if _is_numbers(line)]
    if not numbers or 2 * len(numbers) < len(lines):
        return False
    headings = _parts(lines[0], r"\t,;|")
    return not is_heading_row(headings) or any(len(_parts(line, r"\s,;|")) >= len(headings) for line in numbers)


def _is_numbers(line: str) -> bool:
    parts = _parts(line, r"\s,;|")
    return bool(parts) and all(map(is_number, parts))


def _names_texts(line: str, asked: Sequence[str]) -> bool:
    """Whether a line is the headings of a table of texts."""
    cells = _parts(line, r"\t,;|")
    return has_asked(cells, asked) or (is_heading_row(cells) and any(map(heads_texts, cells)) and ", " not in line)


def _columns(lines: list[Line], path: Path, asked: Sequence[str], notice: Callable[[str], None]) -> list[Column]:
    rows = [cells for _, cells in lines]
    start, headings = top_of(rows, asked)
    width = len(headings) if headings else usual_width(rows)
    if short := [number for number, cells in lines[start:] if len(cells) < width and any(headings[len(cells) :])]:
        notice(f"Line {short[0]} of {path} has fewer cells than the headings. Its last cells were taken as empty.")
    if start > bool(headings):
        notice(f"What lies above line {lines[start - bool(headings)][0]} of {path} was passed over as a title.")
    # Tables that were joined repeat their headings.
    body = [cells for _, cells in with_width(lines[start:], width, path) if cells != headings]
    columns = [Column(headings[n] if headings else None, n + 1, [cells[n] for cells in body]) for n in range(width)]
    return [column for column in columns if column.heading or column.filled]
