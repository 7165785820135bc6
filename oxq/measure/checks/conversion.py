"""Hold a converted model against TensorFlow's own outputs, since tf2onnx can go wrong in silence."""

from __future__ import annotations

import math

from oxq.data.samples import Samples
from oxq.errors import OxqError
from oxq.measure.sqnr import Comparison, numeric
from oxq.models.runnable import Runnable
from oxq.models.source import Source

_CALLS = 4
# Two runtimes round a quantized model's values differently, a step at a time, and that builds up.
_LEAST_DB, _LEAST_QUANTIZED_DB = 50.0, 10.0


def check_conversion(source: Source, converted: Runnable, samples: Samples) -> list[str]:
    """A notice of how close it is, if the model was converted."""
    if not source.original:
        return list(source.notices)
    comparison = Comparison((numeric(source.original(feed)), converted.run(feed)) for feed in samples[:_CALLS])
    least = _LEAST_QUANTIZED_DB if source.is_quantized else _LEAST_DB
    for output in comparison.outputs:
        if output.sqnr_db < least:
            raise OxqError(
                f"tf2onnx converted {source.name} wrongly: output {output.name!r} differs from TensorFlow's by up to "
                f"{output.max_error:.3g} ({output.sqnr_db:.1f} dB, and {least:g} is needed). Look for a layer that is "
                "random at inference, or export the model in another form."
            )
    closeness = "exactly" if comparison.sqnr_db == math.inf else f"to {comparison.sqnr_db:.0f} dB"
    return [f"Converted with tf2onnx, which matches TensorFlow's outputs {closeness}.", *source.notices]
