"""Write the public benchmark cases, each as a folder with its model and its samples.

    python benchmarks/public_cases.py FOLDER

The weights come from Hugging Face, and the models through tf2onnx. The samples are random crops of the photos that
scikit-image ships. Needs the `bench` and `tf` extras.
"""

import sys
from pathlib import Path

import numpy as np
import skimage.data
import tensorflow as tf
import tf2onnx
from PIL import Image
from timm_networks import NETWORKS, build

SIDE, CALIBRATION, EVALUATION = 224, 128, 400
MEAN, STD = np.float32([123.675, 116.28, 103.53]), np.float32([58.395, 57.12, 57.375])
PHOTOS = ("astronaut.png", "camera.png", "chelsea.png", "coffee.png", "motorcycle_left.png", "rocket.jpg")


def crops(count, rng):
    photos = [Image.open(Path(skimage.data.data_dir, name)).convert("RGB") for name in PHOTOS]
    for index in range(count):
        photo = photos[index % len(photos)]
        side = rng.uniform(0.4, 1) * min(photo.size)
        left, top = rng.uniform(0, np.subtract(photo.size, side))
        pixels = np.asarray(photo.resize((SIDE, SIDE), box=(left, top, left + side, top + side)))
        yield (pixels[:, :: rng.choice([1, -1])] - MEAN) / STD


def main(root):
    samples = np.stack(list(crops(CALIBRATION + EVALUATION, np.random.default_rng(0))))
    for name in NETWORKS:
        (folder := root / name).mkdir(parents=True, exist_ok=True)
        np.save(folder / "calibration.npy", samples[:CALIBRATION])
        np.save(folder / "evaluation.npy", samples[CALIBRATION:])
        if not (folder / "model.onnx").exists():
            (network := build(name, SIDE)).save(folder / "model.keras")
            signature = [tf.TensorSpec((None, SIDE, SIDE, 3), tf.float32, name="image")]
            tf2onnx.convert.from_keras(network, signature, output_path=str(folder / "model.onnx"))


if __name__ == "__main__":
    main(Path(sys.argv[1]))
