"""Find what the user has already said that an output is for: by labels, an export's config, a Keras loss or a name."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from oxq.data.preprocessors import folder_with
from oxq.errors import OxqError
from oxq.graph import Array
from oxq.measure.tasks.embedding import has_embedding_name
from oxq.measure.tasks.observed import ObservedOutput, Purpose
from oxq.models.exports import read_settings, section
from oxq.models.names import words_of
from oxq.models.source import Source

# The ends of transformers' architectures whose first output has a score for each class.
_CLASSIFYING_HEADS = ("Classification", "ForMultipleChoice", "ForSemanticSegmentation", "ForCTC", "LM", "LMHeadModel")
_BY_PROBLEM_TYPE = {"regression": Purpose.VALUES, "multi_label_classification": Purpose.YES_OR_NO}
#: By the start of a Keras loss's name, in lower case and without its underscores.
_BY_LOSS = {
    Purpose.CLASSES: ("categorical", "sparsecategorical", "ctc"),
    Purpose.YES_OR_NO: ("binary", "bce"),
    Purpose.VALUES: ("mean", "mse", "mae", "mape", "msle", "huber", "logcosh", "poisson"),
}

Purposes = dict[str, Purpose]


def purposes_of(
    outputs: Sequence[ObservedOutput], source: Source | None, labels: Array | None, notice: Callable[[str], None]
) -> Purposes:
    """Return what was said of each output, if anything. Labels count most, and a name least.

    `source` is None for the results of a post-processing, of which the model's own files say nothing.
    """
    purposes = {output.name: purpose for output in outputs if (purpose := _by_name(output))}
    if source:
        purposes |= _by_losses(source)
        purposes |= _by_config(outputs, _config_beside(source, notice))
    if labels is not None and Purpose.ORDER not in purposes.values():  # A reranker's labels say what is relevant.
        purposes |= _by_labels(outputs, labels)
    return purposes


def _by_name(output: ObservedOutput) -> Purpose | None:
    words = set(words_of(output.name))
    if words.isdisjoint(("logit", "logits")) or output.name_contains("mask") or output.is_probability:
        return None
    if output.is_one_number:
        return Purpose.ORDER if output.token_input else None
    has_one_for_each_step = len(output.shape) == 3 and output.shape[-1] == 1
    return None if has_one_for_each_step else Purpose.CLASSES


def _by_losses(source: Source) -> Purposes:
    purposes: Purposes = {}
    for name, loss in source.losses.items():
        spelling = loss.lower().replace("_", "")
        for purpose, starts in _BY_LOSS.items():
            if spelling.startswith(starts):
                purposes[name] = purpose
    return purposes


def _config_beside(source: Source, notice: Callable[[str], None]) -> dict[str, Any]:
    """Read an export's config.json. Any program may have a file of that name, so a fault in it ends nothing."""
    folder = folder_with(source.files, ["config.json"])
    try:
        return read_settings(folder / "config.json") if folder else {}
    except OxqError as error:
        notice(f"The outputs' tasks were worked out without config.json. {error}")
        return {}


def _by_config(outputs: Sequence[ObservedOutput], config: dict[str, Any]) -> Purposes:
    """Go by the architecture, unless the export was made without its head."""
    architectures = config.get("architectures")
    head = str(architectures[0]) if isinstance(architectures, list) and architectures else ""
    first = outputs[0]
    if has_embedding_name(first):
        return {}
    if head.endswith("ForQuestionAnswering") and len(outputs) > 1:
        return {first.name: Purpose.SPAN_START, outputs[1].name: Purpose.SPAN_END}
    classes = len(section(config, "id2label"))
    has_head = not classes or "Classification" not in head or classes in first.shape
    if not head.endswith(_CLASSIFYING_HEADS) or not has_head:
        return {}
    if stated := _BY_PROBLEM_TYPE.get(str(config.get("problem_type"))):
        return {first.name: stated}
    if first.is_one_number:
        return {first.name: Purpose.ORDER if first.token_input else Purpose.VALUES}
    return {first.name: Purpose.CLASSES}


def _by_labels(outputs: Sequence[ObservedOutput], labels: Array) -> Purposes:
    """Go by the labels, if they fit only one output."""
    fitting = {output.name: purpose for output in outputs if (purpose := _purpose_with(labels, output))}
    return fitting if len(fitting) == 1 else {}


def _purpose_with(labels: Array, output: ObservedOutput) -> Purpose | None:
    """Return what an output is for if these labels, a row for each sample, are its own. None if they cannot be."""
    if not output.is_real or output.varying_axes or has_embedding_name(output):
        return None
    width = output.samples[0].size
    is_row = len(output.long_axes) == 1
    if labels.shape[1] != width:
        are_indices = labels.shape[1] == 1 and np.isin(labels, np.arange(width)).all()
        return Purpose.CLASSES if is_row and are_indices else None
    if not np.isin(labels, (0, 1)).all():
        return Purpose.VALUES
    is_one_hot = is_row and (labels.sum(axis=1) == 1).all()
    if is_one_hot:
        return Purpose.CLASSES
    # A regression on zeros and ones strays a little under zero, and a logit far.
    return Purpose.YES_OR_NO if output.is_probability or output.values.min() < -1 else None
