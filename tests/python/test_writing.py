"""What tfarrow writes, read by TensorFlow, TensorFlow Datasets and the tfrecord package."""

import datetime
import itertools
import json
from pathlib import Path

import duckdb
import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
import tfarrow
from corpus import CORPUS, needs_corpus

ROOT = Path(__file__).parents[2]
ROWS = 30_000


@pytest.fixture(scope="module")
def table():
    rng = np.random.default_rng(0)
    return pa.table(
        {
            "id": pa.array(rng.integers(-(2**63), 2**63, ROWS), mask=rng.random(ROWS) < 0.1),
            "name": [None if n % 5 == 0 else "é" * (n % 200) for n in range(ROWS)],
            "tokens": [None if n % 7 == 0 else rng.integers(0, 1 << (n % 40), n % 30).tolist() for n in range(ROWS)],
            "weights": pa.array([[n / 4] * (n % 3) for n in range(ROWS)], pa.list_(pa.float32())),
        }
    )


def as_lists(ragged):
    """`to_list` slices a nested tensor row by row, which takes minutes."""
    values = ragged.flat_values.numpy().tolist()
    for splits in reversed(ragged.nested_row_splits):
        values = [values[start:end] for start, end in itertools.pairwise(splits.numpy())]
    return values


def parsed_by_tensorflow(path, compression, has_steps):
    import tensorflow as tf

    kinds = {"id": tf.int64, "name": tf.string, "tokens": tf.int64, "weights": tf.float32}
    spec = {name: tf.io.RaggedFeature(kind) for name, kind in kinds.items()}
    files = sorted(map(str, path.parent.glob(path.name)))
    payloads = next(iter(tf.data.TFRecordDataset(files, compression).batch(ROWS + 1)))
    if has_steps:
        context, steps, _ = tf.io.parse_sequence_example(payloads, spec, {"steps": tf.io.RaggedFeature(tf.int64)})
        return {name: as_lists(values) for name, values in (context | steps).items()}
    return {name: as_lists(values) for name, values in tf.io.parse_example(payloads, spec).items()}


@pytest.mark.parametrize("has_steps", [False, True])
@pytest.mark.parametrize("compression", ["", "gzip", "zlib"])
def test_tensorflow_parses_equal_values(compression, has_steps, table, apart, command, tmp_path):
    if has_steps:
        table = table.append_column("steps", pa.array([[[n, 1], []][: n % 3] for n in range(ROWS)]))
    pq.write_table(table, tmp_path / "in.parquet")
    command("convert", "in.parquet", "-o", "out.tfrecord@2", "--compression", compression or "none")
    found = apart(parsed_by_tensorflow, tmp_path / "out.tfrecord-*-of-00002", compression.upper(), has_steps)

    def as_feature(value):
        value = value.encode() if isinstance(value, str) else value
        return [] if value is None else value if isinstance(value, list) else [value]

    assert found == {name: list(map(as_feature, values)) for name, values in table.to_pydict().items()}


def tensors_by_tensorflow(path):
    import tensorflow as tf

    (payload,) = tf.data.TFRecordDataset(str(path)).as_numpy_iterator()
    stored = {name: f.bytes_list.value[0] for name, f in tf.train.Example.FromString(payload).features.feature.items()}
    tensors = {name: tf.io.parse_tensor(stored[name], name).numpy().tolist() for name in stored.keys() - {"raw"}}
    return tensors | {"raw": tf.io.decode_raw(stored["raw"], tf.int16, little_endian=False).numpy().tolist()}


def test_tensorflow_parses_stored_types(apart, tmp_path):
    row = {"float64": [[0.1, 2.0], [3.0, 4.0]], "uint32": 2**32 - 1, "bool": [], "string": ["a", ""], "raw": [-2, 3]}
    types = {
        "float64": "tensor(float64[*,*])",
        "uint32": "tensor(uint32)",
        "bool": "tensor(bool[*])",
        "string": "tensor(string[2])",
        "raw": "raw(int16[*], be)",
    }
    assert tfarrow.write(pa.Table.from_pylist([row]), tmp_path / "out", type=types) == 1
    assert apart(tensors_by_tensorflow, tmp_path / "out") == row | {"string": [b"a", b""]}


def sought_by_the_tfrecord_package(path, part):
    # Its messages have TensorFlow's names, so the two cannot be in one process.
    from tfrecord.reader import tfrecord_loader

    return [int(record["n"][0]) for record in tfrecord_loader(str(path), f"{path}.idx", {"n": "int"}, shard=(part, 4))]


@pytest.mark.parametrize("while_writing", [False, True])
def test_the_tfrecord_package_seeks_by_our_index(while_writing, tmp_path):
    rows = pa.table({"n": range(100), "filler": ["x" * n for n in range(100)]})
    tfarrow.write(rows, tmp_path / "out.tfrecord", index=while_writing)
    assert while_writing or tfarrow.index(tmp_path / "out.tfrecord") == 100
    assert sought_by_the_tfrecord_package(tmp_path / "out.tfrecord", 2) == list(range(50, 75))


def loaded_by_tfds(folder):
    import tensorflow_datasets as tfds

    builder = tfds.builder_from_directory(folder)
    ids = {split: sorted(int(row["id"]) for row in builder.as_dataset(split=split)) for split in builder.info.splits}
    sizes = {split: (info.num_examples, info.num_bytes) for split, info in builder.info.splits.items()}
    return ids, sizes, builder.info.features["label"].names


@pytest.mark.parametrize(
    ("options", "expected"),
    [
        ({"where": "id <> 1"}, {"train": [0, 2, 2], "held-out": [3]}),
        ({"where": "id = 0"}, {"train": [0]}),
        ({"where": "split = 'train' AND label_name = 'dog'", "limit": 1}, {"train": [2]}),
    ],
)
def test_a_subset_of_a_tfds_folder_loads_in_tfds(options, expected, apart, tmp_path):
    source = tmp_path / "source"
    tfarrow.convert(ROOT / "tests/fixtures/tfds", f"{source}/", format="tfrecord")
    # A second shard, which some of the subsets leave empty.
    first = source / "kinds-train.tfrecord-00000-of-00001"
    tfarrow.convert(first, tmp_path / "more.tfrecord", record="example", where="id = 2")
    (tmp_path / "more.tfrecord").rename(source / "kinds-train.tfrecord-00001-of-00002")
    first.rename(source / "kinds-train.tfrecord-00000-of-00002")
    info = json.loads((source / "dataset_info.json").read_text())
    next(split for split in info["splits"] if split["name"] == "train")["shardLengths"].append("1")
    (source / "dataset_info.json").write_text(json.dumps(info))

    tfarrow.convert(source, f"{tmp_path}/subset/", format="tfrecord", **options)
    ids, sizes, names = apart(loaded_by_tfds, tmp_path / "subset")
    assert (ids, names) == (expected, ["cat", "dog", "emu"])
    for split, (count, size) in sizes.items():
        stored = sum(path.stat().st_size for path in (tmp_path / "subset").glob(f"kinds-{split}.*"))
        assert (count, size) == (len(expected[split]), stored - 16 * count)


def test_frames_data_sets_and_results_are_written_in_order(tmp_path):
    rows = pa.table({"n": range(20_000), "tag": pa.array(["a", "b"] * 10_000).dictionary_encode()})
    expected = {"n": list(range(20_000)), "tag": ["a", "b"] * 10_000}
    tfarrow.write(rows, tmp_path / "first")
    lazy = [tfarrow.open(tmp_path / "first"), tfarrow.sql("SELECT * FROM t ORDER BY n", {"t": rows})]
    for nth, frame in enumerate([rows.to_pandas(), pl.DataFrame(rows), rows.to_reader(7), *lazy]):
        assert tfarrow.write(frame, tmp_path / f"{nth}.tfrecord@3") == 20_000
        assert tfarrow.read(tmp_path / f"{nth}.tfrecord@3").to_pydict() == expected
    with pytest.raises(tfarrow.ExistsError, match="replace this input"):
        tfarrow.write(lazy[0], tmp_path / "first", overwrite=True)
    with pytest.warns(tfarrow.DataWarning, match="rounded to float32"):
        tfarrow.write(pd.DataFrame({"x": [0.1]}), tmp_path / "narrow")


def test_the_written_schema_restores_lists_of_structs_and_tensors(tmp_path):
    point = pa.struct({"x": pa.int16(), "tags": pa.large_list(pa.large_string())})
    rows = pa.table(
        {
            "points": pa.array([[{"x": 1, "tags": ["a"]}, {"x": 2, "tags": None}], None, []], pa.large_list(point)),
            "grid": pa.FixedShapeTensorArray.from_numpy_ndarray(np.arange(12, dtype=np.uint8).reshape(3, 2, 2)),
            "at": pa.array([0, 1, None], pa.timestamp("us", "Europe/Paris")),
        }
    )
    tfarrow.write(rows, tmp_path / "out", write_schema=tmp_path / "schema.json")
    assert tfarrow.read(tmp_path / "out", schema=tmp_path / "schema.json") == rows


ALL_CASES = json.loads((CORPUS / "cases.json").read_text()) if CORPUS.is_dir() else []
CASES = [case for case in ALL_CASES if case["topic"] == "read" and "table" in case]


@needs_corpus
@pytest.mark.parametrize("case", CASES, ids=[case["name"] for case in CASES])
def test_the_corpus_gives_the_same_table_after_parquet_and_back(case, command, tmp_path):
    source, *flags = case["args"]
    columns = json.loads(command("schema", "--json", "--infer", "all", CORPUS / source, *flags).stdout)["columns"]
    lists = [f"--feature-lists={column['name']}" for column in columns if column["source"] == "feature_list"]
    # The splits come from paths, and are no features of the records.
    splits = ["--split=all", "--exclude=split"] if any(column["source"] == "split" for column in columns) else []
    command("convert", CORPUS / source, "-o", "first.parquet", *flags, *splits)
    # A feature of both integers and floats is read as float64, and can have ids that float32 lacks.
    exact = [f"--type={column['name']}=raw(float64)" for column in columns if "float64" in column["type"]]
    command("convert", "first.parquet", "-o", "back.tfrecord", *lists, *exact)
    command("convert", "back.tfrecord", "-o", "second.parquet", *flags)
    first, second = (pq.read_table(tmp_path / f"{name}.parquet") for name in ("first", "second"))
    assert first.num_rows == second.num_rows == case["table"]["rows"]
    for field in first.schema:
        is_mixed = "double" in str(field.type) or "struct" in str(field.type)
        if not is_mixed and first[field.name].null_count < first.num_rows:
            # As text, NaN equals itself.
            assert second[field.name].type == field.type
            assert repr(second[field.name].to_pylist()) == repr(first[field.name].to_pylist()), field.name


def test_write_keeps_feature_lists_and_takes_a_kind_of_record(tmp_path):
    tfarrow.write(pa.table({"steps": [[1, 2]], "plain": [[3, 4]]}), tmp_path / "clips", feature_lists="steps")
    original = (tmp_path / "clips").read_bytes()
    columns = ["steps", "plain"]
    tfarrow.write(tfarrow.read(tmp_path / "clips", columns=columns), tmp_path / "table")
    tfarrow.write(tfarrow.open(tmp_path / "clips", columns=columns), tmp_path / "data set")
    tfarrow.write(tfarrow.sql(f"SELECT steps, plain FROM '{tmp_path}/clips'"), tmp_path / "result")
    payloads = pa.table({"bytes": [original[12:-4]]})
    tfarrow.write(payloads, tmp_path / "raw", record="raw")
    tfarrow.write(tfarrow.sql("SELECT * FROM t", {"t": payloads}), tmp_path / "raw result", record="raw")
    for name in ("table", "data set", "result", "raw", "raw result"):
        assert (tmp_path / name).read_bytes() == original, name
    with pytest.raises(tfarrow.Error, match="one binary or text column"):
        tfarrow.write(tfarrow.open(tmp_path / "clips"), tmp_path / "refused", record="raw")


def test_times_that_parquet_has_no_unit_for_are_still_times_to_other_readers(tmp_path):
    moment, day, clock = datetime.datetime(1969, 7, 20, 20, 17, 40), datetime.date(1969, 7, 20), datetime.time(1, 2, 3)
    seconds = pa.timestamp("s")
    columns = {
        "moment": ([moment, None], seconds),
        "day": ([day, None], pa.date64()),
        "clock": ([clock, None], pa.time32("s")),
        "lists": ([[[moment], None], []], pa.large_list(pa.list_(seconds))),
        "pairs": ([[clock, clock], [clock, None]], pa.list_(pa.time32("s"), 2)),
        "struct": ([{"day": day}, None], pa.struct({"day": pa.date64()})),
        "map": ([[("at", moment)], []], pa.map_(pa.string(), seconds)),
    }
    table = pa.table({name: pa.array([values[1], *values], kind) for name, (values, kind) in columns.items()})
    table = table.append_column("coded", table["moment"].dictionary_encode())
    table = table.append_column("zoned", table["moment"].cast(pa.timestamp("s", "+02:00"))).slice(1)
    tfarrow.write(table, tmp_path / "a.parquet")
    assert pq.read_table(tmp_path / "a.parquet").to_pylist() == table.to_pylist()
    assert tfarrow.read(tmp_path / "a.parquet").to_pylist() == table.to_pylist()
    first = duckdb.sql(f"SELECT * EXCLUDE (zoned) FROM '{tmp_path}/a.parquet'").fetchall()[0]
    assert first == (moment, day, clock, [[moment], None], [clock, clock], {"day": day}, {"at": moment}, moment)


def test_what_parquet_cannot_say_is_a_warning_or_an_error(tmp_path):
    lengths = pa.table({"x": [[datetime.timedelta(seconds=2)]]})
    with pytest.warns(match="count microseconds"):
        tfarrow.write(lengths, tmp_path / "a.parquet")
    assert pq.read_table(tmp_path / "a.parquet").to_pylist() == lengths.to_pylist()
    for column, words in [
        (pa.array([2**62], pa.timestamp("s")), "too many"),
        (pa.array([1]).view(pa.date64()), "no day"),
        (pa.array([(1, 2, 3)], pa.month_day_nano_interval()), "interval"),
        (pa.array([100], pa.decimal128(5, -2)), "negative scale"),
        (pa.UnionArray.from_sparse(pa.array([0], pa.int8()), [pa.array([1])]), "union"),
    ]:
        with pytest.raises(tfarrow.Error, match=f'"x".*{words}'):
            tfarrow.write(pa.table({"x": column}), tmp_path / "b.parquet")
    assert not (tmp_path / "b.parquet").exists()


@pytest.mark.parametrize("name", ["x.csv.gz", "x.tsv", "x.txt", "x.riegeli", "x.tfrecord.zst", "x.parquet.gz"])
def test_write_refuses_the_names_that_the_command_does(command, data, tmp_path, name):
    command("convert", data, "-o", name, status=2)
    with pytest.raises(tfarrow.UsageError):
        tfarrow.write(pa.table({"a": [1]}), tmp_path / name)


@pytest.mark.parametrize("name", ["x", "x.v2", "x.gz", "X.CSV", "x.csv@1", "x@1.jsonl", "x.tfrecord.gz"])
def test_what_write_writes_is_read_back_by_its_name(tmp_path, name):
    tfarrow.write(pa.table({"a": [1]}), tmp_path / name)
    [written] = tmp_path.iterdir()
    assert tfarrow.read(written).to_pylist() == [{"a": 1}]
