"""The files that the manual's examples name."""

import shutil

import numpy as np
import onnx
from graphs import FIXTURE, FIXTURES, LABELS, SAMPLES, Sketch
from language_models import decoder, texts, write_tokenizer
from PIL import Image


def write_what_examples_read(folder, page):
    samples, labels = np.load(SAMPLES)[:40], np.load(LABELS)[:40]
    shutil.copy(FIXTURE, folder)
    np.save(folder / "samples.npy", samples)
    np.save(folder / "fresh.npy", np.load(SAMPLES)[40:])
    np.save(folder / "labels.npy", labels)
    np.save(folder / "frames.npy", np.random.default_rng(0).normal(size=(200, 32)).astype(np.float32))
    for index, (sample, label) in enumerate(zip(samples, labels, strict=True)):
        (folder / f"photos/{label}").mkdir(parents=True, exist_ok=True)
        Image.fromarray(np.uint8(255 * sample[..., 0])).save(folder / f"photos/{label}/{index}.png")
    for name in ("examples", "fixtures"):
        shutil.copytree(FIXTURES.parent / name, folder / name)
    for name, write in WRITERS.items():
        if name in page:
            write(folder / name)


def plain_keras(path):
    import keras

    layers = [keras.Input((28, 28, 1)), keras.layers.Conv2D(8, 3, activation="swish"), keras.layers.Flatten()]
    keras.Sequential([*layers, keras.layers.Dense(10)]).save(path)


def efficientnet(path):
    import keras
    from keras.src.applications.efficientnet import DEFAULT_BLOCKS_ARGS, EfficientNet

    keras.utils.set_random_seed(0)
    sizes = {"input_shape": (32, 32, 3), "blocks_args": DEFAULT_BLOCKS_ARGS[:2], "classes": 10}
    EfficientNet(0.25, 1, 32, weights=None, **sizes).save(path)


def detector(path):
    s = Sketch(1, 3, 32, 32)
    features = s.Relu(s.conv(s.Relu(s.conv(s.x, 3, 8, 3, strides=[2, 2])), 8, 16, 3, strides=[2, 2]))

    def head(width, gain):
        return s.Reshape(s.Transpose(s.conv(features, 16, width, gain=gain), perm=[0, 2, 3, 1]), [1, 64, width])

    corners = np.indices((8, 8)).reshape(2, 64).T * 4.0
    boxes = s.Add(head(4, 1.0), np.hstack([corners, corners + 8]), name="boxes")
    onnx.save(s.model(boxes, s.Sigmoid(s.Sub(head(3, 8.0), 4.0), name="scores")), path)


def voice(path):
    s = Sketch(1, 32)
    frame = s.Mul(s.x, s.Div(s.Cast(s.input("sr", dtype=np.int64), to=onnx.TensorProto.FLOAT), 16000.0))
    state = s.Tanh(s.Add(s.dense(frame, 32, 32), s.dense(s.input("state", 1, 32), 32, 32)))
    s.nodes.append(onnx.helper.make_node("Identity", [state], ["next_state"]))
    onnx.save(s.model(s.Sigmoid(s.dense(state, 32, 1), name="voiced"), "next_state"), path)


def language_model(path):
    path.mkdir()
    write_tokenizer(path)
    onnx.save(decoder(), path / "model.onnx")
    path.with_name("texts.txt").write_text("\n".join(texts(8)))


WRITERS = {
    "smollm2": language_model,
    "model.keras": plain_keras,
    "efficientnet.keras": efficientnet,
    "detector.onnx": detector,
    "voice.onnx": voice,
}
