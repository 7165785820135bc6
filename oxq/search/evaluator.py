"""The one evaluator that every search asks."""

from __future__ import annotations

from dataclasses import dataclass
from functools import partial

import onnx

from oxq.data.samples import Samples
from oxq.emit.export import Exporter
from oxq.graph import Array, Feed, Graph
from oxq.graph.integer_io import encoded, read_codings
from oxq.measure.checks.divergence import load_on
from oxq.measure.tasks.outputs import proxy_errors
from oxq.measure.verdict.judge import Judge
from oxq.measure.verdict.with_library import has_fused_ops, library_fault
from oxq.models.optional_inputs import defaults_in
from oxq.models.runnable import Executable, Runnable
from oxq.plan import Plan
from oxq.rewrites.integer_inputs import as_pinned
from oxq.runtime import return_freed_memory
from oxq.targets import Target


@dataclass(frozen=True)
class Evaluator:
    judge: Judge
    export: Exporter
    target: Target

    def inside(self, samples: Samples, graph: Graph) -> Samples:
        """Give the samples as a plan's graph takes them, which differs where its inputs are pinned or optional."""
        if defaults := defaults_in(graph, self.export.original):
            samples = samples.mapped(lambda feed: defaults | feed)
        if codings := read_codings(self.export.original):
            samples = samples.mapped(lambda feed: encoded(feed, codings))
        return samples.mapped(partial(as_pinned, graph, self.export.inputs)) if self.export.inputs else samples

    def load(self, model: onnx.ModelProto) -> Runnable:
        """Load a candidate. Fused blocks round their pixels only in the library, so they are judged with it."""
        fused = has_fused_ops(model) and not library_fault()
        return Runnable(model, "the int8 model", arithmetic=self.target.arithmetic, fused=fused)

    def load_as_reported(self, model: onnx.ModelProto) -> Executable:
        return (
            self.load(model) if self.target.runtime.is_host else load_on(self.target.runtime, model, "the int8 model")
        )

    def errors(self, plan: Plan, samples: Samples) -> Array:
        """Give each call's share of the error, by the smooth stand-in for each task's decisions."""
        return_freed_memory()
        errors = self.errors_of(self.load(self.export(plan)), samples)
        self.make_room(samples[0])
        return errors

    def errors_of(self, model: Executable, samples: Samples) -> Array:
        return proxy_errors(self.judge.tasks, self.judge.reference, model, samples)

    def make_room(self, feed: Feed) -> None:
        """Free the float model's memory. It is idle through calibration and fitting, which need that."""
        if isinstance(reference := self.judge.reference, Runnable):
            reference.session.empty_pool(reference.encode(feed))
