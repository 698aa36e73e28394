"""With `--skip-existing`, no value in one input's output depends on the other inputs."""

import pyarrow as pa
import pyarrow.parquet as pq
import pytest
import tfarrow
from workloads import frame

DAILY = ["convert", "in", "-o", "out/", "--skip-existing"]


def add_input(folder, name, ids):
    tfarrow.write(pa.table({"id": ids, "tokens": [[n, n] for n in ids]}), folder / "in" / f"{name}.tfrecord")


@pytest.mark.parametrize(
    "options",
    [
        [],
        ["--columns", "id,_row"],
        ["--exclude", "_row", "--where", "_row < 1"],
        ["--exclude", "_row", "--set", "n = _row + 1"],
        ["--exclude", "_row", "--splits", "a=50,b=50", "--by", "_row"],
        ["--exclude", "_row", "--partition-by", "_row"],
    ],
)
def test_row_numbers_are_refused(command, tmp_path, options):
    add_input(tmp_path, "b", [1, 2])
    assert b"--exclude _row" in command(*DAILY, "--unnest", "tokens", *options, status=2).stderr
    assert not list(tmp_path.rglob("*.parquet"))


def test_provenance_tells_the_records_of_items_apart(command, tmp_path):
    add_input(tmp_path, "b", [1, 2])
    command(*DAILY, "--unnest", "tokens", status=2)
    options = ["--unnest", "tokens", "--exclude", "_row", "--provenance"]
    command(*DAILY, *options)
    add_input(tmp_path, "a", [3, 4])
    command(*DAILY, *options)
    rows = pq.read_table(tmp_path / "out").to_pylist()
    assert len(rows) == 8 and len({(row["_file"], row["_record"]) for row in rows}) == 4


def test_a_member_of_a_list_can_be_set(command, tmp_path):
    (tmp_path / "in").mkdir()
    pq.write_table(pa.table({"boxes": [[{"x": 1}, {"x": 2}]]}), tmp_path / "in" / "a.parquet")
    command(*DAILY, "--set", "boxes.x = [3, 4]")
    assert pq.read_table(tmp_path / "out").to_pylist() == [{"boxes": [{"x": 3}, {"x": 4}]}]


def test_superseded_is_refused_since_a_later_log_changes_it(command, tmp_path):
    from tensorboard.compat.proto.event_pb2 import Event

    event = Event(wall_time=1, step=5, summary={"value": [{"tag": "loss", "simple_value": 1}]})
    (tmp_path / "in").mkdir()
    (tmp_path / "in" / "events.out.tfevents.1").write_bytes(frame(event.SerializeToString()))
    assert b"--exclude superseded" in command(*DAILY, status=2).stderr
    command(*DAILY, "--exclude", "superseded", "--where", "NOT superseded", status=2)
    command(*DAILY, "--exclude", "superseded")
    assert pq.read_table(tmp_path / "out")["step"].to_pylist() == [5]


def test_a_subquery_has_to_give_the_same_values_in_each_run(command, tmp_path):
    options = ["--set", "below = (SELECT max(id) FROM 'in') - id"]
    add_input(tmp_path, "a", [5, 9])
    command(*DAILY, *options)
    add_input(tmp_path, "b", [7])
    command(*DAILY, *options)
    add_input(tmp_path, "c", [10])
    assert b"a subquery gives other values" in command(*DAILY, *options, status=1).stderr
    assert pq.read_table(tmp_path / "out")["below"].to_pylist() == [4, 0, 2]


def test_other_steps_are_named_in_the_words_of_their_options(command, tmp_path):
    add_input(tmp_path, "a", [1])
    command(*DAILY)
    error = command(*DAILY, "--where", "id IN (SELECT 1)", status=1).stderr
    assert b"rows and columns were none, and are `where id IN (SELECT 1)` now\n" in error
