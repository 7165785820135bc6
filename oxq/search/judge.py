"""The one evaluator that every search asks."""

from __future__ import annotations

from dataclasses import dataclass
from functools import partial

import onnx

from oxq.emit.export import Exporter
from oxq.load.samples import Samples
from oxq.graph import Graph
from oxq.normalize.pixels import as_pinned
from oxq.plan import Plan
from oxq.targets import Target
from oxq.verify.fidelity import Comparison, outputs_of
from oxq.verify.runnable import Runnable


@dataclass(frozen=True)
class Judge:
    reference: Runnable
    export: Exporter
    target: Target

    def inside(self, samples: Samples, graph: Graph) -> Samples:
        """The samples as a plan's graph takes them, which differs where its inputs are pinned."""
        return samples.mapped(partial(as_pinned, graph, self.export.inputs)) if self.export.inputs else samples

    def load(self, model: onnx.ModelProto) -> Runnable:
        """With the target's arithmetic: on another CPU, a search would otherwise learn to avoid saturation."""
        return Runnable(model, "the int8 model", exact=not self.target.pair_safe)

    def compare(self, model: Runnable, samples: Samples) -> Comparison:
        return Comparison(zip(outputs_of(self.reference, samples), outputs_of(model, samples), strict=True))

    def error(self, plan: Plan, samples: Samples) -> float:
        return self.compare(self.load(self.export(plan)), samples).error
