"""The kinds of content, the classes and the dimensions that inspect reports, against what was written."""

import gzip
import io
import json
import wave

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
import tfarrow
from browser import HOSTILE
from PIL import Image
from workloads import blobs, entry, example, floats, frame, ints


def picture(form, size=(16, 12)):
    out = io.BytesIO()
    Image.new("RGB", size, "red").save(out, form)
    return out.getvalue()


def features(table, **options):
    return {feature["name"]: feature for feature in tfarrow.inspect(table, **options)["features"]}


def kinds(feature):
    return [(found["kind"], found["format"], found["count"]) for found in feature["kinds"]]


def write_shards(folder, records, shards=3):
    folder.mkdir()
    for shard in range(shards):
        part = records[shard * len(records) // shards : (shard + 1) * len(records) // shards]
        (folder / f"d-train.tfrecord-{shard:05}-of-{shards:05}").write_bytes(b"".join(map(frame, map(example, part))))


def labelled(values, meaning):
    values = pa.array(values)
    field = pa.field("label", values.type, metadata={"tfarrow.meaning": json.dumps(meaning)})
    return pa.table([values], pa.schema([field]))


def assert_dimensions(feature, values):
    """The first axis of `values` counts the lists."""
    found = feature["dimensions"]
    assert (found["lists"], tuple(found["shape"])) == (len(values), values.shape[1:])
    assert [tuple(own["index"]) for own in found["each"]] == list(np.ndindex(values.shape[1:]))[:256]
    for own in found["each"]:
        numbers = values[(slice(None), *own["index"])].astype("f8")
        finite = numbers[np.isfinite(numbers)]
        expected = [finite.min(), finite.mean(), finite.std(), finite.max()]
        assert [own[key] for key in ("min", "mean", "std", "max")] == pytest.approx(expected)
        assert (own["nans"], own["infinities"]) == (np.isnan(numbers).sum(), np.isinf(numbers).sum())


@pytest.mark.parametrize("name", ["d", "d.parquet"])
def test_one_stray_value_among_many_pictures_is_counted_on_any_number_of_threads(command, tmp_path, name):
    files = [picture("jpeg")] * 3000
    files[700], files[1500], files[2999] = b"\n<!DOCTYPE html><p>gone", b"", picture("png", (20, 5))
    files[2000] = files[2001] = b"Not Found"
    write_shards(tmp_path / "d", [[entry("image", blobs(file))] for file in files])
    pq.write_table(pa.table({"image": files}), tmp_path / "d.parquet", row_group_size=500)
    expected = [("image", "jpeg", 2995), ("text", None, 2), ("image", "png", 1), ("html", None, 1), ("empty", None, 1)]
    for threads in 1, 4:
        found = features(tmp_path / name, threads=threads)["image"]
        assert kinds(found) == expected
        assert found["content"]["detail"] == "jpeg or png, 16 … 20 wide and 5 … 12 high"
    line = "mixed content: jpeg image (2995), text (2), png image (1), html (1), empty (1)"
    assert line in command("inspect", name, "--html", "page.html").stdout.decode()
    assert line in (tmp_path / "page.html").read_text(encoding="utf-8")


def test_each_format_is_told_by_its_first_bytes():
    sound = io.BytesIO()
    with wave.open(sound, "wb") as writer:
        writer.setparams((1, 2, 8000, 0, "NONE", ""))
        writer.writeframes(bytes(20))
    files = {form: picture(form) for form in ["jpeg", "png", "gif", "bmp", "tiff", "webp", "pdf"]}
    files |= {"wav": sound.getvalue(), "gzip": gzip.compress(b"x"), "flac": b"fLaC" + bytes(40)}
    files |= {"mp4": b"\0\0\0\x18ftypisom" + bytes(20), "zip": b"PK\x03\x04" + bytes(40), "mp3": b"ID3\x04" + bytes(9)}
    found = features(pa.table({form: [file] for form, file in files.items()}))
    assert {form: feature["kinds"][0]["format"] for form, feature in found.items()} == {form: form for form in files}
    untagged = (b"\xff\xfb\x90\x00" + bytes(413)) * 3
    assert kinds(features(pa.table({"sound": [untagged]}))["sound"]) == [("audio", "mp3", 1)]


def test_a_signature_that_comes_by_chance_makes_no_mixed_content():
    rng = np.random.default_rng(0)
    noise = [rng.bytes(12) for _ in range(200)] + [b"\xff\x0a" + bytes(10), b"\x1f\x8b\x08" + bytes(9), b"a" * 12]
    numbers = [rng.normal(size=3).astype("f4").tobytes() for _ in range(202)] + [np.full(3, np.nan, "f4").tobytes()]
    found = features(pa.table({"noise": noise, "numbers": numbers, "words": ["GIFs", "ID3 tags"] * 101 + ["BM"]}))
    assert kinds(found["noise"]) == kinds(found["numbers"]) == [("binary", None, 203)]
    assert (kinds(found["words"]), found["words"]["content"]) == ([("text", None, 203)], None)
    assert [found[name]["content"]["suggested_type"] for name in ("noise", "numbers")] == [
        "raw(uint8[12])",
        "raw(float32[3])",
    ]


def test_a_label_has_every_class_by_name_in_order(command, tmp_path):
    table = labelled([2, 0, 2, -1, 7, None, 2, -1, -5], {"labels": ["zebra", "never", HOSTILE, "a\x1b[2J"]})
    pq.write_table(table, tmp_path / "d.parquet")
    counts = [("zebra", 1), ("never", 0), (HOSTILE, 3), ("a\x1b[2J", 0)]
    assert features(tmp_path / "d.parquet")["label"]["classes"] == {
        "counts": [{"name": name, "count": count} for name, count in counts],
        "withheld": 2,
        "unknown": 2,
        "unknown_range": [-5, 7],
    }
    text = command("inspect", "d.parquet", "--html", "page.html").stdout.decode()
    page = (tmp_path / "page.html").read_text(encoding="utf-8")
    assert ["never", "0"] in [line.split() for line in text.splitlines()] and "\x1b" not in text
    for shown in text, page:
        assert "withheld (-1): 2" in shown and "beyond the classes: 2, with value -5 … 7" in shown
    assert "&lt;script&gt;" in page and "<script" not in page


def test_of_many_classes_the_most_and_the_least_frequent_are_shown(command, tmp_path):
    counts = np.full(1000, 3)
    counts[[617, 40]] = 50, 0
    names = [f"c{nth:03}" for nth in range(1000)]
    pq.write_table(labelled(np.repeat(np.arange(1000), counts), {"labels": names}), tmp_path / "d.parquet")
    assert [own["count"] for own in features(tmp_path / "d.parquet")["label"]["classes"]["counts"]] == list(counts)
    lines = [line.split()[:2] for line in command("inspect", "d.parquet").stdout.decode().splitlines()]
    assert len(lines) < 25 and lines[lines.index(["most", "frequent:"]) + 1] == ["c617", "50"]
    assert lines[-1] == ["c040", "0"]


def test_classes_without_names_go_by_their_numbers():
    [own] = features(labelled([[0, 2], [2, 2]], {"classes": 3})).values()
    assert [(found["name"], found["count"]) for found in own["classes"]["counts"]] == [("0", 1), ("1", 0), ("2", 3)]
    assert own["dimensions"] is None
    assert features(labelled([0, 2], {"classes": 2**60}))["label"]["classes"] is None


def describe_episodes(folder):
    def tensor(*shape):
        return {"type": "x.Tensor", "content": {"shape": shape, "dtype": "float32"}}

    def sequence(feature, length=None):
        return {"type": "x.Sequence", "content": {"feature": feature, "length": length}}

    step = {"action": tensor(7), "pose": tensor(2, 3), "reward": tensor(), "grip": sequence(tensor(), 2)}
    step["skill"] = {"type": "x.ClassLabel", "content": {"num_classes": 3}}
    steps = sequence({"type": "x.FeaturesDict", "content": step})
    (folder / "features.json").write_text(json.dumps({"type": "x.FeaturesDict", "content": {"steps": steps}}))
    (folder / "steps-skill.labels.txt").write_text("push\npull\nlift\n")
    splits = [{"name": "train", "shardLengths": ["10"] * 3}]
    (folder / "dataset_info.json").write_text(json.dumps({"name": "d", "splits": splits}))


@pytest.fixture
def episodes(tmp_path):
    """Each has four steps, so the lengths alone would take the steps for dimensions."""
    rng = np.random.default_rng(0)
    shapes = {"action": (7,), "pose": (2, 3), "reward": (), "grip": (2,)}
    steps = {name: rng.normal(5, 2, (30, 4, *shape)).astype("f4") for name, shape in shapes.items()}
    steps["action"][3, 1, 6], steps["action"][29, 0, 2] = np.nan, np.inf
    skills = rng.integers(0, 2, (30, 4))
    keys = {name: f"steps/{name}" for name in shapes} | {"grip": "steps/grip/ragged_flat_values"}
    records = [
        [entry(keys[name], floats(values[n].ravel())) for name, values in steps.items()]
        + [entry("steps/grip/ragged_row_lengths_0", ints([2] * 4)), entry("steps/skill", ints(skills[n].tolist()))]
        for n in range(30)
    ]
    write_shards(tmp_path / "d", records)
    describe_episodes(tmp_path / "d")
    return steps | {"skill": skills}


@pytest.mark.parametrize("road", ["stored", "chosen", "columns", "unnested", "parquet"])
def test_members_of_steps_have_their_dimensions_and_classes(tmp_path, episodes, road):
    data = tmp_path / "d"
    options = {"chosen": {"limit": 20}, "columns": {"columns": "steps"}, "unnested": {"unnest": "steps"}}.get(road, {})
    if road == "parquet":
        data = tmp_path / "d.parquet"
        tfarrow.convert(tmp_path / "d", data)
    found = features(data, **options)
    found = {name.removesuffix("/ragged_flat_values").replace(".", "/").split("/")[-1]: f for name, f in found.items()}
    steps = {name: np.concatenate(values[: options.get("limit")]) for name, values in episodes.items()}
    assert {name for name, feature in found.items() if feature["dimensions"]} == {"action", "pose", "grip"}
    for name in "action", "pose", "grip":
        assert_dimensions(found[name], steps[name])
    counts = [(own["name"], own["count"]) for own in found["skill"]["classes"]["counts"]]
    assert counts == list(zip(["push", "pull", "lift"], np.bincount(steps["skill"], minlength=3), strict=True))


def test_the_text_and_the_page_have_a_row_for_each_dimension(command, tmp_path, episodes):
    text = command("inspect", "d", "--html", "page.html").stdout.decode()
    row = next(line.split() for line in text.splitlines() if line.split()[:1] == ["[6]"])
    last = episodes["action"][..., 6]
    expected = [np.nanmin(last), np.nanmean(last), np.nanstd(last), np.nanmax(last), 1]
    assert list(map(float, row[1:])) == pytest.approx(expected, abs=0.006)
    assert "".join(f"<td>{cell}</td>" for cell in row) in (tmp_path / "page.html").read_text(encoding="utf-8")


def test_a_description_that_cannot_be_read_leaves_the_stored_features(command, tmp_path, episodes):
    (tmp_path / "d/features.json").write_text("{")
    done = command("inspect", "d")
    assert b"steps/action" in done.stdout and b"no declared classes or shapes" in done.stderr


@pytest.mark.parametrize("name", ["d", "d.parquet"])
def test_a_list_has_dimensions_only_if_all_have_one_length(tmp_path, name):
    rng = np.random.default_rng(0)
    long = rng.normal(size=(60, 300)).astype("f4")
    large = 2**60 + rng.integers(0, 100, (60, 2))
    columns = {"long": long.tolist(), "large": large.tolist(), "late": [[1, 2]] * 59 + [[1, 2, 3, 4]]}
    columns["by_shard"] = [[1, 2]] * 20 + [[1, 2, 3]] * 40
    columns["sparse"] = [[1, 2], [], [3, 6]] * 20
    store = {key: floats if key == "long" else ints for key in columns}
    write_shards(tmp_path / "d", [[entry(key, store[key](own[n])) for key, own in columns.items()] for n in range(60)])
    pq.write_table(pa.table(columns), tmp_path / "d.parquet", row_group_size=20)
    found = features(tmp_path / name, threads=3)
    assert found["late"]["dimensions"] is found["by_shard"]["dimensions"] is None
    assert_dimensions(found["long"], long)
    assert_dimensions(found["sparse"], np.array([[1, 2], [3, 6]] * 20))
    assert [own["max"] for own in found["large"]["dimensions"]["each"]] == large.max(0).tolist()


def test_a_null_keeps_the_places_of_the_numbers_after_it():
    lists = pa.array([[1, None, 3], None, [None, None, 5]], pa.list_(pa.int16(), 3))
    found = features(pa.table({"x": lists}))["x"]["dimensions"]
    assert (found["lists"], [own["mean"] for own in found["each"]]) == (2, [1, None, 4])


def test_a_tensor_has_its_shape(tmp_path):
    values = np.random.default_rng(0).normal(size=(9, 2, 3)).astype("f4")
    assert_dimensions(features(pa.table({"x": pa.FixedShapeTensorArray.from_numpy_ndarray(values)}))["x"], values)
    write_shards(tmp_path / "d", [[entry("x", floats(own.ravel()))] for own in values])
    assert_dimensions(features(tmp_path / "d", type={"x": "float32[2,3]"})["x"], values)


def test_a_small_memory_limit_keeps_fewer_dimensions_and_says_so(command, tmp_path):
    pq.write_table(pa.table({f"c{nth}": [list(range(200))] * 2 for nth in range(100)}), tmp_path / "d.parquet")
    assert "shape: [200], with figures for the first " in (
        command("inspect", "d.parquet", "--memory-limit", "16MiB").stdout.decode()
    )
    assert "with figures for" not in command("inspect", "d.parquet").stdout.decode()


@pytest.mark.parametrize(("names", "shown"), [("abcd", "a, b, c, d"), ("abcde", "a, b, c and 2 more")])
def test_schema_never_counts_a_single_name_that_it_leaves_out(command, tmp_path, names, shown):
    pq.write_table(labelled([0], {"labels": list(names)}), tmp_path / "d.parquet")
    assert f"(label: {shown})" in command("schema", "d.parquet").stdout.decode()


@pytest.mark.parametrize("base, dtype", [(2**60, np.int64), (-(2**62), np.int64), (2**63, np.uint64)])
def test_the_spread_of_large_integers_is_that_of_their_offsets(tmp_path, base, dtype):
    offsets = np.random.default_rng(0).integers(0, 9, (300, 2))
    lists = pa.array(list(offsets.astype(dtype) + dtype(base)))
    pq.write_table(pa.table({"i": lists}), tmp_path / "a.parquet", row_group_size=50)
    found = features(tmp_path / "a.parquet", threads=3)["i"]
    assert found["std"] == pytest.approx(offsets.std())
    assert [own["std"] for own in found["dimensions"]["each"]] == pytest.approx(offsets.std(axis=0))


def test_null_items_are_counted_in_their_dimension():
    report = tfarrow.inspect(pa.table({"n": [[1.0, None], [2.0, 3.0], None, [3.0, None]]}))
    assert [own["nulls"] for own in report["features"][0]["dimensions"]["each"]] == [0, 2]
    assert "<th>NULL</th>" in report.to_html()
