"""What a field means, on its way from Hugging Face and TFDS through plans, SQL and files."""

import io
import json
import os
import warnings
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
import tfarrow
from PIL import Image

pytestmark = pytest.mark.filterwarnings("ignore::tfarrow.Note")
TFDS = Path(__file__).parents[1] / "fixtures/tfds"
PETS = {"labels": ["cat", "dog"]}
FILE = pa.struct([("bytes", pa.binary()), ("path", pa.string())])


@pytest.fixture(scope="module")
def datasets(tmp_path_factory):
    os.environ.update(HF_HUB_OFFLINE="1", HF_HOME=str(tmp_path_factory.mktemp("home")))
    import datasets

    return datasets


@pytest.fixture
def load(datasets, tmp_path):
    return lambda folder: datasets.load_dataset(str(tmp_path / folder), cache_dir=str(tmp_path / "cache"))["train"]


def png(shade):
    out = io.BytesIO()
    Image.new("L", (3, 2), shade).save(out, "png")
    return out.getvalue()


def meaning(field):
    return json.loads((field.metadata or {}).get(b"tfarrow.meaning", "null"))


def meanings(fields, prefix=""):
    """By dotted path."""
    found = {}
    for field in fields:
        inner = field.type
        while hasattr(inner, "value_field"):
            inner = inner.value_type
        found |= meanings(inner, f"{prefix}{field.name}.") if pa.types.is_struct(inner) else {}
        found |= {prefix + field.name: meaning(field)} if meaning(field) else {}
    return found


def marked(name, data_type, what):
    return pa.field(name, data_type, metadata={"tfarrow.meaning": json.dumps(what)} if what else None)


def write_pets(path, labels=PETS):
    step = pa.struct([marked("kind", pa.int64(), labels), ("x", pa.float32())])
    schema = pa.schema([
        ("id", pa.int64()), marked("image", pa.large_binary(), "image"), marked("label", pa.int64(), labels),
        marked("tags", pa.large_list(pa.int64()), labels), ("one", step), ("steps", pa.large_list(step)),
    ])  # fmt: skip
    own = {"kind": 1, "x": 0.5}
    rows = [{"id": n, "image": png(n), "label": n % 2, "tags": [0, 1], "one": own, "steps": [own]} for n in range(3)]
    pq.write_table(pa.Table.from_pylist(rows, schema), path)


@pytest.fixture(scope="module")
def hub(datasets, tmp_path_factory):
    """A data set of every kind of feature, and a folder with it as Parquet and as Arrow."""
    d = datasets
    label = d.ClassLabel(names=["cat", "dog"])
    features = d.Features({
        "id": d.Value("int32"), "image": d.Image(), "gray": d.Image(mode="L"), "frames": d.List(d.Image()),
        "sound": d.Audio(sampling_rate=8000, decode=False), "label": label, "tags": d.List(label),
        "objects": d.List({"mask": d.Image(), "kind": label, "box": d.List(d.Value("float32"), length=4)}),
        "grid": d.Array2D((2, 3), "float32"), "track": d.Array3D((None, 2, 2), "int16"),
        "grids": d.List(d.Array2D((1, 2), "uint8")), "pairs": d.List(d.List(d.Value("int64"), length=2), length=3),
        "words": d.LargeList(d.Value("string")), "blob": d.Value("binary"), "text": d.Translation(["de", "en"]),
        "film": d.Video(decode=False), "spent": {"time": d.Value("duration[s]"), "on": label},
    })  # fmt: skip

    def row(n):
        file = {"bytes": png(n), "path": f"{n}.png"}
        return {
            "id": n, "image": file if n else None, "gray": {"bytes": png(n), "path": None}, "frames": [file] * n,
            "sound": {"bytes": b"RIFF", "path": "s.wav"}, "label": n % 3 - 1, "tags": [1, 0][:n],
            "objects": [{"mask": file, "kind": 1, "box": [0, 0, 1, n]}] * n,
            "grid": [[n, 1, 2], [3, 4, 5]], "track": [[[1, 2], [3, n]]] * n, "grids": [[[n, 7]]] * n,
            "pairs": [[n, 1], [2, 3], [4, 5]], "words": ["a"] * n, "blob": png(n), "text": {"de": "ja", "en": "yes"},
            "film": {"bytes": b"film", "path": "f.mp4"}, "spent": {"time": n, "on": 0},
        }  # fmt: skip

    def stored(name):
        values = [row(n)[name] for n in range(4)]
        wanted = features.arrow_schema.field(name).type
        if name == "grids":
            return pa.array(values, pa.list_(wanted.value_type.storage_type)).cast(wanted)
        return pa.array(values, wanted)

    plain = pa.table([stored(name) for name in features], schema=features.arrow_schema)
    data = d.Dataset(plain, info=d.DatasetInfo(features=features))
    folder = tmp_path_factory.mktemp("hub")
    pq.write_table(plain, folder / "rows.parquet")
    with pa.ipc.new_stream(folder / "rows.arrow", plain.schema) as stream:
        stream.write_table(plain)
    return data, folder


@pytest.mark.parametrize("road", ["parquet", "arrow", "stream", "sql", "through a file"])
def test_a_hub_data_set_that_is_filtered_loads_as_it_did(hub, load, command, tmp_path, road):
    data, folder = hub
    out = f"{tmp_path}/out/"
    if road == "stream":
        tfarrow.write(data.data.table.slice(0, 3), out, format="huggingface")
    elif road == "sql":
        command("sql", f"COPY (FROM '{folder}/rows.parquet' WHERE id < 3) TO 'out/' STORED AS HUGGINGFACE")
    elif road == "through a file":
        tfarrow.convert(folder / "rows.parquet", tmp_path / "plain.parquet")
        tfarrow.convert(tmp_path / "plain.parquet", out, where="id < 3", format="huggingface")
    else:
        tfarrow.convert(folder / f"rows.{road}", out, where="id < 3", format="huggingface")
    loaded = load("out")
    assert loaded.features == data.features
    assert loaded.data.to_pylist() == data.data.to_pylist()[:3]


def test_hugging_faces_features_read_as_ours(hub):
    path = hub[1] / "rows.parquet"
    table = tfarrow.read(path)
    assert meanings(table.schema) == {
        **dict.fromkeys(["image", "gray", "frames", "objects.mask"], "image"),
        **dict.fromkeys(["label", "tags", "objects.kind", "spent.on"], PETS),
        "sound": {"audio": 8000},
    }
    assert table["image"].to_pylist() == [None, png(1), png(2), png(3)]
    assert "gray_path" not in table.column_names
    assert (table["grid"].type.shape, table["pairs"].type.shape) == ([2, 3], [3, 2])
    assert np.array_equal(table["grid"].combine_chunks().to_numpy_ndarray()[3], [[3, 1, 2], [3, 4, 5]])
    found = tfarrow.sql(
        f"SELECT image_width(image) AS w, objects.mask_path AS p FROM '{path}' WHERE image_path = '2.png'"
    )
    assert pa.table(found).to_pylist() == [{"w": 3, "p": ["2.png"] * 2}]
    with pytest.raises(tfarrow.QueryError, match="`image_path` has its path"):
        pa.table(tfarrow.sql(f"SELECT image.path FROM '{path}'"))
    assert tfarrow.read(path, columns=["image_path"], where="image IS NULL").to_pylist() == [{"image_path": None}]


def test_a_file_that_is_only_a_path_is_kept_and_told_of(datasets, load, tmp_path):
    files = [{"bytes": None, "path": "far/away.png"}, {"bytes": png(1), "path": None}, None]
    schema = datasets.Features({"image": datasets.Image()}).arrow_schema
    pq.write_table(pa.table({"image": files}, schema), tmp_path / "in.parquet")
    with pytest.warns(Warning, match="only by their paths"):
        tfarrow.convert(tmp_path / "in.parquet", f"{tmp_path}/out/", format="huggingface")
    assert pq.read_table(tmp_path / "out/data")["image"].to_pylist() == files


def test_a_card_says_what_bare_files_hold(datasets, load, tmp_path):
    (tmp_path / "d/data").mkdir(parents=True)
    table = pa.table({"image": pa.array([{"bytes": png(1)}], FILE), "label": [1], "tags": [[{"kind": 0}]]})
    pq.write_table(table, tmp_path / "d/data/train-00000-of-00001.parquet")
    (tmp_path / "d/README.md").write_text("""---
dataset_info:
  features:
  - {name: image, dtype: image}
  - name: label
    dtype:
      class_label:
        names: {'0': 'no', '1': '01'}
  - name: tags
    list:
    - {name: kind, dtype: {class_label: {names: [cat, dog]}}}
---
""")
    theirs = load("d").features
    expected = {"image": "image", "label": {"labels": theirs["label"].names}, "tags.kind": PETS}
    assert meanings(tfarrow.read(tmp_path / "d").schema) == expected
    (tmp_path / "d/README.md").write_text("---\n[: *broken\n---\n")
    assert meanings(tfarrow.read(tmp_path / "d").schema) == {}
    (tmp_path / "d/data/dataset_info.json").write_text(json.dumps({"features": theirs.to_dict()}))
    assert meanings(tfarrow.read(tmp_path / "d/data/train-00000-of-00001.parquet").schema) == expected


def test_tfds_features_keep_their_meanings_through_parquet_and_hugging_face(tmp_path):
    names = (TFDS / "label.labels.txt").read_text().splitlines()
    table = tfarrow.read(TFDS, split="train")
    found = meanings(table.schema)
    assert (found["label"], found["image"], found["audio"]) == ({"labels": names}, "image", {"samples": 8000})
    tfarrow.convert(TFDS, tmp_path / "t.parquet", split="train")
    with pytest.warns(Warning, match="WAV cannot hold"):
        tfarrow.convert(tmp_path / "t.parquet", f"{tmp_path}/out/", format="huggingface")
    for path in tmp_path / "t.parquet", tmp_path / "out":
        again = tfarrow.read(path).schema
        assert meanings(again) == found
        assert [own.type.shape for own in again if hasattr(own.type, "shape")] == [
            own.type.shape for own in table.schema if hasattr(own.type, "shape")
        ]


KEPT = [
    "SELECT label AS v FROM t ORDER BY id LIMIT 2",
    "SELECT b.label AS v FROM other a JOIN t b USING (id)",
    "SELECT label::INT AS v FROM t GROUP BY label",
    "SELECT one.kind AS v FROM t",
    "SELECT steps.kind AS v FROM t",
    "SELECT steps[1].kind AS v FROM t",
    "SELECT unnest(tags) AS v FROM t",
    "SELECT s.kind AS v FROM (SELECT unnest(steps) AS s FROM t)",
    "SELECT array_agg(label) AS v FROM t",
    "SELECT lag(label) OVER (ORDER BY id) AS v FROM t",
    "SELECT CASE WHEN id = 1 THEN -1 WHEN id = 2 THEN NULL ELSE label END AS v FROM t",
    "SELECT class_label(1 - label, ['cat', 'dog']) AS v FROM other UNION ALL SELECT label FROM t",
    "SELECT CASE WHEN id = 1 THEN class_label('cat', ['cat', 'dog']) ELSE label END AS v FROM t",
    "SELECT class_label(tags, ['cat', 'dog']) AS v FROM bare",
    "CREATE TABLE m AS SELECT class_label('dog', ['cat', 'dog']) AS v; FROM m",
    "SELECT coalesce(label, one.kind, -1) AS v FROM t",
    "SELECT label AS v FROM t UNION ALL SELECT tags[1] FROM t UNION ALL SELECT NULL",
    "SELECT s.k AS v FROM (SELECT {'k': label} AS s FROM t)",
    "CREATE TABLE m AS SELECT unnest(tags) AS v FROM t; FROM m",
]
DROPPED = [
    "SELECT label + 1 AS v FROM t",
    "SELECT -label AS v FROM t",
    "SELECT sum(label) AS v FROM t",
    "SELECT label::DOUBLE::INT AS v FROM t",
    "SELECT coalesce(label, 7) AS v FROM t",
    "SELECT CASE WHEN label = 1 THEN 0 ELSE label END AS v FROM t",
    "SELECT label AS v FROM t UNION ALL SELECT 1",
    "SELECT lag(label, 1, 0) OVER (ORDER BY id) AS v FROM t",
    "SELECT label AS v FROM t UNION SELECT id FROM t",
    "SELECT label AS v FROM t UNION ALL SELECT label FROM other",
    "CREATE TABLE m AS SELECT label AS v FROM t UNION ALL SELECT id FROM t; FROM m",
    "WITH RECURSIVE r AS (SELECT label AS v FROM t UNION ALL SELECT v + 1 FROM r WHERE v < 3) FROM r",
    *(f"SELECT one, steps FROM t {word} SELECT one, steps FROM {name}"
      for word in ("UNION", "UNION ALL", "UNION ALL BY NAME") for name in ("other", "bare")),
    *(f"SELECT {mix} AS v FROM t a JOIN {name} b USING (id)".replace("$", column)
      for mix in ("coalesce(a.$, b.$)", "CASE WHEN id = 1 THEN a.$ ELSE b.$ END", "[a.$, b.$]", "a.$ = b.$")
      for column in ("label", "one", "steps") for name in ("other", "bare")),
    "SELECT array_concat(a.steps, b.steps), array_append(a.steps, b.one) FROM t a JOIN other b USING (id)",
    "SELECT a.id FROM t a JOIN bare b ON a.one = b.one WHERE a.one IN (SELECT one FROM other)",
]  # fmt: skip


@pytest.fixture(scope="module")
def query(tmp_path_factory):
    folder = tmp_path_factory.mktemp("pets")
    tables = {"t": PETS, "other": {"labels": ["dog", "cat"]}, "bare": None}
    for name, labels in tables.items():
        write_pets(folder / f"{name}.parquet", labels)
    return lambda text: tfarrow.sql(text, {name: folder / f"{name}.parquet" for name in tables}).to_arrow()


@pytest.mark.parametrize("text", KEPT)
def test_sql_keeps_the_meaning_of_values_that_it_passes_on(query, text):
    assert meanings(query(text).schema) == {"v": PETS}


@pytest.mark.parametrize("text", DROPPED)
def test_sql_drops_the_meaning_of_values_that_it_computes_or_mixes(query, text):
    result = query(text)
    assert result.num_rows and meanings(result.schema) == {}


def test_sql_follows_the_meanings_of_a_table_in_memory(tmp_path):
    write_pets(tmp_path / "t.parquet")
    text = "SELECT label, [one, {'kind': id, 'x': 1::FLOAT}] AS mix FROM frame"
    result = pa.table(tfarrow.sql(text, {"frame": pq.read_table(tmp_path / "t.parquet")}))
    assert (result.num_rows, meanings(result.schema)) == (3, {"label": PETS})


def test_labels_are_not_inserted_under_other_names(query):
    assert query("CREATE TABLE m AS FROM t; INSERT INTO m FROM t; FROM m").num_rows == 6
    with pytest.raises(tfarrow.QueryError, match="other class names"):
        query("CREATE TABLE m AS FROM t; INSERT INTO m FROM other")


def test_a_plan_keeps_the_meaning_of_values_that_it_passes_on(tmp_path):
    write_pets(tmp_path / "t.parquet")

    def found(**options):
        return meanings(tfarrow.read(tmp_path / "t.parquet", **options).schema)

    assert found(columns=["steps.kind", "image"]) == {"steps.kind": PETS, "image": "image"}
    assert found(unnest=["tags", "steps"], columns=["tags", "kind"]) == {"tags": PETS, "kind": PETS}
    assert found(set={"pet": "label", "id": "one.kind"}, columns=["pet", "id"]) == {"pet": PETS, "id": PETS}
    assert found(set={"label": "label + 1", "pet": "-label"}, columns=["label", "pet"]) == {}
    assert found(set={"steps": "array_append(steps, {'kind': id, 'x': 1::FLOAT})"}, columns=["steps"]) == {}
    assert found(set={"steps": "array_reverse(steps)"}, columns=["steps"]) == {"steps.kind": PETS}
    assert found(set={"label": "CASE WHEN id = 1 THEN -1 ELSE label END"}, columns=["label"]) == {"label": PETS}
    assert found(set={"label": "CASE WHEN label = 1 THEN 0 ELSE label END"}, columns=["label"]) == {}
    assert found(set={"label": "0"}, columns=["label"]) == {}
    assert found(set={"id": "class_label(id % 2, ['cat', 'dog'])"}, columns=["id"]) == {"id": PETS}


def test_files_with_other_class_names_are_refused_unless_they_only_add_some(tmp_path):
    more = {"labels": ["cat", "dog", "eel"]}
    write_pets(tmp_path / "a.parquet")
    write_pets(tmp_path / "b.parquet", more)
    found = meanings(tfarrow.read(tmp_path).schema)
    assert (found["label"], found["steps.kind"]) == (more, more)
    write_pets(tmp_path / "c.parquet", {"labels": ["dog", "cat"]})
    with pytest.raises(tfarrow.Error, match="other class names"):
        tfarrow.read(tmp_path)


def test_a_schema_file_carries_meanings_for_records(command, tmp_path):
    write_pets(tmp_path / "t.parquet")
    command("convert", "t.parquet", "-o", "t.tfrecord", "--write-schema", "s.json")
    assert json.loads((tmp_path / "s.json").read_text())["version"] == 3
    again = tfarrow.read(tmp_path / "t.tfrecord", schema=tmp_path / "s.json")
    assert meanings(again.schema) == meanings(pq.read_schema(tmp_path / "t.parquet"))
    assert again.to_pylist() == pq.read_table(tmp_path / "t.parquet").to_pylist()
    shown = command("schema", "t.tfrecord", "--schema", "s.json").stdout.decode()
    assert "(image)" in shown and "(label: cat, dog)" in shown and "(kind: label: cat, dog)" in shown


def test_plain_parquet_loads_with_its_class_names(load, tmp_path):
    write_pets(tmp_path / "t.parquet")
    tfarrow.convert(tmp_path / "t.parquet", tmp_path / "out/train.parquet")
    features = load("out").features
    assert features["label"].names == features["steps"].feature["kind"].names == PETS["labels"]


@pytest.mark.parametrize("is_declared", [True, False])
def test_one_odd_value_leaves_an_image_column_one(load, tmp_path, is_declared):
    schema = pa.schema([marked("image", pa.binary(), "image" if is_declared else None)])
    with warnings.catch_warnings(record=True) as told:
        warnings.simplefilter("always")
        tfarrow.write(pa.table([[png(1), b"odd", png(2)]], schema=schema), f"{tmp_path}/out/", format="huggingface")
    assert any("2 of the 3 values" in str(own.message) for own in told) != is_declared
    assert load("out")[2]["image"].getpixel((0, 0)) == 2


def test_class_label_numbers_names_by_their_place_in_the_list():
    rows = pa.table({"name": ["dog", None, "cat"], "number": pa.array([1, -1, None], pa.int8())})
    text = "SELECT class_label(name, ['cat', 'dog']) AS a, class_label(number, $names) AS b FROM rows"
    result = pa.table(tfarrow.sql(text, {"rows": rows}, params={"names": PETS["labels"]}))
    assert result.to_pydict() == {"a": [1, None, 0], "b": [1, -1, None]}
    assert meanings(result.schema) == {"a": PETS, "b": PETS}


@pytest.mark.parametrize(
    ("arguments", "problem"),
    [
        ("id, ['cat', 'dog']", "2 is not among"),
        ("-id, ['cat', 'dog']", "-2 is not among"),
        ("'eel', ['cat', 'dog']", '"eel" is not among'),
        ("0.5, ['cat', 'dog']", "an integer or a name"),
        ("0, ['cat', 'cat']", "two classes"),
        ("0, ['cat', NULL]", "written out"),
        ("0, [id::VARCHAR]", "written out"),
    ],
)
def test_class_label_refuses_what_its_names_do_not_cover(query, tmp_path, arguments, problem):
    with pytest.raises(tfarrow.Error, match=problem):
        query(f"SELECT class_label({arguments}) FROM t")
    write_pets(tmp_path / "t.parquet")
    with pytest.raises(tfarrow.Error, match=problem):
        tfarrow.read(tmp_path / "t.parquet", set={"label": f"class_label({arguments})"})


def test_a_data_set_in_memory_means_the_same_to_sql_and_inspect(datasets):
    features = datasets.Features({"image": datasets.Image(), "label": datasets.ClassLabel(names=PETS["labels"])})
    data = datasets.Dataset.from_dict({"image": [{"bytes": png(1), "path": None}], "label": [1]}, features)
    for table in data, data.data.table:
        result = pa.table(tfarrow.sql("SELECT image, label, image_width(image) AS width FROM t", {"t": table}))
        assert result.to_pylist() == [{"image": png(1), "label": 1, "width": 3}]
        assert meanings(result.schema) == {"image": "image", "label": PETS}
    assert tfarrow.inspect(data) == tfarrow.inspect(data.data.table)


def test_an_output_that_loses_class_names_says_how_to_keep_them(command, tmp_path):
    write_pets(tmp_path / "t.parquet")
    lost = command("convert", "t.parquet", "--columns", "id,label", "--partition-by", "label", "-o", "lost/")
    assert b"class names" in lost.stderr
    done = command("convert", "t.parquet", "--set", "part = label", "--partition-by", "part", "-o", "kept/")
    assert b"class names" not in done.stderr
    assert meanings(tfarrow.read(tmp_path / "kept").schema)["label"] == PETS
    with pytest.raises(tfarrow.Error) as refusal:
        tfarrow.open(tmp_path / "t.parquet").rows()
    assert 'format="tfds"' in refusal.value.hint


def test_the_length_of_an_image_points_to_octet_length(query):
    with pytest.raises(tfarrow.Error) as refusal:
        query("SELECT length(image) FROM t")
    assert "octet_length" in refusal.value.hint


@pytest.mark.parametrize(
    ("values", "is_told"),
    [([{"v": [1, 2]}], False), ([{"v": [1, None]}], False), ([{"v": None}], True), ([None], True)],
)
def test_only_a_fixed_size_list_that_is_null_needs_a_new_pyarrow(tmp_path, values, is_told):
    table = pa.table({"s": pa.array(values, pa.struct([("v", pa.list_(pa.int64(), 2))]))})
    with warnings.catch_warnings(record=True) as notes:
        warnings.simplefilter("always")
        tfarrow.write(table, tmp_path / "t.parquet")
    assert any("pyarrow 26" in str(note.message) for note in notes) == is_told
