"""The weights of a large model wait on disk. Graphs hold them as mapped arrays, and protos as external data."""

from oxq.bulk.store import kept, let_go, scope, use_disk_for
from oxq.bulk.tensors import from_array, lightened, loadable, size_of, to_array, whole

__all__ = [
    "from_array",
    "kept",
    "let_go",
    "lightened",
    "loadable",
    "scope",
    "size_of",
    "to_array",
    "use_disk_for",
    "whole",
]
