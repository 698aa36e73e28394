"""Event files, between tfarrow and TensorBoard, TensorFlow and tensorboardX."""

import io
import itertools
import json
import random
import subprocess
import time
import wave
from pathlib import Path

import numpy as np
import pytest
import tfarrow
from corpus import CORPUS, needs_corpus
from PIL import Image

PIXELS = np.arange(2 * 4 * 6 * 3, dtype=np.uint8).reshape(2, 4, 6, 3)
SOUND = np.linspace(-1, 1, 100, dtype=np.float32)


def load(folder, purge=False):
    from tensorboard.backend.event_processing.plugin_event_multiplexer import EventMultiplexer

    everything = dict.fromkeys(["scalars", "histograms", "images", "audio", "text", "tensors"], 0)
    logs = EventMultiplexer(tensor_size_guidance=everything, purge_orphaned_data=purge)
    return logs.AddRunsFromDirectory(str(folder)).Reload()


def points_by_tensorboard(folder, purge=False):
    """For each plugin, its points as (run, tag, step, wall time, array)."""
    from tensorboard.util.tensor_util import make_ndarray

    logs, points = load(folder, purge), {}
    for run, tags in sorted(logs.Runs().items()):
        for tag in sorted(tags["tensors"]):
            metadata = logs.GetAccumulator(run).summary_metadata.get(tag)
            points.setdefault(metadata.plugin_data.plugin_name if metadata else "", []).extend(
                (run, tag, point.step, point.wall_time, make_ndarray(point.tensor_proto))
                for point in logs.Tensors(run, tag)
            )
    return points


def hparams_by_tensorboard(folder):
    """What the HParams tab is sent, by run."""
    from tensorboard.backend.event_processing.data_provider import MultiplexerDataProvider
    from tensorboard.plugins.base_plugin import TBContext
    from tensorboard.plugins.hparams.hparams_plugin import HParamsPlugin
    from werkzeug.test import Client

    plugin = HParamsPlugin(TBContext(data_provider=MultiplexerDataProvider(load(folder), str(folder))))
    statuses = ["STATUS_UNKNOWN", "STATUS_SUCCESS", "STATUS_FAILURE", "STATUS_RUNNING"]
    request = json.dumps({"sliceSize": 100, "allowedStatuses": statuses})
    groups = Client(plugin.get_plugin_apps()["/session_groups"]).post("/", data=request).json["sessionGroups"]
    return {session["name"]: group["hparams"] for group in groups for session in group["sessions"]}


def write_with_every_library(folder):
    import tensorboardX
    import tensorflow as tf

    rng = np.random.default_rng(0)
    with tf.summary.create_file_writer(f"{folder}/tf2").as_default():
        for step in range(3):
            tf.summary.scalar("loss", rng.random(), step)
            tf.summary.histogram("weights", rng.normal(size=100), step)
            tf.summary.image("images", PIXELS, step)
            tf.summary.audio("sound", SOUND.reshape(2, 25, 2), 8000, step)
            tf.summary.text("words", [["a", "ß"], ["", "d"]], step)
            tf.summary.write("half", tf.constant([[0.5, step]], tf.float16), step)

    with tf.Graph().as_default() as graph, tf.compat.v1.Session() as session:
        v1 = tf.compat.v1.summary
        v1.scalar("loss", 0.25)
        v1.histogram("weights", rng.normal(size=100))
        v1.image("images", PIXELS)
        v1.audio("sound", SOUND.reshape(2, 50), 8000)
        v1.text("words", tf.constant("hello"))
        writer = v1.FileWriter(f"{folder}/tf1", graph)
        for step in range(3):
            writer.add_summary(session.run(v1.merge_all()), step)
            # The new file names no plugin again. It needs a name of its own, which has whole seconds.
            writer.close()
            time.sleep(1.1)
            writer.reopen()
        writer.close()

    with tensorboardX.SummaryWriter(f"{folder}/x") as writer:
        for step in range(3):
            writer.add_scalar("loss", rng.random(), step)
            writer.add_histogram("weights", rng.normal(size=100), step)
            writer.add_image("images", PIXELS[0], step, dataformats="HWC")
            writer.add_text("words", "hello", step)
            writer.add_pr_curve("curve", rng.integers(0, 2, 20), rng.random(20), step, num_thresholds=5)
        writer.add_hparams({"rate": 0.1, "act": "relu", "deep": True}, {"score": 0.5}, name="trial")


def table(name, folder):
    index = ", index" if name in ("images", "audio", "text") else ""
    query = f"SELECT * FROM tb_{name}('{folder}') ORDER BY run, tag, wall_time, step{index}"
    return tfarrow.sql(query).to_arrow().to_pylist()


def assert_tables_have(points, folder):
    """Every table against TensorBoard's reading. Returns how many rows each has."""
    sizes = {}

    def pairs(name, items=lambda array: [array]):
        rows = table(name, folder)
        theirs = [(*point[:4], item) for point in points.pop(name, []) for item in items(point[4])]
        theirs.sort(key=lambda point: (point[0], point[1], point[3], point[2]))
        sizes[name] = len(rows)
        for row, (run, tag, step, wall_time, item) in zip(rows, theirs, strict=True):
            assert (row["run"], row["tag"], row["step"]) == (run, tag, step)
            assert abs(row["wall_time"].timestamp() - wall_time) < 1e-6
            yield row, item

    for row, value in pairs("scalars"):
        assert row["value"] == value.item()
    for row, buckets in pairs("histograms"):
        ours = np.array([row["left_edges"], row["right_edges"], row["counts"]]).T
        # TensorBoard narrows the old form to float32.
        np.testing.assert_array_equal(ours.astype(buckets.dtype), buckets)
    for row, (index, file) in pairs("images", lambda array: enumerate(array[2:])):
        assert (row["index"], row["content"]) == (index, file)
        assert (row["width"], row["height"]) == Image.open(io.BytesIO(file)).size
    for row, (index, file) in pairs("audio", enumerate):
        with wave.open(io.BytesIO(file)) as wav:
            expected = (index, file, wav.getframerate(), wav.getnchannels(), wav.getnframes())
        assert (row["index"], row["content"], row["sample_rate"], row["channels"], row["frames"]) == expected
    for row, (index, text) in pairs("text", lambda array: enumerate(array.flat)):
        assert (row["index"], row["content"].encode()) == (index, text)
    # TensorBoard makes tensors of graph events, and gives a graph that is a tensor already one more dimension.
    for name in points.keys() & {"graph_keras_model", "graph_run_metadata", "graph_run_metadata_graph"}:
        points[name] = [(*point[:4], point[4].reshape(())) for point in points[name]]
    tables = points.keys() - {"hparams", "graphs", "graph_tagged_run_metadata"}
    points["tensors"] = [point for name in tables for point in points[name]]
    for row, array in pairs("tensors"):
        values = row["strings"] if array.dtype == object else row["values"]
        assert (row["shape"], values) == (list(array.shape), array.ravel().tolist())
        assert row["dtype"] == ("string" if array.dtype == object else array.dtype.name)
    return sizes


def hparams(folder):
    rows = tfarrow.sql(f"SELECT * FROM tb_hparams('{folder}')").to_arrow().to_pylist()
    return {row.pop("run"): row for row in rows}


@pytest.fixture(scope="module")
def logs(apart, tmp_path_factory):
    folder = tmp_path_factory.mktemp("logs")
    apart(write_with_every_library, folder)
    return folder


def test_all_writers_land_in_the_same_tables(apart, logs):
    sizes = assert_tables_have(apart(points_by_tensorboard, logs), logs)
    assert sizes == {"scalars": 10, "histograms": 9, "images": 15, "audio": 12, "text": 18, "tensors": 6}
    assert hparams(logs) == dict.fromkeys(["x", "x/trial"], {"rate": 0.1, "act": "relu", "deep": True})


def places(points):
    return {plugin: sorted(point[:4] for point in series) for plugin, series in points.items() if series}


def test_tensorboard_finds_the_kept_points_of_a_filtered_log_under_their_plugins(apart, command, logs, tmp_path):
    command("convert", logs, "--format", "tfrecord", "-o", "out/", "--where", "step > 0 AND tag <> 'weights'")
    whole, kept = apart(points_by_tensorboard, logs), apart(points_by_tensorboard, tmp_path / "out")
    wanted = {plugin: [p for p in series if p[2] > 0 and p[1] != "weights"] for plugin, series in whole.items()}
    assert places(kept) == places(wanted)
    assert assert_tables_have(wanted, tmp_path / "out")["text"] == 12


def write_restarts(folder):
    """Runs that are restarted at earlier steps, with tags that are not logged at every step."""
    from tensorboard.compat.proto.event_pb2 import Event
    from tensorboard.summary.writer.record_writer import RecordWriter

    rng, clock = random.Random(0), itertools.count(1_700_000_000)
    for run in range(20):
        (folder / str(run)).mkdir(parents=True)
        step = 0
        for _ in range(rng.randint(1, 4)):
            step = rng.randint(0, step)
            events = [{"file_version": "brain.Event:2"}, {"step": step, "session_log": {"status": "START"}}]
            for _ in range(rng.randint(0, 8)):
                values = [{"tag": tag, "simple_value": 1} for tag in rng.sample("abc", rng.randint(1, 2))]
                events.append({"step": step, "summary": {"value": values}})
                step += 1
            with open(folder / f"{run}/events.out.tfevents.{next(clock)}", "wb") as file:
                for event in events:
                    RecordWriter(file).write(Event(wall_time=next(clock), **event).SerializeToString())


def test_superseded_points_are_those_that_tensorboard_purges(apart, command, tmp_path):
    apart(write_restarts, tmp_path / "all")
    command("convert", "all", "--format", "tfrecord", "-o", "some/", "--where", "tag = 'a'")
    shown = places(apart(points_by_tensorboard, tmp_path / "all", True))["scalars"]
    of_one_tag = [point for point in shown if point[1] == "a"]
    assert places(apart(points_by_tensorboard, tmp_path / "some", True))["scalars"] == of_one_tag
    for name, expected in [("all", shown), ("some", of_one_tag)]:
        rows = table("scalars", tmp_path / name)
        ours = [(r["run"], r["tag"], r["step"], r["wall_time"].timestamp()) for r in rows if not r["superseded"]]
        assert sorted(ours) == expected and len(ours) < len(rows)


@needs_corpus
@pytest.mark.parametrize("name", ["tf2-keras", "tf2-images", "tf2-custom", "wandb"])
def test_real_logs_have_tensorboards_values(apart, name):
    folder = CORPUS / "public" / f"events-{name}"
    assert sum(assert_tables_have(apart(points_by_tensorboard, folder), folder).values()) > 0


@needs_corpus
@pytest.mark.filterwarnings("ignore:.*other hyperparameters")
def test_hyperparameters_are_those_that_tensorboard_reports(apart):
    folder = CORPUS / "public" / "events-tf2-hparams"
    reported = apart(hparams_by_tensorboard, folder)
    assert len(reported) == 2
    assert hparams(folder) == reported


def test_tensorboard_loads_what_the_rust_writer_logs(apart, binary, tmp_path):
    subprocess.run([Path(binary).parent / "examples" / "write_events", tmp_path / "run"], check=True)
    points = apart(points_by_tensorboard, tmp_path)
    logged = {(tag, step): array for series in points.values() for _, tag, step, _, array in series}
    plugins = {tag: plugin for plugin, series in points.items() for _, tag, *_ in series if plugin != "hparams"}
    assert plugins == {
        **{"loss": "scalars", "squares": "histograms", "confusion": "tensors"},
        **{"notes": "text", "sound": "audio", "sample": "images", "batch": "images"},
    }
    for step in range(3):
        assert logged["loss", step] == 0.5**step
        counts, edges = np.histogram(np.arange(100) ** 2 + step, 30)
        np.testing.assert_allclose(logged["squares", step], np.array([edges[:-1], edges[1:], counts]).T)
        assert logged["confusion", step].tolist() == [[step, 1], [2, 3]]
        assert logged["notes", step].item().decode() == f"step **{step}** is done ✓"
        (clip,) = logged["sound", step]
        with wave.open(io.BytesIO(clip)) as wav:
            assert (wav.getnchannels(), wav.getframerate()) == (2, 8000)
            assert (np.frombuffer(wav.readframes(3), "<i2") / 32768).tolist() == [0, 0.5, -0.5, -1, 0.25, step / 4]
        colour, grey = [[[255, 0, 0], [0, step, 255]]], [[7, step]]
        for tag, expected in [("sample", [colour]), ("batch", [colour, grey])]:
            width, height, *files = logged[tag, step]
            assert (width, height) == (b"2", b"1")
            assert [np.asarray(Image.open(io.BytesIO(file))).tolist() for file in files] == expected
    settings = {"run": {"learning_rate": 0.01, "layers": 4, "optimizer": "adam", "dropout": False}}
    assert apart(hparams_by_tensorboard, tmp_path) == settings == hparams(tmp_path)
    assert_tables_have(points, tmp_path)


@needs_corpus
def test_shards_of_a_log_have_each_row_once_and_know_its_plugin():
    data = tfarrow.open(CORPUS / "made" / "events-tf1", provenance=True)
    rows = [row for index in range(3) for row in data.shard(index, 3).to_arrow().to_pylist()]
    assert sorted(rows, key=lambda row: row["_record"]) == data.to_arrow().to_pylist()
    assert [row["kind"] for row in rows].count("scalar") == 2
