"""The cells of a text or CSV file, as people and spreadsheets write them."""

from __future__ import annotations

import csv
import re
import unicodedata
from pathlib import Path

from oxq.data.folders import PHOTO_SUFFIXES
from oxq.decoding import read_text
from oxq.errors import OxqError, cause

#: A row's line number, and its cells.
Line = tuple[int, list[str]]


NUMBER = re.compile(r"[-+]?(\d+[.,]?\d*|[.,]\d+)([eE][-+]?\d+)?")
# A spreadsheet's error, such as #DIV/0!, #NAME? or #N/A, is a cell and starts no remark.
_REMARK = re.compile(r"sep=|#(?![A-Z/0]+[!?]|N/A)")


def read_lines(path: Path) -> list[Line]:
    """Split at whichever separator most lines have."""
    texts = re.split(r"\r\n|\r|\n", unicodedata.normalize("NFC", read_text(path)))
    filled = [text.strip() for text in texts if text.strip() and not _REMARK.match(text)]
    marks = [mark for mark in "\t;,|" if 2 * sum(mark in text for text in filled) > len(filled)]
    if marks == [","] and _has_decimal_commas(filled):
        marks = [";"]
    spaced = not marks and 2 * sum(bool(re.search(r"\s[-+]?[\d.]\S*$", text)) for text in filled) > len(filled)
    lines: list[Line] = []
    remarks: list[Line] = []
    for number, text in enumerate(texts, 1):
        is_remark = _REMARK.match(text)
        text = text.removeprefix("#") if is_remark else text
        try:
            cells = (
                _at_spaces(text)
                if spaced
                else next(csv.reader([text], delimiter=(*marks, "\t")[0], skipinitialspace=True))
            )
        except csv.Error as error:
            raise OxqError(
                f"Cannot read line {number} of {path}: {cause(error)}. Give text, CSV or an .npy."
            ) from error
        if any(cells := [cell.strip() for cell in cells]):
            (remarks if is_remark else lines).append((number, cells))
    return [remark for remark in remarks if lines and _heads(remark, lines[0])] + lines


def _heads(remark: Line, first: Line) -> bool:
    """numpy's savetxt writes the headings as a remark, right above the numbers."""
    (above, names), (number, cells) = remark, first
    fits = above == number - 1 and len(names) == len(cells) > 1
    return fits and all(map(NUMBER.fullmatch, cells)) and all(name.isidentifier() for name in names)


def _has_decimal_commas(lines: list[str]) -> bool:
    """Of a single column: its heading has no comma, or a number is written as no pair of whole numbers is."""
    numbers = [line for line in lines if "," in line]
    if not all(NUMBER.fullmatch(line.replace("\N{MINUS SIGN}", "-")) for line in numbers):
        return False
    firsts = [line.partition(",")[0] for line in numbers]
    is_numbered = any(firsts == [str(start + n) for n in range(len(firsts))] for start in (0, 1))
    has_odd_digits = any(re.search(r",0\d|^-0,|^,", line) for line in numbers)
    return has_odd_digits or ("," not in lines[0] and not is_numbered)


def _at_spaces(text: str) -> list[str]:
    """A file name may have spaces of its own."""
    name = re.match(rf"(.*({'|'.join(map(re.escape, PHOTO_SUFFIXES))}))\s", text, re.IGNORECASE)
    return [name[1], *text[name.end() :].split()] if name else text.split()
