"""DuckDB 1.x finds the same rows in our tables as in its own. TFARROW_OLD_DUCKDB names a folder that has it."""

import os
import subprocess
import sys
from math import inf, nan

import pyarrow as pa
import pyarrow.dataset as ds
import pyarrow.parquet as pq
import pytest
import tfarrow

VALUES = [1.0, 7.0, nan, None, -nan, inf, 0.0, -0.0]
CONDITIONS = [
    *(f"{{x}} {operator} {value}" for operator in ("=", "<>", "<", "<=", ">", ">=") for value in ("7", "0")),
    *(f"{{x}} {operator} 'nan'::float" for operator in ("=", "<>", "<", "<=", ">", ">=")),
    "{x} > 1 OR {x} <= 'nan'::float",
    "id > 1 AND {x} <= 'nan'::float",
    "id > 1 ORDER BY {x} NULLS FIRST, id LIMIT 2",
    "{x} > 5 AND id IN (1, 2, 3, 9) AND name <> 'n1'",
    "{x} > 5 OR {x} IS NULL",
    "{x} IN (0, 7, 'nan'::float)",
    "NOT {x} < 5",
    "{x} IN (SELECT x FROM copy WHERE id IN (1, 2))",
    "true ORDER BY {x} DESC, id LIMIT 2",
]


def compare_answers(path):
    import duckdb

    assert duckdb.__version__.startswith("1.")
    data, connection = tfarrow.open(path), duckdb.connect()
    connection.register("data", data)
    connection.register("result", tfarrow.sql("FROM data", {"data": data}))
    connection.register("rows", pq.read_table(path))
    connection.execute("CREATE TABLE copy AS FROM rows")
    for condition in CONDITIONS:
        for column in ("x", "single", "s.x"):
            query = f"SELECT id FROM {{}} WHERE {condition.format(x=column)}"
            expected = sorted(connection.sql(query.format("copy")).fetchall())
            for table in ("data", "result"):
                assert sorted(connection.sql(query.format(table)).fetchall()) == expected, query.format(table)
    # Either column could be the one that is compared, which matters only where one is NULL.
    both = "SELECT single FROM data WHERE x <= 'nan'::float"
    assert connection.sql(both + " AND id < 2").fetchall() == [(1,), (7,)]
    with pytest.raises(Exception, match="x IS NOT NULL"):
        connection.sql(both).fetchall()
    # pyarrow's filters keep pyarrow's meaning.
    assert data.to_table(filter=ds.field("x") > 5)["id"].to_pylist() == [1, 5]
    assert data.scanner(filter=ds.field("x") > 5).count_rows() == 2


@pytest.mark.skipif("TFARROW_OLD_DUCKDB" not in os.environ, reason="needs DuckDB 1.x")
def test_no_row_with_nan_is_lost(tmp_path):
    ids = range(len(VALUES))
    columns = {"id": ids, "name": [f"n{n}" for n in ids], "x": VALUES, "single": pa.array(VALUES, pa.float32())}
    pq.write_table(pa.table(columns | {"s": [{"x": x} for x in VALUES]}), tmp_path / "t.parquet")
    paths = [os.environ["TFARROW_OLD_DUCKDB"], *filter(None, [os.environ.get("PYTHONPATH")])]
    environment = os.environ | {"PYTHONPATH": os.pathsep.join(paths)}
    subprocess.run([sys.executable, __file__, tmp_path / "t.parquet"], env=environment, check=True)


if __name__ == "__main__":
    compare_answers(sys.argv[1])
