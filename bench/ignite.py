#!/usr/bin/env python3
"""Time the parser of Ignite's binary objects beside pyignite's, on the same pages of a scan.

    cargo build --release -p tfarrow-ignite --example pages_to_arrow
    ignite.py TARGET/release/examples/pages_to_arrow DIR

pyignite serializes the entries, and the pages go to DIR/ignite. Both sides use one core and no socket, and the figures
are CPU time. Ours is a whole process that reads the pages, infers the schema from all of them, decodes them and writes
an Arrow file. pyignite is timed only for what its cursor does with a page in memory. Both must give the same values.
"""

import argparse
import random
import resource
import struct
import subprocess
import sys
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

import pyarrow as pa
from pyignite import GenericObjectMeta
from pyignite import datatypes as types
from pyignite.client import Client
from pyignite.datatypes.complex import Map
from pyignite.stream import READ_BACKWARD, BinaryStream
from pyignite.utils import entity_id

TARGET = 20.0
ENTRIES, PAGE_SIZE, RUNS = 10_000, 1000, 3


class Registry:
    """Stands in for pyignite's client, of which its streams want only the types."""

    unwrap_binary = Client.unwrap_binary

    def __init__(self, compact_footer: bool = True) -> None:
        self.compact_footer = compact_footer
        self.classes: dict[tuple[int, int], Any] = {}

    def register_binary_type(self, known: Any) -> None:
        self.classes[known.type_id, known.schema_id] = known

    def query_binary_type(self, type_id: int, schema_id: int) -> Any:
        return self.classes[type_id, schema_id]

    def serialize(self, data_type: Any, value: Any) -> bytes:
        with BinaryStream(self) as stream:
            data_type.from_python(stream, value)
            return bytes(stream.getvalue())

    def page(self, entries: list[tuple[int, Any]], has_more: bool) -> bytes:
        """With the objects wrapped, as a server sends them."""
        parts = [struct.pack("<i", len(entries))]
        for key, value in entries:
            body = self.serialize(types.BinaryObject, value)
            parts += [struct.pack("<bqbi", 4, key, 27, len(body)), body, bytes(4)]
        return b"".join([*parts, bytes([has_more])])

    def descriptions(self) -> list[bytes]:
        """Of the types that have been serialized, each with all its schemas."""
        return [self.describe(type_id) for type_id in sorted({type_id for type_id, _ in self.classes})]

    def describe(self, type_id: int) -> bytes:
        versions = [known for known in self.classes.values() if known.type_id == type_id]
        fields = {name: data_type for known in versions for name, data_type in known.schema.items()}
        out = struct.pack("<i", type_id) + self.serialize(types.String, versions[0].type_name)
        out += struct.pack("<bi", 101, len(fields))
        for name, data_type in fields.items():
            out += self.serialize(types.String, name) + struct.pack("<ii", data_type.type_code[0], entity_id(name))
        out += struct.pack("<?i", False, len(versions))
        for known in versions:
            ids = list(map(entity_id, known.schema))
            out += struct.pack(f"<Ii{len(ids)}i", known.schema_id % 2**32, len(ids), *ids)
        return out


def define(name: str, schema: dict[str, Any]) -> Any:
    return GenericObjectMeta(name, (), {}, schema=schema)


Image = define("Image", {"label": types.IntObject, "pixels": types.ByteArrayObject})
Embedding = define("Embedding", {"word": types.String, "vector": types.FloatArrayObject})
KINDS = {"count": types.LongObject, "ratio": types.DoubleObject, "name": types.String}
Tabular = define("Tabular", {f"{kind}_{n}": data_type for kind, data_type in KINDS.items() for n in range(10)})
Point = define("Point", {"x": types.DoubleObject, "y": types.DoubleObject})
Trip = define("Trip", {"start": types.BinaryObject, "end": types.BinaryObject, "tags": types.StringArrayObject})


def word(rng: random.Random) -> str:
    return "".join(rng.choices("abcdefghijklmnopqrstuvwxyzé", k=rng.randrange(3, 12)))


def tabular(rng: random.Random) -> Any:
    draw = {"count": lambda: rng.randrange(2**40), "ratio": rng.random, "name": lambda: word(rng)}
    return Tabular(**{f"{kind}_{n}": draw[kind]() if rng.random() < 0.9 else None for kind in KINDS for n in range(10)})


def trip(rng: random.Random) -> Any:
    start, end = (Point(x=rng.random(), y=rng.random()) for _ in range(2))
    return Trip(start=start, end=end, tags=[word(rng) for _ in range(rng.randrange(5))])


WORKLOADS: dict[str, Callable[[random.Random], Any]] = {
    "images": lambda rng: Image(label=rng.randrange(10), pixels=rng.randbytes(784)),
    "embeddings": lambda rng: Embedding(word=word(rng), vector=[rng.random() for _ in range(128)]),
    "tabular": tabular,
    "nested": trip,
}


def by_pyignite(registry: Registry, pages: list[bytes]) -> list[tuple[Any, Any]]:
    entries = []
    for page in pages:
        with BinaryStream(registry, page) as stream:
            parsed = Map.to_python(stream.read_ctype(Map.parse(stream), direction=READ_BACKWARD), client=registry)
        entries += [(registry.unwrap_binary(key), registry.unwrap_binary(value)) for key, value in parsed.items()]
    return entries


def plain(value: Any) -> Any:
    """What pyignite has parsed, as pyarrow would give it."""
    if isinstance(type(value), GenericObjectMeta):
        return {name: plain(getattr(value, name)) for name in value.schema}
    return memoryview(value).cast("b").tolist() if isinstance(value, bytes | bytearray) else value


def cpu_seconds(command: list[Path]) -> float:
    before = resource.getrusage(resource.RUSAGE_CHILDREN)
    subprocess.run(command, check=True)
    after = resource.getrusage(resource.RUSAGE_CHILDREN)
    return after.ru_utime + after.ru_stime - before.ru_utime - before.ru_stime


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("binary", type=Path)
    parser.add_argument("dir", type=Path)
    args = parser.parse_args()
    (args.dir / "ignite").mkdir(parents=True, exist_ok=True)

    missed = False
    for name, draw in WORKLOADS.items():
        rng, registry = random.Random(0), Registry()
        pages = [
            registry.page([(key, draw(rng)) for key in range(first, first + PAGE_SIZE)], first + PAGE_SIZE < ENTRIES)
            for first in range(0, ENTRIES, PAGE_SIZE)
        ]
        files = [args.dir / "ignite" / f"{name}.{part}" for part in ["types", "pages", "arrow"]]
        for file, messages in zip(files[:2], [registry.descriptions(), pages], strict=True):
            file.write_bytes(b"".join(struct.pack("<i", len(message)) + message for message in messages))

        ours, theirs = float("inf"), float("inf")
        for _ in range(RUNS):
            ours = min(ours, cpu_seconds([args.binary, *files]))
            start = time.process_time()
            entries = by_pyignite(registry, pages)
            theirs = min(theirs, time.process_time() - start)
        rows = pa.ipc.open_file(files[2]).read_all().to_pylist()
        if len(rows) != ENTRIES or rows != [{"key": key, "val": plain(value)} for key, value in entries]:
            sys.exit(f"pyignite finds other values in {name}")
        size = sum(map(len, pages)) / 2**20
        print(
            f"ignite     {name:10} {size:5.1f} MiB {ours:7.3f} s   pyignite {theirs:7.3f} s {theirs / ours:6.1f}x"
            f" (target {TARGET})",
            flush=True,
        )
        missed |= theirs / ours < TARGET
    return int(missed)


if __name__ == "__main__":
    sys.exit(main())
