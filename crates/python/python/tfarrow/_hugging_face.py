"""Hugging Face's data sets as Arrow streams. The schema's metadata `huggingface` says what their columns mean."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from typing import Any

import datasets
import pyarrow as pa
from datasets.features.features import require_storage_embed
from datasets.table import embed_table_storage, table_cast

from ._errors import UsageError
from ._streams import BATCH_BYTES, Stream, of_rows

_SPLIT = "split"
_MOST_ROWS = 4096
# The size of a row is not known if it names a file, or comes from a stream.
_ROWS_OF_UNKNOWN_SIZE = 64


def as_stream(data: Any, folder: str | None) -> Stream:
    """`data` is a data set, or a dictionary of those by split, which gives the column `split`."""
    has_splits = isinstance(data, Mapping)
    splits = {str(name): part for name, part in data.items()} if has_splits else {"": data}
    if any(isinstance(part, datasets.Dataset) and part.format["type"] == "custom" for part in splits.values()):
        hint = "apply it with `map`, or leave it out with `with_format(None)`"
        raise UsageError("the data set has a transform, which its stored rows lack", hint)
    if any(part.features is None for part in splits.values()):
        return of_rows(_untyped_rows(splits, has_splits), folder)
    features = _common_features(splits)
    schema = features.arrow_schema
    if has_splits:
        _refuse_split_feature(features)
        schema = (datasets.Features(features | {_SPLIT: datasets.Value("string")})).arrow_schema
    return Stream(schema, _batches(splits, features, schema))


def _refuse_split_feature(names: Any) -> None:
    if _SPLIT in names:
        hint = 'rename it with `rename_column`, or write one split, such as `data["train"]`'
        raise UsageError(f'the data set has a feature "{_SPLIT}", so no column could say what split a row is in', hint)


def _common_features(splits: Mapping[str, Any]) -> Any:
    (first_name, first), *others = splits.items()
    for name, part in others:
        names = first.features.keys() | part.features.keys()
        if differing := sorted(own for own in names if first.features.get(own) != part.features.get(own)):
            hint = "give them the same features with `cast` or `remove_columns`, or write each split by itself"
            raise UsageError(f'the splits "{first_name}" and "{name}" differ in the feature "{differing[0]}"', hint)
    return first.features


def _untyped_rows(splits: Mapping[str, Any], has_splits: bool) -> Iterator[Mapping[str, Any]]:
    """A stream has no features after a `map`."""
    for name, part in splits.items():
        for row in part.with_format(None):
            if has_splits:
                _refuse_split_feature(row)
            yield {**row, _SPLIT: name} if has_splits else row


def _batches(splits: Mapping[str, Any], features: Any, schema: pa.Schema) -> Iterator[pa.RecordBatch]:
    has_files = any(map(require_storage_embed, features.values()))
    own_schema = features.arrow_schema
    for name, part in splits.items():
        rows = _ROWS_OF_UNKNOWN_SIZE
        if isinstance(part, datasets.Dataset) and not has_files:
            rows = max(1, min(_MOST_ROWS, BATCH_BYTES * len(part.data) // max(part.data.nbytes, 1)))
        for table in part.with_format("arrow").iter(rows):
            # Selected rows come as a chunk each.
            table = table_cast(table, own_schema).combine_chunks()
            columns = (embed_table_storage(table) if has_files else table).columns
            if len(schema) > len(own_schema):
                columns.append(pa.repeat(pa.scalar(name, pa.string()), len(table)))
            yield from pa.Table.from_arrays(columns, schema=schema).to_batches()
