"""Run a model that oxq made, on zeros. It needs only numpy and onnxruntime.

python run_model.py MODEL [LIBRARY]
"""

import sys

import numpy as np
import onnxruntime as ort

model, *libraries = sys.argv[1:]
options = ort.SessionOptions()
for library in libraries:  # The file that `oxq fused-ops` writes.
    options.register_custom_ops_library(library)
session = ort.InferenceSession(model, options, providers=["CPUExecutionProvider"])

(image,) = session.get_inputs()
shape = [size if isinstance(size, int) else 1 for size in image.shape]
scores = session.run(None, {image.name: np.zeros(shape, np.float32)})[0]
print(*(f"{score:.4f}" for score in scores.ravel()[:10]))
