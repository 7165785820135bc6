"""The figures by which language models are compared: KL divergence and perplexity."""

from __future__ import annotations

from dataclasses import replace

import numpy as np

from oxq.facts.parts import OutputFidelity
from oxq.graph import Array, Feed
from oxq.measure.tasks.views import View
from oxq.models.decoder import Decoder


class TokenScorer:
    def __init__(self, decoder: Decoder) -> None:
        self._decoder = decoder
        self._divergences: list[Array] = []
        #: For float and for int8: the negative log-likelihood of each text's own next tokens.
        self._surprises: list[Array] = []

    def add(self, feed: Feed, want: Feed, got: Feed) -> None:
        tokens, logits = feed[self._decoder.tokens], self._decoder.logits
        if want[logits].shape != got[logits].shape or want[logits].shape[:-1] != tokens.shape:
            return
        unpadded = View("attention_mask" if "attention_mask" in feed else "")
        tokens = unpadded.of(feed, tokens)
        a, b = (_log_softmax(unpadded.of(feed, side[logits])) for side in (want, got))
        self._divergences.append(np.einsum("btv,btv->bt", np.exp(a), a - b).ravel())
        if 0 <= tokens.min(initial=0) <= tokens.max(initial=0) < a.shape[-1]:
            self._surprises.append(
                np.array([-np.take_along_axis(each[:, :-1], tokens[:, 1:, None], 2).ravel() for each in (a, b)])
            )

    def described(self, output: OutputFidelity) -> OutputFidelity:
        if self._divergences:
            output = replace(output, kl_divergence=max(float(np.concatenate(self._divergences).mean()), 0))
        if any(each.size for each in self._surprises):
            before, after = np.exp(np.concatenate(self._surprises, axis=1).mean(axis=1, dtype=np.float64).clip(max=700))
            output = replace(output, perplexity=(float(before), float(after)))
        return output


def _log_softmax(logits: Array) -> Array:
    shifted = np.nan_to_num(logits.astype(np.float32)).clip(-1e30, 1e30)
    shifted -= shifted.max(axis=-1, keepdims=True)
    return np.asarray(shifted - np.log(np.exp(shifted).sum(axis=-1, keepdims=True)))
