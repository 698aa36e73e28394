"""Writing what Python has: dictionaries for rows, NumPy arrays for columns, and Hugging Face's data sets."""

import datetime
import decimal
import io
import os
import sqlite3
import tracemalloc

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
import tfarrow
from PIL import Image

pytestmark = pytest.mark.filterwarnings("ignore::tfarrow.Note")


@pytest.fixture
def written(tmp_path):
    """Writes a table as Parquet, and gives what pyarrow reads."""

    def write(table, **options):
        count = tfarrow.write(table, tmp_path / "t.parquet", overwrite=True, **options)
        found = pq.read_table(tmp_path / "t.parquet")
        assert count == len(found)
        return found

    return write


@pytest.fixture
def datasets(tmp_path):
    os.environ.update(HF_HUB_OFFLINE="1", HF_HOME=str(tmp_path / "home"))
    import datasets

    return datasets


def tensor(dtype, *shape):
    return pa.fixed_shape_tensor(pa.from_numpy_dtype(dtype), shape)


def test_a_key_a_type_and_a_shape_may_first_come_in_the_last_row(written):
    early = {"n": 1, "id": 1, "none": None, "empty": [], "grid": np.ones((2, 3), "u1"), "s": {"a": 1}}
    late = {"n": 0.5, "id": 2**64 - 1, "none": "x", "empty": [7], "grid": np.zeros((1, 3), "i1"), "s": {"b": b"\0"}}
    found = written(early if n < 9000 else late | {"new": True} for n in range(9001))
    assert found.take([0, 9000]).to_pylist() == [
        early | {"grid": [[1, 1, 1]] * 2, "s": {"a": 1, "b": None}, "new": None},
        late | {"grid": [[0, 0, 0]], "s": {"a": None, "b": b"\0"}, "new": True},
    ]
    assert found["grid"].type == pa.large_list(pa.list_(pa.int16(), 3))


MOMENT = datetime.datetime(2020, 1, 2, 3, 4, 5)
GRID = np.arange(6, dtype="f4").reshape(2, 3)
COLUMNS = [
    ([GRID, None, GRID.T.copy().T.astype(">f4")], tensor("f4", 2, 3), [[*range(6)], None, [*range(6)]]),
    ([GRID, GRID.T], pa.large_list(pa.large_list(pa.float32())), [GRID.tolist(), GRID.T.tolist()]),
    ([[GRID], [], [None]], pa.large_list(tensor("f4", 2, 3)), [[[*range(6)]], [], [None]]),
    ([np.array([]), np.array([2**62 + 1])], pa.large_list(pa.int64()), [[], [2**62 + 1]]),
    ([np.zeros((0, 2), "i1")], pa.large_list(pa.list_(pa.int8(), 2)), [[]]),
    ([np.array([1, 2]), [None, 3], (4,)], pa.large_list(pa.int64()), [[1, 2], [None, 3], [4]]),
    ([np.ma.array([1, 2], mask=[True, False])], pa.large_list(pa.int64()), [[None, 2]]),
    ([np.float16(0.5), None, np.array(2, "f2")], pa.float16(), [0.5, None, 2]),
    ([np.bool_(True), False], pa.bool_(), [True, False]),
    ([np.str_("ä"), "b"], pa.large_string(), ["ä", "b"]),
    ([np.array([b"a\0b"]), np.array([b"c"])], pa.list_(pa.large_binary(), 1), [[b"a\0b"], [b"c"]]),
    ([{"a": GRID[0]}, None, {}], pa.struct({"a": pa.list_(pa.float32(), 3)}), [{"a": [0, 1, 2]}, None, {"a": None}]),
    ([MOMENT, None, np.datetime64(MOMENT, "s")], pa.timestamp("us"), [MOMENT, None, MOMENT]),
    ([decimal.Decimal("1.25"), decimal.Decimal(100)], pa.decimal128(5, 2), [1.25, 100]),
]


@pytest.mark.parametrize(("values", "arrow_type", "expected"), COLUMNS)
def test_a_column_gets_the_type_that_holds_all_its_values(written, values, arrow_type, expected):
    found = written({"x": value} for value in values)["x"]
    assert found.type == arrow_type and found.to_pylist() == expected


@pytest.mark.parametrize(
    ("values", "message"),
    [
        ([1, "a"], 'row 1: column "x" has text where it has had numbers'),
        ([GRID, GRID[0]], 'row 1: column "x" has numbers where it has had lists'),
        ([{"a": 1}, {"a": True}], 'row 1: column "x.a" has booleans'),
        ([2**53 + 1, 0.5], "does not fit double"),
        ([np.array([2**53 + 1]), np.array([0.5])], "does not fit double"),
        ([-1, 2**63], "does not fit uint64"),
        ([MOMENT, MOMENT.replace(tzinfo=datetime.timezone.utc)], "one zone"),
        ([{1, 2}], "has a set"),
        ([np.ones(2, complex)], "complex128"),
        ([{1: 2}], "the key 1"),
    ],
)
def test_values_that_no_type_holds_are_refused(tmp_path, values, message):
    with pytest.raises(tfarrow.UsageError, match=message) as refusal:
        tfarrow.write(({"x": value} for value in values), tmp_path / "t.parquet")
    assert refusal.value.hint and not list(tmp_path.iterdir())


@pytest.mark.parametrize("failure", [KeyError("mine"), KeyboardInterrupt()])
def test_a_generators_exception_comes_back_and_leaves_no_output(tmp_path, failure):
    def rows():
        yield from ({"id": n} for n in range(9000))
        raise failure

    with pytest.raises(type(failure)) as raised:
        tfarrow.write(rows(), tmp_path / "new/t.tfrecord@2")
    assert raised.value is failure and not list(tmp_path.iterdir())


@pytest.mark.parametrize("name", ["t.tfrecord", "t.tfrecord@2", "t.parquet", "t/"])
def test_a_generator_is_not_used_up_for_an_output_that_is_refused(tmp_path, name):
    tfarrow.write([{"a": 1}], f"{tmp_path}/{name}")
    rows = iter([{"a": 2}])
    with pytest.raises(tfarrow.ExistsError):
        tfarrow.write(rows, f"{tmp_path}/{name}")
    with pytest.raises(tfarrow.UsageError):
        tfarrow.write(rows, f"{tmp_path}/{name}", overwrite=True, compression="rar")
    assert tfarrow.write(rows, f"{tmp_path}/{name}", overwrite=True) == 1


def test_a_generator_may_keep_to_its_thread_and_use_its_array_again(written):
    def rows(cursor):
        buffer = np.zeros(2, int)
        for (buffer[:],) in cursor:
            yield {"x": buffer}

    cursor = sqlite3.connect(":memory:").execute("VALUES (1), (2)")
    assert written(rows(cursor))["x"].to_pylist() == [[1, 1], [2, 2]]


def test_rows_are_not_held_in_memory(tmp_path):
    tracemalloc.start()
    try:
        tfarrow.write(({"blob": bytes(1 << 20)} for _ in range(64)), tmp_path / "t.arrow")
        assert tracemalloc.get_traced_memory()[1] < 24 << 20
    finally:
        tracemalloc.stop()


def test_an_image_is_its_file_unless_it_may_have_changed(written, tmp_path):
    Image.effect_noise((16, 16), 50).save(tmp_path / "a.jpg")
    changed = Image.open(tmp_path / "a.jpg")
    changed.thumbnail((8, 8))
    made = [changed, Image.new("RGB", (2, 3), "red"), Image.new("F", (2, 2), 0.25)]
    found = written({"image": image} for image in [Image.open(tmp_path / "a.jpg"), None, *made])
    original, missing, *files = found["image"].to_pylist()
    assert original == (tmp_path / "a.jpg").read_bytes() and missing is None
    assert [Image.open(io.BytesIO(file)).tobytes() for file in files] == [image.tobytes() for image in made]
    assert found.field("image").metadata[b"tfarrow.meaning"] == b'"image"'


def test_columns_are_arrays_of_any_rank_and_layout(written):
    cube = np.arange(9000 * 6, dtype="i4").reshape(9000, 2, 3)
    layouts = {"c": cube, "f": np.asfortranarray(cube), "big": cube.astype(">i4"), "back": cube[::-1, :, ::-1]}
    found = written(layouts | {"id": range(9000), "s": {"row": cube[:, 0], "one": cube[:, 0, 1].astype(">i4")}})
    for name, array in layouts.items():
        assert found[name].type == tensor("i4", 2, 3)
        np.testing.assert_array_equal(found[name].combine_chunks().to_numpy_ndarray(), array)
    assert found["s"][8999].as_py() == {"row": cube[8999, 0].tolist(), "one": cube[8999, 0, 1]}
    assert written({"x": [GRID, GRID], "b": np.array([b"a\0b", b""])})["b"].to_pylist() == [b"a\0b", b""]
    assert written({"x": cube[:0]})["x"].type == tensor("i4", 2, 3)
    with pytest.raises(tfarrow.UsageError, match='"x" has 9000, "y" has 1'):
        written({"x": cube, "y": [1]})
    with pytest.raises(tfarrow.UsageError, match="a list of one dictionary"):
        written({"name": "abc"})


def test_a_shuffle_is_that_of_the_same_rows_in_a_file(written, tmp_path):
    pq.write_table(pa.table({"id": range(500)}), tmp_path / "plain.parquet")
    expected = tfarrow.read(tmp_path / "plain.parquet", shuffle=True, seed=3)["id"].to_pylist()
    assert sorted(expected) == list(range(500)) != expected
    for table in [({"id": n} for n in range(500)), {"id": np.arange(500)}, tfarrow.open(tmp_path / "plain.parquet")]:
        assert written(table, shuffle=True, seed=3)["id"].to_pylist() == expected


def test_a_frame_keeps_shapes_both_ways(written, tmp_path):
    rows = [{"grid": GRID, "boxes": GRID, "steps": [{"state": GRID}], "any": GRID}]
    rows.append({"grid": None, "boxes": GRID[:1], "steps": [], "any": GRID.T})
    table = written(rows)
    frame = tfarrow.open(tmp_path / "t.parquet").to_pandas()
    for cell in (frame["grid"][0], frame["boxes"][0], frame["steps"][0][0]["state"], frame["any"][1].T):
        np.testing.assert_array_equal(cell, GRID, strict=True)
    assert frame["grid"][1] is None and written(frame) == table


def pictures(datasets, folder):
    """Six rows whose images are only paths."""
    for n in range(6):
        Image.new("L", (3, 2), n).save(folder / f"{n}.png")
    label = datasets.ClassLabel(names=["cat", "dog"])
    features = {"id": datasets.Value("int64"), "image": datasets.Image(), "label": label}
    columns = {"id": range(6), "image": [str(folder / f"{n}.png") for n in range(6)], "label": [0, 1] * 3}
    return datasets.Dataset.from_dict(columns, datasets.Features(features))


def test_a_hugging_face_data_set_keeps_its_selection_splits_and_features(datasets, tmp_path):
    data = pictures(datasets, tmp_path)
    splits = datasets.DatasetDict(train=data.select([5, 0, 3]).with_format("numpy"), test=data.select([2]))
    streams = datasets.IterableDatasetDict({name: part.to_iterable_dataset() for name, part in splits.items()})
    for nth, (table, shuffle) in enumerate([(splits, False), (streams, True)]):
        assert tfarrow.write(table, f"{tmp_path}/out{nth}/", format="huggingface", shuffle=shuffle) == 4
        loaded = datasets.load_dataset(str(tmp_path / f"out{nth}"), cache_dir=str(tmp_path / "cache"))
        assert {name: sorted(part["id"]) for name, part in loaded.items()} == {"train": [0, 3, 5], "test": [2]}
        assert loaded["train"].features == data.features
        assert all(row["image"].getpixel((0, 0)) == row["id"] for row in loaded["train"])
    tfarrow.write(splits["train"], f"{tmp_path}/records/")
    assert os.listdir(tmp_path / "records") == ["part-00000.tfrecord"]
    files = [(tmp_path / f"{n}.png").read_bytes() for n in (5, 0, 3)]
    assert tfarrow.read(tmp_path / "records")["image"].to_pylist() == files


def test_a_hugging_face_stream_is_written_as_it_iterates(datasets, written, tmp_path):
    data = pictures(datasets, tmp_path)
    mapped = data.to_iterable_dataset().filter(lambda row: row["id"] > 3).map(lambda row: {"twice": row["id"] * 2})
    found = written(mapped)
    assert found["twice"].to_pylist() == [8, 10]
    assert [Image.open(io.BytesIO(file)).getpixel((0, 0)) for file in found["image"].to_pylist()] == [4, 5]
    with pytest.raises(tfarrow.UsageError, match="has a transform"):
        written(data.with_transform(lambda batch: batch))
    with pytest.raises(tfarrow.UsageError, match='differ in the feature "label"'):
        written(datasets.DatasetDict(train=data, test=data.remove_columns("label")))
    (tmp_path / "4.png").unlink()
    with pytest.raises(FileNotFoundError, match="4.png"):
        tfarrow.write(data, tmp_path / "missing.tfrecord")
    assert not (tmp_path / "missing.tfrecord").exists()


def test_write_takes_the_steps_of_convert(written, tmp_path):
    rows = ({"id": n, "pet": ["cat", "dog"][n % 2], "junk": 0} for n in range(6))
    table = written(rows, where="id > 2", set={"pet": "class_label(pet, ['dog', 'cat'])"}, exclude="junk")
    assert table.to_pydict() == {"id": [3, 4, 5], "pet": [0, 1, 0]}
    data = tfarrow.open(tmp_path / "t.parquet")
    tfarrow.write(data, tmp_path / "records", columns="id", limit=2)
    assert tfarrow.read(tmp_path / "records").to_pydict() == {"id": [3, 4]}
    tfarrow.write(data.to_arrow(), f"{tmp_path}/tfds/", format="tfds", set="id = id + 1")
    assert tfarrow.read(tmp_path / "tfds")["pet_name"].to_pylist() == ["dog", "cat", "dog"]
    ids = {"id": np.arange(100)}
    assert written(ids, sample=5, seed=1) == written(ids, sample=5, seed=1) != written(ids, sample=5, seed=2)
    with pytest.raises(tfarrow.UsageError, match="say it in the query"):
        tfarrow.write(tfarrow.sql("SELECT 1 AS id"), tmp_path / "query", where="id = 1")
