"""The checks that a result must pass before anyone gets it."""

from __future__ import annotations

import numpy as np
import onnx

from oxq import bulk
from oxq.bulk import store
from oxq.data.samples import Samples
from oxq.errors import OxqError, cause
from oxq.facts.parts import Kernels
from oxq.graph import Feed
from oxq.graph.protos import all_nodes
from oxq.measure.checks.divergence import Loader, first_divergence
from oxq.measure.sqnr import Comparison
from oxq.models.runnable import Executable, Runnable
from oxq.runtime import in_parallel
from oxq.targets import Target

# The fused kernel of blockwise weights rounds its input too, which the nodes do not.
_MOST_GAP_DB, _MOST_BLOCKWISE_GAP_DB = 3.0, 20.0
# Closer to float than this, a gap is float's own rounding.
_CLOSE_ENOUGH_DB = 60.0
_TRIALS = 12
# Floats, and codes that stand for them. Other integers are indices, where any error is a large one.
_MEASURED = ("float16", "float32", "float64", "int8", "uint8")
_PLEASE_REPORT = "This is a fault in oxq or onnxruntime. Nothing was written; please report it with the model."


def check_format(model: onnx.ModelProto, original: onnx.ModelProto) -> str:
    """Run the full ONNX checker. Return a warning if the fault that it finds is one that the original has too."""
    if not (fault := _checker_fault(model)):
        return ""
    if not (inherited := _checker_fault(original)):
        raise OxqError(f"The result fails the ONNX checker: {fault} {_PLEASE_REPORT}")
    return f"The result runs, but fails the ONNX checker, as the float model does: {inherited}"


def _checker_fault(model: onnx.ModelProto) -> str:
    try:
        with bulk.loadable(model) as source:
            onnx.checker.check_model(source, full_check=True)
    except (onnx.checker.ValidationError, onnx.shape_inference.InferenceError) as error:
        return cause(error)
    return ""


def check_saturation(kernels: Kernels, target: Target) -> None:
    if kernels.saturating and target.pair_safe:
        raise OxqError(f"{kernels.saturating} kernels of the result could saturate. {_PLEASE_REPORT}")


def check_fusion(
    reference: Executable, model: onnx.ModelProto, load: Loader, loaded: Executable, samples: Samples
) -> None:
    if gap := runtime_gap("onnxruntime", reference, model, load, loaded, samples):
        raise OxqError(f"{gap} {_PLEASE_REPORT}")


def runtime_gap(
    runtime: str, reference: Executable, model: onnx.ModelProto, load: Loader, loaded: Executable, samples: Samples
) -> str:
    """What is amiss and where, if the `loaded` model is clearly worse than its graph."""
    is_blockwise = any(attribute.name == "block_size" for node in all_nodes(model) for attribute in node.attribute)
    literal = Runnable(model, "the int8 model", level="none", pooled=False)
    if not (gap := _gap(reference, loaded, literal, samples, _MOST_BLOCKWISE_GAP_DB if is_blockwise else _MOST_GAP_DB)):
        return ""
    figures = f"{runtime}'s kernels give {gap[0]:.1f} dB where the same graph run node by node gives {gap[1]:.1f} dB."
    return f"{figures} {first_divergence(model, load, list(samples[:2]), gap[0])}".strip()


def _gap(
    reference: Executable, fused: Executable, literal: Runnable, samples: Samples, most_db: float
) -> tuple[float, float] | None:
    """A wrong fusion leaves the fused run further from float than the graph run node by node.

    The two round differently, so either can be unlucky on a call. A fault shows on nearly all of them.
    """
    rng = np.random.default_rng(0)

    def varied(index: int) -> Feed:
        feed = samples[index % len(samples)]
        if index < len(samples):
            return feed
        # One with fewer axes is a setting, such as the scales of a Resize.
        floats = {name: x for name, x in feed.items() if x.dtype.kind == "f" and (x.ndim > 1 or len(feed) == 1)}
        return feed | {name: np.asarray(x * rng.uniform(0.9, 1, x.shape), x.dtype) for name, x in floats.items()}

    def decibels(feed: Feed) -> list[float]:
        want = {
            name: y
            for name, y in reference.run(feed).items()
            if isinstance(y, np.ndarray) and y.dtype.name in _MEASURED
        }
        errors = [Comparison([(want, model.run(feed))]).error for model in (fused, literal)]
        return [min(-10 * float(np.log10(max(error, 1e-30))), _CLOSE_ENOUGH_DB) for error in errors]

    worse, fine = [], 0
    each = map if store.current() else in_parallel  # Node by node, a call holds all the weights as floats.
    for got, allowed in each(decibels, map(varied, range(_TRIALS))):
        if got < allowed - most_db:
            worse.append((got, allowed))
        elif (fine := fine + 1) > _TRIALS // 4:
            return None
    got, allowed = np.median(worse, axis=0)
    return got, allowed
