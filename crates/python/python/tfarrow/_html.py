"""The first rows of a table as HTML, for notebooks. All that comes from the data is escaped."""

from __future__ import annotations

from html import escape
from typing import TYPE_CHECKING

from . import _native

if TYPE_CHECKING:
    import pyarrow as pa

    from ._lazy import Lazy

ROWS = 10
COLUMNS = 60
LIST_ITEMS = 4
TEXT_CHARACTERS = 120


def preview(rows: Lazy) -> str:
    table = rows.head(ROWS + 1)
    shown = table.select(range(min(table.num_columns, COLUMNS))).slice(0, ROWS)
    media = _media(shown)
    header = "".join(f"<th>{_text(f.name)}<br><small>{_text(str(f.type))}</small></th>" for f in shown.schema)
    body = "".join(
        "<tr>"
        + "".join(f"<td>{_cell(column[row], own[row])}</td>" for column, own in zip(shown.columns, media, strict=True))
        + "</tr>"
        for row in range(shown.num_rows)
    )
    summary = f"The first {ROWS} rows" if table.num_rows > ROWS else f"Rows: {table.num_rows}"
    if table.num_columns > COLUMNS:
        summary += f"; {COLUMNS} of {table.num_columns} columns"
    # These classes keep a notebook from setting text between dollar signs as mathematics.
    return (
        '<div class="tex2jax_ignore mathjax_ignore" style="overflow-x:auto">'
        f"<table><thead><tr>{header}</tr></thead><tbody>{body}</tbody></table><p>{summary}</p></div>"
    )


def _text(text: str) -> str:
    shortened = text if len(text) <= TEXT_CHARACTERS else text[:TEXT_CHARACTERS] + "…"
    return escape("".join(c if c.isprintable() else repr(c)[1:-1] for c in shortened))


def _media(table: pa.Table) -> list[list[str]]:
    """For each column and each row, the pictures and the sounds that the gallery of `inspect` would show."""
    if table.num_rows == 0 or table.num_columns == 0:
        return [[] for _ in table.columns]
    return _native.media_cells(table.combine_chunks().to_batches()[0])


def _cell(value: pa.Scalar, media: str) -> str:
    import pyarrow as pa

    innermost = value.type
    while hasattr(innermost, "value_type"):
        innermost = innermost.value_type
    # A struct has other members beside its pictures.
    return media + _value(value) if pa.types.is_struct(innermost) or not media else media


def _value(value: pa.Scalar) -> str:
    import pyarrow as pa

    if not value.is_valid:
        return "<i>NULL</i>"
    if isinstance(value, pa.StructScalar):
        return "{" + ", ".join(f"{_text(f.name)}: {_value(value[n])}" for n, f in enumerate(value.type)) + "}"
    if isinstance(value, pa.ListScalar):
        # One step of an episode already fills a cell.
        most = 1 if pa.types.is_struct(value.values.type) else LIST_ITEMS
        more = [f"… {len(value)} items"] if len(value) > most else []
        return "[" + ", ".join([*map(_value, value.values[:most]), *more]) + "]"
    if pa.types.is_floating(value.type):
        return _text(value.cast(pa.string()).as_py())
    content = value.as_py()
    if isinstance(content, bytes):
        return escape(f"<{_native.media_kind(content) or 'binary'}, {len(content):,} bytes>")
    return _text(str(content))
