"""The allocator weighs a voice's errors by the probe, and the verdict by the proxy loss. The two must agree."""

import numpy as np
import pytest

from oxq.measure.tasks.sound import Sound


@pytest.mark.parametrize("silent_share", [0, 0.5])
def test_the_probe_foretells_the_loss_of_a_just_audible_noise(silent_share):
    rng = np.random.default_rng(0)
    wave = 0.1 * np.convolve(rng.normal(size=32000), np.hanning(24), "same")
    wave[: int(silent_share * len(wave))] = 0
    noise = 0.003 * rng.normal(size=wave.shape)  # In the wide bands, this lies about at the floor of hearing.
    task = Sound(("y",))
    loss, _ = task.proxy_loss({"y": wave}, {"y": wave + noise})
    foretold = np.mean([np.square(task.probe({"y": wave}, rng)["y"]).sum() for _ in range(8)]) * noise.var()
    assert 0.5 < foretold / loss < 2
