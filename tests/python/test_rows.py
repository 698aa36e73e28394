"""Rows by number and by chance in Python, in workers and in buckets, and the hash that splits go by."""

import datetime
import gzip
import math
import multiprocessing
import pickle
import random
import struct
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
import tfarrow
import xxhash
from rows import ROWS, plain, write_examples
from stores import rows as numbered_records
from workloads import blobs, entry, example, frame, ints


def test_rows_are_a_sequence(data):
    opened = tfarrow.open(data)
    rows = opened.rows()
    assert len(rows) == opened.count() == len(ROWS) and rows.schema == opened.schema
    assert plain([rows[7], rows[-1], rows[np.int64(5000)]]) == [ROWS[7], ROWS[-1], ROWS[5000]]
    assert plain(rows[4990:5010:3]) == ROWS[4990:5010:3] and plain(rows[9:3:-2]) == ROWS[9:3:-2] and rows[5:5] == []
    numbers = random.Random(0).choices(range(-20_000, 20_000), k=3000)
    for given in (numbers, np.array(numbers), pa.array(numbers), iter(numbers)):
        assert rows.take(given).to_pylist() == [ROWS[n] for n in numbers]
    assert plain(rows.__getitems__([3, 1])) == [ROWS[3], ROWS[1]] and rows.take([]).schema == opened.schema
    for beyond in (20_000, -20_001):
        with pytest.raises(IndexError):
            rows[beyond]
    for wrong in (np.array([True, False]), [1.5], [None]):
        with pytest.raises(TypeError):
            rows.take(wrong)


def test_lists_of_numbers_and_tensors_are_arrays_at_any_depth(tmp_path):
    names = ("bytes", "flags", "grid", "boxes")
    record = [entry(name, ints([1, 0, 1, 1, 0, 0])) for name in names] + [entry("words", blobs(b"a", b"b"))]
    write_examples(tmp_path / "a", [[entry("boxes", ints([]))], record])
    types = dict(zip(names, ["uint8[*]", "bool[6]", "float16[2,3]", "int32[*,2]"], strict=True))
    data = tfarrow.open(tmp_path / "a", type=types, set={"steps": "[named_struct('boxes', boxes)]"})
    flat = np.array([1, 0, 1, 1, 0, 0])
    expected = [flat.astype("u1"), flat.astype(bool), flat.astype("f2").reshape(2, 3), flat.astype("i4").reshape(3, 2)]
    for empty, row in (data.rows()[:], data.rows(), [data.rows()[0], data.rows()[1]]):
        for name, array in zip(names, expected, strict=True):
            np.testing.assert_array_equal(row[name], array, strict=True)
            assert row[name].flags.writeable
        np.testing.assert_array_equal(row["steps"][0]["boxes"], expected[3], strict=True)
        assert row["words"] == ["a", "b"] and empty["grid"] is None and empty["boxes"].shape == (0, 2)


def test_nulls_and_ragged_lists_stay_what_they_are(tmp_path):
    write_examples(tmp_path / "a", [[entry("n", ints([2**62 + 1]))]])
    columns = {
        "holed": "[n, NULL]",
        "ragged": "[[n], [1, 2], NULL]",
        "even": "[[1], [2]]",
        "day": "[DATE '2020-01-02']",
    }
    row = tfarrow.open(tmp_path / "a", set=columns).rows()[0]
    assert row["holed"].dtype == object and row["holed"].tolist() == [2**62 + 1, None]
    assert plain(row["ragged"]) == [[2**62 + 1], [1, 2], None] and row["ragged"][1].dtype == np.int64
    assert row["even"].shape == (2, 1) and row["day"] == [datetime.date(2020, 1, 2)]


def test_the_options_of_open_apply(data):
    passing = [{"id": row["id"]} for row in ROWS if row["text"] == ""]
    opened = tfarrow.open(data, columns="id", where="text = ''")
    assert list(opened.rows()) == passing and opened.count() == len(passing)
    for options in ({"rows": "9,2-3"}, {"rows": [9, 2, 3]}):
        assert tfarrow.read(data, **options).to_pylist() == [ROWS[9], ROWS[2], ROWS[3]]
    drawn = tfarrow.open(data, sample="1%", shuffle=True, seed=2**64 - 1)
    assert plain(drawn.rows()[:]) == drawn.to_arrow().to_pylist() == plain(pickle.loads(pickle.dumps(drawn)).rows()[:])
    assert 150 < drawn.count() == len(drawn.rows()) < 250 and drawn.head(3).to_pylist() == plain(drawn.rows()[:3])
    assert tfarrow.inspect(data, sample=50)["records"] == 50
    assert drawn.shard(1, 2).to_arrow().to_pylist() == plain(drawn.rows()[1::2])
    with pytest.raises(tfarrow.UsageError, match="such as 1000 or 10%"):
        tfarrow.read(data, sample=0.1)


def test_a_compressed_file_is_refused_with_the_conversion_that_helps(tmp_path):
    (tmp_path / "a.gz").write_bytes(gzip.compress(numbered_records(range(9))))
    with pytest.raises(tfarrow.UsageError, match="a.gz: the file is compressed with gzip") as refusal:
        tfarrow.open(tmp_path / "a.gz").rows()
    assert 'format="array_record"' in refusal.value.hint and tfarrow.open(tmp_path / "a.gz").count() == 9
    tfarrow.convert(tmp_path / "a.gz", f"{tmp_path}/out/", format="array_record")
    assert tfarrow.open(tmp_path / "out").rows()[8] == {"id": 8}


def test_a_record_that_contradicts_a_sampled_schema_is_named(tmp_path):
    padding = entry("padding", blobs(b"\xff" * 10_000))
    write_examples(tmp_path / "a", [[entry("id", ints([n] if n != 3999 else [1, 2])), padding] for n in range(4000)])
    with pytest.raises(tfarrow.SchemaError) as failure:
        tfarrow.open(tmp_path / "a", infer="sample").rows().take([5, 3999])
    assert (failure.value.file, failure.value.record) == (str(tmp_path / "a"), 3999)
    assert tfarrow.read(tmp_path / "a", rows=[3999], infer="sample")["id"].to_pylist() == [[1, 2]]


def fetch(rows, results):
    results.put((len(rows), rows[2], repr(rows)))


@pytest.mark.parametrize("method", ["fork", "spawn"])
def test_workers_get_rows_without_indexing_again(tmp_path, method):
    (tmp_path / "a").write_bytes(numbered_records(range(100)))
    rows = tfarrow.open(tmp_path / "a", where="id % 2 = 1").rows()
    assert rows[0] == {"id": 1}
    # Whoever indexed the file now would fail on this.
    (tmp_path / "a.idx").write_text("0 16\n")
    context = multiprocessing.get_context(method)
    results = context.Queue()
    context.Process(target=fetch, args=(rows, results)).start()
    assert results.get(timeout=120) == (50, {"id": 5}, repr(rows))


def test_a_pickle_of_another_release_is_indexed_again(data):
    restore, (packed, *rest) = tfarrow.open(data).rows().__reduce__()
    assert plain(restore(packed.replace(b"+", b"-", 1), *rest)[77]) == ROWS[77]


def grain_iterates(rows):
    import grain

    shuffled = grain.MapDataset.source(rows).shuffle(seed=1).map(lambda row: row["id"]).batch(8)
    sampler = grain.samplers.IndexSampler(len(rows), num_epochs=1, shard_options=grain.sharding.NoSharding())
    loader = grain.DataLoader(data_source=rows, sampler=sampler)
    return [batch.tolist() for batch in shuffled.to_iter_dataset()], [row["id"] for row in loader]


def grain_batches(rows):
    import grain

    manual = (Path(__file__).parents[2] / "docs/reference/rows.md").read_text()
    names = {"np": np}
    exec(manual[manual.index("def collate") : manual.index("batches = grain")], names)
    return grain.MapDataset.source(rows).batch(2, batch_fn=names["collate"])[0]


def test_grain_batches_lists_along_a_new_first_axis_and_keeps_all_bytes(apart, tmp_path):
    write_examples(tmp_path / "a", [[entry("x", ints([n, 7, 8])), entry("b", blobs(b"\xff\0"))] for n in range(2)])
    batch = apart(grain_batches, tfarrow.open(tmp_path / "a").rows())
    assert (batch["x"].tolist(), batch["b"]) == ([[0, 7, 8], [1, 7, 8]], [b"\xff\0"] * 2)


def test_grain_takes_rows_as_a_source(apart, tmp_path):
    (tmp_path / "a").write_bytes(numbered_records(range(100)))
    batches, in_order = apart(grain_iterates, tfarrow.open(tmp_path / "a").rows())
    assert sorted(sum(batches, [])) == in_order == list(range(100)) != sum(batches, [])


@pytest.mark.parametrize("options", [{"format": "tfrecord", "index": True}, {"format": "array_record"}])
def test_a_bucket_is_asked_for_only_the_records_and_for_many_at_once(tmp_path, store, monkeypatch, options):
    values = [random.Random(n).randbytes(20_000) for n in range(1500)]
    records = (frame(example([entry("id", ints([n])), entry("blob", blobs(v))])) for n, v in enumerate(values))
    (tmp_path / "a").write_bytes(b"".join(records))
    for name, value in store.env().items():
        monkeypatch.setenv(name, value)
    tfarrow.convert(tmp_path / "a", "s3://bucket/data/", **options)
    opened = tfarrow.open("s3://bucket/data/")
    store.bytes_sent = 0
    rows = pickle.loads(pickle.dumps(opened.rows()))
    assert opened.count() == 1500 and store.bytes_sent < 6 << 20
    numbers = random.Random(0).sample(range(1500), 64)
    store.bytes_sent, store.most_at_once, store.latency = 0, 0, 0.2
    assert rows.take(numbers)["blob"].to_pylist() == [values[n] for n in numbers]
    assert store.bytes_sent < 64 * 21_000 and store.most_at_once >= 16


def test_a_bucket_with_no_index_is_read_once(store, monkeypatch):
    for name, value in store.env().items():
        monkeypatch.setenv(name, value)
    store.objects |= {"data/a": numbered_records(range(500)), "data/b": numbered_records(range(500, 900))}
    assert tfarrow.open("s3://bucket/data/").rows().take([899, 0, 500])["id"].to_pylist() == [899, 0, 500]


def add(word, digest):
    return xxhash.xxh3_64_intdigest((word % 2**64).to_bytes(8, "little"), digest)


def fold(value, digest):
    """As the module comment of crates/arrow-bridge/src/hash.rs defines it."""
    if isinstance(value, list):
        for item in value:
            digest = fold(item, digest)
    elif isinstance(value, dict):
        starts = {name: xxhash.xxh3_64_intdigest(name.encode()) for name in value}
        members = [own for name, start in starts.items() if (own := fold(value[name], start)) != start]
        return add(sum(members), digest) if members else digest
    elif isinstance(value, str | bytes):
        return xxhash.xxh3_64_intdigest(value.encode() if isinstance(value, str) else value, digest)
    elif isinstance(value, datetime.datetime):
        return add((value - datetime.datetime(1970, 1, 1)) // datetime.timedelta(microseconds=1) * 1000, digest)
    elif isinstance(value, float) and not (value.is_integer() and abs(value) < 2**63):
        return add(0x7FF8 << 48 if math.isnan(value) else struct.unpack("<Q", struct.pack("<d", value))[0], digest)
    elif value is not None:
        return add(int(value), digest)
    return digest


def hash_of(*values):
    digest = 0
    for value in values:
        digest = add(fold(value, 0), digest)
    return digest >> 1


def test_the_hash_is_the_documented_one():
    table = pa.table(
        {
            "small": pa.array([-1, 0, None], pa.int8()),
            "large": pa.array([2**64 - 1, 2**63, 1], pa.uint64()),
            "real": [math.nan, -0.0, 2.0**63],
            "single": pa.array([0.1, 3, -math.inf], pa.float32()),
            "flag": [True, False, None],
            "text": pa.array(["", "größe", None]).dictionary_encode(),
            "view": pa.array([b"\xff" * 300, b"a", None], pa.binary_view()),
            "time": pa.array([0, 1_700_000_000, -5], pa.timestamp("s")),
            "lists": [[[1, 2], [], None], None, [[3]]],
            "fixed": pa.array([[1, 2], [3, 4], None], pa.list_(pa.int32(), 2)),
            "structs": [[{"a": 1, "b": "x"}, {"a": None, "b": None}], [], [None]],
        }
    )
    for part in (table, table.slice(1)):
        calls = [f"hash({name})" for name in part.column_names] + ["hash(small, text, 7)"]
        found = tfarrow.sql(f"SELECT {', '.join(calls)} FROM t", {"t": part}).to_arrow()
        expected = [[*map(hash_of, r.values()), hash_of(r["small"], r["text"], 7)] for r in part.to_pylist()]
        assert [list(row.values()) for row in found.to_pylist()] == expected


def test_splits_go_by_the_hash_of_the_whole_row(data, tmp_path):
    assert tfarrow.convert(data, f"{tmp_path}/a/", splits={"train": 90, "test": 10}, format="tfrecord") == 20_000
    assert tfarrow.read(tmp_path / "a/split=test").to_pylist() == [r for r in ROWS if hash_of(r) % 100 >= 90]
    tfarrow.write(pa.table({"id": range(4000)}), tmp_path / "b/x.parquet", splits="a=0.5,b=99.5", by="id", seed=3)
    expected = [n for n in range(4000) if (h := hash_of(n, 3)) % 100 == 0 and h // 100 % 10**6 < 500_000]
    assert pq.ParquetFile(tmp_path / "b/split=a/x.parquet").read()["id"].to_pylist() == expected != []


def test_text_views_are_shuffled_without_their_neighbours(tmp_path):
    text = pa.array([f"{n} " * 200 for n in range(20_000)], pa.string_view())
    table = pa.table({"text": text, "nested": pa.StructArray.from_arrays([text], ["text"])})
    with pa.ipc.new_file(tmp_path / "in.arrow", table.schema) as writer:
        writer.write_table(table)
    tfarrow.convert(tmp_path / "in.arrow", tmp_path / "out.arrow", shuffle=True, memory_limit="32MiB")
    assert (tmp_path / "out.arrow").stat().st_size < 1.1 * (tmp_path / "in.arrow").stat().st_size
    assert sorted(tfarrow.read(tmp_path / "out.arrow")["text"].to_pylist()) == sorted(text.to_pylist())


@pytest.mark.parametrize("options", ["--rows 3,0,1", "--shuffle", "--unnest two"])
def test_lists_of_the_fixed_size_0_stay_with_their_rows(command, tmp_path, options):
    empty = pa.list_(pa.float32(), 0)
    table = pa.table(
        {
            "n": range(4),
            "plain": pa.array([[]] * 4, empty),
            "with_null": pa.array([[], None, [], []], empty),
            "in_list": pa.array([[[]] * n for n in range(4)], pa.list_(empty)),
            "in_struct": pa.array([{"a": []}] * 4, pa.struct([("a", empty)])),
            "two": [[7, 8]] * 4,
        }
    )
    with pa.ipc.new_file(tmp_path / "in.arrow", table.schema) as writer:
        writer.write_table(table)
    command("convert", "in.arrow", *options.split(), "-o", "out.arrow")
    kept = table.drop_columns("two")
    rows = pa.ipc.open_file(tmp_path / "out.arrow").read_all().select(kept.column_names).to_pylist()
    numbers = [row["n"] for row in rows]
    assert rows == [kept.to_pylist()[n] for n in numbers]
    expected = {"--rows 3,0,1": [0, 1, 3], "--shuffle": [0, 1, 2, 3], "--unnest two": [0, 0, 1, 1, 2, 2, 3, 3]}
    assert sorted(numbers) == expected[options]
