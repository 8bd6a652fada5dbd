"""Arrow IPC, as a file (Feather) or as a stream."""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any

import pyarrow as pa

from crosstally.model.column import Part
from crosstally.sources.files.open_file import OpenFile
from crosstally.sources.streams import arrow_batches

_FILE_MAGIC = b"ARROW1"


def opened(file: OpenFile, fields: list[int]) -> Any:
    options = pa.ipc.IpcReadOptions(included_fields=fields)
    if file.handle.read_at(len(_FILE_MAGIC), 0) != _FILE_MAGIC:
        return pa.ipc.open_stream(file.stream(), options=options)
    return pa.ipc.open_file(file.handle, options=options)


def read(file: OpenFile) -> Iterator[Part]:
    schema = opened(file, []).schema
    fields = file.stored_fields(schema)
    reader = opened(file, sorted({schema.names.index(field.path[0]) for field in fields.values()}))
    is_stream = isinstance(reader, pa.RecordBatchReader)
    pieces = reader if is_stream else map(reader.get_batch, range(reader.num_record_batches))
    return ([batch] for batch in arrow_batches(pieces, reader.schema, fields))
