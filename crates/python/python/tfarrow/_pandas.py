"""Frames to tables and back, with NaN and NULL kept apart.

pandas marks a missing cell with NaN, so in a plain column NaN is NULL. Inside a cell's list, array or dictionary it
is a number. A column that these two rules would change gets a dtype that has both.
"""

from __future__ import annotations

import json
from collections.abc import Iterator
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from . import _native
from ._columns import Column, Misfit

_NESTING = frozenset([np.ndarray, list, tuple, dict])


def to_table(frame: pd.DataFrame) -> pa.Table:
    # What is left of the row numbers after a filter is no column of the data. A named index is.
    named = any(name is not None for name in frame.index.names)
    # pyarrow takes only arrays of one dimension.
    shaped = {position: cells for position, (_, cells) in enumerate(frame.items()) if _has_shaped_cell(cells)}
    frame = frame.copy(deep=False)
    for position in shaped:
        frame.isetitem(position, np.zeros(len(frame), bool))
    table = pa.Table.from_pandas(frame, preserve_index=named).replace_schema_metadata()
    for position, cells in shaped.items():
        table = table.set_column(position, *_as_tensors(table.field(position).name, cells))
    for position, dtype in enumerate(frame.dtypes):
        column = table.column(position)
        # pyarrow has made a NULL of every NaN, at any depth.
        if pd.api.types.is_object_dtype(dtype) and any(_has_null_number(chunk) for chunk in column.chunks):
            cells = _with_inner_nans(frame.iloc[:, position], column)
            table = table.set_column(position, table.field(position).name, cells)
    for position, column in enumerate(table.columns):
        if _has_periods(column.type):
            texts = pa.chunked_array(map(_period_texts, column.chunks or [column.combine_chunks()]))
            table = table.set_column(position, table.field(position).name, texts)
    return table


def to_frame(table: pa.Table) -> pd.DataFrame:
    shaped = {}
    for position, column in enumerate(table.columns):
        if _has_shape(table.field(position)):
            shaped[position] = _as_arrays(table.select([position]))
            table = table.set_column(position, table.field(position).name, pa.nulls(len(table)))
        elif pa.types.is_dictionary(column.type):
            table = table.set_column(position, table.field(position).name, _as_categories(column))
    frame: pd.DataFrame = table.to_pandas(
        types_mapper=_nullable_integer, integer_object_nulls=True, ignore_metadata=True
    )
    for position, column in enumerate(table.columns):
        if (cells := _with_nulls_apart(column)) is not None:
            # Given the bare array, pandas could take its NaNs for missing values.
            frame.isetitem(position, pd.Series(cells, index=frame.index))
    for position, cells in shaped.items():
        frame.isetitem(position, pd.Series(cells, index=frame.index, dtype=object))
    return frame


def _has_shape(field: pa.Field, is_item: bool = False) -> bool:
    """Whether a tensor of several dimensions is anywhere in it, which pyarrow would make flat or take apart."""
    details = json.loads((field.metadata or {}).get(b"tfarrow.details", "{}"))
    is_declared = details.get("kind") == "Tensor" and len(details.get("shape", [])) > 1
    own = field.type
    if is_declared or isinstance(own, pa.FixedShapeTensorType) or (is_item and pa.types.is_fixed_size_list(own)):
        return True
    return any(_has_shape(own.field(child), not pa.types.is_struct(own)) for child in range(own.num_fields))


def _as_arrays(column: pa.Table) -> np.ndarray:
    cells = (cell for batch in column.to_batches() for cell in _native.cells(batch)[0])
    return np.fromiter(cells, object, len(column))


def _has_shaped_cell(cells: pd.Series) -> bool:
    if not pd.api.types.is_object_dtype(cells.dtype):
        return False
    return not _NESTING.isdisjoint(map(type, cells.to_numpy())) and any(map(_is_shaped, cells.to_numpy()))


def _is_shaped(value: Any) -> bool:
    if isinstance(value, np.ndarray) and (value.ndim > 1 or value.dtype != object):
        return value.ndim > 1
    if type(value) not in _NESTING:
        return False
    parts = value.values() if isinstance(value, dict) else value
    return not _NESTING.isdisjoint(map(type, parts)) and any(map(_is_shaped, parts))


def _as_tensors(name: str, cells: pd.Series) -> tuple[pa.Field, pa.Array]:
    column = Column((name,))
    values = [None if is_missing else cell for cell, is_missing in zip(cells, cells.isna(), strict=True)]
    try:
        array = column.build([column.see_all(values)])
    except Misfit as misfit:
        raise misfit.error() from None
    return column.field(name), array


def _has_periods(arrow_type: pa.DataType) -> bool:
    value_type = arrow_type.value_type if pa.types.is_dictionary(arrow_type) else arrow_type
    return getattr(value_type, "extension_name", None) == "pandas.period"


def _period_texts(periods: pa.Array) -> pa.Array:
    """Periods as pandas prints them. In Arrow they are counts since 1970, which other readers take for numbers."""
    if isinstance(periods, pa.DictionaryArray):
        texts = _period_texts(periods.dictionary)
        return pa.DictionaryArray.from_arrays(periods.indices, texts, ordered=periods.type.ordered)
    cells = periods.to_pandas()
    return pa.array(cells.astype(str).to_numpy(object), pa.string(), mask=cells.isna().to_numpy())


def _as_categories(column: pa.ChunkedArray) -> pa.ChunkedArray:
    """A dictionary column with categories that pandas takes: each once, and none NULL. With a NaN, its plain values."""
    value_type = column.type.value_type
    dictionaries = pa.chunked_array([chunk.dictionary for chunk in column.chunks], value_type)
    if value_type == pa.float16() or (pa.types.is_floating(value_type) and pc.any(pc.is_nan(dictionaries)).as_py()):
        return column.cast(value_type)
    try:
        categories = pc.unique(dictionaries).drop_null()
    except pa.ArrowNotImplementedError:
        return column
    if all(chunk.dictionary.equals(categories) for chunk in column.chunks):
        return column
    # Batches with other categories have no order in common.
    is_ordered = column.type.ordered and all(
        pc.unique(chunk.dictionary).drop_null().equals(categories) for chunk in column.chunks
    )
    codes = (pc.index_in(chunk.dictionary, categories).take(chunk.indices) for chunk in column.chunks)
    return pa.chunked_array(pa.DictionaryArray.from_arrays(own, categories, ordered=is_ordered) for own in codes)


def _nullable_integer(arrow_type: pa.DataType) -> object:
    if not pa.types.is_integer(arrow_type):
        return None
    sign = "U" if pa.types.is_unsigned_integer(arrow_type) else ""
    return pd.api.types.pandas_dtype(f"{sign}Int{arrow_type.bit_width}")


def _with_nulls_apart(column: pa.ChunkedArray) -> Any:
    """The column as a pandas array. None if pyarrow's usual conversion would come back as it is."""
    if column.type in (pa.float32(), pa.float64()):
        if not pc.any(pc.is_nan(column)).as_py():
            return None
        return pd.arrays.FloatingArray(np.array(column.to_numpy()), np.array(column.is_null().to_numpy()))
    if column.type == pa.float16():
        # pandas has no nullable float16 of its own.
        is_ambiguous = np.isnan(column.drop_null().to_numpy()).any()
    else:
        is_ambiguous = any(_has_null_float_item(chunk) for chunk in column.chunks)
    return pd.arrays.ArrowExtensionArray(column) if is_ambiguous else None


def _children(array: pa.Array) -> Iterator[pa.Array]:
    """The members of structs, the values of maps or the items of lists, in the rows that are not NULL."""
    if isinstance(array, pa.ExtensionArray):
        yield from _children(array.storage)
    elif pa.types.is_struct(array.type):
        yield from (array.drop_null() if array.null_count else array).flatten()
    elif pa.types.is_map(array.type):
        yield array.items
    elif hasattr(array, "flatten"):
        yield array.flatten()


def _is_number(arrow_type: pa.DataType) -> bool:
    """Values that are all NaN were given the type null."""
    return bool(pa.types.is_floating(arrow_type) or pa.types.is_integer(arrow_type) or pa.types.is_null(arrow_type))


def _has_null_number(array: pa.Array) -> bool:
    return any(
        child.null_count > 0 if _is_number(child.type) else _has_null_number(child) for child in _children(array)
    )


def _has_null_float_item(array: pa.Array) -> bool:
    """pyarrow makes a NumPy array of a list of floats, with NaN for NULL. A struct's member becomes None."""
    is_list = not pa.types.is_struct(array.type)
    return any(
        is_list and child.null_count > 0 if pa.types.is_floating(child.type) else _has_null_float_item(child)
        for child in _children(array)
    )


def _with_inner_nans(cells: pd.Series, column: pa.ChunkedArray) -> pa.Array | pa.ChunkedArray:
    """`cells` converted again, which pyarrow has made `column` of."""
    try:
        return pa.array([_marked(cell, column.type) for cell in cells], from_pandas=False)
    except pa.ArrowInvalid:
        # Beside integers that no float holds, NaN can only stand for a missing one.
        return column


def _marked(value: Any, arrow_type: pa.DataType) -> Any:
    """`value` with None for each of pandas' marks of a missing value, except for a NaN among numbers."""
    if isinstance(value, float | np.floating) and _is_number(arrow_type):
        return value
    if pd.api.types.is_scalar(value):
        return None if pd.isna(value) else value
    if pa.types.is_struct(arrow_type):
        return {field.name: _marked(value.get(field.name), field.type) for field in arrow_type}
    if pa.types.is_list(arrow_type) and not (isinstance(value, np.ndarray) and value.dtype != object):
        return [_marked(item, arrow_type.value_type) for item in value]
    return value
