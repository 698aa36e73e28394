#!/usr/bin/env python3
"""Estimate on how many cores Python's ways of reading could work, from the share of their busiest thread.

    cores.py BINARY DIR [WORKLOAD ...]        Linux only

DIR holds the workloads of workloads.py, and a release build of the package must be installed. Each job runs with 32
threads, on five times the data if it streams. A thread that has a share s of all processor time caps the job at 1/s
cores. This is a bound, and no measurement of such a machine. Imports and `open()` are not counted.
"""

import argparse
import multiprocessing
import os
import sys
import tempfile
import time
from collections.abc import Iterable
from multiprocessing.connection import Connection
from pathlib import Path

TARGET = 12.0
WORKLOADS = ("tabular", "gzip", "tokens", "embeddings", "sparse")
COPIES = {"iteration": 5, "__arrow_c_stream__": 5, "read": 1}


def work(job: str, data: Path, parent: Connection) -> None:
    """Waits for the parent's word, and then sends it the processor time of the job."""
    import pyarrow as pa
    import tfarrow

    data_set = tfarrow.open(data, threads=32, memory_limit="8GiB", infer="sample")
    data_set.head(1)
    parent.send("ready")
    parent.recv()
    start = time.process_time()
    batches: Iterable[pa.Table | pa.RecordBatch]
    if job == "read":
        batches = [tfarrow.read(data_set)]
    else:
        batches = data_set if job == "iteration" else pa.RecordBatchReader.from_stream(data_set)
    assert sum(batch.num_rows for batch in batches) > 0
    parent.send(time.process_time() - start)
    parent.recv()


def seconds_by_thread(pid: int) -> dict[str, float]:
    seconds = {}
    for thread in Path(f"/proc/{pid}/task").iterdir():
        try:
            seconds[thread.name] = int((thread / "schedstat").read_text().split()[0]) / 1e9
        except OSError:
            continue
    return seconds


def measure(job: str, data: Path) -> tuple[float, float, float]:
    """The processor seconds of all threads, of Python's own, and of the busiest other one."""
    context = multiprocessing.get_context("spawn")
    child, parent = context.Pipe()
    process = context.Process(target=work, args=(job, data, parent))
    process.start()
    parent.close()
    assert process.pid is not None
    child.recv()
    before = seconds_by_thread(process.pid)
    child.send("start")
    after: dict[str, float] = {}
    while not child.poll(0.01):
        after |= seconds_by_thread(process.pid)
    total = child.recv()
    after |= seconds_by_thread(process.pid)
    child.send("end")
    process.join()
    busy = {thread: seconds - before.get(thread, 0) for thread, seconds in after.items()}
    own = busy.pop(str(process.pid))
    return total, own, max(busy.values(), default=0)


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("binary", type=Path, help="not used; bench/run gives it to every script")
    parser.add_argument("dir", type=Path)
    parser.add_argument("workloads", nargs="*", default=WORKLOADS)
    args = parser.parse_args()
    missed = False
    for name in args.workloads:
        for job, copies in COPIES.items():
            with tempfile.TemporaryDirectory(dir=args.dir, prefix=".") as scratch:
                for number, shard in enumerate(sorted((args.dir / name).iterdir()) * copies):
                    os.link(shard, Path(scratch, f"{number:02}"))
                total, own, other = measure(job, Path(scratch))
            cores = total / max(own, other)
            shares = f"{total:.3f} s in all, {own:.3f} s on Python's thread, {other:.3f} s on the busiest other"
            print(f"cores {name:11}{job:19}{cores:5.1f} (target {TARGET:.0f})   {shares}", flush=True)
            missed |= cores < TARGET
    return int(missed)


if __name__ == "__main__":
    sys.exit(main())
