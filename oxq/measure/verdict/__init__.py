"""Judge how much of the float model's decisions a quantized one keeps: faithful, degraded or unproven."""
