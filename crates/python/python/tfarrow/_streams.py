"""Dictionaries, of one row each or of whole columns, as Arrow streams."""

from __future__ import annotations

import contextlib
import pickle
import tempfile
from collections.abc import Iterable, Iterator, Mapping
from typing import IO, Any, NamedTuple

import numpy as np
import pyarrow as pa

from ._columns import Column, Misfit, Run
from ._errors import UsageError

BATCH_BYTES = 4 << 20
_BATCH_ROWS = 8192


class Stream:
    """Batches that Python makes. Arrow's C interface passes on only the text of an exception, so this keeps it."""

    def __init__(self, schema: pa.Schema, batches: Iterable[pa.RecordBatch]) -> None:
        self.failure: BaseException | None = None
        self._schema = schema
        self._batches = batches

    def __arrow_c_stream__(self, requested_schema: object = None) -> object:
        return pa.RecordBatchReader.from_batches(self._schema, self._watched()).__arrow_c_stream__()

    def _watched(self) -> Iterator[pa.RecordBatch]:
        try:
            yield from self._batches
        except GeneratorExit:
            raise
        except BaseException as error:
            self.failure = error.error() if isinstance(error, Misfit) else error
            raise self.failure from error.__cause__


def of_rows(rows: Iterable[object], folder: str | None) -> Stream:
    """Any row can widen the schema, so all of them wait in a file with no name in `folder`."""
    column = Column()
    with contextlib.ExitStack() as unless_done:
        spill = unless_done.enter_context(tempfile.TemporaryFile(dir=folder))
        count = 0
        for row in rows:
            if not isinstance(row, Mapping):
                hint = 'give each row as a dictionary, such as `{"id": 1}`'
                raise UsageError(f"row {count} is a {type(row).__name__}, which has no names for its values", hint)
            try:
                # The copy is made at once, since a generator may use its arrays again.
                pickle.dump(column.see(row), spill, pickle.HIGHEST_PROTOCOL)
            except Misfit as misfit:
                raise misfit.error(count) from None
            count += 1
        schema = pa.schema(column.fields())
        if count and not schema.names:
            raise UsageError("the rows are all empty, so there is no column to write")
        unless_done.pop_all()
    return Stream(schema, _replay(spill, count, column))


def _replay(spill: IO[bytes], count: int, column: Column) -> Iterator[pa.RecordBatch]:
    with spill:
        spill.seek(0)
        while count:
            rows: list[object] = []
            end = spill.tell() + BATCH_BYTES
            while len(rows) < min(count, _BATCH_ROWS) and spill.tell() < end:
                rows.append(pickle.load(spill))
            count -= len(rows)
            yield pa.RecordBatch.from_struct_array(column.build([rows]))


class _Values(NamedTuple):
    """A whole column that is converted a slice at a time."""

    column: Column
    run: Run


def of_columns(columns: Mapping[Any, Any]) -> Stream:
    """The first axis of each array goes over the rows. A dictionary among them is a struct."""
    try:
        sources = _sources(columns, ())
    except Misfit as misfit:
        raise misfit.error() from None
    leaves = dict(_leaves(sources))
    lengths = {".".join(path): len(values) for path, values in leaves.items()}
    if len(set(lengths.values())) > 1:
        listed = ", ".join(f'"{name}" has {length}' for name, length in lengths.items())
        raise UsageError(f"the columns differ in their number of rows: {listed}")
    count = max(lengths.values(), default=0)
    total_bytes = sum(map(_size, leaves.values()))
    step = max(1, min(_BATCH_ROWS, BATCH_BYTES * count // max(total_bytes, 1)))
    slices = (_slice(sources, slice(first, first + step)) for first in range(0, count, step))
    return Stream(pa.schema(_field("", sources).type), map(pa.RecordBatch.from_struct_array, slices))


def _sources(given: Any, path: tuple[str, ...]) -> Any:
    """`_Values`, an Arrow column, or a dictionary of those."""
    if isinstance(given, Mapping):
        for name in given:
            if not isinstance(name, str):
                raise UsageError(f"the key {name!r} is not text", "name it with `str(key)`")
        if path and not given:
            raise UsageError(f'column "{".".join(path)}" is a dictionary with no columns')
        return {name: _sources(member, (*path, name)) for name, member in given.items()}
    if isinstance(given, str | bytes) or not isinstance(given, Iterable) or getattr(given, "ndim", 1) == 0:
        hint = "a dictionary holds whole columns; for a single row, give a list of one dictionary"
        raise UsageError(f'column "{".".join(path)}" is one value, not a list or an array', hint)
    if isinstance(given, Iterator):
        given = list(given)
    is_tensor = hasattr(given, "__array__") and getattr(given, "ndim", 1) > 1
    # pyarrow would cut NumPy's bytes at their first zero.
    if not is_tensor and getattr(getattr(given, "dtype", None), "kind", "") != "S":
        with contextlib.suppress(pa.ArrowException, TypeError, OverflowError):
            return pa.table({"values": given}).column(0)
    column = Column(path)
    return _Values(column, column.see_all(np.asanyarray(given) if hasattr(given, "__array__") else list(given)))


def _leaves(source: Any, path: tuple[str, ...] = ()) -> Iterator[tuple[tuple[str, ...], Any]]:
    if isinstance(source, dict):
        for name, member in source.items():
            yield from _leaves(member, (*path, name))
    else:
        yield path, source.run if isinstance(source, _Values) else source


def _size(values: Any) -> int:
    """About how many bytes some values take."""
    if isinstance(values, list | dict):
        return sum(map(_size, values.values() if isinstance(values, dict) else values))
    return len(values) if isinstance(values, str | bytes) else int(getattr(values, "nbytes", 8))


def _field(name: str, source: Any) -> pa.Field:
    if isinstance(source, dict):
        return pa.field(name, pa.struct([_field(own, member) for own, member in source.items()]))
    return source.column.field(name) if isinstance(source, _Values) else pa.field(name, source.type)


def _slice(source: Any, rows: slice) -> pa.Array:
    if isinstance(source, dict):
        members = [_slice(member, rows) for member in source.values()]
        return pa.StructArray.from_arrays(members, fields=list(_field("", source).type))
    if isinstance(source, _Values):
        return source.column.build([source.run[rows]])
    return source[rows].combine_chunks()
