"""Samples in tables, as people save them."""

import re

import numpy as np
import pandas as pd
import pytest
from cases import tiny
from graphs import Sketch, sqnr

import oxq

ROWS = np.random.default_rng(0).normal(size=(12, 8)).astype(np.float32)
FRAME = pd.DataFrame(ROWS, columns=list("abcdefgh"))


@pytest.mark.parametrize(
    "text",
    [
        FRAME.to_csv(index=False),
        FRAME.to_csv(),
        FRAME.to_csv(index=False, header=False),
        pd.DataFrame(ROWS).to_csv(),
        "\ufeff" + FRAME.to_csv(index=False, sep=";", decimal=","),
        "Survey of 2024\r\n\r\n" + FRAME.to_csv(index=False, sep="\t", lineterminator="\r\n") + "\r\n",
        None,
    ],
    ids=["plain", "indexed", "bare", "numbered", "european", "titled", "frame"],
)
def test_a_table_gives_the_arrays_model(tmp_path, text):
    (tmp_path / "x.CSV").write_text(text or "", "utf-8", newline="")
    found = oxq.quantize(tiny(), tmp_path / "x.CSV" if text else FRAME, fast=True)
    assert found.model == oxq.quantize(tiny(), ROWS, fast=True).model


@pytest.mark.parametrize("index", [False, True])
@pytest.mark.parametrize("width", [1, 2])
def test_the_numbers_that_pandas_gives_to_few_columns_are_no_sample(tmp_path, width, index):
    pd.DataFrame(ROWS[:, :width]).to_csv(tmp_path / "x.txt", index=index)
    s = Sketch("N", width)
    model = s.model(s.dense(s.x, width, 4))
    assert (
        oxq.quantize(model, tmp_path / "x.txt", fast=True).model
        == oxq.quantize(model, ROWS[:, :width], fast=True).model
    )


def test_columns_feed_the_inputs_of_their_names():
    s = Sketch()
    model = s.model(s.dense(s.Concat(s.input("C", "N", 1), s.Unsqueeze(s.input("a", "N"), [1]), axis=1), 2, 3))
    result = oxq.quantize(model, FRAME, fast=True)
    assert sqnr(model, result.model, [{"C": ROWS[:, 2:3], "a": ROWS[:, 0]}]) > 35
    assert "['b', 'd'," in result.report.notices[0]


@pytest.mark.parametrize(
    ("frame", "message"),
    [
        (FRAME.assign(price=1), r"\['price'\] would be left over"),
        (FRAME.assign(c="red"), "Column 'c'.*'red' in sample 0"),
    ],
)
def test_a_column_that_does_not_fit_is_named(tmp_path, frame, message):
    frame.to_csv(tmp_path / "x.csv", index=False)
    for data in (frame, tmp_path / "x.csv"):
        with pytest.raises(oxq.OxqError, match=message):
            oxq.quantize(tiny(), data)


@pytest.mark.parametrize("error", ["#DIV/0!", "#N/A", "#NAME?"])
def test_a_row_that_starts_with_a_spreadsheets_error_is_no_remark(tmp_path, error):
    FRAME.assign(a=[error, *ROWS[1:, 0]]).to_csv(tmp_path / "x.csv", index=False)
    with pytest.raises(oxq.OxqError, match=f"Column 'a'.*{re.escape(error)}. in sample 0"):
        oxq.quantize(tiny(), tmp_path / "x.csv", fast=True)


@pytest.mark.parametrize("is_file", [False, True])
def test_an_empty_column_is_named(tmp_path, is_file):
    def quantized(frame):
        frame.to_csv(tmp_path / "x.csv", index=False)
        return oxq.quantize(tiny(), tmp_path / "x.csv" if is_file else frame, fast=True)

    assert "['notes']" in quantized(FRAME.assign(notes=None)).report.notices[0]
    with pytest.raises(oxq.OxqError, match=r"7 columns besides the empty \['c'\]"):
        quantized(FRAME.assign(c=np.nan).reset_index())


@pytest.mark.parametrize(("name", "message"), [("x.xlsx", "Save it as CSV"), ("x.jsonl", "takes token ids")])
def test_tables_of_other_kinds_get_their_own_advice(tmp_path, name, message):
    (tmp_path / name).write_text("{}")
    with pytest.raises(oxq.OxqError, match=message):
        oxq.quantize(tiny(), tmp_path / name)
