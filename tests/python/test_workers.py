"""The Python package in data loaders, beside other threads, and under Ctrl-C."""

import gzip
import multiprocessing
import os
import pickle
import signal
import subprocess
import sys
import threading

import pyarrow as pa
import pyarrow.parquet as pq
import pytest
import tfarrow
from rows import write_examples
from workloads import entry, example, frame, ints


def numbered(ids):
    return [[entry("id", ints([n]))] for n in ids]


def ids(lazy):
    return [n for batch in lazy for n in batch["id"].to_pylist()]


@pytest.fixture
def uneven(tmp_path):
    for name, (start, end) in {"a": (0, 700), "b": (700, 700), "c": (700, 703), "d": (703, 1000)}.items():
        write_examples(tmp_path / name, numbered(range(start, end)))
    (tmp_path / "d").write_bytes(gzip.compress((tmp_path / "d").read_bytes()))
    return tmp_path


@pytest.mark.parametrize("count", [1, 2, 3, 7, 64])
def test_shards_have_every_record_once(uneven, count):
    for lazy, expected in [
        (tfarrow.open(uneven), range(1000)),
        (tfarrow.open(uneven / "d"), range(703, 1000)),
        (tfarrow.open(uneven, where="id % 3 = 0"), range(0, 1000, 3)),
    ]:
        parts = [ids(lazy.shard(index, count)) for index in range(count)]
        assert sorted(sum(parts, [])) == list(expected) and all(part == sorted(part) for part in parts)


def test_one_file_is_shared_evenly_in_any_format(uneven):
    pq.write_table(pa.table({"id": range(700)}), uneven / "a.parquet", row_group_size=99)
    for name in ("a", "a.parquet"):
        parts = [ids(tfarrow.open(uneven / name).shard(index, 4)) for index in range(4)]
        assert list(map(len, parts)) == [175] * 4 and sorted(sum(parts, [])) == list(range(700))


def test_a_shard_is_a_data_set(uneven):
    part = tfarrow.open(uneven).shard(1, 3)
    assert sorted(ids(part.shard(0, 2)) + ids(part.shard(1, 2))) == ids(part) == part.to_arrow()["id"].to_pylist()
    total = tfarrow.sql("SELECT count(*) AS n, sum(id) AS s FROM part", tables={"part": part})
    assert total.to_arrow().to_pylist() == [{"n": len(ids(part)), "s": sum(ids(part))}]


def work(lazy, query, index, results):
    results.put((ids(lazy.shard(index, 3)), ids(query)))


@pytest.mark.parametrize("method", ["fork", "spawn"])
def test_workers_read_what_their_parent_opened_and_used(uneven, method):
    lazy = tfarrow.open(uneven)
    query = tfarrow.sql("SELECT max(id) AS id FROM t", tables={"t": lazy})
    assert ids(query) == [999] and len(ids(lazy)) == 1000
    context = multiprocessing.get_context(method)
    results = context.Queue()
    workers = [context.Process(target=work, args=(lazy, query, index, results), daemon=True) for index in range(3)]
    for worker in workers:
        worker.start()
    parts, maxima = zip(*(results.get(timeout=120) for _ in workers), strict=True)
    assert sorted(sum(parts, [])) == list(range(1000)) and maxima == ([999],) * 3


def test_a_worker_that_finds_other_files_says_so(uneven):
    sent = pickle.dumps(tfarrow.open(uneven))
    write_examples(uneven / "e", numbered([1]))
    with pytest.raises(tfarrow.DataError, match="have changed"):
        pickle.loads(sent)


def test_other_threads_run_during_work(tmp_path):
    # The read can end only if a Python thread gets to write while it waits.
    os.mkfifo(tmp_path / "pipe")
    record = frame(example([entry("id", ints([5]))]))
    threading.Thread(target=(tmp_path / "pipe").write_bytes, args=[record], daemon=True).start()
    assert tfarrow.read(tmp_path / "pipe").to_pylist() == [{"id": 5}]


ENDLESS = "tfarrow.sql('SELECT * FROM generate_series(1, 9000000000000000000) WHERE value < 0')"
MILLION = "generate_series(1, 1000000)"
LONG_JOIN = f"tfarrow.sql('SELECT count(*) FROM {MILLION} a JOIN {MILLION} b ON a.value + b.value < 0')"


@pytest.mark.parametrize(
    "action",
    [
        f"{ENDLESS}.to_arrow()",
        f"list({ENDLESS})",
        f"pyarrow.table({ENDLESS})",
        f"{LONG_JOIN}.to_arrow()",
        "tfarrow.convert('-', 'out.parquet')",
    ],
)
def test_ctrl_c_interrupts_and_leaves_the_package_usable(tmp_path, action):
    script = f"""
import os, signal, threading, pyarrow, tfarrow
tfarrow.sql('SELECT 1').to_arrow()
threading.Timer(1, os.kill, [os.getpid(), signal.SIGINT]).start()
try:
    try:
        {action}
    except pyarrow.ArrowException:
        threading.Event().wait(5)
except KeyboardInterrupt:
    print(tfarrow.sql('SELECT 1 AS n').to_arrow().to_pylist())
"""
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    with subprocess.Popen([sys.executable, "-c", script], cwd=tmp_path, **pipes) as child:
        try:
            assert (child.wait(60), child.stdout.read()) == (0, b"[{'n': 1}]\n")
        finally:
            child.send_signal(signal.SIGKILL)
    assert not list(tmp_path.iterdir())


def test_a_long_filter_needs_no_large_stack(uneven):
    condition = " OR ".join(f"id = {n}" for n in range(990, 4000))
    found = []

    def count():
        found.append(tfarrow.read(uneven, where=condition).num_rows)
        found.append(tfarrow.sql(f"SELECT id FROM t WHERE {condition}", {"t": uneven}).to_arrow().num_rows)

    usual = threading.stack_size(1 << 20)
    thread = threading.Thread(target=count)
    thread.start()
    threading.stack_size(usual)
    thread.join()
    assert found == [10, 10]
