"""The inputs that samples leave out: fixed values, and states that take an output of the call before."""

from __future__ import annotations

import re
from collections.abc import Collection, Mapping, Sequence
from dataclasses import replace
from difflib import SequenceMatcher
from itertools import chain, zip_longest

import numpy as np

from oxq.config import Config
from oxq.data.arrays import Spool
from oxq.data.feeds import Inputs, as_array, checked_feed, describe
from oxq.data.rows import Run
from oxq.data.samples import Samples, Stream
from oxq.errors import OxqError, did_you_mean
from oxq.graph import Feed, TensorType
from oxq.graph.protos import read_graph
from oxq.models.names import words_of
from oxq.models.source import Source
from oxq.progress import track

#: A state needs many steps to show where it settles, and a frame is seldom large.
MOST_FRAMES = 4096
_STATE_WORD = re.compile(
    r"[hc]?states?|(kv)?cache[sd]?|hiddens?|pasts?|mem(s|ory|ories)?|(bi)?(lstm|gru|rnn)|[hc][nx]?"
)
# They only say which end of the model a state is at.
_END_WORD = re.compile(r"(in|out)(puts?)?|past|present|prev(ious)?|next|new")


def fixed_values(source: Source, config: Config) -> Feed:
    feed = {}
    for name, value in config.input_value.items():
        if name not in source.inputs:
            raise OxqError(
                f"--input-value names {name!r}, but the inputs are {list(source.inputs)}."
                + did_you_mean(name, source.inputs)
            )
        array = as_array(value, "--input-value")
        shape = [dim if isinstance(dim, int) else 1 for dim in source.inputs[name].shape or ()]
        feed[name] = array if array.ndim else np.full(shape, array)
    return checked_feed(feed, source.inputs, "--input-value")


def named_states(source: Source, config: Config) -> dict[str, str]:
    states = dict(pair for name, output in config.state.items() for pair in _expanded(name, output, source.inputs))
    for name, output in states.items():
        for given, known, side in ((name, source.inputs, "inputs"), (output, source.outputs, "outputs")):
            if given not in known:
                raise OxqError(
                    f"--state names {given!r}, but the {side} are {list(known)}.{did_you_mean(given, known)}"
                )
        if not _can_feed(source.outputs[output], source.inputs[name]):
            raise OxqError(
                f"--state feeds {output!r}, which is {describe(source.outputs[output])}, to {name!r}, which is "
                f"{describe(source.inputs[name])}. Name the output that holds the next state."
            )
    return states


def _expanded(name: str, output: str, inputs: Collection[str]) -> list[tuple[str, str]]:
    """List the pairs that one --state means. Each * in the output stands for what the one in the input matched."""
    pattern = re.compile("(.*)".join(map(re.escape, name.split("*"))))
    pairs = []
    for match in filter(None, map(pattern.fullmatch, inputs)):
        parts = zip_longest(output.split("*"), match.groups()[: output.count("*")], fillvalue="")
        pairs.append((match[0], "".join(chain.from_iterable(parts))))
    return pairs if pairs and name not in inputs else [(name, output)]


def matched_states(source: Source, names: Sequence[str], taken: Collection[str] = ()) -> dict[str, str]:
    """Give, for those of the inputs that have one, the output of the same type that follows from it.

    Among several, the name decides, and then the order, counted from the last.
    """
    inputs = source.inputs
    outputs = source.outputs
    pairs = [
        (x, y) for x in names if x in inputs for y in outputs if y not in taken and _can_feed(outputs[y], inputs[x])
    ]
    if not pairs:
        return {}
    graph = read_graph(source.proto)
    reads = {y: {name for node in graph.between((), [y]) for name in node.reads} for _, y in pairs}
    states: dict[str, str] = {}
    pairs.sort(key=lambda pair: _likeness(*pair))
    for x, y in reversed(pairs):
        if x not in states and y not in states.values() and x in reads[y]:
            states[x] = y
    return {name: states[name] for name in names if name in states}


def is_named_like_a_state(name: str) -> bool:
    return any(map(_STATE_WORD.fullmatch, words_of(name)))


def _likeness(name: str, output: str) -> float:
    """Rate from 0 to 1 how alike two names are. A slight likeness is chance, and counts as none."""
    stem = _stem(name)
    ratio = SequenceMatcher(None, stem, _stem(output)).ratio()
    return ratio if ratio >= 0.5 and stem else 0


def _stem(name: str) -> str:
    return "".join(word for word in words_of(name) if not _END_WORD.fullmatch(word))


def _can_feed(output: TensorType, state: TensorType) -> bool:
    if output.dtype != state.dtype or output.shape is None or state.shape is None:
        return output.dtype == state.dtype
    sizes = [
        (a, b) for a, b in zip(output.shape, state.shape, strict=False) if isinstance(a, int) and isinstance(b, int)
    ]
    return len(output.shape) == len(state.shape) and all(a == b for a, b in sizes)


def zero_states(inputs: Inputs, states: Collection[str], frame: Feed) -> Feed:
    """Give each state as zeros. A free size is that of the frame's axis of the same name, or else 1."""
    sizes = {
        dim: size
        for name, x in frame.items()
        for dim, size in zip(inputs[name].shape or (), x.shape, strict=False)
        if dim
    }
    shapes = {
        name: [dim if isinstance(dim, int) else sizes.get(dim or "", 1) for dim in inputs[name].shape or ()]
        for name in states
    }
    return {name: np.zeros(shape, inputs[name].dtype) for name, shape in shapes.items()}


def streamed(samples: Samples, source: Source, states: Mapping[str, str], run: Run, named: Collection[str]) -> Samples:
    """Give the samples in their order, each with the states that the float model has reached by then."""
    calls = sorted(samples.calls, key=lambda call: call.indices)
    spool = Spool()
    frames = []
    first = calls[0].read()
    state = zero_states(source.inputs, states, first) | {
        name: np.zeros_like(first[name]) for name in states if name in first
    }
    for call in track(calls, "Following the stream", len(calls)):
        feed = call.read() | state
        frames.append(replace(call, read=spool.keep(feed)))
        outputs = run(feed)
        state = {name: outputs[output] for name, output in states.items()}
    pairs = ", ".join(f"{name!r} takes the last call's {output!r}" for name, output in states.items())
    notices = (*samples.notices, f"The samples were taken as consecutive frames: {pairs}, starting from zeros.")
    hidden = frozenset(output for name, output in states.items() if name in named or is_named_like_a_state(name))
    return replace(samples, calls=tuple(frames), notices=notices, stream=Stream(states, tuple(frames), hidden))
