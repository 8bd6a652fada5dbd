"""Rows that arrive in pieces, gathered into batches that are worth counting."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator, Mapping
from typing import Any, TypeVar

import polars as pl

from crosstally.model.column import BATCH_ROWS, Column, PartSets
from crosstally.model.request import Request
from crosstally.sources.base import LocalSource, position
from crosstally.sources.columns import from_arrow

T = TypeVar("T")


def at_least_one(items: Iterable[T], empty: Callable[[], T]) -> Iterator[T]:
    """A source with no rows must still show its columns and their types."""
    items = iter(items)
    first = next(items, None)
    yield empty() if first is None else first
    del first
    yield from items


def stream(plan: pl.LazyFrame, rows: int = BATCH_ROWS) -> Iterator[pl.DataFrame]:
    """A plan's rows in batches, of which there is at least one."""
    frames = plan.collect_batches(chunk_size=rows, maintain_order=True, engine="streaming")
    yield from at_least_one(frames, lambda: pl.DataFrame(schema=plan.collect_schema()))


class ArrowStream(LocalSource):
    """Anything with `__arrow_c_stream__`. It can be read once."""

    def __init__(self, stream: Any) -> None:
        self._stream = stream

    def part_sets(self, request: Request) -> PartSets:
        import pyarrow as pa

        reader = pa.RecordBatchReader.from_stream(self._stream)
        names = reader.schema.names
        columns = {role: names[position(name, names)] for role, name in request.column_names("a stream").items()}
        return [([batch] for batch in arrow_batches(reader, reader.schema, columns, keep_order=True))]


def arrow_batches(
    pieces: Iterable[Any], schema: Any, names: Mapping[str, str], *, keep_order: bool = False
) -> Iterator[dict[str, Column]]:
    """Arrow record batches of any size as at least one batch that is worth counting. `names` go by role."""
    import pyarrow as pa

    pieces = at_least_one(pieces, lambda: pa.RecordBatch.from_pylist([], schema))
    for table in gathered((by_role(piece, names) for piece in pieces), BATCH_ROWS):
        yield arrow_columns(table, names, keep_order=keep_order)


def by_role(piece: Any, names: Mapping[str, str]) -> Any:
    return piece.select(list(names.values())).rename_columns(list(names))


def arrow_columns(table: Any, names: Mapping[str, str], *, keep_order: bool = False) -> dict[str, Column]:
    columns = zip(table.column_names, table.columns, strict=True)
    return {role: from_arrow(column, repr(names.get(role)), keep_order=keep_order) for role, column in columns}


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
