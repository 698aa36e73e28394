#!/usr/bin/env python3
"""Time a query with and without the column cache, and making the cache beside the Parquet export.

    cache.py BINARY DIR

DIR holds the workloads of workloads.py. For the query, hard links beside them make each ten times as large. The two
sides of a ratio take turns, and each has its best of five runs.
"""

import os
import shutil
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

TARGET = 15.0
WORST = 8.0
RUNS = 5
COPIES = 10
NAMES = ("gzip", "tokens", "embeddings", "images", "sequences")


def run(*command: str | Path) -> tuple[float, bytes]:
    """Seconds, and what was printed."""
    start = time.perf_counter()
    done = subprocess.run(command, capture_output=True, check=True)
    return time.perf_counter() - start, done.stdout


def making(binary: str, shards: Path, scratch: Path) -> tuple[float, float]:
    """The seconds to make the cache, and those of the export."""
    made = []
    exported = []
    for _ in range(RUNS):
        made.append(run(binary, "cache", shards)[0])
        run(binary, "cache", "--clear")
        exported.append(run(binary, "convert", shards, "-o", f"{scratch}/out/")[0])
        shutil.rmtree(scratch / "out")
    return min(made), min(exported)


def querying(binary: str, shards: Path, folder: Path) -> tuple[float, float]:
    """The seconds with the cache, and those without."""
    folder.mkdir()
    for number, shard in enumerate(sorted(shards.iterdir()) * COPIES):
        os.link(shard, folder / f"{number:02}")
    run(binary, "cache", folder)
    query = [binary, "sql", "--format", "csv", f"SELECT label, count(*) FROM '{folder}' GROUP BY 1 ORDER BY 1"]
    pairs = [(run(*query), run(*query, "--no-cache")) for _ in range(RUNS)]
    if any(cached[1] != plain[1] for cached, plain in pairs):
        sys.exit(f"{shards.name}: the answers differ")
    run(binary, "cache", "--clear")
    return min(cached[0] for cached, _ in pairs), min(plain[0] for _, plain in pairs)


def main(binary: str, root: str) -> int:
    ratios = []
    is_made_in_time = True
    with tempfile.TemporaryDirectory(dir=root, prefix=".") as scratch:
        os.environ["TFARROW_CACHE"] = f"{scratch}/cache"
        for name in NAMES:
            made, exported = making(binary, Path(root, name), Path(scratch))
            cached, plain = querying(binary, Path(root, name), Path(scratch, name))
            ratios.append(plain / cached)
            is_made_in_time &= made <= exported
            times = f"{cached:6.3f} s, {plain:6.3f} s without: {ratios[-1]:5.1f}x"
            print(f"cache {name:11}{times}; made in {made:.2f} s, exported in {exported:.2f} s", flush=True)
    mean = statistics.geometric_mean(ratios)
    print(f"cache: {mean:.1f}x, worst {min(ratios):.1f}x (targets {TARGET}, {WORST})")
    return int(mean < TARGET or min(ratios) < WORST or not is_made_in_time)


if __name__ == "__main__":
    sys.exit(main(*sys.argv[1:]))
