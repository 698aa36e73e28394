"""TFRecord files as Arrow tables, without TensorFlow.

>>> table = tfarrow.read("train-*", columns=["id", "label"])
>>> data = tfarrow.open("train-*")
>>> tfarrow.sql("SELECT label, count(*) FROM data GROUP BY 1", tables={"data": data}).to_pandas()
>>> tfarrow.convert("train-*", "train.parquet")
"""

from . import _native
from ._cache import cache, clear_cache, list_cache
from ._decoding import Image
from ._errors import (
    DataError,
    DataWarning,
    Error,
    ExistsError,
    FileError,
    Note,
    NotFoundError,
    QueryError,
    SchemaError,
    UsageError,
)
from ._lazy import Dataset, Result
from ._loader import Loader, loader
from ._mixture import Mixture, mix
from ._operations import convert, index, open, read, sql, write
from ._reports import CheckReport, Comparison, Inspection, check, compare, inspect, schema
from ._rows import Rows
from ._window import Window

__version__: str = _native.VERSION

__all__ = [
    "CheckReport",
    "Comparison",
    "DataError",
    "DataWarning",
    "Dataset",
    "Error",
    "ExistsError",
    "FileError",
    "Image",
    "Inspection",
    "Loader",
    "Mixture",
    "NotFoundError",
    "Note",
    "QueryError",
    "Result",
    "Rows",
    "SchemaError",
    "UsageError",
    "Window",
    "cache",
    "check",
    "clear_cache",
    "compare",
    "convert",
    "index",
    "inspect",
    "list_cache",
    "loader",
    "mix",
    "open",
    "read",
    "schema",
    "sql",
    "write",
]
