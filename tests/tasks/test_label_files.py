"""The readers of labels, classes and COCO JSON: the right answer or a clear error."""

import csv
import io
import json
from contextlib import suppress
from pathlib import Path

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from otxgraph import OtxgraphError
from otxgraph.tasks import coco
from otxgraph.tasks.boxes import Detections
from otxgraph.tasks.label_files import FileIndex, labels_by_file, read_classes, read_labels

FOLDER = Path("photos")
NAMES = "a.png", "b 2.PNG", "café.jpg", "x/d,1.png"
INDEX = FileIndex([FOLDER / name for name in NAMES], FOLDER)
A, B = FOLDER / NAMES[0], FOLDER / NAMES[1]
BOX = [1.5, 2, 30, 20]

JSON = st.recursive(
    st.none() | st.booleans() | st.integers() | st.floats() | st.sampled_from([*NAMES, "", "7"]),
    lambda inner: (
        st.lists(inner, max_size=4)
        | st.dictionaries(st.sampled_from([*NAMES, "0", "1", "id2label"]), inner, max_size=3)
    ),
    max_leaves=6,
)
PIECES = [
    *(name.encode() for name in NAMES),
    b"label",
    b"\xff\xfe",
    *(bytes([c]) for c in b'7,; \t\n\r"\0\x81'),
]


@pytest.fixture(scope="module")
def file(tmp_path_factory):
    return tmp_path_factory.mktemp("labels") / "labels.csv"


def one_dog():
    return {
        "images": [{"id": 1, "file_name": "a.png"}, {"id": 2, "file_name": "b 2.PNG"}],
        "annotations": [{"image_id": 1, "category_id": 18, "bbox": [*BOX], "area": 600}],
        "categories": [{"id": 18, "name": "dog"}],
    }


def average_precision(whole):
    """Of a detector that finds the one dog."""
    annotations = coco.Annotations(Path("val.json"), whole, INDEX)
    dog = Detections(np.array([[1.5, 2, 31.5, 22]]), np.array([0]), np.array([0.9]))
    ids = annotations.category_ids([["dog"]], [])
    found = dict.fromkeys(annotations.usable({A: (64, 48)}, []), dog)
    annotations.classes()
    return annotations.mean_average_precision(found, ids)[0] if ids and found else None


@given(
    labels=st.lists(st.sampled_from(["7", "piñata", "tabby, tabby cat", 'a "b"']), min_size=4),
    note=st.sampled_from(["", "x; y", "two\nlines", "see\na.png,3"]),
    columns=st.permutations(["file", "Label", "note"]),
    delimiter=st.sampled_from(",;\t|"),
    ending=st.sampled_from(["\n", "\r\n"]),
    quoting=st.sampled_from([csv.QUOTE_MINIMAL, csv.QUOTE_ALL]),
    encoding=st.sampled_from(["utf-8", "utf-8-sig", "utf-16", "cp1252"]),
)
def test_a_table_gives_its_labels_however_it_was_saved(
    file, labels, note, columns, delimiter, ending, quoting, encoding
):
    text, truth = io.StringIO(), dict(zip(NAMES, labels, strict=False))
    table = csv.DictWriter(
        text, columns, delimiter=delimiter, lineterminator=ending, quoting=quoting
    )
    table.writeheader()
    table.writerows({"file": name, "Label": label, "note": note} for name, label in truth.items())
    file.write_bytes(text.getvalue().encode(encoding))
    assert read_labels(file, INDEX) == ({FOLDER / k: v for k, v in truth.items()}, 0)


@given(st.lists(st.sampled_from(PIECES), max_size=20))
def test_any_bytes_give_labels_or_an_error_that_names_the_file(file, pieces):
    file.write_bytes(b"".join(pieces))
    try:
        labels, _ = read_labels(file, INDEX)
        assert all(label.strip() and "\n" not in label for label in labels.values())
        assert all(read_classes(file))
    except OtxgraphError as error:
        assert str(error).startswith(str(file))


@given(JSON)
def test_any_json_gives_labels_and_classes_or_an_error(file, value):
    file = file.with_suffix(".json")
    file.write_text(json.dumps(value))
    with suppress(OtxgraphError):
        labels, _ = labels_by_file(file, value, INDEX)
        assert all(label not in ("", "None", "True") for label in labels.values())
    with suppress(OtxgraphError):
        assert all(read_classes(file))


@given(st.sampled_from([(part, key) for part, rows in one_dog().items() for key in rows[0]]), JSON)
def test_any_value_in_coco_json_gives_a_score_or_an_error(place, value):
    whole = one_dog()
    whole[place[0]][0][place[1]] = value
    try:
        score = average_precision(whole)
    except OtxgraphError as error:
        assert str(error).startswith("val.json")
    else:
        assert score == pytest.approx(1) if place[1] == "area" else score is None or 0 <= score <= 1


@pytest.mark.parametrize(
    ("part", "row", "message"),
    [
        ("images", {"id": "1", "file_name": "café.jpg"}, "2 images have the id 1"),
        ("images", {"id": 3, "file_name": "train/a.png"}, "both a.png and train/a.png mean"),
        ("categories", {"id": 18, "name": "cat"}, "2 categories have the id 18"),
        ("annotations", {"image_id": 1, "category_id": 18, "bbox": [9, 9, -4, 4]}, "negative"),
    ],
)
def test_coco_json_that_would_score_wrongly_is_refused(part, row, message):
    whole = one_dog()
    whole[part].append(row)
    with pytest.raises(OtxgraphError, match=message):
        average_precision(whole)


def test_a_note_that_looks_like_a_row_does_not_choose_the_separator(file):
    file.write_text('file|label|note\na.png|7|"see\na.png,3"\nb 2.png|8|"see\na.png,3"\n')
    assert read_labels(file, INDEX) == ({A: "7", B: "8"}, 0)


def test_an_open_quote_is_refused_with_its_line(file):
    file.write_text('a.png,cat\nb 2.png,"dog\ncafé.jpg,cat\n', "utf-8")
    with pytest.raises(OtxgraphError, match="line 2: the label runs over several lines"):
        read_labels(file, INDEX)


def test_in_json_null_is_no_label_and_a_list_is_refused(file):
    assert labels_by_file(file, {"a.png": None, "b\xa02.png": 0, "z.png": 1}, INDEX) == (
        {B: "0"},
        1,
    )
    with pytest.raises(OtxgraphError, match=r"the label of a\.png is no name or index"):
        labels_by_file(file, {"a.png": [1, 2]}, INDEX)
    with pytest.raises(OtxgraphError, match="a second label"):
        labels_by_file(file, {"a.png": 1, "./a": 2}, INDEX)
