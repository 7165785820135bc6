"""Facts about a model as onnxruntime really runs it. A plan is only a hope until then."""
