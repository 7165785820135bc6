"""A language model or an embedder by oxq and by onnxruntime's own quantizers, on texts that shaped none of them.

    python benchmarks/language.py FOLDER     an export with model.onnx and its tokenizer
    python benchmarks/language.py rates      the cost model's two rates for groupwise products, on this CPU

The texts are from Python's own documentation. Needs the `language` and `bench` extras.
"""

import logging
import sys
import tempfile
from functools import partial
from pathlib import Path
from pydoc_data.topics import topics

import numpy as np
import onnx
from onnx import helper, numpy_helper
from onnxruntime.quantization import quantize_dynamic
from onnxruntime.quantization.matmul_nbits_quantizer import DefaultWeightOnlyQuantConfig, MatMulNBitsQuantizer

import oxq
from oxq.emit.groupwise import groupwise_product
from oxq.measure.timing import cpu_name, race
from oxq.models.runnable import Runnable

CALIBRATION, EVALUATION, WORDS = 48, 32, 90


def passages():
    words = [word for word in " ".join(topics.values()).split() if word[0].isalpha()]
    found = sorted({" ".join(words[start : start + WORDS]) for start in range(0, len(words) - WORDS, WORDS)})
    return np.random.default_rng(0).permutation(found)[: CALIBRATION + EVALUATION].tolist()


def by_oxq(model, target, **options):
    oxq.quantize(model, passages()[:CALIBRATION], **options).save(target)


def in_blocks(model, target, bits):
    """With integer arithmetic, which is its fastest, on its smallest usual block, which is its most faithful."""
    settings = DefaultWeightOnlyQuantConfig(block_size=32, is_symmetric=True, accuracy_level=4, bits=bits)
    quantizer = MatMulNBitsQuantizer(str(model), algo_config=settings)
    quantizer.process()
    quantizer.model.save_model_to_file(str(target))


RECIPES = {
    "oxq": by_oxq,
    "onnxruntime, dynamic": partial(quantize_dynamic, per_channel=True, reduce_range=True),
    "onnxruntime, 8-bit blocks": partial(in_blocks, bits=8),
    "oxq --weight-bits 4": partial(by_oxq, weight_bits=4),
    "onnxruntime, 4-bit blocks": partial(in_blocks, bits=4),
}


def compare(folder):
    model = next(path for path in (folder / "model.onnx", folder / "onnx" / "model.onnx") if path.exists())
    print("| Model | Next tokens kept, % | KL | Cosine | Speed, a prompt | Speed, a token | MB |\n" + "|---" * 7 + "|")
    for name, recipe in RECIPES.items():
        with tempfile.TemporaryDirectory() as scratch:
            recipe(model, target := Path(scratch, "model.onnx"))
            found = oxq.diff(model, target, passages()[CALIBRATION:])
        output, token = found.outputs[0], found.token_speed and found.token_speed.speedup
        figures = [found.agreement, output.kl_divergence, output.cosine, found.speed.speedup, token]
        cells = ["" if figure is None else f"{figure:.4g}" for figure in figures]
        print(f"| {name} | {' | '.join(cells)} | {found.size.int8_bytes / 1e6:.0f} |", flush=True)


def rates(rows=128, inputs=1024, outputs=2048):
    def loaded(block):
        weights = {"w": np.ones((inputs, outputs), np.int8), "s": np.ones((inputs // block, outputs), np.float32)}
        nodes = groupwise_product("x", list(weights), block, "", "y", str)
        ends = [[helper.make_tensor_value_info(name, 1, [rows, n])] for name, n in (("x", inputs), ("y", outputs))]
        graph = helper.make_graph(nodes, "g", *ends, [numpy_helper.from_array(x, n) for n, x in weights.items()])
        return Runnable(
            helper.make_model(graph, opset_imports=[onnx.OperatorSetIdProto(version=21)], ir_version=10), ""
        )

    times = race([loaded(32), loaded(64)], {"x": np.ones((rows, inputs), np.float32)}, 3).min(axis=0)
    product, total = np.linalg.solve([[1, 1 / 32], [1, 1 / 64]], 1e9 * times / (rows * inputs * outputs))
    print(f'"groupwise product": {product:.2g}\n"groupwise sum": {total:.2g}')


if __name__ == "__main__":
    logging.disable(logging.WARNING)
    rates() if sys.argv[1] == "rates" else compare(Path(sys.argv[1]))
    print(f"\nCPU: {cpu_name()}")
