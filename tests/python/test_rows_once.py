"""A folder has each row once, also where no name and no ledger says which input an earlier file was made of."""

import gzip
import os
import shutil

import pyarrow as pa
import pyarrow.parquet as pq
import pytest
import tfarrow
from test_ledger import DAILY, ids_in, records, snapshot
from workloads import blobs, entry, example, floats, frame, ints

FORMATS = ["parquet", "arrow", "csv", "jsonl", "tfrecord", "array_record"]
PLANS = [["--format", name] for name in FORMATS] + [
    ["--partition-by", "k"],
    ["--splits", "a=50,b=50"],
    ["--format", "tfrecord", "--set", "twice = 2 * id", "--index"],
]


def ids_read(folder):
    return sorted(tfarrow.read(folder)["id"].to_pylist())


def refused(command, tmp_path, *arguments):
    before = snapshot(tmp_path / "out")
    said = command(*arguments, status=1).stderr
    assert snapshot(tmp_path / "out") == before
    return said


def remove_output(tmp_path, stem):
    for file in list((tmp_path / "out").rglob(f"{stem}.*")):
        file.unlink()


@pytest.mark.parametrize("plan", PLANS, ids=" ".join)
@pytest.mark.parametrize("loses_ledger", [False, True])
def test_a_renamed_input_is_known_by_its_rows(command, put, tmp_path, plan, loses_ledger):
    put("in/a", records(range(20)))
    put("in/z", records([50]))
    command(*DAILY, *plan)
    ids = list(range(20) if loses_ledger else range(2, 25))
    put("in/b", records(ids))
    (tmp_path / "in/a").unlink()
    if loses_ledger:
        (tmp_path / ".out.tfarrow.ledger").unlink()
    for _ in range(2):
        assert b"twice" in refused(command, tmp_path, *DAILY, *plan)
    remove_output(tmp_path, "a")
    command(*DAILY, *plan)
    assert ids_read(tmp_path / "out") == [*ids, 50]


def test_an_input_that_was_appended_to_another_is_known_by_its_rows(command, put, tmp_path):
    put("in/a", records(range(9)))
    put("in/b", records([50]))
    command(*DAILY)
    put("in/b", records([50, *range(9)]))
    (tmp_path / "in/a").unlink()
    assert b"twice" in refused(command, tmp_path, *DAILY)


def test_an_input_that_comes_back_changed_is_refused_until_its_rows_are_said_to_be_new(command, put, tmp_path):
    put("in/a", records(range(9)))
    put("in/z", records([50]))
    command(*DAILY)
    (tmp_path / "in/a").unlink()
    command(*DAILY)
    put("in/b", records(range(1, 9)))
    assert b"twice" in refused(command, tmp_path, *DAILY)
    (tmp_path / "out/a.parquet").rename(tmp_path / "aside")
    command(*DAILY)
    (tmp_path / "aside").rename(tmp_path / "out/a.parquet")
    command(*DAILY)
    assert ids_in(tmp_path / "out") == sorted([*range(9), *range(1, 9), 50])


@pytest.mark.parametrize(
    "path, content, plan",
    [
        ("{}", lambda day: records(range(10 * day, 10 * day + 11)), []),
        ("{}", lambda day: records([1 + (n + day) % 3 for n in range(12)]), []),
        ("day={}/a", lambda day: records(range(9 + day)), []),
        ("{}", lambda day: records(range(9), day=ints([day])), ["--partition-by", "day"]),
    ],
    ids=["one row in common", "few values", "snapshots in folders", "snapshots by column"],
)
def test_inputs_expire_while_similar_ones_come(command, put, tmp_path, path, content, plan):
    wanted = []
    for day in range(3):
        put(f"in/{path.format(day)}", content(day))
        wanted += ids_read(tmp_path / "in" / path.format(day))
        if day:
            (tmp_path / "in" / path.format(day - 1)).unlink()
        command(*DAILY, *plan)
    assert ids_in(tmp_path / "out") == sorted(wanted)


@pytest.mark.parametrize("pad", [1, 300_000])
def test_a_compressed_copy_beside_its_file_is_read_once(command, put, tmp_path, pad):
    def content(ids):
        return records(ids, pad=blobs(b"x" * pad))

    put("in/a.tfrecord", content(range(4)))
    command(*DAILY)
    put("in/a.tfrecord.gz", gzip.compress(content(range(4))))
    for count in (4, 6, 2):
        if count != 4:
            put("in/a.tfrecord", content(range(count)))
        assert ids_read(tmp_path / "in") == list(range(max(count, 4)))
        if count != 2:
            command(*DAILY)
            assert ids_in(tmp_path / "out") == list(range(count))
    put("in/a.tfrecord", content([7]))
    assert ids_read(tmp_path / "in") == [0, 1, 2, 3, 7]


def varied(ids):
    def features(n):
        text = [b"=1+1", b"", b"007", b"a,\nb"][n % 4]
        score = [0.1, float("nan"), 1e30, 2.0][n % 4]
        more = [entry("text", blobs(text)), entry("score", floats([score])), entry("tags", ints(range(n % 3)))]
        return [entry("id", ints([n])), entry("k", ints([n % 3])), entry("raw", blobs(b"\xff%d" % n)), *more]

    return b"".join(frame(example(features(n))) for n in ids)


@pytest.mark.parametrize("plan", [plan for plan in PLANS if "--partition-by" not in plan], ids=" ".join)
def test_every_file_with_no_ledger_is_compared_with_its_input(command, put, tmp_path, plan):
    put("in/a", varied(range(4)))
    put("in/b", varied(range(10, 30)))
    command("convert", "in", "-o", "out/", *plan)
    before = snapshot(tmp_path / "out")
    put("in/b", varied([*range(10, 29), 33]))
    os.utime(tmp_path / "in/b", (1, 1))
    assert b"other rows" in refused(command, tmp_path, *DAILY, *plan)
    put("in/b", varied(range(10, 30)))
    command(*DAILY, *plan)
    assert snapshot(tmp_path / "out") == before


@pytest.mark.parametrize("first", [["--where", "id > 0"], ["--columns", "id"]])
def test_a_part_of_an_input_is_not_taken_for_its_output(command, put, tmp_path, first):
    put("in/a", records(range(4)))
    command("convert", "in", "-o", "out/", *first)
    assert b"other rows" in refused(command, tmp_path, *DAILY)


@pytest.mark.parametrize(
    "first, second",
    [
        (["-o", "out/all.parquet"], []),
        (["-o", "out/all.parquet"], ["--shuffle"]),
        (["-o", "out/all.parquet"], ["--skip-existing"]),
        (["-o", "out/all.parquet"], ["--where", "id > 30"]),
        (["-o", "out/all.parquet", "--columns", "id"], []),
        (["-o", "out/x@3.parquet"], []),
        (["-o", "out/all.csv"], ["--format", "csv"]),
        (["-o", "out/all.tfrecord"], ["--format", "tfrecord"]),
        (["-o", "out/x.parquet", "--partition-by", "k"], ["--partition-by", "k"]),
        (["-o", "out/x.parquet", "--splits", "a=50,b=50"], ["--splits", "a=50,b=50"]),
        (["-o", "out/", "--partition-by", "k"], ["--partition-by", "k", "--set", "k = id % 2"]),
        (["-o", "out/", "--partition-by", "k"], ["--partition-by", "k", "--set", "k = k + 7"]),
    ],
    ids=" ".join,
)
def test_rows_that_stay_under_any_name_are_not_written_again(command, put, tmp_path, first, second):
    for n in range(2):
        put(f"in/t-0000{n}-of-00002", records(range(20 * n, 20 * n + 20)))
    command("convert", "in", *first)
    assert b"twice" in refused(command, tmp_path, "convert", "in", "-o", "out/", "--overwrite", *second)


def test_a_query_is_not_written_beside_its_rows(command, put, tmp_path):
    put("in/a", records(range(9)))
    command("convert", "in", "-o", "out/all.parquet")
    assert b"twice" in refused(command, tmp_path, "sql", "FROM 'in'", "-o", "out/")


def test_other_rows_are_added_to_a_folder(command, put, tmp_path):
    for day in range(3):
        put(f"in/{day}", records(range(10 * day, 10 * day + 10)))
        command("convert", f"in/{day}", "-o", "out/")
        command("convert", "in/0", "--set", f"day = {day}", "--partition-by", "day", "-o", "days/", "--overwrite")
    assert ids_in(tmp_path / "out") == list(range(30))
    assert ids_in(tmp_path / "days") == sorted([*range(10)] * 3)
    pq.write_table(pa.table({"id": range(10), "price": range(10)}), tmp_path / "prices.parquet")
    command("convert", "prices.parquet", "-o", "out/")


@pytest.mark.parametrize("has_ledger", [False, True])
@pytest.mark.parametrize(
    "first, later",
    [
        (blobs(b"abcd"), blobs(b"caf\xe9")),
        (blobs(b"abcd"), blobs(b"a", b"b")),
        (blobs(b"abcd"), ints([1])),
        (ints([1]), floats([2.0])),
    ],
    ids=["bytes", "list", "number", "float"],
)
def test_copied_records_keep_their_meaning(command, put, tmp_path, first, later, has_ledger):
    copy = [*DAILY, "--format", "tfrecord"]
    put("in/a", records([0], t=first))
    command(*copy)
    put("in/b", records([1], new=ints([1])))
    (tmp_path / "in/a").unlink()
    command(*copy)
    if not has_ledger:
        (tmp_path / ".out.tfarrow.ledger").unlink()
    (tmp_path / "in/b").unlink()
    put("in/c", records([2], t=later))
    assert b'"t"' in refused(command, tmp_path, *copy)
    put("in/c", records([2], t=first))
    command(*copy)
    assert ids_read(tmp_path / "out") == [0, 1, 2]


@pytest.mark.parametrize(
    "options",
    [
        {"format": "parquet"},
        {"format": "tfrecord"},
        {"format": "tfrecord", "compression": "gzip"},
        {"format": "array_record"},
        {"format": "parquet", "partition_by": "k"},
        {"format": "parquet", "splits": {"a": 50, "b": 50}},
    ],
    ids=str,
)
@pytest.mark.parametrize("name", ["t-0000{}-of-00002", "t.tfrecord-0000{}-of-00002", "part-0000{}"])
def test_the_shards_of_a_data_set_share_a_folder(put, tmp_path, options, name):
    for n in range(2):
        put(f"in/{name.format(n)}", records(range(20 * n, 20 * n + 20)))
    data = tfarrow.open(tmp_path / "in")
    for index in (0, 1, 2, 1):
        data.shard(index, 3).write(f"{tmp_path}/out/", overwrite=True, **options)
    for other in (data, data.shard(0, 2)):
        with pytest.raises(FileExistsError, match="twice"):
            other.write(f"{tmp_path}/out/", overwrite=True, **options)
    assert ids_read(tmp_path / "out") == list(range(40))


@pytest.mark.filterwarnings("error")
def test_shards_of_shards_share_a_folder_unless_its_names_are_fixed(put, tmp_path):
    put("in/a", records(range(20)))
    data = tfarrow.open(tmp_path / "in")
    for shard in (data.shard(0, 2), data.shard(1, 2).shard(0, 2), data.shard(1, 2).shard(1, 2)):
        shard.write(f"{tmp_path}/out/", format="parquet", overwrite=True)
    assert ids_in(tmp_path / "out") == list(range(20))
    shutil.rmtree(tmp_path / "out")
    with pytest.raises(ValueError, match="replace each other"):
        data.shard(0, 2).write(f"{tmp_path}/out/", format="huggingface", overwrite=True)


@pytest.mark.parametrize(("rows", "changed"), [(40, 20), (100_000, 3), (100_000, 5_000), (100_000, 90_000)])
def test_two_versions_of_a_file_are_not_both_read(command, put, tmp_path, rows, changed):
    lines = [b"id\n", *(b"%d\n" % n for n in range(rows))]
    put("in/a.csv.gz", gzip.compress(b"".join(lines), 1))
    lines[changed] = b"-1\n"
    put("in/a.csv", b"".join(lines))
    os.utime(tmp_path / "in/a.csv", (1, 1))
    assert b"another version" in command("head", "in", status=2).stderr
    (tmp_path / "in/a.csv").rename(tmp_path / "in/b.csv")
    assert tfarrow.read(tmp_path / "in").num_rows == 2 * rows


@pytest.mark.parametrize("plan", [[], ["--format", "tfrecord"], ["--splits", "a=50,b=50"]], ids=" ".join)
def test_a_stretch_of_earlier_rows_is_not_written_again(command, put, tmp_path, plan):
    put("first", records(range(1000)))
    put("overlapping", records(range(800, 1800)))
    put("scattered", records(n if n % 5 == 0 else n + 1000 for n in range(1000)))
    command("convert", "first", "-o", "out/", *plan)
    assert b"twice" in refused(command, tmp_path, "convert", "overlapping", "-o", "out/", *plan)
    command("convert", "scattered", "-o", "out/", *plan)


@pytest.mark.parametrize("plan", [[], ["--splits", "a=50,b=50"]], ids=" ".join)
def test_a_renamed_folder_of_the_input_is_told_from_a_new_snapshot(command, put, tmp_path, plan):
    convert = ["convert", "in", "-o", "out/", "--overwrite", *plan]
    put("in/day=1/a", records(range(40)))
    command(*convert)
    (tmp_path / "in/day=1").rename(tmp_path / "in/day=2")
    assert b"twice" in refused(command, tmp_path, *convert)

    shutil.rmtree(tmp_path / "in/day=2")
    put("in/day=3/a", records(range(40)))
    command(*convert)
    assert ids_read(tmp_path / "out") == sorted([*range(40)] * 2)
