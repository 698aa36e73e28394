"""inspect's figures against numpy's, and its page in a real browser."""

import base64
import collections
import io
import json
import math
import wave
from pathlib import Path

import numpy as np
import pytest
import tfarrow
from browser import HOSTILE, chromium
from PIL import Image
from rows import write_examples
from workloads import blobs, entry, example, field, floats, frame, ints


def png(color):
    out = io.BytesIO()
    Image.new("RGB", (64, 48), color).save(out, "png")
    return out.getvalue()


def wav():
    out = io.BytesIO()
    with wave.open(out, "wb") as sound:
        sound.setparams((1, 2, 8000, 0, "NONE", ""))
        sound.writeframes(bytes(200))
    return out.getvalue()


def inspect(command, folder, records, shards=1):
    (folder / "d").mkdir()
    for shard in range(shards):
        (folder / f"d/part-{shard}").write_bytes(b"".join(map(frame, records[shard::shards])))
    report = json.loads(command("inspect", "d", "--json", "--threads", 3).stdout)
    return report, {feature["name"]: feature for feature in report["features"]}


@pytest.mark.parametrize("shards", [1, 5])
def test_statistics_agree_with_numpy(command, tmp_path, shards):
    rng = np.random.default_rng(0)
    count = 30_000
    labels, ids = rng.zipf(1.5, count) % 1000, np.where(rng.random(count) < 0.1, 5, rng.integers(0, 2**62, count))
    scores = [rng.normal(-3, 100, n % 5).astype("f4") for n in range(count)]
    scores[1][0], scores[2][1] = np.nan, np.inf
    score_entries = [entry("score", floats(values)) for values in scores]
    records = [
        example(
            [
                entry("id", ints([int(i)])),
                entry("label", ints([int(label)])),
                score,
                *[entry("some", ints([1]))] * (n % 4 == 0),
            ]
        )
        for n, (i, label, score) in enumerate(zip(ids, labels, score_entries, strict=True))
    ]
    report, features = inspect(command, tmp_path, records, shards)

    assert (report["records"], report["files"], report["compression"]) == (count, shards, {"none": shards})
    assert report["record_bytes"]["max"] == max(map(len, records))
    assert features["some"]["present"] == count // 4
    label, identity, score = features["label"], features["id"], features["score"]
    assert (label["exact"], label["distinct"]) == (True, len(set(labels)))
    assert [(int(f["value"]), f["count"]) for f in label["frequent"]] == collections.Counter(labels).most_common(5)
    assert not identity["exact"] and identity["distinct"] == pytest.approx(len(set(ids)), rel=0.05)
    assert identity["values"]["max"] == int(ids.max())
    assert identity["frequent"][0]["value"] == "5" and 0.9 < identity["frequent"][0]["count"] / sum(ids == 5) <= 1
    finite = np.concatenate(scores).astype("f8")
    finite = finite[np.isfinite(finite)]
    assert (score["nans"], score["infinities"], score["lengths"]) == (1, 1, {"min": 0, "mean": 2.0, "max": 4})
    assert score["values"] == pytest.approx({"min": finite.min(), "mean": finite.mean(), "max": finite.max()})
    assert score["byte_share"] == pytest.approx(sum(map(len, score_entries)) / sum(map(len, records)))
    for feature, values in [(score, finite), (label, labels)]:
        assert (feature["std"], feature["zeros"]) == (pytest.approx(values.std()), np.sum(values == 0))
        for name, value in feature["quantiles"].items():
            share = int(name[1:]) / 100
            assert np.mean(values < value) - 0.002 <= share <= np.mean(values <= value) + 0.002
        bins = feature["histogram"]
        assert 8 < len(bins) <= 24 and sum(b["count"] for b in bins) == len(values)
        assert [b["count"] for b in bins] == [np.sum((values >= b["from"]) & (values < b["to"])) for b in bins]


def test_content_is_recognised(command, tmp_path):
    shape = field(2, b"\x08\x02") + field(2, b"\x08\x03")
    values = {
        "image": png("red"),
        "sound": wav(),
        "tensor": b"\x08\x02" + field(2, shape) + field(4, np.ones(6).tobytes()),
        "raw": np.linspace(-1, 1, 16, dtype="f4").tobytes(),
        "text": b"BM is not a bitmap",
    }
    _, features = inspect(command, tmp_path, [example([entry(name, blobs(value)) for name, value in values.items()])])
    assert {name: feature["content"] and tuple(feature["content"].values()) for name, feature in features.items()} == {
        "image": ("image", "png, 64×48", None),
        "sound": ("audio", "wav", None),
        "tensor": ("tensor", "float64[2,3]", "tensor(float64[2,3])"),
        "raw": ("raw", "perhaps float32[16]", "raw(float32[16])"),
        "text": None,
    }


def test_an_unknown_message_shows_its_fields(command, tmp_path):
    report, _ = inspect(command, tmp_path, [b"\x08\x05" + field(3, field(1, b"hello there") + b"\x15abcd") * 2] * 3)

    def tree(fields):
        return [(f["number"], f["wire_type"], f["looks_like"], f["count"], tree(f["fields"])) for f in fields]

    inner = [(1, "length-delimited", "text", 6, []), (2, "fixed32", None, 6, [])]
    assert tree(report["fields"]) == [(1, "varint", None, 3, []), (3, "length-delimited", "message", 6, inner)]


def test_the_page_draws_boxes_on_images_and_keeps_data_as_text(command, tmp_path):
    edges = {"xmin": 0.5, "xmax": 0.9, "ymin": 0.25, "ymax": 0.75}
    entries = [entry(f"image/object/bbox/{name}", floats([edge])) for name, edge in edges.items()]
    entries += [entry("image/encoded", blobs(png((255, 0, 255)))), entry(HOSTILE, blobs(HOSTILE.encode()))]
    entries += [entry("image/object/class/text", blobs(b"<b>"))]
    (tmp_path / "<i>d").write_bytes(frame(example(entries)))
    command("inspect", "<i>d", "--html", "page.html")
    command("inspect", "<i>d", "--html", "page.html", status=1)
    page = (tmp_path / "page.html").as_uri()

    dom = chromium(tmp_path, "--dump-dom", page)
    assert "<title>&lt;i&gt;d · tfarrow inspect</title>" in dom and "&lt;script&gt;document.title" in dom
    assert (dom.count("<img"), dom.count("<script"), dom.count("<b>"), dom.count("://")) == (1, 0, 0, 0)

    chromium(tmp_path, f"--screenshot={tmp_path}/page.png", page)
    pixels = np.asarray(Image.open(tmp_path / "page.png").convert("RGB"))
    (image_y, image_x), (box_y, box_x) = (
        np.nonzero((pixels == color).all(-1)) for color in [(255, 0, 255), (255, 212, 0)]
    )
    drawn = [
        (edge(box) - image.min()) / np.ptp(image)
        for box, image in [(box_x, image_x), (box_y, image_y)]
        for edge in (min, max)
    ]
    assert drawn == pytest.approx(list(edges.values()), abs=0.02)


def test_the_gallery_has_the_records_that_were_asked_for(tmp_path):
    images = [png((n, 0, 0)) for n in range(100)]
    write_examples(tmp_path / "d", [[entry("n", ints([n])), entry("image", blobs(images[n]))] for n in range(100)])

    def shown(table, **options):
        page = tfarrow.inspect(table, **options).to_html()
        return [n for n, image in enumerate(images) if base64.b64encode(image).decode() in page]

    assert shown(tmp_path / "d", where="n IN (70, 91)") == shown(tmp_path / "d", rows=[91, 70]) == [70, 91]
    assert shown(tfarrow.open(tmp_path / "d", where="n > 97")) == [98, 99]


def test_the_page_of_event_logs_has_curves_and_hyperparameters(command, tmp_path):
    from tensorboardX import SummaryWriter

    for run, rate in [("slow", 0.001), ("<b>fast", 0.25)]:
        with SummaryWriter(str(tmp_path / "runs" / run)) as writer:
            for step in range(5000):
                writer.add_scalar("loss", math.nan if step == 7 else 1 / (1 + rate * step), step)
            writer.add_hparams({"rate": rate, "note": HOSTILE}, {}, name="settings")
    command("inspect", "runs", "--html", "page.html")
    dom = chromium(tmp_path, "--dump-dom", (tmp_path / "page.html").as_uri())
    assert "&lt;b&gt;fast" in dom and "0.25" in dom and "&lt;script&gt;" in dom and "NaN," not in dom
    assert (dom.count("<script"), dom.count("<b>"), dom.count("://")) == (0, 0, 0)
    assert dom.count("<path style=") == tfarrow.inspect(tmp_path / "runs").to_html().count("<path style=") == 2


@pytest.mark.parametrize("name", ["wide.tfrecord", "wide.parquet"])
def test_a_small_memory_limit_makes_a_wide_table_coarser_and_says_so(command, tmp_path, name):
    values = np.random.default_rng(0).permuted(np.tile(np.arange(400) * 3 - 500, (100, 1)), axis=1)
    tfarrow.write({f"c{column:02}": own for column, own in enumerate(values)}, tmp_path / name)
    tfarrow.write({"c00": values[0]}, tmp_path / f"one-{name}")

    def features(*arguments):
        return json.loads(command(*arguments, "--json").stdout)["features"]

    limit = ["--memory-limit", "16MiB"]
    for feature in features("inspect", name) + features("inspect", f"one-{name}", *limit):
        assert feature["exact"] and feature["distinct"] == 400
    compared = features("compare", name, name, *limit)
    assert {feature["jensen_shannon"] for feature in compared} == {0}
    for feature in features("inspect", name, *limit) + [feature["a"] for feature in compared]:
        assert not feature["exact"] and feature["distinct"] == pytest.approx(400, rel=0.05)
        assert feature["values"] == {"min": -500, "mean": values.mean(), "max": 697}
        assert feature["quantiles"]["p25"] == pytest.approx(np.percentile(values[0], 25), abs=12)


def test_a_declared_type_takes_the_place_of_a_guess_about_raw_bytes(command):
    folder = Path(__file__).parents[1] / "fixtures" / "tfds"
    features = json.loads(command("inspect", folder, "--json").stdout)["features"]
    content = {feature["name"]: feature.get("content") for feature in features}
    for name, declared in [("bytes/float64", "float64"), ("zlib/int8", "int8"), ("steps/observation/state", "uint8")]:
        assert content[name]["detail"] == f"{declared}[2,2], as declared"
        assert content[name].get("suggested_type") is None
    assert b"perhaps" not in command("inspect", folder).stdout
