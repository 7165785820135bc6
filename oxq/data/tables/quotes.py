"""Parse CSV so that a stray quote costs no row."""

from __future__ import annotations

import csv
import re
from collections.abc import Iterator
from typing import NamedTuple

from oxq.data.tables.contents import word_count


class Record(NamedTuple):
    #: The numbers of its first and last lines, from 1.
    first: int
    last: int
    cells: list[str]
    has_stray_quote: bool = False


def records(lines: list[str], separator: str) -> Iterator[Record]:
    """Give the rows that are not empty, in one pass.

    `csv` lets a quote that starts a cell run on to the next quote, however many rows later. Where that gives no
    proper row, the line is split with its quotes kept as text, and the pass goes on from the next line.
    """
    read = 0

    def unread() -> Iterator[str]:
        nonlocal read
        while read < len(lines):
            read += 1
            yield lines[read - 1] + "\n"

    mark = re.escape(separator)
    cell = rf' *+(?:"(?:[^"]++|"")*+"[^\S{mark}]*+|(?!")[^{mark}]*+)'
    well_formed = re.compile(rf"{cell}(?:{mark}{cell})*+")
    while read < len(lines):
        start = read
        cells = next(csv.reader(unread(), delimiter=separator, skipinitialspace=True))
        own = lines[start:read]
        source = "\n".join(own)
        is_stray = '"' in source and (not well_formed.fullmatch(source) or _are_rows(own, separator, len(cells)))
        if is_stray:
            cells = _split_as_it_stands(own[0], separator)
            read = start + 1
        if any(cells := [cell.strip() for cell in cells]):
            yield Record(start + 1, read, cells, is_stray)


def _are_rows(lines: list[str], separator: str, width: int) -> bool:
    """Whether the lines between two quotes are each a row of that width, rather than the lines of one text."""
    if len(lines) < 2 or width < 2:
        return False
    rows = [[cell.strip() for cell in _split_as_it_stands(line, separator)] for line in lines if line.strip()]
    if any(len(row) < width for row in rows):
        return False
    # A text may well have a comma on each of its lines. But it has no id or date before each, or label after.
    if any(all(_is_figure(row[end]) for row in rows) for end in (0, -1)):
        return True
    is_punctuation = separator != "\t" and (len(rows) < 3 or f"{separator} " in " ".join(lines))
    return not is_punctuation and all(len(row) == width for row in rows)


def _is_figure(cell: str) -> bool:
    """Whether it is a number, a date or an id."""
    return bool(re.search(r"\d", cell)) and '"' not in cell and not word_count(cell)


def _split_as_it_stands(line: str, separator: str) -> list[str]:
    """Split one line, and take as quotes only those that enclose a whole cell."""
    mark = re.escape(separator)
    cells = re.finditer(rf'{mark}(?: *"((?:[^"]++|"")*+)" *(?={mark}|$)|([^{mark}]*))', separator + line)
    return [cell[2] if cell[1] is None else cell[1].replace('""', '"') for cell in cells]
