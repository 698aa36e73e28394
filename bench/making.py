#!/usr/bin/env python3
"""Time making a TFDS folder of a folder of JPEGs, beside TFDS's own builder.

    making.py BINARY [--pictures N]

tfarrow is timed as a whole process, and TFDS from after its imports. Each has its best time. TFDS writes only TFRecord,
so tfarrow is timed with `--container tfrecord`, and with its default, which writes ArrayRecord too. TFDS then loads the
folders, which must have the same pictures in each class. The peak memory is tfarrow's, for a tenth of the pictures
and for all.
"""

import argparse
import contextlib
import hashlib
import io
import os
import shutil
import sys
import tempfile
import time
from collections import Counter
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np
from compare import run
from PIL import Image

os.environ.setdefault("TF_CPP_MIN_LOG_LEVEL", "2")
import tensorflow_datasets as tfds

TARGET = 10.0
# The listing grows with the input, by this much for each file at most. Nothing else may.
LISTED_BYTES = 2048
MOST_GROWTH = 1.5
CLASSES = [f"class{n:02}" for n in range(20)]
DISTINCT_PICTURES = 50
RUNS = 3
CONTAINERS = {"TFRecord": ["--container", "tfrecord"], "both containers": []}


def jpeg(seed: int) -> bytes:
    """About 45 kB, as a photograph of its size has."""
    coarse = np.random.default_rng(seed).integers(0, 256, (48, 64, 3), dtype=np.uint8)
    content = io.BytesIO()
    Image.fromarray(coarse).resize((500, 375), Image.Resampling.BICUBIC).save(content, "JPEG", quality=70)
    return content.getvalue()


def write_pictures(folder: Path, count: int) -> None:
    pictures = [jpeg(seed) for seed in range(DISTINCT_PICTURES)]
    for name in CLASSES:
        (folder / name).mkdir(parents=True)
    for n in range(count):
        # Decoders ignore what follows a picture, and it makes every file differ.
        (folder / CLASSES[n % len(CLASSES)] / f"{n:06}.jpg").write_bytes(pictures[n % len(pictures)] + b"%d" % n)


def ours(binary: Path, pictures: Path, out: Path, options: list[str]) -> tuple[float, float]:
    """Seconds and peak MiB."""
    results = []
    for _ in range(RUNS):
        shutil.rmtree(out, ignore_errors=True)
        results.append(run([binary, "convert", pictures, "--format", "tfds", "-o", f"{out}/", *options]))
    return min(seconds for seconds, _ in results), max(peak for _, peak in results)


def theirs(pictures: Path, data_dir: Path) -> tuple[float, Path]:
    """Seconds, and the folder that TFDS has made."""

    def examples() -> Iterator[tuple[str, dict[str, Any]]]:
        for path in sorted(pictures.glob("*/*.jpg")):
            name = str(path.relative_to(pictures))
            label = path.parent.name
            yield name, {"image": path, "file_name": name, "label": label, "label_name": label}

    features = {
        "image": tfds.features.Image(),
        "file_name": tfds.features.Text(),
        "label": tfds.features.ClassLabel(names=CLASSES),
        "label_name": tfds.features.Text(),
    }
    times = []
    for _ in range(RUNS):
        shutil.rmtree(data_dir, ignore_errors=True)
        start = time.perf_counter()
        builder = tfds.dataset_builders.store_as_tfds_dataset(
            name="pictures",
            version="1.0.0",
            features=tfds.features.FeaturesDict(features),
            split_datasets={"train": examples()},
            data_dir=str(data_dir),
        )
        times.append(time.perf_counter() - start)
    return min(times), Path(builder.data_dir)


def contents(folder: Path) -> Counter[tuple[int, bytes]]:
    builder = tfds.builder_from_directory(str(folder))
    rows = builder.as_dataset("train", decoders={"image": tfds.decode.SkipDecoding()})
    return Counter((int(row["label"]), hashlib.sha1(row["image"]).digest()) for row in rows.as_numpy_iterator())


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("binary", type=Path)
    parser.add_argument("--pictures", type=int, default=20_000)
    arguments = parser.parse_args()
    binary = arguments.binary.resolve()
    count = arguments.pictures
    tfds.disable_progress_bar()

    with tempfile.TemporaryDirectory() as scratch:
        folder = Path(scratch)
        write_pictures(folder / "tenth", count // 10)
        write_pictures(folder / "all", count)
        with contextlib.redirect_stdout(io.StringIO()):
            their_seconds, their_folder = theirs(folder / "all", folder / "tfds")
        expected = contents(their_folder)
        print(f"{count:,} pictures: TFDS {their_seconds:.2f} s")
        all_hold = True
        for name, options in CONTAINERS.items():
            _, small_peak = ours(binary, folder / "tenth", folder / "out", options)
            seconds, peak = ours(binary, folder / "all", folder / "out", options)
            if contents(folder / "out") != expected:
                sys.exit("the two folders have different pictures or labels")
            ratio = their_seconds / seconds
            most = small_peak * MOST_GROWTH + count * LISTED_BYTES / 2**20
            print(f"tfarrow, {name}: {seconds:.2f} s, {ratio:.1f}x (target {TARGET})")
            print(f"  peak memory: {small_peak:.0f} MiB for a tenth, {peak:.0f} MiB for all (at most {most:.0f})")
            all_hold &= ratio >= TARGET and peak <= most
    return int(not all_hold)


if __name__ == "__main__":
    sys.exit(main())
