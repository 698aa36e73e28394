"""Filling, listing and clearing the column cache."""

import contextlib
import gzip
import io
import json
import os
import pathlib
import pty
import shutil
import stat
import struct
import subprocess
import threading
import time

import pyarrow.parquet as pq
import pytest
import tfarrow
from rows import ROWS, encode
from standin import NO_METADATA
from workloads import blobs, entry, example, floats, frame, ints

FIXTURE = pathlib.Path(__file__).parents[1] / "fixtures/cache"
SUMS = "SELECT count(*), sum(id), sum(label) FROM '{}'"


def shard(ids, extra=lambda n: []):
    """Records with two small features and a large one."""

    def record(n):
        return [entry("id", ints([n])), entry("label", ints([n % 3])), entry("image", blobs(b"\xff" * 2000)), *extra(n)]

    return b"".join(frame(example(record(n))) for n in ids)


@pytest.fixture
def folder(tmp_path):
    """Where `command` has its entries, given that its home is the test's folder."""
    return tmp_path / ".cache/tfarrow/columns"


@pytest.fixture
def cache(command):
    def run(*arguments, **options):
        return json.loads(command("cache", "--json", *arguments, **options).stdout)

    return run


@pytest.fixture
def answer(command):
    def run(query, *arguments, **options):
        return command("sql", "--format", "csv", query, *arguments, **options).stdout.decode().splitlines()[1:]

    return run


def stored_values(path, name):
    """The values of a column in an entry, as pyarrow reads its Parquet files, of groups that are in order."""
    parts = path.read_bytes().split(b"PAR1")[1::2]
    tables = [pq.read_table(io.BytesIO(b"PAR1" + part + b"PAR1")) for part in parts]
    return [value for table in tables if table.column_names == [name] for value in table[0].to_pylist()]


def test_small_columns_are_kept_privately_and_nothing_is_beside_the_data(put, cache, answer, folder, tmp_path):
    put("d/a", shard(range(700)))
    put("d/b.gz", gzip.compress(shard(range(700, 720))))
    put("d/empty.gz", gzip.compress(b""))
    answer(SUMS.format("d"))
    assert not folder.exists()
    report = cache("d")
    assert [report[key] for key in ("files", "files_read", "records", "columns")] == [3, 3, 720, ["id", "label"]]
    assert sorted(os.listdir(tmp_path / "d")) == ["a", "b.gz", "empty.gz"]
    assert stat.S_IMODE(folder.stat().st_mode) == 0o700
    assert [stat.S_IMODE(path.stat().st_mode) for path in folder.iterdir()] == [0o600] * 3
    assert report["bytes"] == sum(path.stat().st_size for path in folder.iterdir()) < 20_000
    assert sorted(stored_values(path, "id") for path in folder.iterdir()) == [[], [*range(700)], [*range(700, 720)]]


def test_values_of_every_kind_are_kept_in_order_by_many_threads(put, cache, folder):
    put("all", b"".join(map(encode, ROWS)))
    names = ["blob", "id", "steps", "text"]
    assert cache("all", "--threads", 4, "--columns", ",".join(names))["columns"] == names
    [path] = folder.iterdir()
    for name in ("blob", "id", "text"):
        assert stored_values(path, name) == [row[name] for row in ROWS]


@pytest.mark.parametrize("threads", [1, 3])
def test_integers_of_every_length_are_observed_for_what_they_are(put, cache, command, threads):
    values = {"one": [300], "two": [1, 300], "long": [1 << 48], "exact": [1 << 60], "inexact": [(1 << 53) + 1]}
    whole = frame(example([entry(name, ints(own)) for name, own in values.items()]))
    put("a", whole * 3 + frame(example([entry(name, floats([0.5])) for name in ("exact", "inexact")])))
    cache("a", "--threads", threads)
    types = {
        column["name"]: column["type"] for column in json.loads(command("schema", "a", "--json").stdout)["columns"]
    }
    assert types.pop("inexact").startswith("struct")
    assert types == {"one": "int64", "two": "list<int64>", "long": "int64", "exact": "float64"}


def test_text_is_told_from_bytes_wherever_a_character_starts(put, cache, command):
    values = {f"text{n}": b"a" * n + "\U0001f600".encode() for n in range(12, 18)}
    values |= {f"binary{n}": b"a" * n + b"\xf0\x9f" for n in range(12, 18)}
    put("a", frame(example([entry(name, blobs(value)) for name, value in values.items()])))
    cache("a")
    columns = json.loads(command("schema", "a", "--json").stdout)["columns"]
    assert [column["type"] for column in columns] == ["binary"] * 6 + ["string"] * 6


def test_only_new_files_and_new_columns_are_read(put, cache):
    put("d/a", shard(range(10)))
    assert cache("d", "--columns", "la*")["columns"] == ["label"]
    assert cache("d", "--columns", "label")["files_read"] == 0
    more = cache("d", "--columns", "image")
    assert (more["files_read"], more["columns"]) == (1, ["image", "label"])
    assert cache("d")["columns"] == ["id", "image", "label"]
    # That the first file lacks the new feature is known without reading it.
    put("d/b", shard(range(10, 20), lambda n: [entry("new", ints([n]))]))
    assert (cache("d")["files_read"], cache("d")["files_read"]) == (1, 0)


def test_columns_get_the_types_of_the_whole_data_set_whatever_the_sample_has_shown(put, cache, answer, command):
    # The sample has only the start of each file.
    late = {9999: [entry("score", floats([0.5, 1.5])), entry("late", ints([7]))]}
    put("d/a", shard(range(5000), lambda n: [entry("score", floats([1]))]))
    put("d/b", shard(range(5000, 10_000), lambda n: late.get(n, [entry("score", floats([2]))])))
    assert b"late" not in command("schema", "d").stdout
    assert cache("d")["columns"] == ["id", "label", "late", "score"]
    assert cache("d")["files_read"] == 0
    assert answer("SELECT sum(late), sum(cardinality(score)), sum(score[1]) FROM 'd'") == ["7,10001,14998.5"]


def test_a_changed_file_loses_its_entries_and_another_decoding_has_its_own(put, cache, answer, tmp_path):
    put("d/a", shard(range(3)))
    cache("d")
    assert cache("d", "--type", "id=uint8")["files_read"] == 1
    before = (tmp_path / "d/a").stat()
    put("d/a", shard(range(3, 6)))
    os.utime(tmp_path / "d/a", ns=(before.st_atime_ns, before.st_mtime_ns))
    assert [listed["is_outdated"] for listed in cache("--list")] == [True, True]
    assert answer(SUMS.format("d")) == ["3,12,3"]
    assert cache("d")["files_read"] == 1
    [listed] = cache("--list")
    assert (listed["file"], listed["records"], listed["is_outdated"]) == (str(tmp_path.resolve() / "d/a"), 3, False)


def test_a_file_that_grows_during_its_pass_gets_no_entry(put, command, store, tmp_path):
    put("a", shard(range(3)))

    def grow(request):
        # The entry is begun after the file was found, and before its end is read.
        if "uploads" in request.query:
            with (tmp_path / "a").open("ab") as file:
                file.write(shard([3]))

    store.interfere = grow
    done = command("cache", "a", env=store.env(TFARROW_CACHE="s3://bucket/cache"))
    assert b"a is not cached: it has changed" in done.stderr
    assert (store.objects, store.parts) == ({}, {})


@pytest.mark.parametrize("tail", [frame(b"12345678")[:-1] + b"?", frame(b"\x0a\x05"), b"\x01"])
def test_a_damaged_file_gets_no_entry_and_the_others_do(put, cache, command, tail):
    put("d/bad", shard(range(5)) + tail)
    put("d/good", shard(range(5)))
    assert b"d/bad" in command("cache", "d", status=1).stderr
    assert b"warning: not cached: d/bad" in command("cache", "d", "--on-corrupt", "skip").stderr
    assert [pathlib.Path(listed["file"]).name for listed in cache("--list")] == ["good"]


def test_damage_anywhere_in_an_entry_changes_no_answer_and_is_mended(put, cache, answer, folder):
    put("a", shard(range(50)))
    cache("a")
    [path] = folder.iterdir()
    whole = path.read_bytes()
    for place in [*range(8, len(whole), len(whole) // 8), len(whole) - 12, len(whole) - 24]:
        path.write_bytes(whole[:place] + bytes([whole[place] ^ 4]) + whole[place + 1 :])
        assert answer(SUMS.format("a")) == ["50,1225,49"]
        assert cache("a")["files_read"] == 1
        assert path.read_bytes() == whole


def test_a_killed_run_is_gone_on_from_and_its_draft_is_swept(binary, command, cache, store, folder, tmp_path):
    store.objects = {f"d/{n}": shard(range(10)) for n in range(2)}
    env = NO_METADATA | store.env(HOME=str(tmp_path))
    may_go = threading.Event()

    def downloads():
        return sum((seen.method, seen.key) == ("GET", "d/1") for seen in store.requests)

    command("schema", "s3://bucket/d/", env=env)
    for_sample = downloads()
    store.requests.clear()

    def hold_back(request):
        # The pass waits for this download with its draft open.
        if request.key == "d/1" and downloads() > for_sample:
            may_go.wait(20)

    store.interfere = hold_back
    with subprocess.Popen([binary, "cache", "s3://bucket/d/", "--threads", "1"], env=env) as run:
        try:
            while not (any(folder.glob("*.tfcache")) and any(folder.glob(".*.partial"))):
                assert run.poll() is None
                time.sleep(0.01)
            # The draft of a run that lives is left alone.
            cache("--clear", "absent", env=env)
            assert len(os.listdir(folder)) == 2
        finally:
            run.kill()
            may_go.set()
    assert cache("s3://bucket/d/", env=env)["files_read"] == 1
    assert [path.suffix for path in folder.iterdir()] == [".tfcache"] * 2


def test_two_runs_at_once_both_succeed(put, binary, cache, tmp_path):
    for number in range(30):
        put(f"d/{number}", shard(range(50)))
    runs = [subprocess.Popen([binary, "cache", "d"], cwd=tmp_path, env={"HOME": str(tmp_path)}) for _ in range(2)]
    assert [run.wait() for run in runs] == [0, 0]
    assert (cache("d")["files_read"], len(cache("--list"))) == (0, 30)


def test_clearing_removes_only_entries(put, cache, tmp_path):
    env = {"TFARROW_CACHE": str(tmp_path / "mine")}
    others = ["mine/notes", "mine/columns/notes.tfcache", "mine/columns/1-2-3.tfcache", "mine/columns/.x.partial"]
    for name in ["d/a", "d/b", "d2/a", "gone/a", *others]:
        put(name, shard(range(3)))
    cache("d", "d2", "gone", env=env)
    shutil.rmtree(tmp_path / "gone")
    removed = [cache("--clear", *inputs, env=env)["removed"] for inputs in (["gone"], ["d/a*"], ["d"], [], [])]
    assert removed == [1, 1, 1, 1, 0]
    left = [str(path.relative_to(tmp_path)) for path in (tmp_path / "mine").rglob("*") if path.is_file()]
    assert sorted(left) == sorted(others)


@pytest.mark.parametrize(("mode", "of_entry"), [(0o755, 0o600), (0o1777, 0o600), (0o2770, 0o660)])
def test_only_a_groups_folder_is_shared(put, cache, tmp_path, mode, of_entry):
    put("a", shard(range(3)))
    (tmp_path / "shared").mkdir()
    (tmp_path / "shared").chmod(mode)
    cache("a", env={"TFARROW_CACHE": "shared"})
    assert [stat.S_IMODE(path.stat().st_mode) for path in (tmp_path / "shared/columns").iterdir()] == [of_entry]


def test_a_cache_that_exists_is_opened_to_the_group_of_its_folder_and_no_other(put, cache, folder):
    groups = [os.getegid() + 1] if os.geteuid() == 0 else sorted(set(os.getgroups()) - {os.getegid()})
    if not groups:
        pytest.skip("this user is in only one group")

    def access():
        return [(path.stat().st_gid, stat.S_IMODE(path.stat().st_mode)) for path in (folder, *folder.iterdir())]

    put("d/a", shard(range(3)))
    cache("d")
    os.chown(folder.parent, -1, groups[0])
    folder.parent.chmod(0o2770)
    assert cache("d")["files_read"] == 0
    assert access() == [(groups[0], 0o2770), (groups[0], 0o660)]
    put("d/b", shard(range(3)))
    cache("d")
    assert access() == [(groups[0], 0o2770), (groups[0], 0o660), (groups[0], 0o660)]


def test_a_listing_is_of_its_inputs_and_tells_ways_of_decoding_apart(put, cache, command):
    put("d/a", shard(range(3)))
    put("e/a", shard(range(3), lambda n: [entry("extra", ints([n]))]))
    cache("d", "e")
    cache("d", "--lists", "--type", "id=uint8")
    listed = [(own["decoding"], own["columns"]) for own in cache("--list", "d")]
    assert listed == [("", ["id", "label"]), ("--type id=uint8 --lists", ["id", "label"])]
    assert cache("--list", "absent") == []
    printed = command("cache", "--list").stdout
    assert b"d/a [--type id=uint8 --lists]: 3 records" in printed and b"3 entries for 2 files" in printed


def test_the_hint_at_a_misfit_names_a_check_that_finds_it(put, command):
    put("a", shard([1, 200]))
    assert b"`tfarrow check --type id=int8`" in command("cache", "a", "--type", "id=int8", status=1).stderr


def test_a_bucket_holds_the_cache_and_no_secret(cache, store):
    store.objects["a"] = shard(range(10))
    env = store.env(TFARROW_CACHE="s3://bucket/cache")
    url = f"{store.url}/bucket/a?X-Amz-Signature=hush-hush"
    assert (cache(url, env=env)["files_read"], cache(url, env=env)["files_read"]) == (1, 0)
    [name] = set(store.objects) - {"a"}
    assert not any(secret in store.objects[name] for secret in (b"hush", b"some-secret", b"some-id"))
    assert [listed["file"] for listed in cache("--list", env=env)] == [f"{store.url}/bucket/a"]
    assert cache("--clear", env=env) == {"removed": 1}
    assert list(store.objects) == ["a"]


def test_what_cannot_be_cached_is_refused(put, command, binary, folder, tmp_path):
    put("a", shard(range(3)))
    command("convert", "a", "-o", "a.parquet")
    assert b"only files of records are cached" in command("cache", "a.parquet", status=2).stderr
    put("logs/events.out.tfevents.1.host", frame(b"\x09" + struct.pack("<d", 1) + b"\x1a\x0dbrain.Event:2"))
    assert b"TensorBoard's logs are not cached" in command("cache", "logs", status=2).stderr
    assert b"label" in command("cache", "a", "--columns", "lable", status=1).stderr
    env = {"HOME": str(tmp_path)}
    piped = subprocess.run([binary, "cache", "-"], input=shard(range(3)), env=env, capture_output=True)
    assert piped.returncode == 2 and b"a pipe cannot be cached" in piped.stderr
    assert not folder.exists()


def test_an_entry_of_version_1_opens_and_one_of_another_is_passed_over(cache, answer, store, folder):
    """If this fails, the format or what inference observes has changed: raise `VERSION`, and make a new fixture."""
    store.objects["fixture"] = shard(range(20), lambda n: [entry("tags", blobs(*[b"x"] * (n % 3)))])
    shutil.copytree(FIXTURE, folder)
    query = "SELECT count(*), sum(id), sum(cardinality(tags)) FROM 's3://bucket/fixture'"
    assert answer(query, env=store.env()) == ["20,190,19"]
    assert cache("s3://bucket/fixture", env=store.env())["files_read"] == 0
    assert not [request for request in store.requests if (request.method, request.key) == ("GET", "fixture")]
    [path] = folder.iterdir()
    path.write_bytes(path.read_bytes()[:-12] + struct.pack("<I", 2) + b"tfcache\n")
    assert [listed["file"] for listed in cache("--list")] == [None]
    assert answer(query, env=store.env()) == ["20,190,19"]


def test_a_terminal_gets_one_hint_after_long_queries_that_the_cache_would_serve(binary, store, tmp_path):
    store.objects = {key: shard(range(10)) for key in "abc"}
    slow = set(store.objects)

    def delay_once(request):
        if request.key in slow:
            slow.remove(request.key)
            time.sleep(3)

    store.interfere = delay_once

    def start(query):
        ours, theirs = pty.openpty()
        env = NO_METADATA | store.env(HOME=str(tmp_path))
        run = subprocess.Popen([binary, "sql", query], env=env, stdout=subprocess.DEVNULL, stderr=theirs)
        os.close(theirs)
        return run, ours

    def hints(run, ours):
        shown = b""
        with contextlib.suppress(OSError):
            while chunk := os.read(ours, 4096):
                shown += chunk
        os.close(ours)
        assert run.wait() == 0
        return shown.count(b"tfarrow cache")

    small = ";".join(SUMS.format(f"s3://bucket/{key}") for key in "ab")
    runs = [start(small), start("SELECT max(image) FROM 's3://bucket/c'")]
    assert [hints(*run) for run in runs] == [1, 0]


def test_python_fills_lists_and_clears(put, tmp_path, monkeypatch):
    monkeypatch.setenv("TFARROW_CACHE", str(tmp_path / "cache"))
    put("d/a", shard(range(5)))
    put("e/a", shard(range(7)))
    data = tfarrow.open(tmp_path / "d").where("label = 1").select("id")
    assert data.cache() is data
    assert "cache" in data.explain().replace(str(tmp_path), "")
    assert data.to_arrow().to_pydict() == {"id": [1, 4]}
    assert tfarrow.cache(tmp_path / "e", columns="id")["records"] == 7
    assert [listed["columns"] for listed in tfarrow.list_cache()] == [["id", "label"], ["id"]]
    assert [listed["records"] for listed in tfarrow.list_cache(tmp_path / "e")] == [7]
    assert (tfarrow.clear_cache(tmp_path / "d"), tfarrow.clear_cache()) == (1, 1)
    assert data.to_arrow().to_pydict() == {"id": [1, 4]}
