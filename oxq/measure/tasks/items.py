"""A list of any length that the user's post-processing gives, such as entities, words or decoded tokens."""

from __future__ import annotations

from collections.abc import Hashable, Sequence
from dataclasses import dataclass
from difflib import SequenceMatcher

from oxq.graph import Array
from oxq.measure.tasks.task import Criterion, Loss, Outputs, Task, agreement


@dataclass(frozen=True)
class Items(Task):
    """Each entry along one axis is a decision. It is kept if int8's list has it too, in the same order."""

    kind = "classes"
    axis: int

    @property
    def reading(self) -> str:
        return "a list of items"

    @property
    def criteria(self) -> tuple[Criterion, ...]:
        return (agreement("items"),)

    @property
    def needs_equal_shapes(self) -> bool:
        return False

    def losses(self, want: Outputs, got: Outputs) -> list[Loss]:
        return [edit_loss(*map(self._items, self.pair(want, got)))]

    def proxy_loss(self, want: Outputs, got: Outputs) -> Loss:
        return self.losses(want, got)[0]

    def _items(self, y: Array) -> list[Hashable]:
        return [tuple(entry.ravel().tolist()) for entry in y.swapaxes(0, self.axis)[..., None]]


def edit_loss(want: Sequence[Hashable], got: Sequence[Hashable]) -> Loss:
    """Return the edits that turn one list into the other, and the length of the longer one."""
    length = max(len(want), len(got))
    if want == got:
        return 0, length
    edits = 0
    matcher = SequenceMatcher(None, want, got, autojunk=False)
    for operation, want_start, want_end, got_start, got_end in matcher.get_opcodes():
        if operation != "equal":
            edits += max(want_end - want_start, got_end - got_start)
    return min(edits, length), length
