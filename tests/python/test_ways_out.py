"""A refusal names its cause, and what its hint says to do works."""

import bz2
import datetime
import gzip
import json
import re
import shlex

import pandas as pd
import polars as pl
import pyarrow as pa
import pyarrow.feather
import pyarrow.parquet as pq
import pytest
import tfarrow

IDS = pa.table({"id": [1, 2, 3]})


def advised(done):
    """The options in backticks that an error offers, each as a list of arguments."""
    return [shlex.split(option) for option in re.findall(r"`(--[a-z-]+ [^`]+)`", done.stderr.decode())]


@pytest.mark.parametrize("format", ["parquet", "arrow"])
def test_a_converted_copy_among_its_records_is_named_as_the_cause(command, tmp_path, format):
    tfarrow.write(IDS, tmp_path / "e" / "a.tfrecord")
    command("convert", "e", "-o", "e/copy/", "--format", format)
    error = command("sql", "FROM 'e'", status=1).stderr.decode()
    assert f"e/copy/a.{format}" in error and "converted copy" in error
    glob = re.search(r"'e(/[^']+)'", error)[1]
    assert tfarrow.read(f"{tmp_path}/e{glob}") == IDS


@pytest.mark.parametrize("name", ["t.csv", "t.jsonl", "t.parquet", "t.tfrecord"])
def test_provenance_gives_columns_or_a_note(command, tmp_path, name):
    tfarrow.write(IDS, tmp_path / name)
    done = command("head", name, "--provenance", "--format", "csv")
    assert (b"_record" in done.stdout) == (name == "t.tfrecord")
    assert done.stderr.count(b"--provenance") == (name != "t.tfrecord")


def test_a_column_that_takes_no_type_is_not_called_missing(command, tmp_path):
    pq.write_table(IDS, tmp_path / "t.parquet")
    tfarrow.write(IDS, tmp_path / "d" / "k=1" / "a.tfrecord")
    for path, column in [("t.parquet", "id"), ("d", "k")]:
        error = command("head", path, "--type", f"{column}=int8", status=1).stderr
        assert b"takes none" in error and b"--set" in error
        assert b"no such" in command("head", path, "--type", "other=int8", status=1).stderr


@pytest.mark.parametrize(("extension", "word", "module"), [("gz", b"gzip", gzip), ("bz2", b"bzip2", bz2)])
@pytest.mark.parametrize("format", ["parquet", "arrow"])
def test_a_compressed_table_is_not_called_damaged(command, tmp_path, format, extension, word, module):
    write = pq.write_table if format == "parquet" else pyarrow.feather.write_feather
    write(IDS, tmp_path / "t")
    (tmp_path / f"t.{format}.{extension}").write_bytes(module.compress((tmp_path / "t").read_bytes()))
    error = command("head", f"t.{format}.{extension}", status=1).stderr
    assert b"compressed with " + word in error and b"damaged" not in error


@pytest.mark.parametrize(("columns", "name"), [("id, id", "t.id"), ("id, *", "t.id"), ("id AS a, 1 AS a", "a")])
def test_a_name_that_is_selected_twice_is_said_plainly(columns, name):
    with pytest.raises(tfarrow.QueryError, match=f'two columns of a SELECT are named "{name}"\nhint: .*AS'):
        tfarrow.sql(f"SELECT {columns} FROM t", {"t": IDS})


@pytest.mark.parametrize(
    "options",
    [["--compression", "gzip"], ["--compression", "zlib"], ["--compression", "zstd", "--container", "tfrecord"]],
)
def test_the_hint_for_compressed_tfds_works(command, tmp_path, options):
    pq.write_table(IDS, tmp_path / "t.parquet")
    convert = ["convert", "t.parquet", "--format", "tfds", "-o", "ids/1.0.0"]
    command(*convert, *sum(advised(command(*convert, *options, status=2)), []))
    assert tfarrow.read(tmp_path / "ids" / "1.0.0")["id"] == IDS["id"]


@pytest.mark.parametrize(
    ("values", "stored"),
    [
        (pa.array([datetime.time(1)], pa.time64("ns")), [3600 * 10**9, "01:00:00"]),
        (pa.array([datetime.timedelta(days=400, microseconds=1)]), [400 * 86400 * 10**6 + 1, "PT34560000.000001S"]),
        (pa.array([[1, None]]), [[1, None]]),
    ],
)
def test_each_hint_for_what_a_record_cannot_hold_works(command, tmp_path, values, stored):
    pyarrow.feather.write_feather(pa.table({"x": values}), tmp_path / "t.arrow")
    convert = ["convert", "t.arrow", "-o", "t.tfrecord", "--overwrite"]
    for option, value in zip(advised(command(*convert, status=1)), stored, strict=True):
        command(*convert, *option)
        assert tfarrow.read(tmp_path / "t.tfrecord").to_pylist() == [{"x": value}]


@pytest.mark.parametrize(("name", "new"), [("all", "data"), ("it's new", "it_s_new"), ("x" * 101, "data")])
@pytest.mark.parametrize("format", ["tfds", "huggingface"])
def test_the_hint_for_the_name_of_a_split_works(command, tmp_path, format, name, new):
    pq.write_table(IDS.append_column("split", [["train", name, name]]), tmp_path / "t.parquet")
    convert = ["convert", "t.parquet", "--format", format, "-o", "ids/1.0.0"]
    [option] = advised(command(*convert, status=1))
    command(*convert, *option)
    rows = tfarrow.read(tmp_path / "ids" / "1.0.0").sort_by("id")
    assert rows["split"].to_pylist() == ["train", new, new]


def test_floats_that_json_has_no_number_for_read_back_as_floats(tmp_path):
    floats = [float("nan"), 1.5, float("inf"), float("-inf")]
    rows = [{"l": [x], "s": {"x": x}, "text": "NaN", "x": x} for x in floats]
    tfarrow.write(pa.Table.from_pylist(rows), tmp_path / "t.jsonl")
    assert json.dumps(tfarrow.read(tmp_path / "t.jsonl").to_pylist()) == json.dumps(rows)


@pytest.mark.parametrize(("other", "read"), [(1, 1.0), (2**53 + 1, str(2**53 + 1)), (True, "true"), ("a", "a")])
def test_a_quoted_infinity_is_a_float_only_if_that_changes_no_other_value(tmp_path, other, read):
    (tmp_path / "t.jsonl").write_text(f'{{"x": "Infinity"}}\n{json.dumps({"x": other})}\n')
    first = float("inf") if isinstance(read, float) else "Infinity"
    assert tfarrow.read(tmp_path / "t.jsonl")["x"].to_pylist() == [first, read]


TABLES = {
    "pandas": lambda: pd.DataFrame({"id": [1, 2, 3], "dtype": 0}),
    "polars": lambda: pl.DataFrame(IDS),
    "arrow": lambda: IDS,
    "dictionary": IDS.to_pydict,
    "result": lambda: tfarrow.sql("FROM t", {"t": IDS}),
}


@pytest.mark.parametrize("kind", TABLES)
def test_a_table_is_never_taken_for_paths(tmp_path, kind):
    table = TABLES[kind]()
    for function in [tfarrow.read, tfarrow.open, tfarrow.index, tfarrow.cache, tfarrow.list_cache]:
        with pytest.raises(tfarrow.UsageError, match="paths of files.*\nhint: `tfarrow.write"):
            function(table)
    assert tfarrow.sql("FROM t", {"t": table}).to_arrow()["id"] == IDS["id"]
    assert tfarrow.inspect(table)["records"] == 3
    assert tfarrow.convert(table, f"{tmp_path}/out/") == 3
    assert pq.read_table(tmp_path / "out")["id"] == IDS["id"]
    with pytest.raises(tfarrow.UsageError, match="lists is no option"):
        tfarrow.convert(table, tmp_path / "t.parquet", lists=True)


def test_convert_takes_steps_for_a_frame_and_refuses_them_for_a_result(tmp_path):
    tfarrow.convert(TABLES["pandas"](), tmp_path / "t.parquet", where="id > 1", columns="id")
    assert pq.read_table(tmp_path / "t.parquet").to_pydict() == {"id": [2, 3]}
    with pytest.raises(tfarrow.UsageError, match="in the query"):
        tfarrow.convert(TABLES["result"](), tmp_path / "u.parquet", where="id > 1")


def test_index_and_cache_take_the_files_of_a_data_set(tmp_path):
    tfarrow.write(IDS, tmp_path / "a.tfrecord")
    data = tfarrow.open(tmp_path / "a.tfrecord", lists=True).limit(1)
    assert tfarrow.index(data) == 3
    assert len((tmp_path / "a.tfrecord.idx").read_text().splitlines()) == 3
    assert tfarrow.cache(data)["records"] == 3
    assert tfarrow.cache(tmp_path / "a.tfrecord", lists=True)["files_read"] == 0
    assert len(tfarrow.list_cache(data)) == tfarrow.clear_cache(data) == 1
