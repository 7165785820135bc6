"""The solver, against a search of every assignment."""

from itertools import pairwise, product

import numpy as np
import pytest

from oxq.allocate.program import Condition, Program
from oxq.graph.ways import FLOAT, STATIC, WEIGHT_ONLY

WAYS = (STATIC, WEIGHT_ONLY, FLOAT)
NODES = "abcde"


def chain(allowance):
    """A tensor is converted between two nodes that differ, and rounded if either is static."""
    consequences = []
    for writer, reader in pairwise(NODES):
        gives, reads = [(writer, STATIC)], [(reader, STATIC)]
        consequences += [[Condition(gives, reads), Condition(reads, gives)], [Condition(gives), Condition(reads)]]
    choices = list(product(NODES, WAYS))
    return Program(choices, consequences, [choice for choice in choices if choice[1] is not STATIC], allowance)


def test_the_values_follow_from_the_choices():
    values = chain(1).values(dict(zip(NODES, (STATIC, FLOAT, FLOAT, WEIGHT_ONLY, STATIC), strict=True)))
    assert values[15:].tolist() == [1, 1, 0, 0, 0, 0, 1, 1, 2]


@pytest.mark.parametrize("seed", range(12))
def test_it_finds_the_cheapest_assignment(seed):
    program, costs = chain(seed % 4), np.random.default_rng(seed).exponential(size=24)
    every = (dict(zip(NODES, ways, strict=True)) for ways in product(WAYS, repeat=len(NODES)))
    least = min(program.values(assignment) @ costs for assignment in every)
    assert program.values(program.cheapest(costs)) @ costs == pytest.approx(least, rel=2e-3)
