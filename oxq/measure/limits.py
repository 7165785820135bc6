"""Hold measurements against limits, the user's and oxq's own."""

from __future__ import annotations

from collections.abc import Iterator, Sequence

import numpy as np

from oxq.errors import OxqError
from oxq.facts.parts import SLOWER, Kernels, OutputFidelity, Speed, is_poor


def fidelity_warnings(outputs: Sequence[OutputFidelity], advice: str = "") -> Iterator[str]:
    for output in outputs:
        if output.shape_mismatches:
            yield f"Output {output.name!r} had another shape than float's on {output.shape_mismatches} calls."
        elif is_poor(output):
            agreement = "" if output.agreement is None else f" and {output.agreement:.1f}% agreement"
            yield f"Fidelity is poor: output {output.name!r} has {output.sqnr_db:.1f} dB{agreement}. {advice}".strip()


def speed_warnings(speed: Speed | None, advice: str = "", reference: str = "float") -> Iterator[str]:
    if speed and speed.speedup < SLOWER:
        yield f"int8 is slower than {reference} on this CPU: {speed.speedup:.2f}× its speed. {advice}".strip()


def saturation_warnings(kernels: Kernels) -> Iterator[str]:
    if kernels.saturating:
        yield f"{kernels.saturating} kernels can saturate, and so give wrong results, on x86 without VNNI."


def shortfalls(outputs: Sequence[OutputFidelity], min_sqnr: float | None, min_agreement: float | None) -> list[str]:
    """Figures are rounded down, so that one that misses never seems to meet its limit."""
    if min_agreement is not None and all(output.agreement is None for output in outputs):
        raise OxqError("min_agreement needs an output with one row of class scores per sample. Use min_sqnr.")
    if min_sqnr is not None and not outputs:
        raise OxqError("min_sqnr needs an output that is a tensor of numbers, and the model has none.")
    missed = []
    for output in outputs:
        if min_sqnr is not None and not output.sqnr_db >= min_sqnr:
            missed.append(f"{output.name!r} has {rounded_down(output.sqnr_db, 1)} dB, not {min_sqnr:g}")
        if output.agreement is not None and output.agreement < (min_agreement or 0):
            missed.append(f"{output.name!r} agrees on {rounded_down(output.agreement, 1)}%, not {min_agreement:g}")
    return missed


def rounded_down(value: float, digits: int) -> str:
    return f"{np.floor(value * 10**digits) / 10**digits:.{digits}f}"
