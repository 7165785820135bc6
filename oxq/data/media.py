"""Samples that are no arrays until the model's own tokenizer or preprocessor has made them so."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from typing import Any

from oxq.config import Config
from oxq.data.feeds import Inputs
from oxq.data.folders import Listing
from oxq.data.forms import Item, name_of
from oxq.data.sounds import sound_feeds
from oxq.data.texts.sources import texts_in
from oxq.data.texts.tokens import token_feeds, token_input
from oxq.errors import OxqError
from oxq.models.decoder import decoder_of
from oxq.models.source import Source


def media_items(
    data: Any, listing: Listing, source: Source, inputs: Inputs, config: Config, notice: Callable[[str], None]
) -> Iterator[Item] | None:
    """Give sounds or texts as feeds. None if the data is neither sound nor text for a model that takes tokens."""
    if listing.sounds:
        return (Item(feed, str(file)) for feed, file in sound_feeds(listing.sounds, source, inputs, config))
    if not token_input(inputs):
        if listing.texts:
            raise OxqError(f"{name_of(data)} holds text files, but no input takes token ids: {list(inputs)}.")
        return None
    decoder = decoder_of(source)
    is_decoder = decoder is not None
    if decoder:
        # A tokenizer gives one row for a text. The decoder derives its inputs of other shapes itself.
        derived = [name for name in decoder.derived if name in inputs and len(inputs[name].shape or (0, 0)) != 2]
        inputs = {name: kind for name, kind in inputs.items() if name not in derived}
    # A model that gives a few scores for a whole text may compare two.
    takes_pairs = not is_decoder and all(len(kind.shape or ()) <= 2 for kind in source.outputs.values())
    if (texts := texts_in(data, listing, config.text_column, notice, takes_pairs=takes_pairs)) is None:
        return None
    feeds = token_feeds(texts, source, inputs, config, notice, is_decoder=is_decoder)
    return (Item(feed, f"text {number} of {name_of(data)}") for number, feed in enumerate(feeds, 1))
