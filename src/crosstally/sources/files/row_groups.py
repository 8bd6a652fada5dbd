"""Parquet through Arrow, which hands over the codes of dictionary pages as they are, and can stop between pages."""

from __future__ import annotations

import itertools
import math
from collections.abc import Iterator, Mapping
from functools import lru_cache
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from crosstally.engines import coded
from crosstally.model.column import BATCH_ROWS, Part
from crosstally.sources.files.open_file import OpenFile
from crosstally.sources.streams import arrow_batches, arrow_columns, by_role, gathered
from crosstally.util.codes import Array
from crosstally.util.parallel import workers

# At most this many rows are decoded at a time.
_PIECE_ROWS = 1 << 18
_BUFFER_BYTES = 1 << 20
# A row group is counted by itself if it has this many rows for each cell that it could have.
_ROWS_A_CELL = 32
WRONG_FOOTER = "It does not hold the rows that its footer counts"


def read(file: OpenFile, footer: Any, columns: Mapping[str, str]) -> Iterator[Part]:
    """A part for each run of row groups. `footer` is a reader that has opened the file."""
    metadata = footer.metadata
    if not metadata.num_rows:
        yield arrow_batches([], footer.schema_arrow, columns)
        return
    leaves = [leaf for leaf, path in enumerate(footer.column_paths) if path[0] in columns.values()]
    groups = range(metadata.num_row_groups)
    rows = min(max(metadata.num_rows // (4 * workers()), _PIECE_ROWS), 2 * BATCH_ROWS)
    length = max(rows * len(groups) // metadata.num_rows, 1)
    for start in groups[::length]:
        yield _batches(_pieces(file, metadata, groups[start : start + length], leaves), columns, file)


def _pieces(file: OpenFile, metadata: Any, groups: range, leaves: list[int]) -> Iterator[Any]:
    # DELTA-encoded pages cannot be read as a dictionary.
    chunks = list(map(metadata.row_group, groups))
    as_codes = [leaf for leaf in leaves if not any("DELTA" in str(chunk.column(leaf).encodings) for chunk in chunks)]
    reader = pq.ParquetReader()
    reader.open(file.handle, metadata=metadata, read_dictionary=as_codes, buffer_size=_BUFFER_BYTES, pre_buffer=False)
    # A piece ends with its row group, so a size that is no multiple of theirs would leave scraps.
    rows = max(chunks[0].num_rows, 1)
    unread = sum(chunk.num_rows for chunk in chunks)
    for piece in reader.iter_batches(_PIECE_ROWS // rows * rows or _PIECE_ROWS, groups, leaves, use_threads=False):
        unread -= len(piece)
        yield piece
    if unread:
        raise OSError(WRONG_FOOTER)


def _batches(pieces: Iterator[Any], columns: Mapping[str, str], file: OpenFile) -> Part:
    pieces = (by_role(piece, columns) for piece in pieces)
    if file.may_count_ahead:
        pieces = map(_counted, pieces)
    for _, alike in itertools.groupby(pieces, lambda piece: piece.num_columns):
        for table in gathered(alike, BATCH_ROWS // 4):
            # Arrow's reader checks neither that a code is in its dictionary nor that text is UTF-8.
            table.validate(full=True)
            yield arrow_columns(table, columns)


def _counted(piece: Any) -> Any:
    """A row for each possible cell, with its `counts`. On 10M rows of text, 1.5x faster than recoding the rows."""
    keys = piece.columns
    if not all(isinstance(key, pa.DictionaryArray) and not key.null_count for key in keys):
        return piece
    dictionaries = [key.dictionary for key in keys]
    sizes = list(map(len, dictionaries))
    if not 0 < math.prod(sizes) * _ROWS_A_CELL <= len(piece):
        return piece
    rows = [np.from_dlpack(key.indices).view(f"u{key.type.byte_width}") for key in keys]
    if any(column.max() >= size for column, size in zip(rows, sizes, strict=True)):
        return piece  # damaged
    pairs = zip(_every_cell(*sizes), dictionaries, strict=True)
    cells = [pa.DictionaryArray.from_arrays(codes, dictionary, safe=False) for codes, dictionary in pairs]
    counts = _in_arrow(coded.count_table(rows, sizes))
    return pa.RecordBatch.from_arrays([*cells, counts], [*piece.schema.names, "counts"])


@lru_cache(maxsize=16)
def _every_cell(*sizes: int) -> list[Any]:
    return [_in_arrow(codes.ravel(), np.int32) for codes in np.indices(sizes)]


def _in_arrow(integers: Array, dtype: type = np.int64) -> Any:
    """Arrow's own conversions, either way, import pandas. That takes as long as counting 50 million rows."""
    buffers = [None, pa.py_buffer(integers.astype(dtype))]
    return pa.Array.from_buffers(pa.from_numpy_dtype(dtype), len(integers), buffers)
