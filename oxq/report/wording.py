"""Facts as short phrases, for the terminal and the page alike."""

from __future__ import annotations

import math
from collections import Counter
from collections.abc import Iterable, Iterator, Mapping, Sequence

from oxq.facts.commands import ComparisonFacts
from oxq.facts.layers import Trial
from oxq.facts.parts import (
    BudgetOutcome,
    FloatNode,
    Kernels,
    LabelScore,
    OutputFidelity,
    PartSummary,
    Replies,
    SampleUse,
    Size,
    Speed,
)

_LONGEST_NAME = 48
_MOST_UNSEEN = 5
_MOST_ALIKE = 3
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
    integer = kernels.integer - kernels.integer_products
    total = kernels.total - kernels.products
    recurrent = f" ({kernels.recurrent} recurrent)" if kernels.recurrent else ""
    products = (
        f" and {kernels.integer_products} of {kernels.products} products of activations" if kernels.products else ""
    )
    layers = f"{integer} of {total} weight kernels{recurrent}"
    npu = (
        ""
        if kernels.on_npu is None
        else f"; the NPU took {kernels.on_npu} of {kernels.on_npu + len(kernels.off_npu)} ops"
    )
    return f"{layers}{products} run in integers, with {kernels.round_trips} Q/DQ kernels{npu}"


def decibels(value: float) -> str:
    return "identical" if value == math.inf else f"SQNR {value:.1f} dB"


def fails_a_guard(facts: ComparisonFacts) -> bool:
    return facts.verdict == "degraded" and facts.agreement_interval is not None and facts.agreement_interval[1] >= 95


def verdict(facts: ComparisonFacts) -> str:
    if facts.agreement is None or not facts.agreement_interval:
        findings = (each.finding for each in facts.outputs if (each.verdict, each.task) == (facts.verdict, facts.task))
        return f"{facts.verdict} ({facts.task}): {next(findings, '')}".removesuffix(": ")
    low, high = facts.agreement_interval
    kept = f"{facts.agreement:.1f}% of float's decisions kept"
    if fails_a_guard(facts):
        return f"{facts.verdict} ({facts.task}), though {kept}: see the warning"
    return f"{facts.verdict} ({facts.task}): {kept}, 95% interval {low:.1f} to {high:.1f}"


def fidelity(output: OutputFidelity, *, alone: bool) -> str:
    """With other outputs beside it, it has a verdict of its own."""
    figures = [] if output.is_text else [decibels(output.sqnr_db), f"cosine {output.cosine:.4f}"]
    if output.agreement is not None:
        figures.insert(0, f"{'top-1 ' if output.task == 'classes' else ''}agreement {output.agreement:.1f}%")
    if output.psnr_db is not None and output.psnr_db < math.inf:
        figures.append(f"PSNR {output.psnr_db:.1f} dB")
    if output.kl_divergence is not None:
        figures.append(f"KL divergence {output.kl_divergence:.3g}")
    if output.perplexity:
        figures.append(f"perplexity {output.perplexity[0]:.4g} -> {output.perplexity[1]:.4g}")
    if output.least_cosine is not None:
        figures.append(f"least cosine {output.least_cosine:.4f}")
    if output.neighbours_kept is not None:
        figures.append(f"{output.neighbours_kept:.0f}% of nearest neighbours kept")
    figures += [
        f"{value:.1f} dB against the spread of {part}" for part, value in output.parts.items() if value < math.inf
    ]
    own = "" if alone or not output.verdict else f"{output.verdict}, "
    return f"{short(output.name)}: {own}{', '.join(figures)}; read as {output.reading}{_unseen(output)}"


def fidelities(outputs: Sequence[OutputFidelity]) -> Iterator[tuple[OutputFidelity, str]]:
    """Give a line for each output. Many that are read and judged alike share that of their worst."""
    kinds: dict[tuple[str, str | None], list[OutputFidelity]] = {}
    for output in outputs:
        kinds.setdefault((output.reading, output.verdict), []).append(output)
    for alike in kinds.values():
        if len(alike) <= _MOST_ALIKE:
            yield from ((output, fidelity(output, alone=len(outputs) == 1)) for output in alike)
        else:
            worst = min(alike, key=lambda output: output.sqnr_db)
            yield worst, f"the worst of {len(alike)} like outputs, {fidelity(worst, alone=False)}"


def _unseen(output: OutputFidelity) -> str:
    """Only classes below the highest one that was seen are known to exist."""
    seen = output.classes_seen or [0]
    if not (unseen := sorted(set(range(seen[-1])).difference(seen))):
        return ""
    if len(unseen) > _MOST_UNSEEN:
        return f"; the samples gave only {len(seen)} classes"
    return f"; no sample gave class {', '.join(map(str, unseen))}"


def labels(score: LabelScore) -> tuple[str, str]:
    if score.change_interval:
        figures = f"float {score.float_value:.2f}%, int8 {score.int8_value:.2f}%, of {short(score.output)}"
        low, high = score.change_interval
        return "Accuracy", f"{figures}; the change is from {low:+.1f} to {high:+.1f} points, at 95%"
    return "Label RMSE", f"float {score.float_value:.5g}, int8 {score.int8_value:.5g}, of {short(score.output)}"


def replies(found: Replies) -> tuple[str, str]:
    length = f" of up to {found.tokens} tokens" if found.tokens else ""
    share = f"{found.same} of {found.total} ({100 * found.same / found.total:.0f}%)"
    return "Replies", f"{share} whole greedy replies{length} are the same as float's"


def trial(found: Trial) -> str:
    speed = "" if found.speed is None else f", at {found.speed:.2f}× the speed"
    return f"{found.gain_db:+.1f} dB{speed}"


def sample_use(use: SampleUse, *, budgeted: bool) -> str:
    measured = {
        "eval-data": f"{use.report} evaluation samples",
        "held-out": f"{use.report} held-out samples",
        "in-sample": "the same samples (in-sample), so it is optimistic",
    }[use.report_source]
    generated = " generated" if use.generated else ""
    if not use.calibrated:
        if use.fitted_weights:
            return f"{use.fit}{generated} fitted the weights; fidelity is measured on {measured}"
        return f"none shaped the model; fidelity is measured on {use.report}{generated} samples"
    among = f" of the {use.given} given" if use.fit + use.choose + use.report < use.given else ""
    chose = f", {use.choose} chose between candidates" if use.choose else ""
    held = ", which the budget was also searched on" if budgeted else ""
    return f"{use.fit}{generated}{among} set the scales{chose}; fidelity is measured on {measured}{held}"


def speed_change(speed: Speed, reference: str = "float") -> str:
    threads = "1 thread" if speed.threads == 1 else f"{speed.threads} threads"
    setting = f"({threads}, batch {speed.batch}, {speed.cpu})"
    if not speed.is_known:
        return f"not known: the machine was too busy to time it beside {reference} {setting}"
    low, high = speed.speedup_interval
    tie = ", a tie" if speed.is_tie else ""
    ratio = f"{speed.speedup:.2f}× {reference} ({low:.2f} to {high:.2f}{tie})"
    return f"{ratio}: {speed.float_ms:.3g} ms -> {speed.int8_ms:.3g} ms {setting}"


def part(summary: PartSummary) -> str:
    speed = f", {summary.speed.speedup:.2f}× float's speed" if summary.speed and summary.speed.is_known else ""
    return f"{summary.file}: {decibels(summary.sqnr_db)}{speed}, {size_change(summary.size)}"


def budget_outcome(budget: BudgetOutcome) -> str:
    if not budget.met:
        return "missed: " + "; ".join(budget.shortfalls)
    names = ", ".join(f"{block.pattern} {short(block.name)}" for block in budget.floated)
    return f"met, with {len(budget.floated)} back in float: {names}" if names else "met with nothing more in float"
