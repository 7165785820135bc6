"""Hold the rewritten float graph against the user's own model, and find any rewrite that changes its results."""

from __future__ import annotations

from oxq.data.samples import Samples
from oxq.errors import OxqError
from oxq.graph import Feed, Graph
from oxq.graph.protos import write_model
from oxq.measure.sqnr import Comparison, numeric
from oxq.models.runnable import Executable
from oxq.rewrites.normalize import NORMALIZATIONS, normalize
from oxq.rewrites.suiting import SUITINGS, suited
from oxq.runtime import Session
from oxq.targets import Target

_CALLS = 2
# Sums in another order stay far above the first. In float16, or in a touchy model, they stay above the second.
_EXACT_DB = 60
_CLOSE_DB = 30


def faulty_rewrites(graph: Graph, reference: Executable, samples: Samples, target: Target) -> frozenset[str]:
    """The names of those to leave out. `graph` is the model as the front end gave it."""
    feeds = list(samples[:_CALLS])
    expected = [numeric(reference.run(feed)) for feed in feeds]

    def is_exact(without: frozenset[str], least_db: float) -> bool:
        rewritten = suited(normalize(graph, without), target, feeds[0], without)
        try:
            session = Session(write_model(rewritten), pooled=False)
            return _agree(expected, [session.run(feed) for feed in feeds], least_db)
        except OxqError:
            return False  # The user's model loads and runs, so a rewrite has broken it.

    if is_exact(frozenset(), _EXACT_DB) or not _agree(expected, [reference.run(feed) for feed in feeds], _EXACT_DB):
        return frozenset()  # A model with random ops does not even agree with itself.
    suspects = frozenset((*NORMALIZATIONS, *SUITINGS))
    least_db = next((limit for limit in (_EXACT_DB, _CLOSE_DB) if is_exact(suspects, limit)), None)
    if least_db is None:
        raise OxqError(
            f"At opset {graph.opset}, and with its constants folded, the model no longer gives its own results. "
            f"Upgrade the onnx package, or export the model at opset {graph.opset}."
        )
    if is_exact(frozenset(), least_db):
        return frozenset()
    for name in (*NORMALIZATIONS, *SUITINGS):
        if is_exact(suspects - {name}, least_db):
            suspects -= {name}
    return suspects


def _agree(expected: list[Feed], actual: list[Feed], least_db: float) -> bool:
    """Float's own rounding can tip a choice on one call, and all that follows from it. A fault shows on each."""
    for name in expected[0]:
        calls = [Comparison([({name: want[name]}, got)]).outputs[0] for want, got in zip(expected, actual, strict=True)]
        is_close = [not call.shape_mismatches and (call.sqnr_db >= least_db or call.max_error < 1e-6) for call in calls]
        if not any(is_close):
            return False
    return True
