#!/usr/bin/env python3
"""Measure how tfarrow's time and memory grow, each time against tfarrow itself in the same run.

    scale.py BINARY DIR [tenfold single inspect extremes]

    tenfold   each workload against ten hard links of it
    single    four shards against the same records in one file
    inspect   the decode job against `inspect`
    extremes  many shards, many features and a huge record, each against a tenth of the size

DIR holds the workloads of workloads.py.
"""

import argparse
import shutil
import statistics
import sys
import tempfile
from collections.abc import Callable
from pathlib import Path

import numpy as np
from compare import RUNS, job_arguments, run
from workloads import WORKLOADS, blobs, entry, example, frame, ints

JOBS = ("query", "decode", "parquet")
TENFOLD_TIME, TENFOLD_MEMORY = 11.0, 1.25
SINGLE_TIME = 1.3
INSPECT_TIME = 4.0
LABEL = entry("label", ints([1]))


def run_job(binary: Path, job: str, data: Path, output: str = "out/") -> tuple[float, float]:
    with tempfile.TemporaryDirectory() as scratch:
        return run([binary, *job_arguments(job, data, f"{scratch}/{output}")])


def measure(binary: Path, job: str, data: Path, output: str = "out/") -> tuple[float, float]:
    """The least seconds and the most MiB of several runs."""
    times, peaks = zip(*(run_job(binary, job, data, output) for _ in range(RUNS)), strict=True)
    return min(times), max(peaks)


def report(label: str, before: tuple[float, float], after: tuple[float, float]) -> tuple[float, float]:
    """Prints both measurements, and returns the growth of time and of memory."""
    time, memory = after[0] / before[0], after[1] / before[1]
    line = f"{label:32}{before[0]:7.3f} s {after[0]:7.3f} s {time:5.2f}x"
    print(f"{line}   {before[1]:5.0f} MiB {after[1]:5.0f} MiB {memory:5.2f}x", flush=True)
    return time, memory


def link_copies(data: Path, folder: Path, copies: int = 10) -> None:
    for number, shard in enumerate((sorted(data.iterdir()) if data.is_dir() else [data]) * copies):
        (folder / f"part-{number}").hardlink_to(shard)


def tenfold(binary: Path, root: Path) -> bool:
    growths = []
    for name in WORKLOADS:
        with tempfile.TemporaryDirectory(dir=root) as scratch:
            link_copies(root / name, Path(scratch))
            for job in ("query", "parquet"):
                # One long run averages the machine's noise, so it is held to the median, not the best.
                times, peaks = zip(*(run_job(binary, job, root / name) for _ in range(RUNS)), strict=True)
                once, ten_times = (statistics.median(times), max(peaks)), run_job(binary, job, Path(scratch))
                growths.append(report(f"tenfold {name} {job}", once, ten_times))
    return all(time <= TENFOLD_TIME and memory <= TENFOLD_MEMORY for time, memory in growths)


def single(binary: Path, root: Path) -> bool:
    growths = []
    for name in ("tabular", "images"):
        with tempfile.NamedTemporaryFile(dir=root) as joined:
            for path in sorted((root / name).iterdir()):
                with open(path, "rb") as shard:
                    shutil.copyfileobj(shard, joined.file)
            joined.flush()
            for job in JOBS:
                four, one = (measure(binary, job, data, "out.parquet") for data in (root / name, Path(joined.name)))
                growths.append(report(f"single {name} {job}", four, one))
    return all(time <= SINGLE_TIME for time, _ in growths)


def inspect(binary: Path, root: Path) -> bool:
    growths = [
        report(f"inspect {name}", measure(binary, "decode", root / name), measure(binary, "inspect", root / name))
        for name in ("tabular", "images")
    ]
    return all(time <= INSPECT_TIME for time, _ in growths)


def many_shards(folder: Path, count: int) -> None:
    for shard in range(count):
        (folder / f"part-{shard}").write_bytes(frame(example([LABEL, entry("id", ints([shard]))])) * 10)


def many_features(folder: Path, count: int) -> None:
    with open(folder / "part", "wb") as file:
        for keys in np.random.default_rng(0).integers(0, count, (20_000, 40)).tolist():
            file.write(frame(example([LABEL, *(entry(f"f{key}", ints([key])) for key in sorted(set(keys)))])))


def huge_record(folder: Path, megabytes: int) -> None:
    blob = np.random.default_rng(0).bytes(megabytes * 10**6)
    (folder / "part").write_bytes(frame(example([LABEL, entry("blob", blobs(blob))])))


def extremes(binary: Path, root: Path) -> bool:
    """These have no target, except that they work."""
    for write, size in [(many_shards, 10_000), (many_features, 20_000), (huge_record, 500)]:
        with tempfile.TemporaryDirectory(dir=root) as small, tempfile.TemporaryDirectory(dir=root) as large:
            write(Path(small), size // 10)
            write(Path(large), size)
            for job in JOBS:
                tenth, whole = (measure(binary, job, Path(data), "out.parquet") for data in (small, large))
                report(f"extremes {write.__name__} {job}", tenth, whole)
    return True


def main() -> int:
    parts: dict[str, Callable[[Path, Path], bool]] = {
        part.__name__: part for part in (tenfold, single, inspect, extremes)
    }
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("binary", type=Path)
    parser.add_argument("dir", type=Path)
    parser.add_argument("parts", nargs="*")
    args = parser.parse_args()
    missed = [name for name in args.parts or parts if not parts[name](args.binary, args.dir)]
    if missed:
        print(f"targets missed: {', '.join(missed)}")
    return int(bool(missed))


if __name__ == "__main__":
    sys.exit(main())
