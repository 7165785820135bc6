"""Labels in a text or CSV file."""

from __future__ import annotations

import re
import unicodedata
from collections import Counter
from collections.abc import Callable, Sequence
from pathlib import Path, PurePosixPath

import numpy as np

from oxq.data.folders import PHOTO_SUFFIXES
from oxq.data.tables.cells import NUMBER, Line, read_lines
from oxq.errors import OxqError
from oxq.graph import Array

_LABEL_HEADINGS = ("label", "labels", "class_id", "class_index", "class", "target", "category", "y")
_ORDER_HEADINGS = ("index", "idx", "sample", "row")
_PLACE_HEADINGS = ("", "id", *_ORDER_HEADINGS)


def read_label_table(path: Path, count: int, photos: Sequence[Path], notice: Callable[[str], None]) -> Array:
    """Numbers with a row per sample, or one class name per sample."""
    lines = read_lines(path)
    column = _file_column(lines, photos)
    body = _by_photo(path, lines, column, photos) if column is not None else _in_order(path, lines, count)
    width = max(len(cells) for _, cells in body)
    above = [cells for number, cells in lines if number < min(body)[0] and len(cells) == width]
    headings = [[re.sub(r"\W+", "_", cell.casefold()).strip("_") for cell in cells] for cells in above]
    heading = next((row for row in headings if set(row) & set(_LABEL_HEADINGS)), headings[-1] if headings else [])
    places = [c for c, name in enumerate(heading) if name in _PLACE_HEADINGS and (name or not c)]
    if column is None and places:
        body = _by_place(path, body, max(places, key=lambda c: heading[c] in _ORDER_HEADINGS), heading, notice)
    columns = [c for c in range(width) if c != column and any(cells[c : c + 1] != [""] for _, cells in body)]
    if named := [
        heading.index(name) for name in _LABEL_HEADINGS if name in heading and (name != "y" or "x" not in heading)
    ]:
        columns = named[:1]
    else:
        columns = [c for c in columns if c not in places]
    return _values(path, [(number, [cells[c] if c < len(cells) else "" for c in columns]) for number, cells in body])


def _by_place(
    path: Path, lines: list[Line], column: int, heading: list[str], notice: Callable[[str], None]
) -> list[Line]:
    """A column that numbers the samples, from 0 or from 1, gives their order. An id or pandas' own index need not."""
    cells, name = ["".join(row[column : column + 1]) for _, row in lines], heading[column]
    places = [float(cell.replace(",", ".")) for cell in cells] if all(map(NUMBER.fullmatch, cells)) else []
    if name in _ORDER_HEADINGS and len(set(places)) < len(places):
        twice = Counter(places).most_common(1)[0][0]
        raise OxqError(f"{path} has the {name} {twice:.15g} twice. Give each sample one row.")
    if places == sorted(places):
        return lines
    if name in _ORDER_HEADINGS and sorted(places) in ([*range(len(places))], [*range(1, len(places) + 1)]):
        notice(f"The labels were put in the order of their column {name!r}.")
        return [line for _, line in sorted(zip(places, lines, strict=True))]
    notice("The labels were taken in the order of their rows. To sort them, number the samples in a column 'index'.")
    return lines


def _file_column(lines: list[Line], photos: Sequence[Path]) -> int | None:
    stems = {unicodedata.normalize("NFC", photo.stem) for photo in photos if not photo.stem.isdecimal()}
    votes = Counter(
        column
        for _, cells in lines
        for column, cell in enumerate(cells)
        if photos and len(cells) > 1 and (cell.lower().endswith(PHOTO_SUFFIXES) or cell in stems)
    )
    return votes.most_common(1)[0][0] if votes else None


def _by_photo(path: Path, lines: list[Line], column: int, photos: Sequence[Path]) -> list[Line]:
    """A row belongs to the photo whose path shares the longest ending with its own."""
    rows: dict[str, list[tuple[tuple[str, ...], Line]]] = {}
    for line in lines:
        if parts := PurePosixPath("".join(line[1][column : column + 1]).replace("\\", "/")).parts:
            rows.setdefault(parts[-1].casefold(), []).append((parts, line))
    found = []
    for photo in photos:
        own = PurePosixPath(unicodedata.normalize("NFC", photo.absolute().as_posix()))
        matches = rows.get(own.name.casefold()) or rows.get(own.stem.casefold())
        if not matches:
            raise OxqError(f"{path} has no row for the photo {photo}. Add one, or remove the photo.")
        shared = [sum(a == b for a, b in zip(parts[::-1], own.parts[::-1], strict=False)) for parts, _ in matches]
        best = [line for (_, line), length in zip(matches, shared, strict=True) if length == max(shared)]
        if any(cells != best[0][1] for _, cells in best):
            raise OxqError(f"Lines {best[0][0]} and {best[-1][0]} of {path} both name the photo {photo}. Keep one.")
        found.append(best[0])
    return found


def _in_order(path: Path, lines: list[Line], count: int) -> list[Line]:
    """Titles and headings are what lies above the samples' rows, and has no number where those do."""
    extra = len(lines) - count
    body = lines[max(extra, 0) :]
    numeric = [c for c, cell in enumerate(body[-1][1] if body else ()) if NUMBER.fullmatch(cell)]

    def is_data(cells: list[str]) -> bool:
        if numeric:
            return all(c < len(cells) and NUMBER.fullmatch(cells[c]) for c in numeric) and any(cells[: numeric[0] + 1])
        return not any(cell.casefold() in _LABEL_HEADINGS for cell in cells)

    surplus = (
        any(is_data(cells) for _, cells in (lines[:extra] if numeric else lines[extra - 1 : extra]))
        if extra > 0
        else False
    )
    if extra < 0 or surplus or not (extra or is_data(body[0][1])):
        rows = sum(is_data(cells) for _, cells in lines)
        raise OxqError(f"{path} has {rows} rows of labels for {count} samples. Give one per sample, in their order.")
    return body


def _values(path: Path, lines: list[Line]) -> Array:
    cells = [(number, cell.replace("\N{MINUS SIGN}", "-")) for number, row in lines for cell in row]
    odd = [(number, cell) for number, cell in cells if not NUMBER.fullmatch(cell)]
    if len(odd) == len(cells) == len(lines) and all(cell for _, cell in cells):
        return np.array([cell for _, cell in cells])
    if odd or not cells:
        number, cell = odd[0] if odd else (lines[0][0], "")
        raise OxqError(
            f"Line {number} of {path} has {cell!r} where a label is expected. Fill it in, or head the column of "
            "labels 'label'."
        )
    commas = [(number, cell) for number, cell in cells if "," in cell]
    if commas and all(re.fullmatch(r"[-+]?[1-9]\d{0,2},\d{3}", cell) for _, cell in commas):
        number, cell = commas[0]
        raise OxqError(
            f"Line {number} of {path} has {cell!r}, whose comma may mark decimals or thousands. Write a point or none."
        )
    return np.array([float(cell.replace(",", ".")) for _, cell in cells]).reshape(len(lines), -1)
