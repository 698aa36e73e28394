"""Arguments as users give them, and as the native module takes them."""

import operator
import os
from collections.abc import Iterable, Mapping
from typing import Any, Literal, TypeAlias, TypedDict

from ._errors import UsageError

Path: TypeAlias = str | os.PathLike[str]
Inputs: TypeAlias = Path | Iterable[Path]
Format: TypeAlias = Literal["parquet", "arrow", "csv", "jsonl", "tfrecord"]
Words: TypeAlias = list[tuple[str, str]]
Choice: TypeAlias = tuple[list[str] | None, str | None, int | None]


class ReadOptions(TypedDict, total=False):
    """The command line's reading options. A size is a number of bytes, or text such as "4GiB"."""

    record: Literal["auto", "example", "sequence", "ranking", "event", "raw"] | None
    lists: bool
    infer: Literal["sample", "all"] | None
    type: Mapping[str, str] | Iterable[str] | None
    schema: Path | None
    proto: Inputs | None
    proto_path: Inputs | None
    message: str | None
    on_corrupt: Literal["fail", "skip"] | None
    provenance: bool
    max_record_size: int | str | None
    no_split: bool
    anonymous: bool
    threads: int | None
    memory_limit: int | str | None
    cluster: str | None


class WriteOptions(TypedDict, total=False):
    """The command line's writing options."""

    format: Format | None
    compression: str | None
    overwrite: bool
    verbatim_csv: bool
    feature_lists: str | Iterable[str] | None
    write_schema: Path | None
    index: bool
    extract: str | None


class AllOptions(ReadOptions, WriteOptions, total=False):
    pass


def target(output: Path, options: Mapping[str, Any]) -> tuple[dict[str, object], dict[str, Any]]:
    """The output with its writing options, and the options that are left."""
    writing = {name: value for name, value in options.items() if name in WriteOptions.__annotations__}
    lists = writing.get("feature_lists") or []
    writing |= {"path": os.fsdecode(output), "feature_lists": [lists] if isinstance(lists, str) else list(lists)}
    return writing, {name: value for name, value in options.items() if name not in WriteOptions.__annotations__}


def words(options: Mapping[str, Any]) -> Words:
    known = ReadOptions.__annotations__
    for name in options.keys() - known:
        raise TypeError(f"unexpected keyword argument {name!r}; the reading options are {', '.join(known)}")
    return [(name, word) for name, value in options.items() if value is not None for word in _spell(name, value)]


def local_words(options: Mapping[str, Any]) -> Words:
    """For an operation that no cluster does."""
    if options.get("cluster") is not None:
        raise UsageError("only read, open, sql and convert run on a cluster")
    return words(options)


def _spell(name: str, value: Any) -> list[str]:
    if name == "type" and isinstance(value, Mapping):
        return [f"{feature}={spelling}" for feature, spelling in value.items()]
    if name == "schema":
        return [os.fsdecode(value)]
    return paths(value) if name in ("type", "proto", "proto_path") else [str(value)]


def paths(inputs: Inputs) -> list[str]:
    return [os.fsdecode(inputs)] if isinstance(inputs, str | bytes | os.PathLike) else list(map(os.fsdecode, inputs))


def path_or_none(path: Path | None) -> str | None:
    return None if path is None else os.fsdecode(path)


def count(name: str, value: int, bits: int = 63) -> int:
    if not 0 <= operator.index(value) < 2**bits:
        raise UsageError(f"{name} is from 0 to {2**bits - 1}, not {value}")
    return operator.index(value)


def choice(columns: str | Iterable[str] | None, where: str | None, limit: int | None) -> Choice:
    names = None if columns is None else [columns] if isinstance(columns, str) else list(columns)
    return names, where, None if limit is None else count("limit", limit)
