"""Labels in a text, CSV or JSON file."""

from __future__ import annotations

import re
import unicodedata
from collections import Counter
from collections.abc import Callable, Sequence
from pathlib import Path, PurePosixPath

import numpy as np

from oxq.data.folders import PHOTO_SUFFIXES
from oxq.data.tables.cells import Line, table_lines, usual_width, with_width
from oxq.data.tables.contents import LABEL_HEADINGS, NUMBER, ORDER_HEADINGS, heads_texts, is_number, key_of, shown
from oxq.data.tables.json_rows import JSON_SUFFIXES, NESTED, NO_LINE, json_lines
from oxq.decoding import read_text
from oxq.errors import OxqError
from oxq.graph import Array

_PLACE_HEADINGS = ("", "id", *ORDER_HEADINGS)


def read_label_table(path: Path, count: int, photos: Sequence[Path], notice: Callable[[str], None]) -> Array:
    """Give numbers with a row per sample, or one class name per sample."""
    text = read_text(path, notice)
    lines = json_lines(text, path) if path.suffix.lower() in JSON_SUFFIXES else table_lines(text, path, notice)
    file_column = _file_column(lines, photos)
    body = _in_order(path, lines, count) if file_column is None else _by_photo(path, lines, file_column, photos)
    names = _headings([cells for number, cells in lines if number < min(body)[0]], body)
    heading = [key_of(name) for name in names]
    width = len(heading) or max(len(cells) for _, cells in body)
    body = with_width(body, width, path)
    places = [c for c, name in enumerate(heading) if name in _PLACE_HEADINGS and (name or not c)]
    if file_column is None and places:
        body = _by_place(path, body, max(places, key=lambda c: heading[c] in ORDER_HEADINGS), heading, notice)
    # Beside an x, a y is a coordinate.
    named = [heading.index(name) for name in LABEL_HEADINGS if name in heading and (name != "y" or "x" not in heading)]
    filled = [c for c in range(width) if any(cells[c] for _, cells in body)]
    if named and named[0] not in filled:
        raise OxqError(f"The column {names[named[0]]!r} of {path} is empty. Fill in a label for each sample.")
    texts = [c for c, name in enumerate(heading) if heads_texts(name)]
    columns = named[:1] or [c for c in filled if c not in (file_column, *places, *texts)]
    labels = _values(path, [(number, [cells[c] for c in columns]) for number, cells in body], is_named=bool(named))
    if names and len(columns) < len(filled):
        notice(f"The labels were taken from {[names[c] for c in columns]} of {path}.")
    return labels


def _headings(above: list[list[str]], body: list[Line]) -> list[str]:
    """Give the row above the labels that names their column, or else the last that is as wide as they are."""
    width = usual_width([cells for _, cells in body])
    wide = [cells for cells in above if len(cells) >= width or len(cells) > 1]
    named = [cells for cells in wide if _names_labels(cells)]
    return (named or [cells for cells in wide if len(cells) == width] or [[]])[-1]


def _names_labels(cells: list[str]) -> bool:
    return any(key_of(cell) in LABEL_HEADINGS for cell in cells) and not any(map(is_number, cells))


def _by_place(
    path: Path, lines: list[Line], column: int, heading: list[str], notice: Callable[[str], None]
) -> list[Line]:
    """A column that numbers the samples, from 0 or from 1, gives their order. An id or pandas' own index need not."""
    cells = ["".join(row[column : column + 1]) for _, row in lines]
    name = heading[column]
    places = [float(cell.replace(",", ".")) for cell in cells] if all(map(NUMBER.fullmatch, cells)) else []
    if name in ORDER_HEADINGS and len(set(places)) < len(places):
        twice = Counter(places).most_common(1)[0][0]
        raise OxqError(f"{path} has the {name} {twice:.15g} twice. Give each sample one row.")
    if places == sorted(places):
        return lines
    if name in ORDER_HEADINGS and sorted(places) in ([*range(len(places))], [*range(1, len(places) + 1)]):
        notice(f"The labels were put in the order of their column {name!r}.")
        return [line for _, line in sorted(zip(places, lines, strict=True))]
    notice("The labels were taken in the order of their rows. To sort them, number the samples in a column 'index'.")
    return lines


def _composed(name: str) -> str:
    """Spell accents in one way. macOS writes them apart from their letters."""
    return unicodedata.normalize("NFC", name)


def _file_column(lines: list[Line], photos: Sequence[Path]) -> int | None:
    stems = {_composed(photo.stem) for photo in photos if not photo.stem.isdecimal()}
    votes = Counter(
        column
        for _, cells in lines
        for column, cell in enumerate(cells)
        if photos and len(cells) > 1 and (cell.lower().endswith(PHOTO_SUFFIXES) or _composed(cell) in stems)
    )
    return votes.most_common(1)[0][0] if votes else None


def _by_photo(path: Path, lines: list[Line], column: int, photos: Sequence[Path]) -> list[Line]:
    """A row belongs to the photo whose path shares the longest ending with its own."""
    rows: dict[str, list[tuple[tuple[str, ...], Line]]] = {}
    for line in lines:
        if parts := PurePosixPath(_composed("".join(line[1][column : column + 1])).replace("\\", "/")).parts:
            rows.setdefault(parts[-1].casefold(), []).append((parts, line))
    found = []
    for photo in photos:
        own = PurePosixPath(_composed(photo.absolute().as_posix()))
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
    """Give the samples' rows. Titles and headings are what lies above them, and has no number where they do."""
    extra = len(lines) - count
    body = lines[max(extra, 0) :]
    numeric = [c for c, cell in enumerate(body[-1][1] if body else ()) if NUMBER.fullmatch(cell)]

    # Beside an n, a y is a yes.
    has_yes_and_no = any(cell.casefold() == "n" for _, cells in body for cell in cells)

    def is_heading(cells: list[str]) -> bool:
        return _names_labels([cell for cell in cells if not (has_yes_and_no and cell.casefold() == "y")])

    def is_data(cells: list[str]) -> bool:
        if numeric:
            return all(c < len(cells) and NUMBER.fullmatch(cells[c]) for c in numeric) and any(cells[: numeric[0] + 1])
        return not is_heading(cells)

    if extra > 0 and is_heading(lines[extra - 1][1]):
        return body
    if lines and lines[0][0] == NO_LINE:
        if extra != 1:
            raise _miscounted(path, len(lines) - 1, count)
        return body
    above = lines[: max(extra, 0)]
    surplus = any(is_data(cells) for _, cells in (above if numeric else above[-1:]))
    if extra < 0 or surplus or not (extra or is_data(body[0][1])) or is_heading(body[0][1]):
        raise _miscounted(path, sum(is_data(cells) for _, cells in lines), count)
    return body


def _miscounted(path: Path, rows: int, count: int) -> OxqError:
    return OxqError(f"{path} has {rows} rows of labels for {count} samples. Give one per sample, in their order.")


def _values(path: Path, lines: list[Line], *, is_named: bool) -> Array:
    cells = [(number, cell.replace("\N{MINUS SIGN}", "-")) for number, row in lines for cell in row]
    if nested := [number for number, cell in cells if cell == NESTED]:
        raise OxqError(f"Line {nested[0]} of {path} has a list in a field. Give a field 'label' with one value.")
    odd = [(number, cell) for number, cell in cells if not NUMBER.fullmatch(cell)]
    if len(odd) == len(cells) == len(lines) and all(cell for _, cell in cells):
        return np.array([_composed(cell) for _, cell in cells])
    if odd or not cells:
        blank = [(number, cell) for number, cell in odd if not cell]
        number, cell = (blank or odd or [(lines[0][0], "")])[0]
        advice = "Fill it in." if is_named else "Fill it in, or head the column of labels 'label'."
        raise OxqError(f"Line {number} of {path} has {shown(cell)} where a label is expected. {advice}")
    commas = [(number, cell) for number, cell in cells if "," in cell]
    if commas and all(re.fullmatch(r"[-+]?[1-9]\d{0,2},\d{3}", cell) for _, cell in commas):
        number, cell = commas[0]
        raise OxqError(
            f"Line {number} of {path} has {cell!r}, whose comma may mark decimals or thousands. Write a point or none."
        )
    return np.array([float(cell.replace(",", ".")) for _, cell in cells]).reshape(len(lines), -1)
