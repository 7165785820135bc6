"""A dataflow graph of immutable nodes joined by tensor names."""

from __future__ import annotations

from collections.abc import Container, Iterable, Mapping
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np
import numpy.typing as npt

from oxq import bulk
from oxq.graph.attributes import Attributes
from oxq.graph.grid import Grid
from oxq.graph.kernel import Kernel
from oxq.graph.lineage import Lineage
from oxq.graph.spec import Pin, Spec
from oxq.graph.ways import STATIC, UNCONSTRAINED, Constraint

Array = npt.NDArray[Any]
Feed = dict[str, Array]
Dim = int | str | None


@dataclass(frozen=True)
class TensorType:
    dtype: np.dtype[Any] | None = None
    shape: tuple[Dim, ...] | None = None


@dataclass(frozen=True, eq=False)
class Node:
    """One op. Outside the default domain, `op` is `domain:Type`, so no rule mistakes it for a standard one."""

    name: str
    op: str
    inputs: tuple[str, ...]
    outputs: tuple[str, ...]
    attrs: Mapping[str, Any] = field(default_factory=dict)
    #: The nodes of the user's model that this one stands for.
    origins: tuple[str, ...] = ()
    #: Outer tensors that its subgraphs read by name.
    captures: tuple[str, ...] = ()
    constraint: Constraint = UNCONSTRAINED
    spec: Spec = field(default_factory=Spec)

    def __post_init__(self) -> None:
        if not isinstance(self.attrs, Attributes):
            object.__setattr__(self, "attrs", Attributes(self.attrs))

    @property
    def output(self) -> str:
        return self.outputs[0]

    @property
    def reads(self) -> tuple[str, ...]:
        return tuple(name for name in dict.fromkeys(self.inputs + self.captures) if name)

    @property
    def label(self) -> str:
        """The name by which the user knows this node."""
        return self.origins[0] if self.origins else self.name

    @property
    def pin(self) -> Pin | None:
        return self.attrs.get("pin") if self.op == "Clip" else None

    @property
    def may_be_static(self) -> bool:
        return STATIC in self.constraint.ways

    @property
    def is_unconstrained(self) -> bool:
        """Whether neither the user, a rule nor the model itself has settled anything about it."""
        return self.constraint == UNCONSTRAINED and self.spec == Spec() and not self.pin

    def input(self, index: int) -> str:
        """The name of an optional input, or an empty string."""
        return self.inputs[index] if index < len(self.inputs) else ""


class Graph:
    """Nodes indexed by the tensors that they write and read.

    A rewrite defines a tensor anew with `add`. Whatever only the old definition needed disappears with it.
    """

    def __init__(self, inputs: Iterable[str], outputs: Iterable[str], opsets: Mapping[str, int]) -> None:
        self.inputs = list(inputs)
        self.outputs = list(outputs)
        self.opsets = dict(opsets)
        self.constants: dict[str, Array] = {}
        self.types: dict[str, TensorType] = {}
        #: Inputs that will arrive as codes.
        self.pins: dict[str, Grid] = {}
        self.lineage: dict[str, Lineage] = {}
        #: By the name of each of their nodes.
        self.kernels: dict[str, Kernel] = {}
        self.names: set[str] = {*self.inputs, *self.outputs}
        self._producers: dict[str, Node] = {}
        self._readers: dict[str, tuple[Node, ...]] = {}

    def copy(self) -> Graph:
        twin = self.blank()
        twin._producers = dict(self._producers)
        twin._readers = dict(self._readers)
        return twin

    def blank(self) -> Graph:
        """The same interface, constants and taken names, with no nodes."""
        twin = Graph(self.inputs, self.outputs, self.opsets)
        twin.constants = dict(self.constants)
        twin.types = dict(self.types)
        twin.names = set(self.names)
        twin.pins = dict(self.pins)
        twin.lineage = dict(self.lineage)
        twin.kernels = dict(self.kernels)
        return twin

    @property
    def opset(self) -> int:
        return self.opsets[""]

    @property
    def nodes(self) -> list[Node]:
        """Every node, each after its inputs. The order follows from the structure alone."""
        return self.between((), self.outputs)

    def between(self, known: Container[str], wanted: Iterable[str]) -> list[Node]:
        """The nodes that compute `wanted` from `known`, in an order that can run."""
        order: list[Node] = []
        seen: set[Node] = set()
        stack: list[str | Node] = [*reversed(list(wanted))]
        while stack:
            item = stack.pop()
            if isinstance(item, Node):
                order.append(item)
            elif item not in known and (node := self._producers.get(item)) and node not in seen:
                seen.add(node)
                stack += [node, *node.reads[::-1]]
        return order

    def __contains__(self, node: Node) -> bool:
        return any(self._producers.get(name) is node for name in node.outputs)

    def producer(self, tensor: str, *ops: str) -> Node | None:
        """The node that writes `tensor`, if it is one of `ops` (any op if none is given)."""
        node = self._producers.get(tensor)
        return node if node and (not ops or node.op in ops) else None

    def readers(self, tensor: str) -> tuple[Node, ...]:
        return self._readers.get(tensor, ())

    def value_readers(self, tensor: str) -> list[Node]:
        """The readers that look at more than the shape."""
        return [node for node in self.readers(tensor) if node.op not in ("Shape", "Size")]

    def sole_reader(self, tensor: str, *ops: str) -> Node | None:
        """The only node that sees the values of `tensor`, if it is one of `ops` (any op if none is given)."""
        readers = self.value_readers(tensor)
        alone = len(readers) == 1 and not self.is_exposed(tensor)
        return readers[0] if alone and (not ops or readers[0].op in ops) else None

    def is_exposed(self, tensor: str) -> bool:
        """Whether the caller or a subgraph reads this tensor by name."""
        return tensor in self.outputs or any(tensor in node.captures for node in self.readers(tensor))

    def type(self, tensor: str) -> TensorType:
        if (value := self.constants.get(tensor)) is not None:
            return TensorType(value.dtype, value.shape)
        return self.types.get(tensor, TensorType())

    def shape(self, tensor: str) -> tuple[Dim, ...] | None:
        return self.type(tensor).shape

    def rank(self, tensor: str) -> int | None:
        shape = self.shape(tensor)
        return None if shape is None else len(shape)

    def size(self, tensor: str, axis: int) -> int | None:
        """The length of one axis, if it is the same in every call."""
        shape = self.shape(tensor)
        dim = shape[axis] if shape is not None and -len(shape) <= axis < len(shape) else None
        return dim if isinstance(dim, int) else None

    def is_float(self, tensor: str) -> bool:
        dtype = self.type(tensor).dtype
        return dtype is not None and dtype == np.float32

    def fresh(self, stem: str) -> str:
        """A name that no tensor or node has, here or in a subgraph."""
        name = stem
        count = 1
        while name in self.names:
            count += 1
            name = f"{stem}_{count}"
        self.names.add(name)
        return name

    def add(self, node: Node) -> None:
        """Make `node` the definition of its outputs."""
        outputs = [name for name in node.outputs if name]
        displaced = dict.fromkeys(self._producers[name] for name in outputs if name in self._producers)
        for name in node.reads:
            self._readers[name] = (*self.readers(name), node)
        self._producers.update(dict.fromkeys(outputs, node))
        self._release(displaced)

    def update(self, node: Node, **changes: Any) -> Node:
        changed = replace(node, **changes)
        self.add(changed)
        return changed

    def specify(self, node: Node, **changes: Any) -> Node:
        return self.update(node, spec=replace(node.spec, **changes))

    def constrain(self, node: Node, constraint: Constraint) -> Node:
        """Put this constraint in the place of the node's own."""
        return self.update(node, constraint=constraint)

    def freeze(self, tensor: str, value: Array) -> None:
        """Make a computed tensor a constant."""
        self.constants[tensor] = bulk.kept(value)
        if node := self._producers.pop(tensor, None):
            self._release([node])

    def redirect(self, old: str, new: str, readers: Iterable[Node]) -> None:
        """Have `readers` take `new` wherever they took `old`."""
        for reader in list(readers):
            self.update(reader, inputs=tuple(new if name == old else name for name in reader.inputs))

    def discard(self, node: Node) -> None:
        """Remove a node that nothing reads. One that never had a reader is not removed by itself."""
        if node in self:
            self._release([node])

    def _release(self, nodes: Iterable[Node]) -> None:
        pending = list(nodes)
        while pending:
            node = pending.pop()
            owned = [name for name in node.outputs if self._producers.get(name) is node]
            if any(self.readers(name) or name in self.outputs for name in owned):
                continue
            for name in owned:
                del self._producers[name]
            for name in node.reads:
                self._readers[name] = tuple(other for other in self.readers(name) if other is not node)
                if not self._readers[name] and name not in self.outputs:
                    self.constants.pop(name, None)
                    pending += filter(None, [self.producer(name)])
