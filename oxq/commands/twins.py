"""Let the samples that shaped a model judge too, by cross-fitting: each judges a twin that was fitted without it."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass, field, replace

import onnx

from oxq.commands.deciding import decide, exporter_of
from oxq.commands.setup import Setup
from oxq.data.samples import Samples
from oxq.data.split import Split
from oxq.measure.verdict.gathering import Twin
from oxq.models.runnable import Loader
from oxq.plan_files import Decisions
from oxq.progress import announce

# With fewer calls in all, even a count of every one would seldom settle a verdict.
_LEAST_CALLS = 48


@dataclass(frozen=True)
class Twins:
    """Two models with the result's ways, each fitted without one half of its samples. Each is built when asked for."""

    setup: Setup
    decisions: Decisions
    _built: dict[int, onnx.ModelProto] = field(default_factory=dict)

    def loaded(self, load: Loader) -> Iterator[Twin]:
        """Yield each twin, with the samples that shaped it and those that may judge it."""
        for half, (fitted, judged) in enumerate(self._halves()):
            if half not in self._built:
                announce("Fitting a twin, so that more samples can judge")
                setup = replace(self.setup, samples=Split(fitted, fitted, judged, "held-out"))
                decisions, _ = decide(setup, self.decisions)
                self._built[half] = exporter_of(setup, decisions)(decisions.plan)
            yield Twin(load(self._built[half]), fitted, judged)

    def _halves(self) -> Iterator[tuple[Samples, Samples]]:
        samples = self.setup.samples
        if not self._can_serve():
            return
        # Rare samples would skew the count, so they shape both twins. So do the held-out ones, which judge the result.
        rare = samples.rare or samples.test[:0]
        usual = replace(samples.used, calls=tuple(call for call in samples.used.calls if call not in rare.calls))
        middle = len(usual) // 2
        for others, judged in ((usual[middle:], usual[:middle]), (usual[:middle], usual[middle:])):
            yield others + samples.test + rare, judged

    def _can_serve(self) -> bool:
        """A stream's frames cannot be parted, and a decoder's many tokens gain little from more texts."""
        samples = self.setup.samples
        config = self.setup.config
        if samples.test_source != "held-out" or samples.test.stream or samples.test.decoder:
            return False
        # A budget for the agreement has chosen the ways by that very figure, and it is that figure which must meet it.
        if config.fast or config.min_agreement is not None or self.setup.source.is_quantized:
            return False
        return len(samples.used) + len(samples.test) >= _LEAST_CALLS
