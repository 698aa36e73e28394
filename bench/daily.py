#!/usr/bin/env python3
"""Time validation, comparison, partitions and other engines, each beside its yardstick in the same run.

    daily.py BINARY DIR [check compare partitions engines] [--tfdv PYTHON]

    check       `check --schema` with proposed rules, against the decode job; and against TensorFlow Data Validation
    compare     two tables, against `inspect` of one
    partitions  an export to 1,000 partitions, against a plain one
    engines     a count by label through DuckDB and through lazy Polars, against tfarrow's own, by Python or the command

DIR holds the workloads of workloads.py, and a release build of the package must be installed. The sides take turns,
and each has its best time. Commands are timed as whole processes.
"""

import argparse
import shutil
import subprocess
import sys
import tempfile
import warnings
from collections.abc import Callable
from pathlib import Path

from by_number import seconds_of
from compare import RUNS, job_arguments, run
from workloads import WORKLOADS

CHECK, COMPARE, PARTITIONS, ENGINES = 1.5, 3.0, 2.0, 1.5
TFDV, PARTITIONS_MIB = 30.0, 768
ENGINE_RUNS = 15


def in_turns(commands: list[list[str | Path]], output: Path | None = None) -> list[tuple[float, float]]:
    """The least seconds and the most MiB of each command. `output` is removed before every run."""
    results: list[list[tuple[float, float]]] = [[] for _ in commands]
    for _ in range(RUNS):
        for own, command in zip(results, commands, strict=True):
            if output:
                shutil.rmtree(output, ignore_errors=True)
            own.append(run(command))
    return [(min(seconds for seconds, _ in own), max(peak for _, peak in own)) for own in results]


def holds(job: str, seconds: float, yardstick: float, target: float, peak: float | None = None) -> bool:
    memory = "" if peak is None else f"{peak:6.0f} MiB"
    print(f"{job:20}{seconds:7.3f} s {yardstick:7.3f} s {seconds / yardstick:5.2f}x (target {target}){memory}")
    return seconds / yardstick <= target


def check(args: argparse.Namespace, scratch: Path) -> bool:
    data, schema = args.dir / "tabular", scratch / "schema.json"
    schema.write_bytes(subprocess.check_output([args.binary, "schema", data, "--json", "--rules"]))
    commands = [[args.binary, "check", data, "--schema", schema], [args.binary, *job_arguments("decode", data, "")]]
    (seconds, peak), (decode, _) = in_turns(commands)
    all_hold = holds("check --schema", seconds, decode, CHECK, peak)
    if args.tfdv:
        # Both sides hold the records to the schema that the peer has inferred.
        peer = [args.tfdv, Path(__file__).with_name("tfdv_peer.py"), data, scratch / "schema.pbtxt"]
        theirs = float(subprocess.check_output(peer).split()[-1])
        [(ours, _)] = in_turns([[args.binary, "check", data, "--schema", scratch / "schema.pbtxt"]])
        print(f"against TFDV        {ours:7.3f} s {theirs:7.3f} s {theirs / ours:5.0f}x faster (target {TFDV})")
        all_hold &= theirs / ours >= TFDV
    return all_hold


def compare(args: argparse.Namespace, _scratch: Path) -> bool:
    a, b = args.dir / "tabular", args.dir / "shuffled"
    (seconds, peak), (inspect, _), (decode, _) = in_turns(
        [[args.binary, *arguments] for arguments in (["compare", a, b], ["inspect", a], job_arguments("decode", a, ""))]
    )
    print(f"inspect             {inspect:7.3f} s {decode:7.3f} s {inspect / decode:5.2f}x the decode job")
    return holds("compare", seconds, inspect, COMPARE, peak)


def partitions(args: argparse.Namespace, scratch: Path) -> bool:
    data, out = scratch / "data", scratch / "out"
    with_key = ["--set", "key = (hash(_file, _record) % 1000)::bigint", "--provenance", "--exclude", "_*"]
    run([args.binary, "convert", args.dir / "tabular", *with_key, "--format", "tfrecord", "-o", f"{data}/"])
    plain = [args.binary, "convert", data, "-o", f"{out}/"]
    (yardstick, _), (seconds, peak) = in_turns([plain, [*plain, "--partition-by", "key"]], out)
    if len(list(out.iterdir())) != 1000:
        sys.exit("partitions: wrong number of folders")
    return holds("1,000 partitions", seconds, yardstick, PARTITIONS, peak) and peak <= PARTITIONS_MIB


def counters(binary: Path, folder: Path) -> dict[str, Callable[[], list[int]]]:
    import duckdb
    import tfarrow

    data, query = tfarrow.open(folder), "SELECT label, count(*) AS len FROM data GROUP BY 1"
    connection = duckdb.connect()
    connection.register("data", data)
    command = [str(binary), "sql", query, "--table", f"data={folder}", "--format", "csv"]
    return {
        "command": lambda: [int(line.split(b",")[1]) for line in subprocess.check_output(command).split()[1:]],
        "tfarrow": lambda: tfarrow.sql(query, {"data": data}).to_arrow()["len"].to_pylist(),
        "DuckDB": lambda: connection.sql(query).to_arrow_table()["len"].to_pylist(),
        "Polars": lambda: data.to_polars(lazy=True).group_by("label").len().collect()["len"].to_list(),
    }


def engines(args: argparse.Namespace, _scratch: Path) -> bool:
    all_hold = True
    for name in ("tabular", "images"):
        counts = counters(args.binary, args.dir / name)
        if any(sum(count()) != WORKLOADS[name][1] for count in counts.values()):
            sys.exit(f"{name}: wrong number of rows")
        turns = [[seconds_of(count) for count in counts.values()] for _ in range(ENGINE_RUNS)]
        best = dict(zip(counts, map(min, zip(*turns, strict=True)), strict=True))
        for engine in ("DuckDB", "Polars"):
            all_hold &= holds(f"{engine}, {name}", best[engine], min(best["tfarrow"], best["command"]), ENGINES)
    return all_hold


def main() -> int:
    parts = {part.__name__: part for part in (check, compare, partitions, engines)}
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("binary", type=Path)
    parser.add_argument("dir", type=Path)
    parser.add_argument("parts", nargs="*")
    parser.add_argument("--tfdv", type=Path, help="a Python that has tensorflow-data-validation 1.16.1")
    args = parser.parse_intermixed_args()
    warnings.simplefilter("ignore", UserWarning)
    with tempfile.TemporaryDirectory(dir=args.dir) as scratch:
        return int(not all([parts[name](args, Path(scratch)) for name in args.parts or parts]))


if __name__ == "__main__":
    sys.exit(main())
