"""Find texts, pairs of texts or chats in files, tables and lists."""

from __future__ import annotations

import os
from collections.abc import Callable, Mapping, Sequence
from itertools import islice
from pathlib import Path
from typing import Any

import numpy as np

from oxq.data.folders import Listing
from oxq.data.tables.contents import TEXT_HEADINGS, is_empty, key_of
from oxq.data.tables.json_rows import flattened
from oxq.data.tables.samples import columns_of_frame
from oxq.data.texts.chats import Chat, chat_in
from oxq.data.texts.columns import Column, text_columns
from oxq.data.texts.files import TEXT_SUFFIXES, read_documents, read_rows
from oxq.errors import OxqError

#: One text, the two that a reranker compares, or a chat.
Text = tuple[str, ...] | Chat


def texts_in(
    data: Any, listing: Listing, asked: Sequence[str], notice: Callable[[str], None], *, takes_pairs: bool
) -> list[Text] | None:
    """Give the texts in the data, or None if it is of another kind, such as a table of token ids."""
    where = os.fspath(data) if isinstance(data, str | os.PathLike) else "the samples"
    rows: Sequence[Any] | None
    if listing.texts:
        rows = read_documents(listing.texts, notice)
    elif isinstance(data, str | os.PathLike):
        is_text_file = Path(data).suffix.lower() in TEXT_SUFFIXES and not Path(data).is_dir()
        rows = read_rows(Path(data), asked, notice) if is_text_file else None
    else:
        rows = _rows_in_memory(data)
    if rows is None:
        return None
    if columns := _columns_of(rows):
        chosen = text_columns(columns, asked, where, takes_pairs=takes_pairs)
        rows = _rows_of(chosen, columns, where, notice)
    texts = [_text(row, number, where) for number, row in enumerate(rows, 1)]
    if not any(texts):
        raise OxqError(f"Found no texts in {where}. Give at least one.")
    if empty := texts.count(()):
        notice(f"In {where}, {empty} of the {len(texts)} rows have no text, and were passed over.")
    return [text for text in texts if text]


def _rows_in_memory(data: Any) -> Sequence[Any] | None:
    """Give a list's rows or a table's columns, if there are strings among them."""
    if hasattr(data, "columns") or isinstance(data, Mapping):
        named = columns_of_frame(data) if hasattr(data, "columns") else list(data.items())
        is_headed = hasattr(data, "columns") and any(key_of(name) in TEXT_HEADINGS for name, _ in named)
        if not is_headed and not any(_listed(cells) and _has_texts(cells) for _, cells in named):
            return None
        return [Column(str(name), place, _listed(cells) or ()) for place, (name, cells) in enumerate(named, 1)]
    rows = _listed(data)
    return rows if rows and _has_texts(rows) else None


def _listed(values: Any) -> Sequence[Any] | None:
    """Give a list, or an array or Series that may hold strings, as a list."""
    if isinstance(values, list | tuple):
        return values
    may_hold_strings = getattr(getattr(values, "dtype", None), "kind", None) in ("U", "O", "T")
    return list(np.atleast_1d(values).tolist()) if may_hold_strings else None


def _has_texts(values: Any) -> bool:
    """Whether it is a string, or has one among its first values."""
    if isinstance(values, Mapping):
        return any(map(_has_texts, values.values()))
    if (items := _listed(values)) is None:
        return isinstance(values, str)
    return any(map(_has_texts, islice((item for item in items if not is_empty(item)), 2)))


def _columns_of(rows: Sequence[Any]) -> list[Column]:
    """Give the columns of a table, or of rows that are dicts. Other rows have none."""
    if rows and isinstance(rows[0], Column):
        return list(rows)
    if not rows or not all(isinstance(row, Mapping) or is_empty(row) for row in rows):
        return []
    fields = [flattened(row) if isinstance(row, Mapping) else {} for row in rows]
    names = dict.fromkeys(name for row in fields for name in row)
    return [Column(name, place, [row.get(name) for row in fields]) for place, name in enumerate(names, 1)]


def _rows_of(chosen: list[Column], columns: list[Column], where: str, notice: Callable[[str], None]) -> list[Any]:
    """Give the rows of the chosen columns, and say which those are."""
    if not chosen:
        known = [column.name for column in columns]
        raise OxqError(f"Found no column of texts in {where}, which has {known}. If one is, give it as --text-column.")
    names = " and ".join(repr(column.name) for column in chosen)
    taken = f"The pairs of texts are the columns {names}" if chosen[1:] else f"The texts are the column {names}"
    others = " --text-column names others." if len(columns) > len(chosen) else ""
    notice(f"{taken} of {where}.{others}")
    return list(zip(*(map(_as_text, column.cells) for column in chosen), strict=False))


def _as_text(cell: Any) -> Any:
    """A number among texts is a text, which a parser has converted."""
    return str(cell) if isinstance(cell, int | float) and not is_empty(cell) else cell


def _text(row: Any, number: int, where: str) -> Text:
    """Give a row's chat, or else its strings. Numbers beside them are labels."""
    cells = _listed(row) or [row]
    if chat := chat_in(row) or chat_in(cells[0]):
        return chat
    if odd := [cell for cell in cells if not (isinstance(cell, str | int | float | np.number) or is_empty(cell))]:
        raise OxqError(f"Sample {number} of {where} has a {type(odd[0]).__name__} where a text is expected.")
    text = tuple(cell.strip() for cell in cells if isinstance(cell, str) and not is_empty(cell))
    if len(text) > 2:
        raise OxqError(f"Sample {number} of {where} has {len(text)} texts. Give one, or a pair.")
    return text
