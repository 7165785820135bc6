"""The figures by which language models are compared: KL divergence and perplexity."""

from __future__ import annotations

from dataclasses import replace

import numpy as np

from oxq.facts.parts import OutputFidelity
from oxq.graph import Array, Feed
from oxq.measure.tasks.output_filter import OutputFilter
from oxq.models.decoder import Decoder

# The exponential of a larger loss would overflow.
_MAX_LOSS = 700
_MAX_LOGIT = 1e30


class TokenScorer:
    """Accumulates two decoders' next-token distributions over some texts."""

    def __init__(self, decoder: Decoder) -> None:
        self._decoder = decoder
        # For each call: the KL divergence at each position.
        self._divergences: list[Array] = []
        # For each call: the negative log-likelihood of the text's own next tokens, in a row for float and one for int8.
        self._losses: list[Array] = []

    def add(self, feed: Feed, want: Feed, got: Feed) -> None:
        """Add one call. It is passed over unless both models give logits for each of its tokens."""
        tokens = feed[self._decoder.tokens]
        want_logits = want[self._decoder.logits]
        got_logits = got[self._decoder.logits]
        if want_logits.shape != got_logits.shape or want_logits.shape[:-1] != tokens.shape:
            return
        padding_filter = OutputFilter(mask="attention_mask" if "attention_mask" in feed else "")
        tokens = padding_filter.apply(feed, tokens)
        want_log_probs = _log_softmax(padding_filter.apply(feed, want_logits))
        got_log_probs = _log_softmax(padding_filter.apply(feed, got_logits))

        divergences = np.einsum("btv,btv->bt", np.exp(want_log_probs), want_log_probs - got_log_probs)
        self._divergences.append(divergences.ravel())

        vocabulary = want_log_probs.shape[-1]
        if tokens.min(initial=0) >= 0 and tokens.max(initial=0) < vocabulary:
            want_losses = _next_token_losses(want_log_probs, tokens)
            got_losses = _next_token_losses(got_log_probs, tokens)
            self._losses.append(np.array([want_losses, got_losses]))

    def with_figures(self, output: OutputFidelity) -> OutputFidelity:
        """Return the output with its KL divergence and both perplexities, as far as they could be measured."""
        if self._divergences:
            divergence = float(np.concatenate(self._divergences).mean())
            output = replace(output, kl_divergence=max(divergence, 0))
        if any(losses.size for losses in self._losses):
            mean_losses = np.concatenate(self._losses, axis=1).mean(axis=1, dtype=np.float64)
            in_float, in_int8 = np.exp(mean_losses.clip(max=_MAX_LOSS))
            output = replace(output, perplexity=(float(in_float), float(in_int8)))
        return output


def _next_token_losses(log_probs: Array, tokens: Array) -> Array:
    next_tokens = tokens[:, 1:, None]
    return -np.take_along_axis(log_probs[:, :-1], next_tokens, axis=2).ravel()


def _log_softmax(logits: Array) -> Array:
    shifted = np.nan_to_num(logits.astype(np.float32)).clip(-_MAX_LOGIT, _MAX_LOGIT)
    shifted -= shifted.max(axis=-1, keepdims=True)
    return np.asarray(shifted - np.log(np.exp(shifted).sum(axis=-1, keepdims=True)))
