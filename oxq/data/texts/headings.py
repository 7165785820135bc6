"""Find where a table's texts start, below any titles and headings."""

from __future__ import annotations

from collections.abc import Sequence

from oxq.data.tables.cells import TOP, usual_width
from oxq.data.tables.contents import heads_texts, is_heading_row, is_number, key_of, usual_word_count, word_count

_ROWS_LOOKED_AT = 200
# In a single column, nothing else tells a title from a text.
_MOST_TITLES = 3


def top_of(rows: list[list[str]], asked: Sequence[str]) -> tuple[int, list[str]]:
    """Give the place of the first row of texts, and the headings above it, if there are any."""
    rows = rows[:_ROWS_LOOKED_AT]
    filled = [[cell for cell in row if cell] for row in rows]
    if usual_width(filled) > 1:
        # A title fills one cell, even where a spreadsheet has padded it with separators.
        places = [place for place, cells in enumerate(filled) if len(cells) > 1]
        first = next((place for place in places if len(rows[place]) >= usual_width(rows)), places[0])
        # A row of groups may lie above the headings.
        candidates = [n for n in places if n <= first or (n == first + 1 and any(map(heads_texts, rows[n])))]
    else:
        first = 0
        candidates = [n for n, row in enumerate(rows[: _MOST_TITLES + 1]) if not n or any(map(heads_texts, row))]
    wanted = [place for place, row in enumerate(rows[:TOP]) if has_asked(row, asked)]
    # A title such as "Reviews" could be a heading too, so the last is taken.
    if named := wanted or [place for place in candidates if is_heading_row(rows[place])]:
        return named[-1] + 1, rows[named[-1]]
    if rows and _stands_out(rows[first], rows[first + 1 :]):
        return first + 1, rows[first]
    return first, []


def has_asked(cells: list[str], asked: Sequence[str]) -> bool:
    """Whether a row has the heading that the user named."""
    return bool(asked) and key_of(asked[0]) in map(key_of, cells)


def _stands_out(row: list[str], below: list[list[str]]) -> bool:
    """Whether a row has only short names, and one of them lies above what is no name."""
    names = [cell for cell in row if cell]
    if names == [str(number) for number in range(len(names))]:  # pandas numbers the columns that have no name.
        return True
    if any(is_number(name) or word_count(name) > 3 for name in names):
        return False
    columns = ([cells[place] for cells in below if any(cells[place : place + 1])] for place in range(len(row)))
    return any(name and _heads(name, column) for name, column in zip(row, columns, strict=True))


def _heads(name: str, column: list[str]) -> bool:
    """Whether a name is a word above numbers or dates, or is much shorter than the texts below it."""
    words = usual_word_count(column)
    if not words:
        return bool(column and word_count(name))
    return name[-1].isalnum() and words >= 2 * max(word_count(name), 1) + name.count(" ")
