"""Reads use the column cache where they can, and it changes no answer."""

import csv
import gzip
import io
import json
import os
import shutil
from pathlib import Path

import duckdb
import launch
import polars as pl
import pytest
import tfarrow
from rows import plain
from workloads import blobs, entry, example, floats, frame, ints

pytestmark = pytest.mark.filterwarnings("ignore::tfarrow.Note")

FIXTURES = Path(__file__).parents[1] / "fixtures"
FILES, PER_FILE = 3, 200
IDS = range(FILES * PER_FILE)


def image(n):
    return b"\xff" + n.to_bytes(4, "big") * 2000


def record(**features):
    return frame(example([entry(*pair) for pair in features.items()]))


def shard(number):
    ids = range(number * PER_FILE, (number + 1) * PER_FILE)
    return b"".join(record(id=ints([n]), label=ints([n % 100]), image=blobs(image(n))) for n in ids)


@pytest.fixture(autouse=True)
def entries(tmp_path, monkeypatch):
    """The folder of this test's own cache."""
    monkeypatch.setenv("TFARROW_CACHE", str(tmp_path / "cache"))
    return tmp_path / "cache/columns"


@pytest.fixture
def shards(tmp_path, put):
    for number in range(FILES):
        put(f"d/{number}", shard(number))
    tfarrow.cache(tmp_path / "d")
    return tmp_path / "d"


@pytest.fixture
def bucket(store, monkeypatch):
    """The same shards in a store, with names that do not say what they are."""
    store.objects.update({f"d/{number}": shard(number) for number in range(FILES)})
    for name, value in store.env().items():
        monkeypatch.setenv(name, value)
    tfarrow.cache("s3://b/d/")
    store.requests.clear()
    return "s3://b/d/"


def downloads(store):
    """The share of the shards' bytes that has been asked for since the last call."""
    asked = 0
    for request in store.requests:
        if request.method == "GET" and request.key in store.objects and request.key.startswith("d/"):
            size = len(store.objects[request.key])
            first, last = map(int, request.headers.get("Range", f"=0-{size}").partition("=")[2].split("-"))
            asked += min(last + 1, size) - first
    store.requests.clear()
    return asked / sum(len(content) for key, content in store.objects.items() if key.startswith("d/"))


def rows_of(query, **options):
    return [tuple(row.values()) for row in tfarrow.sql(query, **options).to_arrow().to_pylist()]


def same_with_no_cache(path, steps=lambda data: data, **options):
    """The rows of a plan that uses the cache, once they have been found to be those that reading the files gives."""
    data = steps(tfarrow.open(path, **options))
    assert "from the cache" in data.explain()
    cached = data.to_arrow()
    cached.validate(full=True)
    assert cached.equals(steps(tfarrow.open(path, no_cache=True, **options)).to_arrow(), check_metadata=True)
    return cached.to_pydict()


def test_cached_columns_open_no_shard_on_any_road(bucket, store, tmp_path):
    total = sum(n % 100 for n in IDS)
    data = tfarrow.open(bucket)
    labels = data.select("label")
    assert data.columns == ["id", "image", "label"] and data.count() == len(IDS)
    assert rows_of(f"SELECT sum(label), count(*) FROM '{bucket}'") == [(total, len(IDS))]
    assert duckdb.sql("SELECT sum(label) FROM labels").fetchall() == [(total,)]
    assert pl.DataFrame(labels)["label"].sum() == total
    assert tfarrow.convert(bucket, tmp_path / "a.parquet", columns="id", where="label < 50") == len(IDS) // 2
    assert tfarrow.inspect(bucket, columns="label")["records"] == len(IDS)
    assert len(labels.sample(5, 1).to_arrow()) == 5
    assert downloads(store) == 0

    assert rows_of(f"SELECT sum(label) FROM '{bucket}'", no_cache=True) == [(total,)]
    assert downloads(store) >= 1
    assert rows_of(f"SELECT sum(label) FROM read_tfrecord('{bucket}', no_cache => true)") == [(total,)]
    assert downloads(store) >= 1
    tfarrow.check(bucket)
    assert downloads(store) >= 1


def test_a_selective_filter_fetches_only_the_records_that_pass(bucket, store, tmp_path):
    passing = [n for n in IDS if n % 100 == 7]
    query = f"SELECT id, image FROM '{bucket}' WHERE label = 7 AND octet_length(image) > 1 ORDER BY id"
    assert rows_of(query) == [(n, image(n)) for n in passing]
    assert 0.009 < downloads(store) < 0.03
    tfarrow.convert(bucket, tmp_path / "copy.tfrecord", where="label = 7")
    assert downloads(store) < 0.011
    assert (tmp_path / "copy.tfrecord").read_bytes() == b"".join(
        record(id=ints([n]), label=ints([7]), image=blobs(image(n))) for n in passing
    )

    assert len(tfarrow.read(bucket, where="label <> 7")) == len(IDS) - len(passing)
    assert len(store.requests) < 30 and downloads(store) >= 1


def test_rows_by_number_need_no_pass_for_offsets(bucket, store):
    rows = tfarrow.open(bucket).rows()
    assert plain([rows[599], rows[0]]) == [{"id": n, "image": image(n), "label": n % 100} for n in (599, 0)]
    # The start of each file is looked at.
    assert downloads(store) < 0.3


def test_executors_use_the_cache(bucket, store, binary, tmp_path):
    env = store.env(TFARROW_CACHE=os.environ["TFARROW_CACHE"], AWS_EC2_METADATA_DISABLED="true")
    with launch.cluster(binary, tmp_path, env) as cluster:
        cluster.add_executor()
        assert rows_of(f"SELECT sum(id) FROM '{bucket}'", cluster=cluster.address) == [(sum(IDS),)]
        assert downloads(store) == 0 and cluster.finished_tasks() > 0
        assert rows_of(f"SELECT image FROM '{bucket}' WHERE id = 300", cluster=cluster.address) == [(image(300),)]
        assert downloads(store) < 0.01


def test_explain_says_what_is_used(shards, put, command):
    def explained(query, *flags):
        env = {"TFARROW_CACHE": os.environ["TFARROW_CACHE"]}
        printed = command("sql", "--format", "csv", f"EXPLAIN {query}", *flags, env=env).stdout.decode()
        return "\n".join(cell for row in csv.reader(io.StringIO(printed)) for cell in row)

    put("d/3", shard(3))
    assert "cache=the columns for 3 of 4 files" in explained("SELECT sum(id) FROM 'd'")
    assert "cache=the filter for 3 of 4 files" in explained("SELECT image FROM 'd' WHERE label = 1")
    assert "cache=" not in explained("SELECT image FROM 'd'")
    assert "cache=" not in explained("SELECT sum(id) FROM 'd'", "--no-cache")
    assert tfarrow.open(shards, where="label = 1").explain().splitlines() == [
        "scan 4 of 4 files (tfrecord): id, image, label",
        "  from the cache: the filter for 3 of 4 files",
        "  where label = 1",
    ]


@pytest.mark.parametrize("name", ["a.tfrecord", "a.tfrecord.gz", "a.array_record"])
@pytest.mark.parametrize("threads", [1, 4])
def test_provenance_shards_and_samples_are_the_same(shards, tmp_path, name, threads):
    path = tmp_path / name
    tfarrow.convert(shards, path)
    tfarrow.cache(path)
    options = {"provenance": True, "threads": threads}
    small = same_with_no_cache(path, lambda data: data.exclude("image"), **options)
    assert small["id"] == small["_record"] == list(IDS)
    same_with_no_cache(path, lambda data: data.exclude("image").shard(1, 3).sample("50%", 2).shuffle(3), **options)
    if not name.endswith(".gz"):
        assert same_with_no_cache(path, lambda data: data.where("id IN (3, 4, 599)"), **options)["id"] == [3, 4, 599]
        same_with_no_cache(path, lambda data: data.shard(1, 2).where("label < 9"), **options)


def test_a_loader_has_the_same_order_and_state(shards, bucket):
    def epoch(path, limit, **options):
        loader = tfarrow.loader(tfarrow.open(path, columns="id", limit=limit, **options), batch_size=50, shuffle=True)
        return [n for batch in loader for n in batch["id"].tolist()], loader.state_dict()

    for path in (shards, bucket):
        for limit in (None, 250):
            assert epoch(path, limit) == epoch(path, limit, no_cache=True)


def test_files_that_were_cached_apart_get_the_types_of_the_whole(tmp_path, put):
    put("d/a", record(n=ints([1]), s=blobs(b"a"), xs=ints([1, 2])) + record(n=ints([]), s=blobs(), xs=ints([])))
    put("d/b", record(n=floats([0.5]), s=blobs(b"\xff"), xs=floats([0.5, 1]), late=ints([7])))
    tfarrow.cache(tmp_path / "d/a")
    tfarrow.cache(tmp_path / "d/b")
    assert "the columns for 2 of 2 files" in tfarrow.open(tmp_path / "d").explain()
    assert same_with_no_cache(tmp_path / "d") == {
        "late": [None, None, 7],
        "n": [1.0, None, 0.5],
        "s": [b"a", None, b"\xff"],
        "xs": [[1.0, 2.0], [], [0.5, 1.0]],
    }

    # As a scalar, an empty list was cached as NULL.
    put("d/c", record(n=ints([1, 2])))
    tfarrow.cache(tmp_path / "d/c")
    assert same_with_no_cache(tmp_path / "d")["n"] == [[1.0], [], [0.5], [1.0, 2.0]]


@pytest.mark.parametrize("order", [("d", "d/a"), ("d/a", "d")])
def test_a_folder_and_its_subfolder_share_their_entries(tmp_path, put, order):
    first = record(v=ints([1]), s=blobs(b"a"), n=ints([3]), x=floats([0.5]), e=ints([]))
    put("d/a/0", first + record(s=blobs(b"b"), n=ints([4]), e=ints([5])))
    put("d/b/0", record(v=ints([2, 3]), s=blobs(b"\xff", b""), n=floats([0.5]), x=ints([1, 2]), e=ints([6, 7])))
    for name in order:
        tfarrow.cache(tmp_path / name)
    assert [tfarrow.cache(tmp_path / name)["files_read"] for name in order] == [0, 0]
    assert "the columns for 2 of 2 files" in tfarrow.open(tmp_path / "d").explain()
    assert same_with_no_cache(tmp_path / "d/a") == {
        "e": [None, 5],
        "n": [3, 4],
        "s": ["a", "b"],
        "v": [1, None],
        "x": [0.5, None],
    }
    assert same_with_no_cache(tmp_path / "d") == {
        "e": [[], [5], [6, 7]],
        "n": [3.0, 4.0, 0.5],
        "s": [[b"a"], [b"b"], [b"\xff", b""]],
        "v": [[1], None, [2, 3]],
        "x": [[0.5], None, [1.0, 2.0]],
    }


def test_a_scalar_is_served_as_a_list_of_one(tmp_path, put):
    put("d/a", record(v=ints([1]), s=blobs(b"a")) + record(s=blobs(b"")))
    put("d/b", record(v=ints([2, 3]), s=blobs(b"\xff", b"c")))
    tfarrow.cache(tmp_path / "d/a")
    assert tfarrow.cache(tmp_path / "d")["files_read"] == 1
    assert same_with_no_cache(tmp_path / "d") == {"s": [[b"a"], [b""], [b"\xff", b"c"]], "v": [[1], None, [2, 3]]}


def tfds_folder(put, folder, members, records):
    """A data set of one sequence, `steps`, whose members are integers."""

    def feature(kind, **content):
        return {"pythonClassName": f"tensorflow_datasets.core.features.{kind}", **content}

    def together(features):
        return feature("features_dict.FeaturesDict", featuresDict={"features": features})

    integer = feature("tensor_feature.Tensor", tensor={"dtype": "int64", "encoding": "none", "shape": {}})
    step = together(dict.fromkeys(members, integer))
    steps = feature("sequence_feature.Sequence", sequence={"feature": step, "length": "-1"})
    split = {"name": "train", "shardLengths": [str(len(records))]}
    put(f"{folder}/features.json", json.dumps(together({"steps": steps})).encode())
    put(f"{folder}/dataset_info.json", json.dumps({"name": "x", "splits": [split]}).encode())
    stored = [record(**{f"steps/{name}": ints(values) for name, values in own.items()}) for own in records]
    put(f"{folder}/x-train.tfrecord-00000-of-00001", b"".join(stored))


def test_members_that_disagree_on_being_absent_are_the_same(tmp_path, put):
    tfds_folder(put, "t", "ab", [{"a": [1], "b": [2]}, {"a": []}, {"b": []}])
    query = f"SELECT steps.b FROM '{tmp_path}/t'"

    def answers():
        return tfarrow.open(tmp_path / "t").select("steps.b").to_arrow().to_pylist(), rows_of(query)

    before = answers()
    assert tfarrow.cache(tmp_path / "t")["columns"] == ["steps"]
    assert answers() == before
    same_with_no_cache(tmp_path / "t")


def test_each_input_is_served_alone_and_all_together(tmp_path, put):
    tfds_folder(put, "t", "ab", [{"a": [1], "b": [2]}])
    tfds_folder(put, "u", "c", [{"c": [3]}])
    tfds_folder(put, "v", "d", [{"d": [4]}])
    put("plain/a", record(id=ints([7])))
    t, u, v, other = (tmp_path / name for name in ("t", "u", "v", "plain"))
    assert tfarrow.cache([t, other])["files"] == 2
    assert same_with_no_cache(t)["steps"] == [[{"a": 1, "b": 2}]]
    assert same_with_no_cache(other) == {"id": [7]}
    assert "the columns for 2 of 2 files" in tfarrow.open([t, other]).explain()
    assert [listed["decoding"] for listed in tfarrow.list_cache(t)] == ["", "TFDS"]
    assert tfarrow.cache([t, other], columns=["steps", "id"])["files_read"] == 0
    # These two cannot be read together.
    assert tfarrow.cache([u, v])["files"] == 2
    assert same_with_no_cache(v)["steps"] == [[{"d": 4}]]


@pytest.mark.parametrize("no_cache", [False, True])
def test_a_longer_file_in_the_place_of_an_open_one_is_not_taken_for_growth(shards, no_cache):
    data = tfarrow.open(shards, columns="id", no_cache=no_cache)
    (shards / "0").write_bytes(shard(7) + shard(8))
    for read in (data.to_arrow, data.count):
        with pytest.raises(tfarrow.FileError, match="replaced"):
            read()


def test_another_way_of_decoding_is_not_served(shards):
    assert tfarrow.read(shards, columns="id", lists=True, limit=2)["id"].to_pylist() == [[0], [1]]
    with pytest.raises(tfarrow.DataError):
        tfarrow.read(shards, columns="id", type={"id": "uint8"})
    with pytest.raises(tfarrow.DataError):
        tfarrow.open(shards, max_record_size=100).count()
    assert len(tfarrow.read(shards, columns="id", type={"id": "uint8"}, on_mismatch="skip")) == 256
    tfarrow.cache(shards, type={"id": "uint16"})
    assert same_with_no_cache(shards, lambda data: data.select("id"), type={"id": "uint16"}) == {"id": list(IDS)}


def test_the_columns_and_members_of_tfds_are_the_same(tmp_path):
    folder = shutil.copytree(FIXTURES / "tfds", tmp_path / "tfds")
    names = tfarrow.cache(folder, columns="*")["columns"]
    members = [f"objects.{field.name}" for field in tfarrow.open(folder).schema.field("objects").type.value_type]
    assert len(names) > 10 and "objects" in names
    for chosen in (names, members[-1:], members[1:]):
        same_with_no_cache(folder, lambda data, chosen=chosen: data.select(chosen))


def test_a_sample_that_is_asked_for_still_meets_its_late_feature(tmp_path, put):
    padded = record(id=ints([0]), pad=blobs(b"\xff" * (1 << 20)))
    put("a", padded * 17 + record(id=ints([1]), late=ints([7])))
    tfarrow.cache(tmp_path / "a")
    assert "late" in tfarrow.open(tmp_path / "a").columns
    sampled = tfarrow.open(tmp_path / "a", infer="sample")
    assert sampled.columns == ["id", "pad"] and "from the cache" in sampled.select("id").explain()
    assert sampled.exclude("pad").to_arrow()["late"].to_pylist() == [None] * 17 + [7]


def test_records_of_another_message_are_still_reported(tmp_path, put):
    put("a", record(id=ints([1])) * 3 + frame(b"\x1a\x01x"))
    tfarrow.cache(tmp_path / "a")
    with pytest.warns(Warning, match="1 record of some other message.*a: record 3"):
        assert tfarrow.read(tmp_path / "a")["id"].to_pylist() == [1, 1, 1, None]


def test_a_data_set_that_is_open_uses_a_later_entry_and_no_stale_one(tmp_path, put):
    put("a", shard(0))
    data = tfarrow.open(tmp_path / "a", columns="id")
    assert "from the cache" not in data.explain()
    tfarrow.cache(tmp_path / "a")
    assert "from the cache" in data.explain()

    data = tfarrow.open(tmp_path / "a", columns="id")
    with open(tmp_path / "a", "ab") as file:
        file.write(shard(1))
    assert data.to_arrow()["id"].to_pylist() == list(range(400)) and data.count() == 400


@pytest.mark.parametrize("threads", [1, 4])
@pytest.mark.parametrize("pack", [bytes, gzip.compress])
def test_an_entry_that_fails_after_some_rows_is_passed_over(tmp_path, put, entries, threads, pack):
    # These are more records than one group of an entry has.
    block = b"".join(record(id=ints([n])) for n in range(1000))
    put("a", pack(block * 140))
    tfarrow.cache(tmp_path / "a")
    [stored] = entries.iterdir()
    content = stored.read_bytes()
    # Each group of the column is a Parquet file, which starts and ends with this mark.
    second_group = [at for at in range(len(content)) if content.startswith(b"PAR1", at)][2]
    stored.write_bytes(content[:second_group] + b"XXXX" + content[second_group + 4 :])
    data = tfarrow.open(tmp_path / "a", provenance=True, threads=threads).select("id", "_record")
    assert "from the cache" in data.explain()
    assert data.to_arrow().to_pydict() == {"id": list(range(1000)) * 140, "_record": list(range(140_000))}


def test_a_fetched_record_is_verified(bucket, store):
    intact = store.objects["d/1"]
    at = intact.index(image(207)) + 100
    answer = store.answer

    def rotten(request):
        reply = answer(request)
        if request.method == "GET" and request.key == "d/1":
            first = int(request.headers.get("Range", "=0-").partition("=")[2].split("-")[0])
            reply.body = (intact[:at] + b"X" + intact[at + 1 :])[first : first + len(reply.body)]
        return reply

    store.interfere = rotten
    with pytest.raises(tfarrow.DataError, match="d/1: record 7 .*checksum"):
        tfarrow.read(bucket, where="label = 7")
    with pytest.warns(Warning, match="skipped"):
        kept = tfarrow.read(bucket, where="label = 7", on_corrupt="skip")["id"].to_pylist()
    assert kept == [7, 107, 307, 407, 507]


def test_a_cache_in_a_bucket_serves_local_files(tmp_path, put, store, monkeypatch):
    for name, value in store.env(TFARROW_CACHE="s3://b/cache").items():
        monkeypatch.setenv(name, value)
    put("a", shard(0))
    tfarrow.cache(tmp_path / "a")
    store.requests.clear()
    assert rows_of(f"SELECT image FROM '{tmp_path}/a' WHERE id = 9") == [(image(9),)]
    assert any(request.method == "GET" for request in store.requests)
    assert same_with_no_cache(tmp_path / "a", lambda data: data.select("id")) == {"id": list(range(PER_FILE))}
