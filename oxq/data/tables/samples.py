"""Samples in a table: a CSV or TSV file, or a DataFrame."""

from __future__ import annotations

import math
import re
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from oxq.data.feeds import Inputs, describe
from oxq.data.tables.cells import Line, table_lines, usual_width
from oxq.data.tables.contents import NUMBER, is_empty, is_number, shown, whole_characters
from oxq.decoding import read_text
from oxq.errors import OxqError, did_you_mean
from oxq.graph import Array, Feed, TensorType

TABLE_SUFFIXES = (".csv", ".tsv", ".txt")
_INDEX_HEADINGS = ("", "id", "index", "row", "sample", "unnamed: 0")
#: Each one's heading and cells.
Columns = list[tuple[str, Sequence[Any]]]


def columns_of_frame(frame: Any) -> Columns:
    # pandas lets two columns have one name, and then gives both for it.
    named = frame.items() if hasattr(frame, "items") else ((name, frame[name]) for name in frame.columns)
    return [(str(name), np.asarray(cells).tolist()) for name, cells in named]


def columns_of_file(path: Path, notice: Callable[[str], None]) -> Columns:
    """The samples start at the first row that has the table's width and a number. Its heading is the row before."""
    lines = table_lines(read_text(path, notice), path, notice)
    width = usual_width([cells for _, cells in lines])
    starts = [i for i, (_, cells) in enumerate(lines) if len(cells) == width and any(map(is_number, cells))]
    if not starts:
        raise OxqError(f"Found no row of numbers in {path}. Texts are read only for a model that takes token ids.")
    start = starts[0] + _numbers_its_columns(lines[starts[0] :], path, notice)
    body = lines[start:]
    if ragged := [number for number, cells in body if len(cells) != width]:
        raise OxqError(f"Line {ragged[0]} of {path} does not have {width} cells, as the others do.")
    has_heading = start > 0 and len(lines[start - 1][1]) == width and sum(map(bool, lines[start - 1][1])) >= width / 2
    headings = lines[start - 1][1] if has_heading else [""] * width
    columns = [(heading, [cells[n] for _, cells in body]) for n, heading in enumerate(headings)]
    # A separator at the end of each line makes no column.
    return [
        (heading if has_heading else f"column {number}", cells)
        for number, (heading, cells) in enumerate(columns, 1)
        if heading or any(cells)
    ]


def _numbers_its_columns(lines: list[Line], path: Path, notice: Callable[[str], None]) -> bool:
    """Whether the first line is the heading that pandas gives to columns with no name."""
    (number, cells), *rest = lines
    names = [cell for cell in cells if cell]
    if names != [str(n) for n in range(len(names))] or not rest:
        return False
    has_fractions = any(not cell.lstrip("+-").isdecimal() for _, row in rest for cell in row if cell)
    if len(names) > 2 or not cells[0]:
        return True
    role = "the columns' numbers" if has_fractions else "a sample"
    notice(f"Line {number} of {path} was taken as {role}. To leave no doubt, give the columns names.")
    return has_fractions


def table_feed(columns: Columns, inputs: Inputs, where: str, notice: Callable[[str], None]) -> Feed:
    """Feed each input the column of its name, or else the one input all the columns."""
    wanted = {name: name.removesuffix(":0").casefold() for name in inputs}
    empty = [heading for heading, cells in columns if all(map(is_empty, cells))]
    if len(empty) == len(columns):
        raise OxqError(f"Found no samples in {where}: all its columns are empty.")
    if needed := [heading for heading in empty if heading.strip().casefold() in wanted.values()]:
        raise OxqError(f"The column {needed[0]!r} of {where} is empty, but an input takes it. Fill it in.")
    if empty:
        notice(f"These columns of {where} are empty, and were passed over: {empty}.")
    columns = [(heading, cells) for heading, cells in columns if not all(map(is_empty, cells))]
    headings = [heading.strip().casefold() for heading, _ in columns]
    if set(wanted.values()) <= set(headings):
        if unused := [
            heading for (heading, _), key in zip(columns, headings, strict=True) if key not in wanted.values()
        ]:
            notice(f"These columns of {where} feed no input, and were passed over: {unused}.")
        return {name: _shaped([columns[headings.index(key)]], inputs[name], where) for name, key in wanted.items()}
    if len(inputs) != 1:
        missing = next(name for name, key in wanted.items() if key not in headings)
        raise OxqError(f"{where} has no column for the input {missing!r}.{did_you_mean(missing, headings)}")
    ((name, kind),) = inputs.items()
    width = _width(kind)
    # An index must not stand in for a column that is empty.
    if headings[0] in _INDEX_HEADINGS and (empty or len(columns) != width):
        columns = columns[1:]
    if not columns or width not in (None, len(columns)):
        names = [heading for heading, _ in columns]
        left_over = f" Taken in order, {names[width:]} would be left over." if len(names) > (width or 0) else ""
        counted = f"{len(names)} columns" + (f" besides the empty {empty}" if empty else "")
        raise OxqError(f"{where} has {counted}, but input {name!r} is {describe(kind)}.{left_over}")
    if len(columns) < len(headings):
        notice(f"The first column of {where} was taken as an index, and passed over.")
    return {name: _shaped(columns, kind, where)}


def _width(kind: TensorType) -> int | None:
    sizes = (kind.shape or (None, None))[1:]
    fixed = [size for size in sizes if isinstance(size, int)]
    return math.prod(fixed) if len(fixed) == len(sizes) else None


def _shaped(columns: Columns, kind: TensorType, where: str) -> Array:
    is_text = kind.dtype is not None and kind.dtype.kind == "O"
    table = np.stack(
        [_strings(cells) if is_text else _numbers(heading, cells, where) for heading, cells in columns], axis=1
    )
    return (
        table.reshape(len(table), *[n for n in (kind.shape or ())[1:] if isinstance(n, int)])
        if _width(kind) == len(columns)
        else table
    )


def _strings(cells: Sequence[Any]) -> Array:
    return np.array(["" if is_empty(cell) else whole_characters(str(cell)) for cell in cells], object)


def _numbers(heading: str, cells: Sequence[Any], where: str) -> Array:
    numbers = []
    for row, cell in enumerate(cells):
        text = cell.replace("\N{MINUS SIGN}", "-") if isinstance(cell, str) else None
        if not (isinstance(cell, int | float) or (text and NUMBER.fullmatch(text))):
            raise OxqError(
                f"Column {heading!r} of {where} has {shown(cell)} in sample {row}, where a number is expected."
            )
        numbers.append(float(text.replace(",", ".")) if text else cell)
    commas = [cell for cell in cells if isinstance(cell, str) and "," in cell]
    if commas and all(re.fullmatch(r"[-+]?[1-9]\d{0,2},\d{3}", cell) for cell in commas):
        raise OxqError(f"Column {heading!r} of {where} has {commas[0]!r}, whose comma may mark decimals or thousands.")
    return np.array(numbers)
