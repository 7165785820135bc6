"""The one evaluator that every search asks."""

from __future__ import annotations

from dataclasses import dataclass
from functools import partial

import numpy as np
import onnx

from oxq.data.samples import Samples
from oxq.emit.export import Exporter
from oxq.graph import Array, Graph
from oxq.measure.fidelity import Comparison, Outputs, is_classifier, outputs_of
from oxq.models.runnable import Executable, Runnable
from oxq.ops import source_of
from oxq.plan import Plan
from oxq.rewrites.integer_inputs import as_pinned
from oxq.targets import Target

_LEAST_PROBABILITY = 1e-6


@dataclass(frozen=True)
class Evaluator:
    reference: Runnable
    export: Exporter
    target: Target

    def inside(self, samples: Samples, graph: Graph) -> Samples:
        """The samples as a plan's graph takes them, which differs where its inputs are pinned."""
        samples = samples.mapped(self.reference.encode) if self.reference.codings else samples
        return samples.mapped(partial(as_pinned, graph, self.export.inputs)) if self.export.inputs else samples

    def load(self, model: onnx.ModelProto) -> Runnable:
        return Runnable(model, "the int8 model", arithmetic=self.target.arithmetic)

    def load_as_reported(self, model: onnx.ModelProto) -> Executable:
        return self.load(model) if self.target.on_cpu_kernels else self.target.runtime.load(model, "the int8 model")

    def compare(self, model: Executable, samples: Samples) -> Comparison:
        return Comparison(zip(outputs_of(self.reference, samples), outputs_of(model, samples), strict=True))

    def errors(self, plan: Plan, samples: Samples, *, ranks_only: bool = False) -> Array:
        """Each call's share of the noise over signal, with probabilities compared as log-odds.

        Confident ones hide the error of all but a few samples, and among a few dozen those would decide by chance.
        `ranks_only` leaves out what all of a classifier's scores have in common, which cannot change its choice.
        """
        graph = plan.graph
        squashed = [name for name in graph.outputs if graph.producer(source_of(graph, name), "Softmax", "Sigmoid")]
        least = _LEAST_PROBABILITY if self.export.io == "float" else 1 / 256

        def unsquashed(outputs: Outputs) -> Outputs:
            clipped = {name: outputs[name].clip(least, 1 - least) for name in squashed}
            scores = outputs | {name: np.log(p / (1 - p)) for name, p in clipped.items()}
            ranked = {name: y for name, y in scores.items() if ranks_only and is_classifier(y) and y.size > len(y)}
            return scores | {name: y - y.mean(tuple(range(1, y.ndim)), keepdims=True) for name, y in ranked.items()}

        sides = (
            map(unsquashed, outputs_of(model, samples)) for model in (self.reference, self.load(self.export(plan)))
        )
        total, noises = Comparison(), []
        for pair in zip(*sides, strict=True):
            total.add(*pair)
            noises.append(list(Comparison([pair]).noises.values()))
        signals = np.array([signal or 1 for signal in total.signals.values()])
        return np.asarray((np.array(noises) / signals).sum(axis=1) / (len(signals) or 1))
