"""The facts of each command, with their three renderings."""

from __future__ import annotations

import json
from dataclasses import dataclass
from html import escape
from typing import Any

import msgspec

from oxq.errors import encodable, printable
from oxq.facts.commands import DiffFacts, Facts, InspectFacts, QuantizeFacts
from oxq.report import text


def _encodable(value: Any) -> Any:
    """Escape what is not Unicode in every text of some plain data. Any of them may hold a file's name."""
    if isinstance(value, dict):
        return {_encodable(key): _encodable(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [_encodable(item) for item in value]
    return encodable(value) if isinstance(value, str) else value


class _Document:
    def to_json(self) -> str:
        """Strict JSON: an infinite or undefined figure is `null`."""
        return json.dumps(self.to_dict(), indent=2) + "\n"

    def to_dict(self) -> dict[str, Any]:
        assert isinstance(self, Facts)
        return dict(json.loads(msgspec.json.encode(_encodable(msgspec.to_builtins(self)))))

    def __repr__(self) -> str:
        assert isinstance(self, QuantizeFacts | DiffFacts | InspectFacts)
        return f"<oxq.{type(self).__name__}: {text.gist(self)}>"

    def _repr_html_(self) -> str:
        assert isinstance(self, QuantizeFacts | DiffFacts | InspectFacts)
        rows = [*text.summary(self), *(("Notice", n) for n in self.notices), *(("Warning", w) for w in self.warnings)]
        cell = '<{0} style="text-align: left">{1}</{0}>'.format
        lines = (cell("th", title) + cell("td", escape(printable(line))) for title, line in rows)
        return f"<table>{''.join(f'<tr>{line}</tr>' for line in lines)}</table>"

    def __str__(self) -> str:
        assert isinstance(self, QuantizeFacts | DiffFacts | InspectFacts)
        return text.render(self)


class _Page(_Document):
    def to_html(self) -> str:
        """One page that needs no network. With the `layers` option it shows where the error comes from."""
        from oxq.report import html  # It brings Jinja, which a plain run should not wait for.

        assert isinstance(self, QuantizeFacts | DiffFacts)
        return encodable(html.render(self))


@dataclass(frozen=True, kw_only=True, repr=False)
class Report(_Page, QuantizeFacts):
    """What `quantize` did, and how the result runs."""


@dataclass(frozen=True, kw_only=True, repr=False)
class Diff(_Page, DiffFacts):
    """How a second model differs from a first."""


@dataclass(frozen=True, kw_only=True, repr=False)
class Inspection(_Document, InspectFacts):
    """What oxq sees in a float model, or how a runtime runs a quantized one."""
