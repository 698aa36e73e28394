"""`image_error` and `check --images`, against the loader and faults that are planted, and the functions of sounds."""

import io
import json
import random
import re
import shlex
import struct
import wave
from pathlib import Path

import launch
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
import tfarrow
from PIL import Image
from standin import NO_METADATA

pytestmark = pytest.mark.filterwarnings("ignore::tfarrow.Note")

SOUNDS = Path(__file__).parent.parent / "fixtures" / "sounds"
SMALL = tfarrow.Image((4, 4))


def picture(format, side=16):
    content = io.BytesIO()
    Image.frombytes("RGB", (side, side), random.Random(0).randbytes(3 * side * side)).save(content, format)
    return content.getvalue()


JPEG, PNG, WEBP, GIF = map(picture, ["JPEG", "PNG", "WEBP", "GIF"])
CUT = JPEG[:-100]
PAGE = b"<html>gone</html>"
TINY = picture("PNG", 1)


def values(expression, column):
    rows = tfarrow.sql(f"SELECT {expression} FROM t", {"t": pa.table({"x": column})})
    return rows.to_arrow().column(0).to_pylist()


def places(report):
    return [(Path(found["file"]).name, found["record"], found.get("feature")) for found in report["findings"]]


def write(path, **columns):
    tfarrow.write(pa.table(columns), path)
    return path


def loader_takes(path, name):
    try:
        list(tfarrow.loader(path, batch_size=1, decode={name: SMALL}))
    except tfarrow.DataError:
        return False
    return True


def test_a_reason_says_what_is_wrong():
    reasons = {
        CUT: "a broken JPEG file",
        PNG[:-40]: "a broken PNG file",
        WEBP[:-40]: "a broken WebP file",
        PAGE: "not a JPEG, PNG or WebP file",
        b"": "empty",
        None: "missing",
        **{picture(format): f"a {format} file, and only" for format in ["GIF", "BMP", "TIFF"]},
    }
    found = values("image_error(x)", [JPEG, PNG, WEBP, *reasons])
    assert found[:3] == [None] * 3
    for reason, start in zip(found[3:], reasons.values(), strict=True):
        assert reason.startswith(start)


def test_every_layout_of_bytes_is_taken():
    plain = pa.array([JPEG, PAGE, None, JPEG])
    paths = pa.array(["a.jpg"] * 4)
    layouts = [plain.cast(pa.large_binary()), plain.cast(pa.binary_view()), plain.dictionary_encode()]
    for column in [*layouts, pa.StructArray.from_arrays([plain, paths], ["bytes", "path"])]:
        assert values("image_error(x) IS NULL", column) == [True, False, False, True], column.type
    assert values("image_error(x)", pa.array([JPEG], pa.binary(len(JPEG)))) == [None]
    assert values("image_error(x)", ["text"]) == ["not a JPEG, PNG or WebP file"]
    assert values("image_error(NULL)", [1]) == ["missing"]
    for column in [[1], [[1]], [{"a": JPEG}]]:
        with pytest.raises(tfarrow.Error, match="image_error: it takes bytes, not"):
            values("image_error(x)", column)


def test_a_list_gives_its_first_broken_image_with_its_index():
    assert values("image_error(x)", [[JPEG, b"", PAGE], [JPEG], [], None, [None]]) == [
        "item 1 (from 0) is empty",
        None,
        None,
        None,
        "item 0 (from 0) is missing",
    ]
    assert values("image_error(x)", [[[JPEG], [], [JPEG, b""]]]) == ["item 1 of item 2 (from 0) is empty"]


@pytest.mark.parametrize(
    "name, column",
    [
        ("x", pa.array([JPEG, CUT, GIF, None, PNG])),
        ("x", pa.array([[JPEG], [], None, [JPEG, None], [PNG, CUT]])),
        ("x", pa.array([[JPEG], None, [CUT]], pa.list_(pa.binary(), 1))),
        ("x", pa.array([{"bytes": JPEG, "path": "a"}, {"bytes": None, "path": "b"}, None])),
        ("x.seen.image", pa.array([[{"seen": {"image": JPEG}}], [{"seen": None}], [None], None])),
    ],
)
def test_the_filter_leaves_exactly_what_the_loader_takes(tmp_path, name, column):
    taken = []
    for row in range(len(column)):
        taken.append(loader_takes(write(tmp_path / f"{row}.arrow", x=column.slice(row, 1)), name))
    assert True in taken and False in taken
    assert values(f"image_error({name}) IS NULL", column) == taken


@pytest.mark.parametrize(
    "name, columns",
    [
        ("image/encoded", {"image/encoded": [JPEG, CUT, PNG]}),
        ("a.b", {"a.b": [JPEG, None, PNG]}),
        (
            "steps.seen.Left",
            {"steps": [[{"seen": {"Left": frame}} for frame in (JPEG, last)] for last in (PNG, CUT, PNG)]},
        ),
    ],
)
def test_the_loaders_hint_works_as_it_is_written(tmp_path, name, columns):
    path = write(tmp_path / "a.parquet", id=[0, 1, 2], **columns)
    with pytest.raises(tfarrow.DataError) as caught:
        list(tfarrow.loader(path, batch_size=3, decode={name: SMALL}))
    where = re.search("`where=.(.*).`", str(caught.value))[1]
    (batch,) = tfarrow.loader(path, batch_size=3, decode={name: SMALL}, where=where)
    assert batch["id"].tolist() == [0, 2]


def test_the_command_and_a_cluster_have_the_functions(command, binary, tmp_path):
    sound = (SOUNDS / "tone.flac").read_bytes()
    write(tmp_path / "a.tfrecord", id=[0, 1, 2], image=[JPEG, b"", PNG], sound=[sound] * 3)
    steps = ["--where", "image_error(image) IS NOT NULL", "--set", "why = image_error(image)", "--columns", "id,why"]
    query = "SELECT sum(audio_duration(sound)) AS seconds FROM 'a.tfrecord' WHERE image_error(image) IS NULL"
    (tmp_path / "logs").mkdir()
    with launch.cluster(binary, tmp_path / "logs", NO_METADATA) as cluster:
        cluster.add_executor()
        for nth, road in enumerate([[], ["--cluster", cluster.address]]):
            command("convert", "a.tfrecord", *steps, "-o", f"{nth}.parquet", *road)
            assert pq.read_table(tmp_path / f"{nth}.parquet").to_pylist() == [{"id": 1, "why": "empty"}]
            assert json.loads(command("sql", query, "--format", "jsonl", *road).stdout) == {"seconds": 0.5}
        assert cluster.finished_tasks() > 0


@pytest.mark.parametrize("extension", ["tfrecord", "tfrecord.gz", "array_record", "parquet", "arrow"])
def test_check_names_each_broken_image_and_leaves_other_bytes_alone(tmp_path, extension):
    images = [PAGE, b"", *[JPEG] * 20, CUT, GIF, None]
    raw = [JPEG, *(bytes([200, row]) for row in range(24))]
    frames = [[PNG, CUT, b""] if row == 7 else [PNG, WEBP] for row in range(25)]
    write(tmp_path / f"a.{extension}", image=[JPEG] * 3, raw=raw[1:4], text=["a"] * 3, frames=frames[:3])
    name = write(tmp_path / f"b.{extension}", image=images, raw=raw, text=["a"] * 25, frames=frames).name
    assert tfarrow.check(tmp_path).ok and "image_columns" not in tfarrow.check(tmp_path)
    with pytest.warns(tfarrow.Note, match='"raw" has 1 image among 27 other values'):
        report = tfarrow.check(tmp_path, images=True)
    broken = [(0, "image"), (1, "image"), (7, "frames"), (7, "frames"), (22, "image")]
    assert places(report) == [(name, *place) for place in broken]
    assert report["findings"][3]["cause"] == 'item 2 (from 0) of "frames" is empty'
    assert sorted(report["image_columns"], key=lambda column: column["name"]) == [
        {"name": "frames", "values": 57, "broken": 2, "undecoded": 0, "nulls": 0},
        {"name": "image", "values": 27, "broken": 3, "undecoded": 1, "nulls": 1},
    ]


@pytest.mark.parametrize("extension", ["tfrecord", "parquet"])
def test_all_values_decide_however_many_pages_come_first(tmp_path, extension):
    path = write(tmp_path / f"a.{extension}", image=[PAGE] * 10_100 + [TINY] * 10_100)
    report = tfarrow.check(path, images=True, threads=1)
    assert [found["record"] for found in report["findings"]] == list(range(10_100))


def test_a_meaning_makes_a_column_one_of_images_whatever_it_holds():
    marked = pa.field("image", pa.binary(), metadata={"tfarrow.meaning": '"image"'})
    steps = [[{"image": PAGE, "raw": PAGE}], None, [None, {"image": b"", "raw": PAGE}]]
    table = pa.table({"steps": pa.array(steps, pa.list_(pa.struct([marked, ("raw", pa.binary())])))})
    found = tfarrow.check(table, images=True)["findings"]
    assert [(one["record"], one["feature"]) for one in found] == [(0, "steps.image"), (2, "steps.image")]


def test_a_data_set_with_a_filter_keeps_the_numbers_of_its_records(tmp_path):
    path = write(tmp_path / "a.tfrecord", id=range(4), image=[CUT, JPEG, JPEG, CUT])
    assert places(tfarrow.check(tfarrow.open(path, where="id > 0"), images=True)) == [("a.tfrecord", 3, "image")]


def test_salvage_leaves_out_broken_images_as_well_as_damage(command, tmp_path):
    path = write(tmp_path / "a.tfrecord", id=range(6), image=[JPEG, JPEG + b"mark", JPEG, CUT, GIF, JPEG])
    path.write_bytes(path.read_bytes().replace(b"mark", b"Mark"))
    done = command("check", path.name, "--images", "--salvage", "saved", status=1)
    assert done.stdout.decode().splitlines()[-2:] == [
        "image: 5 images, 1 broken, 1 not decoded (only JPEG, PNG and WebP are)",
        "1 file: 5 records read, 1 broken image, the others copied; 1 fault in 1 file; "
        "the loader refuses 1 image of another format, which salvage keeps",
    ]
    assert not done.stderr
    assert tfarrow.read(tmp_path / "saved")["id"].to_pylist() == [0, 2, 4, 5]
    assert b"no damage; the loader refuses 1 image of another format\n" in command("check", "saved", "--images").stdout


@pytest.mark.parametrize("extension", ["tfrecord", "parquet"])
@pytest.mark.parametrize(
    "name, column, broken",
    [
        ("x", [JPEG] + [PAGE] * 9, 9),
        ("image/encoded", [PAGE] * 10, 10),
        ("photo", [JPEG] + [b"Not Found"] * 99, 99),
        ("image_raw", [bytes([200, row]) for row in range(10)], 0),
        ("image", ["a.jpg", "b.jpg"], 0),
        ("body", [PAGE] * 10, 0),
    ],
)
def test_a_column_is_checked_for_a_share_of_images_or_for_its_name(tmp_path, extension, name, column, broken):
    report = tfarrow.check(write(tmp_path / f"a.{extension}", good=[TINY] * len(column), **{name: column}), images=True)
    assert [found["feature"] for found in report["findings"]] == [name] * broken


@pytest.mark.parametrize("column", [[1, 2], [GIF, GIF], [b"\xc8\0", b"\xc8\1"]])
def test_images_with_nothing_to_decode_is_no_clean_bill(command, tmp_path, column):
    path = write(tmp_path / "a.tfrecord", image=column)
    text = command("check", path, "--images", status=1).stdout
    assert b"nothing to decode" in text and b"no damage" not in text
    assert not tfarrow.check(path, images=True).ok


def test_salvage_of_a_tfds_folder_says_how_to_keep_its_metadata(command, tmp_path):
    label = pa.field("label", pa.int64(), metadata={"tfarrow.meaning": '{"labels": ["cat", "dog"]}'})
    image = pa.field("image", pa.binary(), metadata={"tfarrow.meaning": '"image"'})
    table = pa.table([[JPEG, CUT, JPEG], [0, 1, 1]], pa.schema([image, label]))
    tfarrow.write(table, f"{tmp_path}/x/1.0.0/", format="tfds")
    warning = command("check", "x/1.0.0", "--images", "--salvage", "saved", status=1).stderr.decode()
    command(*shlex.split(re.search("`(convert .*)`", warning)[1]), "x/1.0.0", "-o", "y/1.0.0/")
    assert tfarrow.read(tmp_path / "y/1.0.0")["label_name"].to_pylist() == ["cat", "dog"]


def test_salvage_of_a_folder_of_pictures_is_refused_with_the_way_out(command, put, tmp_path):
    put("photos/cat/a.jpg", JPEG)
    put("photos/cat/b.jpg", CUT)
    refusal = command("check", "photos", "--salvage", "saved", status=2).stderr.decode()
    assert "a folder of pictures" in refusal
    command(*shlex.split(re.search("`(convert .*)`", refusal)[1]), "photos", "-o", "saved.parquet")
    assert pq.read_table(tmp_path / "saved.parquet")["file_name"].to_pylist() == ["cat/a.jpg"]


def test_a_damaged_table_hides_no_broken_image_of_the_others(tmp_path):
    (tmp_path / "a.parquet").write_bytes(write(tmp_path / "b.parquet", image=[JPEG, CUT]).read_bytes()[:-20])
    assert places(tfarrow.check(tmp_path, images=True)) == [("a.parquet", None, None), ("b.parquet", 1, "image")]


def test_each_broken_file_of_a_folder_is_named_once(put, tmp_path):
    for name, content in {"cat/a.jpg": JPEG, "cat/b.jpg": CUT, "dog/c.jpg": PAGE, "dog/d.png": PNG}.items():
        put(name, content)
    put("metadata.csv", b"file_name,caption\ncat/a.jpg,a\ncat/b.jpg,b\ncat/b.jpg,b again\ndog/c.jpg,c\ndog/d.png,d\n")
    assert places(tfarrow.check(tmp_path, images=True)) == [("b.jpg", None, "image"), ("c.jpg", None, "image")]


@pytest.mark.parametrize("extension", ["tfrecord", "parquet"])
def test_check_says_what_it_has_not_decoded(command, tmp_path, extension):
    with_images = write(tmp_path / f"a.{extension}", image=[JPEG, CUT])
    without = write(tmp_path / f"b.{extension}", raw=[b"\xff\xd8\x00\x01", b"\xc8"], text=["a", "b"])
    assert b"`--images`" in command("check", with_images).stdout
    assert b"images" not in command("check", without).stdout


def wav(rate, channels, width, samples):
    content = io.BytesIO()
    with wave.open(content, "wb") as file:
        file.setparams((channels, width, rate, 0, "NONE", ""))
        file.writeframes(bytes(samples * channels * width))
    return content.getvalue()


def sounds(files):
    found = values("[audio_sample_rate(x), audio_channels(x), audio_duration(x)]", files)
    return [tuple(one) for one in found]


def test_a_wav_file_lasts_as_long_as_the_samples_that_it_has():
    whole = wav(8000, 2, 2, 1000)
    unknown = struct.pack("<I", 0xFFFFFFFF)
    piped = whole[:4] + unknown + whole[8:40] + unknown + whole[44:]
    assert sounds([whole, piped, whole[:-2000], wav(44100, 1, 3, 441), wav(16000, 1, 1, 0)]) == [
        (8000, 2, 0.125),
        (8000, 2, 0.125),
        (8000, 2, 0.0625),
        (44100, 1, 0.01),
        (16000, 1, 0),
    ]


def test_compressed_sounds_have_the_length_that_was_encoded():
    files = [(SOUNDS / name).read_bytes() for name in ["tone.flac", "tone.ogg", "tagged.mp3", "tone.opus"]]
    assert sounds(files) == [(16000, 2, 0.25)] * 3 + [(48000, 2, 0.25)]
    assert values("audio_duration(x)", [{"bytes": files[0], "path": "a"}, None]) == [0.25, None]


def test_the_frames_of_an_mp3_file_with_no_length_are_counted():
    # MPEG-1 layer III at 48 kHz, in mono: 1,152 samples in 96 bytes at 32 kbit/s, and in 960 bytes at 320 kbit/s.
    short, long = b"\xff\xfb\x14\xc0".ljust(96, b"\0"), b"\xff\xfb\xe4\xc0".ljust(960, b"\0")
    assert sounds([short * 20 + long * 30]) == [(48000, 1, 50 * 1152 / 48000)]


def test_joined_sounds_last_as_long_as_their_parts():
    flac, ogg, opus, mp3 = [
        (SOUNDS / name).read_bytes() for name in ["tone.flac", "tone.ogg", "tone.opus", "tagged.mp3"]
    ]
    joined = [flac * 2, ogg * 3, opus + ogg, wav(8000, 1, 2, 1000) + wav(4000, 1, 2, 1000)]
    assert values("audio_duration(x)", joined) == [0.5, 0.75, 0.5, 0.375]
    # The padding of each part stays, which is less than four frames of 576 samples.
    assert 0.5 <= values("audio_duration(x)", [mp3 * 2])[0] < 0.5 + 2 * 4 * 576 / 16000
    at_48_khz = b"\xff\xfb\x14\xc0".ljust(96, b"\0") * 10
    assert values("audio_duration(x)", [mp3 + at_48_khz]) == [None]


def test_a_tag_at_the_end_adds_and_takes_nothing():
    files = [(SOUNDS / name).read_bytes() + b"TAG".ljust(128, b" ") for name in ["tone.flac", "tone.ogg", "tagged.mp3"]]
    assert values("audio_duration(x)", files) == [0.25] * 3


@pytest.mark.parametrize(
    "name, rate", [("tone.flac", 16000), ("tone.ogg", 16000), ("tone.opus", 48000), ("tagged.mp3", 16000)]
)
def test_a_cut_sound_keeps_its_rate_and_never_claims_its_whole_length(name, rate):
    (found,) = sounds([(SOUNDS / name).read_bytes()[:-200]])
    assert found[:2] == (rate, 2)
    assert found[2] is None or found[2] < 0.25


def test_what_is_no_sound_gives_null():
    chance = random.Random(1)
    starts = [b"\xff\xfb\x14\xc0", b"ID3", b"RIFF\0\1\0\0WAVE", b"fLaC", b"OggS"]
    files = [None, b"", PAGE, JPEG, WEBP, *starts, *(start + chance.randbytes(5000) for start in starts)]
    assert set(sounds(files)) == {(None, None, None)}


def test_no_damage_to_a_sound_fails_a_query():
    chance = random.Random(2)
    files = []
    for whole in [wav(8000, 1, 2, 50), *(path.read_bytes() for path in sorted(SOUNDS.glob("t*")))]:
        for _ in range(100):
            damaged = bytearray(whole)
            damaged[chance.randrange(100)] = chance.choice([0, 255, chance.randrange(256)])
            files += [bytes(damaged), whole[: chance.randrange(len(whole))]]
    assert all(seconds is None or seconds >= 0 for _, _, seconds in sounds(files))


def test_headers_are_read_from_the_struct_that_hugging_face_keeps_images_in():
    files = [{"bytes": PNG, "path": "a.png"}, {"bytes": None, "path": "b.png"}, None]
    assert values("image_width(x)", files) == values("image_height(x)", files) == [16, None, None]
    assert values("image_format(x)", files) == ["png", None, None]
    with pytest.raises(tfarrow.Error, match="it takes bytes, not struct"):
        values("image_width(x)", [{"path": "a.png"}])
