"""`--set` on members of structs, and its float arithmetic. Expected values are worked out in Python."""

import copy
import json
import math

import pyarrow as pa
import pyarrow.parquet as pq
import pytest
import tfarrow
from rows import write_examples
from workloads import entry, ints

STATE = pa.fixed_shape_tensor(pa.float32(), [2, 2])
LABELS = {"tfarrow.meaning": json.dumps({"labels": ["no", "yes"]})}
STEP = pa.struct(
    [
        pa.field("reward", pa.float32(), metadata={"unit": "points"}),
        pa.field(
            "seen", pa.struct([("action", pa.list_(pa.int32(), 2)), ("hits", pa.list_(pa.struct([("n", pa.int8())])))])
        ),
        pa.field("label", pa.int64(), metadata=LABELS),
    ]
)
SCHEMA = pa.schema(
    [
        ("id", pa.int64()),
        pa.field("steps", pa.list_(STEP), metadata={"kind": "episode"}),
        ("meta", pa.struct([("source", pa.int16()), ("name", pa.string())])),
        ("extra", pa.list_(pa.float32())),
    ]
)


def step(n):
    seen = None if n == 4 else {"action": [n, -n], "hits": [{"n": k} for k in range(n % 3)]}
    return {"reward": None if n == 2 else n / 2, "seen": seen, "label": n % 2}


ROWS = [
    {"id": 10, "steps": [step(1), step(2)], "meta": {"source": 7, "name": "a"}, "extra": [5.0, 6.0]},
    {"id": 11, "steps": None, "meta": None, "extra": [1.0]},
    {"id": 12, "steps": [], "meta": {"source": None, "name": "c"}, "extra": []},
    {"id": 13, "steps": [step(4), None, step(5)], "meta": {"source": 9, "name": None}, "extra": None},
]


@pytest.fixture
def episodes(tmp_path):
    pq.write_table(pa.Table.from_pylist(ROWS, SCHEMA), tmp_path / "episodes.parquet")
    return tfarrow.open(tmp_path / "episodes.parquet")


def with_steps(change):
    """ROWS, after `change` has had each step that is not NULL, with its row and its position."""
    rows = copy.deepcopy(ROWS)
    for row in rows:
        for position, own in enumerate(row["steps"] or []):
            if own is not None:
                change(own, row, position)
    return rows


def twice(value):
    return None if value is None else value * 2


def set_seen(**members):
    return lambda own, *_: own["seen"] and own["seen"].update(members)


def set_hits(value_of):
    return lambda own, row, _: [hit.update(n=value_of(own, row)) for hit in (own["seen"] or {"hits": []})["hits"]]


@pytest.mark.parametrize(
    ("assignment", "change"),
    [
        (
            "steps.reward = array_transform(steps.reward, r -> r * 2.0)",
            lambda s, *_: s.update(reward=twice(s["reward"])),
        ),
        ("steps.reward = 0", lambda s, *_: s.update(reward=0.0)),
        ("steps.reward = NULL", lambda s, *_: s.update(reward=None)),
        ("steps.reward = id", lambda s, row, _: s.update(reward=float(row["id"]))),
        ("steps.reward = extra", lambda s, row, nth: s.update(reward=row["extra"] and row["extra"][nth])),
        ("steps.seen.action = [3, 4]", set_seen(action=[3, 4])),
        (
            "steps.seen.action = array_transform(steps.seen.action, a -> array_transform(a, x -> x * 2))",
            lambda s, *_: s["seen"] and s["seen"].update(action=[x * 2 for x in s["seen"]["action"]]),
        ),
        ("steps.seen.hits.n = id", set_hits(lambda _, row: row["id"])),
        ("steps.seen.hits.n = array_transform(steps.label, n -> -n)", set_hits(lambda own, _: -own["label"])),
    ],
)
def test_a_member_changes_and_all_types_and_metadata_stay(episodes, assignment, change):
    changed = pa.table(episodes.set(assignment))
    assert changed.to_pylist() == with_steps(change)
    before = episodes.schema
    assert changed.schema.equals(before, check_metadata=True), f"{changed.schema}\n{before}"


def test_a_new_member_comes_last_and_null_parents_stay_null(episodes):
    rows = pa.table(episodes.set({"steps.bonus": "steps.reward", "meta.source": "1", "meta.id": "id"})).to_pylist()
    expected = with_steps(lambda own, *_: own.update(bonus=own["reward"]))
    for row in expected:
        if row["meta"]:
            row["meta"].update(source=1, id=row["id"])
    assert json.dumps(rows) == json.dumps(expected)


def test_a_list_of_another_length_is_an_error_that_names_the_row(episodes):
    with pytest.raises(tfarrow.QueryError, match=r"row 3 of .* 2 values where there are 3 items"):
        episodes.where("id > 10").set("steps.reward = array_slice(steps.reward, 1, 2)").to_arrow()
    inner = "array_transform(steps.seen.hits.n, hits -> array_slice(hits, 1, 1))"
    with pytest.raises(tfarrow.QueryError, match=r"row 3 of .* 1 value where there are 2 items"):
        episodes.where("id = 13").set({"steps.seen.hits.n": inner}).to_arrow()


@pytest.mark.parametrize(
    ("assignment", "words"),
    [
        ("steps.sen.action = 1", 'no member "sen"'),
        ("meta.name.first = 1", "is no struct"),
        ("meta.source = 70000", "70000"),
        ("steps.reward = array_transform(steps.reward, r -> r * 1e300)", "would change to inf"),
    ],
)
def test_what_a_member_cannot_take_is_refused(episodes, assignment, words):
    with pytest.raises(tfarrow.Error, match=words):
        episodes.set(assignment).to_arrow()


def test_a_column_whose_name_has_the_dot_wins(tmp_path):
    pq.write_table(pa.table({"a": [{"b": 1}], "a.b": [2], "c": [3]}), tmp_path / "t.parquet")
    rows = tfarrow.open(tmp_path / "t.parquet").set({"a.b": "5", "c.d": "6"}).to_arrow().to_pylist()
    assert rows == [{"a": {"b": 1}, "a.b": 5, "c": 3, "c.d": 6}]


def test_a_tensor_member_keeps_its_shape(tmp_path):
    states = pa.ExtensionArray.from_storage(STATE, pa.array([[1, 2, 3, 4]] * 2, STATE.storage_type))
    steps = pa.ListArray.from_arrays([0, 2], pa.StructArray.from_arrays([states], ["state"]))
    pq.write_table(pa.table({"steps": steps}), tmp_path / "t.parquet")
    halved = "array_transform(steps.state, s -> array_transform(s, x -> x / 2))"
    table = tfarrow.open(tmp_path / "t.parquet").set({"steps.state": halved, "steps.copy": "steps.state"}).to_arrow()
    for member in ("state", "copy"):
        values = table["steps"].chunk(0).values.field(member)
        assert values.to_numpy_ndarray().tolist() == [[[0.5, 1], [1.5, 2]]] * 2


def test_a_computed_label_loses_its_class_names(episodes):
    def meaning(expression):
        member = episodes.set({"steps.label": expression}).schema.field("steps").type.value_type.field("label")
        return (member.metadata or {}).get(b"tfarrow.meaning")

    assert meaning("0") is None
    assert json.loads(meaning("-1")) == {"labels": ["no", "yes"]}
    assert meaning("array_transform(steps.label, n -> n + 10)") is None


def test_a_set_member_passes_through_later_steps(episodes, command):
    changed = episodes.set("steps.reward = array_transform(steps.reward, r -> r * 2)")
    rewards = [1.0, None, 4.0, None, 5.0]
    assert changed.unnest("steps").to_arrow()["reward"].to_pylist() == rewards
    chosen = changed.select("steps.reward").to_arrow().column(0).to_pylist()
    assert chosen == [rewards[:2], None, [], rewards[2:]]
    with pytest.raises(tfarrow.UsageError, match='the column "reward"'):
        episodes.unnest("steps").set("steps.reward = 1").to_arrow()

    options = ["--set", "steps.reward = steps.label", "--exclude", "steps.label,steps.seen", "--columns", "steps"]
    printed = command("head", "episodes.parquet", "-n", 1, *options, "--format", "jsonl").stdout
    assert json.loads(printed) == {"steps": [{"reward": 1.0}, {"reward": 0.0}]}


def test_rows_by_number_have_the_member_and_their_own_numbers(tmp_path):
    for name, ids in [("a", range(3)), ("b", range(3, 6))]:
        write_examples(tmp_path / name, [[entry("id", ints([n]))] for n in ids])
    data = tfarrow.open(tmp_path).set("steps = [named_struct('n', id)]")
    data = data.set("steps.n = CASE WHEN id = 5 THEN [1, 2] ELSE [-id] END")
    for chosen, fourth, fifth in [(data, 4, 5), (data.pick([5, 4]), 1, 0), (data.where("id > 1"), 2, 3)]:
        rows = chosen.rows()
        assert rows[fourth]["steps"] == [{"n": -4}]
        with pytest.raises(tfarrow.QueryError, match="in row 5 of the input"):
            rows[fifth]


@pytest.fixture
def floats(tmp_path):
    columns = {"big": 3e30, "tiny": 1e-30, "endless": math.inf, "zero": 0.0, "x": 100.0}
    table = {name: pa.array([1.5, None, value], pa.float32()) for name, value in columns.items()}
    table["list"] = pa.array([[1.5], None, [3e30, None]], pa.list_(pa.float32()))
    table["wide"] = [1.5, None, 1e300]
    pq.write_table(pa.table(table), tmp_path / "floats.parquet")
    return tfarrow.open(tmp_path / "floats.parquet")


@pytest.mark.parametrize(
    "assignment",
    [
        "big = big * big",
        "new = big * 1000000000000",
        "new = big / tiny",
        "new = -(big * 100000000) - big * 100000000",
        "new = 1 / (big * big)",
        "new = (big * big)::double",
        "new = exp(x)",
        "new = wide::float + x",
        "new = wide * wide",
        "tiny = tiny * tiny",
        "list = array_transform(list, v -> v * v)",
    ],
)
def test_finite_floats_never_leave_their_range_unnoticed(floats, assignment):
    with pytest.raises(tfarrow.QueryError, match="does not fit in float"):
        floats.set(assignment).to_arrow()


@pytest.mark.parametrize(
    ("expression", "last", "type_"),
    [
        ("x * x + 1", 10001.0, pa.float32()),
        ("exp(zero)", 1.0, pa.float32()),
        ("endless * 2", math.inf, pa.float32()),
        ("x / zero", math.inf, pa.float32()),
        ("1 + tiny * tiny", 1.0, pa.float32()),
        ("CASE WHEN big < 10 THEN big * big END", None, pa.float32()),
        ("big < 10 AND big * big > 1", False, pa.bool_()),
        ("big::double * big", pytest.approx(9e60), pa.float64()),
    ],
)
def test_floats_that_are_right_are_not_refused(floats, expression, last, type_):
    values = floats.set({"new": expression}).to_arrow()["new"]
    assert (values.to_pylist()[1:], values.type) == ([None, last], type_)


def test_check_refuses_to_unnest(episodes, command, tmp_path):
    assert b"as they are stored" in command("check", "episodes.parquet", "--unnest", "steps", status=2).stderr
    with pytest.raises(tfarrow.UsageError, match="as they are stored"):
        tfarrow.check(tmp_path / "episodes.parquet", unnest="steps")
    assert tfarrow.check(episodes.unnest("steps"))["records"] == 5
