"""Python's values as Arrow columns. A column looks at all of its values first, and only then has a type."""

from __future__ import annotations

import itertools
import json
import math
import sys
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import pyarrow as pa

from ._errors import UsageError
from ._images import image_file, is_image

# Some values of a column, end to end: a list, or an array whose first axis goes over them.
Run = Sequence[Any] | np.ndarray

_MOST_DEPTH = 32
_INT64_END = 2**63
_PYTHON_NUMBERS = {int: np.dtype("int64"), float: np.dtype("float64")}
_PYTHON_KINDS = {bool: "booleans", int: "numbers", float: "numbers", str: "text", bytes: "bytes"}
_NUMPY_KINDS = {"b": "booleans", "i": "numbers", "u": "numbers", "f": "numbers", "U": "text", "T": "text", "S": "bytes"}
_ARROW_TYPES = {
    None: pa.null(),
    "booleans": pa.bool_(),
    "text": pa.large_string(),
    "bytes": pa.large_binary(),
    "images": pa.large_binary(),
}


class Misfit(Exception):
    """A value that its column cannot take."""

    def __init__(self, column: Column, problem: str, hint: str) -> None:
        self.path, self.problem, self.hint = column.path, problem, hint

    def error(self, row: int | None = None) -> UsageError:
        place = "" if row is None else f"row {row}: "
        subject = f'column "{".".join(self.path)}"' if self.path else "the row"
        return UsageError(f"{place}{subject} {self.problem}", self.hint)


class Column:
    """What the values at one place of the rows have been: a column, a member, or the items of lists."""

    def __init__(self, path: tuple[str, ...] = (), depth: int = 0) -> None:
        self.path = path
        self._depth = depth
        self._kind: str | None = None
        self._members: dict[str, Column] = {}
        self._item: Column | None = None
        # Of the NumPy axis that the lists have been, while it has had one length.
        self._size: int | None = None
        self._is_size_open = False
        self._has_python_lists = False
        self._dtypes: set[np.dtype] = set()
        # An empty array is often of NumPy's default type, so that counts only if no value does.
        self._empty_dtype: np.dtype | None = None
        self._other_type = pa.null()
        # The classes of which one more value would change nothing.
        self._settled: set[type] = {type(None)}
        if depth > _MOST_DEPTH:
            raise Misfit(self, f"is nested more than {_MOST_DEPTH} deep", "a value must not contain itself")

    def see(self, value: Any) -> Any:
        """Takes `value` into account, and gives it in the form that `build` takes."""
        own = type(value)
        if own in self._settled and (own is not int or value < _INT64_END):
            return value
        if own in _PYTHON_KINDS:
            return self._see_plain(value)
        if isinstance(value, np.ndarray):
            return self._see_array(value)
        if isinstance(value, dict | Mapping):
            self._claim("dictionaries")
            return {name: self._member(name).see(member) for name, member in value.items()}
        if isinstance(value, list | tuple | range):
            return self._see_list(value)
        if is_image(value):
            self._claim("images")
            return image_file(value)
        if isinstance(value, pa.Scalar | pa.Array | pa.ChunkedArray):
            return self.see(value.as_py() if isinstance(value, pa.Scalar) else value.to_pylist())
        if hasattr(value, "__array__") and not isinstance(value, str | bytes):
            return self._see_array(np.asanyarray(value))
        return self._see_other(value)

    def see_all(self, values: Any) -> Run:
        """Like `see`, for a run of values. An array is not copied."""
        if not isinstance(values, np.ndarray):
            classes = set(map(type, values))
            is_small = int not in classes or (len(classes) == 1 and max(values) < _INT64_END)
            return list(values) if classes <= self._settled and is_small else [self.see(value) for value in values]
        if values.dtype.names:
            return self.see_all([_as_dictionary(part) for part in values])
        if values.dtype == object or _is_masked(values):
            return self.see_all(values.tolist())
        column = self
        for size in values.shape[1:]:
            column = column._see_axis(size)
        if values.size:
            column._see_dtype(values.dtype)
        else:
            column._empty_dtype = values.dtype
        return np.asarray(values)

    def _claim(self, kind: str) -> None:
        if self._kind not in (None, kind):
            hint = "give its values one type and one number of dimensions, and `None` where there is no value"
            raise Misfit(self, f"has {kind} where it has had {self._kind}", hint)
        self._kind = kind

    def _member(self, name: object) -> Column:
        if not isinstance(name, str):
            raise Misfit(self, f"has the key {name!r}, which is not text", "name it with `str(key)`")
        if name not in self._members:
            self._members[name] = Column((*self.path, name), self._depth + 1)
        return self._members[name]

    def _items(self) -> Column:
        self._claim("lists")
        self._item = self._item or Column(self.path, self._depth + 1)
        return self._item

    def _see_plain(self, value: Any) -> Any:
        own = type(value)
        self._claim(_PYTHON_KINDS[own])
        if own is int and value >= _INT64_END:
            self._dtypes.add(np.dtype("uint64"))
            return value
        if own in _PYTHON_NUMBERS:
            self._dtypes.add(_PYTHON_NUMBERS[own])
        self._settled.add(own)
        return value

    def _see_list(self, values: Sequence[Any]) -> Run:
        self._is_size_open = self._has_python_lists = True
        return self._items().see_all(values)

    def _see_array(self, array: np.ndarray) -> Any:
        if array.ndim > 0:
            if array.dtype == object or array.dtype.names or _is_masked(array):
                self._is_size_open = True
            return self._see_axis(len(array)).see_all(array)
        if array.dtype.kind in "biuf" and not _is_masked(array):
            self._see_dtype(array.dtype)
            return array.item()
        if array.dtype.kind in "mM":
            # Python's times have no nanoseconds.
            self._see_dtype(array.dtype)
            return None if np.isnat(array) else array[()]
        return self.see(_as_dictionary(array) if array.dtype.names else array.tolist())

    def _see_axis(self, size: int) -> Column:
        if size == 0 or self._size not in (None, size):
            self._is_size_open = True
        self._size = size
        return self._items()

    def _see_dtype(self, dtype: np.dtype) -> None:
        if dtype in self._dtypes:
            return
        if dtype.kind in "mM" and (arrow_type := _time_type(dtype)) is not None:
            self._see_type(arrow_type)
        elif dtype.kind in _NUMPY_KINDS and not (dtype.kind == "f" and dtype.itemsize > 8):
            self._claim(_NUMPY_KINDS[dtype.kind])
        else:
            raise Misfit(self, f"has NumPy's type {dtype}, which Arrow lacks", "convert it with `astype`")
        self._dtypes.add(dtype)

    def _see_other(self, value: Any) -> Any:
        pandas = sys.modules.get("pandas")
        if pandas and (value is pandas.NA or value is pandas.NaT):
            return None
        if isinstance(value, str):
            # `str` would give the name of an enumeration's member.
            return self.see("".join([value, ""]))
        for classes, plain in [(int, int), (float, float), (bytes | bytearray | memoryview, bytes)]:
            if isinstance(value, classes):  # type: ignore[arg-type]
                return self.see(plain(value))
        try:
            arrow_type = pa.timestamp("ns", value.tz) if getattr(value, "nanosecond", 0) else pa.scalar(value).type
        except (pa.ArrowException, TypeError):
            arrow_type = None
        if arrow_type is None or pa.types.is_nested(arrow_type):
            hint = "make it a number, text, bytes, a time, a list, a dictionary, a NumPy array or a PIL image"
            raise Misfit(self, f"has a {type(value).__name__}, which cannot be written", hint)
        self._see_type(arrow_type)
        return value

    def _see_type(self, arrow_type: pa.DataType) -> None:
        self._claim("times or decimals")
        if arrow_type == self._other_type:
            return
        try:
            both = [pa.schema({"value": own}) for own in (self._other_type, arrow_type)]
            self._other_type = pa.unify_schemas(both, promote_options="permissive").types[0]
        except pa.ArrowException:
            problem = f"has {arrow_type} where it has had {self._other_type}"
            raise Misfit(self, problem, "give its values one type, and times one zone") from None

    def field(self, name: str) -> pa.Field:
        """The field for all that was seen."""
        column, shape = self, []
        while column._item and not column._has_python_lists:
            shape.append(None if column._is_size_open else column._size)
            column = column._item
        is_tensor = column._kind in ("numbers", "booleans") and None in shape
        metadata = {"tfarrow.details": json.dumps({"kind": "Tensor", "shape": shape})} if is_tensor else None
        while column._item:
            column = column._item
        if column._kind == "images":
            metadata = {"tfarrow.meaning": '"image"'}
        return pa.field(name, self._type(), metadata=metadata)

    def fields(self) -> list[pa.Field]:
        """Those of the dictionaries' members, in the order in which their keys first came."""
        return [member.field(name) for name, member in self._members.items()]

    def _fixed_shape(self) -> tuple[list[int], Column]:
        """The sizes of all axes from here inwards, and the column inside them. No sizes if any has varied."""
        column, shape = self, []
        while column._item:
            if column._is_size_open or column._size is None:
                return [], self
            shape.append(column._size)
            column = column._item
        return shape, column

    def _type(self) -> pa.DataType:
        shape, element = self._fixed_shape()
        if len(shape) > 1:
            return pa.fixed_shape_tensor(element._type(), shape)
        if self._item:
            return pa.list_(element._type(), shape[0]) if shape else pa.large_list(self._item._type())
        if self._kind == "dictionaries":
            return pa.struct(self.fields())
        if self._kind == "numbers":
            common = np.result_type(*self._dtypes)
            # NumPy would make floats of signed and unsigned 64-bit integers.
            is_unsigned = common.kind == "f" and all(dtype.kind != "f" for dtype in self._dtypes)
            return pa.uint64() if is_unsigned else pa.from_numpy_dtype(common.newbyteorder("="))
        if self._kind is None and self._empty_dtype is not None and self._empty_dtype.kind in "biuf":
            return pa.from_numpy_dtype(self._empty_dtype.newbyteorder("="))
        return _ARROW_TYPES.get(self._kind, self._other_type)

    def build(self, runs: list[Run]) -> pa.Array:
        """The array of values that were seen."""
        runs = [run for run in runs if len(run)]
        if self._kind == "dictionaries":
            return self._build_structs(list(itertools.chain.from_iterable(runs)))
        if self._item:
            return self._build_lists(runs, self._item)
        arrow_type = self._type()
        try:
            parts = [_leaves(list(alike), arrow_type) for _, alike in itertools.groupby(runs, _dtype_of)]
        except (pa.ArrowException, OverflowError, UnicodeError) as error:
            hint = "give its values one type that holds them all, such as text"
            raise Misfit(self, f"has a value that does not fit {arrow_type}: {error}", hint) from None
        return parts[0] if len(parts) == 1 else pa.concat_arrays(parts or [pa.array([], arrow_type)])

    def _build_structs(self, values: list[Any]) -> pa.Array:
        if not self._members:
            return pa.array(values, pa.struct([]))
        members = [
            member.build([[value.get(name) if value else None for value in values]])
            for name, member in self._members.items()
        ]
        is_null = pa.array([value is None for value in values], pa.bool_())
        return pa.StructArray.from_arrays(members, fields=self.fields(), mask=is_null)

    def _build_lists(self, runs: list[Run], item: Column) -> pa.Array:
        inner: list[Run] = []
        # -1 stands for NULL.
        sizes: list[int] = []
        for run in runs:
            if isinstance(run, np.ndarray):
                sizes += [run.shape[1]] * len(run)
                inner.append(run.reshape(len(run) * run.shape[1], *run.shape[2:]))
            else:
                sizes += [-1 if value is None else len(value) for value in run]
                inner += [value for value in run if value is not None]
        lengths = np.array(sizes, np.int64)
        is_null = lengths < 0
        shape, element = self._fixed_shape()
        if not shape:
            offsets = np.concatenate([[0], np.cumsum(np.maximum(lengths, 0))])
            return pa.LargeListArray.from_arrays(offsets, item.build(inner), mask=pa.array(is_null))
        flat = element.build([np.ravel(run) for run in inner])
        lists = pa.FixedSizeListArray.from_arrays(flat, math.prod(shape))
        if is_null.any():
            lists = lists.take(pa.array(np.cumsum(~is_null) - 1, mask=is_null))
        return pa.ExtensionArray.from_storage(self._type(), lists) if len(shape) > 1 else lists


def _time_type(dtype: np.dtype) -> pa.DataType | None:
    try:
        return pa.from_numpy_dtype(dtype.newbyteorder("="))
    except pa.ArrowException:
        return None


def _is_masked(array: np.ndarray) -> bool:
    return type(array) is not np.ndarray and np.ma.is_masked(array)


def _as_dictionary(record: Any) -> dict[str, Any]:
    """The fields of a structured array."""
    return {name: record[name] for name in record.dtype.names}


def _dtype_of(run: Run) -> str:
    return str(run.dtype.str) if isinstance(run, np.ndarray) and run.dtype.kind in "biufmM" else ""


def _leaves(runs: list[Any], arrow_type: pa.DataType) -> pa.Array:
    """`runs` have the same `_dtype_of`. No cast changes a value."""
    if _dtype_of(runs[0]):
        return pa.array(np.concatenate(runs, dtype=runs[0].dtype.newbyteorder("="))).cast(arrow_type)
    values = list(itertools.chain.from_iterable(run.tolist() if isinstance(run, np.ndarray) else run for run in runs))
    if pa.types.is_floating(arrow_type):
        return pa.array(values, pa.float64()).cast(arrow_type)
    if pa.types.is_temporal(arrow_type):
        # pyarrow takes no mix of NumPy's units in one list.
        alike = itertools.groupby(values, lambda value: str(getattr(value, "dtype", "")))
        parts = [pa.array(np.array(list(own))) if unit else pa.array(list(own), arrow_type) for unit, own in alike]
        return pa.concat_arrays([part.cast(arrow_type) for part in parts])
    return pa.array(values, arrow_type)
