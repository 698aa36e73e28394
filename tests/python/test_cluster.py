"""A scheduler and two executors as real processes. What they give is compared with what one process gives."""

import json
import random
import shutil
import signal
import socket
import struct
import subprocess
import sys
import time
from pathlib import Path

import launch
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
import tfarrow
from corpus import CORPUS, needs_corpus
from rows import ROWS
from stores import KEY, SECRET
from workloads import blobs, entry, example, field, frame, ints

REPOSITORY = Path(__file__).parents[2]


def records(ids, **more):
    return b"".join(frame(example([entry("id", ints([n])), *(entry(*pair) for pair in more.items())])) for n in ids)


def write(path, content):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_bytes(content)


def wait_until(condition):
    deadline = time.monotonic() + 120
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.01)


@pytest.fixture(scope="module")
def cluster(binary, s3, tmp_path_factory):
    with launch.cluster(binary, tmp_path_factory.mktemp("cluster"), s3.env()) as running:
        running.executors = [running.add_executor(), running.add_executor()]
        yield running


@pytest.fixture
def both(command, cluster, s3):
    """Runs a command here and on the cluster, and returns what both have printed: the same lines, in any order."""

    def run(*arguments, status=0):
        here = command(*arguments, status=status, env=s3.env())
        before = cluster.finished_tasks()
        there = command(*arguments, "--cluster", cluster.address, status=status, env=s3.env())
        assert status or cluster.finished_tasks() > before
        assert sorted(there.stdout.splitlines()) == sorted(here.stdout.splitlines())
        assert sorted(there.stderr.splitlines()) == sorted(here.stderr.splitlines())
        return there

    return run


@pytest.fixture
def query(both):
    def run(text, *more):
        return [json.loads(line) for line in both("sql", text, "--format", "jsonl", *more).stdout.splitlines()]

    return run


@pytest.fixture(params=["folder", "bucket"])
def place(request, tmp_path, s3):
    """The root of a place as tfarrow names it, and as pyarrow does, with its file system."""
    if request.param == "folder":
        return str(tmp_path), str(tmp_path), pa.fs.LocalFileSystem()
    return f"s3://data/{tmp_path.name}", f"data/{tmp_path.name}", s3.files


def put(place, name, content):
    _, root, files = place
    if files.type_name == "local":
        files.create_dir(f"{root}/{name}".rpartition("/")[0])
    with files.open_output_stream(f"{root}/{name}", compression=None) as out:
        out.write(content)


def listing(place, folder):
    _, root, files = place
    found = files.get_file_info(pa.fs.FileSelector(f"{root}/{folder}", recursive=True, allow_not_found=True))
    return sorted(info.path.removeprefix(f"{root}/{folder}/") for info in found if info.is_file)


def test_a_group_by_a_join_and_an_export_give_the_local_results(place, data, cluster, query, command, s3):
    url, root, files = place
    for shard in sorted(data.iterdir()):
        put(place, f"in/{shard.name}", shard.read_bytes())
    put(place, "names/a", records(range(100), name=blobs(b"low")))
    put(place, "names/b", records(range(100, 300), name=blobs(b"high")))
    before = [executor.finished_tasks() for executor in cluster.executors]

    groups = query(f"SELECT id % 5 AS k, count(*) AS n FROM '{url}/in' WHERE id BETWEEN 5 AND 20000 GROUP BY 1")
    assert sorted((row["k"], row["n"]) for row in groups) == [(k, 3999) for k in range(5)]
    joined = query(f"SELECT name, count(*) AS n FROM '{url}/in' JOIN '{url}/names' USING (id) GROUP BY 1 ORDER BY 1")
    assert joined == [{"name": "high", "n": 200}, {"name": "low", "n": 97}]

    command("convert", f"{url}/in", "-o", f"{url}/here/", env=s3.env())
    command("convert", f"{url}/in", "-o", f"{url}/there/", "--cluster", cluster.address, env=s3.env())
    assert listing(place, "there") == ["_SUCCESS", *listing(place, "here")]
    table = pq.read_table(f"{root}/there", filesystem=files)
    assert table.equals(pq.read_table(f"{root}/here", filesystem=files))
    assert table.to_pylist() == ROWS
    assert all(executor.finished_tasks() > was for executor, was in zip(cluster.executors, before, strict=True))


def test_a_member_is_set_on_the_cluster(cluster, command, tmp_path):
    write(tmp_path / "in/a", records(range(3)))
    write(tmp_path / "in/b", records(range(3, 6)))
    convert = ["convert", "in", "--cluster", cluster.address, "--set", "steps = [named_struct('n', id)]", "--set"]
    command(*convert, "steps.n = [-id]", "-o", "out/")
    assert pq.read_table(tmp_path / "out")["steps"].to_pylist() == [[{"n": -n}] for n in range(6)]
    refused = command(*convert, "steps.n = CASE WHEN id = 4 THEN [1, 2] ELSE [1] END", "-o", "no/", status=1)
    assert b"in row 4 of the input" in refused.stderr


def test_rows_that_a_folder_has_are_not_exported_again(place, cluster, command, s3):
    url, _, _ = place
    put(place, "in/a", records(range(9)))
    command("convert", f"{url}/in", "-o", f"{url}/out/all.parquet", env=s3.env())
    for more in ([], ["--skip-existing"]):
        convert = ["convert", f"{url}/in", "-o", f"{url}/out/", "--cluster", cluster.address, *more]
        assert b"twice" in command(*convert, env=s3.env(), status=1).stderr
    assert list(listing(place, "out")) == ["all.parquet"]


@pytest.mark.parametrize("where", ["here", "cluster"])
def test_only_what_is_missing_is_exported(place, where, cluster, command, s3):
    url, root, files = place
    convert = ["convert", f"{url}/in", "-o", f"{url}/out/", "--skip-existing", "--set", "twice = 2 * id"]
    convert += ["--cluster", cluster.address] if where == "cluster" else []
    put(place, "in/a", records(range(3), tag=blobs(b"old")))
    command(*convert, env=s3.env())
    marked = pq.read_table(f"{root}/out/a.parquet", filesystem=files).slice(0, 1)
    pq.write_table(marked, f"{root}/out/a.parquet", filesystem=files)
    for n in range(3, 23):
        put(place, f"in/b{n:02}", records([n]))
    assert b"skipped 1 input" in command(*convert, env=s3.env()).stderr
    table = pq.read_table(f"{root}/out", filesystem=files)
    assert table.to_pylist() == [{"id": n, "tag": None if n else "old", "twice": 2 * n} for n in [0, *range(3, 23)]]

    put(place, "in/c", records([23], extra=ints([1])))
    assert b'"extra" is new' in command(*convert, env=s3.env()).stderr
    assert pq.read_table(f"{root}/out/c.parquet", filesystem=files).column_names == ["id", "tag", "twice", "extra"]
    assert ("_SUCCESS" in listing(place, "out")) == (where == "cluster")

    put(place, "in/c", records([24]) + records([25])[:-1])
    command(*convert, "--infer", "sample", env=s3.env(), status=1)
    assert "_SUCCESS" not in listing(place, "out")
    put(place, "in/c", records([24]))
    command(*convert, env=s3.env())
    assert pq.read_table(f"{root}/out", filesystem=files)["id"].to_pylist() == [0, *range(3, 23), 24]
    assert ("_SUCCESS" in listing(place, "out")) == (where == "cluster")


def test_partitions_and_skipped_records_are_the_local_ones(place, both, query, command, cluster, s3):
    url, root, files = place
    put(place, "in/a", records(range(10), tag=blobs(b"a/b")))
    put(place, "in/b", records(range(10, 30)) + records([30], tag=blobs(b"\xff")))
    skip = ["--type", "tag=string", "--on-mismatch", "skip"]
    assert query(f"SELECT count(*) AS n, max(id) AS id FROM '{url}/in'", *skip) == [{"n": 30, "id": 29}]
    convert = ["convert", f"{url}/in", "-o", f"{url}/out/", "--partition-by", "tag", "--cluster", cluster.address]
    command(*convert, *skip, env=s3.env())
    found = query(f"SELECT tag, count(*) AS n FROM '{url}/out' GROUP BY 1 ORDER BY 2")
    assert found == [{"tag": "a/b", "n": 10}, {"tag": None, "n": 20}]


def test_unnested_rows_are_numbered_over_all_files(place, both, query, command, cluster, s3):
    url, root, files = place
    lists = [list(range(n, n + n % 4)) for n in range(60)]
    for first, end in [(0, 13), (13, 13), (13, 30), (30, 60)]:
        content = b"".join(records([n], items=ints(lists[n])) for n in range(first, end))
        put(place, f"in/day={first}/{end}.tfrecord", content)
    expected = [(n, index, item) for n, own in enumerate(lists) for index, item in enumerate(own)]

    def places(rows):
        return [(row["_row"], row["_index"], row["items"]) for row in rows]

    unnested = f"read_tfrecord('{url}/in', unnest => 'items')"
    assert places(query(f"SELECT * FROM {unnested} ORDER BY id, _index")) == expected
    # The files that a filter rules out still count.
    last_day = query(f"SELECT * FROM {unnested} WHERE day = 30 ORDER BY id, _index")
    assert places(last_day) == [own for own in expected if own[0] >= 30]
    assert query(f"SELECT count(items) AS n FROM {unnested}") == [{"n": len(expected)}]

    convert = ["convert", f"{url}/in", "--unnest", "items"]
    chosen = both(*convert, "--where", "_row = 31", "--columns", "id,items", "-o", "-", "--format", "csv")
    assert chosen.stdout.split() == [b"id,items", b"31,31", b"31,32", b"31,33"]
    before = cluster.finished_tasks()
    command(*convert, "-o", f"{url}/out/", "--cluster", cluster.address, env=s3.env())
    assert cluster.finished_tasks() > before
    assert sorted(places(pq.read_table(f"{root}/out", filesystem=files).to_pylist())) == expected


@pytest.mark.parametrize(
    "text",
    [
        "SELECT arg_max(day, id), arg_min(id, -id), sum(octet_length(id::text::bytea)) FROM t",
        "SELECT id FROM t WHERE array_any_match([id, day], n -> n = 2 AND n < id)",
        "SELECT id, array_transform([named_struct('a', id)].a, n -> n + day) AS items FROM t",
        "PIVOT t ON day USING max(id)",
        "SELECT id FROM t ORDER BY id DESC LIMIT 3 OFFSET 2",
        "SELECT count(*) FROM (SELECT * FROM t LIMIT 7)",
        "SELECT count(*) FROM t WHERE id > (SELECT avg(id) FROM u)",
        "SELECT id FROM t WHERE id NOT IN (SELECT id FROM u)",
        "SELECT id FROM t WHERE EXISTS (SELECT 1 FROM u WHERE u.id > t.id + 20)",
        "SELECT t.id AS a, u.id AS b FROM t LEFT JOIN u ON t.id > u.id + 5",
        "SELECT t.id AS a, u.id AS b FROM t FULL JOIN u ON t.id > u.id + 5",
        "SELECT t.id AS a, u.id AS b FROM t FULL JOIN u ON t.id = u.id",
        "SET datafusion.optimizer.prefer_hash_join = true; "
        "SELECT v.n, t.id FROM (VALUES (1), (99)) AS v(n) LEFT JOIN t ON n = id",
        "SELECT count(*) FROM t, u",
        "SELECT id FROM t UNION ALL SELECT 1 UNION ALL SELECT * FROM generate_series(1, 3)",
        "SELECT id FROM t WHERE day = 99 UNION ALL SELECT id FROM u",
        "SELECT day, id, row_number() OVER (PARTITION BY day ORDER BY id) AS n, sum(id) OVER () AS total FROM t",
        "SELECT DISTINCT day, unnest([1, 2]) AS n FROM t WHERE day > 1",
        "SELECT decode_raw(pair, 'uint8[*]') AS bytes, image_width(pair) AS width FROM t",
        "CREATE TABLE c AS SELECT id FROM u; INSERT INTO c SELECT id FROM t; SELECT count(*), sum(id) FROM c",
    ],
)
def test_sql_means_the_same(text, query, tmp_path):
    for day in range(3):
        write(tmp_path / f"t/day={day}/part", records(range(day * 10, day * 10 + 10), pair=blobs(b"\xff\x01")))
        write(tmp_path / f"u/{day}", records(range(day * 7 + 20, day * 7 + 23)))
    assert query(text, "-t", "t=t", "-t", "u=u")


@needs_corpus
def test_every_case_of_the_corpus_passes_on_the_cluster(binary, cluster, tmp_path):
    wrapper = tmp_path / "tfarrow"
    wrapper.write_text(f'#!/bin/sh\nexec "{binary}" "$@" --cluster {cluster.address}\n')
    wrapper.chmod(0o755)
    done = subprocess.run([sys.executable, CORPUS / "check.py", wrapper], capture_output=True, text=True)
    assert done.returncode == 0, done.stdout + done.stderr


def test_what_describes_the_records_travels_with_the_plan(query, command, cluster, tmp_path):
    """The executors work in another folder, and the descriptions are gone by the time that they are asked."""
    (tmp_path / "point.proto").write_text('syntax = "proto3"; message Point { string name = 1; }')
    write(tmp_path / "points/a", frame(field(1, b"north")))
    assert query("SELECT * FROM 'points'", "--proto", "point.proto") == [{"name": "north"}]
    shutil.copytree(REPOSITORY / "tests/fixtures/tfds", tmp_path / "tfds")
    expected = tfarrow.read(tmp_path / "tfds")
    points = tfarrow.open(tmp_path / "points", proto=tmp_path / "point.proto", cluster=cluster.address)
    kinds = tfarrow.open(tmp_path / "tfds", cluster=cluster.address)
    for description in [tmp_path / "point.proto", *tmp_path.glob("tfds/*.json"), *tmp_path.glob("tfds/*.txt")]:
        description.unlink()
    assert points.to_arrow().to_pylist() == [{"name": "north"}]
    assert kinds.to_arrow().equals(expected)
    result = tfarrow.sql("SELECT * FROM kinds", {"kinds": kinds}, cluster=cluster.address).to_arrow()
    assert result.equals(expected)


def test_the_executors_say_which_fields_the_proto_file_does_not_list(both, cluster, tmp_path):
    (tmp_path / "m.proto").write_text('syntax = "proto3"; message M { string a = 1; }')
    write(tmp_path / "data/a", frame(field(1, b"north") + field(2, b"south")))
    assert b"does not list: field 2 of M" in both("sql", "FROM 'data'", "--proto", "m.proto").stderr
    for address in [None, cluster.address]:
        with pytest.warns(tfarrow.Note, match="field 2 of M"):
            tfarrow.open(tmp_path / "data", proto=tmp_path / "m.proto", cluster=address).to_arrow()


def test_the_executors_decode_the_members_that_a_query_uses(query, tmp_path):
    (tmp_path / "m.proto").write_text(
        'syntax = "proto3"; message M { In it = 1; message In { string a = 1; string b = 2; } }'
    )
    write(tmp_path / "data/a", frame(field(1, field(1, b"north") + field(2, b"south"))))
    assert query("SELECT it['b'] AS b FROM 'data'", "--proto", "m.proto", "--message", "M") == [{"b": "south"}]


def test_other_formats_and_standard_input_are_tables_too(query, binary, cluster, tmp_path):
    write(tmp_path / "csv/a.csv", b"id;name\n1;one\n")
    write(tmp_path / "csv/b.csv", b"name,id\ntwo,2\n")
    write(tmp_path / "lines.jsonl", b'{"id": 1, "size": [1, 2]}\n')
    (tmp_path / "parquet/kind=odd").mkdir(parents=True)
    pq.write_table(pa.table({"id": [1, 3]}), tmp_path / "parquet/kind=odd/a.parquet")
    text = "SELECT * FROM 'csv' JOIN 'lines.jsonl' USING (id) JOIN 'parquet' USING (id)"
    assert query(text, "--type", "size=uint8[*]") == [{"id": 1, "name": "one", "size": [1, 2], "kind": "odd"}]
    text = "SELECT name FROM '-' JOIN 'csv' USING (id)"
    arguments = [binary, "sql", text, "--format", "csv", "--cluster", cluster.address]
    assert subprocess.check_output(arguments, input=records([2]), cwd=tmp_path) == b"name\ntwo\n"


@pytest.mark.parametrize("inner_records", [0, 2000, 9000])
def test_a_large_file_is_shared_out_in_byte_ranges_whatever_its_records_hold(inner_records, cluster, command, tmp_path):
    """Nothing that looks like a record; stored files that fool the guess; and ones that are longer than a range."""
    stored = records([-1], blob=blobs(b"\xff" * 2000)) * inner_records or b"\xff" * 2000
    count = 30_000_000 // len(stored) + 1
    write(tmp_path / "large", records(range(count), blob=blobs(stored)))
    before = cluster.finished_tasks()
    command("convert", "large", "--columns", "id", "-o", "ids.parquet", "--cluster", cluster.address)
    assert pq.read_table(tmp_path / "ids.parquet")["id"].to_pylist() == list(range(count))
    assert cluster.finished_tasks() >= before + 7


def test_damage_is_told_as_it_is_locally(both, query, tmp_path):
    whole = bytearray(records(range(15_000), blob=blobs(b"\xff" * 2000)))
    whole[-10] ^= 1
    write(tmp_path / "in/a", bytes(whole))
    write(tmp_path / "in/b", records(range(5), blob=blobs(b"\xff")))
    for arguments in (["sql", "SELECT max(id) FROM 'in'"], ["convert", "in", "-o", "out/"]):
        assert b"in/a: record 14999 at byte" in both(*arguments, status=1).stderr
    assert sorted(path.name for path in tmp_path.iterdir()) == ["in"]
    done = both("sql", "SELECT count(id) FROM 'in'", "--on-corrupt", "skip")
    assert b"in/a: skipped 1 damaged stretch" in done.stderr
    assert b"by zero" in both("sql", "SELECT 1 / (id - 2) FROM 'in/b'", status=1).stderr


def test_the_executors_infer_from_all_records_when_the_sample_was_wrong(both, cluster, command, tmp_path):
    padding = blobs(b"\xff" * 2000)
    write(tmp_path / "in/a", records(range(9000), blob=padding) + records([9000], blob=padding, late=ints([1, 2])))
    write(tmp_path / "in/b", records(range(3), blob=padding))
    done = command("convert", "in", "-o", "out/", "--cluster", cluster.address)
    assert b"started again" in done.stderr
    assert pq.read_table(tmp_path / "out")["late"].drop_null().to_pylist() == [[1, 2]]
    before = cluster.finished_tasks()
    assert b"late" in both("sql", "DESCRIBE 'in'", "--infer", "all").stdout
    assert cluster.finished_tasks() == before + 2


def test_records_are_written_by_the_executors_as_they_are_here(place, cluster, command, s3):
    url, root, files = place
    for shard in range(3):
        put(place, f"in/day={shard}/part", records(range(shard * 10, shard * 10 + 10)))
    arguments = ["convert", f"{url}/in", "--format", "tfrecord", "--index", "--where", "id < 15"]
    command(*arguments, "-o", f"{url}/here/", env=s3.env())
    put(place, "there/day=0/part.tfrecord", records([99]))
    there = [*arguments, "-o", f"{url}/there/", "--cluster", cluster.address]
    assert b"already exists" in command(*there, status=1, env=s3.env()).stderr
    command(*there, "--overwrite", env=s3.env())
    assert listing(place, "there") == ["_SUCCESS", *listing(place, "here")]
    for name in listing(place, "here"):
        contents = [files.open_input_stream(f"{root}/{side}/{name}").read() for side in ("here", "there")]
        assert contents[0] == contents[1]


def test_the_executors_write_the_kind_of_record_that_is_read_or_asked_for(cluster, command, tmp_path):
    steps = field(2, field(1, field(1, b"steps") + field(2, field(1, ints([3])) + field(1, ints([4])))))
    clip = example([entry("id", ints([1]))]) + steps
    write(tmp_path / "clips/a", frame(clip))
    pq.write_table(pa.table({"payload": [clip]}), tmp_path / "a.parquet")
    there = ["--format", "tfrecord", "--cluster", cluster.address]
    command("convert", "clips", "--columns", "id,steps", "-o", "lists/", *there)
    command("convert", "a.parquet", "--record", "raw", "-o", "raw/", *there)
    command("sql", "SELECT * FROM 'clips' ORDER BY id", "-o", "query.tfrecord", *there)
    for name in ("lists/a.tfrecord", "raw/a.tfrecord", "query.tfrecord"):
        assert (tmp_path / name).read_bytes() == frame(clip)


def test_a_filtered_log_is_the_same_wherever_it_is_made(cluster, command, query, tmp_path):
    def event(step, *metadata):
        note = field(1, b"note") + field(8, b"\x08\x07" + field(8, b"hi")) + b"".join(metadata)
        loss = field(1, b"loss") + b"\x15" + struct.pack("<f", 0.5)
        return frame(struct.pack("<BdBB", 0x09, 1e9, 0x10, step) + field(5, field(1, loss) + field(1, note)))

    write(tmp_path / "in/events.out.tfevents.9", event(0, field(9, field(1, field(1, b"text")))) + event(1))
    write(tmp_path / "in/events.out.tfevents.10", event(2))
    arguments = ["convert", "in", "--format", "tfrecord", "--where", "step > 0 AND kind = 'text'"]
    for name, output in [("folder", "/"), ("file", "/all.tfevents")]:
        for side, more in [("here", []), ("there", ["--cluster", cluster.address])]:
            (tmp_path / side / name).mkdir(parents=True)
            command(*arguments, "-o", f"{side}/{name}{output}", *more)
        for file in (tmp_path / "here" / name).iterdir():
            assert file.read_bytes() == (tmp_path / "there" / name / file.name).read_bytes()
        rows = query(f"SELECT step, kind FROM 'there/{name}' WHERE NOT superseded ORDER BY 1")
        assert rows == [{"step": 1, "kind": "text"}, {"step": 2, "kind": "text"}]


def test_killing_an_executor_in_an_export_leaves_every_row_once(place, binary, s3, tmp_path):
    url, root, files = place
    for shard in range(16):
        put(place, f"in/{shard:02}", records(range(shard * 20_000, shard * 20_000 + 20_000)))
    (tmp_path / "cluster").mkdir()
    with launch.cluster(binary, tmp_path / "cluster", s3.env()) as own:
        victim, survivor = own.add_executor(), own.add_executor()
        arguments = [binary, "convert", f"{url}/in", "-o", f"{url}/out/", "--cluster", own.address]
        with subprocess.Popen(arguments, env=own.env) as client:
            # The survivor waits, so that the export cannot be over before the blow.
            wait_until(lambda: victim.finished_tasks() >= 1)
            survivor.handle.send_signal(signal.SIGSTOP)
            wait_until(lambda: victim.finished_tasks() >= 2)
            victim.kill()
            assert victim.finished_tasks() + survivor.finished_tasks() < 16
            assert listing(place, "out") == []
            survivor.handle.send_signal(signal.SIGCONT)
            assert client.wait(120) == 0
    assert listing(place, "out") == [*(f"{shard:02}.parquet" for shard in range(16)), "_SUCCESS"]
    assert pq.read_table(f"{root}/out", filesystem=files)["id"].to_pylist() == list(range(320_000))
    assert not list(tmp_path.glob(".tfarrow-*"))


def test_an_interrupted_export_stops_its_job_and_leaves_nothing(binary, cluster, tmp_path):
    shard = records(range(100_000))
    for number in range(32):
        write(tmp_path / f"in/{number}", shard)

    before = cluster.finished_tasks()
    with subprocess.Popen(
        [binary, "convert", "in", "-o", "out/", "--cluster", cluster.address], cwd=tmp_path
    ) as client:
        wait_until(lambda: cluster.finished_tasks() > before)
        client.send_signal(signal.SIGINT)
        assert client.wait(60) == 130
    assert tfarrow.read(tmp_path / "in/0", cluster=cluster.address).num_rows == 100_000
    assert cluster.finished_tasks() < before + 32
    assert [path.name for path in tmp_path.iterdir()] == ["in"]


def test_an_executor_stops_on_a_signal_and_when_its_scheduler_is_gone(binary, tmp_path):
    with launch.cluster(binary, tmp_path, {}) as own:
        asked, orphan = own.add_executor(), own.add_executor()
        asked.handle.terminate()
        assert asked.handle.wait(60) == 0
        own.processes[0].kill()
        assert orphan.handle.wait(60) == 1
    assert "error: " in orphan.log.read_text()
    assert not list(tmp_path.glob("tfarrow-executor-*"))


def test_twenty_thousand_shards_get_through(query, tmp_path):
    (tmp_path / "many").mkdir()
    for shard in range(20_000):
        (tmp_path / f"many/train-{shard:05}-of-20000").write_bytes(records([shard]))
    assert query("SELECT count(DISTINCT id) AS n, max(id) AS last FROM 'many'") == [{"n": 20_000, "last": 19_999}]


def test_a_result_with_large_images_gets_through(cluster, tmp_path):
    images = [b"\x89PNG\r\n\x1a\n" + struct.pack(">I", n) + random.Random(n).randbytes(1 << 20) for n in range(60)]
    for shard in range(2):
        content = b"".join(records([n], image=blobs(images[n])) for n in range(shard, 60, 2))
        write(tmp_path / f"in/{shard}", content)
    numbers = pa.table({"id": range(60)})
    text = f"SELECT image FROM '{tmp_path}/in' JOIN numbers USING (id) ORDER BY id"
    assert tfarrow.sql(text, {"numbers": numbers}, cluster=cluster.address).to_arrow()["image"].to_pylist() == images


@pytest.mark.filterwarnings("ignore:the input is damaged")
def test_python_converts_on_a_cluster_and_gets_its_errors(cluster, tmp_path):
    write(tmp_path / "in/a", records(range(5)))
    assert tfarrow.convert(tmp_path / "in", f"{tmp_path}/out/", cluster=cluster.address) == 5
    assert (tmp_path / "out/_SUCCESS").exists()
    write(tmp_path / "in/b", records(range(5))[:-1])
    with pytest.raises(tfarrow.DataError) as caught:
        tfarrow.read(tmp_path / "in", cluster=cluster.address)
    assert (caught.value.file, caught.value.record) == (str(tmp_path / "in/b"), 4)
    with pytest.raises(tfarrow.UsageError):
        tfarrow.check(tmp_path / "in", cluster=cluster.address)


def test_one_large_object_is_shared_out_in_ranges(cluster, query, s3):
    s3.put("data/one-large", records(range(300), pad=blobs(bytes(100_000))))
    before = cluster.finished_tasks()
    assert query("SELECT count(id) AS n, sum(id) AS s FROM 's3://data/one-large'") == [{"n": 300, "s": 44850}]
    assert cluster.finished_tasks() - before >= 7


def test_executors_use_their_own_credentials_and_not_the_clients(binary, s3, command, tmp_path):
    s3.put("data/guarded/a", records(range(5)))
    with launch.cluster(binary, tmp_path, s3.env(AWS_SECRET_ACCESS_KEY="another-secret")) as own:
        own.add_executor()
        text = "SELECT count(id) FROM 's3://data/guarded'"
        said = command("sql", text, "--cluster", own.address, status=1, env=s3.env()).stderr.decode()
    assert "s3://data/guarded/a" in said and "403" in said
    assert all(secret not in said for secret in (KEY, SECRET, "another-secret"))


def test_what_cannot_run_says_why(binary, cluster, command, tmp_path):
    write(tmp_path / "in", records(range(5)))

    def complaint(address, text="SELECT max(id) FROM 'in'", status=1):
        return command("sql", text, "--cluster", address, status=status).stderr.decode()

    nobody = f"127.0.0.1:{launch.free_port()}"
    assert f"cannot reach the scheduler at {nobody}" in complaint(nobody)
    with socket.create_server(("127.0.0.1", 0)) as silent:
        assert "no answer" in complaint(f"127.0.0.1:{silent.getsockname()[1]}")
    assert "HOST:PORT" in complaint("localhost", status=2)
    with launch.cluster(binary, tmp_path, {}) as empty:
        assert "has no executors" in complaint(empty.address)
    assert "cannot listen" in command("scheduler", "--port", cluster.port, status=1).stderr.decode()
    recursive = "WITH RECURSIVE r AS (SELECT id FROM 'in' UNION ALL SELECT id + 5 FROM r WHERE id < 9) FROM r"
    assert "recursive query cannot run on a cluster" in complaint(cluster.address, recursive)
    assert "4,294,967,295" in complaint(cluster.address, "SELECT * FROM 'in' LIMIT 4294967297")


def test_explain_analyze_tells_what_each_stage_did(cluster, command, tmp_path):
    write(tmp_path / "in", records(range(5)))
    done = command("sql", "EXPLAIN ANALYZE SELECT id FROM 'in'", "--format", "csv", "--cluster", cluster.address)
    assert b"Stage 1" in done.stdout and b"output_rows=5" in done.stdout


def test_the_splits_of_a_data_set_reach_the_executors(place, cluster, command, query, s3):
    url, root, files = place
    for name, ids in [("Split-train", range(3)), ("Split-eval", [7])]:
        put(place, f"in/{name}/data", records(ids))
        put(place, f"own/{name}/data", records(ids, split=blobs(b"other")))
    sums = f"SELECT split, sum(id) AS s FROM '{url}/in' GROUP BY 1 ORDER BY 1"
    assert query(sums) == [{"split": "eval", "s": 7}, {"split": "train", "s": 3}]
    assert query(sums, "--split", "train") == [{"split": "train", "s": 3}]
    options = ["--format", "huggingface", "--cluster", cluster.address]
    command("convert", f"{url}/own", "-o", f"{url}/hub/", *options, env=s3.env())
    held_out = pq.read_table(f"{root}/hub/data/eval-00000-of-00001.parquet", filesystem=files)
    assert held_out.select(["id", "split"]).to_pylist() == [{"id": 7, "split": "other"}]


def test_array_record_samples_and_splits_give_the_local_files(place, data, cluster, command, both, query, s3):
    url, root, files = place
    blob = blobs(random.Random(0).randbytes(3000))
    put(place, "large", records(range(6000), blob=blob))
    command("convert", f"{url}/large", "-o", f"{url}/large.array_record", env=s3.env())
    before = cluster.finished_tasks()
    assert query(f"SELECT sum(id) AS s FROM '{url}/large.array_record'") == [{"s": sum(range(6000))}]
    assert cluster.finished_tasks() > before + 2
    assert query(f"SELECT count(*) AS n FROM '{url}/large' a TABLESAMPLE (7 ROWS) JOIN '{url}/large' b USING (id)") == [
        {"n": 7}
    ]
    both("convert", data, "--sample", "1%", "--where", "id > 9", "--shuffle", "-o", "-", "--format", "jsonl")

    options = ["--splits", "a=60,b=40", "--by", "id", "--format", "array_record"]
    command("convert", data, "-o", f"{url}/here/", *options, env=s3.env())
    command("convert", data, "-o", f"{url}/there/", *options, "--cluster", cluster.address, env=s3.env())
    names = listing(place, "here")
    assert len(names) == 8 and listing(place, "there") == ["_SUCCESS", *names]
    for name in names:
        assert (
            files.open_input_file(f"{root}/here/{name}").read() == files.open_input_file(f"{root}/there/{name}").read()
        )


def test_a_filters_subquery_and_the_functions_of_vectors_run_on_it(command, cluster, query, tmp_path):
    (tmp_path / "in").write_bytes(records(range(10)))
    (tmp_path / "bad.csv").write_text("id\n" + "".join(f"{id}\n" for id in range(3, 10)))
    clean = ["--where", "id NOT IN (SELECT id FROM 'bad.csv')", "--cluster", cluster.address]
    command("convert", tmp_path / "in", *clean, "-o", f"{tmp_path}/out/")
    assert pq.read_table(tmp_path / "out")["id"].to_pylist() == [0, 1, 2]
    means = query(f"SELECT vector_avg([id, list_sum([id, id])]) AS v FROM '{tmp_path}/in' WHERE isfinite(id)")
    assert means == [{"v": [4.5, 9.0]}]


@pytest.mark.parametrize("words", [["convert", "t.parquet"], ["sql", "FROM 't.parquet' WHERE one.kind >= 0"]])
def test_class_names_pass_through_a_cluster(command, cluster, tmp_path, words):
    labels = {b"tfarrow.meaning": b'{"labels":["cat","dog"]}'}
    kind = pa.field("kind", pa.int64(), metadata=labels)
    schema = pa.schema([kind, ("one", pa.struct([kind]))])
    pq.write_table(pa.Table.from_pylist([{"kind": 1, "one": {"kind": 0}}], schema), tmp_path / "t.parquet")
    command(*words, "-o", "out.parquet", "--cluster", cluster.address)
    written = pq.read_schema(tmp_path / "out.parquet")
    assert written.field("kind").metadata == written.field("one").type.field("kind").metadata == labels
