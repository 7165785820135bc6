"""Labels, as people save them."""

import pytest
from graphs import Sketch
from PIL import Image

import oxq
from oxq.data.tables.labels import read_label_table


@pytest.fixture
def colours(tmp_path):
    """A model that names a photo's strongest colour, and photos of blue, green, green and red, one of them misfiled."""
    for name, colour in {"0 red/a b.png": 2, "1 green/c.png": 1, "1 green/d.png": 1, "2 blue/c.png": 2}.items():
        (tmp_path / "photos" / name).parent.mkdir(parents=True, exist_ok=True)
        Image.new("RGB", (4, 4), tuple(255 * (channel == colour) for channel in range(3))).save(
            tmp_path / "photos" / name
        )
    s = Sketch("N", 4, 4, 3)
    model = s.model(s.ReduceMean(s.x, axes=[1, 2], keepdims=0))
    return lambda labels: oxq.diff(model, model, tmp_path / "photos", labels=labels, preprocess="unit")


@pytest.mark.parametrize(
    ("text", "encoding"),
    [
        ("0\n1\n1\n2", "ascii"),
        ("label\r\n0\r\n1\r\n\r\n1\r\n2\r\n\r\n", "utf-8-sig"),
        ("My labels;\n;\nid;Label\n1;0,0\n2;1,0\n3;1,0\n4;2,0\n", "cp1252"),
        (",0\n0,0\n1,1\n2,1\n3,2\n".replace(",0\n", ",class\n", 1), "ascii"),
        ('sep=,\nfile,label,note\n2 blue\\c.png,2,"é, ü"\nd.png,1,\n1 green/c.png,1,\n"a b.png",0,\n', "utf-8"),
        ("file\tlabel\r\nD.PNG\t1\r\na b.png\t0\r\n1 green/c.png\t1\r\n2 blue/c.png\t2\r\n", "utf-16"),
        ("0 red/a b.png 0\n1 green/c.png 1\n1 green/d.png 1\n2 blue/c.png 2\n", "ascii"),
        ("class\nant\nbee\nbee\ncow\n", "ascii"),
        ("1,0,0\n0,1,0\n0,1,0\n0,0,1\n", "ascii"),
    ],
)
def test_label_files(tmp_path, colours, text, encoding):
    (tmp_path / "labels.csv").write_bytes(text.encode(encoding))
    score = colours(tmp_path / "labels.csv").labels
    assert (score.metric, score.float_value) == ("accuracy", 75)


def test_class_subfolders_are_labels(tmp_path, colours):
    diff = colours(tmp_path / "photos")
    assert diff.labels.float_value == 75
    assert "sorted order" in diff.notices[0]


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("0\n1\n1\n", "3 rows of labels for 4"),
        ("0\n1\n1\n2\n2\n", "5 rows of labels for 4"),
        ("label\n0\n1\n1\n", "3 rows of labels for 4"),
        ("0\n1\nn/a\n2\n", "Line 3 .* 'n/a'"),
        ("label\nn/a\n1\n1\n2\n", "Line 2 .* 'n/a'"),
        ("id\n0\n1\n2\n3\n", "where a label is expected"),
        ("d.png,1\nc.png,1\n", "no row for the photo .*a b.png"),
        ("a b.png,0\nd.png,1\nc.png,1\nc.png,2\n", "Lines 3 and 4"),
        ("id;y\n1;1,234\n2;1\n3;1\n4;2\n", "decimals or thousands"),
    ],
)
def test_label_files_that_are_unclear(tmp_path, colours, text, message):
    (tmp_path / "labels.txt").write_text(text)
    with pytest.raises(oxq.OxqError, match=message):
        colours(tmp_path / "labels.txt")


def read(tmp_path, text, count):
    (tmp_path / "labels.csv").write_text(text)
    notices = []
    return read_label_table(tmp_path / "labels.csv", count, [], notices.append).ravel().tolist(), " ".join(notices)


@pytest.mark.parametrize(
    "text",
    [
        "index,label\n2,7\n0,5\n1,6\n",
        "Label;Row\n7;3\n5;1\n6;2\n",
        "sample,kind\n2,7\n0,5\n1,6\n",
        "index,label\n2.0,7.0\n0.0,5.0\n1.0,6.0\n",
        "index;label\n2,00;7\n0,00;5\n1,00;6\n",
        "# index,label\n2.0e+00,7.0e+00\n0.0e+00,5.0e+00\n1.0e+00,6.0e+00\n",
        "# Test set, second try\n# index label\n2 7\n0 5\n1 6\n",
    ],
)
def test_a_column_that_numbers_the_samples_gives_their_order(tmp_path, text):
    labels, notices = read(tmp_path, text, 3)
    assert labels == [5, 6, 7] and "put in the order" in notices


@pytest.mark.parametrize("text", ["id,label\n2,7\n0,5\n1,6\n", "index,label\n52,7\n10,5\n31,6\n"])
def test_other_numbers_leave_the_order_alone_and_say_so(tmp_path, text):
    labels, notices = read(tmp_path, text, 3)
    assert labels == [7, 5, 6] and "order of their rows" in notices


def test_a_sample_that_is_numbered_twice_is_refused(tmp_path):
    with pytest.raises(oxq.OxqError, match="index 1 twice"):
        read(tmp_path, "index,label\n1,7\n0,5\n1,6\n", 3)


@pytest.mark.parametrize(
    ("text", "labels"),
    [
        ("label\n1,5\n-2,25\n3\n", [1.5, -2.25, 3]),
        ("1,5\n2,05\n0,5\n", [1.5, 2.05, 0.5]),
        ("1,5\n4,25\n0,5\n", [1, 5, 4, 25, 0, 5]),
    ],
)
def test_one_column_of_decimal_commas(tmp_path, text, labels):
    assert read(tmp_path, text, 3)[0] == labels


@pytest.mark.parametrize(
    "text",
    [
        'text,label\ngood film,5\n"fine,\n\nfilm",6\n#1 film,7\n',
        'id\ttext\tlabel\n1\t"good film\t5\n2\tfine film\t6\n3\tfair film"\t7\n',
        "review,stars\ngood film,5\nfine film,6\nfair film,7\n",
        f"label,text,\n5,{'long ' * 50_000},\n6,fine,\n7,fair,\n",
    ],
    ids=["two lines", "stray quotes", "another heading", "long"],
)
def test_labels_beside_texts(tmp_path, text):
    labels, notices = read(tmp_path, text, 3)
    assert labels == [5, 6, 7] and "The labels were taken from" in notices


@pytest.mark.parametrize(
    "text",
    ["0\n1\n1\n2", "[0, 1, 1, 2]", "".join(f'{{"text": "a, b", "tags": [], "label": {n}}}\n' for n in (0, 1, 1, 2))],
)
def test_labels_in_json(tmp_path, colours, text):
    (tmp_path / "labels.jsonl").write_text(text)
    assert colours(tmp_path / "labels.jsonl").labels.float_value == 75


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("text,label\na,\nb,\nc,\n", "column 'label' .* is empty"),
        ("text,label\na,cat\nb,\nc,dog\n", "Line 3 .* '' where a label is expected. Fill it in.$"),
        ("text,label\na,0\nwell, 3,1\nc,1\n", "Line 3 .* more than the table's 2 cells"),
        ("label\ny\nn\nn\ny\n", "4 rows of labels for 3"),
        ("text,label\na,cat\nb,dog\n", "2 rows of labels for 3"),
    ],
)
def test_labels_beside_texts_that_are_unclear(tmp_path, text, message):
    with pytest.raises(oxq.OxqError, match=message):
        read(tmp_path, text, 3)
