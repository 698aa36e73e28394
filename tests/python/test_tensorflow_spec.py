"""TensorFlow parses records with what `schema --tensorflow` prints, and finds the values that they were made of."""

import json

import pyarrow as pa
import pyarrow.parquet as pq
import pytest
import tfarrow
from rows import write_examples
from workloads import blobs, entry, example, field, floats, frame, ints

ODD_NAMES = ['a"b', "it's", "line\nimport os", "cr\rx", "back\\", "größe😀", "#{x}", "\u2028\x7f"]


def parse(module, path):
    """Each feature's values for the whole file as one batch, and for its last record alone."""
    import tensorflow as tf

    scope = {}
    exec(module, scope)
    features = scope["features"]
    records = tf.stack(list(tf.data.TFRecordDataset(str(path))))
    if "sequence_features" in scope:
        batched = tf.io.parse_sequence_example(records, **features)
        single = tf.io.parse_single_sequence_example(records[-1], **features)
    else:
        batched = [tf.io.parse_example(records, features)]
        single = [tf.io.parse_single_example(records[-1], features)]

    def plain(values):
        return values.to_list() if isinstance(values, tf.RaggedTensor) else tf.stack([values]).numpy().tolist()[0]

    return [[{name: plain(values) for name, values in part.items()} for part in parts] for parts in (batched, single)]


def test_examples_lose_no_value(apart, command, tmp_path):
    first = [entry("id", ints([1])), entry("box", floats([1, 2, 3, 4])), entry("tokens", ints([7, 8]))]
    first += [entry("rare", blobs(b"x")), entry("empty", floats([])), entry("void", b""), entry("blank", b"")]
    second = [entry("id", floats([5, 5])), entry("id", ints([-(2**63)])), entry("box", floats([5, 6, 7, 8]))]
    second += [entry("tokens", ints([])), entry("empty", floats([])), entry("blank", ints([3]))]
    odd = [entry(name, ints([nth])) for nth, name in enumerate(ODD_NAMES)]
    write_examples(tmp_path / "data", [first + odd, second + odd])

    module = command("schema", "data", "--tensorflow").stdout.decode("ascii")
    assert module == tfarrow.schema(tmp_path / "data", tensorflow=True)
    [batched], [single] = apart(parse, module, tmp_path / "data")
    assert batched == {
        "id": [1, -(2**63)],
        "box": [[1, 2, 3, 4], [5, 6, 7, 8]],
        "tokens": [[7, 8], []],
        "rare": [[b"x"], []],
        "empty": [[], []],
        "void": [[], []],
        "blank": [[], [3]],
        **{name: [nth, nth] for nth, name in enumerate(ODD_NAMES)},
    }
    assert single == {name: values[-1] for name, values in batched.items()}


def test_records_after_the_sample_count_too(apart, tmp_path):
    usual = [entry("n", ints([1])), entry("m", ints([2])), entry("pad", blobs(b"\xff" * 900_000))]
    last = [entry("n", ints([1, 2])), entry("late", floats([0.5]))]
    write_examples(tmp_path / "data", [usual] * 20 + [last])
    _, [single] = apart(parse, tfarrow.schema(tmp_path / "data", tensorflow=True), tmp_path / "data")
    assert single == {"n": [1, 2], "m": [], "pad": [], "late": [0.5]}


def test_sequences_lose_no_value(apart, tmp_path):
    def record(context, **lists):
        steps = (entry(name, b"".join(field(1, step) for step in own)) for name, own in lists.items())
        return frame(example(context) + field(2, b"".join(steps)))

    first = record(
        [entry("id", ints([1])), entry("xy", blobs(b"a")), entry("void", b"")],
        xy=[floats([1, 2]), floats([3, 4])],
        words=[blobs(b"a", b"b"), b"", blobs()],
        rare=[ints([9])],
        none=[],
    )
    (tmp_path / "data").write_bytes(first + record([entry("id", ints([2]))], xy=[floats([5, 6])], none=[]))
    module = tfarrow.schema(tmp_path / "data", tensorflow=True)
    (context, lists, lengths), (_, last) = apart(parse, module, tmp_path / "data")
    assert context == {"id": [1, 2], "xy": [[b"a"], []], "void": [[], []]}
    assert lists == {
        "xy": [[[1, 2], [3, 4]], [[5, 6], [0, 0]]],
        "words": [[[b"a", b"b"], [], []], []],
        "rare": [[9], [0]],
        "none": [[], []],
    }
    assert lengths == {"xy": [2, 1], "rare": [1, 0]}
    assert last == {"xy": [[5, 6]], "words": [], "rare": [], "none": []}


def test_declared_types_give_shapes(apart, tmp_path):
    def record(boxes):
        return [entry("grid", ints([1, 2, 3, 4])), entry("boxes", floats(boxes)), entry("raw", blobs(b"\1\0\2\0"))]

    write_examples(tmp_path / "data", [record([1, 2, 3, 4]), record([5, 6])])
    types = {"grid": "uint8[2,2]", "boxes": "float32[*,2]", "raw": "raw(uint16[2])"}
    module = tfarrow.schema(tmp_path / "data", tensorflow=True, type=types)
    [batched], _ = apart(parse, module, tmp_path / "data")
    assert batched == {"grid": [[[1, 2], [3, 4]]] * 2, "boxes": [[[1, 2], [3, 4]], [[5, 6]]], "raw": [b"\1\0\2\0"] * 2}
    assert '# encodes "raw(uint16[2])"' in module


def test_the_steps_of_a_tfds_folder_keep_their_shapes(apart, tmp_path):
    def tensor(*sizes):
        shape = {"dimensions": list(map(str, sizes))}
        return {"pythonClassName": "Tensor", "tensor": {"shape": shape, "dtype": "float32", "encoding": "none"}}

    def dictionary(**features):
        return {"pythonClassName": "FeaturesDict", "featuresDict": {"features": features}}

    steps = {"pythonClassName": "Dataset", "sequence": {"feature": dictionary(state=tensor(2, 2), reward=tensor())}}
    (tmp_path / "features.json").write_text(json.dumps(dictionary(steps=steps, goal=tensor(1, 2))))
    info = {"name": "arm", "splits": [{"name": "train", "shardLengths": ["2"]}]}
    (tmp_path / "dataset_info.json").write_text(json.dumps(info))
    shard = tmp_path / "arm-train.tfrecord-00000-of-00001"
    episode = [
        entry("steps/state", floats([1, 2, 3, 4])),
        entry("steps/reward", floats([1])),
        entry("goal", floats([8, 9])),
    ]
    write_examples(shard, [episode] * 2)
    [batched], [single] = apart(parse, tfarrow.schema(tmp_path, tensorflow=True), shard)
    assert single == {"steps/state": [[[1, 2], [3, 4]]], "steps/reward": [1], "goal": [[8, 9]]}
    assert batched == {name: [values] * 2 for name, values in single.items()}


@pytest.mark.parametrize("other", [floats([0.5]), floats([])])
def test_a_feature_of_two_kinds_is_refused_unless_a_schema_leaves_it_out(command, tmp_path, other):
    write_examples(tmp_path / "data", [[entry("n", own), entry("id", ints([1]))] for own in (ints([1]), other)])
    refused = command("schema", "data", "--tensorflow", status=1)
    assert b'"n" is stored as tf.float32 in some records and as tf.int64' in refused.stderr and not refused.stdout
    (tmp_path / "schema.json").write_text(json.dumps({"version": 1, "columns": [{"name": "id", "type": "int64"}]}))
    module = command("schema", "data", "--tensorflow", "--schema", "schema.json").stdout
    assert b'"id":' in module and b'"n":' not in module


def test_only_examples_as_they_are_stored_have_a_spec(command, tmp_path):
    write_examples(tmp_path / "data", [[entry("n", ints([1, 2]))]])
    pq.write_table(pa.table({"n": [1]}), tmp_path / "t.parquet")
    for arguments in (["t.parquet"], ["data", "--record", "raw"], ["data", "--unnest", "n"]):
        refused = command("schema", *arguments, "--tensorflow", status=2)
        assert b"tf.io parses" in refused.stderr and not refused.stdout
