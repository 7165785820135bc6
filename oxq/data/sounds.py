"""Sound files as samples: through the model's own preprocessor, or as raw sound."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path

import numpy as np

from oxq.config import Config
from oxq.data.feeds import Inputs, describe
from oxq.data.preprocessors import PREPROCESSOR_FILES, folder_with, from_extra, pretrained
from oxq.errors import OxqError, cause
from oxq.graph import Array, Feed
from oxq.models.source import Source

_PURPOSE = "Reading sound"
# Attention's memory grows with the square of a clip's length.
_MOST_SECONDS = 30


def sound_feeds(
    files: Sequence[Path], source: Source, inputs: Inputs, config: Config, notice: Callable[[str], None]
) -> Iterator[tuple[Feed, Path]]:
    floats = [name for name, kind in inputs.items() if np.dtype(kind.dtype).kind == "f"]
    if not floats:
        raise OxqError(f"Got sound files, but the model has no float input: {list(inputs)}.")
    if config.sample_rate:
        for file in files:
            sound = _decoded(file, config.sample_rate, notice)
            yield from (({floats[0]: piece}, file) for piece in _pieces(sound, floats[0], inputs))
        return
    if not (folder := folder_with(source.files, PREPROCESSOR_FILES)):
        raise OxqError(
            f"The samples are sound, but there is no preprocessor_config.json beside {source.name}. "
            "Put it there, or if the model takes raw sound, give its --sample-rate."
        )
    extractor = pretrained("AutoFeatureExtractor", folder, _PURPOSE)
    for file in files:
        rate = extractor.sampling_rate
        sound = _decoded(file, rate, notice)
        try:
            features = extractor(
                sound, sampling_rate=rate, return_tensors="np", return_attention_mask="attention_mask" in inputs
            )
        except ValueError as error:
            raise OxqError(
                f"The preprocessor cannot take the sound {file}, of {len(sound) / rate:.3g} seconds: {cause(error)}."
            ) from error
        feed = {name: features[name] for name in inputs if name in features}
        yield {floats[0]: features[extractor.model_input_names[0]]} | feed, file


def _decoded(file: Path, rate: int, notice: Callable[[str], None]) -> Array:
    """Give one channel, from -1 to 1, at that rate."""
    soundfile = from_extra("soundfile", _PURPOSE)
    soxr = from_extra("soxr", _PURPOSE)

    class Stream(soundfile.SoundFile):  # type: ignore[misc,name-defined]
        """soundfile seeks after each read, which fails in a FLAC file that states no length, as piped ones do."""

        def seekable(self) -> bool:
            return False

    try:
        # soundfile cannot open a name that is not UTF-8.
        with file.open("rb") as content, Stream(content) as opened:
            own_rate = opened.samplerate
            channels = opened.read(_MOST_SECONDS * own_rate, "float32", always_2d=True)
            if len(opened.read(1)):
                notice(f"Long clips were cut to their first {_MOST_SECONDS} seconds.")
    except OSError as error:
        raise OxqError(f"Cannot read the sound {file}: {error.strerror}.") from error
    except soundfile.LibsndfileError as error:
        reason = cause(error.error_string).rstrip(".")
        raise OxqError(f"Cannot read the sound {file}: {reason}. Save it as WAV or FLAC, or remove it.") from error
    if not len(channels):
        raise OxqError(f"The sound {file} is empty. Remove it.")
    sound = channels.mean(axis=1)
    return np.asarray(sound if own_rate == rate else soxr.resample(sound, own_rate, rate))


def _pieces(sound: Array, name: str, inputs: Inputs) -> list[Array]:
    """An input of a fixed length takes a clip in consecutive pieces. A short clip is filled up with silence."""
    shape = list(inputs[name].shape or (None, None))
    sizes = shape[1:] or shape
    long_axes = [axis for axis, size in enumerate(sizes) if size != 1]
    if len(long_axes) != 1:
        raise OxqError(f"--sample-rate is for raw sound, but input {name!r} is {describe(inputs[name])}.")
    length = size if isinstance(size := sizes[long_axes[0]], int) else len(sound)
    count = max(len(sound) // length, 1)
    pieces = np.pad(sound, (0, max(length - len(sound), 0)))[: count * length]
    one = [1] * (len(shape) - len(sizes)) + [1 if size == 1 else length for size in sizes]
    return list(pieces.reshape(pieces.size // math.prod(one), *one))
