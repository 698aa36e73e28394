"""A daily export over many days: what `--skip-existing` remembers, and that no run leaves rows in a folder twice."""

import gzip
import json
import os
import random
import shutil
import subprocess
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import duckdb
import pyarrow as pa
import pyarrow.fs
import pyarrow.parquet as pq
import pytest
import tfarrow
from standin import NO_METADATA
from workloads import blobs, entry, example, floats, frame, ints

FIXTURE = Path(__file__).parents[1] / "fixtures" / "ledger"
DAILY = ["convert", "in", "-o", "out/", "--skip-existing"]


def records(ids, **more):
    def features(n):
        return [entry("id", ints([n])), entry("k", ints([n % 3])), *(entry(*pair) for pair in more.items())]

    return b"".join(frame(example(features(n))) for n in ids)


def ids_in(folder):
    return sorted(n for file in folder.rglob("*.parquet") for n in pq.ParquetFile(file).read()["id"].to_pylist())


def snapshot(folder):
    return {file: (file.stat().st_ino, file.read_bytes()) for file in folder.rglob("*") if file.is_file()}


class History:
    """Inputs on a disk or in a bucket, and the ids that their export has to have."""

    def __init__(self, files, root, seed):
        self.files = files
        self.root = root
        self.random = random.Random(seed)
        self.next_id = 0
        self.next_name = 0
        self.inputs = {}
        self.expired = []
        # The inputs that a run has converted as they are now. Nobody expires any other.
        self.converted = set()

    def new_ids(self):
        count = self.random.randint(1, 4)
        self.next_id += count
        return list(range(self.next_id - count, self.next_id))

    def new_name(self):
        self.next_name += 1
        return self.random.choice([f"f{self.next_name}.tfrecord", f"{self.next_name}/part-0.tfrecord"])

    def path(self, name):
        path = f"{self.root}/in/{name}"
        if self.files.type_name == "local":
            self.files.create_dir(path.rpartition("/")[0])
        return path

    def write(self, name, ids):
        # Later records have a feature that the first lack.
        content = b"".join(records([n], **({"late": ints([n])} if n > 15 else {})) for n in ids)
        with self.files.open_output_stream(self.path(name)) as out:
            out.write(content)
        self.inputs[name] = ids
        self.converted.discard(name)

    def change(self):
        kind = self.random.choice(["arrive", "arrive", "mend", "grow", "rename", "rotate", "expire"])
        settled = sorted(self.converted)
        if kind == "arrive" or not settled:
            return self.write(self.new_name(), self.new_ids())
        name = self.random.choice(settled)
        if kind in ("mend", "grow"):
            self.write(name, (self.inputs[name] if kind == "grow" else []) + self.new_ids())
        elif kind in ("rename", "rotate"):
            other = self.new_name()
            self.files.move(self.path(name), self.path(other))
            self.inputs[other] = self.inputs.pop(name)
            self.converted.remove(name)
            if kind == "rotate":
                self.write(name, self.new_ids())
        elif len(self.inputs) > 1:
            self.files.delete_file(self.path(name))
            self.expired += self.inputs.pop(name)
            self.converted.remove(name)

    def output(self):
        found = self.files.get_file_info(pa.fs.FileSelector(f"{self.root}/out", recursive=True))
        return {info.path: self.files.open_input_file(info.path).read() for info in found if info.is_file}

    def check(self):
        output = self.output()
        assert all(path.endswith(".parquet") for path in output)
        tables = [pq.read_table(pa.BufferReader(content)) for content in output.values()]
        wanted = sorted(self.expired + [n for ids in self.inputs.values() for n in ids])
        assert sorted(n for table in tables for n in table["id"].to_pylist()) == wanted
        late = [n for table in tables if "late" in table.column_names for n in table["late"].drop_null().to_pylist()]
        assert sorted(late) == [n for n in wanted if n > 15]
        self.converted = set(self.inputs)


PLANS = [[], ["--partition-by", "k"], ["--splits", "a=60,b=40", "--by", "id"]]
OTHER_OPTIONS = [["--where", "id > 2"], ["--compression", "gzip"], ["--format", "csv"], ["--splits", "a=50,b=50"]]
SEEDS = int(os.environ.get("TFARROW_HISTORIES", "6"))


@pytest.mark.parametrize("where, seed", [*(("disk", seed) for seed in range(SEEDS)), ("bucket", 0), ("bucket", 1)])
def test_a_folder_has_the_rows_of_its_history(binary, command, tmp_path, request, where, seed):
    if where == "bucket":
        s3 = request.getfixturevalue("s3")
        history = History(s3.files, f"data/{tmp_path.name}", seed)
        url = f"s3://{history.root}"
        env = s3.env()
    else:
        history = History(pa.fs.LocalFileSystem(), str(tmp_path), seed)
        url = history.root
        env = NO_METADATA
    plan = PLANS[seed % len(PLANS)]
    convert = ["convert", f"{url}/in", "-o", f"{url}/out/", "--skip-existing"]
    # In a bucket, the run after a kill waits for the lock's lease to end.
    kills_left = 10 if where == "disk" else seed

    for day in range(10):
        for _ in range(history.random.randint(1, 4)):
            history.change()
        event = history.random.choice(["kill", "overlap", "other options", "none"]) if day else "none"
        if event == "other options":
            before = history.output()
            other = history.random.choice(OTHER_OPTIONS)
            done = command(*convert, *([] if other[0] in plan else plan), *other, env=env, status=1)
            assert b"other options" in done.stderr and history.output() == before
        elif event == "kill" and kills_left:
            kills_left -= 1
            before = history.files.get_file_info(f"{history.root}/.out.tfarrow.ledger.lock").mtime_ns
            arguments = [binary, *convert, *plan]
            with subprocess.Popen(arguments, env=env | {"HOME": str(tmp_path)}, stderr=subprocess.DEVNULL) as process:
                lock = f"{history.root}/.out.tfarrow.ledger.lock"
                while process.poll() is None and history.files.get_file_info(lock).mtime_ns == before:
                    time.sleep(0.001)
                time.sleep(history.random.uniform(0, 0.06))
                process.kill()
            history.write(history.new_name(), history.new_ids())
        with ThreadPoolExecutor() as pool:
            runs = [pool.submit(command, *convert, *plan, env=env) for _ in range(2 if event == "overlap" else 1)]
        for run in runs:
            run.result()
        history.check()


def test_a_ledger_of_version_1_opens(command, put, tmp_path):
    """The fixture's inputs had other paths and inodes, so they are known by their digests. Never write it anew."""
    shutil.copy(FIXTURE / "version-1.json", tmp_path / ".out.tfarrow.ledger")
    for split in "ab":
        put(f"out/split={split}/monday.csv", b"id,k,name,twice\n")
    put("in/renamed", records(range(4), name=blobs(b"text")))
    options = ["--format", "csv", "--where", "id < 100", "--set", "twice = 2 * id", "--by", "id", "--seed", "7"]
    before = snapshot(tmp_path / "out")
    command(*DAILY, *options, "--splits", "a=0.625,b=0.375")
    assert b"a=62.5,b=37.5" in command(*DAILY, *options, "--splits", "a=50,b=50", status=1).stderr
    (tmp_path / "in/renamed").unlink()
    put("in/tuesday", records([4], name=blobs(b"\xff")))
    assert b'"name" is binary' in command(*DAILY, *options, "--splits", "a=62.5,b=37.5", status=1).stderr
    assert snapshot(tmp_path / "out") == before


@pytest.mark.parametrize("content, words", [(b'{"version": 2}', b"version 2"), (b'{"version": 1, "in', b"damaged")])
def test_an_unreadable_ledger_is_refused_and_a_lost_one_is_made_again(command, put, tmp_path, content, words):
    put("in/a", records(range(3)))
    command(*DAILY)
    before = snapshot(tmp_path / "out")
    put(".out.tfarrow.ledger", content)
    assert words in command(*DAILY, status=1).stderr
    (tmp_path / ".out.tfarrow.ledger").unlink()
    command(*DAILY)
    (tmp_path / "in/a").rename(tmp_path / "in/b")
    command(*DAILY)
    assert snapshot(tmp_path / "out") == before


def test_days_with_one_file_name_are_all_kept(command, put, tmp_path):
    for day in range(3):
        put(f"in/{day}/part-0", records([day]))
        command("convert", f"in/{day}", "-o", "out/", "--skip-existing")
    command(*DAILY)
    assert ids_in(tmp_path / "out") == [0, 1, 2]


def test_a_log_that_has_grown_and_was_rotated_is_not_doubled(command, put, tmp_path):
    put("in/current.tfrecord", records([0]))
    command(*DAILY)
    put("in/current.tfrecord", records([0, 1]))
    (tmp_path / "in/current.tfrecord").rename(tmp_path / "in/monday.tfrecord")
    put("in/current.tfrecord", records([2]))
    command(*DAILY)
    assert ids_in(tmp_path / "out") == [0, 1, 2]


def test_a_large_input_that_is_mended_in_its_middle_is_converted_again(command, put, tmp_path):
    def content(middle):
        return records([1, middle, 3], pad=blobs(b"x" * 300_000))

    put("in/a", content(2))
    command(*DAILY)
    found = (tmp_path / "in/a").stat()
    put("in/a", content(9))
    os.utime(tmp_path / "in/a", ns=(found.st_atime_ns, found.st_mtime_ns))
    command(*DAILY)
    assert ids_in(tmp_path / "out") == [1, 3, 9]


@pytest.mark.parametrize("is_emptied", [False, True])
def test_a_name_that_was_seen_gone_is_a_new_input(command, put, tmp_path, is_emptied):
    put("in/a", records(range(4)))
    command(*DAILY)
    (tmp_path / "in/a").unlink()
    if is_emptied:
        command(*DAILY, status=1)
    put("in/c", records([4]))
    if not is_emptied:
        command(*DAILY)
    put("in/a", records([5, 6]))
    command(*DAILY)
    put("in/a", records([5, 6, 7]))
    command(*DAILY)
    assert ids_in(tmp_path / "out") == list(range(8))


def test_an_object_that_was_seen_gone_is_a_new_input(command, store, tmp_path):
    convert = ["convert", "s3://b/in", *DAILY[2:]]
    store.objects |= {"in/old/a.tfrecord": records([0]), "in/c.tfrecord": records([1])}
    command(*convert, env=store.env())
    del store.objects["in/old/a.tfrecord"]
    command(*convert, env=store.env())
    store.objects["in/old/a.tfrecord"] = records([2, 3])
    command(*convert, env=store.env())
    assert ids_in(tmp_path / "out") == [0, 1, 2, 3]


def test_an_input_that_was_left_out_or_came_back_is_not_new(command, put, tmp_path):
    put("in/a", records([0]))
    put("in/b", records([1]))
    command(*DAILY)
    command("convert", "in/b", *DAILY[2:])
    put("in/a", records([2]))
    command(*DAILY)
    (tmp_path / "in/a").unlink()
    command(*DAILY)
    put("in/a", records([2, 3]))
    command(*DAILY)
    assert ids_in(tmp_path / "out") == [1, 2, 3]


@pytest.mark.parametrize("may_reuse_inode", [False, True])
def test_output_is_not_removed_for_a_file_with_the_same_ends(command, put, tmp_path, may_reuse_inode):
    put("in/a", records([1, 2, 3], pad=blobs(b"x" * 300_000)))
    command(*DAILY)
    if may_reuse_inode:
        (tmp_path / "in/a").unlink()
    put("in/b", records([1, 9, 3], pad=blobs(b"x" * 300_000)))
    (tmp_path / "in/a").unlink(missing_ok=True)
    assert b"same rows" in command(*DAILY, status=1).stderr
    (tmp_path / "out/a.parquet").rename(tmp_path / "out/kept.parquet")
    command(*DAILY)
    (tmp_path / "in/b").rename(tmp_path / "in/c")
    command(*DAILY)
    assert ids_in(tmp_path / "out") == [1, 1, 2, 3, 3, 9]


@pytest.mark.parametrize("pad", [1, 300_000])
@pytest.mark.parametrize("name, keeps_time", [("a.tfrecord.gz", False), ("a.tfrecord.gz", True), ("1.gz", True)])
def test_an_input_that_was_compressed_is_not_doubled(command, put, tmp_path, pad, name, keeps_time):
    content = records(range(4), pad=blobs(b"x" * pad))
    put("in/a.tfrecord", content)
    command(*DAILY)
    put(f"in/{name}", gzip.compress(content))
    if keeps_time:
        shutil.copystat(tmp_path / "in/a.tfrecord", tmp_path / "in" / name)
    (tmp_path / "in/a.tfrecord").unlink()
    command(*DAILY)
    assert ids_in(tmp_path / "out") == [0, 1, 2, 3]


def test_another_compression_that_cannot_be_compared_is_refused(command, put, tmp_path):
    put("in/a.tfrecord.gz", gzip.compress(records([0])))
    command(*DAILY)
    put("in/a.tfrecord", records([0]))
    (tmp_path / "in/a.tfrecord.gz").unlink()
    assert b"same rows" in command(*DAILY, status=1).stderr
    (tmp_path / "out/a.parquet").unlink()
    command(*DAILY)
    assert ids_in(tmp_path / "out") == [0]


@pytest.mark.parametrize("flag", ["--skip-existing", "--overwrite"])
def test_the_whole_input_is_not_written_beside_a_part(command, put, tmp_path, flag):
    put("in/d1/p.tfrecord", records([0]))
    command("convert", "in/d1", "-o", "out/")
    put("in/d2/p.tfrecord", records([1]))
    assert b"twice" in command("convert", "in", "-o", "out/", flag, status=1).stderr
    assert ids_in(tmp_path / "out") == [0]


def test_output_with_no_ledger_is_not_taken_for_that_of_another_input(command, put, tmp_path):
    put("d1/p.tfrecord", records([0, 1]))
    put("d2/p.tfrecord", records([2, 3]))
    command("convert", "d1", "-o", "out/")
    assert b"other rows" in command("convert", "d2", *DAILY[2:], status=1).stderr
    for day in ("d1", "d2"):
        command("convert", day, *DAILY[2:])
    assert ids_in(tmp_path / "out") == [0, 1, 2, 3]


def test_other_rules_for_skipping_are_another_plan(command, put, tmp_path):
    def allow(most):
        columns = [{"name": "id", "type": "int64", "rules": {"max": most}}]
        put("s.json", json.dumps({"version": 2, "columns": columns}).encode())

    put("in/a", records(range(4)))
    allow(1)
    for _ in range(2):
        command(*DAILY, "--schema", "s.json", "--on-mismatch", "skip")
    assert b"on_mismatch" in command(*DAILY, "--schema", "s.json", status=1).stderr
    allow(9)
    assert b"schema file" in command(*DAILY, "--schema", "s.json", "--on-mismatch", "skip", status=1).stderr
    assert ids_in(tmp_path / "out") == [0, 1]


def test_damage_that_was_skipped_stops_a_run_that_skips_none(command, put, tmp_path):
    put("in/a", records([0]))
    command(*DAILY)
    put("in/b", records([1, 2])[:-3])
    command(*DAILY, "--on-corrupt", "skip")
    for _ in range(2):
        assert b"in/b" in command(*DAILY, status=1).stderr
    assert ids_in(tmp_path / "out") == [0, 1]
    put("in/b", records([1, 2]))
    command(*DAILY)
    assert ids_in(tmp_path / "out") == [0, 1, 2]


@pytest.mark.parametrize("options", [*PLANS, ["--where", "id >= 0"]])
def test_inputs_with_no_columns_get_no_files(command, put, tmp_path, options):
    for ids in ([], [0, 1], [], [2]):
        put("in/a.tfrecord", records(ids))
        command(*DAILY, *options)
        assert ids_in(tmp_path / "out") == ids
        assert bool(snapshot(tmp_path / "out")) == bool(ids)


def test_an_input_that_moves_to_another_partition_takes_its_rows_along(command, put, tmp_path):
    put("in/day=1/a.tfrecord", records([1]))
    command(*DAILY)
    (tmp_path / "in/day=1").rename(tmp_path / "in/day=2")
    command(*DAILY)
    assert [str(path.relative_to(tmp_path)) for path in snapshot(tmp_path / "out")] == ["out/day=2/a.parquet"]


def test_a_series_that_was_cut_anew_is_refused(command, put, tmp_path):
    put("in/t-00000-of-00001", records([0, 1]))
    command(*DAILY)
    (tmp_path / "in/t-00000-of-00001").unlink()
    for n in range(2):
        put(f"in/t-0000{n}-of-00002", records([n]))
    assert b"number of shards" in command(*DAILY, status=1).stderr
    assert ids_in(tmp_path / "out") == [0, 1]


def test_output_that_was_removed_or_overwritten_is_written_again(command, put, tmp_path):
    put("in/a", records(range(3)))
    command(*DAILY, "--where", "id > 0")
    shutil.rmtree(tmp_path / "out")
    command(*DAILY)
    command("convert", "in", "-o", "out/", "--where", "id = 1", "--overwrite")
    assert ids_in(tmp_path / "out") == [1]
    command(*DAILY)
    assert ids_in(tmp_path / "out") == [0, 1, 2]
    (tmp_path / "in/a").rename(tmp_path / "in/b")
    assert b"--skip-existing" in command("convert", "in", "-o", "out/", "--overwrite", status=1).stderr


def test_a_commit_that_was_cut_short_is_mended_from_its_input_or_refused(command, put, tmp_path):
    put("in/a", records(range(3)))
    put("in/b", records([3]))
    command(*DAILY, "--partition-by", "k")
    put("out/k=1/_TFARROW_UNFINISHED", b"a.parquet\n")
    assert b"killed" in command("convert", "in/b", *DAILY[2:], "--partition-by", "k", status=1).stderr
    command(*DAILY, "--partition-by", "k")
    assert sorted(tfarrow.read(tmp_path / "out")["id"].to_pylist()) == [0, 1, 2, 3]


def test_nothing_new_opens_no_input(command, store, tmp_path):
    store.objects |= {f"in/{n}.tfrecord": records([n]) for n in range(5)}
    convert = ["convert", "s3://b/in", *DAILY[2:]]
    command(*convert, env=store.env())
    assert any(request.key.endswith(".tfrecord") for request in store.requests)
    store.requests.clear()
    assert b"skipped 5 inputs" in command(*convert, env=store.env()).stderr
    assert not any(request.key.endswith(".tfrecord") for request in store.requests)
    assert ids_in(tmp_path / "out") == list(range(5))


@pytest.mark.parametrize("output", ["parquet", "arrow", "csv", "jsonl", "tfrecord"])
def test_a_schema_gains_columns_and_wider_integers(command, tmp_path, output):
    (tmp_path / "in").mkdir()
    days = [{"id": pa.array([1], pa.int8())}, {"id": [2**40], "coupon": ["spring"]}, {"id": pa.array([3], pa.int16())}]
    for day, columns in enumerate(days):
        pq.write_table(pa.table(columns), tmp_path / f"in/{day}.parquet")
        said = command("convert", f"in/{day}.parquet", *DAILY[2:], "--format", output).stderr
        assert (b"union_by_name" in said) == (day == 1 and output != "tfrecord")
    wanted = [(1, None), (2**40, "spring"), (3, None)]
    assert [(row["id"], row["coupon"]) for row in tfarrow.read(tmp_path / "out").to_pylist()] == wanted
    if output == "parquet":
        assert duckdb.read_parquet(f"{tmp_path}/out/*", union_by_name=True).fetchall() == wanted


@pytest.mark.parametrize("output", ["parquet", "arrow", "csv", "jsonl"])
@pytest.mark.parametrize("later", [blobs(b"caf\xe9"), blobs(b"a", b"b"), floats([0.5])], ids=["bytes", "list", "float"])
def test_a_change_of_meaning_is_refused_before_anything_is_written(command, put, tmp_path, output, later):
    put("in/a.tfrecord", records([0], t=blobs(b"abcd")))
    command(*DAILY, "--format", output)
    before = snapshot(tmp_path / "out")
    (tmp_path / "in/a.tfrecord").unlink()
    put("in/b.tfrecord", records([1]))
    put("in/c.tfrecord", records([2], t=later))
    assert b'"t"' in command(*DAILY, "--format", output, status=1).stderr
    assert snapshot(tmp_path / "out") == before


def test_a_written_schema_is_replaced_only_by_its_own_export(command, put, tmp_path):
    put("in/a", records([0]))
    put("mine.json", b"{}")
    command(*DAILY, "--format", "tfrecord", "--write-schema", "mine.json", status=1)
    command(*DAILY, "--format", "tfrecord", "--write-schema", "s.json")
    put("in/b", records([1], late=ints([1])))
    command(*DAILY, "--format", "tfrecord", "--write-schema", "s.json")
    assert "late" in [column["name"] for column in json.loads((tmp_path / "s.json").read_text())["columns"]]


LAYOUTS = {
    "by input": ["-o", "out/"],
    "shuffled": ["-o", "out/", "--shuffle"],
    "by k": ["-o", "out/", "--partition-by", "k"],
    "by id": ["-o", "out/", "--partition-by", "id"],
    "by k, daily": ["-o", "out/", "--partition-by", "k", "--skip-existing"],
    "hub": ["-o", "out/", "--format", "huggingface"],
    "splits": ["-o", "out/", "--splits", "a=50,b=50"],
    "other splits": ["-o", "out/", "--splits", "a=50,c=50"],
}


@pytest.mark.parametrize("name", ["a.tfrecord", "2025/a.tfrecord"])
@pytest.mark.parametrize("first", LAYOUTS)
def test_earlier_output_in_another_layout_is_refused(command, put, tmp_path, first, name):
    put(f"in/{name}", records(range(6)))
    command("convert", "in", *LAYOUTS[first])
    before = snapshot(tmp_path / "out")
    for second in LAYOUTS.keys() - {first}:
        command("convert", "in", *LAYOUTS[second], "--overwrite", status=1)
        assert snapshot(tmp_path / "out") == before, second


def test_a_part_of_the_input_is_not_written_beside_the_whole(command, put):
    put("in/2025/a", records(range(3)))
    command("convert", "in", "-o", "out/")
    assert b"twice" in command("convert", "in/2025", "-o", "out/", status=1).stderr


def test_partitions_that_have_the_names_of_their_inputs_can_be_replaced(command, put, tmp_path):
    for day in range(2):
        put(f"in/day={day}/part-00000", records([day]))
    for more in ([], ["--overwrite"], ["--overwrite", "--where", "day = 1"]):
        command("convert", "in", "--partition-by", "day", "-o", "out/", *more)
    assert ids_in(tmp_path / "out") == [0, 1]


@pytest.mark.parametrize("name", ["t-00000-of-00001.tfrecord", "t-00000-of-00001", "a"])
@pytest.mark.parametrize("more", [[], ["--compression", "gzip"], ["--skip-existing"]])
def test_records_are_not_copied_beside_themselves(command, put, tmp_path, name, more):
    put(f"d/{name}", records(range(3)))
    command("convert", "d", "-o", "d/", "--format", "tfrecord", "--overwrite", *more, status=1)
    assert os.listdir(tmp_path / "d") == [name]


@pytest.mark.parametrize("flag", ["--overwrite", "--skip-existing"])
def test_output_inside_the_input_is_not_read(command, put, tmp_path, flag):
    put("in/a.csv", b"id\n1\n")
    for inputs in (["in"], ["in"], ["in/a.csv", "in/clean"]):
        command("convert", *inputs, "-o", "in/clean/", flag)
        assert ids_in(tmp_path / "in") == [1]


def test_no_folder_has_an_empty_value(command, put, tmp_path):
    put("in/a", records([0], city=blobs(b"")))
    assert b"nullif" in command("convert", "in", "--partition-by", "city", "-o", "out/", status=1).stderr
    command("convert", "in", "--set", "city = nullif(city, '')", "--partition-by", "city", "-o", "out/")
    assert os.listdir(tmp_path / "out") == ["city=__HIVE_DEFAULT_PARTITION__"]


@pytest.mark.parametrize("name", ["n.orc", "n.avro", "n.h5", "n.avro.gz", "n@2.orc"])
def test_write_refuses_the_extension_of_a_format_that_it_does_not_have(tmp_path, name):
    with pytest.raises(ValueError, match="which format"):
        tfarrow.write(pa.table({"id": [1]}), tmp_path / name)
    assert os.listdir(tmp_path) == []


@pytest.mark.parametrize("first_is_begun", [False, True])
def test_a_log_is_converted_again_when_an_earlier_file_of_its_run_names_its_plugin(command, tmp_path, first_is_begun):
    def member(number, content):
        return bytes([number << 3 | 2, len(content)]) + content

    def point(metadata=b""):
        float_tensor = b"\x08\x01" + member(5, bytes(4))
        return frame(member(5, member(1, member(1, b"loss") + member(8, float_tensor) + metadata)))

    def kinds():
        done = command(*DAILY, "--columns", "run,tag,kind")
        rows = pq.read_table(tmp_path / "out").to_pylist()
        return sorted((row["run"], row["kind"]) for row in rows if row["tag"]), done.stderr

    version = frame(member(3, b"brain.Event:2"))
    for run in "ab":
        (tmp_path / "in" / run).mkdir(parents=True)
        (tmp_path / "in" / run / "events.out.tfevents.10").write_bytes(version + point())
    first = tmp_path / "in/a/events.out.tfevents.9"
    if first_is_begun:
        first.write_bytes(version)
    assert kinds()[0] == [("a", "tensor"), ("b", "tensor")]
    first.write_bytes(version + point(member(9, member(1, member(1, b"scalars")))))
    found, notes = kinds()
    assert found == [("a", "scalar"), ("a", "scalar"), ("b", "tensor")]
    assert b"skipped 1 input " in notes
    assert b"skipped 3 inputs" in kinds()[1]
