"""The commands that read and write, as functions. Each takes the command line's options under the same names."""

from __future__ import annotations

import pathlib
from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Any, overload

from . import _native
from ._arguments import (
    AllOptions,
    ConvertOptions,
    Inputs,
    OpenOptions,
    Path,
    ReadOptions,
    WriteOptions,
    is_table,
    path_or_none,
    paths,
    steps_of,
    target,
    words,
)
from ._errors import UsageError
from ._lazy import Dataset, Lazy, Result, files_of, open_for_engines, parameters_of, tables_of, writing_of_table
from ._writing import write_table

if TYPE_CHECKING:
    import pyarrow as pa
    from typing_extensions import Unpack


def read(
    inputs: Inputs | Dataset,
    **options: Unpack[OpenOptions],
) -> pa.Table:
    """Read files into a `pyarrow.Table`, in file and record order.

    Args:
        inputs: A file, folder, glob, `name@N` or URL, or several. Or a data set, to go on from its steps.
        columns: Only these columns, in this order. The others are not decoded. A dotted path reaches into
            structs, and a pattern such as `"image/object/*"` stands for all that it matches.
        where: A SQL condition that rows must meet.
        limit: The most rows.
        options: `record`, `lists`, `infer`, `type`, `schema`, `proto`, `proto_path`, `message`,
            `split`, `on_corrupt`, `on_mismatch`, `provenance`, `max_record_size`, `no_split`, `no_cache`, `anonymous`,
            `threads`, `memory_limit` and `cluster`, as on the command line. `type` is a dictionary, such as
            `{"id": "uint32"}`. And these:
            unnest: Lists that give a row for each item, side by side. This comes before all the rest.
            exclude: Columns, paths or patterns to leave out.
            set: Columns to change or add, by SQL expressions, as in `{"label": "label - 1"}`.
            rows: Numbers from 0 among the rows that meet `where`, as a list or as text such as `"257,3,149-151"`.
            sample: A uniform sample, of a number of rows or of a share such as `"10%"`.
            shuffle: Put them in a uniformly random order.
            seed: Decides the sample and the shuffle. The default is 0.
    """
    steps, reading = steps_of(options)
    if isinstance(inputs, Dataset):
        return inputs._go_on(steps, reading).to_arrow()
    return _native.Source.files(paths(inputs), steps, words(reading), False).collect(None)


def open(
    inputs: Inputs | Dataset,
    **options: Unpack[OpenOptions],
) -> Dataset:
    """Open files as a lazy data set. The arguments are those of `read`.

    A stream cannot start again with a wider schema, so the schema comes from all records of an
    input of up to 1 GiB. `infer="sample"` saves that pass, and `infer="all"` makes it at any size.
    """
    steps, reading = steps_of(options)
    if isinstance(inputs, Dataset):
        return inputs._go_on(steps, reading)
    return open_for_engines(paths(inputs), steps, words(reading))


@overload
def sql(
    query: str | None = None,
    tables: Mapping[str, object] | None = None,
    *,
    params: Sequence[object] | Mapping[str, object] | None = None,
    file: Path | None = None,
    **options: Unpack[ReadOptions],
) -> Result: ...
@overload
def sql(
    query: str | None = None,
    tables: Mapping[str, object] | None = None,
    *,
    params: Sequence[object] | Mapping[str, object] | None = None,
    file: Path | None = None,
    output: Path,
    **options: Unpack[AllOptions],
) -> int: ...
def sql(
    query: str | None = None,
    tables: Mapping[str, object] | None = None,
    *,
    params: Sequence[object] | Mapping[str, object] | None = None,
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
        params: A list of values for `?` or `$1`, or a dictionary of values for `$name`.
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
    result = Result(query, tables_of(tables), words(reading), parameters_of(params))
    if output is not None:
        return result._source.export(writing, [])
    if result._source.writes():
        result = Result("SELECT * FROM result", {"result": result.to_arrow()}, words({"threads": 1}))
    result._source.validate()
    return result._for_old_duckdb()


def convert(
    inputs: Inputs | object,
    output: Path,
    **options: Unpack[ConvertOptions],
) -> int:
    """Write files as Parquet, Arrow, CSV, JSON Lines or records, and return the number of rows.

    The output appears whole or not at all. The arguments not listed here are those of `read`.

    Args:
        inputs: Files as `read` takes them, a data set, a result, a frame or anything with `__arrow_c_stream__`.
        output: A file, `"folder/"` for a file for each input file, or `name@N` for N shards.
        options: The reading options, and these.
            format: By default it follows the extension, and is Parquet for a folder. `"huggingface"` writes
                a folder that `datasets.load_dataset` opens, and `"tfds"` one for TensorFlow Datasets.
            compression: `zstd`, `zstd:LEVEL`, `lz4`, `snappy`, `gzip`, `zlib`, `brotli` or `none`.
            overwrite: Replace existing output.
            verbatim_csv: Put no `'` before CSV text that a spreadsheet would run as a formula.
            feature_lists: In records, the list columns that are feature lists.
            write_schema: Save the schema that reads written records back as the original types.
            index: Also write `NAME.idx` for each TFRecord file.
            extract: Write each value of this binary column as a file in the output folder.
            group_size: In ArrayRecord, how many records are compressed together. The default is 1.
            container: With `format="tfds"`, write the shards in this container alone. The default is both.
            splits: Deal the rows to folders `split=NAME`, as in `{"train": 80, "test": 20}`.
            by: The columns whose hash, with `seed`, decides a row's split. The default is all.
            partition_by: Write a folder `COLUMN=VALUE` for each value of these columns.
            skip_existing: Convert only the input files that are new or have changed since the last run into the folder.
    """
    if is_table(inputs) and not isinstance(inputs, Dataset):
        return _convert_table(inputs, output, options)
    writing, rest = target(output, options)
    steps, reading = steps_of(rest | {"seed": options.get("seed")})
    if isinstance(inputs, Dataset):
        return inputs._go_on(steps, reading)._source.export(writing, [])
    return _native.convert(paths(inputs), steps, writing, words(reading))


def _convert_table(table: object, output: Path, options: Mapping[str, Any]) -> int:
    """Like `write`, but with the steps and the default format of `convert`."""
    (path, writing, _), rest = target(output, options, is_for_table=True)
    steps, session = steps_of(rest | {"seed": options.get("seed")})
    if misplaced := sorted(session.keys() - {"threads", "memory_limit", "anonymous"}):
        raise UsageError(f"{misplaced[0]} is no option for a table that is read already")
    if not isinstance(table, Result):
        return write_table(table, steps, (path, writing, False), words(session))
    if misplaced := sorted(steps.keys() - {"seed"}):
        raise UsageError(f"{misplaced[0]} is no option for the result of a query", "say it in the query")
    return table._source.export((path, writing, False), words(session))


def write(table: object, output: Path, **options: Unpack[ConvertOptions]) -> int:
    """Write a table as records, in order, and return their number.

    Args:
        table: One of these.
            A pandas or Polars frame, a data set, a result, or anything with `__arrow_c_stream__`.
            An iterable with a dictionary for each row, of Python's values, NumPy arrays and PIL images.
            A dictionary of columns, which may be NumPy arrays of any rank.
            A Hugging Face `Dataset` or `IterableDataset`, or a dictionary of those by split.
        output: A file, `"folder/"`, or `name@N` for N shards. It is TFRecord unless `format` or
            the extension names another format. An unknown extension needs `format`.
        options: The writing options of `convert`, `threads`, `type` to choose how a column is
            stored, as in `{"score": "raw(float64)"}`, and `record` to choose the kind of record:
            `"raw"` writes each value of one binary column as a whole record. The options of `read` that
            choose rows and columns apply first, such as `where`, `set`, `columns` and `shuffle`.
    """
    if isinstance(table, Lazy):
        return table.write(output, **options)
    return write_table(table, *writing_of_table(output, options))


def index(
    inputs: Inputs | Dataset, output: Path | None = None, *, overwrite: bool = False, **options: Unpack[ReadOptions]
) -> int:
    """Write the `offset size` index of each file as `NAME.idx`, and return the number of records.

    Args:
        output: The folder for the indexes. By default each goes beside its file.
        overwrite: Replace existing indexes.
    """
    files, reading = files_of(inputs, options)
    return _native.index(files, path_or_none(output), overwrite, reading)
