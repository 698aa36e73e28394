"""Windows of steps, held to a model in plain Python. All seeds are fixed."""

import ast
import io
import itertools
import os
import pickle
import random
import re
import subprocess

import numpy as np
import PIL.Image
import pyarrow as pa
import pyarrow.feather
import pyarrow.parquet as pq
import pytest
import tfarrow
from tfarrow import Window

pytestmark = pytest.mark.filterwarnings("ignore:left out")

FILL = -1
LENGTHS = [0, 1, 2, 3, 5, 9, 17] * 3
CAMERA = pa.struct({"frame": pa.binary(), "pose": pa.fixed_shape_tensor(pa.int64(), [2, 2])})
OBSERVATION = pa.struct({"camera": CAMERA, "note": pa.string(), "words": pa.list_(pa.int64())})
STEP = pa.struct({"t": pa.int64(), "observation": OBSERVATION, "action": pa.list_(pa.float32(), 2), "done": pa.bool_()})

# For each leaf of a step: what a batch has for a blanked step, and for NULL.
LEAVES = {
    "steps.t": (0, FILL),
    "steps.observation.camera.frame": (b"", None),
    "steps.observation.camera.pose": ([[0, 0], [0, 0]], [[FILL, FILL], [FILL, FILL]]),
    "steps.observation.note": ("", None),
    "steps.observation.words": ([], []),
    "steps.action": ([0, 0], [FILL, FILL]),
    "steps.done": (False, True),
}
MEMBERS = ["steps", "steps.observation", "steps.observation.camera", *LEAVES]


def episodes(null_share):
    """Every step has other values, and each value at any depth is NULL this often."""
    chance = random.Random(0)

    def maybe(value):
        return None if chance.random() < null_share else value

    def step(episode, t):
        n = 100 * episode + t + 1
        camera = {"frame": maybe(b"\xff%d" % n), "pose": maybe([n, n + 1, n + 2, n + 3])}
        observation = {"camera": maybe(camera), "note": maybe(f"é{n}"), "words": maybe([n] * (n % 4))}
        members = {"t": n, "observation": observation, "action": [n, -n], "done": n % 3 > 0}
        return maybe({name: maybe(value) for name, value in members.items()})

    return [[step(episode, t) for t in range(length)] for episode, length in enumerate(LENGTHS)]


def table_of(steps):
    def stored(type):
        if pa.types.is_struct(type):
            return pa.struct({field.name: stored(field.type) for field in type})
        return getattr(type, "storage_type", type)

    lists = pa.array(steps, pa.list_(stored(STEP))).cast(pa.list_(STEP))
    return pa.table({"id": range(len(steps)), "steps": lists})


def leaf_of(step, leaf):
    for name in leaf.split(".")[1:]:
        step = None if step is None else step[name]
    if step is None:
        return LEAVES[leaf][1]
    return [step[:2], step[2:]] if leaf.endswith("pose") else step


def expected(rows, window, leaves=LEAVES, leaf_of=leaf_of):
    """The samples in the data's order, each as a flat dictionary."""

    def offsets_of(name):
        owners = [owner for owner in window.offsets if f"{name}.".startswith(f"{owner}.")]
        return window.offsets[max(owners, key=len)] if owners else range(window.steps)

    samples = []
    for episode, steps in enumerate(rows):
        for start in range(0, len(steps), window.stride):
            real = {name: [0 <= start + n < len(steps) for n in offsets_of(name)] for name in [*leaves, *MEMBERS]}
            if not window.pad and not all(all(real[leaf]) for leaf in leaves):
                continue
            sample = {"id": episode}
            for leaf in leaves:
                nearest = [steps[min(max(start + n, 0), len(steps) - 1)] for n in offsets_of(leaf)]
                sample[leaf] = [
                    leaf_of(step, leaf) if is_real or window.pad == "edge" else leaves[leaf][0]
                    for step, is_real in zip(nearest, real[leaf], strict=True)
                ]
            if window.pad:
                sample |= {f"{name}_mask": real[name] for name in [*window.columns, *window.offsets]}
            samples.append(sample)
    return samples


def flattened(batch, prefix=""):
    arrays = {}
    for name, value in batch.items():
        arrays |= flattened(value, f"{prefix}{name}.") if isinstance(value, dict) else {prefix + name: value}
    return arrays


def samples_of(batches):
    """The samples as flat dictionaries, with the lists inside steps cut to their own lengths."""
    samples = []
    for arrays in map(flattened, batches):
        assert all(array.dtype == bool for name, array in arrays.items() if name.endswith("_mask"))
        for row in range(len(arrays["id"])):
            sample = {name: array[row].tolist() for name, array in arrays.items()}
            for name in [name for name in sample if name.endswith("_length")]:
                lists = name.removesuffix("_length")
                sample[lists] = [values[:n] for values, n in zip(sample[lists], sample.pop(name), strict=True)]
            samples.append(sample)
    return samples


def unordered(samples):
    return sorted(samples, key=lambda sample: repr(sorted(floats_as_integers(sample).items())))


def floats_as_integers(sample):
    return {name: np.int64(value).tolist() if name.endswith("action") else value for name, value in sample.items()}


def any_window(chance, columns, members):
    def any_offsets():
        return chance.choice([range(-1, 1), range(4), chance.choices(range(-4, 5), k=chance.randint(1, 4))])

    offsets = {name: any_offsets() for name in chance.sample(members, chance.randint(0, min(3, len(members))))}
    pad = chance.choice([None, "edge", "zero"])
    return Window(columns, chance.randint(1, 5), chance.choice([1, 1, 2, 3]), pad, offsets)


def fills(leaves=LEAVES):
    return {leaf: null if leaf == "steps.done" else FILL for leaf, (_, null) in leaves.items() if null is not None}


@pytest.fixture(scope="module")
def stored(tmp_path_factory):
    """For each name of a file: its episodes, and the data set."""
    folder = tmp_path_factory.mktemp("episodes")
    whole = episodes(0)
    holed = episodes(0.15)
    pq.write_table(table_of(whole), folder / "a.parquet", row_group_size=5)
    pyarrow.feather.write_feather(table_of(holed), folder / "nulls.arrow", chunksize=4)
    return {
        "a.parquet": (whole, tfarrow.open(folder / "a.parquet")),
        "nulls.arrow": (holed, tfarrow.open(folder / "nulls.arrow")),
    }


@pytest.mark.parametrize("columns", [None, ["id", *LEAVES], ["id", "steps.t", "steps.observation", "steps.action"]])
@pytest.mark.parametrize("name", ["a.parquet", "nulls.arrow"])
def test_windows_have_the_values_and_masks_of_the_model(stored, name, columns):
    rows, data = stored[name]
    leaves = {leaf: own for leaf, own in LEAVES.items() if not columns or leaf in columns or "observation" in leaf}
    members = [member for member in MEMBERS if member in leaves or member not in LEAVES]
    chance = random.Random(f"{name} {columns}")
    for _ in range(12):
        window = any_window(chance, "steps", members)
        loader = tfarrow.loader(data, batch_size=13, window=window, columns=columns, fill=fills(leaves))
        assert samples_of(loader) == expected(rows, window, leaves), window


# The feature lists of a SequenceExample, with what a blanked step has.
LISTS = {"x": (0,), "ragged": ([],), "text": ("",)}


@pytest.mark.parametrize("name", ["a.tfrecord", "a.tfrecord.gz", "a.parquet"])
def test_each_window_comes_once_over_the_ranks_and_a_run_resumes_at_any_batch(tmp_path, name):
    rows = [
        [{"x": 100 * e + t + 1, "ragged": [e + 1] * (t % 3 + 1), "text": f"{e} {t}"} for t in range(length)]
        for e, length in enumerate(LENGTHS)
    ]
    lists = {column: [[step[column] for step in steps] for steps in rows] for column in LISTS}
    table = pa.table({"id": range(len(rows)), **lists})
    tfarrow.write(table, tmp_path / name, **({} if name.endswith("parquet") else {"feature_lists": list(LISTS)}))
    data = tfarrow.open(tmp_path / name)
    chance = random.Random(name)
    for _ in range(6):
        window = any_window(chance, list(LISTS), list(LISTS))
        ranks = chance.randint(1, 3)
        options = dict(batch_size=7, shuffle=True, window=window, world_size=ranks, buffer_size=3000)
        made = [tfarrow.loader(data, rank=rank, **options) for rank in range(ranks)]
        batches = [list(loader) for loader in made]
        assert {len(own) for own in batches} == {len(made[0])}
        wanted = expected(rows, window, LISTS, dict.get)
        found = samples_of(itertools.chain(*batches))
        assert found != wanted and unordered(found) == unordered(wanted), window

        loader = made[-1]
        loader.set_epoch(0)
        states = [loader.state_dict() for _ in loader]
        resumed = pickle.loads(pickle.dumps(loader))
        for done, state in enumerate(states[:-1], 1):
            resumed.load_state_dict(state)
            assert samples_of(resumed) == samples_of(batches[-1][done:]), window


def test_two_frames_of_history_and_three_actions_ahead(tmp_path):
    steps = [{"frame": 10 * t, "action": t, "reward": t / 2} for t in (1, 2, 3)]
    pq.write_table(pa.table({"steps": [steps]}), tmp_path / "a.parquet")
    window = Window("steps", 1, pad="zero", offsets={"steps.frame": [-1, 0], "steps.action": np.arange(3)})
    [batch] = tfarrow.loader(tmp_path / "a.parquet", batch_size=8, window=window)
    assert [(name, array.tolist()) for name, array in flattened(batch).items()] == [
        ("steps.frame", [[0, 10], [10, 20], [20, 30]]),
        ("steps.frame_mask", [[False, True], [True, True], [True, True]]),
        ("steps.action", [[1, 2, 3], [2, 3, 0], [3, 0, 0]]),
        ("steps.action_mask", [[True, True, True], [True, True, False], [True, False, False]]),
        ("steps.reward", [[0.5], [1], [1.5]]),
        ("steps_mask", [[True], [True], [True]]),
    ]


@pytest.mark.parametrize(
    "values, zero",
    [
        (pa.array(["a", "b"]).dictionary_encode(), ""),
        (pa.array(["a", "b"], pa.string_view()), ""),
        (pa.array([b"ab", b"cd"], pa.binary(2)), b"\0\0"),
        (pa.array([1, 2], pa.duration("s")), np.timedelta64(0, "s")),
        (pa.array([["a", "b"], ["c", "d"]], pa.list_(pa.string(), 2)), ["", ""]),
    ],
    ids=lambda value: str(getattr(value, "type", "")),
)
def test_a_blanked_step_of_any_type_is_zero_or_empty(tmp_path, values, zero):
    pyarrow.feather.write_feather(pa.table({"x": pa.ListArray.from_arrays([0, 2], values)}), tmp_path / "a.arrow")
    [batch] = tfarrow.loader(tmp_path / "a.arrow", batch_size=2, window=Window("x", 2, pad="zero"))
    first, second = values.to_pylist()
    assert batch["x"].tolist() == [[first, second], [second, zero]]


@pytest.mark.parametrize("offsets", [{"steps": [-1, 0]}, {"steps.frame": [-1, 0]}])
@pytest.mark.parametrize("columns", [None, ["steps.frame"]])
def test_a_blanked_frame_is_black_once_it_is_decoded(tmp_path, columns, offsets):
    def png(grey):
        file = io.BytesIO()
        PIL.Image.new("RGB", (4, 4), (grey, grey, grey)).save(file, "PNG")
        return file.getvalue()

    pq.write_table(pa.table({"steps": [[{"frame": png(50)}, {"frame": png(200)}]]}), tmp_path / "a.parquet")
    options = dict(
        window=Window("steps", 3, pad="zero", offsets=offsets), decode={"steps.frame": tfarrow.Image((2, 2))}
    )
    [batch] = tfarrow.loader(tmp_path / "a.parquet", batch_size=2, columns=columns, **options)
    frames = flattened(batch)["steps.frame"]
    assert frames.shape == (2, 2, 2, 2, 3) and (frames.reshape(4, -1).T == [0, 50, 50, 200]).all()


def test_a_null_in_the_edge_step_needs_a_fill_only_where_it_shows(tmp_path):
    pq.write_table(pa.table({"x": [[1, 2, None]]}), tmp_path / "a.parquet")

    def values(pad):
        window = Window("x", 1, stride=3, pad=pad, offsets={"x": [0, 3]})
        return [batch["x"].tolist() for batch in tfarrow.loader(tmp_path / "a.parquet", batch_size=2, window=window)]

    assert values("zero") == [[[1, 0]]]
    with pytest.raises(tfarrow.Error, match="is NULL"):
        values("edge")


def test_a_state_is_for_one_window_and_the_pair_is_its_short_form(stored):
    def make(window):
        return tfarrow.loader(stored["a.parquet"][1], batch_size=4, shuffle=True, window=window)

    assert make(("steps", 3)).state_dict() == make(Window("steps", 3)).state_dict()
    assert samples_of(make(("steps", 3))) == samples_of(make(Window("steps", 3)))
    settings = [{}, {"stride": 2}, {"pad": "edge"}, {"pad": "zero"}]
    settings += [{"offsets": {name: own}} for name in ("steps.t", "steps.done") for own in ([0, 1], [1, 0])]
    made = [make(Window("steps", 3, **own)) for own in settings]
    for one, other in itertools.permutations(made, 2):
        with pytest.raises(tfarrow.UsageError, match="`window`"):
            one.load_state_dict(other.state_dict())


@pytest.mark.parametrize(
    "columns, offsets, masks",
    [
        ("steps", {"steps/seen": [-1, 0]}, {"steps", "steps/seen"}),
        ("steps", {"steps/seen/*": [-1, 0]}, {"steps", "steps/seen/a", "steps/seen/b"}),
        ("steps", {"steps/*": [0, 1, 2], "steps/seen": [-1, 0]}, {"steps", "steps/seen", "steps/action"}),
        ("steps*", {"*/seen/*": [-1, 0]}, {"steps/seen/a", "steps/seen/b", "steps/action"}),
        (["steps/seen", "*n"], {"steps/seen": [-1, 0]}, {"steps/seen", "steps/action"}),
    ],
)
def test_prefixes_and_patterns_stand_for_the_lists_of_plain_records(tmp_path, columns, offsets, masks):
    lists = {"steps/seen/a": [[1, 2]], "steps/seen/b": [[3, 4]], "steps/action": [[5, 6]]}
    tfarrow.write(pa.table(lists | {"steps_count": [2]}), tmp_path / "a.tfrecord")
    window = Window(columns, 3, pad="zero", offsets=offsets)
    (batch,) = tfarrow.loader(tmp_path / "a.tfrecord", batch_size=2, window=window)
    real = {True: [[False, True], [True, True]], False: [[True, True, False], [True, False, False]]}
    assert {name: array.tolist() for name, array in batch.items()} == {
        "steps/seen/a": [[0, 1], [1, 2]],
        "steps/seen/b": [[0, 3], [3, 4]],
        "steps/action": [[5, 6, 0], [6, 0, 0]],
        "steps_count": [2, 2],
        **{f"{name}_mask": real["seen" in name] for name in masks},
    }


def test_the_hint_for_flattened_steps_gives_them_their_shapes(tmp_path):
    lists = {"steps/action": [np.arange(6, dtype="f4")], "steps/t": [[0, 1, 2]], "steps/state": [np.arange(12)]}
    path = tmp_path / "a.tfrecord"
    tfarrow.write(pa.table(lists), path)
    with pytest.raises(tfarrow.Error, match="equally many steps") as caught:
        tfarrow.loader(path, batch_size=2, window=("steps", 2))
    types = ast.literal_eval(re.search("`type=(.*)`", str(caught.value))[1])
    (batch,) = tfarrow.loader(path, batch_size=2, window=("steps", 2), type=types)
    assert batch["steps/action"].tolist() == [[[0, 1], [2, 3]], [[2, 3], [4, 5]]]
    assert batch["steps/state"].shape == (2, 2, 4)


def test_a_pattern_is_as_good_as_the_members_that_it_matches(stored):
    rows, data = stored["a.parquet"]
    offsets = {"steps.observation.camera.*": [-1, 0], "steps.observation.camera.pose": [2], "*.done": [1]}
    loader = tfarrow.loader(data, batch_size=13, window=Window("steps.*", 2, pad="edge", offsets=offsets))
    named = {"steps.observation.camera.frame": [-1, 0], "steps.observation.camera.pose": [2], "steps.done": [1]}
    assert samples_of(loader) == expected(rows, Window("steps", 2, pad="edge", offsets=named), LEAVES)


def test_a_warning_counts_the_episodes_that_have_no_window(stored):
    data = stored["a.parquet"][1]
    with pytest.warns(tfarrow.DataWarning, match="left out 9 rows with fewer steps.*`pad`"):
        tfarrow.loader(data, batch_size=4, window=("steps", 3))
    with pytest.warns(tfarrow.DataWarning, match="left out 3 rows with no steps"):
        tfarrow.loader(data, batch_size=4, window=Window("steps", 3, pad="edge"))


@pytest.mark.parametrize(
    "settings, message",
    [
        ({"stride": 0}, "at least 1"),
        ({"stride": -1}, "stride is from"),
        ({"steps": 0}, "at least one step"),
        ({"columns": []}, "has a column"),
        ({"pad": "reflect"}, '"edge", "zero" or None'),
        ({"offsets": [0, 1]}, "is a dictionary"),
        ({"offsets": {"steps.a": []}}, "has no offsets"),
        ({"offsets": {"steps.a": 3}}, "whole numbers"),
        ({"offsets": {"steps.a": [0.5]}}, "whole numbers"),
        ({"offsets": {"steps.a": [-(2**40)]}}, "an offset is from"),
        ({"offsets": {"steps.a": [10**30]}}, "an offset is from"),
        ({"offsets": {"steps.a": range(10**15)}}, "more than 1000000 offsets"),
        ({"offsets": {"steps.b": [0]}}, '(?s)names "steps.b".*"steps.a"'),
        ({"offsets": {"steps.a.b": [0]}}, 'names "steps.a.b"'),
        ({"offsets": {"steps.z*": [0]}}, 'names "steps.z'),
        ({"offsets": {"steps.a*": [0], "*.a": [1]}}, 'both match "steps.a"'),
        ({"columns": "x_*"}, "a window is over a list"),
        ({"offsets": {"a": [0]}}, 'names "a"'),
        ({"offsets": {"x": [0]}}, 'names "x"'),
        ({"offsets": {"steps.boxes.top": [0]}}, "is a list in each step"),
        ({"pad": "edge", "offsets": {"steps.a": [0]}}, 'the name of "a_mask"'),
        ({"pad": "zero", "columns": "x"}, 'the name of "x_mask"'),
    ],
)
def test_a_window_that_cannot_be_made_is_refused(tmp_path, settings, message):
    steps = [{"a": 1, "a_mask": True, "boxes": [{"top": 1}]}]
    pq.write_table(pa.table({"steps": [steps], "x": [[1]], "x_mask": [True]}), tmp_path / "a.parquet")
    with pytest.raises(tfarrow.UsageError, match=message):
        window = Window(**{"columns": "steps", "steps": 1} | settings)
        tfarrow.loader(tmp_path / "a.parquet", batch_size=1, window=window)


def test_padding_beyond_all_memory_is_an_error(tmp_path):
    pq.write_table(pa.table({"x": [list(range(5000))]}), tmp_path / "a.parquet")
    with pytest.raises(tfarrow.Error, match="too large"):
        list(tfarrow.loader(tmp_path / "a.parquet", batch_size=5000, window=Window("x", 2**31 - 1, pad="edge")))


@pytest.mark.skipif("TFARROW_TORCH_PYTHON" not in os.environ, reason="TFARROW_TORCH_PYTHON is not set")
def test_a_spawned_worker_of_a_data_loader_gives_the_same_windows(tmp_path):
    pq.write_table(pa.table({"x": [list(range(n)) for n in LENGTHS]}), tmp_path / "a.parquet")
    program = """if True:
        import tfarrow
        from torch.utils.data import DataLoader

        def make():
            window = tfarrow.Window("x", 3, stride=2, pad="zero", offsets={"x": iter([-1, 0, 2])})
            return tfarrow.loader("a.parquet", batch_size=8, shuffle=True, window=window)

        def values(batches):
            return [(batch["x"].tolist(), batch["x_mask"].tolist()) for batch in batches]

        workers = DataLoader(make(), batch_size=None, num_workers=1, multiprocessing_context="spawn")
        assert len(workers) == 8 and values(workers) == values(make())"""
    subprocess.run([os.environ["TFARROW_TORCH_PYTHON"], "-c", program], cwd=tmp_path, check=True, timeout=300)
