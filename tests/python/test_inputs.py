"""Files that pyarrow has written, and what a cluster has to notice about its inputs."""

import functools
import json

import launch
import pyarrow as pa
import pyarrow.csv
import pyarrow.feather
import pyarrow.parquet as pq
import pytest
from workloads import blobs, entry, example, field, frame, ints

LARGE = frame(example([entry("id", ints([1])), entry("x", blobs(b"x" * 90_000))]))


@pytest.fixture(scope="module")
def cluster(binary, tmp_path_factory):
    with launch.cluster(binary, tmp_path_factory.mktemp("cluster"), {}) as running:
        running.add_executor()
        yield ["--cluster", running.address]


def test_a_parquet_page_is_held_to_its_checksum(command, tmp_path):
    table, path = pa.table({"text": ["a needle"]}), tmp_path / "t.parquet"
    pq.write_table(table, path, compression="none", write_page_checksum=True, write_statistics=False)
    assert command("head", "t.parquet", "--format", "csv").stdout == b"text\na needle\n"
    path.write_bytes(path.read_bytes().replace(b"needle", b"noodle"))
    assert b"checksum" in command("head", "t.parquet", status=1).stderr


def test_a_column_that_one_file_requires_may_be_missing_from_another(command, tmp_path):
    required = pa.schema([pa.field("a", pa.int8(), nullable=False), pa.field("b", pa.string(), nullable=False)])
    pq.write_table(pa.table({"a": [1], "b": ["x"]}, required), tmp_path / "0.parquet")
    pq.write_table(pa.table({"a": [None, 300]}), tmp_path / "1.parquet")
    pq.write_table(required.empty_table(), tmp_path / "2.parquet")
    pq.write_metadata(required, tmp_path / "_metadata")
    assert command("head", ".", "--format", "csv").stdout.split() == [b"a,b", b"1,x", b",", b"300,"]


def test_a_cluster_numbers_a_foreign_record_from_the_start_of_its_file(command, cluster, tmp_path):
    (tmp_path / "data").write_bytes(LARGE * 220 + frame(field(3, b"x")) + LARGE)
    warning = "1 record of some other message, whose values are not read; the first is data: record 220 at byte "
    for arguments in (["sql", "SELECT count(id) FROM 'data'"], ["convert", "data", "-o", "out/"]):
        assert f"{warning}{220 * len(LARGE)}" in command(*arguments, *cluster).stderr.decode()


def test_a_cluster_holds_a_tfds_shard_to_its_length(command, cluster, tmp_path):
    info = {"name": "toy", "splits": [{"name": "train", "shardLengths": ["221"]}]}
    (tmp_path / "dataset_info.json").write_text(json.dumps(info))
    (tmp_path / "toy-train.tfrecord-00000-of-00001").write_bytes(LARGE * 220)
    assert b"lists 221 records" in command("sql", "SELECT count(*) FROM '.'", *cluster, status=1).stderr


def write_lines(table, path):
    path.write_text("".join(json.dumps(row) + "\n" for row in table.to_pylist()))


def write_records(table, path):
    features = (
        [entry("id", ints([row["id"]])), entry("text", blobs(row["text"].encode()))] for row in table.to_pylist()
    )
    path.write_bytes(b"".join(frame(example(entries)) for entries in features))


WRITERS = {
    "dictionary.parquet": pq.write_table,
    "plain.parquet": functools.partial(pq.write_table, use_dictionary=False, compression="none"),
    "t.arrow": pyarrow.feather.write_feather,
    "t.csv": pyarrow.csv.write_csv,
    "t.jsonl": write_lines,
    "t.tfrecord": write_records,
}


@pytest.mark.parametrize("name", WRITERS)
def test_a_batch_is_cut_by_the_size_of_its_rows(command, tmp_path, name):
    """The large rows come after the sample of a file of records has ended."""
    texts = ["x" * 2000] * 9000 + ["ab"[row % 2] * 300_000 for row in range(130)]
    WRITERS[name](pa.table({"id": range(len(texts)), "text": texts}), tmp_path / name)
    query = ["sql", f"SELECT * FROM '{name}' WHERE id % 3 < 3", "--threads", 2]
    for arguments in (["convert", name, "-o", "-"], query):
        batches = list(pa.ipc.open_stream(command(*arguments, "--format", "arrow").stdout))
        assert max(batch.nbytes for batch in batches) < 17 << 20
        assert pa.Table.from_batches(batches).sort_by("id")["text"].to_pylist() == texts


def test_a_long_parquet_column_is_held_to_its_checksums_too(command, tmp_path):
    path, numbers = tmp_path / "t.parquet", range(500_000)
    pq.write_table(pa.table({"n": numbers}), path, compression="none", write_page_checksum=True)
    assert command("sql", "SELECT sum(n) FROM 't.parquet'", "--format", "csv").stdout.split()[1] == b"%d" % sum(numbers)
    content = bytearray(path.read_bytes())
    content[3_000_000] ^= 1
    path.write_bytes(content)
    assert b"does not match its checksum" in command("sql", "SELECT sum(n) FROM 't.parquet'", status=1).stderr


def test_a_cluster_makes_the_same_tfds_folder(command, cluster, tmp_path):
    pq.write_table(pa.table({"id": [1, 2, 3], "split": ["a", "b", "a"]}), tmp_path / "t.parquet")
    for side, more in [("here", []), ("there", cluster)]:
        command("convert", "t.parquet", "--where", "id > 1", "--format", "tfds", "-o", f"{side}/d/", *more)
        command("convert", f"{side}/d", "--shuffle", "--format", "tfds", "-o", f"{side}/copy/", *more)
    here, there = (
        {path.name: path.read_bytes() for path in (tmp_path / side / "copy").iterdir()} for side in ["here", "there"]
    )
    assert here == there and len(here) == 6
