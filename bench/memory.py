#!/usr/bin/env python3
"""Measure peak memory on inputs that are hard on it, as they are and at ten times the size.

    memory.py BINARY DIR [skewed long_text many_threads]

    skewed        a SQL filter over half a million tiny records and then 1,500 of 1 MB
    long_text     converting 4,000 rows of 300 kB of text from Parquet, Arrow and CSV
    many_threads  128 gzip shards on 64 threads, with a slow consumer

The inputs are written to DIR, which needs room for 16 GB.
"""

import argparse
import gzip
import itertools
import os
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
from workloads import blobs, entry, example, frame, ints, tokens

MOST_MIB = {"skewed": 512, "long_text": 512, "many_threads": 768}
ROWS_AT_ONCE = 20

# What is measured, the arguments for it, and how many seconds the consumer rests before it reads.
Case = tuple[str, list[str], float]


def peak_mib(binary: Path, arguments: list[str], rest: float) -> float:
    # GNU time stands between, because a child of this process would start with this one's peak memory.
    command = ["time", "-f", "%M", str(binary), *arguments]
    with subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.PIPE) as process:
        assert process.stdout and process.stderr
        time.sleep(rest)
        while os.read(process.stdout.fileno(), 1 << 20):
            pass
        messages = process.stderr.read().decode()
    if process.returncode:
        sys.exit(f"failed: {' '.join(arguments)}\n{messages}")
    return int(messages.split()[-1]) / 1024


def skewed(folder: Path, scale: int) -> Iterator[Case]:
    def record(blob: bytes) -> bytes:
        return frame(example([entry("label", ints([1])), entry("blob", blobs(b"\xff" + blob))]))

    with open(folder / "data", "wb") as file:
        file.write(record(b"") * 500_000 * scale)
        file.writelines(itertools.repeat(record(os.urandom(10**6)), 1500 * scale))
    yield "rows", ["sql", f"SELECT * FROM '{folder}' WHERE label = 1", "--format", "arrow"], 0
    yield "count", ["sql", f"SELECT count(blob) FROM '{folder}' WHERE label = 1"], 0


def long_text(folder: Path, scale: int) -> Iterator[Case]:
    schema, text = pa.schema({"text": pa.string()}), os.urandom(150_000).hex()
    rows, out = 4000 * scale, ["-o", "-", "--format", "parquet"]

    def distinct() -> Iterator[pa.RecordBatch]:
        for first in range(0, rows, ROWS_AT_ONCE):
            yield pa.record_batch([[f"{first + n} {text}" for n in range(ROWS_AT_ONCE)]], schema)

    path = folder / "text.parquet"
    repeated = pa.record_batch([[text] * ROWS_AT_ONCE], schema)
    pq.write_table(pa.Table.from_batches([repeated] * (rows // ROWS_AT_ONCE)), path)
    yield "parquet, one value", ["convert", str(path), *out], 0
    with pq.ParquetWriter(path, schema) as writer:
        batches = distinct()
        while group := list(itertools.islice(batches, 4000 // ROWS_AT_ONCE)):
            writer.write_table(pa.Table.from_batches(group))
    yield "parquet", ["convert", str(path), *out], 0
    path = path.replace(folder / "text.arrow")
    with pa.ipc.new_file(str(path), schema) as writer:
        for batch in distinct():
            writer.write_batch(batch)
    yield "arrow", ["convert", str(path), *out], 0
    path = path.replace(folder / "text.csv")
    with open(path, "w") as file:
        file.writelines(itertools.chain(["text\n"], (f"{n} {text}\n" for n in range(rows))))
    yield "csv", ["convert", str(path), *out], 0


def many_threads(folder: Path, scale: int) -> Iterator[Case]:
    # Each shard decodes to 37 MB, which is more than one reader may hold.
    shard = folder / ".shard"
    shard.write_bytes(gzip.compress(b"".join(map(frame, tokens(np.random.default_rng(0), 3000)))))
    for number in range(128 * scale):
        (folder / f"part-{number}").hardlink_to(shard)
    options = ["--threads", "64", "--format", "arrow"]
    yield "convert", ["convert", str(folder), "-o", "-", *options], 10
    yield "sql", ["sql", f"SELECT * FROM '{folder}'", *options], 10


def main() -> int:
    parts = {part.__name__: part for part in (skewed, long_text, many_threads)}
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("binary", type=Path)
    parser.add_argument("dir", type=Path)
    parser.add_argument("parts", nargs="*")
    parser.add_argument("--scales", nargs="+", type=int, default=[1, 10])
    args = parser.parse_intermixed_args()
    holds = True
    for name, scale in itertools.product(args.parts or parts, args.scales):
        with tempfile.TemporaryDirectory(dir=args.dir) as folder:
            for label, arguments, rest in parts[name](Path(folder), scale):
                peak = peak_mib(args.binary, arguments, rest)
                holds &= peak <= MOST_MIB[name]
                print(f"{name:13}{label:19}{scale:3}x {peak:6.0f} MiB (target {MOST_MIB[name]})", flush=True)
    return int(not holds)


if __name__ == "__main__":
    sys.exit(main())
