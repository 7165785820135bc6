"""The tables that `allocate`, `fit` and `emit` look a way up in."""

from pathlib import Path

import pytest

from oxq.allocate.ways import PRICINGS
from oxq.emit.ways import SPELLINGS
from oxq.fit.ways import ROUNDINGS
from oxq.graph.ways import WAYS


@pytest.mark.parametrize("table", [PRICINGS, ROUNDINGS, SPELLINGS], ids=["allocate", "fit", "emit"])
def test_each_table_has_every_way(table):
    assert set(table) == set(WAYS)


@pytest.mark.parametrize("way", WAYS, ids=repr)
def test_weights_that_are_rounded_are_laid_out_too(way):
    assert bool(ROUNDINGS[way]) == bool(SPELLINGS[way].lay_out)


def test_each_way_has_a_name_of_its_own_that_the_manual_lists():
    names = [way.name for way in WAYS]
    manual = (Path(__file__).parents[1] / "docs" / "accuracy.md").read_text("utf-8")
    assert len(set(names)) == len(names)
    assert [name for name in names if f"`{name}`" not in manual] == []
