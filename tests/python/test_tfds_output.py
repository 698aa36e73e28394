"""What `--format tfds` writes, as TensorFlow Datasets loads it."""

import datetime
import decimal
import gzip
import io
import json
import shutil
import wave
import zlib
from pathlib import Path

import numpy as np
import pyarrow as pa
import pytest
import tfarrow
from in_tfds import described, loaded, loaded_by_name
from PIL import Image
from workloads import entry, example, frame, ints

pytestmark = pytest.mark.filterwarnings("ignore::tfarrow.Note")
KINDS = Path(__file__).parents[1] / "fixtures/tfds"


def picture(mode, size, shade=7, file_format="png"):
    out = io.BytesIO()
    Image.new(mode, size, shade).save(out, file_format)
    return out.getvalue()


def sound(samples, rate=8000):
    out = io.BytesIO()
    with wave.open(out, "wb") as file:
        file.setparams((1, 2, rate, 0, "NONE", ""))
        file.writeframes(np.array(samples, "<i2").tobytes())
    return out.getvalue()


def meant(meaning, values, data_type):
    field = pa.field("x", data_type, metadata={"tfarrow.meaning": json.dumps(meaning)})
    return pa.table([pa.array(values, data_type)], schema=pa.schema([field]))


def write(table, folder, **options):
    return tfarrow.write(table, f"{folder}/", format="tfds", **options)


def test_an_edit_keeps_every_kind_of_feature(apart, tmp_path):
    shutil.copytree(KINDS, tmp_path / "in")
    info = json.loads((KINDS / "dataset_info.json").read_text()) | {"description": "Kinds.", "citation": "@misc{k}"}
    (tmp_path / "in/dataset_info.json").write_text(json.dumps(info))
    tfarrow.convert(tmp_path / "in", f"{tmp_path}/out/", format="tfds", exclude=["words"])

    written = json.loads((tmp_path / "out/dataset_info.json").read_text())
    assert [written[key] for key in ("name", "description", "citation")] == ["kinds", "Kinds.", "@misc{k}"]
    expected = apart(described, KINDS)
    del expected["words"]
    # Its values are too large for a list of integers, so it is stored as bytes, and a `Scalar` cannot be.
    expected["scalars"] |= {"uint64": ("Tensor", "uint64", ())}
    assert apart(described, tmp_path / "out") == expected
    rows = apart(loaded, KINDS)
    for row in rows["train"] + rows["held-out"]:
        del row["words"]
    np.testing.assert_equal(apart(loaded, tmp_path / "out"), rows)


def test_records_that_are_only_dealt_anew_keep_their_description(apart, tmp_path):
    tfarrow.convert(KINDS, f"{tmp_path}/out/", format="tfds", splits={"a": 50, "b": 50}, by="id", shuffle=True)
    for name in ["features.json", "mask.labels.txt"]:
        assert (tmp_path / "out" / name).read_bytes() == (KINDS / name).read_bytes()
    rows = apart(loaded, tmp_path / "out")
    assert set(rows) <= {"a", "b"}
    assert sorted(row["id"] for split in rows.values() for row in split) == [0, 1, 2, 3]


def test_a_table_loads_as_a_stream_and_by_number_and_reads_back(apart, tmp_path):
    noon = datetime.datetime(2020, 1, 2, 12, tzinfo=datetime.UTC)
    table = pa.table(
        {
            "bytes": [b"abc", b""],
            "day": [datetime.date(1970, 1, 3)] * 2,
            "exact": [0.1, 2.0**53 + 2],
            "large": pa.array([2**64 - 1, 0], pa.uint64()),
            "price": [decimal.Decimal("1.50"), decimal.Decimal("-2.25")],
            "ragged": [[[0.1], [0.2, 0.3]], []],
            "steps": [[{"reward": 0.1, "seen": [1, 2]}, {"reward": 0.2, "seen": []}], []],
            "time": [noon, noon],
        }
    )
    write(table, tmp_path / "data/My things/2.0.0")
    expected = table.to_pylist()
    for row, price in zip(expected, [b"1.50", b"-2.25"], strict=True):
        row.update(day=2, price=price, time=int(noon.timestamp()) * 10**6)
    for as_source in [False, True]:
        assert apart(loaded, tmp_path / "data/My things/2.0.0", as_source) == {"train": expected}
    assert apart(described, tmp_path / "data/My things/2.0.0")["steps"][0] == "Dataset"
    assert tfarrow.read(tmp_path / "data/My things/2.0.0", exclude=["split"]).to_pylist() == table.to_pylist()

    write(table.select(["exact"]), tmp_path / "data/things/2.0.0")
    assert apart(loaded_by_name, "things", tmp_path / "data") == table.select(["exact"]).to_pylist()


def test_images_and_sounds_are_described_by_their_files(apart, tmp_path):
    table = pa.table(
        {
            "grey": [picture("L", (3, 2)), picture("L", (3, 2), file_format="jpeg")],
            "mixed": [picture("L", (3, 2)), picture("RGB", (1, 1))],
            "album": [[picture("RGBA", (1, 1)), picture("RGBA", (2, 1))], []],
            "other": [picture("L", (1, 1)), b"text"],
        }
    )
    sounds = meant({"audio": None}, [sound([1, -2]), sound([])], pa.binary())
    write(table.append_column(sounds.field(0), sounds[0]), tmp_path / "out")
    assert apart(described, tmp_path / "out") == {
        "grey": ("Image", "uint8", (2, 3, 1)),
        "mixed": ("Image", "uint8", (None, None, 3)),
        "album": ("Dataset", ("Image", "uint8", (None, None, 4))),
        "other": ("Tensor", "object", ()),
        "x": ("Audio", "int16", (None,), 8000),
    }
    first, second = apart(loaded, tmp_path / "out")["train"]
    assert (first["grey"], first["x"], second["x"]) == ([[[7]] * 3] * 2, [1, -2], [])


@pytest.mark.parametrize(
    ("table", "words"),
    [
        (pa.table({"x": [1, None]}), "row 1.*has a NULL"),
        (pa.table({"x": [[[1]], [[2], [3, None]]]}), "row 1.*has a NULL"),
        (pa.table({"x": [[{"y": 1}], [None]]}), "row 1.*has a NULL"),
        (pa.table({"x": [1], "split": ["all"]}), "no split that is named"),
        (pa.table({"x": [1], "split": pa.array([None], pa.string())}), "have no split"),
        (pa.table({"x": pa.array([], pa.int64())}), "no rows"),
        (pa.table({"a/b": [1], "a": [{"b": 2}]}), "would both be"),
        (meant("image", [picture("L", (1, 1), file_format="gif")], pa.binary()), "binary"),
        (meant({"audio": None}, [sound([1]), sound([1], 16000)], pa.binary()), "binary"),
        (meant({"labels": ["a", "a"]}, [0], pa.int64()), "int64"),
        (meant({"labels": ["a", "b"]}, [2], pa.int64()), "int64"),
    ],
)
def test_what_tfds_cannot_hold_is_refused_with_a_way_out(table, words, tmp_path):
    with pytest.raises(tfarrow.Error, match=words):
        write(table, tmp_path / "out")
    assert list(tmp_path.iterdir()) == []
    if words in ("binary", "int64"):
        assert write(table, tmp_path / "out", type={"x": words}) == len(table)


def test_shards_end_at_their_size_and_stale_ones_go(tmp_path):
    def shards():
        return sorted(path.name for path in (tmp_path / "out").glob("*-of-*"))

    large = pa.table({"id": range(9), "blob": [bytes(16 << 20)] * 9})
    write(large, tmp_path / "out", container="tfrecord")
    assert shards() == [f"out-train.tfrecord-0000{number}-of-00002" for number in range(2)]
    assert json.loads((tmp_path / "out/dataset_info.json").read_text())["splits"][0]["shardLengths"] == ["8", "1"]

    with pytest.raises(FileExistsError):
        write(pa.table({"id": [1]}), tmp_path / "out")
    write(pa.table({"id": [1]}), tmp_path / "out", overwrite=True)
    assert shards() == ["out-train.array_record-00000-of-00001", "out-train.tfrecord-00000-of-00001"]
    with pytest.raises(FileExistsError, match="does not have"):
        write(pa.table({"id": [2], "split": ["test"]}), tmp_path / "out", overwrite=True)
    assert tfarrow.read(tmp_path / "out").to_pylist() == [{"id": 1, "split": "train"}]


def test_a_query_writes_a_folder_in_a_bucket(command, store):
    query = "SELECT 1 AS id, 'train' AS split UNION ALL SELECT 2, 'test'"
    command("sql", f"COPY ({query}) TO 's3://b/out/' STORED AS TFDS", env=store.env())
    query = "SELECT id, split FROM 's3://b/out/' ORDER BY id"
    assert command("sql", query, "--format", "csv", env=store.env()).stdout == b"id,split\n1,train\n2,test\n"


def test_a_copy_with_no_rows_is_refused(tmp_path):
    with pytest.raises(tfarrow.Error, match="no rows"):
        tfarrow.convert(KINDS, f"{tmp_path}/out/", format="tfrecord", where="id < 0")
    assert list(tmp_path.iterdir()) == []


def records(*ids):
    return b"".join(frame(example([entry("id", ints([number]))])) for number in ids)


@pytest.mark.parametrize(
    ("name", "codec"),
    [("a.tfrecords.gz", gzip), ("a-00000-of-00001.deflate", zlib), ("part-0", gzip), ("a.tfrecord", gzip), ("a", None)],
)
def test_copied_records_keep_their_name_and_compression(name, codec, tmp_path):
    (tmp_path / "in").mkdir()
    (tmp_path / "in" / name).write_bytes(codec.compress(records(1, 2)) if codec else records(1, 2))
    options = {"format": "tfrecord", "where": "id = 2"}
    # The output lies in the input, and is not read as a part of it.
    for _ in range(2):
        assert tfarrow.convert(tmp_path / "in", f"{tmp_path}/in/out/", overwrite=True, **options) == 1
    [written] = (tmp_path / "in/out").iterdir()
    assert written.name == name
    assert (codec.decompress(written.read_bytes()) if codec else written.read_bytes()) == records(2)
    assert tfarrow.convert(tmp_path / "in", f"{tmp_path}/in/out/", skip_existing=True, **options) == 0


def test_a_copy_under_another_name_is_not_made_twice(tmp_path):
    (tmp_path / "in").mkdir()
    (tmp_path / "in/part-0.gz").write_bytes(gzip.compress(records(1, 2)))
    for folder, first, second in [("a", None, "none"), ("b", "none", None)]:
        output = f"{tmp_path}/{folder}/"
        tfarrow.convert(tmp_path / "in", output, format="tfrecord", compression=first)
        with pytest.raises(FileExistsError, match="twice"):
            tfarrow.convert(tmp_path / "in", output, format="tfrecord", compression=second, overwrite=True)
    assert tfarrow.convert(tmp_path / "in", f"{tmp_path}/b/", format="tfrecord", skip_existing=True) == 0


def test_a_folder_in_its_input_is_written_again_and_read_without_a_word(command, tmp_path):
    (tmp_path / "in").mkdir()
    (tmp_path / "in/a.tfrecord").write_bytes(records(1, 2))
    for _ in range(2):
        assert b"warning" not in command("convert", "in", "--format", "tfds", "-o", "in/out/", "--overwrite").stderr
    done = command("head", "in/out", "--format", "csv")
    assert (done.stdout, done.stderr) == (b"id,split\n1,train\n2,train\n", b"")
