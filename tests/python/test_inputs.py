"""Files that pyarrow has written, and what a cluster has to notice about its inputs."""

import json

import launch
import pyarrow as pa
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


@pytest.mark.parametrize("dictionary", [False, True])
def test_a_batch_of_parquet_is_cut_by_the_size_of_its_rows(command, tmp_path, dictionary):
    texts = [str(row % 2) * 300_000 for row in range(200)]
    table = pa.table({"id": range(200), "text": texts})
    pq.write_table(table, tmp_path / "t.parquet", use_dictionary=dictionary)
    for arguments in (["convert", "t.parquet", "-o", "-"], ["sql", "SELECT * FROM 't.parquet' WHERE id % 3 < 3"]):
        batches = list(pa.ipc.open_stream(command(*arguments, "--format", "arrow").stdout))
        assert max(batch.nbytes for batch in batches) < 10 << 20
        assert pa.Table.from_batches(batches).sort_by("id")["text"].to_pylist() == texts
