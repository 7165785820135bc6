"""A graph-rewriting int8 quantizer for ONNX models. The names in `__all__` are its whole public API."""

from __future__ import annotations

from importlib import import_module
from typing import TYPE_CHECKING, Any

from oxq.config import Config
from oxq.errors import BudgetError, OxqError

if TYPE_CHECKING:
    from oxq.comparison import diff
    from oxq.inspection import inspect
    from oxq.pipeline import quantize
    from oxq.report.facts import Diff, Inspection, Report
    from oxq.result import Result

__version__ = "0.1.0"
__all__ = ["BudgetError", "Config", "Diff", "Inspection", "OxqError", "Report", "Result", "diff", "inspect", "quantize"]

# These load onnx and onnxruntime, which `oxq --help` should not wait for.
_HOMES = {
    "quantize": "pipeline",
    "diff": "comparison",
    "inspect": "inspection",
    "Result": "result",
    "Report": "report.facts",
    "Diff": "report.facts",
    "Inspection": "report.facts",
}


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module 'oxq' has no attribute {name!r}")
    return getattr(import_module(f"oxq.{_HOMES[name]}"), name)


def __dir__() -> list[str]:
    return [*__all__, "__version__"]
