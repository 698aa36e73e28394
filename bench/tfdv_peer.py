#!/usr/bin/env python3
"""Print the seconds that TensorFlow Data Validation takes to validate a folder, and save the schema that it infers.

    tfdv_peer.py DIR SCHEMA

It computes statistics and holds them to the schema, in a process for each core. Its start-up, and inferring the schema,
are free. It needs an environment of its own, since its TensorFlow is older than the other peers'.
"""

import multiprocessing
import os
import sys
import time
from pathlib import Path
from typing import Any


def statistics_of(path: str) -> tuple[Any, int, float]:
    import tensorflow_data_validation as tfdv

    start = time.perf_counter()
    statistics = tfdv.generate_statistics_from_tfrecord(path)
    return statistics, os.getpid(), time.perf_counter() - start


def main() -> None:
    import tensorflow_data_validation as tfdv

    paths = sorted(map(str, Path(sys.argv[1]).iterdir()))
    with multiprocessing.get_context("spawn").Pool(len(os.sched_getaffinity(0))) as pool:
        shards = pool.map(statistics_of, paths, chunksize=1)
    busy: dict[int, float] = {}
    for _, process, seconds in shards:
        busy[process] = busy.get(process, 0) + seconds
    schema = tfdv.infer_schema(shards[0][0])
    for statistics, _, _ in shards[1:]:
        schema = tfdv.update_schema(schema, statistics)
    tfdv.write_schema_text(schema, sys.argv[2])
    start = time.perf_counter()
    if any(tfdv.validate_statistics(statistics, schema).anomaly_info for statistics, _, _ in shards):
        sys.exit("the records break their own schema")
    print(max(busy.values()) + time.perf_counter() - start)


if __name__ == "__main__":
    main()
