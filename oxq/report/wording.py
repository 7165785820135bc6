"""Facts as short phrases, for the terminal and the page alike."""

from __future__ import annotations

import math
from collections import Counter
from collections.abc import Iterable, Mapping

from oxq.facts.parts import BudgetOutcome, FloatNode, Kernels, OutputFidelity, SampleUse, Size, Speed

_LONGEST_NAME = 48
_QUIET_PATTERNS = ("layout", "relu", "pin")


def short(name: str, most: int = _LONGEST_NAME) -> str:
    return name if len(name) <= most else "..." + name[3 - most :]


def counts(numbers: Mapping[str, int]) -> str:
    return ", ".join(f"{count} {name}" for name, count in numbers.items() if name not in _QUIET_PATTERNS) or "none"


def by_reason(nodes: Iterable[FloatNode]) -> list[str]:
    groups: dict[str, list[FloatNode]] = {}
    for node in nodes:
        groups.setdefault(node.reason, []).append(node)
    lines = []
    for reason, group in groups.items():
        what = f"{group[0].op} {short(group[0].name)}" if len(group) == 1 else counts(Counter(n.op for n in group))
        lines.append(f"{what}: {reason}")
    return lines


def size_change(size: Size) -> str:
    before, after = (
        f"{n / 1e6:.2f} MB" if n >= 1e6 else f"{n / 1e3:.1f} kB" for n in (size.float_bytes, size.int8_bytes)
    )
    return f"{before} -> {after} ({100 * size.int8_bytes / size.float_bytes:.0f}%)"


def kernel_counts(kernels: Kernels) -> str:
    return (
        f"{kernels.integer} of {kernels.total} weight kernels run in integers, with {kernels.round_trips} Q/DQ kernels"
    )


def decibels(value: float) -> str:
    return "identical" if value == math.inf else f"SQNR {value:.1f} dB"


def fidelity(output: OutputFidelity) -> str:
    agreement = "" if output.agreement is None else f", top-1 agreement {output.agreement:.1f}%"
    return f"{short(output.name)}: {decibels(output.sqnr_db)}, cosine {output.cosine:.4f}{agreement}"


def sample_use(use: SampleUse, *, budgeted: bool) -> str:
    measured = {
        "eval-data": f"{use.report} evaluation samples",
        "held-out": f"{use.report} held-out samples",
        "in-sample": "the same samples (in-sample), so it is optimistic",
    }[use.report_source]
    if not use.calibrated:
        return f"none set the scales; fidelity is measured on {use.report}{' generated' * use.generated} samples"
    among = f" of the {use.given} given" if use.fit + use.choose + use.report < use.given else ""
    fitted = f"{use.fit}{' generated' * use.generated}{among} set the scales"
    chose = f", {use.choose} chose between candidates" if use.choose else ""
    return f"{fitted}{chose}; fidelity is measured on {measured}{', which the budget was also held to' * budgeted}"


def speed_change(speed: Speed, reference: str = "float") -> str:
    threads = f"{speed.threads} thread{'s' * (speed.threads > 1)}"
    times = f"{speed.float_ms:.3g} ms -> {speed.int8_ms:.3g} ms"
    return f"{speed.speedup:.2f}× {reference}: {times} ({threads}, batch {speed.batch}, {speed.cpu})"


def budget_outcome(budget: BudgetOutcome) -> str:
    if not budget.met:
        return "missed: " + "; ".join(budget.shortfalls)
    names = ", ".join(f"{block.pattern} {short(block.name)}" for block in budget.floated)
    return f"met, with {len(budget.floated)} back in float: {names}" if names else "met with nothing more in float"
