"""A graph-rewriting int8 quantizer for ONNX models. The names in `__all__` are its whole public API."""

from __future__ import annotations

from importlib import import_module
from typing import TYPE_CHECKING, Any

from oxq.errors import OxqError
from oxq.version import __version__

if TYPE_CHECKING:
    from oxq.commands.diff import diff
    from oxq.commands.inspect import inspect
    from oxq.commands.quantize import quantize
    from oxq.commands.result import BudgetError, Result
    from oxq.config import Config, Override
    from oxq.fused import fused_ops_library
    from oxq.graph import Need
    from oxq.graph.claims import Claim, pattern
    from oxq.report.documents import Diff, Inspection, Report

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
    "fused_ops_library",
    "inspect",
    "pattern",
    "quantize",
]

# These load other packages, which `oxq --help` should not wait for, and building a wheel does not have.
_HOMES = {
    "Config": "config",
    "Override": "config",
    "quantize": "commands.quantize",
    "diff": "commands.diff",
    "inspect": "commands.inspect",
    "Result": "commands.result",
    "BudgetError": "commands.result",
    "Report": "report.documents",
    "Diff": "report.documents",
    "Inspection": "report.documents",
    "pattern": "graph.claims",
    "Claim": "graph.claims",
    "Need": "graph",
    "fused_ops_library": "fused",
}


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module 'oxq' has no attribute {name!r}")
    return getattr(import_module(f"oxq.{_HOMES[name]}"), name)


def __dir__() -> list[str]:
    return list(__all__)
