"""Write the default benchmark cases into a folder: the fixture, and Keras applications.

The applications have random weights, so their figures speak of speed and size, not of a trained network's accuracy.
Their pictures are the fixture's, tiled.
"""

import shutil
import sys
from pathlib import Path

import keras
import numpy as np
import tensorflow as tf
import tf2onnx

FIXTURES = Path(__file__).resolve().parent.parent / "fixtures"
APPLICATIONS = {
    "mobilenet_v2": keras.applications.MobileNetV2,
    "mobilenet_v3_small": keras.applications.MobileNetV3Small,
}


def write_samples(folder, samples):
    folder.mkdir(parents=True, exist_ok=True)
    for name, half in zip(("calibration", "evaluation"), np.split(samples, 2), strict=True):
        np.save(folder / f"{name}.npy", half)


def mosaics(images, count):
    tiles = images[np.random.default_rng(0).integers(len(images), size=(count, 8, 8, 3)), :, :, 0]
    return 255 * tiles.transpose(0, 1, 4, 2, 5, 3).reshape(count, 224, 224, 3)


def export(application, pictures, path):
    keras.utils.set_random_seed(0)
    network = application(input_shape=pictures.shape[1:], weights=None, classifier_activation=None)
    # Untrained statistics would let the signal die out. One pass with no momentum takes real ones.
    for layer in network.layers:
        if isinstance(layer, keras.layers.BatchNormalization):
            layer.momentum = 0
    network(pictures[:16], training=True)
    signature = [tf.TensorSpec((None, *pictures.shape[1:]), tf.float32, name="image")]
    tf2onnx.convert.from_keras(network, signature, output_path=str(path))


def main(root):
    images = np.load(FIXTURES / "samples.npy")
    write_samples(root / "fixture", images)
    shutil.copyfile(FIXTURES / "model.onnx", root / "fixture/model.onnx")
    for name, application in APPLICATIONS.items():
        if not (root / name / "model.onnx").exists():
            write_samples(root / name, pictures := mosaics(images, 128))
            export(application, pictures, root / name / "model.onnx")


if __name__ == "__main__":
    main(Path(sys.argv[1]))
