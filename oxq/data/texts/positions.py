"""How a model numbers its tokens, and how many it takes, by the conventions of transformers."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from oxq.data.preprocessors import folder_with
from oxq.graph import Array
from oxq.models.exports import read_settings
from oxq.models.source import Source

# These count from after their padding index, as fairseq did, and their table of positions is no longer for it.
# BART, OPT and others have an offset too, but add it inside the model and to the length of the table.
_AFTER_PADDING = {
    *(
        "roberta",
        "roberta-prelayernorm",
        "xlm-roberta",
        "xlm-roberta-xl",
        "camembert",
        "xmod",
        "ibert",
        "data2vec-text",
    ),
    *("mpnet", "longformer", "luke", "esm", "layoutlmv3", "lilt", "markuplm"),
    *("altclip_text_model", "bridgetower_text_model", "clap_text_model"),
}
# The padding index where config.json leaves it out is 1, except for these.
_PADS_WITH_0 = {"lilt", "markuplm"}
# These count from 2, in a table that is longer by as much.
_FROM_2 = {"mra", "nystromformer", "yoso"}
_LENGTHS = ("max_position_embeddings", "n_positions", "max_seq_len", "context_length")


@dataclass(frozen=True)
class Positions:
    #: That of the first token.
    first: int = 0
    #: That of all padding, if the model does not count it.
    padding: int | None = None
    #: How many tokens the model takes, if it says.
    most: int | None = None

    def of(self, mask: Array) -> Array:
        """Number the tokens of one text, given its attention mask."""
        if self.padding is not None:
            return np.where(mask, self.padding + np.cumsum(mask), self.padding)
        padding_in_front = int(np.argmax(mask))
        return self.first + np.maximum(np.arange(len(mask)) - padding_in_front, 0)


def positions_of(source: Source) -> Positions:
    """Read them from the model's config.json, since many tokenizers do not know them."""
    folder = folder_with(source.files, ["config.json"])
    settings = read_settings(folder / "config.json") if folder else {}
    if isinstance(inner := settings.get("text_config"), dict):
        settings = inner
    family = settings.get("model_type")
    # XLNet's -1 stands for no limit.
    length = next((size for key in _LENGTHS if isinstance(size := settings.get(key), int) and size > 0), None)
    if family not in _AFTER_PADDING or settings.get("position_embedding_type") == "rotary":
        return Positions(first=2 if family in _FROM_2 else 0, most=length)
    padding = settings.get("pad_token_id")
    if padding is None or family == "mpnet":  # MPNet's is 1 whatever its settings say.
        padding = 0 if family in _PADS_WITH_0 else 1
    return Positions(padding + 1, padding, length and length - padding - 1)
