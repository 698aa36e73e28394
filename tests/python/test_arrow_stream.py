"""Arrow batches that several threads encode, or hand to Python."""

import io
import os
import subprocess

import pyarrow as pa
import pytest
import tfarrow


def table_of(columns, rows=400):
    lists = {f"c{c}": [[r, c][: r % 3] if r % 7 else None for r in range(rows)] for c in range(columns)}
    text = pa.array([f"row {r} has a text that no view holds" for r in range(rows)], pa.string_view())
    return pa.table({"id": range(rows), "text": text, **lists})


def stream_of(table):
    sink = io.BytesIO()
    with pa.ipc.new_stream(sink, table.schema) as writer:
        writer.write_table(table, max_chunksize=10)
    return sink.getvalue()


@pytest.mark.parametrize(("columns", "compression"), [(600, "none"), (2, "zstd"), (2, "lz4")])
def test_the_bytes_do_not_depend_on_the_threads(command, put, columns, compression):
    table = table_of(columns)
    put("in.arrows", stream_of(table))
    convert = ["convert", "in.arrows", "-o", "-", "--format", "arrow", "--compression", compression]
    alone, several = (command(*convert, "--threads", threads).stdout for threads in (1, 5))
    assert alone == several
    batches = list(pa.ipc.open_stream(several))
    assert len(batches) > 5
    assert pa.Table.from_batches(batches).to_pydict() == table.to_pydict()


def test_each_batch_keeps_its_own_dictionary(command, tmp_path):
    words = [[f"{n % 3}a", f"{n % 3}b"] for n in range(30)]
    batches = [pa.record_batch({"word": pa.array(pair).dictionary_encode()}) for pair in words]
    with pa.ipc.new_stream(tmp_path / "in.arrows", batches[0].schema) as writer:
        for batch in batches:
            writer.write_batch(batch)
    done = command("convert", "in.arrows", "-o", "-", "--format", "arrow", "--compression", "zstd", "--threads", 3)
    assert pa.ipc.open_stream(done.stdout).read_all()["word"].to_pylist() == [word for pair in words for word in pair]


@pytest.mark.skipif(not os.path.exists("/dev/full"), reason="needs a device that is always full")
@pytest.mark.parametrize("compression", ["none", "zstd"])
def test_a_full_output_is_an_error(binary, put, tmp_path, compression):
    put("in.arrows", stream_of(table_of(2)))
    convert = [binary, "convert", "in.arrows", "-o", "-", "--format", "arrow", "--compression", compression]
    with open("/dev/full", "wb") as full:
        done = subprocess.run(convert, cwd=tmp_path, stdout=full, stderr=subprocess.PIPE, timeout=60)
    assert done.returncode == 1 and b"No space left" in done.stderr


def test_a_reader_that_leaves_ends_the_encoders(binary, tmp_path):
    query = "SELECT value, random() FROM generate_series(1, 100000000000)"
    sql = [binary, "sql", query, "--format", "arrow", "--compression", "zstd", "--threads", "4"]
    with subprocess.Popen(sql, cwd=tmp_path, stdout=subprocess.PIPE, stderr=subprocess.PIPE) as process:
        try:
            assert pa.ipc.open_stream(process.stdout).read_next_batch().num_rows > 0
            process.stdout.close()
            process.wait(timeout=60)
            assert process.stderr.read() == b""
        finally:
            process.kill()


def test_a_table_that_several_threads_hand_over_keeps_its_order(put, tmp_path):
    table = table_of(600)
    put("in.arrows", stream_of(table))
    found = tfarrow.read(tmp_path / "in.arrows", threads=4)
    assert found["id"].num_chunks >= 32
    assert found.schema == tfarrow.read(tmp_path / "in.arrows", threads=1).schema
    assert found.to_pydict() == table.to_pydict()


SECRET = 0x1122334455667788
HIDDEN = {
    "text": pa.array(["SECRET" * 3, "open"]),
    "view": pa.array(["SECRET" * 3, "open"], pa.string_view()),
    "short view": pa.array(["SECRET", "open"], pa.string_view()),
    "category": pa.array(["SECRET", "open"]).dictionary_encode(),
    "number": pa.array([SECRET, 5]),
    "list": pa.array([[SECRET], [5, None]]),
    "fixed list": pa.array([[SECRET, 1], [5, 6]], pa.list_(pa.int64(), 2)),
    "struct": pa.array([{"a": "SECRET", "b": SECRET}, {"a": None, "b": 5}]),
}


@pytest.mark.parametrize("name", ["out.arrow", "out.arrows"])
@pytest.mark.parametrize("kind", HIDDEN)
def test_a_value_that_was_made_null_is_not_in_the_file(command, tmp_path, kind, name):
    table = pa.table({"id": [0, 1], "value": HIDDEN[kind]})
    with pa.ipc.new_stream(tmp_path / "in.arrows", table.schema) as writer:
        writer.write(table)
    command("sql", "SELECT CASE WHEN id = 1 THEN value END AS value FROM 'in.arrows'", "-o", name)

    content = (tmp_path / name).read_bytes()
    assert b"SECRET" not in content
    assert SECRET.to_bytes(8, "little") not in content
    written = (pa.ipc.open_file if name == "out.arrow" else pa.ipc.open_stream)(content).read_all()
    assert written["value"].to_pylist() == [None, HIDDEN[kind][1].as_py()]
