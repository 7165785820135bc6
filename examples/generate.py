"""Continue a text with a decoder that was exported with its cache. It needs no torch.

python generate.py FOLDER TEXT
"""

import sys
from pathlib import Path

import numpy as np
import onnxruntime as ort
from tokenizers import Tokenizer

folder, text = Path(sys.argv[1]), sys.argv[2]
tokenizer = Tokenizer.from_file(str(folder / "tokenizer.json"))
session = ort.InferenceSession(folder / "model.onnx", providers=["CPUExecutionProvider"])
inputs = {x.name: x.shape for x in session.get_inputs()}

# Each entry of the cache is (batch, heads, tokens so far, width).
cache = {name: np.zeros((1, shape[1], 0, shape[3]), np.float32) for name, shape in inputs.items() if "past" in name}
tokens, cached = tokenizer.encode(text).ids, 0
for _ in range(24):
    feed = {
        "input_ids": np.array([tokens[cached:]]),
        "attention_mask": np.ones((1, len(tokens)), np.int64),
        "position_ids": np.arange(cached, len(tokens))[None],
    }
    logits, *present = session.run(None, {name: x for name, x in feed.items() if name in inputs} | cache)
    cache, cached = dict(zip(cache, present, strict=True)), len(tokens)
    tokens.append(int(logits[0, -1].argmax()))
print(tokenizer.decode(tokens))
