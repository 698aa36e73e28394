"""Rows by their numbers."""

from __future__ import annotations

import operator
import pickle
from collections.abc import Iterable, Iterator, Sequence
from typing import TYPE_CHECKING, Any, Protocol, overload

from . import _native
from ._arguments import numbers as as_numbers

if TYPE_CHECKING:
    import pyarrow as pa

Row = dict[str, Any]
_ROWS_PER_STEP = 64


class _HasRows(Protocol):
    def rows(self) -> Rows: ...


class Rows(Sequence[Row]):
    """The rows of a data set, in any order: a map-style data set for PyTorch, and a source for Grain.

    A row is a dictionary of Python values, where lists of numbers and tensors are NumPy arrays of their type and
    shape. `take` is faster for many, and gives a table.
    """

    def __init__(self, data: _HasRows, native: _native.Rows) -> None:
        self._native, self._name, self._recipe = native, repr(data), pickle.dumps(data)

    @property
    def schema(self) -> pa.Schema:
        """The columns and their types."""
        return self._native.schema()

    def take(self, numbers: Iterable[int]) -> pa.Table:
        """The rows of these numbers, in this order. Negative numbers count from the end."""
        return self._native.take(as_numbers(numbers))

    def __len__(self) -> int:
        return len(self._native)

    @overload
    def __getitem__(self, number: int) -> Row: ...
    @overload
    def __getitem__(self, number: slice) -> list[Row]: ...
    def __getitem__(self, number: int | slice) -> Row | list[Row]:
        if isinstance(number, slice):
            return self.__getitems__(range(len(self))[number])
        return self._native.dictionaries([operator.index(number)])[0]

    def __getitems__(self, numbers: Iterable[int]) -> list[Row]:
        return self._native.dictionaries(as_numbers(numbers))

    def __iter__(self) -> Iterator[Row]:
        for first in range(0, len(self), _ROWS_PER_STEP):
            yield from self[first : first + _ROWS_PER_STEP]

    def __reduce__(self) -> tuple[object, ...]:
        return _restore, (self._native.pack(), self._name, self._recipe)

    def __repr__(self) -> str:
        # Grain holds a checkpoint to this text, so it has no address in it.
        return f"<tfarrow.Rows: {len(self)} of {self._name}>"


def _restore(packed: bytes | None, name: str, recipe: bytes) -> Rows:
    native = _native.Rows.unpack(packed) if packed else None
    if native is None:
        # The offsets are of another release or of other files, or their URLs hold a secret.
        data: _HasRows = pickle.loads(recipe)
        return data.rows()
    rows = object.__new__(Rows)
    rows._native, rows._name, rows._recipe = native, name, recipe
    return rows
