"""Choose the column of a table that holds its texts, or the two that hold pairs."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import product
from typing import Any

from oxq.data.tables.contents import (
    CHAT_HEADINGS,
    TEXT_HEADINGS,
    heads_facts,
    heads_texts,
    is_empty,
    is_number,
    key_of,
    usual_word_count,
)
from oxq.data.texts.chats import chat_in
from oxq.errors import OxqError, did_you_mean

_ANSWERS = ("passage", "document", "doc", "context", "answer", "positive", "sentence", "text")
_PAIR_HEADINGS = (
    *((f"{word}{a}", f"{word}{b}") for word in ("sentence", "text", "question") for a, b in ("12", ("_1", "_2"))),
    ("sentence_a", "sentence_b"),
    ("text_a", "text_b"),
    ("text", "text_pair"),
    ("premise", "hypothesis"),
    ("anchor", "positive"),
    *product(("query", "question"), _ANSWERS),
    *product(("prompt",), ("response", "completion")),
)
_CELLS_LOOKED_AT = 500


@dataclass(frozen=True, eq=False)
class Column:
    #: None in a table without headings.
    heading: str | None
    #: From 1.
    place: int
    cells: Sequence[Any]

    @property
    def name(self) -> str:
        return self.heading or f"column {self.place}"

    @cached_property
    def filled(self) -> list[Any]:
        return [cell for cell in self.cells if not is_empty(cell)]

    @cached_property
    def words(self) -> float:
        """How many words its cells usually have."""
        return usual_word_count(cell if isinstance(cell, str) else "" for cell in self._some)

    @property
    def holds_strings(self) -> bool:
        return any(isinstance(cell, str) and not is_number(cell) for cell in self._some)

    @property
    def holds_chats(self) -> bool:
        return any(map(chat_in, self._some[:1]))

    @property
    def holds_facts(self) -> bool:
        """Whether it has ids, dates, addresses or labels. Labels are short, and repeat."""
        repeats = len(set(map(str, self._some))) <= 0.75 * len(self._some)
        return not self.words or heads_facts(self.heading or "") or (repeats and self.words < 3)

    @property
    def _some(self) -> list[Any]:
        return self.filled[:: len(self.filled) // _CELLS_LOOKED_AT + 1]


def text_columns(columns: Sequence[Column], asked: Sequence[str], where: str, *, takes_pairs: bool) -> list[Column]:
    """Go by the user's word, then by the headings, and then by the cells. A table of numbers gives none."""
    chosen = (
        [_named(columns, name, where) for name in asked]
        or _by_heading(columns, takes_pairs=takes_pairs)
        or _by_cells(columns, takes_pairs=takes_pairs)
    )
    if not asked and len(chosen) > 1 + takes_pairs:
        names = [column.name for column in chosen]
        raise OxqError(f"Which column of {where} holds the texts: {names}? Name it with --text-column.")
    if empty := [column.name for column in chosen if not column.filled]:
        raise OxqError(f"The column {empty[0]!r} of {where} is empty. Fill it in, or name another with --text-column.")
    return chosen


def _named(columns: Sequence[Column], name: str, where: str) -> Column:
    exact = [column for column in columns if column.name == name]
    if found := exact or [column for column in columns if key_of(column.name) == key_of(name)]:
        return found[0]
    names = [column.name for column in columns]
    raise OxqError(f"{where} has no column {name!r}.{did_you_mean(name, names) or f' It has {names}.'}")


def _by_heading(columns: Sequence[Column], *, takes_pairs: bool) -> list[Column]:
    # Numbers under such a heading are ids or scores.
    worded = [column for column in columns if column.holds_strings or column.holds_chats]
    by_key = {key_of(column.name): column for column in reversed(worded)}
    pairs = [[by_key[first], by_key[second]] for first, second in _PAIR_HEADINGS if {first, second} <= by_key.keys()]
    if takes_pairs and pairs:
        return pairs[0]
    # Beside a chat, a `prompt` only repeats its first message.
    for key in ("text", *CHAT_HEADINGS, *TEXT_HEADINGS):
        if key in by_key:
            return [by_key[key]]
    if empty := [column for column in columns if key_of(column.name) in TEXT_HEADINGS and not column.filled]:
        return empty[:1]
    likely = [column for column in worded if heads_texts(column.name) and _is_mostly_filled(column)]
    return [column for column in likely if len(likely) == 1 and not column.holds_facts]


def _by_cells(columns: Sequence[Column], *, takes_pairs: bool) -> list[Column]:
    if chats := [column for column in columns if column.holds_chats]:
        return chats[:1]
    texts = [column for column in columns if _is_mostly_filled(column) and not column.holds_facts]
    # Two bare columns are how pairs are usually written, so there a query of one word is a text too.
    if takes_pairs and len(texts) == len(columns) == 2 and columns[0].heading is None:
        return texts
    if sentences := [column for column in texts if column.words >= 2]:
        return sentences
    rest = texts or [column for column in columns if column.words and not heads_facts(column.heading or "")]
    return rest if len(rest) == 1 else []


def _is_mostly_filled(column: Column) -> bool:
    return 2 * len(column.filled) > len(column.cells)
