"""What `--format huggingface` writes, as `datasets` loads it."""

import functools
import io
import json
import os
import wave
from pathlib import Path

import numpy as np
import pytest
import tfarrow
import yaml
from browser import HOSTILE
from PIL import Image
from rows import write_examples
from workloads import blobs, entry, floats, ints

pytestmark = pytest.mark.filterwarnings("ignore::tfarrow.Note")
FIXTURES = Path(__file__).parents[1] / "fixtures"


@pytest.fixture
def load(tmp_path):
    os.environ.update(HF_HUB_OFFLINE="1", HF_HOME=str(tmp_path / "home"))
    import datasets

    return lambda folder: datasets.load_dataset(str(tmp_path / folder), cache_dir=str(tmp_path / "cache"))


def kinds(split):
    return {name: type(feature).__name__ for name, feature in split.features.items()}


def png(shade):
    out = io.BytesIO()
    Image.new("L", (3, 2), shade).save(out, "png")
    return out.getvalue()


def wav(samples):
    out = io.BytesIO()
    with wave.open(out, "wb") as sound:
        sound.setparams((1, 2, 8000, 0, "NONE", ""))
        sound.writeframes(np.array(samples, "<i2").tobytes())
    return out.getvalue()


def test_images_and_sounds_are_found_from_their_content(command, load, tmp_path):
    def record(n):
        media = [entry("image", blobs(png(n))), entry("sound", blobs(wav([n, -n])))] if n % 5 else []
        others = {"id": ints([n]), "frames": blobs(png(0), png(n)), "box": floats([n, 1, 2, 3, 4, 5])}
        return [*media, entry("mixed", blobs(b"\xff" if n < 30 else png(n))), *(entry(*p) for p in others.items())]

    write_examples(tmp_path / "t", map(record, range(40)))
    options = ["--type", "box=float32[2,3]", "--splits", "train=70,validation=30", "--by", "id"]
    command("convert", "t", "--format", "huggingface", "-o", "out/", *options)
    loaded = load("out")
    assert list(loaded) == ["train", "validation"]
    assert sorted(n for split in loaded.values() for n in split["id"]) == list(range(40))
    for split in loaded.values():
        assert {"image": "Image", "sound": "Audio", "mixed": "Value"}.items() <= kinds(split).items()
        for row, stored in zip(split.remove_columns("sound"), split.data["sound"].to_pylist(), strict=True):
            n = row["id"]
            assert (row["image"] and row["image"].getpixel((0, 0))) == (n if n % 5 else None)
            assert (stored and stored["bytes"]) == (wav([n, -n]) if n % 5 else None)
            assert [frame.getpixel((0, 0)) for frame in row["frames"]] == [0, n]
            assert row["box"] == [[n, 1, 2], [3, 4, 5]]


def test_a_tfds_folder_keeps_its_splits_and_labels(load, tmp_path):
    convert = functools.partial(tfarrow.convert, FIXTURES / "tfds", f"{tmp_path}/out/", format="huggingface")
    with pytest.raises(tfarrow.QueryError, match="held-out"):
        convert()
    convert(set={"split": "replace(split, '-', '_')"})
    loaded, table = load("out"), tfarrow.read(FIXTURES / "tfds")
    assert sum(map(len, loaded.values())) == table.num_rows and len(loaded) == 2
    train, rows = loaded["train"], [row for row in table.to_pylist() if row["split"] == "train"]
    assert train.features["label"].names == (FIXTURES / "tfds/label.labels.txt").read_text().splitlines()
    assert list(train["label"]) == [row["label"] for row in rows]
    # These samples do not fit in a WAV file, so they stay numbers.
    assert [row["audio"] for row in train] == [row["audio"] for row in rows]


def test_the_samples_of_tfds_become_sounds(load, tmp_path):
    described = json.loads((FIXTURES / "tfds/features.json").read_text())
    described["featuresDict"]["features"] = {"audio": described["featuresDict"]["features"]["audio"]}
    sounds = [[0, 32767, -32768], [5]]
    (tmp_path / "d").mkdir()
    (tmp_path / "d/features.json").write_text(json.dumps(described))
    (tmp_path / "d/dataset_info.json").write_text('{"name": "s", "splits": [{"name": "test", "shardLengths": ["2"]}]}')
    write_examples(tmp_path / "d/s-test.tfrecord-00000-of-00001", [[entry("audio", ints(sound))] for sound in sounds])
    tfarrow.convert(tmp_path / "d", f"{tmp_path}/out/", format="huggingface")
    test = load("out")["test"]
    assert (kinds(test), test.features["audio"].sampling_rate) == ({"audio": "Audio"}, 8000)
    assert [stored["bytes"] for stored in test.data["audio"].to_pylist()] == [wav(sound) for sound in sounds]


def test_text_from_the_data_stays_text_in_the_card(command, load, tmp_path):
    names = [HOSTILE, "a|b\n---\nx: [y](https://example.org)", "`*_"]
    write_examples(tmp_path / "t", [[*(entry(name, ints([1])) for name in names), entry("split", blobs(b"no"))]])
    command("sql", "COPY (FROM 't') TO 'out/' STORED AS HUGGINGFACE")
    assert load("out")["no"][0] == dict.fromkeys(names, 1)
    _, header, body = (tmp_path / "out/README.md").read_text().split("---\n", 2)
    assert json.dumps(yaml.safe_load(header)).count('"split": "no"') == 1
    assert not any(markup in body for markup in ("<", "](", "`", "a|b", "\n---", "https://"))


def test_a_card_that_is_there_is_replaced_only_when_asked(command, tmp_path):
    write_examples(tmp_path / "t", [[entry("id", ints([1]))]])
    (tmp_path / "out").mkdir()
    (tmp_path / "out/README.md").write_text("mine")
    command("convert", "t", "--format", "huggingface", "-o", "out/", status=1)
    assert [file.read_text() for file in (tmp_path / "out").iterdir()] == ["mine"]
