"""Parquet through Arrow, which hands over the codes of dictionary pages as they are, and can stop between pages."""

from __future__ import annotations

import itertools
import math
from collections.abc import Iterator, Mapping, Sequence
from functools import lru_cache
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from crosstally.engines import coded
from crosstally.model.column import BATCH_ROWS, Part
from crosstally.sources.files.open_file import OpenFile
from crosstally.sources.pruning import arrow_filter
from crosstally.sources.streams import ArrowField, arrow_batches, arrow_columns, by_role, gathered
from crosstally.util.codes import Array
from crosstally.util.parallel import workers

# At most this many rows are decoded at a time.
_PIECE_ROWS = 1 << 18
_BUFFER_BYTES = 1 << 20
# A row group is counted by itself if it has this many rows for each cell that it could have.
_ROWS_A_CELL = 32
WRONG_FOOTER = "It does not hold the rows that its footer counts"


def wanted(file: OpenFile, footer: Any) -> Sequence[int]:
    """The row groups whose statistics leave room for a row that the filter keeps."""
    where, groups = file.request.filter, range(footer.num_row_groups)
    if where is None or len(groups) < 2 or (condition := arrow_filter(where, footer.schema_arrow)) is None:
        return groups
    import pyarrow.dataset

    fragment = pyarrow.dataset.ParquetFileFormat().make_fragment(file.handle)
    return [group.id for group in fragment.subset(condition).row_groups]


def read(file: OpenFile, footer: Any, fields: Mapping[str, ArrowField], groups: Sequence[int]) -> Iterator[Part]:
    """A part for each run of row groups. `footer` is a reader that has opened the file."""
    metadata = footer.metadata
    if not metadata.num_rows or not groups:
        yield arrow_batches([], footer.schema_arrow, fields)
        return
    paths = {field.path for field in fields.values()}
    # Whether each leaf to read is a whole column or field, and not the elements of a list.
    leaves = {
        leaf: tuple(path) in paths
        for leaf, path in enumerate(footer.column_paths)
        if any(tuple(path[: len(start)]) == start for start in paths)
    }
    group_rows = metadata.num_rows / metadata.num_row_groups
    shares = workers() * (1 if file.version.store else 4)  # each part of a remote file costs requests
    rows = min(max(group_rows * len(groups) / shares, _PIECE_ROWS), 2 * BATCH_ROWS)
    length = max(round(rows / group_rows), 1)
    for start in range(0, len(groups), length):
        yield _batches(_pieces(file, metadata, groups[start : start + length], leaves), fields, file)


def _pieces(file: OpenFile, metadata: Any, groups: Sequence[int], leaves: Mapping[int, bool]) -> Iterator[Any]:
    # DELTA-encoded pages cannot be read as a dictionary.
    chunks = list(map(metadata.row_group, groups))
    as_codes = [
        leaf
        for leaf, is_whole in leaves.items()
        if is_whole and not any("DELTA" in str(chunk.column(leaf).encodings) for chunk in chunks)
    ]
    # Buffering ahead joins a remote file's many small reads into a few requests, but holds what they fetch.
    ahead = file.version.store is not None and sum(chunk.num_rows for chunk in chunks) <= 4 * BATCH_ROWS
    reader = pq.ParquetReader()
    reader.open(file.handle, metadata=metadata, read_dictionary=as_codes, buffer_size=_BUFFER_BYTES, pre_buffer=ahead)
    # A piece ends with its row group, so a size that is no multiple of theirs would leave scraps.
    rows = max(chunks[0].num_rows, 1)
    unread = sum(chunk.num_rows for chunk in chunks)
    size = _PIECE_ROWS // rows * rows or _PIECE_ROWS
    for piece in reader.iter_batches(size, groups, list(leaves), use_threads=False):
        unread -= len(piece)
        yield piece
    if unread:
        raise OSError(WRONG_FOOTER)


def _batches(pieces: Iterator[Any], fields: Mapping[str, ArrowField], file: OpenFile) -> Part:
    pieces = (by_role(piece, fields) for piece in pieces)
    if file.may_count_ahead:
        pieces = map(_counted, pieces)
    for _, alike in itertools.groupby(pieces, lambda piece: piece.num_columns):
        for table in gathered(alike, BATCH_ROWS // 4):
            # Arrow's reader checks neither that a code is in its dictionary nor that text is UTF-8.
            table.validate(full=True)
            yield arrow_columns(table, fields)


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
