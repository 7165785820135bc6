"""Find the nodes that a user means by a glob."""

from __future__ import annotations

from collections.abc import Mapping
from fnmatch import fnmatchcase

from oxq.errors import OxqError, did_you_mean
from oxq.graph import Node
from oxq.patterns.survey import Survey


def matching(glob: str, nodes: list[Node], found: Survey, ops: Mapping[str, str]) -> list[Node]:
    """By the name of any node that one stands for, by op type, or by the name or kind of a block."""

    def fits(name: str) -> bool:
        return name == glob or fnmatchcase(name, glob)

    blocks = [block for block in found.blocks if fits(block.name) or fits(block.claim.name)]
    members = {node.name for block in blocks for node in block.claim.nodes}
    chosen = [
        node
        for node in nodes
        if node.name in members or any(map(fits, node.origins)) or fits(node.op) or fits(ops.get(node.label, node.op))
    ]
    # "Add" should not take every layer that has absorbed one, but "BatchNormalization" can mean nothing else.
    chosen = chosen or [node for node in nodes if any(fits(ops[name]) for name in node.origins if name in ops)]
    # A Keras layer's name is one of the folders in its nodes' names.
    chosen = chosen or [n for n in nodes if any(fits(part) for name in n.origins for part in name.split("/")[:-1])]
    if chosen:
        return chosen
    if any(map(fits, (*ops, *ops.values()))):
        raise OxqError(
            f"{glob!r} matches only nodes that normalization removed, so there is nothing to set. Leave it out."
        )
    names = [*ops, *ops.values(), *(name for block in found.blocks for name in (block.name, block.claim.name))]
    hint = did_you_mean(glob.strip("*"), names, cutoff=0.3)
    raise OxqError(f"{glob!r} matches no node, op type or block.{hint} `oxq inspect --json -` lists the names.")
