"""The commands that report, as functions. They give the dictionaries that the commands print with `--json`."""

from __future__ import annotations

import json
from collections.abc import Iterable, Mapping
from html import escape
from typing import TYPE_CHECKING, Any, Literal, overload

from . import _native
from ._arguments import (
    Inputs,
    OpenOptions,
    Path,
    ReadOptions,
    as_stream,
    is_table,
    local_words,
    names_of,
    path_or_none,
    paths,
    steps_of,
)
from ._errors import UsageError
from ._lazy import Dataset

if TYPE_CHECKING:
    from typing_extensions import Unpack

# The options that say what a table is held to, however it was read.
_FOR_VERDICTS = ("schema", "environment")


class _WithPage(dict[str, Any]):
    _page: str

    def to_html(self) -> str:
        """One self-contained page, with histograms."""
        return self._page

    def _repr_html_(self) -> str | None:
        if not self._page:
            return None
        # The frame keeps the page's styles out of the notebook.
        style = "width:100%;height:40em;border:0;resize:vertical"
        return f'<iframe sandbox="" style="{style}" srcdoc="{escape(self._page)}"></iframe>'


class Inspection(_WithPage):
    """What `tfarrow.inspect` has found: `records`, `files`, `features` and so on."""


class Comparison(_WithPage):
    """What `tfarrow.compare` has found: `features`, `shared_rows`, `a`, `b` and so on."""

    @property
    def ok(self) -> bool:
        """Whether nothing is past `max_drift`, or past a threshold of the schema."""
        return not self.get("exceeded")


class CheckReport(dict[str, Any]):
    """What `tfarrow.check` has found: `files`, `records`, `findings` and so on."""

    @property
    def ok(self) -> bool:
        """Whether nothing is damaged, missing or against the schema."""
        return not self["findings"]


def _input(table: Any) -> object:
    """A data set, a list of paths or an Arrow stream, as the native module takes them."""
    if isinstance(table, Dataset):
        return table._source
    return as_stream(table) if is_table(table) else paths(table)


def inspect(
    inputs: Inputs | object,
    *,
    html: Path | None = None,
    overwrite: bool = False,
    **options: Unpack[OpenOptions],
) -> Inspection:
    """Read every record, and report what is in each feature.

    Args:
        inputs: Files as `read` takes them, a data set, a result, a frame or anything with `__arrow_c_stream__`.
        html: Also write the report here as a page.
        overwrite: Replace that page if it exists.
        options: Those of `read`. The page shows the images of the rows that they choose.
    """
    steps, reading = steps_of(options)
    table = _input(inputs)
    if not isinstance(table, list):
        _refuse_reading_options(reading)
    report, page = _native.inspect(table, steps, path_or_none(html), overwrite, local_words(reading))
    inspection = Inspection(json.loads(report))
    inspection._page = page
    return inspection


def compare(
    a: Inputs | object,
    b: Inputs | object | None = None,
    *,
    key: str | Iterable[str] | None = None,
    max_drift: float | None = None,
    html: Path | None = None,
    overwrite: bool = False,
    **options: Unpack[OpenOptions],
) -> Comparison:
    """Report how each feature of `b` differs from that of `a`, and which rows they share or repeat.

    Args:
        a: Any table that `inspect` takes.
        b: Another. Without it, the report has only `a`, with its duplicates.
        key: Rows are equal if these columns are. The default is all that are compared.
        max_drift: A feature that differs by more, in either measure, is listed in `drifted`. Then `ok` is false.
        html: Also write the report here as a page.
        overwrite: Replace that page if it exists.
        options: Those of `read`, for both. `columns` and `exclude` may name what only one of them has.
            `schema` gives features their own thresholds.
    """
    steps, reading = steps_of(options)
    tables = [_input(a), None if b is None else _input(b)]
    if not any(isinstance(table, list) for table in tables):
        _refuse_reading_options(reading, but=_FOR_VERDICTS)
    comparing: dict[str, object] = {
        "columns": steps.pop("columns", None),
        "exclude": steps.pop("exclude", []),
        "key": names_of(key or []),
        "max_drift": max_drift,
        "html": path_or_none(html),
        "overwrite": overwrite,
    }
    report, page = _native.compare(tables[0], tables[1], steps, comparing, local_words(reading))
    comparison = Comparison(json.loads(report))
    comparison._page = page
    return comparison


def _refuse_reading_options(options: Mapping[str, Any], but: Iterable[str] = ()) -> None:
    for name in options.keys() - {"threads", "memory_limit", "anonymous", *but}:
        raise UsageError(f"{name} is for files that are named by path", "`tfarrow.open` takes it too")


def check(
    inputs: Inputs | object, *, images: bool = False, salvage: Path | None = None, **options: Unpack[ReadOptions]
) -> CheckReport:
    """Read every record, and report all the damage, and all that breaks `schema` or `type`.

    Neither raises anything: look at `ok`.

    Args:
        inputs: Any table that `inspect` takes.
        images: Also decode every image, and report the broken ones. `image_columns` says where it has looked.
        salvage: Copy every record that passes, unchanged, to files in this folder.
    """
    if options.get("unnest"):
        raise UsageError("check takes the rows as they are stored", "give it `tfarrow.open(…).unnest(…)`")
    table = _input(inputs)
    if not isinstance(table, list):
        _refuse_reading_options(options, but=_FOR_VERDICTS)
    return CheckReport(json.loads(_native.check(table, path_or_none(salvage), images, local_words(options))))


@overload
def schema(
    inputs: Inputs | object, *, rules: bool = False, tensorflow: Literal[False] = False, **options: Unpack[ReadOptions]
) -> dict[str, Any]: ...
@overload
def schema(inputs: Inputs | object, *, tensorflow: Literal[True], **options: Unpack[ReadOptions]) -> str: ...
def schema(
    inputs: Inputs | object, *, rules: bool = False, tensorflow: bool = False, **options: Unpack[ReadOptions]
) -> dict[str, Any] | str:
    """The schema file of these inputs. Save it as JSON, and `schema=` reads or checks other files by it.

    Args:
        inputs: Any table that `inspect` takes.
        rules: Read every record, and add the rules that they all keep.
        tensorflow: Read every record, and give the text of a module whose `features` parse them with `tf.io`.
    """
    steps, _ = steps_of({"unnest": options.get("unnest")})
    table = _input(inputs)
    if not isinstance(table, list):
        _refuse_reading_options(options, but=["unnest"])
    if tensorflow and rules:
        raise UsageError("rules are for a schema file, and not for tensorflow=True")
    if tensorflow:
        return _native.tensorflow_schema(table, steps, local_words(options))
    described: dict[str, Any] = json.loads(_native.schema(table, steps, rules, local_words(options)))
    return described
