"""One record per op. Their patterns take precedence in this order."""

from oxq.ops.records import activations, layers, movement

RECORDS = (*layers.RECORDS, *activations.RECORDS, *movement.RECORDS)
