#!/usr/bin/env python3
"""Time Python's iteration over `tfarrow.open()` against the command's decode job, and on ten times the data.

    iterate.py BINARY DIR

DIR holds the workloads of workloads.py, and a release build of the package must be installed. `open()` is timed
apart, because it infers from all records where the command takes a sample. The memory is that of the whole process.
"""

import argparse
import multiprocessing
import resource
import sys
import tempfile
import time
from pathlib import Path

from scale import TENFOLD_MEMORY, link_copies, run_job
from workloads import WORKLOADS

TARGET = 1.25
# Some runs take a tenth of a second, and the best of five of those still varies by more than the margin.
RUNS, TENFOLD_RUNS = 15, 5


def iterate(data: Path, rows: int) -> tuple[float, float, float]:
    """Seconds to open, seconds to iterate, and peak MiB."""
    import tfarrow

    start = time.perf_counter()
    data_set = tfarrow.open(data)
    opened = time.perf_counter()
    found = sum(batch.num_rows for batch in data_set)
    end = time.perf_counter()
    if found != rows:
        raise ValueError(f"{data} gave {found} rows, not {rows}")
    return opened - start, end - opened, resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1024


def in_new_process(data: Path, rows: int) -> tuple[float, float, float]:
    with multiprocessing.get_context("spawn").Pool(1) as pool:
        return pool.apply(iterate, (data, rows))


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("binary", type=Path)
    parser.add_argument("dir", type=Path)
    args = parser.parse_args()
    missed = False
    for name, (_, rows) in WORKLOADS.items():
        data = args.dir / name
        # The two sides take turns, so that a slow spell of the machine falls on both.
        runs = [(run_job(args.binary, "decode", data)[0], *in_new_process(data, rows)) for _ in range(RUNS)]
        commands, openings, iterations, peaks = zip(*runs, strict=True)
        command, opening, seconds, peak = min(commands), min(openings), min(iterations), max(peaks)
        with tempfile.TemporaryDirectory(dir=args.dir) as scratch:
            link_copies(data, Path(scratch))
            tenfold_peak = max(in_new_process(Path(scratch), 10 * rows)[2] for _ in range(TENFOLD_RUNS))
        line = f"iterate {name:11}{command:7.3f} s {seconds:7.3f} s {seconds / command:5.2f}x (target {TARGET})"
        line += f"   open {opening:6.3f} s"
        print(f"{line}   {peak:5.0f} MiB, tenfold {tenfold_peak:5.0f} MiB {tenfold_peak / peak:5.2f}x", flush=True)
        missed |= seconds / command > TARGET or tenfold_peak / peak > TENFOLD_MEMORY
    return int(missed)


if __name__ == "__main__":
    sys.exit(main())
