"""A graph-rewriting int8 quantizer for ONNX models. The names in `__all__` are its whole public API."""

from __future__ import annotations

from importlib import import_module
from typing import TYPE_CHECKING, Any

from oxq.config import Config, Override
from oxq.errors import BudgetError, OxqError
from oxq.version import __version__

if TYPE_CHECKING:
    from oxq.comparison import diff
    from oxq.graph import Need
    from oxq.inspection import inspect
    from oxq.patterns.claims import Claim, pattern
    from oxq.pipeline import quantize
    from oxq.report.facts import Diff, Inspection, Report
    from oxq.result import Result

__all__ = [
    "BudgetError",
    "Claim",
    "Config",
    "Diff",
    "Inspection",
    "Need",
    "Override",
    "OxqError",
    "Report",
    "Result",
    "__version__",
    "diff",
    "inspect",
    "pattern",
    "quantize",
]

# These load onnx and onnxruntime, which `oxq --help` should not wait for.
_HOMES = {
    "quantize": "pipeline",
    "diff": "comparison",
    "inspect": "inspection",
    "Result": "result",
    "Report": "report.facts",
    "Diff": "report.facts",
    "Inspection": "report.facts",
    "pattern": "patterns.claims",
    "Claim": "patterns.claims",
    "Need": "graph",
}


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module 'oxq' has no attribute {name!r}")
    return getattr(import_module(f"oxq.{_HOMES[name]}"), name)


def __dir__() -> list[str]:
    return list(__all__)
