"""A message that suggests an option works when it is followed, wherever the user is."""

import functools
import os
import pathlib
import re
import shlex
import shutil
import warnings

import pyarrow as pa
import pytest
import tfarrow
from help_page import command_names, read_help
from hints import DETOURS, HINTS, NOT_FOLLOWED, ONLY_IN_PYTHON, make_inputs

ROOT = pathlib.Path(__file__).parents[2]
FLAG = re.compile(r"(?<![\w-])--[a-z][a-z-]*")
# A comment, a character, or a string, whose text is the group.
RUST_TOKEN = re.compile(r"""//[^\n]*|'(?:\\.|[^\\'])'|r#".*?"#|"((?:\\.|[^\\"])*)\"""", re.DOTALL)


@pytest.fixture(scope="module")
def flags_of(binary):
    return {name: {option.flag for option in read_help(binary, name).headings} for name in command_names(binary)}


@pytest.fixture(scope="module")
def inputs(tmp_path_factory):
    folder = tmp_path_factory.mktemp("inputs")
    make_inputs(folder)
    return folder


@pytest.fixture
def fresh(inputs, tmp_path, monkeypatch):
    """Goes to the test's folder, and gives a function that leaves only the inputs in it."""

    def reset():
        for path in list(tmp_path.iterdir()):
            if path.is_dir() and not path.is_symlink():
                shutil.rmtree(path)
            else:
                path.unlink()
        for path in inputs.iterdir():
            # An output follows a symbolic link, and would replace the file for all tests.
            link = os.symlink if path.is_dir() else os.link
            link(path, tmp_path / path.name)

    monkeypatch.chdir(tmp_path)
    reset()
    return reset


def messages_in_source():
    """Each string that names a flag, after the path of its file."""
    for path in sorted(ROOT.glob("crates/*/src/**/*.rs")):
        # The arguments' own help is no message.
        if "args" in path.parts or path.name == "tests.rs":
            continue
        source = re.split(r"#\[cfg\(test\)\]\s*mod \w+ \{", path.read_text(encoding="utf-8"))[0]
        for literal in RUST_TOKEN.findall(source):
            text = re.sub(r"\\\n\s*", "", literal).replace('\\"', '"')
            # A flag that stands alone is an argument for some program.
            if FLAG.search(text) and " " in text:
                yield f"{path.relative_to(ROOT).as_posix()}: {text}"


def test_messages_name_only_flags_that_exist(flags_of):
    known = set().union(*flags_of.values())
    for message in messages_in_source():
        ours = re.sub(r"`(cargo|pip|gcloud|aws|az) [^`]*`", "", message)
        assert set(FLAG.findall(ours)) <= known, message


def test_each_message_that_names_a_flag_is_followed():
    pieces = [row.says for row in [*HINTS, *ONLY_IN_PYTHON, *DETOURS]] + [
        piece for some in NOT_FOLLOWED.values() for piece in some
    ]
    messages = list(messages_in_source())
    unfollowed = [message for message in messages if not any(piece in message for piece in pieces)]
    assert not unfollowed, "add a row to tests/python/hints.py for each of these"
    exempt = [piece for some in NOT_FOLLOWED.values() for piece in some]
    assert [piece for piece in exempt if not any(piece in message for message in messages)] == []


def line_with(says, text):
    pattern = ".*".join(map(re.escape, re.split(r"\{\w*\}", says)))
    return next((line for line in text.splitlines() if re.search(pattern, line)), None)


def options_in(words):
    """The values of each option in `words`, in order."""
    options = {}
    for word in words:
        if re.fullmatch(r"--[a-z-]+|-[a-z]", word):
            values = options.setdefault(word, [])
        elif options:
            values.append(word)
    return options


def offered(line):
    """The options that `line` names, each with the first value that it spells for it."""
    options = {}
    for code in re.findall(r"`([^`]*)`", line) or re.findall(r"--[a-z-]+(?: '[^']*')?", line):
        for flag, values in options_in(shlex.split(code)).items():
            options[flag] = options.get(flag) or values[:1]
    return options


def amended(words, options, without):
    """The command `words` with `options` in the place of its own of the same names."""
    own = options_in(words)
    start = words.index(next(iter(own))) if own else len(words)
    kept = {flag: values for flag, values in own.items() if flag not in without} | options
    return words[:start] + [word for flag, values in kept.items() for word in [flag, *values]]


def said(done):
    return (done.stderr + done.stdout).decode(errors="replace")


def run(command, hint, amend=list, status=None):
    """What the last of the commands of `hint` says, with its words passed through `amend`."""
    commands, _, piped = hint.command.partition(" < ")
    *before, last = map(shlex.split, commands.split(" && "))
    for words in before:
        command(*words)
    stdin = pathlib.Path(piped).read_bytes() if piped else None
    return said(command(*amend(last), status=status, stdin=stdin, env={"COLUMNS": "60"}))


@pytest.mark.parametrize("hint", HINTS, ids=lambda hint: hint.says)
def test_a_hint_works_when_it_is_followed(hint, command, fresh):
    text = run(command, hint)
    line = line_with(hint.says, text)
    assert line, text
    for way in hint.ways:
        options = offered(line) if way else {}
        chosen = options_in(way.split())
        assert not way or next(iter(chosen)) in options
        fresh()
        chosen = {flag: values or options[flag] for flag, values in chosen.items()}
        after = run(command, hint, functools.partial(amended, options=chosen, without=hint.without.split()), status=0)
        # inspect goes on saying what is stored.
        assert not line_with(hint.says, after) or hint.says.startswith("to decode")


@pytest.mark.parametrize("detour", DETOURS, ids=lambda detour: detour.says)
def test_a_command_that_a_hint_names_does_what_it_says(detour, command, fresh):
    done = command(*shlex.split(detour.command), status=None)
    line = line_with(detour.says, said(done))
    assert done.returncode and line, said(done)
    command(*shlex.split(re.search(r"`tfarrow ([^`]*)`", line)[1]), *detour.rest.split())
    command(*detour.then.split())


def said_in_python(function, *arguments, **options):
    """The warnings and the error of a call, and whether it succeeded."""
    with warnings.catch_warnings(record=True) as notes:
        warnings.simplefilter("always")
        try:
            function(*arguments, **options)
            error = ""
        except tfarrow.Error as failure:
            error = str(failure)
    return "\n".join([*(str(note.message) for note in notes), error]), not error


def keywords(options):
    def value(flag, values):
        if not values:
            return True
        return int(values[0]) if flag == "-n" else values[0].split(",") if flag == "--columns" else values[0]

    names = {"-o": "output", "-n": "limit"}
    return {names.get(flag, flag[2:].replace("-", "_")): value(flag, values) for flag, values in options.items()}


def arguments_in(text):
    """The keyword arguments that `text` spells, each with its first value."""
    arguments = {}
    for code in re.findall(r"`(?:tfarrow\.\w+\(…, )?(\w+=[^`]*?)\)?`", text):
        arguments = eval(f"dict({code})") | arguments
    return arguments


IN_PYTHON = [hint for hint in HINTS if re.fullmatch(r"convert [^&]* -o [^-][^&<]*", hint.command)]


@pytest.mark.parametrize("hint", IN_PYTHON + ONLY_IN_PYTHON, ids=lambda hint: hint.says)
def test_python_has_the_hint_in_its_own_words(hint, fresh):
    _, path, *words = shlex.split(hint.command)
    options = keywords(options_in(words))
    text, _ = said_in_python(tfarrow.convert, path, **options)
    assert text and not FLAG.search(text), text
    kept = {name: value for name, value in options.items() if name not in keywords(options_in(hint.without.split()))}
    for way in hint.ways:
        fresh()
        chosen = options_in(way.split())
        given = keywords({flag: values for flag, values in chosen.items() if values})
        spelled = {name: arguments_in(text)[name] for name in keywords(chosen).keys() - given}
        after, has_succeeded = said_in_python(tfarrow.convert, path, **(kept | given | spelled))
        assert has_succeeded and after != text, after


@pytest.mark.parametrize("path", ["t.parquet", "shapes.parquet"])
def test_the_copy_that_is_offered_for_random_access_has_it(path, fresh):
    tfarrow.convert("shapes", "shapes.parquet", split="test")
    text, _ = said_in_python(tfarrow.open(path).rows)
    arguments = arguments_in(text)
    assert "`tfarrow.convert(…, " in text
    tfarrow.convert(path, columns="x" if path == "t.parquet" else "label", **arguments)
    assert len(tfarrow.open(arguments["output"]).rows()) == tfarrow.read(path).num_rows


def test_a_shard_goes_to_a_folder_of_its_own_without_overwrite(fresh):
    shard = tfarrow.open("reviews").shard(0, 2)
    text, _ = said_in_python(shard.write, "out/", format="huggingface", overwrite=True)
    assert "without `overwrite=True`" in text
    assert shard.write("out/", format="huggingface") > 0


@pytest.mark.parametrize(
    ("query", "output", "clause"),
    [
        ("SELECT * FROM 'ids.csv'", "'t.parquet'", "OPTIONS"),
        ("SELECT formula FROM 't.parquet'", "'out.csv'", "OPTIONS"),
        ("SELECT third FROM 't.parquet'", "'out.tfrecord'", "OPTIONS"),
        ("SELECT cube FROM 't.parquet'", "'out.tfrecord'", "OPTIONS"),
        ("SELECT holes FROM 't.parquet'", "'out.tfrecord'", "OPTIONS"),
        ("SELECT x, holes FROM 't.parquet'", "'out/' STORED AS TFDS", "SELECT * REPLACE"),
        ("SELECT x, holes FROM 't.parquet'", "'out/' STORED AS TFDS", "SELECT * EXCLUDE"),
        ("SELECT x, holes FROM 't.parquet'", "'out/' STORED AS TFDS", "WHERE"),
        ("SELECT * FROM 'splits.parquet'", "'out/' STORED AS HUGGINGFACE", "SELECT * REPLACE"),
        ("SELECT * FROM 'odd-split.parquet'", "'out/' STORED AS HUGGINGFACE", "SELECT * REPLACE"),
        ("SELECT * FROM 't.parquet'", "'out/' PARTITIONED BY (\"a/b\")", "SELECT * REPLACE"),
        ("SELECT label FROM read_tfrecord('shapes', split => 'test')", "'out/' STORED AS TFDS", "SELECT *,"),
    ],
)
def test_copy_has_the_hint_in_the_words_of_sql(query, output, clause, command, fresh):
    text = said(command("sql", f"COPY ({query}) TO {output}", status=None))
    assert not FLAG.search(text), text
    code = re.search(f"`({re.escape(clause)}[^`]*)`", text)[1]
    if clause == "OPTIONS":
        output = f"{output} {code}"
    elif clause == "WHERE":
        query = f"SELECT * FROM ({query}) {code}"
    else:
        query = f"{code} FROM ({query})"
    fresh()
    assert re.fullmatch(r"note: wrote .*\n", said(command("sql", f"COPY ({query}) TO {output}")))


def test_an_option_for_reading_stays_the_commands_in_a_copy(command, fresh):
    copy = "COPY (FROM 'mixed.csv') TO 'out.parquet' OPTIONS (overwrite true)"
    line = line_with("silences", said(command("sql", copy)))
    assert "silences" not in said(command("sql", copy, "--type", *offered(line)["--type"]))


@pytest.mark.parametrize("arguments", ["t.parquet --type x=int8", "hive --type day=int8", "ids --split a"])
def test_a_command_suggests_no_flag_that_it_lacks(arguments, command, fresh, flags_of):
    path, *options = arguments.split()
    for words in [["schema", path], ["head", path], ["sql", f"FROM '{path}'"]]:
        text = command(*words, *options, status=None).stderr.decode()
        assert "hint: " in text
        for other, code in re.findall(r"`(?:tfarrow (\w+) )?(--[^`]*)`", text):
            assert set(FLAG.findall(code)) <= flags_of[other or words[0]], text


def test_a_search_for_a_mistyped_name_is_not_mentioned(command, fresh):
    for words in [["head", "late", "--columns", "padd"], ["sql", "SELECT padd FROM 'late'"]]:
        text = said(command(*words, status=1))
        assert "did you mean pad?" in text and "started again" not in text
    assert "started again" in said(command("head", "late", "--columns", "ix"))


def test_a_null_that_is_not_written_gets_no_note(fresh):
    table = pa.table({"steps": pa.array([[[1, 2]], [None]], pa.list_(pa.list_(pa.int64(), 2)))})
    assert "pyarrow 26" in said_in_python(tfarrow.write, table, "all.parquet")[0]
    assert said_in_python(tfarrow.write, table, "first.parquet", limit=1) == ("", True)
