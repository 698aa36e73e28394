"""ArrayRecord, against Google's package and TensorFlow Datasets."""

import itertools
import json
import random
import shutil

import pytest
import tfarrow
from workloads import blobs, entry, example, floats, frame, ints

CODECS = ["uncompressed", "zstd:3", "zstd:19,window_log:24", "brotli:2", "brotli:9,window_log:26", "snappy"]


def payloads():
    """Examples, bytes that are no message, and records that are empty or span several blocks."""
    chance = random.Random(1)

    def record(n):
        if n % 50 == 7:
            return chance.randbytes(chance.choice([0, 1, 65_400, 200_000]))
        numbers = [entry("id", ints([n, -n])), entry("x", floats([n / 3] * (n % 5)))]
        return example([*numbers, entry(f"text{n % 3}", blobs(b"word " * chance.randrange(40)))])

    return [record(n) for n in range(400)]


def google_writes(path, options, records):
    from array_record.python.array_record_module import ArrayRecordWriter

    writer = ArrayRecordWriter(str(path), options)
    for record in records:
        writer.write(record)
    writer.close()


def google_reads(path, numbers):
    from array_record.python.array_record_module import ArrayRecordReader

    reader = ArrayRecordReader(str(path))
    one_by_one = []
    for number in numbers[:20]:
        reader.seek(number)
        one_by_one.append(reader.read())
    return reader.num_records(), reader.read(numbers), one_by_one, reader.read_all(), reader.writer_options_string()


@pytest.mark.parametrize("codec", CODECS)
def test_googles_files_are_read_under_every_writer_option(apart, tmp_path, codec):
    records, numbers = payloads(), random.Random(2).choices(range(400), k=60)
    layouts = ["transpose:false", "transpose:true", "transpose:true,transpose_bucket_size:16"]
    for group, layout, padded in itertools.product([1, 37, 65536], layouts, ["false", "true"]):
        options = f"group_size:{group},{layout},pad_to_block_boundary:{padded},max_parallelism:2,{codec}"
        apart(google_writes, tmp_path / "file", options, records)
        data = tfarrow.open(tmp_path / "file", record="raw", columns="record")
        assert data.to_arrow()["record"].to_pylist() == records, options
        assert data.rows().take(numbers)["record"].to_pylist() == [records[n] for n in numbers], options
        assert data.count() == 400 and tfarrow.check(tmp_path / "file", record="raw").ok


@pytest.mark.parametrize("compression", [None, "none", "zstd:9", "brotli", "snappy"])
@pytest.mark.parametrize("group_size", [None, 37])
def test_google_reads_our_files_by_random_access(apart, tmp_path, compression, group_size):
    records, numbers = payloads() * 3, random.Random(3).choices(range(1200), k=100)
    (tmp_path / "in").write_bytes(b"".join(map(frame, records)))
    path = tmp_path / "out.array_record"
    tfarrow.convert(tmp_path / "in", path, record="raw", compression=compression, group_size=group_size)
    count, taken, one_by_one, everything, options = apart(google_reads, path, numbers)
    assert (count, everything) == (1200, records) and f"group_size:{group_size or 1}," in options
    assert taken == [records[n] for n in numbers] and one_by_one == taken[:20]


@pytest.mark.parametrize("compression", ["none", "zstd"])
def test_google_reads_a_footer_of_many_blocks(apart, tmp_path, compression):
    chance = random.Random(4)
    records = [chance.randbytes(chance.randrange(150)) for _ in range(50_000)]
    (tmp_path / "in").write_bytes(b"".join(map(frame, records)))
    path = tmp_path / "out.array_record"
    tfarrow.convert(tmp_path / "in", path, record="raw", compression=compression)
    numbers = chance.sample(range(len(records)), 100)
    count, taken, _, everything, _ = apart(google_reads, path, numbers)
    assert (count, everything) == (len(records), records) and taken == [records[n] for n in numbers]


@pytest.mark.filterwarnings("ignore::tfarrow.DataWarning")
@pytest.mark.parametrize("threads", [1, 4])
def test_a_padded_file_that_has_lost_or_repeated_a_whole_chunk_is_damaged_in_any_range(apart, tmp_path, threads):
    block = 1 << 16
    chance = random.Random(3)
    # Each record has a block to itself. The last has two, so that the footer still stands after its listed start.
    records = [example([entry("blob", blobs(chance.randbytes(size)))]) for size in [60_000] * 200 + [100_000]]
    path = tmp_path / "t.array_record"
    apart(google_writes, path, "group_size:1,pad_to_block_boundary:true,uncompressed", records)
    whole = path.read_bytes()
    path.write_bytes(whole + whole)
    assert tfarrow.read(path, infer="sample", threads=threads).num_rows == 2 * len(records)
    lost = whole[: 100 * block] + whole[101 * block :]
    repeated = whole[: 101 * block] + whole[100 * block :]
    for damaged in [lost, repeated, repeated + whole, whole + repeated, whole[: 3 * block] + whole]:
        path.write_bytes(damaged)
        with pytest.raises(tfarrow.DataError, match="footer"):
            tfarrow.read(path, infer="sample", threads=threads)


def test_google_reads_an_empty_file_and_a_salvaged_one(apart, tmp_path):
    (tmp_path / "none").write_bytes(b"")
    tfarrow.convert(tmp_path / "none", tmp_path / "none.array_record")
    assert apart(google_reads, tmp_path / "none.array_record", [])[0] == 0
    apart(google_writes, tmp_path / "cut.array_record", "group_size:5", payloads())
    (tmp_path / "cut.array_record").write_bytes((tmp_path / "cut.array_record").read_bytes()[:-70_000])
    assert not tfarrow.check(tmp_path / "cut.array_record", record="raw", salvage=tmp_path / "saved").ok
    assert apart(google_reads, tmp_path / "saved/cut.array_record", [399])[3] == payloads()


def tfds_writes(root):
    import numpy as np
    import tensorflow_datasets as tfds

    tfds.core.utils.gcs_utils._is_gcs_disabled = True
    features = {
        "id": np.int64,
        "label": tfds.features.ClassLabel(names=["cat", "dog"]),
        "grid": tfds.features.Tensor(shape=(2, 2), dtype=np.float32),
    }

    def split(ids):
        return [(n, {"id": n, "label": n % 2, "grid": np.full((2, 2), n, np.float32)}) for n in ids]

    splits = {"train": split(range(20)), "test": split(range(20, 25))}
    builder = tfds.dataset_builders.AdhocBuilder(
        name="pets",
        version="1.0.0",
        features=tfds.features.FeaturesDict(features),
        split_datasets=splits,
        data_dir=root,
    )
    builder.download_and_prepare(download_config=tfds.download.DownloadConfig(try_download_gcs=False))
    return str(builder.data_dir)


def tfds_loads(folder, as_source):
    import numpy as np
    import tensorflow_datasets as tfds

    builder = tfds.builder_from_directory(str(folder))
    splits = builder.as_data_source() if as_source else tfds.as_numpy(builder.as_dataset())

    def plain(value):
        return {k: plain(v) for k, v in value.items()} if isinstance(value, dict) else np.asarray(value).tolist()

    return {name: sorted(repr(sorted(plain(row).items())) for row in rows) for name, rows in splits.items()}


def test_a_tfds_folder_converts_to_one_of_the_other_container(apart, tmp_path):
    shutil.copytree(apart(tfds_writes, tmp_path / "built"), tmp_path / "original")
    tfarrow.convert(tmp_path / "original", f"{tmp_path}/there/", format="array_record")
    tfarrow.convert(tmp_path / "there", f"{tmp_path}/back/", format="tfrecord")
    assert json.loads((tmp_path / "there/dataset_info.json").read_text())["fileFormat"] == "array_record"
    expected = apart(tfds_loads, tmp_path / "original", False)
    assert apart(tfds_loads, tmp_path / "there", True) == expected == apart(tfds_loads, tmp_path / "back", False)
    assert tfarrow.read(tmp_path / "there") == tfarrow.read(tmp_path / "original")
    tfarrow.convert(tmp_path / "original", f"{tmp_path}/some/", format="array_record", sample=3)
    some = apart(tfds_loads, tmp_path / "some", True)
    assert sum(map(len, some.values())) == 3 and all(set(some[name]) <= set(expected[name]) for name in some)
