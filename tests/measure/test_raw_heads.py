"""A detector's raw heads are paired across their levels, and judged by the boxes that decoding them would give."""

import numpy as np
import pytest
from graphs import Sketch

import oxq

COUNT = 24
SIDE = 64
STRIDES = (8, 16)


def level(stride, reach, finds_second):
    """Scores and sides for one grid. Each picture has two objects, and two neighbouring anchors see the first."""
    cells = SIDE // stride
    rng = np.random.default_rng(stride)
    logits = rng.normal(-7, 0.3, (COUNT, cells**2, 3))
    if stride == 8:
        logits[:, [9, 10], 0] = [3, 2]
    else:
        logits[:, 10, 1] = np.where(finds_second, 3, -2)
    return logits, reach + rng.uniform(0, 0.2, (COUNT, cells**2, 4))


def distributions(distances, count):
    return -np.square(np.arange(count) - distances[..., None]).reshape(*distances.shape[:2], -1)


def probabilities(logits):
    return 1 / (1 + np.exp(-logits))


def as_map(rows):
    side = round(rows.shape[1] ** 0.5)
    return rows.transpose(0, 2, 1).reshape(COUNT, -1, side, side)


#: From a level's logits and distances to its outputs.
HEADS = {
    "rows": lambda logits, sides: [probabilities(logits), distributions(sides, 8)],
    "maps": lambda logits, sides: [as_map(distributions(sides, 17)), as_map(logits)],
    "sides first": lambda logits, sides: [as_map(np.dstack([distributions(sides, 16), logits]))],
    "scores first": lambda logits, sides: [np.dstack([probabilities(logits), distributions(sides, 8)])],
    "distances": lambda logits, sides: [probabilities(logits), sides, np.dstack([sides] * 3)[..., :10]],
}


def compared(head, **changes):
    """Each model picks its outputs from a table, by the number in the picture's first pixel."""

    def model(reach=3.0, finds_second=True):
        s = Sketch("N", 3, SIDE, SIDE)
        number = s.Cast(s.Gather(s.Flatten(s.x), 0, axis=1), to=7)
        tables = [y for stride in STRIDES for y in HEADS[head](*level(stride, reach, finds_second))]
        return s.model(*(s.Gather(table, number, name=f"y{index}") for index, table in enumerate(tables)))

    pictures = np.random.default_rng(0).normal(size=(COUNT, 3, SIDE, SIDE))
    pictures[:, 0, 0, 0] = np.arange(COUNT)
    return oxq.diff(model(), model(**changes), np.float32(pictures))


@pytest.mark.parametrize("head", HEADS)
def test_the_agreement_is_the_f1_of_all_levels_after_suppression(head):
    fewer = compared(head, finds_second=np.arange(COUNT) % 2)
    assert {(output.task, round(output.agreement, 3)) for output in fewer.outputs} == {("boxes", round(600 / 7, 3))}
    assert (compared(head, reach=3.1).agreement, compared(head, reach=5.0).agreement) == (100, 0)


def test_raw_heads_are_quantized_with_the_gradients_of_their_boxes():
    s = Sketch("N", 3, 32, 32)
    features = s.x
    outputs = []
    for inputs in (3, 16):
        features = s.Relu(s.conv(features, inputs, 16, 3, strides=[2, 2]))
        outputs += [s.Sigmoid(s.Sub(s.conv(features, 16, 2, gain=3.0), 5.0)), s.conv(features, 16, 32)]
    report = oxq.quantize(s.model(*outputs), np.float32(s.normal(8, 3, 32, 32))).report
    assert {output.reading for output in report.outputs} == {
        "boxes, as a distribution for each side, with a score over 0.5"
    }
    assert report.frontier and not any("tracing" in warning for warning in report.warnings)
