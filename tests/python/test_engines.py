"""DuckDB, Polars and pyarrow give the same answers over a data set as over its rows in memory."""

import pickle
import random
import re
import tempfile
from pathlib import Path

import duckdb
import polars as pl
import pyarrow as pa
import pyarrow.dataset as ds
import pyarrow.parquet as pq
import pytest
import tfarrow
from polars.testing import assert_frame_equal
from queries import Generator, make_tables
from rows import ROWS, write_examples
from workloads import entry, ints

pytestmark = pytest.mark.filterwarnings("ignore::tfarrow.Note")
CHOICES = [
    {},
    {"where": "id % 5 > 0 -- most"},
    {"limit": 9},
    {"sample": 12, "seed": 1},
    {"shuffle": True},
    {"rows": [7, 3, 3, 0]},
    {"set": {"k": "k + 1", "s": "upper(s)"}},
]
VALUES = {
    "k": [0, 1, 2, -1],
    "big": [2**63 - 1, -(2**63), 2**53 + 1],
    "x": [0.1, 6.05, 0.0, -0.0, -2.5, 1e10, float("nan"), float("inf"), 1],
    "s": ["a", "", "B", "it's"],
}


@pytest.fixture(scope="module")
def tables(tmp_path_factory):
    folder = tmp_path_factory.mktemp("tables")
    make_tables(folder, 1)
    opened = [tfarrow.open(folder / name, **choice) for name in ("t", "p") for choice in CHOICES]
    opened += [tfarrow.open(folder / "t").shard(1, 2), tfarrow.sql(f"FROM '{folder}/p' ORDER BY id")]
    return [(data, data.to_arrow()) for data in opened]


def test_duckdb_has_the_same_answers(tables):
    connection = duckdb.connect()
    for seed in range(400):
        data, rows = tables[seed % len(tables)]  # noqa: RUF059
        connection.execute("CREATE OR REPLACE TABLE copy AS FROM rows")
        generator = Generator(seed)
        condition = f"{generator.condition(['r'], 0)} {generator.one('AND', 'OR')} {generator.condition(['r'], 0)}"
        query = f"SELECT id, s FROM {{}} r WHERE {condition} ORDER BY id"
        assert connection.sql(query.format("data")).fetchall() == connection.sql(query.format("copy")).fetchall(), query


def condition(chance, column, depth=2):
    """For Polars or for pyarrow, as `column` is."""
    if depth and chance.random() < 0.5:
        left, right = condition(chance, column, depth - 1), condition(chance, column, depth - 1)
        return chance.choice([left & right, left | right, ~left])
    name = chance.choice(list(VALUES))
    tested, (value, other) = column(name), chance.sample(VALUES[name], 2)
    comparisons = [tested == value, tested != value, tested < value, tested <= value, tested > value, tested >= value]
    members = pa.array([value, other], pa.float32() if name == "x" else None)
    if column is pl.col:
        more = [
            tested.is_not_null(),
            tested.is_in(pl.Series(members).implode()),
            tested.is_between(pl.lit(value), pl.lit(other)),
        ]
    else:
        more = [tested.is_valid(), tested.isin(members), tested.is_null(nan_is_null=True), tested == members[0]]
    return chance.choice([*comparisons, *more, tested.is_null()])


def test_polars_has_the_same_answers(tables):
    for seed in range(400):
        (data, rows), chance = tables[seed % len(tables)], random.Random(seed)
        predicate, columns = condition(chance, pl.col), chance.sample(rows.column_names, 2)
        query = chance.choice(
            [
                lambda frame, p=predicate, c=columns: frame.filter(p).select(c),
                lambda frame, p=predicate: frame.filter(p).head(3),
                lambda frame, p=predicate, c=columns: frame.head(7).filter(p).select(c),
                lambda frame, p=predicate: frame.filter(p).select(pl.len()),
            ]
        )
        assert_frame_equal(query(data.to_polars(lazy=True)).collect(), query(pl.DataFrame(rows)))


def test_pyarrow_has_the_same_answers(tables):
    for seed in range(400):
        (data, rows), chance = tables[seed % (len(tables) - 1)], random.Random(seed)
        columns = chance.choice([["id"], ["s", "id"], [], {"n": ds.field("id") + 1}])
        asked = {"columns": columns, "filter": condition(chance, ds.field)}
        ours, theirs = data.to_table(**asked), ds.dataset(rows).to_table(**asked)
        assert (ours.num_rows, ours.to_pydict()) == (theirs.num_rows, theirs.to_pydict()), asked


def test_filters_reach_the_scan_and_other_columns_are_not_decoded(tmp_path):
    for day in (1, 2):
        (tmp_path / f"day={day}").mkdir()
        write_examples(tmp_path / f"day={day}/t", [[entry("n", ints([n])), entry("bad", ints([999]))] for n in (1, 2)])
    data = tfarrow.open(tmp_path, type={"bad": "int8"})
    (tmp_path / "day=1/t").unlink()
    for wanted in ("day = 2", "day IN (2, 5, 9)", "day > 1 AND n % 7 > 0", "day = 2 OR day = 9"):
        assert duckdb.sql(f"SELECT sum(n) FROM data WHERE {wanted}").fetchall() == [(3,)]
    day = pl.col("day")
    for wanted in (day == 2, day.is_in([2, 5]), day.is_between(2, 3) & (pl.col("n") % 7 > 0), (day > 1) | (day < 0)):
        assert data.to_polars(lazy=True).filter(wanted).select(pl.col("n").sum()).collect().item() == 3
    with pytest.raises(duckdb.Error, match="999"):
        duckdb.sql("SELECT sum(bad) FROM data WHERE day = 2").fetchall()
    with pytest.raises(Exception, match="day=1"):
        data.to_polars(lazy=True).select("n").collect()


def test_a_filter_on_folders_keeps_a_shard_to_its_own_rows(tmp_path):
    for day in range(4):
        tfarrow.write(pa.table({"id": range(10 * day, 10 * day + 10)}), tmp_path / f"day={day}/t")
    for index, expected in enumerate([[], list(range(30, 40))]):
        shard = tfarrow.open(tmp_path).shard(index, 2)
        assert [row["id"] for row in shard.to_arrow().to_pylist() if row["day"] == 3] == expected
        assert [n for (n,) in duckdb.sql("SELECT id FROM shard WHERE day = 3").fetchall()] == expected
        assert shard.to_polars(lazy=True).filter(pl.col("day") == 3).collect()["id"].to_list() == expected
        assert shard.to_table(filter=ds.field("day") == 3)["id"].to_pylist() == expected
        ours = tfarrow.sql("SELECT id FROM shard WHERE day = 3 ORDER BY id", {"shard": shard})
        assert ours.to_arrow()["id"].to_pylist() == expected
        assert [batch["id"][0] for batch in tfarrow.loader(shard, batch_size=1, where="day = 3")] == expected


def test_members_and_odd_names_are_columns_like_any_other(tmp_path):
    table = pa.table(
        {"s": [{"a": 1, "b": 2}, {"a": 3, "b": 4}], "x*": [5, 6], "xy": [7, 8], 'q"': [9, 10], "^.$": [0, 1]}
    )
    pq.write_table(table, tmp_path / "t.parquet")
    data = tfarrow.open(tmp_path / "t.parquet")
    assert duckdb.sql('SELECT "x*" FROM data WHERE s.a = 3 AND "q""" = 10').fetchall() == [(6,)]
    assert data.to_polars(lazy=True).filter(pl.col('q"') == 9).collect().to_dicts() == table.to_pylist()[:1]
    data = tfarrow.open(tmp_path / "t.parquet", columns=["s.b", "xy"])
    assert duckdb.sql('SELECT xy FROM data WHERE "s.b" = 4').fetchall() == [(8,)]
    data = tfarrow.open(tmp_path / "t.parquet", exclude="s.a")
    assert duckdb.sql("SELECT s FROM data WHERE xy = 7").fetchall() == [({"b": 2},)]


def test_pyarrows_own_code_gets_every_row(data):
    lazy = pickle.loads(pickle.dumps(tfarrow.open(data)))
    assert isinstance(lazy, tfarrow.Dataset) and lazy.count_rows() == len(ROWS)
    assert ds.Scanner.from_dataset(lazy).to_table().to_pylist() == ROWS
    assert lazy.filter(ds.field("id") == 5).to_table().to_pylist() == [ROWS[5]]
    assert ds.dataset([lazy, lazy.shard(0, 4)]).count_rows() == len(ROWS) + lazy.shard(0, 4).count()


def test_no_copy_is_made_for_those_who_stream(data, monkeypatch):
    made = []
    monkeypatch.setattr(tempfile, "TemporaryFile", lambda: made.append(1))
    lazy = tfarrow.open(data).shard(0, 1)
    counts = [duckdb.sql("SELECT count(*) FROM lazy").fetchall()[0][0], lazy.to_polars(lazy=True).collect().height]
    assert [*counts, lazy.to_table().num_rows] == [len(ROWS)] * 3 and not made


def test_the_lines_for_other_formats_run(data, tmp_path, monkeypatch):
    import deltalake
    import lance

    page = (Path(__file__).parents[2] / "docs/reference/python.md").read_text()
    [lines] = [code for code in re.findall(r"```python\n(.*?)```", page, re.DOTALL) if "lance" in code]
    monkeypatch.chdir(tmp_path)
    exec(lines, {"data": tfarrow.open(data), "lance": lance, "deltalake": deltalake})
    assert lance.dataset("train.lance").to_table().to_pylist() == ROWS
    stored = deltalake.DeltaTable("train.delta").file_uris()
    assert sorted(pq.read_table(stored).to_pylist(), key=repr) == sorted(ROWS, key=repr)
