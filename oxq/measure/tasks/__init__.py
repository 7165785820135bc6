"""Work out what each output is for, which is called its task, and what it means to keep that.

`task.py` says what a task must provide. Each kind has a module, which also recognises its outputs:

- `classes.py`, `span.py` and `items.py`, with `classes_recognition.py`
- `boxes.py`, with `boxes_layout.py`, `boxes_grid.py`, `boxes_tables.py` and `boxes_recognition.py`
- `mask.py`, `soft_mask.py`, `keypoints.py`, `ranking.py`, `embedding.py` and `sound.py`
- `values.py`, for anything else

The other files serve them all:

- `recognition.py` runs the float model on a few samples, and `observed.py` holds what was seen of one output.
  `purposes.py` adds what the user has already said of it. `read_tasks`, below, chooses the tasks from that.
- `outputs.py` runs a model, cuts its outputs into single samples, and has the tasks score them.
- `postprocess.py` runs the user's own function on the outputs. Its results have tasks too.
- `output_filter.py` takes out padding, and the trivial answer that `baseline.py` finds.
- `log_odds.py` has the arithmetic of scores near a threshold.
- `overlay.py` describes the changed decisions that are drawn on a sample's picture.
- `rare.py` finds the samples with rare classes or extreme values.
"""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace

from oxq.errors import OxqError
from oxq.measure.sqnr import is_numeric
from oxq.measure.tasks import classes_recognition, embedding, keypoints, mask, ranking, soft_mask, sound, values
from oxq.measure.tasks.baseline import Baseline
from oxq.measure.tasks.boxes import as_boxes
from oxq.measure.tasks.boxes_layout import Layout
from oxq.measure.tasks.boxes_recognition import find_layouts
from oxq.measure.tasks.classes import Classes
from oxq.measure.tasks.observed import ObservedOutput, Purpose
from oxq.measure.tasks.output_filter import OutputFilter
from oxq.measure.tasks.span import find_span
from oxq.measure.tasks.task import Task
from oxq.ops import WEIGHT_OPS

__all__ = ["Task", "read_tasks"]

#: How an output is read when the user names its kind. Boxes can span outputs, so they are found separately.
_READERS: dict[str, Callable[[ObservedOutput], Task]] = {
    "classes": classes_recognition.as_classes,
    "mask": mask.as_named_mask,
    "keypoints": keypoints.as_keypoints,
    "ranking": ranking.as_ranking,
    "embedding": embedding.as_embedding,
    "sound": sound.as_sound,
    "values": values.as_values,
}

#: Tried in turn on any other output, the most reliable first.
_RECOGNISERS: tuple[Callable[[ObservedOutput], Task | None], ...] = (
    classes_recognition.recognise,
    sound.recognise,
    keypoints.recognise,
    soft_mask.recognise,
    mask.recognise,
    embedding.recognise,
    values.recognise_mixed_scales,
    classes_recognition.guess,
)


def read_tasks(outputs: Sequence[ObservedOutput], kinds: Mapping[str, str]) -> list[Task]:
    """Choose a task for each output, and return them in the outputs' order.

    `kinds` has the kinds that the user named, by output.
    """
    layouts = _box_layouts(outputs, kinds)
    tasks: list[Task] = [as_boxes(layout, outputs) for layout in layouts]
    in_layouts = {name for layout in layouts for name in layout.outputs}
    may_choose = [output for output in outputs if kinds.get(output.name, "classes") == "classes"]
    if span := find_span([output for output in may_choose if output.name not in in_layouts]):
        tasks.append(span)
    taken = {name for task in tasks for name in task.outputs}
    # Given for all outputs, boxes leave any others of a detector to be worked out.
    is_detector = bool(layouts) and all(kinds.get(output.name) == "boxes" for output in outputs)
    for output in outputs:
        if output.name not in taken:
            tasks.append(_read_one(output, None if is_detector else kinds.get(output.name)))
    tasks = classes_recognition.link_labels_to_scores(tasks, outputs)

    ranks = {output.name: len(output.shape) for output in outputs}
    tasks = [_with_ranks(task, ranks) for task in tasks]
    names = [output.name for output in outputs]
    return sorted(tasks, key=lambda task: names.index(task.outputs[0]))


def _box_layouts(outputs: Sequence[ObservedOutput], kinds: Mapping[str, str]) -> list[Layout]:
    """Find the outputs that look like boxes. Then, for any more that the user calls boxes, go by the shapes alone."""
    named = [output for output in outputs if kinds.get(output.name) == "boxes"]
    unnamed = [output for output in outputs if output.name not in kinds and not output.is_per_token]
    layouts = find_layouts(named + unnamed, forced=False)
    found = {name for layout in layouts for name in layout.outputs}
    missing = [output for output in named if output.name not in found]
    if missing:
        unused = [output for output in unnamed if output.name not in found]
        layouts += find_layouts(missing + unused, forced=True)
    return layouts


def _with_ranks(task: Task, ranks: Mapping[str, int]) -> Task:
    alternatives = tuple(_with_ranks(alternative, ranks) for alternative in task.alternatives)
    return replace(task, ranks=tuple(ranks[name] for name in task.outputs), alternatives=alternatives)


def _read_one(output: ObservedOutput, kind: str | None) -> Task:
    """Return the task of an output that is no part of a detector's boxes. `kind` is the user's choice, if any."""
    if kind == "boxes":
        raise OxqError(
            f"Cannot find boxes in output {output.name!r} {list(output.shape)}. They need four numbers and a score for "
            "each anchor, in one output or in two. Decode them with --postprocess, or choose another --task."
        )
    if kind and kind != "classes" and not is_numeric(output.samples[0]):
        raise OxqError(f"Output {output.name!r} is text, so its task can only be classes.")
    padding_filter = output.output_filter.padding_only()
    if kind in _READERS:
        return replace(_READERS[kind](output), output_filter=padding_filter)

    stated = _as_stated(output)
    task = stated or _recognise(output)
    baseline = output.output_filter.baseline
    if baseline and _is_a_correction(task, output, baseline):
        return values.as_correction(output, baseline)
    alternatives = _alternatives(task, output) if isinstance(task, Classes) or not stated else []
    alternatives = [replace(each, output_filter=each.output_filter or padding_filter) for each in alternatives]
    return replace(task, output_filter=padding_filter, alternatives=tuple(alternatives))


def _is_a_correction(task: Task, output: ObservedOutput, baseline: Baseline) -> bool:
    """Return whether an output is used for what it adds to its baseline, rather than as `task` reads it."""
    if (isinstance(task, Classes) and not task.is_guess) or embedding.has_embedding_name(output):
        return False
    return baseline.is_skip or not isinstance(task, sound.Sound)  # A codec's sound is wanted for itself.


def _as_stated(output: ObservedOutput) -> Task | None:
    """Read an output as what the user has said that it is for, if it can be that."""
    purpose = output.purpose
    if not purpose or not output.is_real or not output.values.size:
        return None
    # These two are trained with the same losses as plain values and masks are.
    if purpose in (Purpose.VALUES, Purpose.YES_OR_NO) and (sound.recognise(output) or keypoints.recognise(output)):
        return None
    if purpose is Purpose.VALUES:
        return values.as_values(output)
    if purpose is Purpose.ORDER:
        return ranking.as_ranking(output)
    if purpose is Purpose.YES_OR_NO and not output.is_one_number:
        return mask.recognise(output) or mask.as_mask(output)
    return classes_recognition.as_classes(output) if classes_recognition.may_hold_classes(output) else None


def _recognise(output: ObservedOutput) -> Task:
    recognisers = _RECOGNISERS
    if output.samples[0].dtype.kind != "f":  # Zeros and ones would otherwise pass for labels.
        recognisers = (mask.recognise, *recognisers)
    for recognise in recognisers:
        if task := recognise(output):
            return task
    return values.as_values(output)


def _alternatives(task: Task, output: ObservedOutput) -> list[Task]:
    """List the other readings that also fit what was observed."""
    if _may_be_values(task, output):
        if isinstance(task, Classes) and task.form == "logits" and not task.is_guess:
            return [_as_centred_values(output, task.axis)]
        return [values.as_values(output)]
    if _may_be_soft_labels(task, output):
        return [mask.as_mask(output)]
    if _may_be_class_logits(task, output):
        return [classes_recognition.as_classes(output)]
    return []


def _as_centred_values(output: ObservedOutput, axis: int) -> Task:
    """Read logits as values, without what a softmax would ignore."""
    centring = OutputFilter(centred_axis=axis)
    centred = replace(output, samples=[centring.apply({}, y) for y in output.samples])
    return replace(values.as_values(centred), output_filter=centring)


def _may_be_values(task: Task, output: ObservedOutput) -> bool:
    if isinstance(task, Classes):
        # Bare scores may be a forecast. Where one class nearly always wins, its probability may be the point.
        return task.is_guess or (task.has_scores and task.is_imbalanced)
    has_fixed_length = len({y.shape for y in output.samples}) == 1
    return isinstance(task, sound.Sound) and has_fixed_length


def _may_be_soft_labels(task: Task, output: ObservedOutput) -> bool:
    if not isinstance(task, values.Values) or len(output.shape) > 2:
        return False
    return output.last_op == "Sigmoid" and output.is_probability and output.straddles_one_half


def _may_be_class_logits(task: Task, output: ObservedOutput) -> bool:
    if len(output.shape) != 2:
        return False
    if isinstance(task, mask.Mask):
        return task.is_logits
    if isinstance(task, embedding.Embedding):
        comes_from_a_layer = output.shape[1] > 1 and output.last_op in WEIGHT_OPS
        return comes_from_a_layer and not embedding.has_embedding_name(output)
    return False
