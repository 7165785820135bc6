"""Split a text or CSV file into cells, as people and spreadsheets write them. Every table is read here."""

from __future__ import annotations

import csv
import re
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from itertools import islice
from pathlib import Path

from oxq.data.folders import PHOTO_SUFFIXES
from oxq.data.tables.contents import heads_texts, is_heading_row, is_number, usual_word_count
from oxq.data.tables.quotes import Record, records
from oxq.errors import OxqError

#: A row's line number, and its cells.
Line = tuple[int, list[str]]

#: Titles and headings lie within this many rows of the top.
TOP = 10
# Of two that fit as well, the first is taken: a table with semicolons may have decimal commas.
_SEPARATORS = "\t;,|"
# No text has it, so it separates the cells of a table with one column.
_NO_SEPARATOR = "\x1f"
_ROWS_LOOKED_AT = 200
_DECLARED = re.compile(r'"?sep=(.)')
# A spreadsheet's error, such as #DIV/0!, #NAME? or #N/A, is a cell and starts no remark.
_REMARK = re.compile(r"#(?![A-Z/0]+[!?]|N/A)")
_PHOTO_NAME = re.compile(rf"(.*({'|'.join(map(re.escape, PHOTO_SUFFIXES))}))\s", re.IGNORECASE)


def refuse_spreadsheet(path: Path) -> None:
    """Refuse a table that is not saved as text."""
    if path.suffix.lower() in (".xlsx", ".xls", ".ods", ".numbers", ".parquet"):
        raise OxqError(f"Cannot read {path}: oxq reads no {path.suffix} files. Save it as CSV.")


def split_lines(text: str) -> list[str]:
    """Split only where an editor would: `str.splitlines` also splits at characters that texts may hold."""
    return re.split(r"\r\n|\r|\n", text)


def table_lines(text: str, path: Path, notice: Callable[[str], None], *, of_texts: bool = False) -> list[Line]:
    """Give the rows that are neither empty nor remarks. Among texts, spaces and punctuation separate nothing."""
    lines = split_lines(text)
    with _cells_of_any_length(len(text)):
        if declared := _DECLARED.match(lines[0]):
            separator = declared[1]
            lines[0] = ""
        else:
            separator = _separator(lines, of_texts=of_texts)
        found = list(records(lines, separator))
    if separator == _NO_SEPARATOR and not of_texts and _are_spaced(found):
        found = [record._replace(cells=_at_spaces(record.cells[0])) for record in found]
    found = _without_remarks(found, lines)
    if stray := [record.first for record in found if record.has_stray_quote]:
        notice(f"Line {stray[0]} of {path} has a quote that encloses no cell. Such quotes were kept as text.")
    if long := [record for record in found if record.last > record.first]:
        longest = max(long, key=lambda record: record.last - record.first)
        notice(f"Lines {longest.first} to {longest.last} of {path} were read as one row, since quotes enclose them.")
    return [(record.first, record.cells) for record in found]


def usual_width(rows: Sequence[Sequence[str]]) -> int:
    """Give the number of cells that most rows have. Of two as usual it is the larger, since titles are short."""
    counts = Counter(map(len, rows))
    return max(counts, key=lambda width: (counts[width], width), default=0)


def with_width(lines: list[Line], width: int, path: Path) -> list[Line]:
    """Fill up the rows that leave out their last cells, and refuse any that has too many."""
    if wide := [number for number, cells in lines if any(cells[width:])]:
        raise OxqError(
            f"Line {wide[0]} of {path} has more than the table's {width} cells. "
            "Put quotes around a cell that holds the separator, and double any quote inside it."
        )
    return [(number, cells[:width] + [""] * (width - len(cells))) for number, cells in lines]


@contextmanager
def _cells_of_any_length(longest: int) -> Iterator[None]:
    """Lift the limit of `csv`, which the whole program shares, for a while. It is a 32-bit number on Windows."""
    before = csv.field_size_limit(min(max(longest + 1, csv.field_size_limit()), 2**31 - 1))
    try:
        yield
    finally:
        csv.field_size_limit(before)


def _separator(lines: list[str], *, of_texts: bool) -> str:
    """Choose the mark that gives a row of usual headings, or else the one that gives the most rows one width."""
    readings = {mark: _first_rows(lines, mark) for mark in (*_SEPARATORS, _NO_SEPARATOR)}
    whole = [cells[0] for cells in readings.pop(_NO_SEPARATOR)]
    headed = [mark for mark, rows in readings.items() if _is_headed(rows)]
    usual = [mark for mark, rows in readings.items() if 2 * sum(len(row) > 1 for row in rows) > len(rows)]
    if of_texts:
        usual = [mark for mark in usual if mark in headed or not _is_punctuation(mark, whole, readings[mark])]
    if usual == [","] and not headed and _has_decimal_commas(whole):
        return _NO_SEPARATOR

    def evenness(mark: str) -> float:
        rows = [row for row in readings[mark] if len(row) > 1]
        return list(map(len, rows)).count(usual_width(rows)) / len(readings[mark])

    return max(headed or usual, key=evenness, default=_NO_SEPARATOR)


def _is_headed(rows: list[list[str]]) -> bool:
    """Whether a row at the top has several usual headings, and most of the rows below are split too."""
    place = next((place for place, row in enumerate(rows[:TOP]) if len(row) > 1 and is_heading_row(row)), None)
    if place is None:
        return False
    # A text may look like headings, but titles are never as wide as the table.
    is_first = not any(len(row) >= len(rows[place]) and all(row) for row in rows[:place])
    below = rows[place + 1 :]
    return is_first and 2 * sum(len(row) > 1 for row in below) >= len(below) and (bool(below) or not place)


def _first_rows(lines: list[str], mark: str) -> list[list[str]]:
    rows = (record.cells for record in records(lines, mark) if not _REMARK.match(lines[record.first - 1]))
    return list(islice(rows, _ROWS_LOOKED_AT))


def _is_punctuation(mark: str, whole: list[str], rows: list[list[str]]) -> bool:
    """Whether the mark lies inside the texts of a single column, where people leave out the quotes."""
    if mark == "\t":
        return False
    if any(len(row) == 1 and heads_texts(row[0]) for row in rows[:TOP]) and usual_word_count(whole):
        return True
    spaced = sum(line.count(f"{mark} ") for line in whole)
    ends = ([row[end] for row in rows] for end in (0, -1))
    return spaced > 0.9 * sum(line.count(mark) for line in whole) and all(map(usual_word_count, ends))


def _has_decimal_commas(lines: list[str]) -> bool:
    """Whether they are one column: its heading has no comma, or a number is written as no two whole numbers are."""
    numbers = [line for line in lines if "," in line]
    if not all(map(is_number, numbers)):
        return False
    firsts = [line.partition(",")[0] for line in numbers]
    is_numbered = any(firsts == [str(start + n) for n in range(len(firsts))] for start in (0, 1))
    has_odd_digits = any(re.search(r",0\d|^-0,|^,", line) for line in numbers)
    return has_odd_digits or ("," not in lines[0] and not is_numbered)


def _are_spaced(found: list[Record]) -> bool:
    """Whether most lines end in a space and a number."""
    lines = [record.cells[0] for record in found if not _REMARK.match(record.cells[0])]
    return 2 * sum(bool(re.search(r"\s[-+]?[\d.]\S*$", line)) for line in lines) > len(lines)


def _at_spaces(line: str) -> list[str]:
    """Split a line at its spaces, except for those of a photo's name."""
    name = _PHOTO_NAME.match(line)
    return [name[1], *line[name.end() :].split()] if name else line.split()


def _without_remarks(found: list[Record], lines: list[str]) -> list[Record]:
    """Drop the rows that start with a #, unless they are texts that start with a hashtag, or headings."""
    plain = [record for record in found if not _REMARK.match(lines[record.first - 1])]
    some = [record.cells for record in plain[:_ROWS_LOOKED_AT]]
    width = usual_width(some)
    starts_with_texts = not plain or usual_word_count(cells[0] for cells in some[1:] or some) >= 2

    def kept(record: Record) -> Record | None:
        line = lines[record.first - 1]
        if not _REMARK.match(line):
            return record
        is_on_top = bool(plain) and record.first < plain[0].first
        if is_on_top and (headings := _as_headings(record, plain[0])):
            return headings
        is_text = starts_with_texts and len(record.cells) >= width and not (is_on_top and line.startswith("# "))
        return record if is_text else None

    return [record for record in map(kept, found) if record]


def _as_headings(remark: Record, first: Record) -> Record | None:
    """Give the headings that a remark holds, if any. numpy's savetxt writes them so, right above the numbers."""
    names = [remark.cells[0].lstrip("# "), *remark.cells[1:]]
    if remark.last != first.first - 1:
        return None
    if len(names) == len(first.cells) > 1 and is_heading_row(names) and not is_heading_row(first.cells):
        return remark._replace(cells=names)
    names = [name for name in names if name]
    fits = len(names) == len(first.cells) > 1 and all(map(is_number, first.cells))
    return remark._replace(cells=names) if fits and all(name.isidentifier() for name in names) else None
