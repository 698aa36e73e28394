#!/usr/bin/env python3
"""Time an epoch of shuffled NumPy batches beside tf.data, the tfrecord package and Grain, and measure its memory.

    training.py BINARY DIR [epochs memory]

    epochs  the time to the first batch, with the making of the loader, and the better of two later epochs
    memory  the peak after one epoch and after ten, and on ten times the data

DIR holds the workloads of workloads.py, and a release build of the package must be installed. tf.data and the tfrecord
package shuffle within a buffer only, and Grain reads a copy in ArrayRecord. tf.data is given the schema. The two that
parse in Python run in a process for each core, over a tenth of an epoch, and their time is multiplied up.
"""

import itertools
import multiprocessing
import os
import re
import statistics
import sys
import tempfile
import time
from collections.abc import Callable, Iterable, Iterator
from pathlib import Path
from typing import Any

import numpy as np
from by_number import parse, run_parts
from compare import run
from scale import TENFOLD_MEMORY, link_copies
from workloads import WORKLOADS

TARGET, WORST = 3.0, 1.5
# The batch size, and the peers' buffer.
SIZES = {name: (256, 10_000) for name in ("tabular", "gzip", "tokens", "embeddings")} | {"images": (64, 1_000)}
CORES = len(os.sched_getaffinity(0))
Epoch = Callable[[], Iterable[dict[str, Any]]]
MakeLoader = Callable[[Path, str], Iterable[dict[str, Any]]]


def loader_of(data: Path, name: str) -> Iterable[dict[str, Any]]:
    import tfarrow

    return tfarrow.loader(data, batch_size=SIZES[name][0], shuffle=True, fill=0)


def ours(data: Path, name: str) -> Epoch:
    loader = loader_of(data, name)
    return lambda: loader


def tf_data(data: Path, name: str) -> Epoch:
    from peers import KINDS, features, tf

    paths, (size, buffer), spec = sorted(map(str, data.iterdir())), SIZES[name], {}
    for feature, (kind, lengths) in features(paths[0])[0].items():
        dtype, shape = KINDS[kind][1], [max(lengths)]
        fixed = tf.io.FixedLenFeature(shape, dtype, tf.zeros(shape, dtype))
        spec[feature] = fixed if len(lengths) == 1 else tf.io.FixedLenSequenceFeature([], dtype, allow_missing=True)
    records = tf.data.TFRecordDataset(paths, "GZIP" if name == "gzip" else "", 1 << 20).shuffle(buffer).batch(size)
    batches = records.map(lambda payloads: tf.io.parse_example(payloads, spec), tf.data.AUTOTUNE)
    return batches.prefetch(tf.data.AUTOTUNE).as_numpy_iterator


def timed(make: Callable[[Path, str], Epoch], data: Path) -> tuple[float, float]:
    """Seconds to the first batch, with imports left out, and for an epoch."""
    __import__("peers" if make is tf_data else "tfarrow")
    __import__("pyarrow")
    start = time.perf_counter()
    epoch = make(data, data.name)
    next(iter(epoch()))
    times = [time.perf_counter() - start]
    for _ in range(3):
        start = time.perf_counter()
        if sum(len(batch["label"]) for batch in epoch()) != WORKLOADS[data.name][1]:
            raise ValueError(f"{data.name}: wrong number of rows")
        times.append(time.perf_counter() - start)
    return times[0], min(times[2:])


def collate(rows: list[dict[str, Any]]) -> dict[str, Any]:
    batch = {}
    for name in {name for row in rows for name in row}:
        values = [row.get(name) for row in rows]
        present = [value for value in values if value is not None]
        if not isinstance(present[0], np.ndarray):
            batch[name] = np.array(values, object)
            continue
        batch[name] = np.zeros((len(rows), max(map(len, present))), present[0].dtype)
        for padded, value in zip(batch[name], values, strict=True):
            if value is not None:
                padded[: len(value)] = value
    return batch


def tfrecord_rows(paths: list[str], name: str, core: int) -> Iterator[dict[str, Any]]:
    from tfrecord import iterator_utils, reader

    compression = "gzip" if name == "gzip" else None
    shards = (reader.tfrecord_loader(path, None, compression_type=compression) for path in paths[core::CORES])
    return iter(iterator_utils.shuffle_iterator(itertools.chain.from_iterable(shards), SIZES[name][1]))


def grain_rows(paths: list[str], name: str, core: int) -> Iterator[dict[str, Any]]:
    import grain

    rows = grain.MapDataset.source(grain.sources.ArrayRecordDataSource(paths)).shuffle(seed=0)[core::CORES].map(parse)
    # Its threads only slow down work that holds the GIL.
    return iter(rows.to_iter_dataset(grain.ReadOptions(num_threads=0, prefetch_buffer_size=0)))


def timed_in_python(rows_of: Any, data: Path, name: str, core: int) -> tuple[float, float]:
    __import__("grain")
    __import__("tfrecord")
    size, start = SIZES[name][0], time.perf_counter()
    rows = rows_of(sorted(map(str, data.iterdir())), name, core)
    collate(list(itertools.islice(rows, size)))
    first, batches = time.perf_counter(), WORKLOADS[name][1] // CORES // size // 10
    for _ in range(batches):
        collate(list(itertools.islice(rows, size)))
    return first - start, (time.perf_counter() - first) * WORKLOADS[name][1] / (CORES * batches * size)


def apart(function: Callable[..., Any], calls: list[tuple[Any, ...]]) -> list[Any]:
    with multiprocessing.get_context("spawn").Pool(len(calls)) as pool:
        return pool.starmap(function, calls, chunksize=1)


def epochs(binary: Path, root: Path) -> bool:
    ratios = []
    for name in SIZES:
        found = {
            "tfarrow": apart(timed, [(ours, root / name)])[0],
            "tf.data": apart(timed, [(tf_data, root / name)])[0],
        }
        with tempfile.TemporaryDirectory(dir=root) as copy:
            run([binary, "convert", root / name, "-o", f"{copy}/", "--format", "array_record"])
            for peer, rows_of, data in [("tfrecord", tfrecord_rows, root / name), ("Grain", grain_rows, Path(copy))]:
                cores = apart(timed_in_python, [(rows_of, data, name, core) for core in range(CORES)])
                found[peer] = min(first for first, _ in cores), statistics.harmonic_mean([epoch for _, epoch in cores])
        for peer, (first, epoch) in found.items():
            print(
                f"{name:11}{peer:9} first {first:6.3f} s   epoch {epoch:7.3f} s {epoch / found['tfarrow'][1]:6.1f}x",
                flush=True,
            )
        ratios.append(found["tf.data"][1] / found["tfarrow"][1])
    mean = statistics.geometric_mean(ratios)
    print(f"against tf.data: {mean:.1f}x, worst {min(ratios):.1f}x (target {TARGET}, {WORST})")
    return mean >= TARGET and min(ratios) >= WORST


def peaks(make: MakeLoader, data: Path, name: str, count: int) -> list[float]:
    """The process's peak in MiB after each epoch."""
    loader = make(data, name)
    found = []
    for _ in range(count):
        for _batch in loader:
            pass
        # The peak of `getrusage` starts at that of the parent, which may have TensorFlow in it.
        [kib] = re.findall(r"VmHWM:\s*(\d+)", Path("/proc/self/status").read_text())
        found.append(int(kib) / 1024)
    return found


def is_memory_flat(make: MakeLoader, data: Path, name: str, index_bytes: int) -> bool:
    """Measures ten epochs, and ten times the data. `index_bytes` is what may grow with the data."""
    [[first, *_later, tenth]] = apart(peaks, [(make, data, name, 10)])
    with tempfile.TemporaryDirectory(dir=data.parent) as scratch:
        link_copies(data, Path(scratch))
        [[tenfold]] = apart(peaks, [(make, Path(scratch), name, 1)])
    index = 9 * index_bytes / 2**20
    line = f"{name:11}{first:5.0f} MiB, tenth epoch {tenth:5.0f} MiB"
    print(f"{line}, tenfold {tenfold:5.0f} MiB ({index:.0f} more of index)", flush=True)
    return max(tenth, tenfold - index) <= TENFOLD_MEMORY * first


def memory(_: Path, root: Path) -> bool:
    index_bytes = {name: 0 if name == "gzip" else 8 * WORKLOADS[name][1] for name in SIZES}
    return all([is_memory_flat(loader_of, root / name, name, index_bytes[name]) for name in SIZES])


if __name__ == "__main__":
    sys.exit(run_parts(__doc__, epochs, memory))
