"""The commands, as functions. Each takes the command line's options under the same names."""

from __future__ import annotations

import json
import os
import pathlib
import sys
from collections.abc import Iterable, Mapping
from typing import TYPE_CHECKING, overload

from . import _native
from ._arguments import (
    AllOptions,
    Inputs,
    Path,
    ReadOptions,
    WriteOptions,
    choice,
    local_words,
    path_or_none,
    paths,
    target,
    words,
)
from ._errors import UsageError
from ._lazy import Dataset, Lazy, Result
from ._reports import CheckReport, Inspection

if TYPE_CHECKING:
    import pyarrow as pa
    from typing_extensions import Unpack


def read(
    inputs: Inputs,
    *,
    columns: str | Iterable[str] | None = None,
    where: str | None = None,
    limit: int | None = None,
    **options: Unpack[ReadOptions],
) -> pa.Table:
    """Read files into a `pyarrow.Table`, in file and record order.

    Args:
        inputs: A file, folder, glob, `name@N` or URL, or several.
        columns: Only these columns, in this order. The others are not decoded.
        where: A SQL condition that rows must meet.
        limit: The most rows.
        options: `record`, `lists`, `infer`, `type`, `schema`, `proto`, `proto_path`, `message`,
            `on_corrupt`, `provenance`, `max_record_size`, `no_split`, `anonymous`, `threads`,
            `memory_limit` and `cluster`, as on the command line. `type` is a dictionary, such as
            `{"id": "uint32"}`.
    """
    return _native.Source.files(paths(inputs), choice(columns, where, limit), words(options), False).collect(None)


def open(
    inputs: Inputs,
    *,
    columns: str | Iterable[str] | None = None,
    where: str | None = None,
    limit: int | None = None,
    **options: Unpack[ReadOptions],
) -> Dataset:
    """Open files as a lazy data set. The arguments are those of `read`.

    A stream cannot start again with a wider schema, so the schema comes from all records of an
    input of up to 1 GiB. `infer="sample"` saves that pass, and `infer="all"` makes it at any size.
    """
    return Dataset(paths(inputs), choice(columns, where, limit), words(options))


@overload
def sql(
    query: str | None = None,
    tables: Mapping[str, object] | None = None,
    *,
    file: Path | None = None,
    **options: Unpack[ReadOptions],
) -> Result: ...
@overload
def sql(
    query: str | None = None,
    tables: Mapping[str, object] | None = None,
    *,
    file: Path | None = None,
    output: Path,
    **options: Unpack[AllOptions],
) -> int: ...
def sql(
    query: str | None = None,
    tables: Mapping[str, object] | None = None,
    *,
    file: Path | None = None,
    output: Path | None = None,
    **options: Unpack[AllOptions],
) -> Result | int:
    """Give the lazy result of the last query among some SQL statements.

    Statements that write, such as `COPY`, run at once and only once.

    Args:
        query: The statements. Files can be named in `FROM`, in single quotes.
        tables: Tables by name: data sets, results, paths, pandas or Polars frames, or anything else
            that has `__arrow_c_stream__`.
        file: A UTF-8 file of statements, in place of `query`.
        output: Write the result here, as `convert` would, and return its number of rows.
        options: The reading options of `read`, for files that are named by path.
    """
    if file is not None and query is None:
        query = pathlib.Path(file).read_text(encoding="utf-8-sig")
    elif file is not None or query is None:
        raise UsageError("give either a query or a file")
    if output is None and (misplaced := sorted(options.keys() & WriteOptions.__annotations__)):
        raise UsageError(f"{misplaced[0]} needs an output")
    writing, reading = target(output or "", options)
    result = Result(query, {name: _table(table) for name, table in (tables or {}).items()}, words(reading))
    if output is not None:
        return result._source.export(writing, [])
    if result._source.writes():
        return Result("SELECT * FROM result", {"result": result.to_arrow()}, words({"threads": 1}))
    result._source.validate()
    return result


def _table(table: object) -> object:
    import pyarrow as pa

    if isinstance(table, Lazy):
        return table
    return paths(table) if isinstance(table, str | os.PathLike | list | tuple) else pa.table(_arrow(table))


def _arrow(table: object) -> object:
    import pyarrow as pa

    pandas = sys.modules.get("pandas")
    if pandas and isinstance(table, pandas.DataFrame):
        # What is left of the row numbers after a filter is no column of the data. A named index is.
        named = any(name is not None for name in table.index.names)
        return pa.Table.from_pandas(table, preserve_index=named).replace_schema_metadata()
    return table if hasattr(table, "__arrow_c_stream__") else pa.table(table)


def convert(
    inputs: Inputs,
    output: Path,
    *,
    columns: str | Iterable[str] | None = None,
    where: str | None = None,
    limit: int | None = None,
    **options: Unpack[AllOptions],
) -> int:
    """Write files as Parquet, Arrow, CSV, JSON Lines or TFRecord, in order, and return the number of rows.

    The output appears whole or not at all. The arguments not listed here are those of `read`.

    Args:
        output: A file, `"folder/"` for a file for each input file, or `name@N` for N shards.
        options: The reading options, and these.
            format: By default it follows the extension, and is Parquet for a folder.
            compression: `zstd`, `zstd:LEVEL`, `lz4`, `snappy`, `gzip`, `zlib`, `brotli` or `none`.
            overwrite: Replace existing output.
            verbatim_csv: Put no `'` before CSV text that a spreadsheet would run as a formula.
            feature_lists: In TFRecord, the list columns that are feature lists.
            write_schema: Save the schema that reads TFRecord output back as the original types.
            index: Also write `NAME.idx` for each TFRecord file.
            extract: Write each value of this binary column as a file in the output folder.
    """
    writing, reading = target(output, options)
    return _native.convert(paths(inputs), choice(columns, where, limit), writing, words(reading))


def write(table: object, output: Path, **options: Unpack[AllOptions]) -> int:
    """Write a table as records, in order, and return their number.

    Args:
        table: A pandas or Polars frame, a data set, a result, or anything with `__arrow_c_stream__`.
        output: A file, `"folder/"`, or `name@N` for N shards. It is TFRecord unless `format` or
            the extension names another format.
        options: The writing options of `convert`, `threads`, `type` to choose how a column is
            stored, as in `{"score": "raw(float64)"}`, and `record` to choose the kind of record:
            `"raw"` writes each value of one binary column as a whole record.
    """
    writing, rest = target(output, options)
    for name in rest.keys() - {"record", "type", "threads", "anonymous"}:
        raise TypeError(f"unexpected keyword argument {name!r}")
    if not (writing.get("format") or writing.get("extract") or _native.names_a_format(os.fsdecode(output))):
        writing["format"] = "tfrecord"
    if isinstance(table, Lazy):
        return table._source.export(writing, words(rest))
    return _native.write(_arrow(table), writing, words(rest))


def index(
    inputs: Inputs, output: Path | None = None, *, overwrite: bool = False, **options: Unpack[ReadOptions]
) -> int:
    """Write the `offset size` index of each file as `NAME.idx`, and return the number of records.

    Args:
        output: The folder for the indexes. By default each goes beside its file.
        overwrite: Replace existing indexes.
    """
    return _native.index(paths(inputs), path_or_none(output), overwrite, local_words(options))


def inspect(
    inputs: Inputs, *, html: Path | None = None, overwrite: bool = False, **options: Unpack[ReadOptions]
) -> Inspection:
    """Read every record, and report what is in each feature.

    Args:
        html: Also write the report here as a page.
        overwrite: Replace that page if it exists.
    """
    report, page = _native.inspect(paths(inputs), path_or_none(html), overwrite, local_words(options))
    inspection = Inspection(json.loads(report))
    inspection._page = page
    return inspection


def check(inputs: Inputs, *, salvage: Path | None = None, **options: Unpack[ReadOptions]) -> CheckReport:
    """Read every record, and report all the damage. Damage raises nothing: look at `ok`.

    Args:
        salvage: Copy every intact record, unchanged, to files in this folder.
    """
    return CheckReport(json.loads(_native.check(paths(inputs), path_or_none(salvage), local_words(options))))
