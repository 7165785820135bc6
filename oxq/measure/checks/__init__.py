"""Check a converted or quantized model: that it is valid, that it fuses, and that its runtime computes it correctly.

- `conversion.py` compares a model that tf2onnx converted with TensorFlow's own outputs.
- `model.py` has the single checks of a quantized model: the ONNX checker, saturation and wrong fusions.
- `on_target.py` runs those checks on the target's runtime, counts the kernels and times the model.
- `divergence.py` names the node at which a runtime refuses a model or goes wrong.
- `unrounded.py` takes the rounding out of a quantized model, to give those checks a reference.
"""
