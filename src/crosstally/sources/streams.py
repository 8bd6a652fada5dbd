"""Rows that arrive in pieces, gathered into batches that are worth counting."""

from __future__ import annotations

import queue
import threading
from collections.abc import Callable, Iterable, Iterator, Mapping
from itertools import chain
from typing import Any, NamedTuple, TypeVar

import polars as pl

from crosstally.errors import CrosstallyError, unknown
from crosstally.model.column import BATCH_ROWS, Column, Part, PartSets
from crosstally.model.request import Request
from crosstally.sources.base import LocalSource, field_path
from crosstally.sources.columns import from_arrow

T = TypeVar("T")

_SECONDS_TO_STOP = 1


def at_least_one(items: Iterable[T], empty: Callable[[], T]) -> Iterator[T]:
    """A source with no rows must still show its columns and their types."""
    items = iter(items)
    first = next(items, None)
    yield empty() if first is None else first
    del first
    yield from items


def stream(plan: pl.LazyFrame, rows: int = BATCH_ROWS) -> Iterator[pl.DataFrame]:
    """A plan's rows in batches, of which there is at least one."""
    yield from at_least_one(_frames(plan, rows), lambda: pl.DataFrame(schema=plan.collect_schema()))


def _frames(plan: pl.LazyFrame, rows: int) -> Iterator[pl.DataFrame]:
    """Polars' own `collect_batches` takes a panic, as on a damaged file, for the end of the rows."""
    handed: queue.SimpleQueue[pl.DataFrame | BaseException | None] = queue.SimpleQueue()
    room, abandoned = threading.Semaphore(), threading.Event()

    def hand_over(frame: pl.DataFrame) -> bool:
        if not abandoned.is_set():
            room.acquire()
            handed.put(frame)
        return abandoned.is_set()

    def run() -> None:
        try:
            plan.sink_batches(hand_over, chunk_size=rows, maintain_order=True, engine="streaming")
            handed.put(None)
        except BaseException as error:
            handed.put(error)

    (thread := threading.Thread(target=run, daemon=True)).start()
    try:
        while (item := handed.get()) is not None:
            if isinstance(item, BaseException):
                raise item
            room.release()
            yield item
    except GeneratorExit:
        abandoned.set()
        room.release()
        thread.join(_SECONDS_TO_STOP)  # a query that is still running when Python ends may crash it
        raise
    finally:
        abandoned.set()
        room.release()


class ArrowStream(LocalSource):
    """Anything with `__arrow_c_stream__`. It can be read once."""

    def __init__(self, stream: Any) -> None:
        self._stream = stream

    def part_sets(self, request: Request) -> PartSets:
        import pyarrow as pa

        reader = pa.RecordBatchReader.from_stream(self._stream)
        fields = arrow_fields(request.column_names("a stream"), reader.schema)
        return [([batch] for batch in arrow_batches(reader, reader.schema, fields, keep_order=True))]

    def emptied(self, request: Request) -> ArrowStream:
        """The columns with no rows."""
        import pyarrow as pa

        self._stream = pa.RecordBatchReader.from_stream(self._stream)
        return ArrowStream(pa.RecordBatchReader.from_batches(self._stream.schema, []))

    def first_parts(self, request: Request) -> PartSets:
        """A look at the rows, a piece at a time. Those that are seen are kept for the scan."""
        import pyarrow as pa

        reader, seen = pa.RecordBatchReader.from_stream(self._stream), list[Any]()
        fields = arrow_fields(request.column_names("a stream"), reader.schema)
        self._stream = pa.RecordBatchReader.from_batches(reader.schema, chain(seen, reader))

        def parts() -> Iterator[Part]:
            yield arrow_batches([], reader.schema, fields)
            for piece in reader:
                seen.append(piece)
                yield arrow_batches([piece], reader.schema, fields)

        return [parts()]


class ArrowField(NamedTuple):
    name: str  # as the caller wrote it
    path: tuple[str, ...]  # a column, and the fields within it


def arrow_fields(names: Mapping[str, str], schema: Any, where: str = "the table") -> dict[str, ArrowField]:
    """Where each role's column, or field of a struct, lies."""
    import pyarrow as pa

    fields, columns = {}, schema.names
    for role, name in names.items():
        place, path = field_path(name, columns, where)
        kind = schema.field(place).type
        for step in path:
            if not pa.types.is_struct(kind):
                raise CrosstallyError(f"There is no column {name!r} in {where}, and {kind} has no field {step!r}.")
            if kind.get_field_index(step) < 0:
                raise unknown("field", step, [field.name for field in kind], f"{name!r} of {where}")
            kind = kind.field(step).type
        fields[role] = ArrowField(name, (columns[place], *path))
    return fields


def arrow_batches(
    pieces: Iterable[Any], schema: Any, fields: Mapping[str, ArrowField], *, keep_order: bool = False
) -> Iterator[dict[str, Column]]:
    """Arrow record batches of any size as at least one batch that is worth counting. `fields` go by role."""
    import pyarrow as pa

    pieces = at_least_one(pieces, lambda: pa.RecordBatch.from_pylist([], schema))
    for table in gathered((by_role(piece, fields) for piece in pieces), BATCH_ROWS):
        yield arrow_columns(table, fields, keep_order=keep_order)


def by_role(piece: Any, fields: Mapping[str, ArrowField]) -> Any:
    columns = []
    for field in fields.values():
        column = piece.column(field.path[0])
        for step in field.path[1:]:  # unlike `field`, `flatten` keeps the struct's own nulls
            column = column.flatten()[column.type.get_field_index(step)]
        columns.append(column)
    return piece.from_arrays(columns, list(fields))


def arrow_columns(table: Any, fields: Mapping[str, ArrowField], *, keep_order: bool = False) -> dict[str, Column]:
    return {
        role: from_arrow(column, repr(fields[role].name if role in fields else role), keep_order=keep_order)
        for role, column in zip(table.column_names, table.columns, strict=True)
    }


def gathered(pieces: Iterable[Any], rows: int) -> Iterator[Any]:
    """Record batches as tables with at least so many rows each, but for the last."""
    import pyarrow as pa

    run: list[Any] = []
    held = 0
    for piece in pieces:
        run.append(piece)
        if (held := held + len(piece)) >= rows:
            yield pa.Table.from_batches(run)
            run, held = [], 0
    if run:
        yield pa.Table.from_batches(run)
