"""Find how much an error in each tensor matters to the outputs, by carrying random probes back from them."""

from __future__ import annotations

from oxq.sensitivity.estimate import Sensitivities, Sensitivity, estimate_sensitivities

__all__ = ["Sensitivities", "Sensitivity", "estimate_sensitivities"]
