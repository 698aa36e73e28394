"""Random data sets keep their splits, features and values round TFDS, Hugging Face, Parquet and records.

`datasets` makes each one. After each step, the real library of that format has to find what was put in.
"""

import io
import os
import random
from dataclasses import dataclass, field

import numpy as np
import pyarrow.parquet as pq
import pytest
import tfarrow
from in_tfds import described, loaded
from PIL import Image

pytestmark = pytest.mark.filterwarnings("ignore::tfarrow.Note")
SEEDS = range(int(os.environ.get("TFARROW_ROUND_TRIPS", 5)))
NUMBERS = ["bool", "int8", "int32", "int64", "uint8", "float32", "float64"]


@dataclass
class Feature:
    kind: str
    dtype: str = ""
    shape: tuple = ()
    names: list = field(default_factory=list)
    members: dict = field(default_factory=dict)
    item: "Feature | None" = None


def random_feature(rng, depth=0, is_in_list=False):
    """A record holds two levels of lists, and a tensor is one."""
    kinds = ["number", "text", "image", "label", "tensor"]
    if depth < 2:
        kinds += ["struct"] if is_in_list else ["struct", "list", "list"]
    match kind := rng.choice(kinds):
        case "number":
            return Feature(kind, rng.choice(NUMBERS))
        case "tensor":
            shape = tuple(rng.randint(1, 3) for _ in range(rng.randint(2, 3)))
            return Feature(kind, rng.choice(["int32", "uint8", "float32"]), shape)
        case "image":
            return Feature(kind, shape=(rng.randint(1, 3), rng.randint(1, 3), 3))
        case "label":
            return Feature(kind, names=rng.sample(["cat", "dog", "sea lion", "émeu", "7"], rng.randint(2, 5)))
        case "struct":
            return Feature(kind, members={name: random_feature(rng, depth + 1, is_in_list) for name in "pq"})
        case "list":
            return Feature(kind, item=random_feature(rng, depth + 1, True))
    return Feature(kind)


def random_numbers(rng, dtype, shape):
    numbers = np.random.default_rng(rng.getrandbits(32))
    if dtype == "bool":
        return (numbers.random(shape) < np.array(0.5)).tolist()
    if dtype.startswith("float"):
        # Plain records have only float32.
        return numbers.standard_normal(shape).astype("float32").tolist()
    limits = np.iinfo(dtype)
    return numbers.integers(limits.min, limits.max, shape, dtype, endpoint=True).tolist()


def random_value(rng, feature):
    match feature.kind:
        case "number" | "tensor":
            return random_numbers(rng, feature.dtype, feature.shape)
        case "image":
            return random_numbers(rng, "uint8", feature.shape)
        case "text":
            return rng.choice(["", "word", "żółw", "two\nlines"])
        case "label":
            return rng.randrange(len(feature.names))
        case "struct":
            return {name: random_value(rng, member) for name, member in feature.members.items()}
    return [random_value(rng, feature.item) for _ in range(rng.randint(0, 3))]


def changed(feature, value, change):
    """`value`, with `change` applied to all that is no struct or list."""
    if feature.kind == "struct":
        return {name: changed(member, value[name], change) for name, member in feature.members.items()}
    if feature.kind == "list":
        return [changed(feature.item, item, change) for item in value]
    return change(feature, value)


def to_png(feature, value):
    if feature.kind != "image":
        return value
    out = io.BytesIO()
    Image.fromarray(np.array(value, "uint8")).save(out, "png")
    return {"bytes": out.getvalue(), "path": None}


def decoded(feature, value):
    """A value that a library has given, as it was made."""
    if feature.kind == "image" and isinstance(value, bytes):
        value = Image.open(io.BytesIO(value))
    if feature.kind in ("image", "tensor"):
        return np.array(value).reshape(feature.shape).tolist()
    return value.decode() if isinstance(value, bytes) else value


def for_hub(feature, datasets):
    match feature.kind:
        case "number":
            return datasets.Value(feature.dtype)
        case "tensor":
            return getattr(datasets, f"Array{len(feature.shape)}D")(feature.shape, feature.dtype)
        case "image":
            return datasets.Image()
        case "text":
            return datasets.Value("string")
        case "label":
            return datasets.ClassLabel(names=feature.names)
        case "struct":
            return {name: for_hub(member, datasets) for name, member in feature.members.items()}
    return datasets.List(for_hub(feature.item, datasets))


def check_hub_feature(feature, found):
    kind = type(found).__name__
    match feature.kind:
        case "number":
            assert found.dtype == feature.dtype
        case "tensor":
            shape = ()
            while type(found).__name__ == "List":
                shape, found = (*shape, found.length), found.feature
            assert (shape or tuple(found.shape), found.dtype) == (feature.shape, feature.dtype)
        case "image":
            assert kind == "Image"
        case "text":
            assert found.dtype in ("string", "large_string")
        case "label":
            assert (kind, found.names) == ("ClassLabel", feature.names)
        case "struct":
            # Reading TFDS adds a column with the names of each label, and Hugging Face gets that too.
            assert sorted(name for name in found if not name.endswith("_name")) == sorted(feature.members)
            for name, member in feature.members.items():
                check_hub_feature(member, found[name])
        case "list":
            check_hub_feature(feature.item, found.feature)


def check_tfds_feature(feature, found):
    match feature.kind:
        case "number" | "tensor":
            assert found == ("Tensor", feature.dtype, feature.shape)
        case "image":
            assert found[:2] == ("Image", "uint8") and found[2] in (feature.shape, (None, None, 3))
        case "text":
            assert found[0] == "Text"
        case "label":
            assert found == ("ClassLabel", feature.names)
        case "struct":
            assert sorted(found) == sorted(feature.members)
            for name, member in feature.members.items():
                check_tfds_feature(member, found[name])
        case "list" if found[0] == "Tensor":
            assert found[1:] == (feature.item.dtype, (None, *feature.item.shape))
        case "list":
            assert found[0] in ("Sequence", "Dataset")
            check_tfds_feature(feature.item, found[1])


def transposed(value):
    """A dictionary of lists, which is how TFDS gives a sequence of dictionaries, as a list."""
    if not isinstance(value, dict):
        return value
    return [dict(zip(value, items, strict=True)) for items in zip(*map(transposed, value.values()), strict=True)]


def from_tfds(feature, value):
    if feature.kind == "struct":
        return {name: from_tfds(member, value[name]) for name, member in feature.members.items()}
    if feature.kind == "list":
        return [from_tfds(feature.item, item) for item in transposed(value)]
    return decoded(feature, value)


@pytest.fixture(scope="module")
def datasets(tmp_path_factory):
    os.environ.update(HF_HUB_OFFLINE="1", HF_HOME=str(tmp_path_factory.mktemp("home")))
    import datasets

    return datasets


@pytest.mark.parametrize("seed", SEEDS)
def test_a_data_set_is_the_same_after_any_formats_in_any_order(seed, datasets, apart, tmp_path):
    rng = random.Random(seed)
    root = Feature("struct", members={name: random_feature(rng) for name in "abcde"})
    names = rng.sample(["train", "validation", "test"], rng.randint(2, 3))
    splits = {name: [random_value(rng, root) for _ in range(rng.randint(2, 4))] for name in names}

    source = tmp_path / "start"
    features = datasets.Features(for_hub(root, datasets))
    for name, rows in splits.items():
        stored = datasets.Dataset.from_list([changed(root, row, to_png) for row in rows], features)
        (source / "data").mkdir(parents=True, exist_ok=True)
        stored.to_parquet(source / f"data/{name}-00000-of-00001.parquet")

    # Each order ends in a format whose library can tell what the others have kept.
    order = [*rng.sample(["tfds", "huggingface", "parquet", "tfrecord"], 4), rng.choice(["tfds", "huggingface"])]
    reading = {}
    for step, file_format in enumerate(order):
        output = tmp_path / f"step{step}"
        writing = {"partition_by": "split"} if file_format in ("parquet", "tfrecord") else {}
        if file_format == "tfrecord":
            # Records that are copied from TFDS would need its description, so the columns are named.
            writing |= {"write_schema": tmp_path / "schema.json", "columns": list(root.members)}
        tfarrow.convert(source, f"{output}/", format=file_format, **reading, **writing)
        source = output
        reading = {"schema": tmp_path / "schema.json"} if file_format == "tfrecord" else {}

        if file_format == "tfds":
            check_tfds_feature(root, apart(described, output))
            for as_source in [False, True]:
                found = apart(loaded, output, as_source)
                assert {name: [from_tfds(root, row) for row in rows] for name, rows in found.items()} == splits
        elif file_format == "huggingface":
            found = datasets.load_dataset(str(output), cache_dir=str(tmp_path / "cache"))
            check_hub_feature(root, found[names[0]].features)
            assert {name: [changed(root, row, decoded) for row in rows] for name, rows in found.items()} == splits
        elif file_format == "parquet":
            for name, rows in splits.items():
                found = pq.read_table(output / f"split={name}").to_pylist()
                assert [changed(root, row, decoded) for row in found] == rows
