"""Other programs read the Parquet pages that we encode ourselves, with the values that went in."""

import duckdb
import numpy as np
import polars as pl
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

TYPES = [pa.int32(), pa.int64(), pa.float32(), pa.float64(), pa.string(), pa.large_binary()]
ODD_FLOATS = np.array([np.nan, -0.0, 0.0, np.inf, -np.inf])


def in_runs(rng, draw, count):
    return np.repeat(draw(count), rng.integers(1, rng.choice([1, 4, 300]) + 1, count))[:count]


def nulls(rng, count):
    share = rng.choice([0, 0, 0.1, 0.9, 1])
    return in_runs(rng, lambda size: rng.random(size) < share, count)


def items(rng, data_type, count):
    spread = 1 << int(rng.integers(31))
    numbers = in_runs(rng, lambda size: rng.integers(rng.choice([0, -spread]), spread, size), count)
    if pa.types.is_floating(data_type):
        numbers = np.where(numbers % 50 < 5, ODD_FLOATS[numbers % 5], numbers / 4)
    array = pa.array(numbers, mask=nulls(rng, count))
    is_number = pa.types.is_integer(data_type) or pa.types.is_floating(data_type)
    return (array if is_number else array.cast(pa.string())).cast(data_type, safe=False)


def lists(rng, data_type, rows):
    offsets = np.concatenate([[0], np.cumsum(rng.integers(0, max(3, 20_000 // rows), rows))])
    return pa.LargeListArray.from_arrays(offsets, items(rng, data_type, offsets[-1]), mask=pa.array(nulls(rng, rows)))


def spelled(column):
    """As text, in which NaN equals itself and the two zeros differ."""
    return list(map(repr, column.to_pylist()))


@pytest.mark.parametrize("seed", range(12))
def test_pyarrow_duckdb_and_polars_read_what_went_in(command, tmp_path, seed):
    rng, rows = np.random.default_rng(seed), [1, 9, 700, 25_000][seed % 4]
    columns = [make(rng, data_type, rows) for data_type in TYPES for make in (items, lists)]
    table = pa.table({f"c{nth}": column for nth, column in enumerate(columns)})
    with pa.ipc.new_file(tmp_path / "in.arrow", table.schema) as file:
        file.write_table(table, max_chunksize=int(rng.integers(rows // 10 + 1, rows + 1)))
    command("convert", "in.arrow", "-o", "out.parquet", *(["--compression", "none"] if seed % 3 == 0 else []))

    path, expected = str(tmp_path / "out.parquet"), list(map(spelled, columns))
    read = {
        "pyarrow": pq.read_table(path),
        "DuckDB": pa.table(duckdb.read_parquet(path)),
        "Polars": pl.read_parquet(path).to_arrow(),
    }
    for reader, found in read.items():
        for name, values in zip(table.column_names, expected, strict=True):
            is_equal = spelled(found[name]) == values
            assert is_equal, f"{reader} reads other values in {name}"


def test_long_rare_and_short_lists_take_turns_in_one_page(command, tmp_path):
    rng, rows = np.random.default_rng(0), []
    for _ in range(60):
        longest, share = [(200, 1), (200, 0.5), (4, 0.03), (4, 0), (4, 1)][rng.integers(5)]
        rows += [list(range(rng.integers(longest))) if rng.random() < share else None for _ in range(101)]
    table = pa.table({"ids": pa.array(rows, pa.list_(pa.int64()))})
    with pa.ipc.new_file(tmp_path / "in.arrow", table.schema) as file:
        file.write_table(table, max_chunksize=101)
    command("convert", "in.arrow", "-o", "out.parquet")

    path = str(tmp_path / "out.parquet")
    assert pq.read_table(path)["ids"].to_pylist() == rows
    assert pa.table(duckdb.read_parquet(path))["ids"].to_pylist() == rows
    assert pl.read_parquet(path)["ids"].to_list() == rows


def test_a_finished_file_takes_no_more_disk_than_its_bytes(command, tmp_path):
    table = pa.table({"noise": np.random.default_rng(0).integers(-(2**63), 2**63, 400_000)})
    pq.write_table(table, tmp_path / "in.parquet")
    command("convert", "in.parquet", "-o", "out.parquet")
    status = (tmp_path / "out.parquet").stat()
    assert 512 * getattr(status, "st_blocks", 0) < 1.1 * status.st_size
    assert pq.read_table(tmp_path / "out.parquet").equals(table)
