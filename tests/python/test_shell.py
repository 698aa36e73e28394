"""What needs a real terminal: the shell and the progress bar."""

import os

import pexpect
import pytest
from workloads import blobs, entry, example, frame, ints


@pytest.fixture
def spawn(binary, tmp_path):
    record = example([entry("image/class/label", ints([41])), entry("UserId", ints([7]))])
    (tmp_path / "d").write_bytes(frame(record))
    children = []

    def start(*arguments):
        env = {"TERM": "xterm", "HOME": str(tmp_path)}
        children.append(pexpect.spawn(binary, list(arguments), cwd=tmp_path, env=env, encoding="utf-8", timeout=60))
        return children[-1]

    yield start
    for child in children:
        child.close(force=True)


def ask(shell, keys, answer):
    shell.expect("tfarrow> ")
    shell.send(keys + "\r")
    shell.expect_exact(answer)


def test_statements_span_lines_and_errors_do_not_end_the_shell(spawn):
    shell = spawn("sql")
    ask(shell, "SELECT nope FROM 'd';", 'no column "nope"')
    ask(shell, "SELECT length(';\r')\r* 21;", " 42 │")
    ask(shell, "\\q", "\n")
    shell.expect(pexpect.EOF)
    assert shell.wait() == 0


def test_a_hint_needs_no_new_shell(spawn, tmp_path):
    (tmp_path / "cut").write_bytes((tmp_path / "d").read_bytes() * 2 + b"\x01")
    shell = spawn("sql")
    ask(shell, "SELECT * FROM 'cut';", "`read_tfrecord(…, on_corrupt => 'skip')`")
    ask(shell, "SELECT sum(UserId) FROM read_tfrecord('cut', on_corrupt => 'skip');", " 14 │")


def test_tab_completes_columns_with_their_quotes(spawn):
    ask(spawn("sql", "-t", "t=d"), "SELECT image/c\t + use\t FROM t;", " 48 │")
    # Ctrl-A and Ctrl-E go to the ends of the line: the columns come from the file that it names.
    ask(spawn("sql"), " FROM 'd'\x01SELECT ima\t\x05;", " 41 │")


def test_the_shells_commands_need_no_semicolon(spawn):
    shell = spawn("sql", "-t", "trips=d")
    ask(shell, ".tables", "trips")
    ask(shell, ".schema trips", "image/class/label")
    ask(shell, ".help", ".schema")
    ask(shell, "SELECT 6 * 7;", " 42 │")


def test_short_nested_types_are_a_tree_on_a_terminal_only(spawn, command, tmp_path):
    (tmp_path / "e.jsonl").write_text('{"steps": [{"reward": 1}]}')
    spawn("schema", "e.jsonl").expect(r"└─ .*reward")
    assert b"list<struct<reward: int64>>" in command("schema", "e.jsonl").stdout


def test_history_lasts_to_the_next_run(spawn):
    ask(spawn("sql"), "SELECT 6 * 111;", " 666 │")
    ask(spawn("sql"), "\x1b[A", " 666 │")


def test_ctrl_c_cancels_the_query_and_keeps_the_shell(spawn):
    shell = spawn("sql")
    # The spinner shows that the query is running.
    ask(shell, "SELECT sum(value % 7) FROM generate_series(1, 1000000000000000);", " read, ")
    shell.sendintr()
    shell.expect("cancelled")
    ask(shell, "SELECT 5 * 111;", " 555 │")


def test_long_work_shows_its_rate_and_the_time_left(spawn, tmp_path):
    (tmp_path / "big").write_bytes(frame(example([entry("b", blobs(b"\xff" * 1_000_000))])) * 8)
    # The work lasts until somebody reads its output.
    os.mkfifo(tmp_path / "out")
    child = spawn("convert", "big", "-o", "out", "--format", "arrow")
    child.expect(r"of 8\.00 MB, .*B/s, .* left")
    assert len((tmp_path / "out").read_bytes()) > 8_000_000
    child.expect(pexpect.EOF)
    assert child.wait() == 0


def test_a_long_nested_type_is_a_tree_everywhere(command, tmp_path):
    members = ", ".join(f'"member_{n}": 1' for n in range(9))
    (tmp_path / "e.jsonl").write_text(f'{{"steps": [{{{members}}}]}}')
    lines = command("schema", "e.jsonl").stdout.decode().splitlines()
    assert [lines[0].split(), lines[9].split()] == [["steps", "list<struct>"], ["└─", "member_8", "int64"]]
