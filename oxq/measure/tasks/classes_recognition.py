"""Recognise an output that holds classes, and the form in which it holds them."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from oxq.errors import OxqError
from oxq.graph import Array
from oxq.measure.tasks.classes import Classes
from oxq.measure.tasks.items import Items
from oxq.measure.tasks.observed import ObservedOutput
from oxq.measure.tasks.task import Task
from oxq.ops import AVERAGES, WEIGHT_OPS

# The share of the choices from which one class hides the others.
_IMBALANCED_SHARE = 0.9
# How far from 1 a row of probabilities may sum.
_SUM_TOLERANCE = 0.01
# Integers of 8 or 16 bits with more distinct values than this are a signal, such as a picture, and no labels.
_MAX_NARROW_LABELS = 64
# Scores whose top class is the same on this many samples are no classifier's.
_SAMPLES_TO_CALL_FIXED = 16
# In a segmentation, more than this share of the pixels have their neighbour's class.
_SMOOTH_SHARE = 0.85
_SCORING_OPS = (*WEIGHT_OPS, *AVERAGES, "ReduceMean")


def as_classes(output: ObservedOutput) -> Task:
    """Read an output as classes, whatever it looks like. Raise an error if it cannot hold any."""
    if not output.is_real:
        return _as_labels(output)
    if not output.is_one_number:
        return recognise(output) or _build(output, "logits", _class_axis(output))
    if output.is_probability:
        return _build(output, "probability")
    if not output.values.min(initial=0) < 0:
        raise OxqError(f"Output {output.name!r} is one number, and no probability or logit, so it holds no classes.")
    return _build(output, "logit")


def may_hold_classes(output: ObservedOutput) -> bool:
    """Return whether an output has two or more scores to choose from, or one that could decide between two."""
    if not output.is_real or not output.values.size:
        return False
    if output.is_one_number:
        return output.is_probability or bool(output.values.min() < 0)
    axis = _class_axis(output) % len(output.shape)
    return output.shape[axis] > 1 and axis not in output.varying_axes


def recognise(output: ObservedOutput) -> Task | None:
    """Return the task of an output whose values are clearly labels, probabilities or log-probabilities."""
    if not output.is_real:
        return _recognise_labels(output)
    if not output.values.size:
        return None
    if output.is_one_number:
        return _build(output, "probability") if _is_binary_classifier(output) else None
    return _recognise_distribution(output)


def _recognise_labels(output: ObservedOutput) -> Task | None:
    if output.last_op == "TopK" and output.shape and output.shape[-1] > 1:
        return _build(output, "ranks")
    values = output.values
    is_narrow_integer = values.dtype.kind in "iu" and values.itemsize <= 2
    if is_narrow_integer and len(np.unique(values)) > _MAX_NARROW_LABELS:
        return None
    return _as_labels(output)


def _as_labels(output: ObservedOutput) -> Task:
    """Read labels place by place. A post-processing's are a list if their number varies, unless they are tags."""
    task = _build(output, "labels")
    are_tags = task.has_tags and all(y.size for y in output.samples)
    if output.is_postprocessed and output.varying_axes and not are_tags:
        return Items(task.outputs, output.varying_axes[0])
    return task


def _is_binary_classifier(output: ObservedOutput) -> bool:
    # A stream's lone probability is an activity mask, and a layer's bare result is a regression.
    if output.is_stream or output.last_op in WEIGHT_OPS:
        return False
    return output.is_probability and output.is_decisive


def _recognise_distribution(output: ObservedOutput) -> Classes | None:
    """Look for an axis along which the values, or their exponentials, sum to 1."""
    second_axis = min(1, len(output.shape) - 1)
    for axis in dict.fromkeys([_class_axis(output), -1, second_axis]):
        rows = output.rows(axis)
        if rows.shape[1] <= 1:
            continue
        if output.is_probability and _sums_to_one(rows):
            return _build(output, "probabilities", axis)
        if rows.max() <= 0 and _sums_to_one(np.exp(rows)):
            return _build(output, "logits", axis)
    if output.last_op == "Softmax":  # Rounded, it no longer sums to one.
        form = "probabilities" if output.is_probability else "logits"
        return _build(output, form, _class_axis(output))
    return None


def _sums_to_one(rows: Array) -> bool:
    return bool(np.allclose(rows.sum(axis=1), 1, atol=_SUM_TOLERANCE))


def guess(output: ObservedOutput) -> Classes | None:
    """Return the task of an output that is probably bare logits, by how its top class behaves."""
    if len(output.shape) < 2 or output.is_one_number or not may_hold_classes(output):
        return None
    axis = _class_axis(output)
    return _build(output, "logits", axis, is_guess=True) if _behaves_like_logits(output, axis) else None


def _behaves_like_logits(output: ObservedOutput, axis: int) -> bool:
    """Return whether a last layer gives these scores, and their top class varies as a classifier's would."""
    if output.last_op not in _SCORING_OPS:
        return False
    choices = [y.argmax(axis) for y in output.samples if y.size]
    distinct = np.unique(np.concatenate([each.ravel() for each in choices]))
    if len(choices) >= _SAMPLES_TO_CALL_FIXED and len(distinct) == 1:
        return False
    if choices[0].ndim > 2:  # A choice for each pixel.
        is_colour_picture = output.shape[axis] == 3 and not output.name_contains("seg", "mask", "class")
        return _is_smooth(choices) and not is_colour_picture
    if choices[0].ndim == 2:  # A choice for each token.
        return output.last_op in ("Gemm", "MatMul")
    return True


def _is_smooth(choices: Sequence[Array]) -> bool:
    """Return whether most pixels have the class of the next one in their row."""
    shares = [np.mean(each[..., 1:] == each[..., :-1]) for each in choices if each.shape[-1] > 1]
    return not shares or bool(np.mean(shares) > _SMOOTH_SHARE)


def _class_axis(output: ObservedOutput) -> int:
    return output.long_axes[0] if len(output.long_axes) == 1 else output.channel_axis


def _build(output: ObservedOutput, form: str, axis: int = -1, *, is_guess: bool = False) -> Classes:
    """Make the task for an output of a known form, with what its choices show: imbalance, a background or blanks."""
    task = Classes((output.name,), form, axis, is_guess=is_guess, is_coded=output.values.dtype.kind in "iu")
    choices = [task.choices(y).ravel() for y in output.samples if y.size]
    if not choices or choices[0].dtype.kind not in "biu":
        return task
    if form == "probability":
        task = replace(task, mean_probability=float(output.values.mean()))

    labels, counts = np.unique(np.concatenate(choices), return_counts=True)
    if all(each.size == 1 for each in choices):
        return replace(task, is_imbalanced=bool(counts.max() >= _IMBALANCED_SHARE * counts.sum()))
    has_majority = 2 * counts.max() > counts.sum()
    background = int(labels[counts.argmax()]) if has_majority else None
    task = replace(task, is_dense=True, background=background)
    if output.is_per_token or (output.is_postprocessed and output.varying_axes and not task.has_scores):
        return replace(task, has_tags=background is not None)
    return replace(task, has_blanks=_has_ctc_blanks(task, output.shape))


def _has_ctc_blanks(task: Classes, shape: tuple[int, ...]) -> bool:
    """Return whether the scores are `(1, time, classes)`, with the first or the last class as their background."""
    is_sequence = len(shape) == 3 and shape[0] == 1 and task.axis == -1
    if not is_sequence or not task.has_scores:
        return False
    classes = shape[-1]
    return classes > 2 and task.background in (0, classes - 1)


def link_labels_to_scores(tasks: Sequence[Task], outputs: Sequence[ObservedOutput]) -> list[Task]:
    """Return the tasks, with each output of labels told which output of scores it follows, if any."""
    samples = {output.name: output.samples for output in outputs}
    classifiers = [task for task in tasks if isinstance(task, Classes) and not task.is_dense]

    def choices_of(task: Classes) -> list[str]:
        return [str(task.choices(y)) for y in samples[task.outputs[0]]]

    choices = {task.outputs[0]: choices_of(task) for task in classifiers}
    score_outputs = [task.outputs[0] for task in classifiers if task.has_scores]
    linked = []
    for task in tasks:
        if isinstance(task, Classes) and not task.is_dense and not task.has_scores:
            labels = choices[task.outputs[0]]
            followed = (name for name in score_outputs if _correspond(labels, choices[name]))
            task = replace(task, score_output=next(followed, None))
        linked.append(task)
    return linked


def _correspond(first: list[str], second: list[str]) -> bool:
    """Return whether two lists of choices are the same but for the classes' names.

    That shows nothing if all choices are equal, or if none repeats.
    """
    pairs = set(zip(first, second, strict=True))
    is_one_to_one = len(set(first)) == len(set(second)) == len(pairs)
    return is_one_to_one and 1 < len(pairs) < len(first)
