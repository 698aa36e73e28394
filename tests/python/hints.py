"""The messages that name an option, a command that provokes each, and the files that those commands read."""

import json
import pathlib
import shutil
from typing import NamedTuple

import pyarrow as pa
import pyarrow.parquet as pq
import tfarrow
from rows import write_examples
from workloads import blobs, entry, field, floats, frame, ints

EXAMPLES = pathlib.Path(__file__).parents[2] / "examples"


class Hint(NamedTuple):
    """
    Attributes:
        says: A piece of the message as the source has it, with any `{placeholder}`.
        command: What provokes the message, after any commands that set the scene. `&&` parts them.
            `< FILE` pipes a file to it.
        ways: Each must work. A way is the names of the options that it takes from the message, with their values
            from there. Where the message leaves a value to the user, or has a placeholder, the way gives it.
        without: The options that the message says to leave out.
    """

    says: str
    command: str
    ways: list[str]
    without: str = ""


TO_TFDS = "--format tfds -o out/"
HINTS = [
    # Reading
    Hint("reads the intact records", "convert damaged -o out.csv", ["--on-corrupt"]),
    Hint(
        "raises the limit",
        "convert reviews --max-record-size 100 -o out.csv",
        ["--max-record-size 1MB", "--on-corrupt"],
    ),
    Hint("`--infer all` takes it from all", "convert - --columns id -o out.csv < late", ["--infer"]),
    Hint("looks for the column in every record", "convert - --columns ix -o out.csv < late", ["--infer"]),
    Hint("`--infer all` looks in every record", "schema late --type ix=int8 --infer sample", ["--infer"]),
    Hint("From a sample of {seen}; --infer all", "schema late", ["--infer all"]),
    Hint("--format csv or jsonl gives all", "sql \"FROM 'reviews'\"", ["--format csv", "--format jsonl"]),
    Hint("`--on-mismatch skip` leaves them out", "convert reviews --type id=int8 -o out.csv", ["--on-mismatch"]),
    Hint("gives the records as they are", "convert wide -o out.parquet", ["--record"]),
    Hint(
        "are of no kind that is known", "convert points -o out.csv", ["--proto point.proto --message Point", "--record"]
    ),
    Hint("which needs no", "convert reviews --proto point.proto --message Point -o out.csv", [""], "--proto --message"),
    Hint("needs its .proto file", "convert points --message Point -o out.csv", ["--proto point.proto"]),
    Hint("has to say which message", "convert points --proto two.proto -o out.csv", ["--message Point"]),
    Hint("adds a folder to look in", "convert points --proto imports.proto -o out.csv", ["--proto-path lib"]),
    Hint("to decode: --type", "inspect tensors", ["--type"]),
    Hint("is read as text, because line", "convert mixed.csv -o out.parquet", ["--type"]),
    Hint("reads the features as they are stored", "convert bad-features -o out.parquet", ["--record"]),
    Hint("choose by its column", "convert moved --split train -o out.parquet", ["--split --where"]),
    Hint("leaves those rows out", "convert lacking -o out.parquet", ["--on-corrupt"]),
    Hint("has its types", "convert t.parquet --type x=int8 -o out.csv", ["--set"], "--type"),
    Hint("or SQL can cast this", "convert hive --type day=int8 -o out.csv", ["--set day=day::tinyint"], "--type"),
    Hint(
        "lists the rows that break them",
        "convert t.parquet --schema tfx.pbtxt --on-mismatch skip -o out.csv",
        ["--where x<2"],
        "--on-mismatch",
    ),
    Hint("`--record event` reads those", "convert with-log -o out.parquet", ["--record"]),
    Hint("takes the events as mere records", "convert log --sample 1 -o out.tfrecord", ["--record"]),
    # Splits
    Hint("chooses one, and `--split all`", "convert shapes -o out.tfrecord", ["--split", "--split all"]),
    Hint("takes the files of that name", "convert named -o out.tfrecord", ["--split", "--split all"]),
    Hint("are not named for splits", "convert points --record raw --split a -o out.csv", ["--where true"], "--split"),
    Hint("makes new splits", "convert reviews --split train=80 -o out/", ["--splits"], "--split"),
    Hint("leave it out with `--exclude`", "convert splits.parquet --splits a=50,b=50 -o out/", ["--exclude split"]),
    Hint("gives them one", f"convert splits.parquet {TO_TFDS}", ["--set"]),
    Hint("gives them one", "convert splits.parquet --format huggingface -o out/", ["--set"]),
    Hint("renames it", "convert odd-split.parquet --format huggingface -o out/", ["--set"]),
    Hint("says another", "convert named/test.tfrecord --format huggingface -o out/", ["--set"]),
    Hint("moves the rows to their new splits", "convert shapes --set \"split = 'a'\" -o out/", ["--partition-by"]),
    # Output
    Hint("`--overwrite` replaces it, and what", "convert reviews -o t.parquet", ["--overwrite"]),
    Hint("`--overwrite` removes it", "convert reviews -o o@2.csv && convert reviews -o o@3.csv", ["--overwrite"]),
    Hint("for a folder, or give", "convert reviews -o out.xyz", ["--format csv"]),
    Hint("so it needs --format", "convert reviews -o -", ["--format csv"]),
    Hint("would run as a formula", "convert t.parquet --columns formula -o out.csv", ["--verbatim-csv"]),
    Hint(
        "makes another column to go by",
        "convert reviews --partition-by tokens -o out/",
        ["--set n=len(tokens)>9 --partition-by n"],
    ),
    Hint("makes it NULL there", "convert t.parquet --partition-by 'a/b' -o out/", ["--set"]),
    Hint("without its class names", "convert shapes --partition-by label -o out/", ["--set --partition-by"]),
    Hint("is for `--format tfds`", "convert ids --container tfrecord -o out/", ["--format"]),
    Hint("are compressed inside", f"convert ids --compression gzip {TO_TFDS}", ["--container --compression"]),
    Hint(
        "without the TFDS folder's metadata",
        "convert shapes --splits a=50,b=50 --format tfrecord -o out/",
        ["--format"],
    ),
    Hint("without making a TFDS folder", "convert shapes --format tfrecord --compression gzip -o out/", ["--record"]),
    Hint("without making a TFDS folder", "convert shapes --format tfrecord --skip-existing -o out/", ["--record"]),
    # Adding to a folder
    Hint(
        "add to this folder with", "convert reviews --skip-existing -o out/ && convert ids -o out/", ["--skip-existing"]
    ),
    Hint(
        "give the options that it was written with",
        "convert ids.csv --format tfrecord -o o/ && convert ids.csv --format tfrecord --index --skip-existing -o o/",
        ["--overwrite"],
    ),
    Hint("needs a file for each input file", "convert reviews --skip-existing -n 5 -o out/", [""], "-n"),
    Hint("writes them all again", "convert pictures --skip-existing -o out/", ["--overwrite"], "--skip-existing"),
    Hint("use it in no other option", "convert reviews --unnest tokens --skip-existing -o out/", ["--exclude"]),
    Hint(
        "Or write all the files again",
        "convert reviews --unnest tokens --skip-existing -o out/",
        ["--overwrite"],
        "--skip-existing",
    ),
    # Records
    Hint("`--type '{key}={spelling}'`", "convert t.parquet --columns third -o out.tfrecord", ["--type"]),
    Hint("stores it as text", "convert t.parquet --columns time -o out.tfrecord", ["--type time=string"]),
    Hint("stores it as a count of its unit", "convert t.parquet --columns time -o out.tfrecord", ["--type"]),
    Hint("stores them if they are even", "convert t.parquet --columns cube -o out.tfrecord", ["--type"]),
    Hint("makes each item a step", "convert t.parquet --columns holes -o out.tfrecord", ["--feature-lists"]),
    Hint("names some", "sql 'SELECT [1] AS x' --record sequence -o out.tfrecord", ["--feature-lists x"]),
    Hint("picks one", "convert t.parquet --record raw -o out.tfrecord", ["--columns formula"]),
    Hint(
        "can be copied, and not made from rows", "sql \"SELECT 'a' AS x\" --record event -o out.tfrecord", ["--record"]
    ),
    Hint("`--exclude` leaves it out", "convert union.arrow -o out.tfrecord", ["--exclude u"]),
    # TFDS
    Hint("gives it a value", f"convert t.parquet --columns x,holes {TO_TFDS}", ["--set"]),
    Hint(
        "leaves out such rows, and `--exclude {}`",
        f"convert t.parquet --columns x,holes {TO_TFDS}",
        ["--where", "--exclude"],
    ),
    Hint("take missing values in all of them", f"convert reviews {TO_TFDS}", ["--format tfrecord"]),
    Hint("which TFDS cannot hold; `--type`", f"convert t.parquet --columns time {TO_TFDS}", ["--type time=string"]),
    Hint("which is none of its classes", f"convert stray-label.parquet {TO_TFDS}", ["--type"]),
    Hint("spaces around it", f"convert odd-class.parquet {TO_TFDS}", ["--type"]),
    Hint("stores the files as bytes", f"convert bad-image.parquet {TO_TFDS}", ["--type", "--where x=0"]),
    Hint("only in its first rows", f"convert late-name.parquet {TO_TFDS}", ["--exclude label_name"]),
    Hint("would round", f"convert late-third.parquet {TO_TFDS}", ["--type"]),
    # Reports
    Hint("tf.io parses only one type", "schema two-kinds --tensorflow", ["--schema id.json"]),
    Hint("which --json and --html have", "inspect long-lists.parquet", ["--json"]),
    Hint("`--images` does that", "check shapes", ["--images"]),
    Hint("`--images` has nothing to decode", "check ids --images", [""], "--images"),
    Hint("goes by fewer columns", "compare ids.csv more.csv", ["--exclude more", "--key id"]),
    Hint("while `--no-cache` turns it off", "cache reviews --no-cache", [""], "--no-cache"),
    Hint("`--provenance` adds no columns here", "head t.parquet --provenance", [""], "--provenance"),
    Hint("`--record` does not apply", "convert t.parquet --record example -o out.arrow", [""], "--record"),
]
# The command's parser refuses these itself, and names the option that is missing.
ONLY_IN_PYTHON = [
    Hint("`--schema` names none", "convert ids --environment SERVING -o out.csv", ["--schema tfx.pbtxt"]),
    Hint("and there are no splits", "convert ids --by id -o out/", ["--splits a=50,b=50"]),
]


class Detour(NamedTuple):
    """A message that names another command, what that needs besides, and what works after it."""

    says: str
    command: str
    rest: str
    then: str


DETOURS = [
    Detour("writes it anew", "head indexed/a --rows 1", "indexed/a", "head indexed/a --rows 1"),
    Detour(
        "an uncompressed copy and its index",
        "index packed.gz",
        "packed.gz -o out.tfrecord",
        "head out.tfrecord --rows 1",
    ),
    Detour("which then have a spec", "schema ids.csv --tensorflow", "ids.csv -o out/", "schema out --tensorflow"),
    Detour("as a table to check", "check reviews --unnest tokens", "tokens reviews -o out/", "check out"),
    Detour("is not a schema as", "head reviews --schema list.json", "reviews", "head reviews"),
]

# Pieces of the messages that no row follows, by the reason.
NOT_FOLLOWED = {
    "It needs a cluster, or a build without one.": ["crates/cluster/", "crates/cli/src/cli/cluster.rs"],
    "It needs a store that checks credentials, or an Ignite server.": [
        "crates/dataset/src/store/remote/",
        "crates/ignite/",
        "From a sample of {rows}",
    ],
    "It needs a run that died while it put its files in place.": [
        "with `--overwrite`; deleting the marker",
        "repeat that run with",
    ],
    "It needs a CSV file of over 1 GiB, or one that is a named pipe.": [
        "reads it as text",
        "`--exclude` leaves the column out",
    ],
    "It is on a page, and only the user knows the value.": ["Raw pixels need a --type"],
    "What is enough depends on the query and the machine.": ["raise `--memory-limit`"],
    "A test of its own follows it, from Python.": ["copy that has random access", "give each shard a new folder"],
    "The tests of broken media and of the gallery follow it.": [
        "copies the rows whose images decode",
        "the copies lack TFDS's metadata",
        "check/mod.rs:  --where '{}'",
        "--where '{tested} IS NOT NULL'",
    ],
    "Only a caller of the Rust crates can meet it.": ["`--proto` and `--message`", "a message needs `--type`"],
    "It states a fact, and its hint has a row.": [
        "`--skip-existing` has written this",
        "`--skip-existing` converts each input by itself",
        "and many pictures or sounds share one",
        "`--splits`, change it there",
    ],
}


def with_meaning(schema_of: pa.Table, **columns: object) -> pa.Table:
    """These columns, with the fields of those that `schema_of` has under the same names."""
    table = pa.table(columns)
    fields = [schema_of.field(name) if name in schema_of.column_names else table.field(name) for name in columns]
    return table.cast(pa.schema(fields))


def make_inputs(folder: pathlib.Path) -> None:
    def put(name: str, content: str | bytes) -> None:
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_bytes(content.encode() if isinstance(content, str) else content)

    def put_table(name: str, table: pa.Table) -> None:
        pq.write_table(table, folder / name)

    for name in ("reviews", "shapes", "episodes"):
        shutil.copytree(EXAMPLES / name, folder / name)
    shutil.copytree(EXAMPLES / "shapes", folder / "bad-features")
    put("bad-features/features.json", "{")

    one = [entry("id", ints([1]))]
    write_examples(folder / "ids", [one] * 3)
    ids = (folder / "ids").read_bytes()
    put("damaged", ids[:-1] + bytes([ids[-1] ^ 1]))
    for name in ("hive/day=1/a", "named/train.tfrecord", "named/test.tfrecord", "named/a.tfrecord", "with-log/a"):
        put(name, ids)
    put("indexed/a", ids)
    put("indexed/a.idx", "0 1\n1 5\n")
    tfarrow.convert(folder / "ids", folder / "packed.gz", format="tfrecord")
    padded = [*one, entry("pad", blobs(bytes(1 << 20)))]
    write_examples(folder / "late", [padded] * 17 + [[entry("id", ints([1, 2])), entry("ix", ints([1]))]])
    write_examples(folder / "wide", [[entry(f"f{n}", ints([1])) for n in range(100_001)]])
    write_examples(folder / "two-kinds", [[*one, entry("x", ints([1]))], [*one, entry("x", floats([0.5]))]])
    tfarrow.write({"t": [[1.5, 2.5]] * 3}, folder / "tensors", format="tfrecord", type={"t": "tensor(float32[2])"})
    put("id.json", json.dumps(tfarrow.schema(folder / "ids")))
    put("list.json", '{"version": "one"}')
    put("tfx.pbtxt", 'default_environment: "SERVING" feature { name: "x" type: INT int_domain { min: 0 max: 1 } }')

    point = "message Point { int32 x = 7; }"
    put("points", frame(bytes([7 << 3, 5])) * 3)
    put("point.proto", f'syntax = "proto3"; {point}')
    put("two.proto", f'syntax = "proto3"; {point} message Line {{}}')
    put("imports.proto", f'syntax = "proto3"; import "empty.proto"; {point}')
    put("lib/empty.proto", 'syntax = "proto3";')
    event = frame(b"\x09" + bytes(8) + field(3, b"brain.Event:2"))
    put("log/events.out.tfevents.1.host", event)
    put("with-log/events.out.tfevents.1.host", event)

    put("mixed.csv", "x\n1\n2\nthree\n")
    put("ids.csv", "id\n1\n")
    put("more.csv", "id,more\n1,2\n")

    shapes = tfarrow.read(folder / "shapes", limit=1)
    png = shapes["image"][0].as_py()
    for name in ("pictures/a.png", "lacking/a.png", "moved/train/a.png", "moved/train/b.png", "moved/test/c.png"):
        put(name, png)
    put("lacking/metadata.csv", "file_name,x\na.png,1\nb.png,2\n")
    put("moved/metadata.csv", "file_name,split\ntrain/a.png,train\ntrain/b.png,test\ntest/c.png,test\n")

    columns = {
        "x": [1, 2],
        "formula": ["=1", "a"],
        "a/b": ["", "a"],
        "third": [1 / 3, 1.0],
        "time": pa.array([1, 2], pa.time64("us")),
        "cube": [[[[1]]], [[[2]]]],
        "holes": [[1], [None]],
    }
    put_table("t.parquet", pa.table(columns))
    put_table("long-lists.parquet", pa.table({"v": pa.array([range(60)] * 2, pa.list_(pa.float32(), 60))}))
    put_table("splits.parquet", pa.table({"x": [1, 2], "split": ["test", None]}))
    put_table("odd-split.parquet", pa.table({"x": [1], "split": ["held out"]}))
    put_table("stray-label.parquet", with_meaning(shapes, label=[0, 9]))
    put_table(
        "bad-image.parquet", with_meaning(tfarrow.read(folder / "pictures"), x=[0, 1], image=[png, b"no picture"])
    )
    many = 20_000
    put_table("late-name.parquet", with_meaning(shapes, label=[0] * many, label_name=["circle"] * (many - 1) + ["?"]))
    # TFDS itself keeps a float64 in a list of floats, which loses nothing of 0.5.
    tfarrow.write({"x": pa.array([0.5], pa.float32())}, f"{folder}/half/", format="tfds")
    for features in folder.glob("half/**/features.json"):
        features.write_text(features.read_text().replace("float32", "float64"))
    put_table("late-third.parquet", with_meaning(tfarrow.read(folder / "half"), x=[0.5] * many + [1 / 3]))
    tfarrow.sql("SELECT class_label(0, [' a']) AS label", output=folder / "odd-class.parquet")
    union = pa.UnionArray.from_sparse(pa.array([0], pa.int8()), [pa.array([1])])
    with pa.ipc.new_file(folder / "union.arrow", pa.schema({"x": pa.int64(), "u": union.type})) as writer:
        writer.write(pa.table({"x": [1], "u": union}))
