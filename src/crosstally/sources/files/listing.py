"""A file's columns, without reading its rows."""

from __future__ import annotations

import pyarrow as pa

from crosstally.errors import CrosstallyError
from crosstally.sources.files import ipc, ndjson, parquet
from crosstally.sources.files.header import HEAD_BYTES, find_header
from crosstally.sources.files.open_file import OpenFile


def columns(kind: str, file: OpenFile) -> dict[str, bool]:
    """Each column's name, and whether it holds single values."""
    if kind == "excel":
        from crosstally.sources.files import excel

        excel.convert(file)
    if kind in ("delimited", "excel"):
        fields = find_header(file.text().read(HEAD_BYTES), file).fields
        return {field.strip(): True for field in fields if field.strip()}
    if kind == "ndjson":
        return {name: not dtype.is_nested() for name, dtype in ndjson.schema_of(file).items()}
    schema = ipc.opened(file, []).schema if kind == "ipc" else parquet.footer_of(file)[1] if kind == "parquet" else None
    if schema is None:
        raise CrosstallyError(f"The columns of {file.quoted_name} cannot be listed. Name them with over (--over).")
    return {field.name: not pa.types.is_nested(field.type) for field in schema}
