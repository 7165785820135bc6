"""What differs between the CPUs that a model may be meant for."""

from __future__ import annotations

from dataclasses import dataclass


@dataclass(frozen=True)
class Target:
    #: x86 without VNNI adds two neighbouring products in 16 bits, so each such pair of weights must stay small.
    pair_safe: bool


TARGETS = {"cpu": Target(pair_safe=True), "vnni": Target(pair_safe=False)}
