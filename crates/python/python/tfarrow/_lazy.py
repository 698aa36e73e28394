"""Data sets and query results, which read their files each time that rows are asked for."""

from __future__ import annotations

import functools
import os
import platform
import sys
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import TYPE_CHECKING, Any, Literal, overload

from . import _native
from ._arguments import (
    ConvertOptions,
    Inputs,
    Path,
    Steps,
    Target,
    Words,
    as_stream,
    count,
    local_words,
    names_of,
    paths,
    steps_of,
    target,
    words,
)
from ._errors import DataError, UsageError
from ._html import preview
from ._rows import Rows

if TYPE_CHECKING:
    import pandas as pd
    import polars as pl
    import pyarrow as pa
    from typing_extensions import Self, Unpack


class Lazy:
    """What a data set and a query result have in common."""

    _source: _native.Source

    @property
    def schema(self) -> pa.Schema:
        """The columns and their types."""
        return self._source.schema()

    @property
    def columns(self) -> list[str]:
        """The names of the columns."""
        return list(self.schema.names)

    def write(self, output: Path, **options: Unpack[ConvertOptions]) -> int:
        """Write the rows as `tfarrow.write` does, and return their number."""
        steps, writing, session = writing_of_table(output, options)
        return self._then(steps)._source.export(writing, session)

    def _then(self, steps: Steps) -> Self:
        if steps.get("shuffle"):
            raise UsageError("the result of a query cannot be shuffled", "end the query with `ORDER BY random()`")
        if steps:
            raise UsageError(f"{min(steps)} is no option for the result of a query", "say it in the query")
        return self

    def head(self, n: int = 10) -> pa.Table:
        """The first `n` rows."""
        return self._source.collect(count("n", n))

    def __iter__(self) -> Iterator[pa.RecordBatch]:
        """The rows in batches, in memory that does not grow with the input."""
        import pyarrow as pa

        stream = self._source.stream()
        with pa.RecordBatchReader.from_stream(stream) as batches:
            try:
                yield from batches
                return
            except pa.ArrowException as error:
                text_only = error
        stream.raise_failure()
        raise text_only

    def to_arrow(self) -> pa.Table:
        """All the rows."""
        return self._source.collect(None)

    def to_pandas(self) -> pd.DataFrame:
        """All the rows.

        Integer columns get pandas' nullable types, so that no id is rounded to a float. So do float columns that
        have a NaN, which `tfarrow.write` then tells from NULL. A tensor is a NumPy array of its shape.
        """
        from ._pandas import to_frame

        return to_frame(self.to_arrow())

    @overload
    def to_polars(self, *, lazy: Literal[False] = False) -> pl.DataFrame: ...
    @overload
    def to_polars(self, *, lazy: Literal[True]) -> pl.LazyFrame: ...
    def to_polars(self, *, lazy: bool = False) -> pl.DataFrame | pl.LazyFrame:
        """All the rows. A query of the `lazy` frame of a data set decodes only the columns that it uses."""
        import polars as pl

        if not lazy:
            return pl.DataFrame(self.to_arrow())
        from ._polars import scan

        return scan(self)

    def _for_engine(self, columns: list[str], where: str | None) -> Lazy:
        """At least these columns, and at least the rows that meet `where`."""
        return self

    def __arrow_c_schema__(self) -> object:
        return self.schema.__arrow_c_schema__()

    def __arrow_c_stream__(self, requested_schema: object = None) -> object:
        return self._source.stream().__arrow_c_stream__(requested_schema)

    def __datafusion_table_provider__(self, session: Any) -> object:
        # Across major versions the two sides would read each other's memory wrongly.
        ours, theirs = (
            _native.DATAFUSION_VERSION.split(".")[0],
            getattr(sys.modules.get("datafusion"), "__version__", ""),
        )
        if theirs.split(".")[0] != ours:
            hint = "`context.from_arrow(data)` works with any version, but reads every column"
            raise UsageError(
                f"this table provider needs the datafusion package at version {ours}, not {theirs!r}", hint
            )
        codec = getattr(session, "__datafusion_logical_extension_codec__", lambda: session)()
        return self._source.table_provider(codec)

    def _repr_html_(self) -> str:
        return preview(self)


def writing_of_table(output: Path, options: Mapping[str, Any]) -> tuple[Steps, Target, Words]:
    """For rows that are read already: their steps, their output, and the options of the session that writes them."""
    writing, rest = target(output, options, is_for_table=True)
    steps, session = steps_of(rest)
    for name in session.keys() - {"threads", "anonymous"}:
        raise TypeError(f"unexpected keyword argument {name!r}")
    if not steps.get("shuffle"):
        steps.pop("shuffle", None)
    if steps.keys() & {"shuffle", "sample"}:
        steps |= steps_of({"seed": options.get("seed")})[0]
    return steps, writing, words(session)


def parameters_of(params: Sequence[object] | Mapping[str, object] | None) -> pa.RecordBatch | None:
    import pyarrow as pa

    if isinstance(params, str | bytes):
        raise TypeError("params is a list or a dictionary, also for one value")
    named = params if isinstance(params, Mapping) else {str(n): value for n, value in enumerate(params or [], 1)}

    def column(value: object) -> pa.Array:
        is_unsigned = isinstance(value, int) and value >= 2**63
        return pa.array([value], pa.uint64() if is_unsigned else None)

    return pa.record_batch({name: column(value) for name, value in named.items()}) if named else None


def _table(table: object) -> object:
    import pyarrow as pa

    if isinstance(table, Lazy):
        return table
    return paths(table) if isinstance(table, str | os.PathLike | list | tuple) else pa.table(as_stream(table))


def tables_of(tables: Mapping[str, object] | None) -> dict[str, object]:
    return {name: _table(table) for name, table in (tables or {}).items()}


def _sources(tables: Mapping[str, object]) -> list[tuple[str, object]]:
    return [(name, table._source if isinstance(table, Lazy) else table) for name, table in tables.items()]


class Dataset(Lazy):
    """Files with a schema, from `tfarrow.open`. By default, rows come in file and record order.

    Each of the methods from `where` to `shard` gives a new data set, and reads nothing. They chain in any order.
    """

    def __init__(self, inputs: list[str], steps: Steps | str, options: Words) -> None:
        self._inputs = inputs
        self._options = options
        self._attach(_native.Source.files(inputs, steps, options, True))

    def _attach(self, source: _native.Source) -> None:
        source.schema()
        self._source = source

    def _then(self, steps: Steps) -> Self:
        return self._derive(self._source.then(steps)) if steps else self

    def _derive(self, source: _native.Source) -> Self:
        derived = type(self).__new__(type(self))
        derived._inputs = self._inputs
        derived._options = self._options
        derived._attach(source)
        return derived

    def _go_on(self, steps: Steps, reading: Mapping[str, object]) -> Self:
        """For a function that takes paths or a data set, whose reading options are settled already."""
        if reading.keys() == {"split"} and all(name != "split" for name, _ in self._options):
            options = [*self._options, *words(reading)]
            chosen = self._derive(_native.Source.files(self._inputs, self._source.steps(), options, True))
            chosen._options = options
            return chosen._then(steps)
        if reading:
            raise UsageError(f"{next(iter(reading))} is an option of `tfarrow.open` when the input is a data set")
        return self._then(steps)

    def _step(self, **options: object) -> Self:
        return self._then(steps_of(options)[0])

    def where(
        self,
        condition: str,
        tables: Mapping[str, object] | None = None,
        *,
        params: Sequence[object] | Mapping[str, object] | None = None,
    ) -> Self:
        """The rows that meet a condition in SQL. Its subqueries run now, and only once.

        Args:
            condition: Such as `"label = $label AND id NOT IN (SELECT id FROM seen)"`.
            tables: Tables by name for its subqueries, as in `tfarrow.sql`.
            params: A list of values for `?` or `$1`, or a dictionary of values for `$name`.
        """
        if tables is None and params is None:
            return self._step(where=condition)
        return self._derive(self._source.filter(condition, _sources(tables_of(tables)), parameters_of(params)))

    def select(self, columns: str | Iterable[str], *more: str) -> Self:
        """Only these columns, in this order: names, dotted paths to members, or patterns with `*`."""
        return self._step(columns=[*names_of(columns), *more])

    def exclude(self, columns: str | Iterable[str], *more: str) -> Self:
        """All but these columns and members."""
        return self._step(exclude=[*names_of(columns), *more])

    def set(self, columns: str | Iterable[str] | Mapping[str, str] = (), /, **more: str) -> Self:
        """Change or add columns and members by SQL, as in `{"label": "1 - label"}` or `label="1 - label"`."""
        return self._step(set=columns)._step(set=more or None)

    def unnest(self, lists: str | Iterable[str], *more: str) -> Self:
        """A row for each item of these lists, which go side by side."""
        return self._step(unnest=[*names_of(lists), *more])

    def sample(self, size: int | str, seed: int = 0) -> Self:
        """A uniform sample, in the order of the rows: a number of them, or a share such as `"10%"`."""
        return self._step(sample=size, seed=seed)

    def pick(self, rows: str | Iterable[int]) -> Self:
        """The rows of these numbers, in this order: a list, or text such as `"257,3,149-151"`."""
        return self._step(rows=rows)

    def shuffle(self, seed: int = 0) -> Self:
        """The rows in a uniformly random order, however many there are."""
        return self._step(shuffle=True, seed=seed)

    def limit(self, rows: int) -> Self:
        """The first rows."""
        return self._step(limit=rows)

    def shard(self, index: int, count: int) -> Self:
        """Part `index` of `count`, for one worker. The parts have every row once, however few files there are."""
        return self._then({"shard": _shard_numbers(index, count)})

    def cache(self, columns: str | Iterable[str] | None = None) -> Self:
        """Put the files into the column cache, and return this data set, which uses it from now on.

        Only the files that the cache lacks are read. All their rows are kept, whatever this data set selects.

        Args:
            columns: Names or patterns of the columns to keep. By default, those whose values are small.
        """
        self._attach(self._source.cached(None if columns is None else names_of(columns)))
        return self

    def explain(self) -> str:
        """What is read and what is done to it, a line for each stage."""
        return self._source.explain()

    def count(self) -> int:
        """The number of rows. Unless there is a `where`, a file that has an index is not read."""
        return self._source.count()

    def rows(self) -> Rows:
        """The rows as a sequence, to be read in any order.

        This finds where each record is, once. Compressed TFRecord files have no such access.
        """
        return Rows(self, self._source.rows())

    def _for_engine(self, columns: list[str], where: str | None) -> Lazy:
        return self._step(where=where, columns=columns or self.columns[:1])

    def __reduce__(self) -> tuple[object, ...]:
        opened = self._inputs, self._source.steps(), self._options
        return _reopen, (*opened, self._source.identities(), platform.node())

    def __repr__(self) -> str:
        # Grain holds its checkpoints to this text.
        shards = "".join(f".shard({index}, {count})" for index, count in self._source.shards())
        size = f"{len(self.schema)} columns, {self._source.file_count()} files"
        return f"<tfarrow.Dataset {self._inputs[:3]}{shards}: {size}>"


def files_of(inputs: Inputs | Dataset, options: Mapping[str, Any]) -> tuple[list[str], Words]:
    """The paths and the reading options, for an operation on whole files. A data set's steps do not matter to that."""
    if not isinstance(inputs, Dataset):
        return paths(inputs), local_words(options)
    data = inputs._go_on({}, options)
    return data._inputs, [(name, word) for name, word in data._options if name != "cluster"]


def open_for_engines(inputs: list[str], steps: Steps | str, options: Words) -> Dataset:
    """A data set that is pyarrow's too. That loads `pyarrow.dataset` and pandas, which a loader does without."""
    from . import _scanning

    return _scanning.Dataset(inputs, steps, options)


def _shard_numbers(index: int, parts: int) -> tuple[int, int]:
    return count("index", index, bits=32), count("count", parts, bits=32)


def _reopen(inputs: list[str], steps: str, options: Words, identities: str, machine: str) -> Dataset:
    data = open_for_engines(inputs, steps, options)
    # Workers that saw different files would take some records twice and miss others.
    if not data._source.has_files(identities, may_be_copies=machine != platform.node()):
        raise DataError(f"the files of {inputs[:3]} have changed since the data set was opened")
    return data


class Result(Lazy):
    """The result of `tfarrow.sql`. The query runs each time that its rows are asked for."""

    def __init__(
        self, query: str, tables: Mapping[str, object], options: Words, params: pa.RecordBatch | None = None
    ) -> None:
        self._recipe = query, tables, options, params
        self._source = _native.Source.query(query, _sources(tables), params, options)

    def _for_old_duckdb(self) -> Result:
        """DuckDB 1.5 has pyarrow filter any stream, which loses rows with NaN. A pyarrow data set can prevent that."""
        if not _is_old_duckdb_installed():
            return self
        from . import _scanning

        return _scanning.Result(self)

    def __reduce__(self) -> tuple[object, ...]:
        return _rerun, self._recipe

    def __repr__(self) -> str:
        return f"<tfarrow.Result of {self._recipe[0]!r}>"


def _rerun(*recipe: Any) -> Result:
    return Result(*recipe)._for_old_duckdb()


@functools.cache
def _is_old_duckdb_installed() -> bool:
    from importlib import metadata

    try:
        return metadata.version("duckdb").startswith("1.")
    except metadata.PackageNotFoundError:
        return False
