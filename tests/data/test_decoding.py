"""Bytes become the text that was saved."""

import random

import pytest

import oxq
from oxq.decoding import read_text


def read(tmp_path, content):
    (tmp_path / "a.txt").write_bytes(content)
    notices = []
    return read_text(tmp_path / "a.txt", notices.append), notices


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig"])
def test_utf_8_is_never_taken_for_another_encoding(tmp_path, encoding):
    rng = random.Random(0)
    signs = "!?.,;:{}[]\"'/\\_-+=*#~^019abXY \né“”…€°×中😀ß"
    texts = ["", "0", "°", "€5", "~{a~}", "a +AGE- b", "# coding: latin-1\né", "x" * 300_000 + "é"]
    for text in (*texts, *("".join(rng.choices(signs, k=rng.randint(1, 30))) for _ in range(40))):
        assert read(tmp_path, text.encode(encoding)) == (text, [])


@pytest.mark.parametrize(
    ("encoding", "text"),
    [
        ("gbk", "这家餐厅的服务非常好。\n我们今天晚上和朋友一起来吃饭。\n快递很快。包装完好。"),
        (
            "shift_jis",
            "この映画はとても面白かったです。\n配送が遅くて困りました。",
        ),
        ("cp1251", "Фильм оказался очень скучным и длинным.\nДоставка быстрая, упаковка целая."),  # noqa: RUF001
        ("cp1252", "Die Größe passt überhaupt nicht.\nSchöne Grüße aus München!"),
        ("cp1252", "Le café était très bon, mais le service était lent."),
        ("cp1252", '# modèle\ndata = "données.npy"'),
        ("gbk", "电影很无聊"),
        ("utf-16", "label\n0\n1"),
    ],
)
def test_other_encodings_are_read_and_named(tmp_path, encoding, text):
    found, (notice,) = read(tmp_path, text.encode(encoding))
    assert found == text
    assert text.encode(encoding).decode(notice.partition("read as ")[2].partition(".")[0]) == text


def test_what_is_no_text_is_refused(tmp_path):
    with pytest.raises(oxq.OxqError, match="UTF-8"):
        read(tmp_path, bytes(range(256)) + bytes(100))
