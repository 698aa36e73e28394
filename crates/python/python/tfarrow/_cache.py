"""The column cache, as `tfarrow cache` fills, lists and clears it."""

from __future__ import annotations

import json
from collections.abc import Iterable
from typing import TYPE_CHECKING, Any

from . import _native
from ._arguments import Inputs, ReadOptions, local_words, names_of
from ._lazy import Dataset, files_of

if TYPE_CHECKING:
    from typing_extensions import Unpack


def cache(
    inputs: Inputs | Dataset, columns: str | Iterable[str] | None = None, **options: Unpack[ReadOptions]
) -> dict[str, Any]:
    """Read the files that the column cache lacks, so that later reads with the same options need not.

    Returns what `tfarrow cache --json` prints: `files`, `files_read`, `records`, `columns`, `bytes` and `folder`.

    Args:
        columns: Names or patterns of the columns to keep. By default, those whose values are small.
    """
    names = None if columns is None else names_of(columns)
    files, reading = files_of(inputs, options)
    report: dict[str, Any] = json.loads(_native.cache(files, names, reading))
    return report


def list_cache(inputs: Inputs | Dataset | None = None, **options: Unpack[ReadOptions]) -> list[dict[str, Any]]:
    """The column cache's entries for `inputs`, or all of them.

    Each has `file`, `decoding`, `records`, `columns`, `bytes` and `is_outdated`.
    """
    files, reading = (None, local_words(options)) if inputs is None else files_of(inputs, options)
    listed = _native.list_cache(files, reading)
    entries: list[dict[str, Any]] = json.loads(listed)
    return entries


def clear_cache(inputs: Inputs | Dataset | None = None, **options: Unpack[ReadOptions]) -> int:
    """Remove the column cache's entries for `inputs`, or all of them, and return their number."""
    files, reading = (None, local_words(options)) if inputs is None else files_of(inputs, options)
    return _native.clear_cache(files, reading)
