"""The user's data, in any of its forms, as checked samples."""

from __future__ import annotations

import math
from collections import Counter
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, replace
from itertools import accumulate, chain, islice
from typing import Any

import numpy as np

from oxq.config import Config
from oxq.data.arrays import Spool
from oxq.data.feeds import Inputs
from oxq.data.folders import Listing
from oxq.data.forms import DataLike, Item, is_endless, items_of, listing_of, name_of
from oxq.data.generated import generate_samples
from oxq.data.media import media_items
from oxq.data.pixels import pixels_of
from oxq.data.rows import Row, RowSplitter, Run, batch_size, grouped, spread
from oxq.data.samples import Samples
from oxq.data.split import MOST_CALLS
from oxq.data.streams import (
    MOST_FRAMES,
    fixed_values,
    is_named_like_a_state,
    matched_states,
    named_states,
    streamed,
    zero_states,
)
from oxq.errors import OxqError
from oxq.graph import Feed, TensorType
from oxq.graph.protos import read_type
from oxq.models.decoder import Decoder, decoder_of
from oxq.models.source import Source
from oxq.progress import track
from oxq.targets.importing import kept_defaults

# Feeding an output back has been a wrong guess if it makes a state this large.
_DIVERGED = 1e6
_SMOKE_CALLS = 2
_MOST_TEXTS = 96
_SCANNED_BYTES = 1 << 29
_MOST_SCANNED = 20_000
_USUAL_SIZE = 256
_STRETCH = 512


@dataclass(frozen=True)
class DataReader:
    source: Source
    run: Run
    config: Config
    #: Whether mean and std have another use, so that float samples may come with them.
    takes_pixels: bool = False
    #: If they are a file among the samples, it is not one of them.
    labels: object = None
    #: Whether many small samples may share a call.
    in_blocks: bool = False
    #: Whether to keep more calls than calibration takes, as many as float can run in a fair share of the time.
    scans: bool = False
    most_calls: int = MOST_CALLS

    def given_or_generated(self, data: DataLike | None, *, capped: bool, anything: bool = False) -> Samples:
        """Read the data, or make some up. `anything` lets inputs be made up even where they would mean nothing."""
        if data is not None:
            return self.read(data, capped=capped)
        fixed = fixed_values(self.source, self.config)
        states = named_states(self.source, self.config)
        if decoder := decoder_of(self.source):
            without = {*fixed, *decoder.derived}
            samples = generate_samples(self.source, self.config, anything=True, count=_SMOKE_CALLS, without=without)
            return replace(samples.mapped(lambda feed: decoder.completed(feed | fixed)), decoder=decoder)
        without = {*fixed, *states}
        if self.config.weight_bits:  # The weights are rounded without any samples.
            samples = generate_samples(self.source, self.config, anything=True, count=_SMOKE_CALLS, without=without)
        else:
            samples = generate_samples(self.source, self.config, anything=anything, without=without)
        return self._completed(samples, fixed, states)

    def read(self, data: DataLike, *, capped: bool) -> Samples:
        """Read the samples. `capped` limits their number even if the user has not."""
        fixed = fixed_values(self.source, self.config)
        states = named_states(self.source, self.config)
        listing = listing_of(data, self.labels)
        notices: list[str] = []
        free = {name: kind for name, kind in self.source.inputs.items() if name not in fixed}
        media = media_items(data, listing, self.source, free, self.config, notices.append)
        items, is_rereadable = (media, False) if media else items_of(data, listing, free, notices.append)
        if (decoder := decoder_of(self.source)) and not states:
            samples = self._of_decoder(decoder, items, data, listing, fixed, capped=capped)
            return replace(samples, notices=tuple(dict.fromkeys([*notices, *samples.notices])))
        pieces: Counter[str] = Counter()
        items = _counted(items, pieces) if listing.sounds else items
        first = list(islice(items, 1))
        free |= self._optional_in(first[0].data if first else None)
        states |= self._left_out_states(first[0].data if first else None, [x for x in free if x not in states], states)
        inputs = {name: kind for name, kind in free.items() if name not in states}

        def run(feed: Feed) -> Mapping[str, Any]:
            return self.run(feed | fixed | zero_states(self.source.inputs, states, feed))

        may_stream = states or (len(inputs) > 1 and any(matched_states(self.source, [name]) for name in inputs))
        in_blocks = self.in_blocks and not (self.config.samples or may_stream)
        splitter = RowSplitter(inputs, run, pixels_of(self.config), ignored={*fixed, *states}, in_blocks=in_blocks)
        rows = self._rows(chain(first, items), listing, splitter)
        samples = self._kept(
            rows, data, listing, splitter, capped=capped, is_stream=bool(states), is_rereadable=is_rereadable
        )
        if pieces.total() > len(pieces):
            notices.append(f"The sound was cut into {pieces.total()} consecutive pieces, each of which is a sample.")
        notices += samples.notices
        samples = replace(samples, pieces=tuple(pieces.values()), notices=tuple(dict.fromkeys(notices)))
        if not (zeros := self._zero_states(samples, inputs, states)):
            return self._completed(samples, fixed, states)
        name, output = next(iter(zeros.items()))
        has_other_outputs = len(states | zeros) < len(self.source.outputs)
        if has_other_outputs or any(map(is_named_like_a_state, zeros)):
            stream = self._completed(samples, fixed, states | zeros)
            if all(np.abs(stream[len(stream) - 1][name]).max() < _DIVERGED for name in zeros):
                return _noting(
                    stream, f"{name!r} is all zeros in the samples. If it is no state, give --input-value {name}=0."
                )
        notice = f"{name!r} is all zeros in the samples. If it is a state, give --state {name}={output}."
        return _noting(self._completed(samples, fixed, states), notice)

    def _of_decoder(
        self, decoder: Decoder, items: Iterator[Item], data: Any, listing: Listing, fixed: Feed, *, capped: bool
    ) -> Samples:
        """Read a decoder's calls. Each stands alone, with the cache that it brings or an empty one."""

        def completed(feed: Feed) -> Feed:
            return decoder.completed(feed | fixed)

        inputs = {name: kind for name, kind in self.source.inputs.items() if name not in fixed}
        splitter = RowSplitter(inputs, lambda feed: self.run(completed(feed)), None, fixed, optional=decoder.derived)
        keyed = (
            item if isinstance(item.data, Mapping) else replace(item, data={decoder.tokens: item.data})
            for item in items
        )
        rows = self._rows(keyed, Listing(), splitter)
        # Every token is evidence, so fewer texts will do.
        reader = replace(self, scans=False, most_calls=_MOST_TEXTS)
        samples = reader._kept(rows, data, listing, splitter, capped=capped, is_stream=False, is_rereadable=False)
        return replace(samples.mapped(completed), decoder=decoder)

    def _optional_in(self, first: object) -> dict[str, TensorType]:
        """Give the optional inputs that the samples have values for."""
        names = kept_defaults(self.source, self.config).keys() & (first if isinstance(first, Mapping) else ())
        return {value.name: read_type(value.type) for value in self.source.proto.graph.input if value.name in names}

    def _left_out_states(self, first: object, names: list[str], named: Mapping[str, str]) -> dict[str, str]:
        """Match the inputs that the samples lack with outputs, unless they are more likely forgotten operands."""
        if len(names) < 2:
            return {}
        if isinstance(first, Mapping) and list(first) != ["arr_0"]:
            given = [name for name in names if {name, f"{name}:0", name.removesuffix(":0")} & first.keys()]
        else:
            unmatched = [name for name in names if not matched_states(self.source, [name], named.values())]
            given = unmatched or names[:1]
        missing = [name for name in names if name not in given]
        states = matched_states(self.source, missing, named.values())
        # Two like inputs and one output are two operands, not a frame and a state.
        is_operand = len(self.source.outputs) == 1 and matched_states(self.source, given)
        return states if given and not is_operand else {}

    def _zero_states(self, samples: Samples, inputs: Inputs, taken: Mapping[str, str]) -> dict[str, str]:
        """Match the inputs that are always zero with outputs. Scales fitted to a first step would suit no other."""
        zeros = [name for name, kind in inputs.items() if np.dtype(kind.dtype).kind == "f"]
        for feed in samples:
            if not (zeros := [name for name in zeros if not feed[name].any()]):
                break
        if len(samples) < 2 or len(zeros) == len(inputs):
            return {}
        return matched_states(self.source, zeros, taken.values())

    def _completed(self, samples: Samples, fixed: Feed, states: Mapping[str, str]) -> Samples:
        if fixed:
            samples = samples.mapped(lambda feed: feed | fixed)
        return (
            streamed(samples, self.source, states, self.run, named_states(self.source, self.config))
            if states
            else samples
        )

    def _affordable_samples(self, inputs: Inputs) -> int:
        """Count the samples that can be scanned. A call's time goes with the size of its inputs, or of the model."""
        shapes = [
            [size if isinstance(size, int) else _USUAL_SIZE for size in (k.shape or ())[1:]] for k in inputs.values()
        ]
        weight = max(4 * sum(map(math.prod, shapes)), self.source.size // 64, 1)
        return min(_SCANNED_BYTES // weight, _MOST_SCANNED)

    def _rows(self, items: Iterator[Item], listing: Listing, splitter: RowSplitter) -> Iterator[Row]:
        if listing.photos:
            from oxq.data.photos import photo_rows  # Pillow is slow to import, and arrays do not need it.

            return photo_rows(listing.photos, self.source, splitter.inputs, self.config, splitter.notice)
        return (row for item in items for row in splitter.rows(item.data, item.where, is_stack=item.is_stack))

    def _kept(
        self,
        rows: Iterator[Row],
        data: Any,
        listing: Listing,
        splitter: RowSplitter,
        *,
        capped: bool,
        is_stream: bool,
        is_rereadable: bool,
    ) -> Samples:
        config = self.config
        batch = batch_size(splitter.inputs) or 1
        enough = config.samples or (MOST_FRAMES if is_stream else self.most_calls) * batch
        most = enough if capped or config.samples else None
        if capped and self.scans and not is_stream:
            most = max(enough, self._affordable_samples(splitter.inputs))
        if is_endless(data):
            splitter.notice(f"The dataset never ends, so its first {enough} samples were taken.")
            rows = islice(rows, enough)
        # A stream keeps whole stretches of frames, and as many as the user asks for make one.
        stretch = (config.samples or _STRETCH) if is_stream else 1
        kept, given = spread(rows, most, None if is_rereadable else Spool(), stretch)
        if config.samples:
            totals = accumulate(row.samples for row in kept)
            kept = [row for row, total in zip(kept, totals, strict=True) if total <= config.samples or row is kept[0]]
        if not kept:
            raise OxqError(
                f"Found no samples in {name_of(data)}. Give at least one, or no data to have some generated."
            )
        # A bad sample is reported now, not minutes into the work. Photos are slow to read, so they are read once.
        spool = Spool() if listing.photos and most else None
        for place, row in enumerate(track(kept, "Reading samples", len(kept))):
            feed = row.read()
            kept[place] = replace(row, read=spool.keep(feed)) if spool else row
        if pixels_of(config) and not (listing.photos or splitter.mapped or self.takes_pixels):
            raise OxqError(
                f"--preprocess, --mean and --std apply to photos, uint8 pixels and integer --io, but {name_of(data)} "
                "holds neither photos nor pixels for a float input. Leave them out."
            )
        if listing.others:
            splitter.notice(f"Passed over {listing.others} other files in {name_of(data)}.")
        return Samples(tuple(grouped(kept, batch)), given, files=tuple(listing.photos), notices=tuple(splitter.notices))


def _counted(items: Iterator[Item], by_file: Counter[str]) -> Iterator[Item]:
    for item in items:
        by_file[item.where] += 1
        yield item


def _noting(samples: Samples, notice: str) -> Samples:
    return replace(samples, notices=(*samples.notices, notice))
