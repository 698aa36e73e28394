"""Writes rows that Python has."""

from __future__ import annotations

import os
import pathlib
from collections.abc import Iterator

from . import _native
from ._arguments import Steps, Target, Words, as_stream, is_read_first
from ._errors import Error, ExistsError


def write_table(table: object, steps: Steps, target: Target, options: Words) -> int:
    _native.check_writing(target, options)
    output = target[0]
    if is_read_first(table) and not _is_pipe(output):
        _check_output_is_free(target, options)
    stream = as_stream(table, _spill_folder(output))
    try:
        return _native.write(stream, steps, target, options)
    except Error:
        failure = getattr(stream, "failure", None)
        if not isinstance(failure, BaseException):
            raise
    raise failure


def _is_pipe(output: str) -> bool:
    return output == "-" or (os.path.exists(output) and not os.path.isfile(output) and not os.path.isdir(output))


def _spill_folder(output: str) -> str | None:
    """Beside local output, where there has to be room for the rows anyway. The temporary folder may be in memory."""
    if "://" in output or _is_pipe(output):
        return None
    path = pathlib.Path(output).absolute()
    nearest = next(folder for folder in [path, *path.parents] if folder.is_dir())
    return str(nearest) if os.access(nearest, os.W_OK) else None


def _check_output_is_free(target: Target, options: Words) -> None:
    """Starts a write that fails at its first row, so that no generator is used up for an output that is refused."""
    import pyarrow as pa

    from ._streams import Stream

    def failing() -> Iterator[pa.RecordBatch]:
        yield from ()
        raise InterruptedError

    try:
        _native.write(Stream(pa.schema({"id": pa.int64()}), failing()), {}, target, options)
    except ExistsError:
        raise
    except Error:
        # That is the failure of the first row, or about columns that only the real rows have.
        pass
