"""Texts in files and tables, as people save them."""

import csv
import io
import json
import random

import pandas as pd
import pytest

import oxq
from oxq.data.folders import Listing, list_folder
from oxq.data.texts.sources import texts_in

ENGLISH = ["The plot was thin, but fun", "I would watch it again", "Far too long for me", "A fine cast, well led"]
CHINESE = ["这家餐厅的服务非常好", "电影很无聊，不推荐大家去看", "快递很快，包装完好", "手机电池不耐用"]  # noqa: RUF001
JAPANESE = ["この映画はとても面白かったです", "配送が遅くて困りました", "明日は雨が降るそうです", "料理は美味しい"]
THAI = ["อาหารอร่อยมากและบริการดี", "หนังเรื่องนี้น่าเบื่อมาก", "พรุ่งนี้ฝนจะตก", "ส่งของเร็วมากครับ"]
QUERIES = ["who made it", "how long is it", "is it good", "who plays in it"]


def as_csv(rows, **dialect):
    file = io.StringIO()
    csv.writer(file, **dialect).writerows(rows)
    return file.getvalue()


@pytest.fixture
def read(tmp_path):
    """Give the texts of a file's content or of other data, and keep the notices."""

    def read(data, name="a.csv", *, asked=(), pairs=True):
        if isinstance(data, str):
            (tmp_path / name).write_text(data, "utf-8", newline="")
            data = tmp_path / name
        notices = []
        found = texts_in(data, Listing(), asked, notices.append, takes_pairs=pairs)
        read.notices = " ".join(notices)
        return found and [text[0] if len(text) == 1 else text for text in found]

    return read


@pytest.mark.parametrize("texts", [ENGLISH, CHINESE, JAPANESE, THAI], ids=["en", "zh", "ja", "th"])
@pytest.mark.parametrize(
    "other",
    [
        "2024-03-01 10:0{}:00",
        "Tue Mar 0{} 10:00:00 +0000 2024",
        "Tuesday, March {}, 2024 at 10:00 AM",
        "{} de marzo de 2024",
        "2024年3月{}日 10时30分",
        "https://example.org/a%20b/{}",
        "user{}@example.org",
        "a81f{}c7e-90b2",
        "ORD 1002{}",
        "Anna Smith{}",
        "very good",
        "非常满意",
        "",
    ],
)
def test_what_stands_beside_the_texts_is_no_text(read, texts, other):
    rows = [[other.format(number), text] for number, text in enumerate(texts, 1)]
    assert read(as_csv([["a", "b"], *rows])) == texts
    assert "column 'b'" in read.notices


@pytest.mark.parametrize(
    ("headings", "pairs", "taken"),
    [
        (["title", "text"], True, ENGLISH),
        (["summary", "Review Text"], True, ENGLISH),
        (["Text", "notes"], False, QUERIES),
        (["author", "b"], True, ENGLISH),
        (["a", "b"], True, list(zip(QUERIES, ENGLISH, strict=True))),
        (["query", "text"], True, list(zip(QUERIES, ENGLISH, strict=True))),
        (["query", "text"], False, ENGLISH),
        (["passage", "query"], True, list(zip(ENGLISH, QUERIES, strict=True))),
    ],
)
def test_headings_beat_guesses(read, headings, pairs, taken):
    rows = list(zip(QUERIES, ENGLISH, strict=True))
    frame = pd.DataFrame(rows, columns=headings)
    assert read(as_csv([headings, *rows]), pairs=pairs) == taken
    assert read(frame.to_json(orient="records", lines=True), "a.jsonl", pairs=pairs) == taken
    assert read(frame, pairs=pairs) == taken


@pytest.mark.parametrize(
    ("name", "content"),
    [
        ("a.csv", "\n".join(ENGLISH)),
        ("a.csv", "\n".join(["text", *ENGLISH])),
        ("a.csv", "\n".join(["Reviews of 2024", "", "text", *ENGLISH])),
        ("a.csv", as_csv([["Customer feedback"], *zip(ENGLISH)])),
        ("a.csv", as_csv([["Bewertung", ""], *([text, ""] for text in ENGLISH)])),
        ("a.csv", as_csv(enumerate(ENGLISH))),
        ("a.csv", "sep=;\r\n" + as_csv([["nr", "Meinung"], *enumerate(ENGLISH)], delimiter=";")),
        ("a.csv", "Films, 2024\n\n" + as_csv([["id", "label", "text"], *([1, 0, text] for text in ENGLISH)])),
        ("a.csv", as_csv([["Row", "Film"], ["id", "text"], *enumerate(ENGLISH)])),
        ("a.csv", "# Made by hand\n" + pd.DataFrame(ENGLISH).to_csv()),
        ("a.csv", pd.DataFrame({"Meinung": ENGLISH}).to_csv()),
        ("a.csv", "id, text\n" + "".join(f'{n}, "{text}" \n' for n, text in enumerate(ENGLISH))),
        ("a.tsv", "".join(f"{'ham' if n % 2 else 'spam'}\t{text}\n" for n, text in enumerate(ENGLISH))),
        ("a.txt", "".join(f"{text}\t{n % 2}\r" for n, text in enumerate(ENGLISH))),
        ("a.txt", as_csv([["id", "text"], *enumerate(ENGLISH)], delimiter="\t")),
        ("a.txt", as_csv([["id", "text"], *enumerate(ENGLISH)])),
        ("a.json", json.dumps(ENGLISH, indent=1)),
        ("a.jsonl", json.dumps([{"text": text} for text in ENGLISH])),
        ("a.jsonl", "\n".join(json.dumps({"id": 1, "data": {"words": text}}, indent=1) for text in ENGLISH)),
    ],
)
def test_layouts_give_the_same_texts(read, name, content):
    assert read(content, name) == ENGLISH


def test_commas_in_every_text_of_one_column_separate_nothing(read):
    texts = [f"{text.replace(',', '')}, I think" for text in ENGLISH]
    assert read("\n".join(texts)) == read("\n".join(["text", *texts])) == read("\n".join(["Meinung", *texts])) == texts


def test_texts_keep_their_hashtags_accents_and_line_breaks(read):
    texts = ["#films are fun", "cafe\u0301 on the corner", 'he said "no",\n\n# twice', "a\u2028b and c", *ENGLISH]
    assert read(as_csv([["text", "label"], *([text, 1] for text in texts)])) == texts
    assert "Lines 4 to 6" in read.notices


@pytest.mark.parametrize("separator", "\t,;")
def test_stray_quotes_lose_and_merge_no_rows(read, separator):
    rng = random.Random(0)
    for _ in range(100):
        texts = [f"this is text number {number}" for number in range(12)]
        for place in rng.sample(range(12), rng.randint(1, 4)):
            texts[place] = rng.choice(['"{}', '{}"', '"So" {}', 'a 5" {}']).format(texts[place])
        rows = [["id", "text", "label"], *([str(n), text, "0"] for n, text in enumerate(texts))]
        width = rng.choice([2, 3])
        assert read("\n".join(separator.join(row[:width]) for row in rows)) == texts


@pytest.mark.parametrize("separator", "\t,;")
def test_what_csv_writes_is_read_back(read, separator):
    rng = random.Random(0)
    parts = ["so it is", "not at all", "well", ", ", "; ", '"', ",\n", "\n", "\n\n", " # ", "12 of them"]
    for _ in range(60):
        texts = ["".join(["Yes ", *rng.choices(parts, k=6), " no"]) for _ in range(5)]
        rows = [["id", "text", "label"], *([n, text, "good"] for n, text in enumerate(texts))]
        start, end = rng.choice([(0, 2), (0, 3), (1, 2), (1, 3)])
        assert read(as_csv([row[start:end] for row in rows], delimiter=separator)) == texts


def test_rows_that_quotes_may_have_merged_are_named(read):
    assert read('text\n"one two\nthree four\nfive six"\nseven eight')[1:] == ["seven eight"]
    assert "Lines 2 to 4" in read.notices
    assert read('text\n"one two\nthree four') == ['"one two', "three four"]


def test_a_very_long_cell_leaves_the_limit_of_csv_alone(read):
    limit = csv.field_size_limit()
    long = 'word, "word"\n' * 50_000 + "end"
    assert read(as_csv([["id", "text"], [1, long], [2, "short one"]])) == [long, "short one"]
    assert csv.field_size_limit() == limit


def test_rows_without_a_text_are_counted(read):
    assert read('{"id": 1}\n{"text": "a b"}\n{"text": null}\n{"text": 42}\n{"text": "c"}', "a.jsonl") == [
        "a b",
        "42",
        "c",
    ]
    assert "2 of the 5" in read.notices
    assert read(pd.DataFrame({"text": [None, "a b"]})) == read(pd.Series([None, "a b"])) == read({"text": ["a b"]})


@pytest.mark.parametrize(
    ("name", "content", "message"),
    [
        ("a.csv", "", "no texts"),
        ("a.txt", " \n\n", "no texts"),
        ("a.csv", "text\n", "column 'text' .* is empty"),
        ("a.csv", "id,text\n1,\n2,\n", "column 'text' .* is empty"),
        ("a.csv", "id,Meinung\n1,\n2,\n", "no column of texts"),
        ("a.csv", "when,where\n2024-03-01 10:00,http://example.org\n", "no column of texts"),
        ("a.csv", "text,label\ngood film,1\nwell, no,0\n", "Line 3 .* more than the table's 2 cells"),
        ("a.csv", 'id,text\n1,"good film\n2,well, no\n3,fine film"\n', "Line 3 .* more than the table's 2 cells"),
        ("a.csv", as_csv([["a", "b", "c"], *zip(ENGLISH, QUERIES, THAI, strict=True)]), "Which column"),
        ("a.jsonl", '{"text": "a b"}\n\n{"text": "c', "line 3 .* is not JSON"),
        ("a.jsonl", '"a b"\n{"text": "c d"}', "Sample 2 .* dict"),
    ],
)
def test_what_is_unclear_is_refused(read, name, content, message):
    with pytest.raises(oxq.OxqError, match=message):
        read(content, name)


def test_a_table_of_token_ids_is_no_text(read):
    assert read("a,b,c\n1,2,3\n") is read(pd.DataFrame({"a": [1]})) is read([[1, 2]]) is read([{"a": [[1]]}]) is None


def test_a_folder_gets_one_notice_of_its_encodings(tmp_path):
    for number, text in enumerate(ENGLISH):
        (tmp_path / f"{number}.txt").write_text(text, "utf-16")
    notices = []
    found = texts_in(tmp_path, list_folder(tmp_path, None), (), notices.append, takes_pairs=False)
    assert found == list(zip(ENGLISH))
    assert len(notices) == 1 and "3 more files" in notices[0]
