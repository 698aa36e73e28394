"""What an edit does to the features of a TFDS folder, and the ways out that its errors give."""

import json
import re
import shlex

import pyarrow as pa
import pytest
import tfarrow

pytestmark = pytest.mark.filterwarnings("ignore::tfarrow.Note")


@pytest.fixture(autouse=True)
def in_own_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.fixture
def pets():
    label = pa.field("label", pa.int64(), metadata={"tfarrow.meaning": '{"labels": ["cat", "dog"]}'})
    objects = pa.list_(pa.struct([label, ("size", pa.list_(pa.uint8(), 2))]))
    schema = pa.schema([("id", pa.int64()), label, ("objects", objects), ("weight", pa.float32())])
    row = {"id": 0, "label": 1, "objects": [{"label": 1, "size": [1, 2]}, {"label": 0, "size": [3, 4]}], "weight": 0.5}
    tfarrow.write(pa.Table.from_pylist([row], schema), "pets/", format="tfds")


@pytest.mark.parametrize(("output", "output_format"), [("out/", "tfds"), ("out.parquet", None)])
def test_the_name_of_a_label_follows_the_label(pets, output, output_format):
    cats = "class_label(array_transform(objects.label, own -> own * 0), ['cat', 'dog'])"
    edits = {"label": "class_label(1 - label, ['cat', 'dog'])", "objects.label": cats}
    tfarrow.convert("pets", output, format=output_format, set=edits)
    [row] = tfarrow.read(output).to_pylist()
    assert [(own["label"], own["label_name"]) for own in [row, *row["objects"]]] == [(0, "cat")] * 3
    assert "label_name_" not in repr(row)


def test_a_label_that_is_one_no_more_has_no_name(pets):
    edited = tfarrow.read("pets", set={"label": "label * 0.5", "objects.label": "0"})
    assert "label_name" not in repr(edited.to_pylist())


def test_supervised_keys_stay_only_with_their_features(pets, tmp_path):
    info = tmp_path / "pets/dataset_info.json"
    keys = {"tuple": {"items": [{"featureKey": "weight"}, {"featureKey": "label"}]}}
    info.write_text(json.dumps(json.loads(info.read_text()) | {"supervisedKeys": keys}))
    for excluded, expected in [("id", keys), ("weight", None)]:
        tfarrow.convert("pets", f"{excluded}/", format="tfds", exclude=excluded)
        assert json.loads((tmp_path / excluded / "dataset_info.json").read_text()).get("supervisedKeys") == expected


def test_a_float64_stays_in_its_list_of_floats_unless_that_would_round_it(pets, tmp_path):
    features = tmp_path / "pets/features.json"
    features.write_text(features.read_text().replace("float32", "float64"))
    tfarrow.convert("pets", "same/", format="tfds", set={"id": "id + 1"})
    assert tfarrow.read(["pets", "same"])["weight"].to_pylist() == [0.5, 0.5]
    tfarrow.convert("pets", "other/", format="tfds", set={"weight": "0.1"})
    assert tfarrow.read("other")["weight"].to_pylist() == [0.1]


@pytest.mark.parametrize("value", ["[1, 2, 3]", "[1, 300]", "[[1, 2], [id, id + 300]]"])
def test_a_value_that_does_not_fit_names_its_column(pets, value):
    with pytest.raises(tfarrow.Error, match='"objects.size" is .*cannot be set'):
        tfarrow.read("pets", set={"objects.size": value})


@pytest.mark.parametrize(
    "values",
    [
        ["a", None],
        [[1], None],
        [[[1]], [[2], [3, None]]],
        [[{"reward": 1.5}], [{"reward": None}]],
        [{"Is Last": True}, {"Is Last": None}],
        [[{"a": {"b": [1]}}], [{"a": {"b": [None]}}]],
    ],
)
def test_each_way_out_of_a_null_works(command, values):
    tfarrow.write(pa.table({"id": [0, 1], "x": values}), "a.parquet")
    convert = ["convert", "a.parquet", "--format", "tfds", "-o"]
    ways = re.findall("`(--.*?)`", command(*convert, "out/", status=None).stderr.decode())
    assert ways.pop() == "--format tfrecord" and len(ways) == 3
    for nth, (way, ids) in enumerate(zip(ways, [[0, 1], [0], [0, 1]], strict=True)):
        command(*convert, f"out{nth}/", *shlex.split(way))
        assert tfarrow.read(f"out{nth}")["id"].to_pylist() == ids


def test_all_columns_with_nulls_are_named_at_once():
    with pytest.raises(tfarrow.Error, match='"a" has a NULL.*NULLs in "c", "d" too'):
        tfarrow.write(pa.table({"a": [1, None], "b": [1, 2], "c": [None, 1], "d": [1, None]}), "out/", format="tfds")
