"""Gather users' own patterns, and hold what they return to the contract."""

from __future__ import annotations

import os
import runpy
from collections.abc import Callable, Mapping
from dataclasses import replace
from functools import partial
from importlib.metadata import entry_points
from typing import Any, cast

from oxq.config import Config
from oxq.config.checks import RANGE, is_of_kind
from oxq.errors import OxqError, cause
from oxq.graph import Graph, Need, Node
from oxq.patterns import Claim, Pattern

ENTRY_POINTS = "oxq.patterns"
_FIELDS: dict[str, tuple[Any, str]] = {
    "need": (Need, "an oxq.Need"),
    "reason": (str, "text"),
    "name": (str, "text"),
    "ranges": (Mapping, "a dict by the names of tensors"),
    "replacement": (Callable | None, "a function of a builder"),
}


def own_patterns(config: Config) -> list[Pattern]:
    """In order of precedence: those given, those of each plugin file, and those that packages have installed."""
    found = cast(list[Pattern], list(config.patterns))
    for path in config.plugin:
        found += _loaded(f"the plugin {path}", partial(runpy.run_path, os.fspath(path)))
    for point in sorted(entry_points(group=ENTRY_POINTS), key=lambda point: point.name):
        found += _loaded(f"the {ENTRY_POINTS} entry point {point.name!r}", point.load)
    return [replace(pattern, find=partial(_checked, pattern)) for pattern in dict.fromkeys(found)]


def _loaded(what: str, load: Callable[[], Any]) -> list[Pattern]:
    """A pattern, a list of them, or a module that defines some."""
    try:
        loaded = load()
    except Exception as error:  # It is the user's code.
        raise OxqError(f"Cannot load {what}: {type(error).__name__}: {cause(error)}") from error
    if isinstance(loaded, Pattern | list | tuple):
        items = [loaded] if isinstance(loaded, Pattern) else list(loaded)
    else:
        items = list((loaded if isinstance(loaded, dict) else getattr(loaded, "__dict__", {})).values())
    if not (patterns := [item for item in items if isinstance(item, Pattern)]):
        raise OxqError(f"Found no pattern in {what}. Put @oxq.pattern(name, op) on a function at its top level.")
    return patterns


def _checked(pattern: Pattern, graph: Graph, node: Node) -> Claim | str | None:
    where = f"The pattern {pattern.name!r}, at node {node.label!r},"
    try:
        found = pattern.find(graph, node)
    except Exception as error:
        raise OxqError(f"{where} raised {type(error).__name__}: {cause(error)}") from error
    if found is None or isinstance(found, str):
        return found
    if not isinstance(found, Claim):
        raise OxqError(f"{where} returned {found!r:.80}. Expected an oxq.Claim, a reason, or None.")
    for name, (kind, expected) in _FIELDS.items():
        if not isinstance(value := getattr(found, name), kind):
            raise OxqError(f"{where} gave a Claim whose {name} is {value!r:.80}. Expected {expected}.")
    nodes = list(found.nodes) if isinstance(found.nodes, list | tuple) else []
    if not nodes or not all(isinstance(member, Node) and member in graph for member in nodes):
        raise OxqError(f"{where} gave a Claim whose nodes are not a list of this graph's nodes.")
    for tensor, span in found.ranges.items():
        for name in (tensor, *([span] if isinstance(span, str) else [])):
            if (
                not isinstance(name, str)
                or name in graph.constants
                or not graph.is_float(name)
                or not (graph.producer(name) or graph.readers(name))
            ):
                raise OxqError(f"{where} gave ranges for {name!r}, which is not a float activation.")
        if not isinstance(span, str) and not is_of_kind(span, RANGE):
            raise OxqError(
                f"{where} gave {span!r} among its ranges. Expected two finite numbers, the lower one first, "
                "or the name of a tensor."
            )
    return replace(found, is_block=True)
