"""Any model becomes one clean ONNX graph."""
