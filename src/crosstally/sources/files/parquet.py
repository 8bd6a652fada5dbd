"""Parquet: which of two readers suits a file, and the one that is a Polars scan."""

from __future__ import annotations

import re
from collections.abc import Callable, Iterator, Sequence
from contextlib import closing, suppress
from typing import Any

import polars as pl
import pyarrow as pa
import pyarrow.parquet as pq

from crosstally import dtypes, tallyfile
from crosstally.engines.batches import BATCH_ROWS, Column, Part
from crosstally.errors import CrosstallyError
from crosstally.sources.columns import to_column
from crosstally.sources.files import row_groups
from crosstally.sources.files.wanted import Wanted, folder_key
from crosstally.sources.streams import stream

# Up to this many rows are held at once: a row group, or a run of small files.
MOST_ROWS = 2 * BATCH_ROWS
_MOST_FILES = 512
_FILE = "\0file"


def read(wanted: Wanted) -> Iterator[Part]:
    # Arrow cannot open a file that has 128-bit integers in any column.
    with suppress(pa.ArrowNotImplementedError), _opened(wanted) as reader:
        metadata, schema, paths = reader.metadata, reader.schema_arrow, reader.column_paths
        columns = wanted.among(schema.names)
        if _suits_arrow(metadata, [schema.field(name) for name in columns.values()]):
            return row_groups.read(wanted, metadata, columns, paths)
    scan = _Scan([wanted])
    return ([scan.batch(frame)] for frame in stream(scan.plan))


def _suits_arrow(metadata: Any, fields: Sequence[Any]) -> bool:
    """Polars decodes numbers faster, but it spells text out, takes longer to start, and holds a row group whole."""
    if metadata.num_rows > MOST_ROWS * metadata.num_row_groups:
        return True
    names = set(map(_type_name, fields))
    # On other types the two readers differ, and a folder's files may go to either.
    is_plain = all(re.fullmatch(r"(large_)?string(_view)?|u?int\d+|bool|float|double", name) for name in names)
    has_text = any("string" in name for name in names)
    return is_plain and metadata.num_rows > 0 and (has_text or metadata.num_rows <= BATCH_ROWS)


def _type_name(field: Any) -> str:
    if b"ARROW:extension:name" in (field.metadata or {}):
        return "extension"
    return str(field.type.value_type if pa.types.is_dictionary(field.type) else field.type)


def read_many(files: Sequence[Wanted], alone: Callable[[Wanted], Iterator[Part]]) -> Iterator[Part]:
    """Small files in runs, since opening each from Python would take far longer than counting it."""
    start = 0
    while start < len(files):
        length = 1
        with suppress(OSError, pa.ArrowException), _opened(files[start]) as reader:  # `alone` explains a fault
            length = int(max(1, min(_MOST_FILES, BATCH_ROWS // max(reader.metadata.num_rows, 1))))
        run, start = files[start : start + length], start + length
        yield from [_together(run, alone)] if len(run) > 1 else alone(run[0])


def _together(run: Sequence[Wanted], alone: Callable[[Wanted], Iterator[Part]]) -> Part:
    """One batch, unless the run proves large, damaged or of mixed types, which Polars refuses to cast."""
    batch = None
    with suppress(OSError, pl.exceptions.PolarsError, pl.exceptions.PanicException):
        scan = _Scan(run)
        if all(name in file.optional for file in run for name in scan.in_folders.values()):
            frame = scan.plan.head(MOST_ROWS).collect()
            batch = scan.batch(frame) if frame.height < MOST_ROWS else None
    yield from [batch] if batch else (batch for file in run for part in alone(file) for batch in part)


def _opened(wanted: Wanted) -> closing[Any]:
    reader = pq.ParquetReader()
    reader.open(str(wanted.path), arrow_extensions_enabled=True)  # or JSON would pass for plain text
    if tallyfile.METADATA_KEY.encode() in (reader.metadata.metadata or {}):
        raise CrosstallyError(f"{wanted.where} is a saved tally, not rows. Pass it with no column names.")
    return closing(reader)


class _Scan:
    """The plan that reads some files' columns, and the way from its frames to batches."""

    def __init__(self, files: Sequence[Wanted]) -> None:
        self._first, self._folders = files[0], {str(file.path): file.optional for file in files}
        paths = [str(file.path) for file in files]
        scan = pl.scan_parquet(
            paths, glob=False, hive_partitioning=False, extra_columns="ignore", include_file_paths=_FILE
        )
        schema = scan.collect_schema()
        stored = self._first.among(schema.names()[:-1])
        self.in_folders = {role: name for role, name in self._first.columns.items() if role not in stored}
        selected = {role: pl.nth(schema.names().index(name)) for role, name in stored.items()}
        # Categories of our own keep the codes dense. A file's stored Enum declares no order.
        self._categories = {
            role: pl.Categories.random() for role, name in stored.items() if dtypes.is_text(schema[name])
        }
        for role, categories in self._categories.items():
            text = selected[role] if schema[stored[role]] == pl.String else selected[role].cast(pl.String)
            selected[role] = text.cast(pl.Categorical(categories))
        # One file's folders are constants, which `Files` adds as it does for every format.
        self._keyed = bool(self.in_folders) and len(files) > 1
        if self._keyed:
            selected[_FILE] = pl.col(_FILE).cast(pl.Enum(list(self._folders)))
        self.plan = scan.select(**selected)

    def batch(self, frame: pl.DataFrame) -> dict[str, Column]:
        batch = {}
        for role, name in self._first.columns.items():
            if role in self.in_folders and not self._keyed:
                continue
            if role in self.in_folders:
                batch[role] = folder_key([keys[name] for keys in self._folders.values()], frame[_FILE].to_physical())
            elif role in self._categories:
                batch[role] = Column(frame[role].to_physical(), self._categories[role].to_series())
            else:
                batch[role] = to_column(frame[role], repr(name))
        return batch
