"""The facts as plain text of about one screen."""

from __future__ import annotations

import math
import textwrap
from collections import Counter
from collections.abc import Iterable, Iterator, Mapping, Sequence

from oxq.errors import printable
from oxq.report.facts import (
    BudgetOutcome,
    Diff,
    FloatNode,
    Inspection,
    Kernels,
    OutputFidelity,
    Report,
    SampleUse,
    Size,
    Speed,
)

Row = tuple[str, str]
_WIDTH, _MARGIN, _MOST_LINES, _LONGEST_NAME = 100, 12, 5, 48
_QUIET_PATTERNS = ("layout", "relu")


def render(facts: object) -> str:
    if isinstance(facts, Report):
        rows = _report(facts)
    elif isinstance(facts, Diff):
        rows = _diff(facts)
    else:
        assert isinstance(facts, Inspection)
        rows = _inspection(facts)
    lines = []
    previous = ""
    for title, text in (*rows, *_few("Warning", facts.warnings)):
        head = (title if title != previous or title == "Warning" else "").ljust(_MARGIN)
        lines += textwrap.wrap(
            printable(text), _WIDTH, initial_indent=head, subsequent_indent=" " * (_MARGIN + 2), break_on_hyphens=False
        )
        previous = title
    return "\n".join(lines)


def _report(report: Report) -> Iterator[Row]:
    yield "Patterns", _counts(report.patterns)
    yield "Size", _size(report.size)
    yield "Kernels", _kernels(report.kernels)
    yield from _few("Float", _by_reason(report.float_nodes) or ["nothing stays float"])
    yield "Steps", ", ".join(report.steps) or "plain ranges"
    yield from _few("Fidelity", [_fidelity(output) for output in report.outputs])
    yield "Samples", _samples(report.samples, budgeted=report.budget is not None)
    yield "Speed", _speed(report.speed)
    for name, coding in report.io.items():
        scale, zero_point = (", ".join(f"{value:.6g}" for value in v) for v in (coding.scale, coding.zero_point))
        yield "Integer I/O", f"{_name(name)}: {coding.dtype}, scale {scale}, zero point {zero_point}"
    if report.budget:
        yield "Budget", _budget(report.budget)
    if tuning := report.tuning:
        gains = f"{tuning.speedup_over_default:.2f}× the default's speed and {tuning.speedup_over_float:.2f}× float's"
        yield "Tuned", f"{tuning.chosen}: {gains}, the best of {tuning.alternatives} on {tuning.cpu}"


def _diff(diff: Diff) -> Iterator[Row]:
    for output in diff.outputs:
        yield "Fidelity", f"{_fidelity(output)}, largest error {output.max_error:.3g}, RMSE {output.rmse:.3g}"
    if len(diff.outputs) > 1:
        yield "Fidelity", f"all outputs together: {_decibels(diff.sqnr_db)}"
    if (score := diff.labels) and score.metric == "accuracy":
        yield "Accuracy", f"float {score.float_value:.2f}%, int8 {score.int8_value:.2f}%"
    elif score:
        yield "Label RMSE", f"float {score.float_value:.5g}, int8 {score.int8_value:.5g}"
    yield "Samples", f"{diff.samples} generated, not real data" if diff.generated else str(diff.samples)
    yield "Speed", _speed(diff.speed)
    yield "Size", _size(diff.size)
    yield "Kernels", f"int8: {_kernels(diff.kernels)}"
    yield "Kernels", f"float: {_kernels(diff.float_kernels)}"


def _inspection(inspection: Inspection) -> Iterator[Row]:
    for title, ends in (("Inputs", inspection.inputs), ("Outputs", inspection.outputs)):
        yield from _few(title, [f"{_name(name)}: {kind}" for name, kind in ends.items()])
    if inspection.kernels:
        yield "Kernels", _kernels(inspection.kernels)
        yield "Runs as", _counts(inspection.kernels.by_op)
    else:
        yield "Patterns", _counts(inspection.patterns)
        excites = [block for block in inspection.blocks if block.pattern == "squeeze-excite"]
        yield from _few(
            "Blocks", [f"{block.pattern} {_name(block.name)}, {len(block.nodes)} nodes" for block in excites], 20
        )
        yield from _few(
            "Near misses",
            [f"{m.pattern} at {_name(m.name)}: {m.reason}" for m in inspection.near_misses] or ["none"],
            20,
        )
    yield from _few("Float", _by_reason(inspection.float_nodes) or ["nothing stays float"], 20)


def _few(title: str, lines: Sequence[str], most: int = _MOST_LINES) -> Iterator[Row]:
    shown = lines if len(lines) <= most + 1 else [*lines[:most], f"and {len(lines) - most} more: --json has them all"]
    return ((title, line) for line in shown)


def _name(name: str) -> str:
    return name if len(name) <= _LONGEST_NAME else "..." + name[3 - _LONGEST_NAME :]


def _counts(counts: Mapping[str, int]) -> str:
    return ", ".join(f"{count} {name}" for name, count in counts.items() if name not in _QUIET_PATTERNS) or "none"


def _by_reason(nodes: Iterable[FloatNode]) -> list[str]:
    groups: dict[str, list[FloatNode]] = {}
    for node in nodes:
        groups.setdefault(node.reason, []).append(node)
    lines = []
    for reason, group in groups.items():
        what = f"{group[0].op} {_name(group[0].name)}" if len(group) == 1 else _counts(Counter(n.op for n in group))
        lines.append(f"{what}: {reason}")
    return lines


def _size(size: Size) -> str:
    before, after = (
        f"{n / 1e6:.2f} MB" if n >= 1e6 else f"{n / 1e3:.1f} kB" for n in (size.float_bytes, size.int8_bytes)
    )
    return f"{before} -> {after} ({100 * size.int8_bytes / size.float_bytes:.0f}%)"


def _kernels(kernels: Kernels) -> str:
    return (
        f"{kernels.integer} of {kernels.total} weight kernels run in integers, with {kernels.round_trips} Q/DQ kernels"
    )


def _decibels(value: float) -> str:
    return "identical" if value == math.inf else f"SQNR {value:.1f} dB"


def _fidelity(output: OutputFidelity) -> str:
    agreement = "" if output.agreement is None else f", top-1 agreement {output.agreement:.1f}%"
    return f"{_name(output.name)}: {_decibels(output.sqnr_db)}, cosine {output.cosine:.4f}{agreement}"


def _samples(use: SampleUse, *, budgeted: bool) -> str:
    measured = {
        "eval-data": f"{use.report} evaluation samples",
        "held-out": f"{use.report} held-out samples",
        "in-sample": "the same samples (in-sample), so it is optimistic",
    }[use.report_source]
    among = f" of the {use.given} given" if use.fit + use.choose + use.report < use.given else ""
    fitted = f"{use.fit}{' generated' * use.generated}{among} set the scales"
    chose = f", {use.choose} chose between candidates" if use.choose else ""
    return f"{fitted}{chose}; fidelity is measured on {measured}{', which the budget was also held to' * budgeted}"


def _speed(speed: Speed) -> str:
    threads = f"{speed.threads} thread{'s' * (speed.threads > 1)}"
    times = f"{speed.float_ms:.3g} ms -> {speed.int8_ms:.3g} ms"
    return f"{speed.speedup:.2f}× float: {times} ({threads}, batch {speed.batch}, {speed.cpu})"


def _budget(budget: BudgetOutcome) -> str:
    if not budget.met:
        return "missed: " + "; ".join(budget.shortfalls)
    names = ", ".join(f"{block.pattern} {_name(block.name)}" for block in budget.floated)
    return f"met, with {len(budget.floated)} back in float: {names}" if names else "met with nothing more in float"
