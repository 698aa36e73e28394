#!/usr/bin/env python3
"""Time what a model is really fed, beside the fastest peer, and measure the loader's memory.

    feed.py BINARY DIR [epochs memory]

    epochs  each side's better of two epochs, after one to warm up
    memory  the peak after one epoch and after ten, and on ten times the data

photos      JPEGs of ImageNet's sizes, as shuffled uint8 batches [64, 224, 224, 3] of random crops, flipped at random.
            The peer is tf.data, which decodes only the crop.
documents   token lists of uneven length, packed into rows of 2,048 with segments and positions.
            The peer is Grain over ArrayRecord, in a process for each core.

The data is made in DIR if it is not there. A release build of the package must be installed.
"""

import io
import multiprocessing
import os
import sys
import time
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import numpy as np
from by_number import run_parts
from training import apart, is_memory_flat
from workloads import blobs, entry, example, frame, ints

TARGETS = {"photos": 1.2, "documents": 15.0}
PHOTOS, DOCUMENTS, SIDE, ROW = 4000, 40_000, 224, 2048
CORES = len(os.sched_getaffinity(0))


def photos(rng: np.random.Generator) -> Iterator[bytes]:
    """Noise whose spectrum falls as a photograph's does: about 115 kB each."""
    from PIL import Image

    def one() -> bytes:
        height, width = [(375, 500), (500, 375), (333, 500), (480, 640)][rng.integers(4)]
        falloff = np.hypot(*np.meshgrid(np.fft.rfftfreq(width), np.fft.fftfreq(height))) + 0.004
        planes = np.fft.irfft2(np.fft.rfft2(rng.standard_normal((3, height, width))) / falloff**1.2, (height, width))
        pixels = 128 + 45 * (planes[0] + 0.3 * planes) / planes.std()
        out = io.BytesIO()
        picture = Image.fromarray(pixels.clip(0, 255).astype("u1").transpose(1, 2, 0))
        picture.save(out, "JPEG", quality=86, subsampling=int(rng.choice([0, 2])))
        return out.getvalue()

    made = [one() for _ in range(200)]
    return (example([entry("image", blobs(made[n % 200])), entry("label", ints([n]))]) for n in range(PHOTOS))


def lengths() -> np.ndarray:
    return np.random.default_rng(1).lognormal(5.6, 0.9, DOCUMENTS).clip(8, ROW).astype(int)


def documents(rng: np.random.Generator) -> Iterator[bytes]:
    def tokens(count: int) -> list[int]:
        return (1 + rng.zipf(1.1, count) % 50_000).tolist()

    return (example([entry("tokens", ints(tokens(n)))]) for n in lengths())


def best(epoch: Callable[[], int], wanted: int) -> float:
    times = []
    for _ in range(3):
        start = time.perf_counter()
        got = epoch()
        times.append(time.perf_counter() - start)
        assert got == wanted, f"{got} in an epoch, not {wanted}"
    return min(times[1:])


def count_pictures(pictures: np.ndarray) -> int:
    assert pictures.shape[1:] == (SIDE, SIDE, 3) and pictures.dtype == np.uint8
    return len(pictures)


def loader_of(data: Path, name: str) -> Any:
    import tfarrow

    if name == "photos":
        decode = {"image": tfarrow.Image((SIDE, SIDE), crop="random", flip=True)}
        return tfarrow.loader(data, batch_size=64, shuffle=True, decode=decode)
    return tfarrow.loader(data, batch_size=8, shuffle=True, pack={"tokens": ROW})


def ours(data: Path) -> float:
    loader = loader_of(data, data.stem)
    if data.stem == "photos":
        return best(lambda: sum(count_pictures(batch["image"]) for batch in loader), PHOTOS)
    print(f"documents: {lengths().sum() / sum(batch['tokens'].size for batch in loader):.2%} of the cells are real")
    return best(lambda: sum(int(np.count_nonzero(batch["tokens_segment"])) for batch in loader), lengths().sum())


def tf_data(data: Path) -> float:
    import tensorflow as tf

    def picture(payload: tf.Tensor) -> tf.Tensor:
        encoded = tf.io.parse_single_example(payload, {"image": tf.io.FixedLenFeature([], tf.string)})["image"]
        shape, anywhere = tf.io.extract_jpeg_shape(encoded), tf.zeros([1, 0, 4])
        start, size, _ = tf.image.sample_distorted_bounding_box(
            shape, anywhere, min_object_covered=0, area_range=(0.08, 1), use_image_if_no_bounding_boxes=True
        )
        crop = tf.io.decode_and_crop_jpeg(encoded, tf.concat([start[:2], size[:2]], 0), 3)
        return tf.image.random_flip_left_right(tf.cast(tf.image.resize(crop, (SIDE, SIDE)), tf.uint8))

    records = tf.data.TFRecordDataset(str(data), buffer_size=1 << 20).shuffle(1000)

    def timed(threads: int) -> float:
        batches = records.map(picture, threads).batch(64).prefetch(2)
        return best(lambda: sum(map(count_pictures, batches.as_numpy_iterator())), PHOTOS)

    # Its own tuning sometimes settles on too few threads.
    return min(timed(tf.data.AUTOTUNE), timed(2 * CORES))


def grain_part(path: str, part: int, parts: int) -> int:
    import grain
    from tensorflow.core.example.example_pb2 import Example

    def parse(payload: bytes) -> dict[str, np.ndarray]:
        return {"tokens": np.asarray(Example.FromString(payload).features.feature["tokens"].int64_list.value)}

    rows = grain.MapDataset.source(grain.sources.ArrayRecordDataSource(path)).shuffle(seed=1)[part::parts].map(parse)
    stream = rows.to_iter_dataset(grain.ReadOptions(num_threads=0, prefetch_buffer_size=0))
    packed = grain.experimental.FirstFitPackIterDataset(stream, length_struct={"tokens": ROW}, num_packing_bins=32)
    return sum(int(np.count_nonzero(batch["tokens_segment_ids"])) for batch in packed.batch(8))


def with_grain(data: Path) -> float:
    from array_record.python.array_record_module import ArrayRecordWriter

    copy = data.with_suffix(".array_record")
    if not copy.exists():
        writer = ArrayRecordWriter(str(copy), "group_size:1")
        for payload in documents(np.random.default_rng(0)):
            writer.write(payload)
        writer.close()
    with multiprocessing.get_context("spawn").Pool(CORES) as pool:
        parts = [(str(copy), part, CORES) for part in range(CORES)]
        return best(lambda: sum(pool.starmap(grain_part, parts, 1)), lengths().sum())


def made(root: Path, name: str) -> Path:
    data = root / f"{name}.tfrecord"
    if not data.exists():
        records = {"photos": photos, "documents": documents}[name](np.random.default_rng(0))
        data.write_bytes(b"".join(map(frame, records)))
    return data


def epochs(_: Path, root: Path) -> bool:
    all_hold = True
    for name, peer in [("photos", tf_data), ("documents", with_grain)]:
        data = made(root, name)
        theirs = peer(data)
        [own] = apart(ours, [(data,)])
        print(f"{name}: {own:.2f} s against {theirs:.2f} s, {theirs / own:.2f}x (target {TARGETS[name]})", flush=True)
        all_hold &= theirs / own >= TARGETS[name]
    return all_hold


def memory(_: Path, root: Path) -> bool:
    index_bytes = {"photos": 8 * PHOTOS, "documents": 32 * DOCUMENTS}
    return all([is_memory_flat(loader_of, made(root, name), name, size) for name, size in index_bytes.items()])


if __name__ == "__main__":
    sys.exit(run_parts(__doc__, epochs, memory))
