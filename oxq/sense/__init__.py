"""Find how much an error in each tensor matters to the outputs, by carrying random probes back from them."""

from __future__ import annotations

from oxq.sense.sensitivity import Sensitivities, Sensitivity, sense

__all__ = ["Sensitivities", "Sensitivity", "sense"]
