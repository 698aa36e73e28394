#!/usr/bin/env python3
"""Time ArrayRecord, random access and the shuffle, each beside its peer in the same run.

    by_number.py BINARY DIR [array_record take grain shuffle]

    array_record  converting TFRecord to it, and decoding it, against Google's package with tfx-bsl's decoder
    take          256 random rows, against the tfrecord package and against Grain, both with Python protobuf
    grain         shuffled batches from Grain over rows(), against Grain over its own source with Python protobuf
    shuffle       against a plain copy, and its memory on ten times the input

DIR holds the workloads of workloads.py, and a release build of the package must be installed. The command is timed as
a whole process. Google's package runs in a process for each core, and its start-up and its schema are free.
"""

import argparse
import multiprocessing
import os
import random
import shutil
import statistics
import sys
import tempfile
import time
import warnings
from collections.abc import Callable, Iterable
from multiprocessing.synchronize import Barrier
from pathlib import Path
from typing import Any

from compare import RUNS, job_arguments, run
from scale import link_copies
from workloads import WORKLOADS

NAMES = ("tabular", "embeddings", "images")
ARRAY_RECORD, TAKE, SHUFFLE, SHUFFLE_MIB = 2.0, 5.0, 3.0, 512
PEER_RUNS, TAKEN, TAKES = 2, 256, 40
GRAIN, GRAIN_ROWS, GRAIN_BATCH = 1.0, 8192, 64


def google_converts(path: str, out: str) -> None:
    from array_record.python.array_record_module import ArrayRecordWriter
    from peers import records

    writer = ArrayRecordWriter(out, "group_size:1")
    for payloads in records([path]).as_numpy_iterator():
        for payload in payloads:
            writer.write(payload)
    writer.close()


def google_decodes(path: str, converted: str) -> None:
    from array_record.python.array_record_module import ArrayRecordReader
    from peers import KINDS, example_coder, features, schema_pb2

    schema = schema_pb2.Schema()
    for name, (kind, _) in features(path)[0].items():
        schema.feature.add(name=name, type=KINDS[kind][0])
    decoder = example_coder.ExamplesToRecordBatchDecoder(schema.SerializeToString())
    reader, step = ArrayRecordReader(converted), 64 if "images" in path else 2048
    for first in range(0, reader.num_records(), step):
        decoder.DecodeBatch(reader.read(first, min(first + step, reader.num_records())))


def google_worker(job: Callable[[str, str], None], paths: list[str], out: str, barrier: Barrier) -> None:
    # The first run pays for the imports.
    for _ in range(1 + PEER_RUNS):
        barrier.wait()
        for path in paths:
            job(path, f"{out}/{Path(path).stem}.array_record")
        barrier.wait()


def google_seconds(job: Callable[[str, str], None], data: Path, out: str) -> float:
    spawn, paths = multiprocessing.get_context("spawn"), sorted(map(str, data.iterdir()))
    cores = min(len(os.sched_getaffinity(0)), len(paths))
    barrier = spawn.Barrier(cores + 1, timeout=900)
    workers = [spawn.Process(target=google_worker, args=(job, paths[i::cores], out, barrier)) for i in range(cores)]
    for worker in workers:
        worker.start()
    times = []
    for _ in range(1 + PEER_RUNS):
        barrier.wait()
        times.append(seconds_of(barrier.wait))
    for worker in workers:
        worker.join()
    return min(times[1:])


def seconds_of(work: Callable[[], object]) -> float:
    start = time.perf_counter()
    work()
    return time.perf_counter() - start


def convert(binary: Path, data: Path, out: Path, *options: str, runs: int = RUNS) -> tuple[float, float]:
    """The least seconds and the most MiB of writing `data` to the folder `out`."""
    results = []
    for _ in range(runs):
        shutil.rmtree(out, ignore_errors=True)
        results.append(run([binary, "convert", data, "-o", f"{out}/", *options]))
    return min(seconds for seconds, _ in results), max(peak for _, peak in results)


def report(job: str, name: str, ours: float, theirs: float) -> float:
    print(f"{job:19}{name:11}{ours * 1000:9.2f} ms {theirs * 1000:9.2f} ms {theirs / ours:6.1f}x", flush=True)
    return theirs / ours


def holds(job: str, ratios: Iterable[float], target: float) -> bool:
    mean = statistics.geometric_mean(ratios)
    print(f"{job}: {mean:.1f}x (target {target})")
    return mean >= target


def array_record(binary: Path, root: Path) -> bool:
    converting, decoding = [], []
    for name in NAMES:
        with tempfile.TemporaryDirectory(dir=root) as googles, tempfile.TemporaryDirectory(dir=root) as scratch:
            ours = convert(binary, root / name, Path(scratch, "out"), "--format", "array_record")[0]
            converting.append(report("convert", name, ours, google_seconds(google_converts, root / name, googles)))
            ours = min(run([binary, *job_arguments("decode", googles, "")])[0] for _ in range(RUNS))
            decoding.append(report("decode", name, ours, google_seconds(google_decodes, root / name, googles)))
    return holds("convert", converting, ARRAY_RECORD) & holds("decode", decoding, ARRAY_RECORD)


def parse(payload: bytes) -> dict[str, Any]:
    from tfrecord import example_pb2, reader

    features = example_pb2.Example.FromString(payload).features
    kinds = {"byte": "bytes_list", "float": "float_list", "int": "int64_list"}
    return reader.extract_feature_dict(features, None, kinds)


def tfrecord_taker(folder: Path) -> Callable[[list[int]], object]:
    """The package has no call for one record, so this reads it at its index's offset, with no checksums."""
    import numpy as np

    places = []
    for index in sorted(folder.glob("*.idx")):
        file = open(index.with_suffix(""), "rb", buffering=0)  # noqa: SIM115
        places += [(file, offset, size) for offset, size in np.loadtxt(index, dtype=np.int64).tolist()]

    def read(number: int) -> bytes:
        file, offset, size = places[number]
        return os.pread(file.fileno(), size - 16, offset + 12)

    return lambda numbers: [parse(read(number)) for number in numbers]


def grain_taker(folder: Path) -> Callable[[list[int]], object]:
    import grain

    source = grain.sources.ArrayRecordDataSource(sorted(map(str, folder.iterdir())))
    return lambda numbers: [parse(payload) for payload in source.__getitems__(numbers)]


def take(binary: Path, root: Path) -> bool:
    import tfarrow

    warnings.simplefilter("ignore", tfarrow.Note)
    all_hold = True
    for peer, options in [(tfrecord_taker, ["tfrecord", "--index"]), (grain_taker, ["array_record"])]:
        ratios = []
        for name in NAMES:
            with tempfile.TemporaryDirectory(dir=root) as scratch:
                folder, chance = Path(scratch, "out"), random.Random(0)
                convert(binary, root / name, folder, "--format", *options, runs=1)
                takers = [tfarrow.open(folder).rows().take, peer(folder)]
                times: list[list[float]] = [[], []]
                # The two take turns, each with rows of its own, so that neither finds them in the processor's cache.
                for turn in range(2 * TAKES):
                    numbers = chance.sample(range(WORKLOADS[name][1]), TAKEN)
                    start = time.perf_counter()
                    takers[turn % 2](numbers)
                    times[turn % 2].append(time.perf_counter() - start)
                ratios.append(report(f"take, {options[0]}", name, *map(statistics.median, times)))
        all_hold &= holds(f"take, {options[0]}", ratios, TAKE)
    return all_hold


def grain_seconds(rows: Any, threads: int, seed: int) -> float:
    """Records differ in their features and their lengths, so a batch is left a list."""
    from grain import ReadOptions

    batches = rows.shuffle(seed=seed)[:GRAIN_ROWS].batch(GRAIN_BATCH, batch_fn=list)
    reading = ReadOptions(num_threads=threads, prefetch_buffer_size=2 * threads)
    return seconds_of(lambda: sum(map(len, batches.to_iter_dataset(reading))))


def grain(binary: Path, root: Path) -> bool:
    """Both sides read the same ArrayRecord files, on the calling thread and on Grain's default of 16."""
    import tfarrow
    from grain import MapDataset, sources

    warnings.simplefilter("ignore", tfarrow.Note)
    ratios = []
    for name in NAMES:
        with tempfile.TemporaryDirectory(dir=root) as scratch:
            folder = Path(scratch, "out")
            convert(binary, root / name, folder, "--format", "array_record", runs=1)
            ours = MapDataset.source(tfarrow.open(folder).rows())
            theirs = MapDataset.source(sources.ArrayRecordDataSource(sorted(map(str, folder.iterdir())))).map(parse)
            for threads in (0, 16):
                turns = [[grain_seconds(side, threads, seed) for side in (ours, theirs)] for seed in range(RUNS)]
                ratios.append(report(f"grain, {threads} threads", name, *map(min, zip(*turns, strict=True))))
    print(f"grain: at least {min(ratios):.1f}x (target {GRAIN})")
    return min(ratios) >= GRAIN


def shuffle(binary: Path, root: Path) -> bool:
    all_hold = True
    for name in NAMES:
        with tempfile.TemporaryDirectory(dir=root) as scratch:
            out, tenfold = Path(scratch, "out"), Path(scratch, "tenfold")
            copy = convert(binary, root / name, out, "--format", "tfrecord")[0]
            seconds, peak = convert(binary, root / name, out, "--format", "tfrecord", "--shuffle")
            tenfold.mkdir()
            link_copies(root / name, tenfold)
            tenfold_peak = convert(binary, tenfold, out, "--format", "tfrecord", "--shuffle", runs=1)[1]
        line = f"shuffle {name:11}{copy:7.3f} s {seconds:7.3f} s {seconds / copy:5.2f}x (target {SHUFFLE})"
        print(f"{line}   {peak:5.0f} MiB, tenfold {tenfold_peak:5.0f} MiB (target {SHUFFLE_MIB})", flush=True)
        all_hold &= seconds / copy <= SHUFFLE and tenfold_peak <= SHUFFLE_MIB
    return all_hold


def run_parts(description: str, *all_parts: Callable[[Path, Path], bool]) -> int:
    """Runs those that the command line names, or all, and gives the exit status."""
    parts = {part.__name__: part for part in all_parts}
    parser = argparse.ArgumentParser(description=description, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("binary", type=Path)
    parser.add_argument("dir", type=Path)
    parser.add_argument("parts", nargs="*")
    args = parser.parse_args()
    return int(not all([parts[name](args.binary, args.dir) for name in args.parts or parts]))


if __name__ == "__main__":
    sys.exit(run_parts(__doc__, array_record, take, grain, shuffle))
