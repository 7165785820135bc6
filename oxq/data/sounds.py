"""Sound files as samples: through the model's own preprocessor, or as raw sound."""

from __future__ import annotations

import math
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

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
# Of a spectrogram, as Kaldi makes them.
_FRAMES_A_SECOND = 100
_BLOCK = 1 << 20


def sound_feeds(files: Sequence[Path], source: Source, inputs: Inputs, config: Config) -> Iterator[tuple[Feed, Path]]:
    """Give each piece of each recording as a feed, with its file."""
    floats = [name for name, kind in inputs.items() if np.dtype(kind.dtype).kind == "f"]
    if not floats:
        raise OxqError(f"Got sound files, but the model has no float input: {list(inputs)}.")
    if config.sample_rate:
        shape = _raw_shape(floats[0], inputs)
        is_fixed = -1 not in shape
        length = max(shape) if is_fixed else _MOST_SECONDS * config.sample_rate
        for file in files:
            for piece in _pieces(file, config.sample_rate, length, is_fixed=is_fixed):
                yield {floats[0]: piece.reshape(shape)}, file
        return
    if not (folder := folder_with(source.files, PREPROCESSOR_FILES)):
        raise OxqError(
            f"The samples are sound, but there is no preprocessor_config.json beside {source.name}. "
            "Put it there, or if the model takes raw sound, give its --sample-rate."
        )
    extractor = pretrained("AutoFeatureExtractor", folder, _PURPOSE)
    for file in files:
        for piece in _pieces(file, extractor.sampling_rate, _longest_piece(extractor), is_fixed=False):
            features = _features(extractor, piece, file, with_mask="attention_mask" in inputs)
            feed = {name: features[name] for name in inputs if name in features}
            yield {floats[0]: features[extractor.model_input_names[0]]} | feed, file


def _raw_shape(name: str, inputs: Inputs) -> list[int]:
    """Give the shape of one piece of raw sound, with -1 for a length that is free."""
    shape = list(inputs[name].shape or (None, None))
    sizes = shape[1:] or shape
    if sum(size != 1 for size in sizes) != 1:
        raise OxqError(f"--sample-rate is for raw sound, but input {name!r} is {describe(inputs[name])}.")
    return [1] * (len(shape) - len(sizes)) + [size if isinstance(size, int) else -1 for size in sizes]


def _longest_piece(extractor: Any) -> int:
    """Give the most sound that a preprocessor takes. It would drop the rest in silence."""
    rate = extractor.sampling_rate
    if stated := getattr(extractor, "n_samples", None) or getattr(extractor, "nb_max_samples", None):
        return int(stated)
    if hasattr(extractor, "num_mel_bins") and (frames := getattr(extractor, "max_length", None)):
        return int(frames * rate // _FRAMES_A_SECOND)
    return int(_MOST_SECONDS * rate)


def _features(extractor: Any, sound: Array, file: Path, *, with_mask: bool) -> Any:
    rate = extractor.sampling_rate
    try:
        return extractor(sound, sampling_rate=rate, return_tensors="np", return_attention_mask=with_mask)
    except ValueError as error:
        raise OxqError(
            f"The preprocessor cannot take the sound {file}, of {len(sound) / rate:.3g} seconds: {cause(error)}."
        ) from error


def _pieces(file: Path, rate: int, length: int, *, is_fixed: bool) -> Iterator[Array]:
    """Cut a whole recording into consecutive pieces of at most this length.

    If it `is_fixed`, the last is filled up with silence. Otherwise the last two share the rest, so that none is tiny.
    """
    rest = np.zeros(0, np.float32)
    for block in _decoded(file, rate):
        rest = np.concatenate([rest, block])
        while len(rest) > 2 * length:
            yield rest[:length]
            rest = rest[length:]
    if not len(rest):
        raise OxqError(f"The sound {file} is empty. Remove it.")
    if is_fixed:
        rest = np.pad(rest, (0, -len(rest) % length))
    yield from np.array_split(rest, math.ceil(len(rest) / length))


def _decoded(file: Path, rate: int) -> Iterator[Array]:
    """Give one channel, from -1 to 1, at that rate, in blocks. A recording may be hours long."""
    soundfile = from_extra("soundfile", _PURPOSE)
    soxr = from_extra("soxr", _PURPOSE)

    class Stream(soundfile.SoundFile):  # type: ignore[misc,name-defined]
        """soundfile seeks after each read, which fails in a FLAC file that states no length, as piped ones do."""

        def seekable(self) -> bool:
            return False

    try:
        # soundfile cannot open a name that is not UTF-8.
        with file.open("rb") as content, Stream(content) as opened:
            resampler = None if opened.samplerate == rate else soxr.ResampleStream(opened.samplerate, rate, 1)
            is_last = False
            while not is_last:
                block = opened.read(_BLOCK, "float32", always_2d=True).mean(axis=1)
                is_last = len(block) < _BLOCK
                yield resampler.resample_chunk(block, last=is_last) if resampler else block
    except OSError as error:
        raise OxqError(f"Cannot read the sound {file}: {error.strerror}.") from error
    except soundfile.LibsndfileError as error:
        reason = cause(error.error_string).rstrip(".")
        raise OxqError(f"Cannot read the sound {file}: {reason}. Save it as WAV or FLAC, or remove it.") from error
