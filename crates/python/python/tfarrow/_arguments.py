"""Arguments as users give them, and as the native module takes them."""

import operator
import os
import sys
from collections.abc import Callable, Iterable, Mapping
from typing import Any, Literal, TypeAlias, TypedDict

from ._errors import UsageError

Path: TypeAlias = str | os.PathLike[str]
Inputs: TypeAlias = Path | Iterable[Path]
Format: TypeAlias = Literal["parquet", "arrow", "csv", "jsonl", "tfrecord", "array_record", "huggingface", "tfds"]
Words: TypeAlias = list[tuple[str, str]]
Steps: TypeAlias = dict[str, object]
Target: TypeAlias = tuple[str, Words, bool]


class ReadOptions(TypedDict, total=False):
    """The command line's reading options. A size is a number of bytes, or text such as "4GiB"."""

    record: Literal["auto", "example", "sequence", "ranking", "event", "raw"] | None
    lists: bool
    infer: Literal["sample", "all"] | None
    type: Mapping[str, str] | Iterable[str] | None
    schema: Path | None
    environment: str | None
    proto: Inputs | None
    proto_path: Inputs | None
    message: str | None
    split: str | Iterable[str] | None
    on_corrupt: Literal["fail", "skip"] | None
    on_mismatch: Literal["fail", "skip"] | None
    unnest: str | Iterable[str] | None
    provenance: bool
    max_record_size: int | str | None
    no_split: bool
    no_cache: bool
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
    group_size: int | None
    container: Literal["tfrecord", "array_record"] | None
    splits: str | Mapping[str, float] | None
    by: str | Iterable[str] | None
    partition_by: str | Iterable[str] | None
    skip_existing: bool
    seed: int


class RowOptions(TypedDict, total=False):
    """The options that choose rows and columns, but for the shuffle."""

    columns: str | Iterable[str] | None
    exclude: str | Iterable[str] | None
    set: str | Iterable[str] | Mapping[str, str] | None
    where: str | None
    rows: str | Iterable[int] | None
    sample: int | str | None
    limit: int | None


class LoaderOptions(ReadOptions, RowOptions, total=False):
    pass


class OpenOptions(LoaderOptions, total=False):
    shuffle: bool
    seed: int


class AllOptions(ReadOptions, WriteOptions, total=False):
    pass


class ConvertOptions(OpenOptions, WriteOptions, total=False):
    pass


def target(output: Path, options: Mapping[str, Any], is_for_table: bool = False) -> tuple[Target, dict[str, Any]]:
    """The output with its writing options, and the options that are left.

    A table is read already, so `record` and `type` are for its output alone. That is records unless its name says
    otherwise.
    """
    names = WriteOptions.__annotations__.keys() | ({"record", "type"} if is_for_table else set())
    writing = _words({name: value for name, value in options.items() if name in names})
    return (os.fsdecode(output), writing, is_for_table), {name: options[name] for name in options.keys() - names}


def words(options: Mapping[str, Any]) -> Words:
    known = ReadOptions.__annotations__
    for name in options.keys() - known:
        raise TypeError(f"unexpected keyword argument {name!r}; the reading options are {', '.join(known)}")
    return _words(options)


def _words(options: Mapping[str, Any]) -> Words:
    return [(name, word) for name, value in options.items() if value is not None for word in _spell(name, value)]


def local_words(options: Mapping[str, Any]) -> Words:
    """For an operation that no cluster does."""
    if options.get("cluster") is not None:
        raise UsageError("only read, open, sql and convert run on a cluster")
    return words(options)


def _spell(name: str, value: Any) -> list[str]:
    if name in ("type", "splits") and isinstance(value, Mapping):
        pairs = [f"{key}={item}" for key, item in value.items()]
        return pairs if name == "type" else [",".join(pairs)]
    if name == "split":
        return [",".join(_texts(value))]
    if name in ("schema", "write_schema"):
        return [os.fsdecode(value)]
    if name in ("overwrite", "verbatim_csv", "index", "skip_existing"):
        return [str(bool(value))]
    is_list = name in ("type", "proto", "proto_path", "unnest", "feature_lists", "by", "partition_by")
    return _texts(value) if is_list else [str(value)]


def _texts(given: Inputs) -> list[str]:
    return [os.fsdecode(given)] if isinstance(given, str | bytes | os.PathLike) else list(map(os.fsdecode, given))


def paths(inputs: Any) -> list[str]:
    # Iterating over a table would give its column names, or its batches.
    if is_table(inputs):
        raise UsageError(
            f"this takes the paths of files, not the rows of a {type(inputs).__name__}",
            '`tfarrow.write(table, output)` makes files of them, and `tfarrow.sql("FROM t", {"t": table}).to_arrow()` '
            "reads them",
        )
    return _texts(inputs)


def is_table(given: object) -> bool:
    """Whether it is rows, and not paths. A series or an array, which has a `dtype`, is a list of paths."""
    if hasattr(type(given), "dtype"):
        return bool(getattr(getattr(given, "dtype", None), "names", None))
    pandas = sys.modules.get("pandas")
    is_frame = pandas is not None and isinstance(given, pandas.DataFrame)
    return is_frame or _is_arrow(given) or isinstance(given, Mapping) or is_of_hugging_face(given)


def as_stream(table: Any, spill_folder: str | None = None) -> object:
    """Something that has `__arrow_c_stream__`."""
    import pyarrow as pa

    pandas = sys.modules.get("pandas")
    if pandas and isinstance(table, pandas.DataFrame):
        from ._pandas import to_table

        return to_table(table)
    if is_of_hugging_face(table):
        from . import _hugging_face

        return _hugging_face.as_stream(table, spill_folder)
    if _is_arrow(table):
        return table if hasattr(table, "__arrow_c_stream__") else pa.table(table)
    from ._streams import of_columns, of_rows

    if isinstance(table, Mapping):
        return of_columns(table)
    if names := getattr(getattr(table, "dtype", None), "names", None):
        return of_columns({name: table[name] for name in names})
    if isinstance(table, str | bytes) or not (isinstance(table, Iterable) or hasattr(table, "__getitem__")):
        raise TypeError(f"a table is a frame, an Arrow stream, or one or many dictionaries, not {type(table).__name__}")
    return of_rows(table, spill_folder)


def is_read_first(table: object) -> bool:
    """Whether `as_stream` may use up `table` before any of it is written."""
    return is_of_hugging_face(table) or not (_is_arrow(table) or isinstance(table, Mapping))


def _is_arrow(table: object) -> bool:
    return hasattr(table, "__arrow_c_stream__") or hasattr(table, "__arrow_c_array__")


def is_of_hugging_face(table: object) -> bool:
    """Whether it is a data set, or a dictionary of those."""
    # Another package may have the name `datasets`.
    modules = {"datasets.arrow_dataset": "Dataset", "datasets.iterable_dataset": "IterableDataset"}
    classes = tuple(getattr(sys.modules[module], name) for module, name in modules.items() if module in sys.modules)
    parts = list(table.values()) if isinstance(table, Mapping) else [table]
    return bool(parts) and all(isinstance(part, classes) for part in parts)


def path_or_none(path: Path | None) -> str | None:
    return None if path is None else os.fsdecode(path)


def count(name: str, value: int, bits: int = 63) -> int:
    if not 0 <= operator.index(value) < 2**bits:
        raise UsageError(f"{name} is from 0 to {2**bits - 1}, not {value}")
    return operator.index(value)


def names_of(columns: str | Iterable[str]) -> list[str]:
    return [columns] if isinstance(columns, str) else list(columns)


def numbers(given: Iterable[int]) -> list[int]:
    """Numbers of rows, from any sequence or array."""
    as_list = getattr(given, "to_pylist", None) or getattr(given, "tolist", None)
    listed: list[int] = as_list() if as_list else list(given)
    if listed and isinstance(listed[0], bool):
        raise TypeError("rows are taken by their numbers, not by a mask")
    return listed


def _assignments(given: str | Iterable[str] | Mapping[str, str]) -> list[str]:
    if not isinstance(given, Mapping):
        return names_of(given)
    expressions = {name: "NULL" if expression is None else expression for name, expression in given.items()}
    return ['"' + name.replace('"', '""') + f'" = {expression}' for name, expression in expressions.items()]


def steps_of(options: Mapping[str, Any]) -> tuple[Steps, dict[str, Any]]:
    """The options that choose rows and columns, and the options that are left."""
    spellings: dict[str, Callable[[Any], object]] = {
        "unnest": lambda lists: [name for names in names_of(lists) for name in names.split(",")],
        "where": lambda condition: condition,
        "rows": lambda rows: rows if isinstance(rows, str) else [count("a row", row) for row in numbers(rows)],
        "sample": str,
        "shuffle": bool,
        "seed": lambda seed: count("seed", seed, bits=64),
        "limit": lambda limit: count("limit", limit),
        "set": _assignments,
        "columns": names_of,
        "exclude": names_of,
    }
    steps = {name: spell(options[name]) for name, spell in spellings.items() if options.get(name) is not None}
    return steps, {name: value for name, value in options.items() if name not in spellings}
