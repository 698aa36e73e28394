"""Runs recipes of the docs on inputs that other programs wrote, and checks what each promises."""

import io
import os
import re
import subprocess
from pathlib import Path

import numpy as np
import pyarrow.parquet as pq
import pytest
import tfarrow
from PIL import Image
from rows import write_examples
from workloads import blobs, entry, floats

REFERENCE = Path(__file__).parents[2] / "docs/reference"


@pytest.fixture
def recipe(binary, tmp_path):
    """Runs the commands under a heading of a reference page, and gives what they print."""

    def run(page, heading):
        section = (REFERENCE / page).read_text().split(f"## {heading}\n")[1].split("\n## ")[0]
        [script] = re.findall(r"```sh\n(.*?)```", section, re.DOTALL)
        assert 1 <= len(re.findall("^tfarrow ", script, re.MULTILINE)) <= 3
        env = os.environ | {"PATH": f"{Path(binary).parent}:{os.environ['PATH']}", "COLUMNS": "200"}
        done = subprocess.run(["bash", "-ec", script], cwd=tmp_path, env=env, capture_output=True, text=True)
        assert done.returncode == 0, done.stderr
        return done.stdout

    return run


def test_a_detection_set(recipe, tmp_path):
    def record(n):
        image = io.BytesIO()
        Image.new("RGB", (8, 8), (n, 0, 0)).save(image, "jpeg")
        edges = {"xmin": [0.1, 0.9 if n in (7, 30) else 0.2], "xmax": [0.5, 0.6], "ymin": [0, 0], "ymax": [1, 1]}
        return [
            entry("image/encoded", blobs(image.getvalue())),
            entry("image/filename", blobs(b"%d.jpg" % n)),
            entry("image/object/class/text", blobs(b"cat", b"dgo" if n % 3 else b"dog")),
            *(entry(f"image/object/bbox/{name}", floats(values)) for name, values in edges.items()),
        ]

    (tmp_path / "detection").mkdir()
    write_examples(tmp_path / "detection/part-0", map(record, range(60)))
    printed = recipe("nested.md", "Mending a detection set")
    assert sorted(re.findall(r"\d+\.jpg", printed)) == ["30.jpg", "7.jpg"]
    assert (tmp_path / "bad.html").read_text().count("<img") == 2
    files = sorted((tmp_path / "hub/data").iterdir())
    assert [file.name.partition("-")[0] for file in files] == ["test", "train"]
    rows = pq.read_table(files).to_pylist()
    assert sorted(int(row["image/filename"][:-4]) for row in rows) == [n for n in range(60) if n not in (7, 30)]
    assert all(row["image/object/class/text"] == ["cat", "dog"] for row in rows)


def write_episodes(folder):
    import tensorflow as tf
    import tensorflow_datasets as tfds

    features = tfds.features
    observation = {"image": features.Image(shape=(2, 2, 3)), "state": features.Tensor(shape=(2,), dtype=np.float32)}
    step = {"observation": observation, "reward": np.float32, "language_instruction": features.Text()}
    episode = features.FeaturesDict({"steps": features.Dataset(step)})
    folder.mkdir()
    with tf.io.TFRecordWriter(str(folder / "arm-train.tfrecord-00000-of-00001")) as out:
        for length, words in [(2, "open the drawer"), (4, "wipe the table"), (3, "shut the drawer")]:
            seen = {"image": np.zeros((2, 2, 3), np.uint8), "state": [length, 0]}
            steps = [{"observation": seen, "reward": n, "language_instruction": words} for n in range(length)]
            out.write(episode.serialize_example({"steps": steps}))
    split = tfds.core.SplitInfo(name="train", shard_lengths=[3], num_bytes=0)
    tfds.folder_dataset.write_metadata(data_dir=folder, features=episode, split_infos=[split], check_data=False)


def test_rlds_as_a_table_of_steps(apart, command, tmp_path):
    apart(write_episodes, tmp_path / "episodes")
    command("convert", "episodes/", "--unnest", "steps", "--exclude", "observation.image", "-o", "steps.parquet")
    steps = pq.read_table(tmp_path / "steps.parquet").to_pylist()
    places = [(row, index) for row, length in enumerate([2, 4, 3]) for index in range(length)]
    assert [(step["_row"], step["_index"], step["reward"]) for step in steps] == [(*p, p[1]) for p in places]
    assert steps[2]["observation"] == {"state": [4, 0]}
    mentions_drawer = "array_any_match(steps, s -> s.language_instruction LIKE '%drawer%')"
    command("convert", "episodes/", "--where", mentions_drawer, "--format", "tfrecord", "-o", "drawer/")
    assert (tmp_path / "drawer/features.json").exists()
    assert tfarrow.read(tmp_path / "drawer", columns="steps.reward")[0].to_pylist() == [[0, 1], [0, 1, 2]]


def test_comparing_runs(recipe, tmp_path):
    from tensorboardX import SummaryWriter

    for run, losses in [("slow", [9, 7, 8]), ("fast", [5, 3, 2])]:
        with SummaryWriter(str(tmp_path / "runs" / run)) as writer:
            for step, loss in enumerate(losses):
                writer.add_scalar("val/loss", loss, 100 * step)
                writer.add_scalar("val/accuracy", loss / 4, 100 * step)
    printed = recipe("tensorboard.md", "Comparing runs")
    assert re.search(r"fast\W+2\.0\W+200\W+slow\W+7\.0\W+100", printed)
    assert (tmp_path / "curves.html").read_text().count("<path style=") == 4
    assert (tmp_path / "wide.csv").read_text().splitlines()[:2] == ["run,step,val/accuracy,val/loss", "fast,0,1.25,5.0"]
