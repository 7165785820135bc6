"""The facts as plain text of about one screen."""

from __future__ import annotations

import textwrap
from collections.abc import Iterator, Sequence

from oxq.errors import printable
from oxq.facts.commands import ComparisonFacts, DiffFacts, Facts, InspectFacts, QuantizeFacts
from oxq.facts.layers import Layers
from oxq.facts.parts import Block
from oxq.report import wording
from oxq.report.wording import short

Row = tuple[str, str]
_WIDTH = 100
_MARGIN = 12
_MOST_LINES = 5
_MOST_LISTED = 24
# Single ops are counted under "Patterns". Listing each would bury the blocks.
_SINGLE = {"conv-bn", "conv", "gemm", "matmul", "relu", "swish", "hard-swish", "hard-sigmoid", "activation", "softmax"}
_SINGLE |= {"mul", "add", "concat", "where", "global-pool", "average-pool", "layout", "pad", "resize", "pin"}


def render(facts: QuantizeFacts | DiffFacts | InspectFacts) -> str:
    layers = None if isinstance(facts, InspectFacts) else facts.layers
    rows = [*summary(facts), *(_culprits(layers) if layers else ())]
    said = facts.next_step if isinstance(facts, QuantizeFacts) else ""
    warnings = [warning.removesuffix(f" {said}") for warning in facts.warnings]
    lines = []
    previous = ""
    for title, text in (*rows, *_few("Notice", facts.notices), *_few("Warning", warnings)):
        head = (title if title != previous or title == "Warning" else "").ljust(_MARGIN)
        # An option is there to be copied, so it stays on one line.
        width = _WIDTH if not text.startswith("  mend") else 10_000
        indent = " " * (_MARGIN + 2)
        lines += textwrap.wrap(
            printable(text), width, initial_indent=head, subsequent_indent=indent, break_on_hyphens=False
        )
        previous = title
    return "\n".join([*lines, "", *_table(layers)] if layers else lines)


def gist(facts: QuantizeFacts | DiffFacts | InspectFacts) -> str:
    """One line."""
    if isinstance(facts, InspectFacts):
        parts = [wording.kernel_counts(facts.kernels) if facts.kernels else f"{len(facts.blocks)} blocks"]
        parts.append(f"{len(facts.float_nodes)} nodes in float")
    else:
        parts = [wording.verdict(facts), wording.decibels(facts.sqnr_db), wording.size_change(facts.size)]
        if facts.speed and facts.speed.is_known:
            parts.append(f"{facts.speed.speedup:.2f}× the speed")
    return "; ".join([*parts, *([f"warnings: {len(facts.warnings)}"] if facts.warnings else [])])


def summary(facts: QuantizeFacts | DiffFacts | InspectFacts) -> Iterator[Row]:
    if isinstance(facts, QuantizeFacts):
        return _report(facts)
    return _diff(facts) if isinstance(facts, DiffFacts) else _inspection(facts)


def _report(report: QuantizeFacts) -> Iterator[Row]:
    """What a user decides by comes first."""
    yield "Verdict", wording.verdict(report)
    yield from _speeds(report, "the original" if "pin" in report.patterns else "float")
    if not report.speed and (estimate := next((p.estimated_speedup for p in report.frontier if p.chosen), None)):
        yield "Speed", f"about {estimate:.1f}× float, by the cost model. It was not timed"
    yield "Size", wording.size_change(report.size)
    if report.next_step:
        yield "Next", report.next_step
    yield from _few("Fidelity", [line for _, line in wording.fidelities(report.outputs)])
    if report.replies:
        yield wording.replies(report.replies)
    if report.labels:
        yield wording.labels(report.labels)
    yield (
        "Samples",
        wording.sample_use(report.samples, budgeted=bool(report.budget and report.budget.used_report_samples)),
    )
    if more := report.samples.cross_fitted:
        yield "Samples", f"the verdict also counts {more} of the others, each on a twin that was fitted without it"
    if any(output.agreement_basis == "margins" for output in report.outputs):
        yield "Samples", "agreement is estimated from int8's errors on those, and float's margins on all"
    if report.target != "cpu":
        yield "Target", f"{report.target}: {report.proof}"
    if report.parts:
        yield from (("Parts", wording.part(each)) for each in report.parts)
        return
    yield "Patterns", wording.counts(report.patterns)
    without = "without the library: " if report.fused else ""
    yield "Kernels", without + wording.kernel_counts(report.kernels)
    yield from _few("Float", wording.by_reason(report.float_nodes) or ["nothing stays float"])
    if report.samples.calibrated or report.steps:
        yield "Steps", ", ".join(report.steps) or "plain ranges"
    yield from _fused(report)
    for name, coding in report.io.items():
        scale, zero_point = (", ".join(f"{value:.6g}" for value in v) for v in (coding.scale, coding.zero_point))
        yield "Integer I/O", f"{short(name)}: {coding.dtype}, scale {scale}, zero point {zero_point}"
    if report.budget:
        yield "Budget", wording.budget_outcome(report.budget)
    if tuning := report.tuning:
        gains = f"{tuning.speedup_over_default:.2f}× the default's speed and {tuning.speedup_over_float:.2f}× float's"
        yield "Tuned", f"{tuning.chosen}: {gains}, the best of {tuning.alternatives} on {tuning.cpu}"


def _diff(diff: DiffFacts) -> Iterator[Row]:
    yield "Verdict", wording.verdict(diff)
    yield from _speeds(diff, "float")
    yield "Size", wording.size_change(diff.size)
    for output, line in wording.fidelities(diff.outputs):
        yield "Fidelity", line
        if not output.is_text:
            yield "Fidelity", f"  largest error {output.max_error:.3g}, RMSE {output.rmse:.3g}"
    if len(diff.outputs) > 1:
        yield "Fidelity", f"all outputs together: {wording.decibels(diff.sqnr_db)}"
    if diff.replies:
        yield wording.replies(diff.replies)
    if diff.labels:
        yield wording.labels(diff.labels)
    yield "Samples", f"{diff.samples} generated, not real data" if diff.generated else str(diff.samples)
    if diff.target != "cpu":
        yield "Target", f"{diff.target}: {diff.proof}"
    yield from _fused(diff)
    yield "Kernels", f"int8: {wording.kernel_counts(diff.kernels)}"
    yield "Kernels", f"float: {wording.kernel_counts(diff.float_kernels)}"
    yield from (("Missed", text) for text in diff.shortfalls)


def _inspection(inspection: InspectFacts) -> Iterator[Row]:
    for title, ends in (("Inputs", inspection.inputs), ("Outputs", inspection.outputs)):
        yield from _few(title, [f"{short(name)}: {kind}" for name, kind in ends.items()])
    if inspection.kernels:
        yield "Kernels", wording.kernel_counts(inspection.kernels)
        yield "Runs as", wording.counts(inspection.kernels.by_op)
        yield from _fused(inspection)
    else:
        yield "Patterns", wording.counts(inspection.patterns)
        yield from _few("Blocks", list(_blocks(inspection.blocks)), _MOST_LISTED)
        misses = [f"{miss.pattern} at {short(miss.name)}: {miss.reason}" for miss in inspection.near_misses]
        yield from _few("Near misses", misses or ["none"], _MOST_LISTED // 2)
    yield from _few("Float", wording.by_reason(inspection.float_nodes) or ["nothing stays float"], _MOST_LISTED)


def _speeds(facts: ComparisonFacts, reference: str) -> Iterator[Row]:
    if facts.fused and facts.fused.speed:
        yield "Speed", f"with the library: {wording.speed_change(facts.fused.speed)}"
    prefix = "without the library: " if facts.fused else ""
    speeds = {"a prompt: ": facts.speed, "a token: ": facts.token_speed} if facts.token_speed else {"": facts.speed}
    for what, speed in speeds.items():
        if speed:
            yield "Speed", prefix + what + wording.speed_change(speed, reference)


def _fused(facts: Facts) -> Iterator[Row]:
    if run := facts.fused:
        outcome = f": {run.verdict}, {wording.decibels(run.sqnr_db)}" if run.sqnr_db is not None else ""
        yield "Fused ops", f"{run.kernels} kernels with the library{outcome}"
        if run.blocks:
            layers = f"{run.integer_layers} of their {run.dense_layers} dense layers multiply in integers"
            yield "Fused ops", f"{run.blocks} of them are blocks, and {layers}"
        yield "Fused ops", wording.speed_change(run.over_stock, "the same file without it")


def _blocks(blocks: Sequence[Block]) -> Iterator[str]:
    listed = [block for block in blocks if block.pattern not in _SINGLE]
    for block in listed:
        if block.parent not in {other.name for other in listed}:
            inner = ", ".join(other.name for other in listed if other.parent == block.name)
            whole = f"{block.name} with {inner}" if inner else block.name
            yield f"{whole}, from {short(block.nodes[0], 32)}"


def _table(layers: Layers) -> Iterator[str]:
    yield "Layer".ljust(39) + "  So far    Own   Harm  Clipped Codes Kernel Float ms int8 ms"
    block = None
    for row in layers.rows:
        if row.block != block and (block := row.block):
            yield printable(block)
        name = ("  " if row.block else "") + short(printable(row.name), 36)
        clipped, codes = ("-", "-") if row.clipped is None else (f"{row.clipped:.2f}%", row.codes_used)
        errors = f"{row.sqnr_db:8.1f}{row.own_sqnr_db:7.1f}{row.harm_db:7.1f}"
        kernel = "int" if row.integer else "float"
        yield f"{name:<39}{errors}{clipped:>9}{codes:>6}{kernel:>7}{row.float_ms:9.3f}{row.int8_ms:8.3f}"
    yield f"SQNR in dB, on {layers.samples} samples. Harm is that of the outputs with only this layer's own error."


def _culprits(layers: Layers) -> Iterator[Row]:
    for rank, culprit in enumerate(layers.culprits, 1):
        yield "Culprits", f"{rank}. {short(culprit.name)}, {culprit.share:.0f}% of the harm: {culprit.cause}"
        if culprit.trial and culprit.trial.helps:
            yield "Culprits", f"  mend: {culprit.mend} (tried: {wording.trial(culprit.trial)})"
        elif culprit.trial:
            yield "Culprits", f"  not advised: {culprit.mend} gave {wording.trial(culprit.trial)}"
    if layers.culprits and not any(culprit.trial and culprit.trial.helps for culprit in layers.culprits):
        yield "Culprits", "No mend of one layer was shown to help. --min-agreement and --min-sqnr search over many."
    if layers.unpaired:
        names = ", ".join(map(short, layers.unpaired[:3])) + (", ..." if layers.unpaired[3:] else "")
        yield (
            "Unpaired",
            f"{len(layers.unpaired)} layers have no tensor in both models, and count with the next: {names}",
        )


def _few(title: str, lines: Sequence[str], most: int = _MOST_LINES) -> Iterator[Row]:
    shown = lines if len(lines) <= most + 1 else [*lines[:most], f"and {len(lines) - most} more: --json has them all"]
    return ((title, line) for line in shown)
