"""The facts of each command, with their three renderings."""

from __future__ import annotations

import json
from dataclasses import dataclass
from typing import Any

import msgspec

from oxq.facts.commands import DiffFacts, InspectFacts, QuantizeFacts
from oxq.report import text


class _Document:
    def to_json(self) -> str:
        """Strict JSON: an infinite or undefined figure is `null`."""
        return json.dumps(self.to_dict(), indent=2) + "\n"

    def to_dict(self) -> dict[str, Any]:
        return dict(json.loads(msgspec.json.encode(self)))

    def __str__(self) -> str:
        assert isinstance(self, QuantizeFacts | DiffFacts | InspectFacts)
        return text.render(self)


class _Page(_Document):
    def to_html(self) -> str:
        """One page that needs no network. With the `layers` option it shows where the error comes from."""
        from oxq.report import html  # It brings Jinja, which a plain run should not wait for.

        assert isinstance(self, QuantizeFacts | DiffFacts)
        return html.render(self)


@dataclass(frozen=True, kw_only=True)
class Report(QuantizeFacts, _Page):
    """What `quantize` did, and how the result runs."""


@dataclass(frozen=True, kw_only=True)
class Diff(DiffFacts, _Page):
    """How a second model differs from a first."""


@dataclass(frozen=True, kw_only=True)
class Inspection(InspectFacts, _Document):
    """What oxq sees in a float model, or how a runtime runs a quantized one."""
