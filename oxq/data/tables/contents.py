"""Tell what a cell holds: a number, a heading or words."""

from __future__ import annotations

import math
import re
from collections.abc import Iterable
from statistics import median

NUMBER = re.compile(r"[-+]?(\d++[.,]?\d*+|[.,]\d+)([eE][-+]?\d+)?")

# Headings, as `key_of` spells them. In each group, the first that a table has is taken.
LABEL_HEADINGS = ("label", "labels", "class_id", "class_index", "class", "target", "category", "y")
ORDER_HEADINGS = ("index", "idx", "sample", "row")
TEXT_HEADINGS = ("text", "sentence", "content", "prompt", "texte", "texto", "текст", "文本", "テキスト", "ข้อความ")
CHAT_HEADINGS = ("messages", "conversations", "conversation", "chat")
#: These head texts in some tables, and remarks or flags in others.
_LIKELY_TEXT = re.compile(r"(review|comment|tweet|body|message|utterance|document|sentence)s?|texts|.+_text|内容|本文")
#: The last word of a heading that says something about a text.
_ABOUT_A_TEXT = re.compile(
    r"(.*_)?(id|url|link|path|file|filename|date|time|timestamp|at|user|username|author|name|label|class|category"
    r"|topic|tags?|sentiment|intent|rating|score|lang|language|location|address)"
)

_ADDRESS = re.compile(r"\w+://\S+|www\.\S+|\S+@\S+\.\w+|[!-~]*[/\\][!-~]*\.\w{2,4}\b")
_DATE_OR_TIME = re.compile(r"\b\d{1,2}:\d\d|(?<!\d)(19|20)\d\d(?!\d)")
# These scripts have no spaces. A word has about two signs in the first group, and four in the second.
_CHINESE_OR_JAPANESE = re.compile("[\u3040-\u30ff\u3400-\u9fff\uff66-\uff9f]")
_THAI_AND_ITS_NEIGHBOURS = re.compile("[\u0e00-\u0fff\u1000-\u109f\u1780-\u17ff]")
# It starts with a letter, and has no number inside as an id does.
_WORD = re.compile(r"[\W_]*[^\W\d_]\D*\d{0,3}\W*")
# The start of a cell or of a row shows what it holds.
_START = 300


def key_of(heading: str) -> str:
    """Spell a heading in small letters, with one underscore between its words."""
    return re.sub(r"[\s!-/:-@\[-`{-~]+", "_", heading[:_START].casefold()).strip("_")


def heads_texts(heading: str) -> bool:
    key = key_of(heading)
    return key in TEXT_HEADINGS or key in CHAT_HEADINGS or bool(_LIKELY_TEXT.fullmatch(key) and not heads_facts(key))


def heads_facts(heading: str) -> bool:
    """Whether it is the heading of ids, dates, authors, labels or the like."""
    key = key_of(heading).removesuffix("_text")
    return key in LABEL_HEADINGS or key in ORDER_HEADINGS or bool(_ABOUT_A_TEXT.fullmatch(key))


def is_heading_row(cells: list[str]) -> bool:
    """Whether all the cells could be headings, and one is a usual one."""
    cells = [cell[:_START] for cell in cells[:_START]]
    if any(len(cell.split()) > 4 or is_number(cell) for cell in cells):
        return False
    known = [cell for cell in cells if heads_texts(cell) or heads_facts(cell)]
    # "Nice text" and "Good name" are no headings, though they end as some do.
    return len(known) > 1 or any(" " not in cell for cell in known)


def is_empty(cell: object) -> bool:
    """Whether it is blank, or is what JSON or pandas have for a missing value."""
    if isinstance(cell, str):
        return not cell or cell.isspace()
    if isinstance(cell, float):
        return math.isnan(cell)
    if isinstance(cell, list):
        return not cell
    return cell is None or type(cell).__name__ in ("NAType", "NaTType")


def is_number(cell: str) -> bool:
    return bool(NUMBER.fullmatch(cell.replace("\N{MINUS SIGN}", "-")))


def shown(cell: object) -> str:
    """Quote a cell for a message, or the start of a long one."""
    text = repr(cell)
    return text if len(text) <= 60 else f"{text[:60]}..."


def whole_characters(text: str) -> str:
    """Replace half a surrogate pair, which is left where a text was cut inside an emoji. No library takes one."""
    return text.encode("utf-16", "surrogatepass").decode("utf-16", "replace")


def word_count(cell: str) -> float:
    """Count the words at the start of a cell. Timestamps, ids and addresses have none, and a name is one."""
    rest = _ADDRESS.sub(" ", cell[:_START])
    rest, signs = _CHINESE_OR_JAPANESE.subn(" ", rest)
    rest, letters = _THAI_AND_ITS_NEIGHBOURS.subn(" ", rest)
    words = sum(bool(_WORD.fullmatch(part)) for part in rest.split())
    count = words + signs / 2 + letters / 4
    if _DATE_OR_TIME.search(rest) and count < 2 * len(re.findall(r"\d+", rest)):
        return 0
    is_name = count == words <= 3 and rest.istitle()
    return min(count, 1) if is_name else count


def usual_word_count(cells: Iterable[str]) -> float:
    return median([word_count(cell) for cell in cells] or [0])
