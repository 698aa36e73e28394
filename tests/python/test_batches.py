"""What a loader's batch looks like."""

import datetime
import gzip
import math
import subprocess
import sys

import numpy as np
import pyarrow as pa
import pytest
import tfarrow
from rows import ROWS, write_examples
from workloads import entry, floats, ints


@pytest.fixture
def batch_of(tmp_path):
    def load(columns, **options):
        table = pa.table(columns)
        with pa.ipc.new_file(tmp_path / "t.arrow", table.schema) as writer:
            writer.write_table(table)
        return next(iter(tfarrow.loader(tmp_path / "t.arrow", batch_size=99, **options)))

    return load


def as_lists(batch):
    return {name: as_lists(value) if isinstance(value, dict) else value.tolist() for name, value in batch.items()}


def test_records_of_every_kind_of_value(data):
    loader = tfarrow.loader(data, batch_size=500, shuffle=True, fill=-1, provenance=True)
    for batch in loader:
        rows = [ROWS[5000 * int(file[-1]) + n] for file, n in zip(batch["_file"], batch["_record"], strict=True)]
        lists = as_lists(batch)
        for name in ("id", "price", "score"):
            assert lists[name] == [-1 if row[name] is None else row[name] for row in rows]
        for name in ("text", "blob"):
            assert lists[name] == [row[name] for row in rows] and batch[name].dtype == object
        tokens = [row["tokens"] or [] for row in rows]
        longest = max(map(len, tokens))
        assert lists["tokens"] == [own + [-1] * (longest - len(own)) for own in tokens]
        assert lists["tokens_length"] == list(map(len, tokens))
        steps = [row["steps"] or [] for row in rows]
        assert lists["steps_length"] == list(map(len, steps))
        assert lists["steps_length_2"] == [[2, 0, 0] if own else [0, 0, 0] for own in steps]
        assert lists["steps"] == [[own[0] if own else [-1, -1], [-1, -1], [-1, -1]] for own in steps]
        assert all(array.flags.writeable and array.flags.c_contiguous for array in batch.values())


def test_numbers_keep_their_types(batch_of):
    names = [f"{kind}{bits}" for kind in ("int", "uint", "float") for bits in (16, 32, 64)] + ["int8", "uint8", "bool"]
    batch = batch_of(
        {name: pa.array(np.array([0, 1, 0], name), mask=np.array([0, 0, 1], bool)) for name in names}, fill=1
    )
    assert all(batch[name].dtype == name and batch[name].tolist() == [0, 1, 1] for name in names)
    day = datetime.datetime(2020, 1, 2)
    batch = batch_of(
        {"t": pa.array([day], pa.timestamp("us")), "d": [day.date()], "s": pa.array([3], pa.duration("s"))}
    )
    assert as_lists(batch) == {"t": [day], "d": [day], "s": [datetime.timedelta(seconds=3)]}


def test_tensors_structs_and_text_have_their_shapes(batch_of):
    images = np.arange(24, dtype="uint8").reshape(2, 3, 4)
    step = pa.struct({"xy": pa.list_(pa.float32(), 2), "words": pa.list_(pa.string())})
    columns = {
        "image": pa.FixedShapeTensorArray.from_numpy_ndarray(images),
        "steps": pa.array([[{"xy": [1, 2], "words": ["a", None]}, {"xy": [3, 4], "words": []}], None], pa.list_(step)),
        "place": pa.array([None, {"n": 1, "name": "b"}]),
        "kind": pa.array(["x", None]).dictionary_encode(),
    }
    assert as_lists(batch_of(columns, fill={"place": 7, "kind": "?"})) == {
        "image": images.tolist(),
        "steps": {
            "xy": [[[1, 2], [3, 4]], [[0, 0], [0, 0]]],
            "words": [[["a", None], ["", ""]], [["", ""], ["", ""]]],
            "words_length": [[2, 0], [0, 0]],
        },
        "steps_length": [2, 0],
        "place": {"n": [7, 1], "name": [None, "b"]},
        "kind": ["x", "?"],
    }
    assert batch_of({"steps": columns["steps"]}, pad={"steps": 5, "steps.words": 3})["steps"]["words"].shape == (
        2,
        5,
        3,
    )


def test_a_longer_list_is_an_error_unless_it_may_be_cut(batch_of):
    columns = {"x": [[1], [1, 2, 3]]}
    assert as_lists(batch_of(columns, pad={"x": 4}, fill=9)) == {"x": [[1, 9, 9, 9], [1, 2, 3, 9]], "x_length": [1, 3]}
    assert as_lists(batch_of(columns, pad={"x": 2}, truncate=True)) == {"x": [[1, 0], [1, 2]], "x_length": [1, 2]}
    with pytest.raises(tfarrow.SchemaError, match='row 1: "x" has 3 values, and is padded to 2'):
        batch_of(columns, pad={"x": 2})
    with pytest.raises(tfarrow.SchemaError, match="too large"):
        batch_of(columns, pad={"x": 2**32 - 1})


MEGABYTE = b"x" * 10**6
ONE_LONG = [[1] * (2_000_000 if row == 7 else 3) for row in range(256)]
STEPS = pa.array([list(range(100_000))])
# Small files whose first batch takes 4 GB or more.
TOO_LARGE = {
    "numbers": (lambda: {"x": ONE_LONG}, {}),
    "booleans": (lambda: {"x": [[True]] * 256}, {"pad": {"x": 16_000_000}}),
    "text": (lambda: {"x": [["a"]] * 256}, {"pad": {"x": 2_000_000}}),
    "a long fill": (lambda: {"x": [["a"]] * 256}, {"pad": {"x": 1000}, "fill": {"x": "?" * 20_000}}),
    "lengths": (lambda: {"x": [[[]]] * 256}, {"pad": {"x": 2_000_000}}),
    "a dictionary": (lambda: {"x": pa.DictionaryArray.from_arrays([0] * 5000, [MEGABYTE])}, {"batch_size": 5000}),
    "windows": (lambda: {"x": STEPS}, {"window": ("x", 50_000), "batch_size": 10_000}),
    "beside windows": (lambda: {"x": STEPS, "y": [MEGABYTE]}, {"window": ("x", 2), "batch_size": 5000}),
}
FIRST_BATCH = """
import resource, sys, numpy, tfarrow
loader = tfarrow.loader(sys.argv[1], threads=1, **eval(sys.argv[2]))
in_use = int(open("/proc/self/statm").read().split()[0]) * resource.getpagesize()
resource.setrlimit(resource.RLIMIT_AS, (in_use + 2 * 10**9,) * 2)
try:
    print(next(iter(loader))["x"].shape)
except tfarrow.Error as error:
    print(error)
"""


def first_batch_in_little_memory(path, options):
    command = [sys.executable, "-c", FIRST_BATCH, path, repr({"batch_size": 256} | options)]
    return subprocess.run(command, capture_output=True, text=True, check=True, timeout=300).stdout


@pytest.mark.skipif(sys.platform != "linux", reason="limits the address space")
@pytest.mark.parametrize("name", TOO_LARGE)
def test_a_batch_that_memory_cannot_hold_is_an_error(tmp_path, name):
    columns, options = TOO_LARGE[name]
    table = pa.table(columns())
    with pa.ipc.new_file(tmp_path / "t.arrow", table.schema) as writer:
        writer.write_table(table)
    said = first_batch_in_little_memory(tmp_path / "t.arrow", options)
    assert "too large" in said and "memory is not free" in said
    assert name != "numbers" or "row 7" in said


@pytest.mark.skipif(sys.platform != "linux", reason="limits the address space")
def test_records_are_decoded_only_while_memory_can_hold_their_batch(tmp_path):
    # An absent tensor takes its whole size.
    write_examples(tmp_path / "a", [[entry("id", ints([n]))] for n in range(1000)] + [[entry("x", ints([0] * 10**6))]])
    options = {"type": {"x": "int64[1000000]"}, "fill": 0}
    assert "too large" in first_batch_in_little_memory(tmp_path / "a", options | {"batch_size": 1000})
    batch = next(iter(tfarrow.loader(tmp_path / "a", batch_size=40, threads=1, **options)))
    assert batch["id"].tolist() == list(range(40)) and batch["x"].shape == (40, 10**6)


@pytest.mark.parametrize("store_as", [bytes, gzip.compress])
def test_a_null_number_names_its_record(tmp_path, store_as):
    for name, absent in (("a", None), ("b", 77)):
        write_examples(
            tmp_path / name, [[entry("id", ints([n]))] + [entry("x", floats([n]))] * (n != absent) for n in range(99)]
        )
        (tmp_path / name).write_bytes(store_as((tmp_path / name).read_bytes()))
    offset = tfarrow.read(tmp_path / "b", provenance=True, rows=[77])["_offset"][0].as_py()
    with pytest.raises(tfarrow.SchemaError, match='"x" is NULL') as failure:
        list(tfarrow.loader(tmp_path, batch_size=8, shuffle=True, where="id % 2 = 1"))
    assert (failure.value.file, failure.value.record, failure.value.offset) == (str(tmp_path / "b"), 77, offset)
    assert sum(np.isnan(batch["x"]).sum() for batch in tfarrow.loader(tmp_path, batch_size=8, fill=math.nan)) == 1


def test_a_fill_is_never_bent_to_fit_and_mistakes_are_named(batch_of):
    small = {"x": pa.array([1, None], pa.uint8())}
    for fill in (-1, 256, 0.5, math.nan, {"x": "text"}):
        with pytest.raises(tfarrow.SchemaError, match="fill, which is no uint8"):
            batch_of(small, fill=fill)
    assert as_lists(batch_of({"x": pa.array([1], pa.uint8())}, fill=-1)) == {"x": [1]}
    for columns, options, complaint in [
        (small, {"fill": {"y": 0}}, '"y"'),
        (small, {"pad": {"x": 3}}, "too few lists"),
        (small, {"window": ("x", 3)}, "over a list"),
        ({"x": [[1]], "x_length": [1]}, {}, "would take the name"),
        ({"x": [datetime.time(1)]}, {}, "NumPy has no type"),
    ]:
        with pytest.raises(tfarrow.UsageError, match=complaint):
            batch_of(columns, **options)


def test_lists_of_the_fixed_size_0_are_shuffled(tmp_path):
    table = pa.table({"id": range(5), "nothing": pa.array([[]] * 5, pa.list_(pa.float32(), 0))})
    with pa.ipc.new_file(tmp_path / "a.arrow", table.schema) as writer:
        writer.write_table(table)
    [batch] = tfarrow.loader(tmp_path / "a.arrow", batch_size=5, shuffle=True)
    assert sorted(batch["id"]) == [0, 1, 2, 3, 4] and batch["nothing"].shape == (5, 0)
