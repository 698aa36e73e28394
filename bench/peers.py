#!/usr/bin/env python3
"""Time the fastest peers on one workload of workloads.py, and print JSON.

    peers.py DIR/NAME [--jobs query decode parquet write] [--runs 3]

The peers get every advantage: all cores, a schema known in advance, a warm page cache,
and no time counted for imports or start-up. Each figure is the best of the runs.

    query    count records by `label`
    decode   every feature into memory: Arrow for tfx-bsl, tensors for tf.data
    parquet  every feature into Parquet files, zstd level 1: tfx-bsl decodes, and pyarrow or Polars writes
    write    Arrow batches, already in memory, back into TFRecord files
"""

import argparse
import json
import multiprocessing
import os
import tempfile
import time
from collections.abc import Iterator
from functools import cache
from multiprocessing.synchronize import Barrier
from pathlib import Path

os.environ["TF_CPP_MIN_LOG_LEVEL"] = "3"

import polars as pl
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq
import tensorflow as tf
from tensorflow_metadata.proto.v0 import schema_pb2
from tfx_bsl.coders import example_coder, sequence_example_coder

KINDS = {
    "bytes_list": (schema_pb2.BYTES, tf.string),
    "float_list": (schema_pb2.FLOAT, tf.float32),
    "int64_list": (schema_pb2.INT, tf.int64),
}


def records(paths: list[str], parallel: int | None = None) -> tf.data.Dataset:
    rows = 64 if "images" in paths[0] else 2048
    compression = "GZIP" if paths[0].endswith(".gz") else ""
    return tf.data.TFRecordDataset(paths, compression, buffer_size=1 << 20, num_parallel_reads=parallel).batch(rows)


@cache
def features(path: str) -> tuple[dict[str, tuple[str, set[int]]], dict[str, str]]:
    """Each context feature's kind and lengths, and each feature list's kind."""
    context: dict[str, tuple[str, set[int]]] = {}
    lists: dict[str, str] = {}
    for payload in next(records([path]).as_numpy_iterator()):
        record = tf.train.SequenceExample.FromString(payload)
        for name, feature in record.context.feature.items():
            kind = feature.WhichOneof("kind")
            context.setdefault(name, (kind, set()))[1].add(len(getattr(feature, kind).value))
        for name, steps in record.feature_lists.feature_list.items():
            lists[name] = steps.feature[0].WhichOneof("kind")
    return context, lists


def arrow_batches(path: str, only: str | None = None) -> Iterator[pa.RecordBatch]:
    context, lists = features(path)
    schema = schema_pb2.Schema()
    for name in [only] if only else context:
        schema.feature.add(name=name, type=KINDS[context[name][0]][0])
    if lists and not only:
        steps = schema.feature.add(name="steps", type=schema_pb2.STRUCT)
        for name, kind in lists.items():
            steps.struct_domain.feature.add(name=name, type=KINDS[kind][0])
        decoder = sequence_example_coder.SequenceExamplesToRecordBatchDecoder("steps", schema.SerializeToString())
    else:
        decoder = example_coder.ExamplesToRecordBatchDecoder(schema.SerializeToString())
    for payloads in records([path]).as_numpy_iterator():
        yield decoder.DecodeBatch(payloads.tolist())


def tfx_shard(job: str, path: str, out: str, held: list[pa.RecordBatch]) -> None:
    if job == "query":
        for batch in arrow_batches(path, "label"):
            pc.value_counts(batch[0].flatten())
    elif job == "decode":
        for _ in arrow_batches(path):
            pass
    elif job == "write":
        with tf.io.TFRecordWriter(out) as writer:
            for batch in held:
                for payload in example_coder.RecordBatchToExamples(batch):
                    writer.write(payload)
    elif job == "polars":
        frame = pl.DataFrame(pa.Table.from_batches(arrow_batches(path)))
        frame.write_parquet(out, compression="zstd", compression_level=1)
    else:
        batches = arrow_batches(path)
        first = next(batches)
        with pq.ParquetWriter(out, first.schema, compression="zstd", compression_level=1) as writer:
            writer.write_table(pa.Table.from_batches([first, *batches]))


def tfx_worker(job: str, paths: list[str], runs: int, out: str, barrier: Barrier) -> None:
    held = {path: list(arrow_batches(path)) if job == "write" else [] for path in paths}
    for path in paths:
        features(path)
    for _ in range(runs):
        barrier.wait()
        for path in paths:
            tfx_shard(job, path, f"{out}/{Path(path).name}", held[path])
        barrier.wait()


def tfx_seconds(job: str, paths: list[str], runs: int, out: str) -> float:
    spawn = multiprocessing.get_context("spawn")
    cores = min(len(os.sched_getaffinity(0)), len(paths))
    barrier = spawn.Barrier(cores + 1, timeout=600)
    workers = [spawn.Process(target=tfx_worker, args=(job, paths[i::cores], runs, out, barrier)) for i in range(cores)]
    for worker in workers:
        worker.start()
    times = []
    for _ in range(runs):
        barrier.wait()
        start = time.perf_counter()
        barrier.wait()
        times.append(time.perf_counter() - start)
    for worker in workers:
        worker.join()
    return min(times)


def tf_data_seconds(job: str, paths: list[str], runs: int) -> float:
    context, lists = features(paths[0])
    spec = {}
    for name in ["label"] if job == "query" else context:
        kind, lengths = context[name]
        dtype = KINDS[kind][1]
        shape = [max(lengths)]
        fixed = tf.io.FixedLenFeature(shape, dtype, tf.zeros(shape, dtype))
        spec[name] = fixed if len(lengths) == 1 else tf.io.RaggedFeature(dtype)
    steps = {name: tf.io.FixedLenSequenceFeature([], KINDS[kind][1]) for name, kind in lists.items()}

    def parse(payloads: tf.Tensor) -> object:
        if steps and job == "decode":
            return tf.io.parse_sequence_example(payloads, spec, steps)
        return tf.io.parse_example(payloads, spec)

    times = []
    for parallel in (None, len(os.sched_getaffinity(0))):
        data = records(paths, parallel).map(parse, num_parallel_calls=tf.data.AUTOTUNE)
        drain = tf.function(lambda data=data: data.reduce(0, lambda n, _: n + 1))
        drain()
        for _ in range(runs):
            start = time.perf_counter()
            drain()
            times.append(time.perf_counter() - start)
    return min(times)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("workload", type=Path)
    parser.add_argument("--jobs", nargs="+", default=["query", "decode", "parquet", "write"])
    parser.add_argument("--runs", type=int, default=3)
    args = parser.parse_args()
    paths = sorted(map(str, args.workload.glob("part-*")))
    seconds: dict[str, dict[str, float]] = {}
    written: dict[str, int] = {}
    for job in args.jobs:
        if job == "write" and features(paths[0])[1]:
            continue  # tfx-bsl has no SequenceExample encoder
        with tempfile.TemporaryDirectory() as out:
            seconds[job] = {"tfx-bsl": round(tfx_seconds(job, paths, args.runs, out), 3)}
            written[job] = sum(p.stat().st_size for p in Path(out).iterdir())
        if job == "parquet":
            with tempfile.TemporaryDirectory() as out:
                seconds[job]["polars"] = round(tfx_seconds("polars", paths, args.runs, out), 3)
        if job in ("query", "decode"):
            seconds[job]["tf.data"] = round(tf_data_seconds(job, paths, args.runs), 3)
    print(json.dumps({"workload": args.workload.name, "seconds": seconds, "bytes": written}))
