"""Parquet: which of two readers suits a file, and the one that is a Polars scan."""

from __future__ import annotations

import itertools
import re
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from typing import Any

import polars as pl
import pyarrow as pa
import pyarrow.parquet as pq

from crosstally.errors import CrosstallyError
from crosstally.model import tallyfile
from crosstally.model.cells import Cells
from crosstally.model.column import BATCH_ROWS, Column, Part
from crosstally.model.request import Request
from crosstally.sources.base import position
from crosstally.sources.columns import to_column
from crosstally.sources.files import row_groups
from crosstally.sources.files.file import File
from crosstally.sources.files.open_file import OpenFile, folder_column
from crosstally.sources.lazy import PolarsLazy
from crosstally.sources.pruning import pushed_down, without_filter
from crosstally.sources.streams import stream
from crosstally.util import dtypes

# Up to this many rows are held at once: a row group, or a run of small files.
MOST_ROWS = 2 * BATCH_ROWS
_MOST_FILES = 512
_FILE = "\0file"
_PLAIN_TYPE = re.compile(r"(large_)?string(_view)?|u?int\d+|bool|float|double")
_PLAIN_OR_TIME = re.compile(rf"{_PLAIN_TYPE.pattern}|date32.*|timestamp\[[mu]s.*")


def read(file: OpenFile) -> Iterator[Part]:
    footer, schema = footer_of(file)
    if schema is not None:
        fields, groups = file.stored_fields(schema), row_groups.wanted(file, footer)
        columns = [schema.field(field.path[0]) for field in fields.values()]
        can_skip = len(groups) < footer.num_row_groups and all(_PLAIN_OR_TIME.fullmatch(_type_name(c)) for c in columns)
        if can_skip or _needs_arrow(file, schema) or _suits_arrow(footer.metadata, columns):
            yield from row_groups.read(file, footer, fields, groups)
            return
    if file.version.store:
        raise CrosstallyError(f"{file.quoted_name} has a type that is read only from local files. Download it first.")
    with file.reading(by_path=True):  # given a handle, Polars would load or map the whole file
        scan = _PolarsScan(file, [file.version])
        yield from ([scan.batch(frame)] for frame in stream(scan.plan))


def counted_while_filtering(file: OpenFile) -> Cells | None:
    """Polars decodes only the rows that its own scan's filter keeps: on 10M rows, 1.2x to 3x faster than the loop."""
    assert file.request.filter
    with file.reading(by_path=True):
        footer, schema = footer_of(file)
        if schema is None or _needs_arrow(file, schema) or footer.metadata.num_rows > MOST_ROWS * footer.num_row_groups:
            return None
        if not all(name in schema.names and _is_alike(schema.field(name)) for name in file.columns.values()):
            return None
        scan = pl.scan_parquet(file.version.path, glob=False, hive_partitioning=False)
        plan, is_filtered = pushed_down(file.request.filter, scan)
        return PolarsLazy(plan).count(without_filter(file.request)) if is_filtered else None


def _is_alike(field: Any) -> bool:
    """Whether every reader gives the column the same type and values."""
    return not pa.types.is_dictionary(field.type) and bool(_PLAIN_OR_TIME.fullmatch(_type_name(field)))


def footer_of(file: OpenFile) -> tuple[Any, Any]:
    """A reader with the file's metadata, and its schema, unless it has 128-bit integers, which Arrow lacks."""
    reader, schema = pq.ParquetReader(), None
    with suppress(pa.ArrowNotImplementedError):
        # Without extensions, which came in PyArrow 21, JSON passes for plain text.
        reader.open(file.handle, **{"arrow_extensions_enabled": True} if pa.__version__ >= "21" else {})
        schema = reader.schema_arrow
    metadata = reader.metadata
    if tallyfile.METADATA_KEY.encode() in (metadata.metadata or {}):
        raise CrosstallyError(f"{file.quoted_name} is a saved tally, not rows. Pass it with no column names.")
    if metadata.num_rows != sum(metadata.row_group(group).num_rows for group in range(metadata.num_row_groups)):
        raise OSError(row_groups.WRONG_FOOTER)
    return reader, schema


def _suits_arrow(metadata: Any, fields: Sequence[Any]) -> bool:
    """On 10M rows, Arrow is 1.4x to 1.5x faster on text, and Polars 1.2x to 1.5x on integers. Polars also takes
    longer to start, and holds a row group whole."""
    if metadata.num_rows > MOST_ROWS * metadata.num_row_groups:
        return True
    names = set(map(_type_name, fields))
    # On other types the two readers differ, and a folder's files may go to either.
    is_plain = all(map(_PLAIN_TYPE.fullmatch, names))
    return is_plain and (any("string" in name for name in names) or metadata.num_rows <= BATCH_ROWS)


def _type_name(field: Any) -> str:
    if b"ARROW:extension:name" in (field.metadata or {}):
        return "extension"
    return str(field.type.value_type if pa.types.is_dictionary(field.type) else field.type)


def _needs_arrow(file: OpenFile, schema: Any) -> bool:
    """Arrow reads remote files, and one leaf of a struct. And Polars cannot open a file with a zone such as +05:30
    in any column, at any depth, though whole hours will do."""
    if file.version.store or any(len(field.path) > 1 for field in file.stored_fields(schema).values()):
        return True
    return any(re.search(r"tz=[+-](?!(0\d|1[0-2]):?00)", str(kind)) for kind in schema.types)


def read_in_runs(files: Sequence[File], request: Request, read_one: Callable[[File], Iterator[Part]]) -> Iterator[Part]:
    """Small files go to Polars together: 4x faster than opening each from Python, on 1,000 files of 1,000 rows."""
    start = 0
    while start < len(files):
        first = OpenFile(files[start], request)
        with first.reading():
            footer, schema = footer_of(first)
        length = max(1, min(_MOST_FILES, BATCH_ROWS // max(footer.metadata.num_rows, 1)))
        run, start = files[start : start + length], start + length
        if len(run) == 1:
            yield from read_one(run[0])
        elif schema is not None and _needs_arrow(first, schema):
            yield from (itertools.chain.from_iterable(read_one(file)) for file in run)
        else:
            yield _read_run(first, run, read_one)


def _read_run(first: OpenFile, run: Sequence[File], read_one: Callable[[File], Iterator[Part]]) -> Part:
    """One batch, unless the run proves large, damaged, changed, or of unlike schemas, which Polars refuses."""
    batches, unread = [], run
    with suppress(OSError, pl.exceptions.PolarsError, pl.exceptions.PanicException):
        scan = _PolarsScan(first, run)
        if all(name in file.folder_values() for name in scan.in_folders.values() for file in run):
            frame = next(stream(scan.plan, MOST_ROWS))  # not `head`, which would trust the footers' counts
            if frame.height < MOST_ROWS and not any(file.has_changed() for file in run):
                # Polars skips a file whose footer counts no rows, whatever its row groups hold.
                places = frame[_FILE]
                seen = set(places.filter(places.ne_missing(places.shift())))  # sooner than `unique`
                batches, unread = [scan.batch(frame)], [file for place, file in enumerate(run) if place not in seen]
    yield from batches
    yield from (batch for file in unread for part in read_one(file) for batch in part)


class _PolarsScan:
    """The plan that reads some files' columns, and the way from its frames to batches."""

    def __init__(self, first: OpenFile, files: Sequence[File]) -> None:
        self._files, paths = files, [str(file.path) for file in files]
        scan = pl.scan_parquet(paths, glob=False, hive_partitioning=False, include_file_paths=_FILE)
        schema = scan.collect_schema()
        names = schema.names()[:-1]
        self._stored = stored = first.stored_columns(names)
        selected = {role: pl.nth(position(name, names, first.quoted_name)) for role, name in stored.items()}
        # Categories of our own keep the codes dense. A file's stored Enum declares no order.
        self._categories = {
            role: pl.Categories.random() for role, name in stored.items() if dtypes.is_text(schema[name])
        }
        for role, categories in self._categories.items():
            text = selected[role] if schema[stored[role]] == pl.String else selected[role].cast(pl.String)
            selected[role] = text.cast(pl.Categorical(categories))
        # One file's folders are constants, which `Files` adds as it does for every format.
        self.in_folders = {}
        if len(files) > 1:
            self.in_folders = {role: name for role, name in first.columns.items() if role not in stored}
            selected[_FILE] = pl.col(_FILE).cast(pl.Enum(paths)).to_physical()
        self.plan = scan.select(**selected)

    def batch(self, frame: pl.DataFrame) -> dict[str, Column]:
        batch = {
            role: folder_column([file.folder_values()[name] for file in self._files], frame[_FILE])
            for role, name in self.in_folders.items()
        }
        for role, name in self._stored.items():
            if role in self._categories:
                batch[role] = Column(frame[role].to_physical(), self._categories[role].to_series())
            else:
                batch[role] = to_column(frame[role], repr(name))
        return batch
