"""No value changes on its way from other programs' files and frames to ours, or back."""

import ast
import json
import re
import shlex
import struct
from datetime import datetime
from decimal import Decimal
from math import inf, nan

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
import tfarrow

pytestmark = pytest.mark.filterwarnings("ignore:.*fixed-size list", "error::tfarrow.DataWarning")


def categories(part):
    """Two parts have more categories together than their keys can count, at every depth."""
    keys = pa.array(range(100), pa.int8())
    city = pa.DictionaryArray.from_arrays(keys, [f"c{part}-{n}" for n in range(100)])
    offsets = pa.array(range(101), pa.int32())
    return pa.table(
        {
            "id": range(100 * part, 100 * part + 100),
            "city": city,
            "code": pa.DictionaryArray.from_arrays(keys, [1000 * part + n for n in range(100)]),
            "flag": pa.DictionaryArray.from_arrays(pa.array([0, 1] * 50, pa.int8()), [part == 0, part != 0]),
            "list": pa.ListArray.from_arrays(offsets, city),
            "fixed": pa.FixedSizeListArray.from_arrays(city, 1),
            "struct": pa.StructArray.from_arrays([city], ["city"]),
            "map": pa.MapArray.from_arrays(offsets, city.dictionary, city),
        }
    )


def write_arrow(table, path):
    with pa.ipc.new_stream(path, table.schema) as writer:
        writer.write_table(table)


READERS = {
    "parquet": pq.read_table,
    "arrow": lambda path: pa.ipc.open_file(path).read_all(),
    "arrows": lambda path: pa.ipc.open_stream(path).read_all(),
}


@pytest.mark.parametrize("source", ["parquet", "arrows", "frames"])
@pytest.mark.parametrize("output", READERS)
def test_categories_may_differ_between_files_and_batches(tmp_path, source, output):
    both, folder = pa.concat_tables([categories(0), categories(1)]), tmp_path / "in"
    paths = [tmp_path / f"{name}.{output}" for name in ("plain", "sorted")]
    if source == "frames":
        tfarrow.write(both, paths[0])
    else:
        folder.mkdir()
        for part in (0, 1):
            (pq.write_table if source == "parquet" else write_arrow)(categories(part), folder / f"{part}.{source}")
        paths.append(tmp_path / f"shuffled.{output}")
        tfarrow.convert(folder, paths[0])
        tfarrow.convert(folder, paths[2], shuffle=True)
    tfarrow.sql("FROM t ORDER BY id % 100", {"t": both if source == "frames" else folder}, output=paths[1])
    for path in paths:
        for table in (READERS[output](path), tfarrow.read(path)):
            assert sorted(table.to_pylist(), key=lambda row: row["id"]) == both.to_pylist()
        cities = READERS[output](path).select(["city"]).to_pandas()["city"]
        assert (cities.nunique(), cities.dtype == "category") == (200, output != "arrow")


@pytest.mark.parametrize("output", ["csv", "jsonl", "tfrecord", "array_record"])
def test_categories_are_their_values_in_other_formats(tmp_path, output):
    both = pa.concat_tables([categories(0), categories(1)]).select(["city", "code"])
    tfarrow.write(both, tmp_path / f"t.{output}")
    assert tfarrow.read(tmp_path / f"t.{output}").to_pylist() == both.to_pylist()


@pytest.mark.parametrize("output", ["parquet", "arrow"])
def test_polars_gets_its_categories_back(tmp_path, output):
    columns = {"a": ["y", "x", None], "b": ["y", "x", None]}
    frame = pl.DataFrame(columns, schema={"a": pl.Categorical, "b": pl.Enum(["x", "y"])})
    tfarrow.write(frame, path := tmp_path / f"t.{output}")
    assert tfarrow.read(path).to_pydict() == columns
    assert (pl.read_parquet if output == "parquet" else pl.read_ipc)(path).to_dict(as_series=False) == columns


SIZES = ["small", "unused", "medium", "large"]


def sized(count):
    sizes = pd.Categorical((["large", None, "small", "medium"] * count)[:count], SIZES, ordered=True)
    return pd.DataFrame({"id": range(count), "size": sizes})


@pytest.mark.parametrize(
    "options",
    [
        *({"compression": codec} for codec in [None, "none", "snappy", "gzip", "lz4", "brotli"]),
        {"shuffle": True},
        {"where": "id % 4 = 3"},
        {"where": "size IS NULL"},
    ],
    ids=str,
)
@pytest.mark.parametrize("count", [5, 30_000])
def test_parquet_keeps_categories_and_their_codes(tmp_path, options, count):
    frame = sized(count)
    frame.to_parquet(tmp_path / "in.parquet", row_group_size=count // 3 + 1)
    tfarrow.convert(tmp_path / "in.parquet", tmp_path / "out.parquet", **options)
    back = pd.read_parquet(tmp_path / "out.parquet")
    assert back["size"].cat.codes.tolist() == frame["size"].cat.codes[back["id"]].tolist()
    # pyarrow reads no dictionary for a column that has no value.
    assert list(back["size"].cat.categories) == SIZES or back["size"].isna().all()


def test_splits_and_lists_keep_categories(tmp_path):
    table = pa.Table.from_pandas(sized(40))
    sizes = table["size"].combine_chunks()
    table = table.append_column("list", pa.ListArray.from_arrays(range(41), sizes))
    tfarrow.write(table, f"{tmp_path}/out/", format="parquet", splits={"a": 0.5, "b": 0.5})
    files = [pq.ParquetFile(path).read() for path in tmp_path.glob("out/*/*.parquet")]
    assert len(files) == 2
    for file in files:
        assert file["size"].chunk(0).dictionary.to_pylist() == SIZES
        assert file["list"].chunk(0).values.dictionary.to_pylist() == SIZES
        assert file.to_pylist() == table.take(file["id"]).to_pylist()


def people():
    """Each column has a row's secret in a layout that a filter does not compact."""
    secrets = pa.array([f"the-secret-of-row-{n:02}" for n in range(40)])
    keyed = secrets.dictionary_encode()
    offsets = pa.array(range(41), pa.int32())
    is_hidden = pa.array([n == 11 for n in range(40)])
    return pa.table(
        {
            "id": range(40),
            "keyed": keyed,
            "view": secrets.cast(pa.string_view()),
            "keyed_views": pa.DictionaryArray.from_arrays(keyed.indices, secrets.cast(pa.string_view())),
            "list": pa.ListArray.from_arrays(offsets, keyed, mask=is_hidden),
            "fixed": pa.FixedSizeListArray.from_arrays(keyed, 1),
            "list_view": pa.ListViewArray.from_arrays(offsets[:40], [1] * 40, secrets),
            "struct": pa.StructArray.from_arrays([keyed, secrets.cast(pa.binary_view())], ["k", "v"], mask=is_hidden),
            "map": pa.MapArray.from_arrays(offsets, secrets, keyed),
        }
    )


@pytest.mark.parametrize("output", READERS)
@pytest.mark.parametrize("road", ["where", "limit", "sql", "slice"])
def test_an_output_has_no_value_of_a_row_that_was_left_out(tmp_path, road, output):
    table, source, path = people(), tmp_path / "in.arrows", tmp_path / f"out.{output}"
    write_arrow(table, source)
    kept = {"limit": range(15), "slice": range(9, 20)}.get(road, range(2, 40, 3))
    if road == "slice":
        tfarrow.write(table[9:20], path, compression="none")
    elif road == "sql":
        tfarrow.sql("FROM t WHERE id % 3 = 2 ORDER BY id", {"t": source}, output=path, compression="none")
    else:
        tfarrow.convert(source, path, compression="none", **{road: 15 if road == "limit" else "id % 3 = 2"})
    assert {int(n) for n in re.findall(rb"the-secret-of-row-(\d\d)", path.read_bytes())} == set(kept)
    assert tfarrow.read(path).to_pylist() == [table.to_pylist()[n] for n in kept]


def test_the_categories_that_are_left_keep_their_order(tmp_path):
    # The first batches lack the first category.
    cities = pd.Categorical(["c"] * 20_000 + ["b", None, "a"], ["a", "unused", "b", "c"])
    (frame := pd.DataFrame({"city": cities})).to_parquet(tmp_path / "in.parquet")
    tfarrow.convert(tmp_path / "in.parquet", tmp_path / "out.parquet", where="city <> 'b'")
    wanted = frame["city"][frame["city"].isin(["a", "c"])].cat.remove_unused_categories()
    pd.testing.assert_series_equal(pd.read_parquet(tmp_path / "out.parquet")["city"], wanted, check_index=False)


@pytest.mark.parametrize("output", ["parquet", "arrows"])
def test_files_with_the_same_ordered_categories_keep_them(tmp_path, output):
    (folder := tmp_path / "in").mkdir()
    for name in "ab":
        sized(8).to_parquet(folder / f"{name}.parquet")
    data = tfarrow.open(folder, where="id = 0")
    assert data.to_pandas()["size"].dtype == pd.CategoricalDtype(SIZES, ordered=True)
    tfarrow.write(data, path := tmp_path / f"out.{output}")
    assert READERS[output](path)["size"].chunk(0).dictionary.to_pylist() == SIZES


def test_an_order_is_claimed_only_where_it_is_the_true_one(tmp_path):
    def part(sizes):
        size = pa.DictionaryArray.from_arrays(pa.array(list(range(len(sizes))) * 50, pa.int32()), sizes, ordered=True)
        return pa.table({"size": size, "box": pa.StructArray.from_arrays([size], ["size"])})

    both = pa.concat_tables([part(["small", "large"]), part(["small", "medium", "large"])])
    write_arrow(both, mixed := tmp_path / "mixed.arrows")
    pq.write_table(both.select(["size"]), tmp_path / "mixed.parquet")
    backwards = part(["small", "medium", "large"]).select(["size"]).take([2, 1, 0])
    pq.write_table(backwards, tmp_path / "plain.parquet", use_dictionary=False)
    tfarrow.convert(mixed, tmp_path / "out.arrows")
    tables = {
        "read": tfarrow.read(mixed),
        "shuffled": tfarrow.read(mixed, shuffle=True),
        "sorted": tfarrow.sql("FROM t ORDER BY size", {"t": mixed}).to_arrow(),
        "streamed": pa.table(tfarrow.open(mixed)),
        "written": READERS["arrows"](tmp_path / "out.arrows"),
        "one row group": tfarrow.read(tmp_path / "mixed.parquet"),
        "no dictionary page": tfarrow.read(tmp_path / "plain.parquet"),
    }
    assert [name for name, table in tables.items() if "ordered=1" in str(table.schema)] == []


@pytest.mark.parametrize("options", [{}, {"shuffle": True}])
def test_to_pandas_keeps_ordered_categories(tmp_path, options):
    (frame := sized(3000)).to_parquet(tmp_path / "in.parquet", row_group_size=1000)
    back = tfarrow.open(tmp_path / "in.parquet", **options).to_pandas()
    pd.testing.assert_series_equal(back.sort_values("id", ignore_index=True)["size"], frame["size"])


@pytest.mark.parametrize("output", ["parquet", "arrows", None])
def test_categories_that_differ_never_get_a_false_order(tmp_path, output):
    (folder := tmp_path / "in").mkdir()
    for nth, sizes in enumerate([["small", "large"], ["small", "medium", "large"]]):
        pd.DataFrame({"size": pd.Categorical(sizes, sizes, ordered=True)}).to_parquet(folder / f"{nth}.parquet")
    if output:
        tfarrow.convert(folder, tmp_path / f"out.{output}")
    back = (READERS[output](tmp_path / f"out.{output}") if output else tfarrow.open(folder)).to_pandas()["size"]
    assert list(back) == ["small", "large", "small", "medium", "large"]
    assert not back.cat.ordered


@pytest.mark.parametrize(
    "values", [pa.array([1.0, nan]), pa.array(np.array([1, 2], "f2")), pa.array(["a", "a"]), pa.array(["a", None])]
)
def test_to_pandas_takes_a_dictionary_that_pandas_has_no_categories_for(tmp_path, values):
    table = pa.table({"x": pa.DictionaryArray.from_arrays(pa.array([1, None, 0], pa.int32()), values)})
    write_arrow(table, tmp_path / "t.arrows")
    assert through_sql(tfarrow.open(tmp_path / "t.arrows").to_pandas()) == repr(table.to_pydict())


def test_a_frames_periods_are_written_as_pandas_prints_them(tmp_path):
    months = pd.PeriodIndex(["2020-01", None, "1969-12"], freq="M")
    frame = pd.DataFrame({"month": months, "kind": pd.Categorical(months)}, index=months.asfreq("Q").rename("quarter"))
    tfarrow.write(frame, tmp_path / "t.csv")
    lines = ["month,kind,quarter", "2020-01,2020-01,2020Q1", ",,", "1969-12,1969-12,1969Q4"]
    assert (tmp_path / "t.csv").read_text().splitlines() == lines
    assert tfarrow.write(frame[:0], tmp_path / "empty.parquet") == 0


FREQUENCIES = [
    "Y",
    "Y-JUN",
    "Q",
    "Q-MAR",
    "M",
    "2M",
    "W",
    "W-MON",
    "W-WED",
    "W-SAT",
    "B",
    "D",
    "3D",
    "h",
    "min",
    "s",
    "ms",
    "us",
    "ns",
]


@pytest.mark.filterwarnings("ignore:.*(BDay|PeriodDtype.B.)")
@pytest.mark.parametrize("source", ["parquet", "arrows", "table"])
def test_stored_periods_are_read_as_pandas_prints_them(tmp_path, source):
    times = [*pd.date_range("1969-12-20 01:02:03.123456789", periods=30), "1700-02-28", None, "2200-12-31 23:59"]
    frame = pd.DataFrame({name: pd.array([pd.Period(time, name) for time in times]) for name in FREQUENCIES})
    wanted = [{name: None if pd.isna(cell) else str(cell) for name, cell in row.items()} for _, row in frame.iterrows()]
    table = pa.Table.from_pandas(frame)
    months = pa.StructArray.from_arrays([table["M"].chunk(0)], ["month"])
    table = table.append_column("nested", pa.ListArray.from_arrays(range(len(times) + 1), months))
    wanted = [row | {"nested": [{"month": row["M"]}]} for row in wanted]
    if source == "table":
        tfarrow.write(table, tmp_path / "out.jsonl")
    else:
        (pq.write_table if source == "parquet" else write_arrow)(table, table := tmp_path / f"t.{source}")
        tfarrow.convert(table, tmp_path / "out.jsonl")
    lines = map(json.loads, (tmp_path / "out.jsonl").read_text().splitlines())
    assert [dict.fromkeys(FREQUENCIES) | line for line in lines] == wanted
    assert tfarrow.sql("FROM t WHERE \"M\" = '2200-12'", {"t": table}).to_arrow().to_pylist() == wanted[-1:]


@pytest.mark.parametrize(("frequency", "count"), [("fortnight", 1), ("D", 2**62), ("W-SUN", -(2**63))])
def test_a_period_that_names_no_date_is_refused(tmp_path, frequency, count):
    marks = {"ARROW:extension:name": "pandas.period", "ARROW:extension:metadata": json.dumps({"freq": frequency})}
    write_arrow(pa.table([[count]], pa.schema([pa.field("p", pa.int64(), metadata=marks)])), tmp_path / "t.arrows")
    with pytest.raises(tfarrow.Error, match="names no date"):
        tfarrow.read(tmp_path / "t.arrows")


def write_int96(table, path, **options):
    pq.write_table(table, path, use_deprecated_int96_timestamps=True, **{"store_schema": False} | options)


DISTANT = pa.array([datetime(2024, 1, 1, 0, 0, 0, 1), datetime(9999, 12, 31), None, datetime(1, 1, 1)])
FINE = pa.array([1000, None, 0, 1_700_000_000_123_456_789], pa.timestamp("ns"))


@pytest.mark.parametrize("options", [{}, {"row_group_size": 1}, {"store_schema": True}, {"use_dictionary": False}])
def test_int96_keeps_distant_times_and_nanoseconds(tmp_path, options):
    offsets = pa.array([0, 1, 1, 3, 4], pa.int32())
    table = pa.table(
        {
            "struct": pa.StructArray.from_arrays([FINE, pa.array(range(4)), DISTANT], ["fine", "n", "distant"]),
            "list": pa.ListArray.from_arrays(offsets, DISTANT),
            "map": pa.MapArray.from_arrays(offsets, pa.array(list("abcd")), DISTANT),
            "fine": FINE,
            "distant": DISTANT,
        }
    )
    write_int96(table, path := tmp_path / "t.parquet", **options)
    assert tfarrow.read(path).cast(table.schema) == table
    last = tfarrow.read(path, columns="distant", where="distant = '9999-12-31'::timestamp(6)")
    assert last["distant"].to_pylist() == [datetime(9999, 12, 31)]


def test_int96_files_of_near_and_of_distant_times_are_one_table(tmp_path):
    write_int96(pa.table({"t": DISTANT[:1]}), tmp_path / "0.parquet")
    write_int96(pa.table({"t": DISTANT[1:]}), tmp_path / "1.parquet")
    assert tfarrow.read(tmp_path)["t"].to_pylist() == DISTANT.to_pylist()
    write_int96(pa.table({"t": FINE}), tmp_path / "2.parquet")
    with pytest.raises(tfarrow.SchemaError, match=r'1\.parquet: column "t" has a value that does not fit'):
        tfarrow.read(tmp_path)


@pytest.mark.parametrize("rows_in_group", [1, 2])
def test_int96_that_no_unit_holds_is_refused_and_other_columns_are_read(tmp_path, rows_in_group):
    path, table = tmp_path / "t.parquet", pa.table({"id": [0, 1], "t": pa.array([1, 86_400 * 10**9], "timestamp[ns]")})
    plain = {"compression": "none", "use_dictionary": False, "write_statistics": False}
    write_int96(table, path, row_group_size=rows_in_group, **plain)
    # The Julian days of 1970-01-02 and of 9999-12-31.
    path.write_bytes(path.read_bytes().replace(struct.pack("<qi", 0, 2_440_589), struct.pack("<qi", 0, 5_373_484)))
    with pytest.raises(tfarrow.SchemaError, match="leave the column out"):
        tfarrow.read(path)
    assert tfarrow.read(path, exclude="t").to_pydict() == {"id": [0, 1]}


@pytest.mark.parametrize("kind", [pa.timestamp, pa.duration])
def test_a_time_that_overflows_another_files_unit_is_refused(tmp_path, kind):
    for unit, ticks in [("s", 253_402_214_400), ("ns", 1)]:
        write_arrow(pa.table({"t": pa.array([[ticks]], pa.list_(kind(unit)))}), tmp_path / f"{unit}.arrows")
    with pytest.raises(tfarrow.SchemaError, match="does not fit"):
        tfarrow.read(tmp_path)


def test_a_footer_with_a_total_of_zero_has_the_rows_of_its_groups(tmp_path):
    pq.write_table(pa.table({"n": range(21)}), path := tmp_path / "t.parquet", row_group_size=8)
    # In Thrift: the footer's field 3 with the value 21, and the start of field 4, a list of three structs.
    content, total = path.read_bytes(), b"\x16\x2a\x19\x3c"
    path.write_bytes(content.replace(total, b"\x16\x00\x19\x3c"))
    assert pq.read_metadata(path).num_rows == 0
    assert tfarrow.read(path)["n"].to_pylist() == list(range(21))
    path.write_bytes(content.replace(total, b"\x16\x2c\x19\x3c"))
    with pytest.raises(tfarrow.DataError, match="do not add up") as refusal:
        tfarrow.read(path)
    assert "remove" not in str(refusal.value)


SHAPES = {
    "scalar": lambda x: pa.array([1.0, x]),
    "list": lambda x: pa.array([[], [1.0, x]]),
    "steps": lambda x: pa.array([[None, []], [[1.0], [x]]]),
    "member": lambda x: pa.array([{"a": 1.0}, {"a": x}]),
    "members": lambda x: pa.array([[], [{"a": 1.0}, {"a": x}]]),
    "fixed": lambda x: pa.array([None, [1.0, x]], pa.list_(pa.float64(), 2)),
    "tensor": lambda x: pa.FixedShapeTensorArray.from_numpy_ndarray(np.array([[[1.0], [2.0]], [[3.0], [x]]])),
    "category": lambda x: pa.array([1.0, x]).dictionary_encode(),
}


@pytest.mark.parametrize("shape", SHAPES)
@pytest.mark.parametrize(
    ("value", "by_second_type"), [(2.0**24 + 1, 2.0**24), (-1798761601.5, -1798761600.0), (1e-60, 0.0), (1e300, 1e300)]
)
def test_float32_changes_no_more_than_a_fraction_unless_it_is_asked_to(tmp_path, shape, value, by_second_type):
    table, path, schema = pa.table({"x": SHAPES[shape](value)}), tmp_path / "t.tfrecord", tmp_path / "schema.json"
    with pytest.raises(tfarrow.SchemaError, match='row 1: column "x') as refusal:
        tfarrow.write(table, path)
    assert not path.exists()
    offered = re.findall(r"`type=(.*?)`", str(refusal.value))
    for types, expected in zip(offered, [value, by_second_type], strict=True):
        tfarrow.write(table, path, type=ast.literal_eval(types), write_schema=schema, overwrite=True)
        assert tfarrow.read(path, schema=schema)["x"].to_pylist() == SHAPES[shape](expected).to_pylist()


@pytest.mark.parametrize("value", [2.0**24 + 1, 2**24 + 1, Decimal(2**24 + 1)])
def test_a_declared_float64_is_held_to_the_same_rule(tmp_path, value):
    with pytest.raises(tfarrow.SchemaError, match=r"16777217.*raw\(float64\)"):
        tfarrow.write(pa.table({"x": [value]}), tmp_path / "t", type={"x": "float64"})


def test_large_floats_that_float32_has_are_written_and_fractions_are_rounded(tmp_path):
    exact = [2.0**24, 2.0**100, -inf, 0.0, nan, None]
    tfarrow.write(pa.table({"x": exact}), tmp_path / "exact")
    assert repr(tfarrow.read(tmp_path / "exact")["x"].to_pylist()) == repr(exact)
    with pytest.warns(tfarrow.DataWarning, match=re.escape('`type={"x": "raw(float64)"}` loses nothing')):
        tfarrow.write(pa.table({"x": [2.0**24 - 1.25]}), tmp_path / "rounded")
    assert tfarrow.read(tmp_path / "rounded")["x"].to_pylist() == [2.0**24 - 1]


@pytest.mark.parametrize("cell", [1798761601.5, [1798761601.5], {"a": 1798761601.5}, [[1798761601.5]]])
def test_the_types_that_the_command_offers_work_for_text(command, tmp_path, cell):
    (tmp_path / "t.jsonl").write_text(json.dumps({"x": cell}))
    refusal = command("convert", "t.jsonl", "-o", "t.tfrecord", status=1).stderr.decode()
    offered = re.findall(r"`--type '(.*?)'`", refusal)
    for declared, code in zip(offered, ["<d", "<f"], strict=True):
        command("convert", "t.jsonl", "-o", "t.tfrecord", "--overwrite", "--type", declared)
        assert struct.pack(code, 1798761601.5) in (tmp_path / "t.tfrecord").read_bytes()


def test_copy_gives_a_type_to_the_output_alone(tmp_path):
    tfarrow.write(pa.table({"t": [3597523203]}), tmp_path / "in")
    copy = f"COPY (SELECT t / 2::double AS t FROM '{tmp_path}/in') TO '{tmp_path}/out.tfrecord'"
    with pytest.raises(tfarrow.SchemaError, match="COPY … OPTIONS"):
        tfarrow.sql(copy)
    tfarrow.sql(f"{copy} OPTIONS (type 't=raw(float64)')")
    assert struct.pack("<d", 1798761601.5) in (tmp_path / "out.tfrecord").read_bytes()


@pytest.mark.parametrize("column", ["t", "new"])
def test_the_types_that_are_offered_work_from_records_to_records(command, tmp_path, column):
    tfarrow.write(pa.table({"t": [3597523203]}), tmp_path / "in")
    convert = ["convert", "in", "--set", f"{column} = t / 2::double", "-o", "out.tfrecord", "--overwrite"]
    refusal = command(*convert, status=1).stderr.decode()
    for offer, code in zip(re.findall(r"`(.*?)`", refusal), ["<d", "<f"], strict=True):
        if offer.startswith("--type"):
            command(*convert, *shlex.split(offer))
        else:
            (tmp_path / "out.tfrecord").unlink(missing_ok=True)
            command("sql", offer.replace("…", f"(SELECT t / 2::double AS {column} FROM 'in') TO 'out.tfrecord'"))
        assert struct.pack(code, 1798761601.5) in (tmp_path / "out.tfrecord").read_bytes()


def test_a_folder_of_categories_takes_more_files(tmp_path):
    (folder := tmp_path / "in").mkdir()
    for part in (0, 1):
        write_arrow(categories(part).select(["city", "code", "list"]), folder / f"{part}.arrows")
        for output in READERS:
            tfarrow.convert(folder, f"{tmp_path}/{output}/", format=output, skip_existing=True)
    for output in READERS:
        assert tfarrow.read(tmp_path / output)["code"].to_pylist() == [*range(100), *range(1000, 1100)]


def through_sql(frame):
    return repr(tfarrow.sql("FROM t", {"t": frame}).to_arrow().to_pydict())


@pytest.mark.parametrize(
    ("cells", "expected"),
    [
        ([1.0, nan], [1.0, None]),
        (["a", nan], ["a", None]),
        ([np.array([1, nan], "f4"), None, nan], [[1.0, nan], None, None]),
        ([[nan], []], [[nan], []]),
        ([[1, nan, None, pd.NA]], [[1.0, nan, None, None]]),
        ([[2**60 + 1, nan]], [[2**60 + 1, None]]),
        ([[np.array([nan]), None]], [[[nan], None]]),
        ([{"x": nan, "s": nan}, {"s": "a"}], [{"x": nan, "s": None}, {"x": None, "s": "a"}]),
    ],
)
def test_nan_is_null_as_a_frames_cell_and_a_number_inside_one(cells, expected):
    frame = pd.DataFrame({"x": pd.Series(cells)})
    found = tfarrow.sql("FROM t", {"t": frame}).to_arrow()["x"]
    assert repr(found.to_pylist()) == repr(pa.array(expected, found.type).to_pylist())


def test_a_frame_of_ours_comes_back_with_its_nans_and_nulls_apart(tmp_path):
    mixed, floats = [1.5, nan, None], pa.list_(pa.float32())
    table = pa.table(
        {
            "both": mixed,
            "single": pa.array(mixed, pa.float32()),
            "half": pa.array(np.array([1.5, nan, 0], "f2"), mask=np.array([False, False, True])),
            "nan": [1.5, nan, 2.0],
            "null": [1.5, None, 2.0],
            "list": pa.array([[1.5, nan], [], None], floats),
            "items": pa.array([mixed, [], None], floats),
            "steps": pa.array([[mixed, None], [], None], pa.list_(floats)),
            "fixed": pa.array([mixed, mixed, None], pa.list_(pa.float32(), 3)),
            "struct": [{"a": nan, "b": [nan]}, {"a": None, "b": None}, None],
            "structs": [[{"a": nan}, {"a": None}], [{"a": 1.5}], None],
            "deep": [{"a": mixed}, {"a": None}, None],
        }
    )
    frame = tfarrow.sql("FROM t", {"t": table}).to_pandas()
    assert frame["null"].dtype == np.float64 and isinstance(frame["list"][0], np.ndarray)
    assert through_sql(frame) == repr(table.to_pydict())
    assert through_sql(frame.iloc[1:]) == repr(table.slice(1).to_pydict())
    flat = ["both", "list", "nan", "null", "single"]
    tfarrow.write(frame[flat], tmp_path / "t")
    assert repr(tfarrow.read(tmp_path / "t").to_pydict()) == repr(table.select(flat).to_pydict())
    assert tfarrow.compare(frame[flat], table.select(flat))["shared_rows"] == 3
    assert tfarrow.inspect(frame[flat])["features"] == tfarrow.inspect(table.select(flat))["features"]
