"""Work out what each output is for. One module holds each kind of task."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace

from oxq.errors import OxqError
from oxq.measure.tasks import classes, embedding, keypoints, mask, sound, values
from oxq.measure.tasks.anchors import find_layouts
from oxq.measure.tasks.boxes import Boxes
from oxq.measure.tasks.clues import Clues
from oxq.measure.tasks.task import Task
from oxq.measure.tasks.views import View
from oxq.ops import WEIGHT_OPS

__all__ = ["Task", "read_tasks"]

#: How an output is read when the user names its kind. Boxes can span outputs, so they are found apart.
_NAMED: dict[str, Callable[[Clues], Task]] = {
    "classes": classes.as_classes,
    "mask": mask.as_mask,
    "keypoints": keypoints.as_keypoints,
    "embedding": embedding.as_embedding,
    "sound": sound.as_sound,
    "values": values.as_values,
}


def _of_several_sizes(clues: Clues) -> Task | None:
    task = values.as_values(clues)
    return task if task.mixes_scales and len(clues.shape) < 4 else None


#: The surest first.
_RECOGNISERS = (
    classes.recognise,
    sound.recognise,
    keypoints.recognise,
    mask.recognise,
    embedding.recognise,
    _of_several_sizes,
    classes.guess,
)


def read_tasks(outputs: Sequence[Clues], kinds: Mapping[str, str]) -> list[Task]:
    """`kinds` has those that the user named, by output."""
    named_boxes = [clues for clues in outputs if kinds.get(clues.name) == "boxes"]
    unnamed = [clues for clues in outputs if clues.name not in kinds]
    layouts = find_layouts([*named_boxes, *unnamed], forced=False)
    found = {name for layout in layouts for name in layout.outputs}
    if missing := [clues for clues in named_boxes if clues.name not in found]:
        layouts += find_layouts([*missing, *(clues for clues in unnamed if clues.name not in found)], forced=True)
    thresholds = {clues.name: clues.threshold for clues in outputs}
    tasks: list[Task] = []
    for layout in layouts:
        threshold = next(filter(None, map(thresholds.get, layout.outputs)), 0.5)
        tasks.append(Boxes(layout.outputs, layout, threshold))
    for clues in outputs:
        if not any(clues.name in task.outputs for task in tasks):
            tasks.append(_read_one(clues, kinds.get(clues.name), has_boxes=bool(layouts)))
    ranks = {clues.name: len(clues.shape) for clues in outputs}
    tasks = [_with_ranks(task, ranks) for task in classes.with_twins(tasks, outputs)]
    return sorted(tasks, key=lambda task: list(thresholds).index(task.outputs[0]))


def _with_ranks(task: Task, ranks: Mapping[str, int]) -> Task:
    rivals = tuple(_with_ranks(rival, ranks) for rival in task.rivals)
    return replace(task, ranks=tuple(ranks[name] for name in task.outputs), rivals=rivals)


def _read_one(clues: Clues, kind: str | None, *, has_boxes: bool) -> Task:
    if kind == "boxes" and not has_boxes:
        raise OxqError(
            f"Cannot find boxes in output {clues.name!r} {list(clues.shape)}. They need four numbers and a score for "
            "each anchor, in one output or in two. Choose another --task."
        )
    if kind and kind != "classes" and clues.samples[0].dtype.kind not in "biuf":
        raise OxqError(f"Output {clues.name!r} is text, so its task can only be classes.")
    task, unpadded = _NAMED[kind](clues) if kind in _NAMED else _surest(clues), View(clues.view.mask)
    rivals = () if kind in _NAMED else tuple(replace(rival, view=unpadded) for rival in _rivals(task, clues))
    task = replace(task, view=unpadded, rivals=rivals)
    if kind in _NAMED or not clues.view.baseline or not (clues.is_residual or isinstance(task, values.Values)):
        return task
    # A reconstruction may be wanted for itself, or for how it differs from its input.
    added = values.as_values(replace(clues, samples=clues.added))
    return replace(added, view=clues.view, rivals=() if clues.is_residual else (task,))


def _surest(clues: Clues) -> Task:
    if clues.samples[0].dtype.kind != "f" and (found := mask.recognise(clues)):
        return found
    return next(filter(None, (recognise(clues) for recognise in _RECOGNISERS)), None) or values.as_values(clues)


def _rivals(task: Task, clues: Clues) -> list[Task]:
    """List the other readings that the clues leave open."""
    if isinstance(task, classes.Classes):
        # Bare scores may be a forecast. Where one class nearly always wins, its probability may be the point.
        return [values.as_values(clues)] if task.is_guess or (task.has_scores and task.is_lopsided) else []
    if isinstance(task, sound.Sound):
        return [values.as_values(clues)] if len({y.shape for y in clues.samples}) == 1 else []
    if isinstance(task, values.Values) and clues.last_op == "Sigmoid" and clues.is_probability:
        return [mask.as_mask(clues)] if clues.values.min() < 0.5 < clues.values.max() else []  # A soft mask.
    is_bare_row = len(clues.shape) == 2 and clues.shape[1] > 1 and clues.last_op in WEIGHT_OPS
    if isinstance(task, mask.Mask) and task.is_logits and len(clues.shape) == 2:
        return [classes.as_classes(clues)]
    if isinstance(task, embedding.Embedding) and is_bare_row and not embedding.is_named_so(clues):
        return [classes.as_classes(clues)]
    return []
