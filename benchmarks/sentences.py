"""Quantize all-MiniLM-L6-v2, and compare sentence embeddings on sentences that it was not calibrated on.

    python benchmarks/sentences.py

Needs the `bench` extra and `pip install "tokenizers<1"`. The sentences are from Python's own documentation.
"""

import re
from pydoc_data.topics import topics

import numpy as np
import onnxruntime as ort
from huggingface_hub import hf_hub_download
from tokenizers import Tokenizer

import oxq

MODEL = "Xenova/all-MiniLM-L6-v2"
CALIBRATION, EVALUATION = 128, 300


def sentences():
    text = " ".join(" ".join(topics.values()).split())
    found = sorted({sentence for sentence in re.split(r"(?<=[a-z]\.) (?=[A-Z])", text) if len(sentence) > 10})
    return np.random.default_rng(0).permutation(found)[: CALIBRATION + EVALUATION]


def embeddings(model, feeds):
    session = ort.InferenceSession(model, providers=["CPUExecutionProvider"])
    means = np.array([session.run(None, feed)[0][0].mean(axis=0) for feed in feeds])
    return means / np.linalg.norm(means, axis=1, keepdims=True)


def main():
    path = hf_hub_download(MODEL, "onnx/model.onnx")
    tokenizer = Tokenizer.from_file(hf_hub_download(MODEL, "tokenizer.json"))
    feeds = []
    for sentence in sentences():
        encoded = tokenizer.encode(str(sentence))
        ids = np.array([encoded.ids[: sum(encoded.attention_mask)]])
        feeds.append({"input_ids": ids, "attention_mask": np.ones_like(ids), "token_type_ids": np.zeros_like(ids)})
    result = oxq.quantize(path, feeds[:CALIBRATION])
    print(result.report)

    fresh = feeds[CALIBRATION:]
    cosines = (embeddings(path, fresh) * embeddings(result.model.SerializeToString(), fresh)).sum(axis=1)
    lengths = [feed["input_ids"].size for feed in fresh]
    print(f"\n{len(fresh)} sentences of {min(lengths)} to {max(lengths)} tokens")
    print(f"cosine: mean {cosines.mean():.4f}, least {cosines.min():.4f}")
    for length in (np.median(lengths), max(lengths)):
        feed = min(fresh, key=lambda feed: abs(feed["input_ids"].size - length))
        print(f"{feed['input_ids'].size} tokens: {oxq.diff(path, result.model, [feed]).speed.speedup:.2f}× float")


if __name__ == "__main__":
    main()
