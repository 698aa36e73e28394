"""The gallery of inspect's page, and the same media in a notebook's preview."""

import base64
import html
import io
import json
import re
import wave
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
import tfarrow
from browser import HOSTILE, chromium
from PIL import Image

EXAMPLES = Path(__file__).parents[2] / "examples"


@dataclass
class Figure:
    markup: str

    def text_of(self, name):
        found = re.search(f'class="{name}">([^<]*)', self.markup)
        return found and html.unescape(found[1])

    @property
    def row(self):
        return int(self.text_of("place").removeprefix("row "))

    @property
    def file(self):
        return base64.b64decode(re.search(r'src="data:[^;]*;base64,([^"]*)', self.markup)[1])

    @property
    def pixels(self):
        return np.asarray(Image.open(io.BytesIO(self.file)))


def figures(page):
    return [Figure(markup) for markup in re.findall(r"<figure>(.*?)</figure>", page, re.DOTALL)]


def page_of(table, **options):
    return tfarrow.inspect(table, **options).to_html()


def encoded(pixels, file_format="png"):
    out = io.BytesIO()
    Image.fromarray(pixels).save(out, file_format)
    return out.getvalue()


def png(number):
    return encoded(np.full((6, 8, 3), number, np.uint8))


def noise(*shape):
    return np.random.default_rng(0).integers(0, 256, shape, np.uint8)


def wav(samples, rate=8000):
    out = io.BytesIO()
    with wave.open(out, "wb") as sound:
        sound.setparams((1, 2, rate, 0, "NONE", ""))
        sound.writeframes(np.asarray(samples, "<i2").tobytes())
    return out.getvalue()


def tensors(array):
    return pa.FixedShapeTensorArray.from_numpy_ndarray(array.ravel().reshape(array.shape))


@pytest.fixture
def numbered():
    return pa.table({"n": range(90), "label": [f"class {n // 30}" for n in range(90)], "image": map(png, range(90))})


@pytest.mark.parametrize("suffix", ["tfrecord", "tfrecord.gz", "parquet"])
def test_a_picture_has_its_label_and_the_row_that_head_takes(command, tmp_path, numbered, suffix):
    for part, (start, count) in enumerate([(0, 7), (7, 50), (57, 33)]):
        tfarrow.write(numbered.slice(start, count), tmp_path / f"d/part{part}.{suffix}")
    page = page_of(tmp_path / "d", threads=3)
    shown = figures(page)
    assert "24 of 90 rows" in page and len(shown) == 24
    assert {figure.text_of("label") for figure in shown} == {"class 0", "class 1", "class 2"}
    rows = ",".join(str(figure.row) for figure in shown)
    taken = command("head", "d", "--rows", rows, "--format", "jsonl").stdout.splitlines()
    for figure, row in zip(shown, map(json.loads, taken), strict=True):
        assert (figure.file, figure.text_of("label")) == (png(row["n"]), row["label"])
    assert figures(page_of(tmp_path / "d", threads=1)) == shown


def test_chosen_rows_keep_their_places_in_the_data(tmp_path, numbered):
    for suffix in ["tfrecord", "parquet"]:
        tfarrow.write(numbered.slice(0, 50), tmp_path / f"{suffix}/a.{suffix}")
        tfarrow.write(numbered.slice(50), tmp_path / f"{suffix}/b.{suffix}")

    def places(table, **options):
        return [figure.text_of("place") for figure in figures(page_of(table, **options))]

    for choice in [{"where": "n IN (9, 70)"}, {"rows": [9, 70]}]:
        assert places(tmp_path / "parquet", **choice) == ["row 9", "row 70"]
        assert places(tmp_path / "tfrecord", **choice) == ["row 9", "record 20 in b.tfrecord"]
        assert places(tmp_path / "tfrecord", exclude=["label"], **choice) == ["row 9", "record 20 in b.tfrecord"]
    assert places(numbered, where="n IN (9, 70)") == ["row 9", "row 70"]


def test_classes_are_shown_by_name(tmp_path):
    rows = tfarrow.read(EXAMPLES / "shapes").to_pylist()
    for figure in figures(page_of(EXAMPLES / "shapes")):
        assert (figure.file, figure.text_of("label")) == (rows[figure.row]["image"], rows[figure.row]["label_name"])
    for number, name in enumerate(["cat", "dog"]):
        (tmp_path / name).mkdir()
        (tmp_path / name / "0.png").write_bytes(png(number))
    assert [(f.text_of("label"), f.file) for f in figures(page_of(tmp_path))] == [("cat", png(0)), ("dog", png(1))]


@pytest.mark.parametrize("name", ["a.tfrecord", "a.parquet"])
def test_a_value_that_is_no_picture_has_a_placeholder_that_says_why(tmp_path, name):
    good = encoded(noise(32, 32, 3), "jpeg")
    values = [good, good[: len(good) // 2], b"<html>gone</html>", b"", None, b"<svg onload='alert(1)'/>", b"\0\1\xff"]
    tfarrow.write(pa.table({"id": range(7), "blob": values}), tmp_path / name)
    page = page_of(tmp_path / name)
    reasons = [figure.text_of("placeholder") for figure in figures(page)]
    assert reasons[0] is None and "<svg onload" not in page
    for reason, words in zip(reasons[1:], ["cut short", "HTML", "empty", "NULL", "text", "3 bytes"], strict=True):
        assert words in reason
    # Not one of these rows looks like a picture.
    broken = page_of(tmp_path / name, where="image_error(blob) IS NOT NULL AND id NOT IN (1, 4)")
    assert [figure.row for figure in figures(broken)] == [2, 3, 5, 6]


def test_raw_pixels_are_drawn_in_every_layout(tmp_path):
    grey, colour, alpha = noise(9, 10), noise(9, 10, 3), noise(9, 10, 4)
    size = {"height": [9], "width": [10]}
    cases = [
        ({"x": tensors(grey[None])}, grey),
        ({"x": tensors(grey[None, ..., None])}, grey),
        ({"x": tensors(alpha[None])}, alpha),
        ({"x": tensors(colour.transpose(2, 0, 1)[None])}, colour),
        ({"x": tensors((colour / 255).astype("f4")[None])}, colour),
        ({"x": [colour.tobytes()], **size}, colour),
        ({"x": [grey.ravel().tolist()], **size}, grey),
        ({"x": [colour.transpose(2, 0, 1).tobytes()], "shape": [[3, 9, 10]]}, colour),
    ]
    for columns, expected in cases:
        [figure] = figures(page_of(pa.table(columns)))
        np.testing.assert_array_equal(figure.pixels, expected)
    tfarrow.write(pa.table({"x": [colour.tobytes()]}), tmp_path / "a.tfrecord")
    [figure] = figures(page_of(tmp_path / "a.tfrecord", type={"x": "raw(uint8[9,10,3])"}))
    np.testing.assert_array_equal(figure.pixels, colour)


def test_numbers_that_are_no_pixels_are_not_drawn():
    columns = {"pose": tensors(np.eye(4, dtype="f4")[None]), "weights": tensors(noise(1, 9, 9) - 100.0)}
    assert figures(page_of(pa.table({**columns, "digest": [b"\0\xff" * 8]}))) == []


def test_large_media_make_a_small_page():
    pixels = noise(400, 800, 3)
    pixels[:200] = (255, 0, 0)
    page = page_of(pa.table({"image": [encoded(pixels)], "audio": [wav(noise(2_000_000))]}))
    picture, sound = figures(page)
    assert len(page) < 1_000_000 and "800×400" in picture.markup and "only its start" in sound.markup
    assert picture.pixels.shape == (112, 224, 3) and (picture.pixels[:50] == (255, 0, 0)).all()


def test_a_sound_has_a_player(tmp_path):
    tone = np.sin(np.arange(800) / 5)
    file = wav(tone * 9000)
    page = page_of(pa.table({"clip": [file, b"<html>"], "sentence": ["hello", "gone"]}))
    sound, other = figures(page)
    assert (sound.file, sound.text_of("label")) == (file, "hello") and "<audio controls" in sound.markup
    assert "HTML" in other.text_of("placeholder") and "media-src data:" in page

    [samples] = figures(page_of(pa.table({"audio": [tone.tolist()], "sample_rate": [16000]})))
    with wave.open(io.BytesIO(samples.file)) as played:
        assert played.getframerate() == 16000
        np.testing.assert_allclose(np.frombuffer(played.readframes(900), "<i2"), tone * 32767, atol=1)


def test_an_episode_has_frames_from_start_to_end_its_instruction_and_curves(tmp_path):
    steps = [
        {
            "action": [n, -2.0 * n],
            "language_instruction": HOSTILE,
            "observation": {"top": png(n), "wrist": png(n + 100)},
        }
        for n in range(50)
    ]
    pq.write_table(pa.table({"steps": [steps]}), tmp_path / "a.parquet")
    page = page_of(tmp_path / "a.parquet", html=tmp_path / "page.html")
    frames = [figure for figure in figures(page) if "<img" in figure.markup]
    numbers = [int(re.search(r"step (\d+)", figure.markup)[1]) for figure in frames]
    assert numbers == 2 * list(range(0, 50, 7))
    assert [figure.file for figure in frames] == [png(n + 100 * (nth // 8)) for nth, n in enumerate(numbers)]
    charts = [figure for figure in figures(page) if "<svg" in figure.markup]
    assert [chart.text_of("name") for chart in charts] == ["steps.action[0]", "steps.action[1]"]
    assert 'd="M0 1000 ' in charts[0].markup and "<span>-98</span>" in charts[1].markup
    dom = chromium(tmp_path, "--dump-dom", (tmp_path / "page.html").as_uri())
    assert (dom.count("<img"), dom.count("<script")) == (16, 0) and '"label">&lt;/code&gt;&lt;script&gt;' in dom


def test_a_broken_frame_between_those_shown_is_shown_too():
    frames = [png(n)[:40] if n == 3 else png(n) for n in range(50)]
    page = page_of(pa.table({"steps": [[{"image": frame} for frame in frames]]}))
    [broken] = [figure for figure in figures(page) if figure.text_of("placeholder")]
    assert "step 3<" in broken.markup and "no picture in 1 step" in page


def test_a_field_that_means_a_box_is_drawn_with_its_class():
    def field(name, data_type, meaning):
        return pa.field(name, data_type, metadata={"tfarrow.meaning": json.dumps(meaning)})

    members = [
        field("bbox", pa.list_(pa.float32(), 4), "bounding_box"),
        field("label", pa.int64(), {"labels": ["cat"]}),
    ]
    objects = pa.array([[{"bbox": [0.1, 0.2, 0.5, 0.9], "label": 0}]], pa.list_(pa.struct(members)))
    page = page_of(pa.table({"image": [png(0)], "objects": objects}))
    assert 'left:20.00%;top:10.00%;width:70.00%;height:40.00%"><span>cat<' in page


def test_a_log_shows_its_images_among_the_scalars(tmp_path):
    from tensorboardX import SummaryWriter

    with SummaryWriter(str(tmp_path / "first")) as writer:
        for step in range(300):
            writer.add_scalar("loss", step, step)
        writer.add_image("input", noise(9, 10, 3), 200, dataformats="HWC")
    _, picture = figures(page_of(tmp_path))
    assert (picture.text_of("label"), picture.text_of("place")) == ("input", "step 200 of first")
    np.testing.assert_array_equal(picture.pixels, noise(9, 10, 3))


def test_a_tensor_of_frames_is_a_video():
    video = noise(5, 9, 10, 3)
    shown = figures(page_of(pa.table({"clip": tensors(video[None])})))
    np.testing.assert_array_equal([figure.pixels for figure in shown], video)


def test_a_label_may_be_in_the_name_of_a_folder(tmp_path):
    for number, name in enumerate(["cat", "dog"]):
        tfarrow.write(pa.table({"image": [png(number)]}), tmp_path / f"label={name}/a.tfrecord")
    assert [(f.text_of("label"), f.file) for f in figures(page_of(tmp_path))] == [("cat", png(0)), ("dog", png(1))]


def test_episodes_are_the_same_as_tfds_and_parquet_and_their_steps_are_pictures(tmp_path):
    first = tfarrow.open(EXAMPLES / "episodes").limit(2)
    pq.write_table(pa.table(first), tmp_path / "a.parquet")
    assert figures(page_of(EXAMPLES / "episodes", limit=2)) == figures(page_of(tmp_path / "a.parquet")) != []
    steps = tfarrow.read(tmp_path / "a.parquet", unnest="steps").to_pylist()
    shown = figures(page_of(tmp_path / "a.parquet", unnest="steps"))
    assert shown and all(figure.file in steps[figure.row]["observation"].values() for figure in shown)


def test_a_preview_has_the_same_media_and_no_style_sheet(tmp_path):
    pixels, sound = noise(9, 10, 3), wav(range(100))
    columns = {"x": tensors(np.stack([pixels] * 2)), "image": [png(1), png(1)[:40]], "clip": [sound, None]}
    pq.write_table(pa.table(columns), tmp_path / "a.parquet")
    preview = tfarrow.open(tmp_path / "a.parquet")._repr_html_()
    cells = [Figure(cell) for cell in re.findall(r"<td>(.*?)</td>", preview)]
    np.testing.assert_array_equal(cells[0].pixels, pixels)
    assert (cells[1].file, cells[2].file) == (png(1), sound)
    assert "cut short" in cells[4].markup and "NULL" in cells[5].markup and "<style" not in preview


def test_lists_of_the_fixed_size_0_are_inspected():
    table = pa.table({"nothing": pa.array([[], []], pa.list_(pa.float32(), 0)), "id": [1, 2]})
    assert "nothing" in tfarrow.inspect(table)._repr_html_()


@pytest.mark.parametrize("suffix", ["tfrecord", "parquet"])
def test_pictures_too_rare_for_the_gallery_come_with_the_filter_that_shows_them(tmp_path, suffix):
    table = pa.table({"image": [png(1)] * 3000, "mask": [None] * 2999 + [png(2)]})
    tfarrow.write(table, tmp_path / f"a.{suffix}")
    (where,) = re.findall("--where '(.*?)'", html.unescape(page_of(tmp_path / f"a.{suffix}")))
    page = page_of(tmp_path / f"a.{suffix}", where=where)
    assert png(2) in [figure.file for figure in figures(page)] and "--where" not in page


def test_a_folders_page_has_its_name_and_those_of_its_files(put, tmp_path):
    for name, content in {
        "p/cat/a.png": png(1),
        "p/cat/b.gif": encoded(noise(6, 8), "gif"),
        "s/c.wav": wav([1]),
    }.items():
        put(name, content)
    page = page_of(tfarrow.open(tmp_path / "p"))
    first, second = [figure.markup for figure in figures(page)]
    assert f"<h1>{tmp_path / 'p'}</h1>" in page
    assert "cat/a.png" in first and "loader" not in first
    assert "a GIF file, which the loader does not decode" in second
    assert "c.wav" in figures(page_of(tmp_path / "s"))[0].markup


def test_figures_of_media_are_fit_to_read():
    page = page_of(pa.table({"image": [png(1), png(1), png(1) + bytes(1_200_000)], "x": [-0.0, -1.0, -0.0]}))
    assert " MB</span>" in page and ">-0<" not in page
    assert "89504e47" not in page
    assert "observation/<wbr>natural_<wbr>" in page_of(pa.table({"steps/observation/natural_language_embedding": [1]}))


def test_sides_too_large_to_multiply_are_no_shape():
    table = pa.table({"image": [bytes(range(12))], "height": [2**32], "width": [2**32]})
    assert "do not fit the shape" in tfarrow.inspect(table)._repr_html_()
