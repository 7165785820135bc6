"""Check a converted or quantized model: that it is valid, that it fuses, and that its runtime computes it rightly."""
