"""Chats: lists of messages, which a tokenizer's chat template turns into one text."""

from __future__ import annotations

import ast
import json
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass
from typing import Any

import numpy as np

from oxq.errors import OxqError, cause

# ShareGPT's layout has `from` and `value`, where templates expect `role` and `content`.
_ROLES = {"human": "user", "gpt": "assistant"}


@dataclass(frozen=True)
class Chat:
    messages: tuple[dict[str, Any], ...]

    def rendered(self, tokenizer: Any, number: int) -> str:
        """Write it as the model reads it. A chat that ends with a question also gets the start of the answer."""
        if not tokenizer.chat_template:
            raise OxqError(
                "The samples are chats, but the tokenizer has no chat template. Put the model's chat_template.jinja "
                "beside it, or give plain texts. --text-column names a column of those."
            )
        is_open = self.messages[-1]["role"] != "assistant"
        try:
            return str(tokenizer.apply_chat_template([*self.messages], tokenize=False, add_generation_prompt=is_open))
        except Exception as error:  # A template is a program, and may raise anything.
            raise OxqError(f"The chat template refuses chat {number}: {cause(error)}. Mend or remove it.") from error


def chat_in(cell: Any) -> Chat | None:
    """Give the chat that a cell holds, if it holds one."""
    if isinstance(cell, str) and cell.startswith("[{"):
        cell = _parsed(cell)
    if not isinstance(cell, list | tuple | np.ndarray) or not np.iterable(cell) or not len(cell):
        return None
    if not all(isinstance(message, Mapping) and ("role" in message or "from" in message) for message in cell):
        return None
    return Chat(tuple(map(_message, cell)))


def _parsed(cell: str) -> Any:
    """Read a list in a CSV's cell, which is JSON or, from pandas, Python. What is neither stays a text."""
    for parse in (json.loads, ast.literal_eval):
        with suppress(ValueError, SyntaxError, TypeError, RecursionError):
            return parse(cell)
    return cell


def _message(given: Mapping[str, Any]) -> dict[str, Any]:
    role = str(given.get("role") or given.get("from"))
    content = given.get("content", given.get("value"))
    if isinstance(content, list | np.ndarray):  # Parts, of which some may be pictures.
        content = "\n".join(part["text"] for part in content if isinstance(part, Mapping) and part.get("text"))
    return {**given, "role": _ROLES.get(role, role), "content": "" if content is None else str(content)}
