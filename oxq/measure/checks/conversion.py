"""Compare a converted model with TensorFlow's own outputs, since tf2onnx can go wrong in silence."""

from __future__ import annotations

import math

from oxq.data.samples import Samples
from oxq.errors import OxqError
from oxq.measure.sqnr import Comparison, numeric
from oxq.models.runnable import Runnable
from oxq.models.source import Source

_CALLS = 4
_MIN_SQNR_DB = 50.0
# Two runtimes round a quantized model's values differently, a step at a time, and that builds up.
_MIN_QUANTIZED_SQNR_DB = 10.0


def check_conversion(source: Source, converted: Runnable, samples: Samples) -> list[str]:
    """Raise an error if the model was converted wrongly, and otherwise return its notices.

    For a converted model, the first notice says how closely it matches.
    """
    if not source.original:
        return list(source.notices)
    comparison = Comparison()
    for feed in samples[:_CALLS]:
        comparison.add(numeric(source.original(feed)), converted.run(feed))
    needed_db = _MIN_QUANTIZED_SQNR_DB if source.is_quantized else _MIN_SQNR_DB
    for output in comparison.outputs:
        if output.sqnr_db < needed_db:
            raise OxqError(
                f"tf2onnx converted {source.name} wrongly: output {output.name!r} differs from TensorFlow's by up to "
                f"{output.max_error:.3g} ({output.sqnr_db:.1f} dB, and {needed_db:g} is needed). Look for a layer that "
                "is random at inference, or export the model in another form."
            )
    closeness = "exactly" if comparison.sqnr_db == math.inf else f"to {comparison.sqnr_db:.0f} dB"
    return [f"Converted with tf2onnx, which matches TensorFlow's outputs {closeness}.", *source.notices]
