"""Let two decoders write on from the same prompts, and count the replies in which no token changes."""

from __future__ import annotations

from collections.abc import Iterator

import numpy as np

from oxq.data.samples import Samples
from oxq.facts.parts import Replies
from oxq.graph import Feed
from oxq.models.caches import is_of_encoder
from oxq.models.decoder import Decoder
from oxq.models.runnable import Executable
from oxq.progress import track

# Each token is a call of both models, so few short replies must do.
_MOST_REPLIES = 16
_REPLY_TOKENS = 16
_MOST_PROMPT_TOKENS = 32


def same_continuations(reference: Executable, model: Executable, samples: Samples) -> Replies | None:
    """Count the greedy replies that are wholly the same. None unless the samples are texts for a decoder alone."""
    decoder = samples.decoder
    if not decoder or not decoder.takes_steps or samples.generated or "logits" not in decoder.logits:
        return None
    if "encoder_hidden_states" in decoder.inputs or any(map(is_of_encoder, decoder.cache)):
        return None
    prompts = list(filter(None, (_prompt_of(decoder, feed) for feed in samples[:_MOST_REPLIES])))
    same = 0
    for prompt, length in track(prompts, "Comparing replies", len(prompts)):
        replies = (_reply(decoder, each, prompt, length) for each in (reference, model))
        same += all(want == got for want, got in zip(*replies, strict=True))
    return Replies(same, len(prompts), max(length for _, length in prompts)) if prompts else None


def _prompt_of(decoder: Decoder, feed: Feed) -> tuple[Feed, int] | None:
    """Return a text's start, and how long a reply may be: no longer than the text, which the model is known to take."""
    batch, count = feed[decoder.tokens].shape
    if batch > 1 or count < 2 or not np.all(feed.get("attention_mask", 1)):
        return None
    length = min(_REPLY_TOKENS, count // 2)
    return decoder.part(feed, 0, min(count - length, _MOST_PROMPT_TOKENS)), length


def _reply(decoder: Decoder, model: Executable, prompt: Feed, length: int) -> Iterator[int]:
    call = prompt
    settings = {name: x for name, x in prompt.items() if name not in decoder.derived}
    for _ in range(length):
        outputs = model.run(call)
        token = int(outputs[decoder.logits].reshape(-1, outputs[decoder.logits].shape[-1])[-1].argmax())
        yield token
        step = decoder.part(settings, 0, 1) | {decoder.tokens: np.array([[token]], prompt[decoder.tokens].dtype)}
        call = decoder.completed(step | decoder.cache_after(call, outputs))
