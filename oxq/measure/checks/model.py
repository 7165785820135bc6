"""The checks that a result must pass before anyone gets it."""

from __future__ import annotations

from collections.abc import Iterator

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
from oxq.measure.sqnr import Comparison, Outputs
from oxq.models.runnable import Executable, Runnable
from oxq.runtime import in_parallel
from oxq.targets import Target

_MAX_GAP_DB = 3.0
# The fused kernel of group-wise weights rounds its input too, which the nodes do not.
_MAX_GROUPWISE_GAP_DB = 20.0
# Closer to float than this, a gap is float's own rounding.
_SQNR_CEILING_DB = 60.0
_TRIALS = 12
# A fault shows on nearly all trials, so more passes than this clear the model.
_MAX_LUCKY_PASSES = _TRIALS // 4
_DIVERGENCE_CALLS = 2
# Floats, and codes that stand for them. Other integers are indices, where any error is a large one.
_MEASURED_DTYPES = ("float16", "float32", "float64", "int8", "uint8")
_PLEASE_REPORT = "This is a fault in oxq or onnxruntime. Nothing was written; please report it with the model."


def check_format(model: onnx.ModelProto, original: onnx.ModelProto) -> str:
    """Run the full ONNX checker, and raise an error if the model fails it.

    If the original fails it too, return a warning instead. Otherwise the result is empty.
    """
    fault = _checker_fault(model)
    if not fault:
        return ""
    inherited_fault = _checker_fault(original)
    if not inherited_fault:
        raise OxqError(f"The result fails the ONNX checker: {fault} {_PLEASE_REPORT}")
    return f"The result runs, but fails the ONNX checker, as the float model does: {inherited_fault}"


def _checker_fault(model: onnx.ModelProto) -> str:
    try:
        with bulk.loadable(model) as source:
            onnx.checker.check_model(source, full_check=True)
    except (onnx.checker.ValidationError, onnx.shape_inference.InferenceError) as error:
        return cause(error)
    return ""


def check_saturation(kernels: Kernels, target: Target) -> None:
    """Raise an error if any kernel could saturate on a target that promises that none can."""
    if kernels.saturating and target.form.pair_safe:
        raise OxqError(f"{kernels.saturating} kernels of the result could saturate. {_PLEASE_REPORT}")


def check_fusion(
    reference: Executable, model: onnx.ModelProto, load: Loader, loaded: Executable, samples: Samples
) -> None:
    """Raise an error if onnxruntime's fused kernels are clearly less accurate than the graph that they replace."""
    gap = runtime_gap("onnxruntime", reference, model, load, loaded, samples)
    if gap:
        raise OxqError(f"{gap} {_PLEASE_REPORT}")


def runtime_gap(
    runtime: str, reference: Executable, model: onnx.ModelProto, load: Loader, loaded: Executable, samples: Samples
) -> str:
    """Say by how much, and from which node on, the `loaded` model is worse than its graph run node by node.

    The result is empty unless it is clearly worse, which is the sign of a wrong fusion or kernel.
    """
    max_gap_db = _MAX_GROUPWISE_GAP_DB if _has_groupwise_weights(model) else _MAX_GAP_DB
    unfused = Runnable(model, "the int8 model", level="none", pooled=False)
    gap = _consistent_gap(reference, loaded, unfused, samples, max_gap_db)
    if not gap:
        return ""
    fused_db, unfused_db = gap
    figures = (
        f"{runtime}'s kernels give {fused_db:.1f} dB where the same graph run node by node gives {unfused_db:.1f} dB."
    )
    where = first_divergence(model, load, list(samples[:_DIVERGENCE_CALLS]), fused_db)
    return f"{figures} {where}".strip()


def _has_groupwise_weights(model: onnx.ModelProto) -> bool:
    return any(attribute.name == "block_size" for node in all_nodes(model) for attribute in node.attribute)


def _consistent_gap(
    reference: Executable, fused: Executable, unfused: Runnable, samples: Samples, max_gap_db: float
) -> tuple[float, float] | None:
    """Return the median SQNR of the fused and of the unfused run, if the fused one is worse on nearly all trials.

    The two round differently, so either can be unlucky on a single call.
    """

    def both_sqnrs(feed: Feed) -> tuple[float, float]:
        want = _measured_outputs(reference.run(feed))
        return _capped_sqnr(want, fused.run(feed)), _capped_sqnr(want, unfused.run(feed))

    # Node by node, a call holds all the weights as floats, so a large model runs one call at a time.
    run_all = map if store.current() else in_parallel
    failures = []
    passes = 0
    for fused_db, unfused_db in run_all(both_sqnrs, _trial_feeds(samples)):
        if fused_db < unfused_db - max_gap_db:
            failures.append((fused_db, unfused_db))
        else:
            passes += 1
        if passes > _MAX_LUCKY_PASSES:
            return None
    fused_db, unfused_db = np.median(failures, axis=0)
    return fused_db, unfused_db


def _trial_feeds(samples: Samples) -> Iterator[Feed]:
    """Yield a feed for each trial: the samples, and then perturbed copies of them if they are too few."""
    rng = np.random.default_rng(0)
    for index in range(_TRIALS):
        feed = samples[index % len(samples)]
        yield feed if index < len(samples) else _perturbed(feed, rng)


def _perturbed(feed: Feed, rng: np.random.Generator) -> Feed:
    """Shrink each value of the float inputs by up to a tenth."""
    perturbed = dict(feed)
    for name, x in feed.items():
        is_setting = x.ndim <= 1 and len(feed) > 1  # Such as the scales of a Resize.
        if x.dtype.kind == "f" and not is_setting:
            perturbed[name] = np.asarray(x * rng.uniform(0.9, 1, x.shape), x.dtype)
    return perturbed


def _measured_outputs(outputs: Outputs) -> Outputs:
    return {name: y for name, y in outputs.items() if isinstance(y, np.ndarray) and y.dtype.name in _MEASURED_DTYPES}


def _capped_sqnr(want: Outputs, got: Outputs) -> float:
    error = Comparison([(want, got)]).error
    sqnr_db = -10 * float(np.log10(max(error, 1e-30)))
    return min(sqnr_db, _SQNR_CEILING_DB)
