#!/usr/bin/env python3
"""Time a release build of tfarrow beside its fastest peers, in one run.

    compare.py BINARY DIR [NAME ...] [--jobs query decode parquet write] [--peers FILE] [--json FILE]

DIR holds the workloads of workloads.py, at scale 1. tfarrow is timed as a whole process, with its
start-up and schema inference; peers.py says how the peers are timed. Both take the best
of their runs. The peers take most of the time: while tuning, `--peers FILE` keeps their times
between runs. A figure to publish comes from a run without it. `--json FILE` is for chart.py.

Each job is also given as a multiple of `check --record raw`, which only reads and verifies checksums. For `write`,
tfarrow reads Arrow IPC files, and the peer has its batches in memory. The memory is the highest peak of all runs.
"""

import argparse
import json
import shutil
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from typing import Any

from workloads import WORKLOADS

# Times faster than the fastest peer: the geometric mean, and the worst workload.
TARGETS = {"query": (10.0, 4.5), "decode": (8.0, 3.5), "parquet": (7.0, 4.0), "write": (5.5, 3.0)}
LARGEST_PARQUET = 1.15  # of the size of the peer's files
MOST_MEMORY = {"query": 256, "parquet": 768, "write": 512}  # MiB
RUNS = 5


def run(command: list[str | Path]) -> tuple[float, float]:
    """Seconds and peak MiB of one process."""
    # GNU time stands between, because a child of this process would start with this one's peak memory.
    start = time.perf_counter()
    done = subprocess.run(["time", "-f", "%M", *command], stdout=subprocess.DEVNULL, stderr=subprocess.PIPE, text=True)
    seconds = time.perf_counter() - start
    if done.returncode:
        sys.exit(f"failed: {' '.join(map(str, command))}\n{done.stderr}")
    return seconds, int(done.stderr.split()[-1]) / 1024


def job_arguments(job: str, data: Path | str, out: str) -> list[str]:
    return {
        "query": ["sql", f"SELECT label, count(*) FROM '{data}' GROUP BY 1"],
        "decode": ["sql", f"EXPLAIN ANALYZE SELECT * FROM '{data}'"],
        "parquet": ["convert", str(data), "-o", out],
        "write": ["convert", str(data), "-o", out, "--format", "tfrecord"],
        "inspect": ["inspect", str(data)],
    }[job]


def ours(binary: Path, data: Path, job: str) -> tuple[float, float, int]:
    """Seconds, peak MiB and bytes written."""
    with tempfile.TemporaryDirectory() as scratch:
        out, arrow = f"{scratch}/out/", f"{scratch}/arrow/"
        if job == "write":
            run([binary, "convert", data, "-o", arrow, "--format", "arrow"])
        arguments = job_arguments(job, arrow if job == "write" else data, out)
        results = []
        for _ in range(RUNS):
            shutil.rmtree(out, ignore_errors=True)
            results.append(run([binary, *arguments]))
        table = out if job in ("parquet", "write") else data
        count = [str(binary), "sql", "--format", "csv", f"SELECT count(label) FROM '{table}'"]
        if subprocess.check_output(count, text=True).split()[-1:] != [str(WORKLOADS[data.name][1])]:
            sys.exit(f"{data.name} {job}: wrong number of rows")
        written = sum(p.stat().st_size for p in Path(out).rglob("*"))
        return min(s for s, _ in results), max(m for _, m in results), written


def floor(binary: Path, data: Path) -> float:
    """Seconds to read the files and verify their checksums, with nothing decoded."""
    return min(run([binary, "check", data, "--record", "raw"])[0] for _ in range(RUNS))


def peers(data: Path, jobs: list[str], kept: Path | None) -> dict[str, Any]:
    known = json.loads(kept.read_text()) if kept and kept.exists() else {}
    key = f"{data.name} {' '.join(jobs)}"
    if key not in known:
        command = [sys.executable, str(Path(__file__).with_name("peers.py")), str(data), "--runs", "2", "--jobs", *jobs]
        done = subprocess.run(command, capture_output=True, text=True, check=False)
        if done.returncode:
            sys.exit(done.stderr)
        known[key] = json.loads(done.stdout)
        if kept:
            kept.write_text(json.dumps(known))
    return known[key]


def meets_targets(job: str, results: list[dict[str, Any]]) -> bool:
    ratios = [result["ratio"] for result in results]
    mean, worst = statistics.geometric_mean(ratios), min(ratios)
    size, peak = (max(result[key] for result in results) for key in ("size", "peak"))
    least_mean, least_worst = TARGETS[job]
    print(
        f"{job}: {mean:.1f}x, worst {worst:.1f}x (targets {least_mean}, {least_worst}); at most {peak:.0f} MiB"
        + (f"; largest files {size:.2f} (target {LARGEST_PARQUET})" if size else "")
    )
    return (
        mean >= least_mean and worst >= least_worst and size <= LARGEST_PARQUET and peak <= MOST_MEMORY.get(job, peak)
    )


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("binary", type=Path)
    parser.add_argument("dir", type=Path)
    parser.add_argument("names", nargs="*")
    parser.add_argument("--jobs", nargs="+", choices=TARGETS, default=list(TARGETS))
    parser.add_argument("--peers", type=Path)
    parser.add_argument("--json", type=Path)
    args = parser.parse_intermixed_args()
    results = []
    for name in args.names or WORKLOADS:
        binary, data = args.binary.resolve(), args.dir / name
        theirs, least = peers(data, args.jobs, args.peers), floor(binary, data)
        print(f"{name:11}{'read':8}{least:7.3f} s")
        for job, times in theirs["seconds"].items():
            peer = min(times, key=times.__getitem__)
            seconds, peak, written = ours(binary, data, job)
            ratio, size = times[peer] / seconds, written / theirs["bytes"][job] if job == "parquet" else 0
            results.append({"workload": name, "job": job, "ratio": ratio, "size": size, "peak": peak})
            line = f"{name:11}{job:8}{seconds:7.3f} s {seconds / least:5.1f}x read {peak:5.0f} MiB"
            line += f"   {peer:8}{times[peer]:7.3f} s {ratio:6.1f}x"
            print(line + (f"   size {size:.2f}" if size else ""), flush=True)
    if args.json:
        args.json.write_text(json.dumps(results))
    timed = dict.fromkeys(result["job"] for result in results)
    verdicts = [meets_targets(job, [result for result in results if result["job"] == job]) for job in timed]
    return int(not all(verdicts))


if __name__ == "__main__":
    sys.exit(main())
