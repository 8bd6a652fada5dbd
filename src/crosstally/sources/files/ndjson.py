"""Newline-delimited JSON."""

from __future__ import annotations

import glob
from collections.abc import Iterator, Mapping

import polars as pl

from crosstally.engines.batches import BATCH_ROWS, Batch, Column, Part
from crosstally.errors import CrosstallyError
from crosstally.sources.files.wanted import Wanted
from crosstally.sources.streams import stream
from crosstally.spelling import Spelling

_HEAD_LINES = 1000
# From this size on, DuckDB makes up for the time that it takes to load.
LARGE_BYTES = 1 << 26


def read(wanted: Wanted) -> Iterator[Part]:
    try:
        yield from _parts(wanted)
    except pl.exceptions.ComputeError:
        raise CrosstallyError(
            f"Cannot read {wanted.where}: it is truncated, or is not one JSON object a line. JSON has no NaN, "
            "so write null for it."
        ) from None


def _parts(wanted: Wanted) -> Iterator[Part]:
    """Values are read as text and typed on the cells: a type guessed from the first lines would turn a later
    0.5 into 0. Those lines only say which columns hold JSON strings, which stay text."""
    with wanted.path.open("rb") as file:
        schema = pl.scan_ndjson(file, infer_schema_length=_HEAD_LINES).collect_schema()
        if any(name not in schema and name not in wanted.optional for name in wanted.columns.values()):
            schema = pl.scan_ndjson(file, infer_schema_length=None).collect_schema()
        columns = wanted.among(schema.names())
        for name in columns.values():
            if schema[name].is_nested():
                raise CrosstallyError(f"{name!r} in {wanted.where} holds lists or objects, not single values.")
        spellings = {name: None if schema[name] == pl.String else Spelling() for name in columns.values()}
        if cells := _counted_by_duckdb(wanted, columns, spellings):
            yield [cells]
            return
        for frame in stream(pl.scan_ndjson(file, schema=dict.fromkeys(spellings, pl.String))):
            yield [{role: Column(frame[name], spelling=spellings[name]) for role, name in columns.items()}]


def _counted_by_duckdb(
    wanted: Wanted, columns: Mapping[str, str], spellings: Mapping[str, Spelling | None]
) -> Batch | None:
    """DuckDB parses JSON nearly twice as fast as Polars, which is left to stream numbers and to explain faults."""
    request, path = wanted.request, str(wanted.path)
    if request.numbers or request.options.engine or glob.has_magic(path) or wanted.path.stat().st_size < LARGE_BYTES:
        return None
    import duckdb

    from crosstally.engines.duckdb import connect

    types = dict.fromkeys(spellings, "VARCHAR")
    keys = ", ".join(f"#{list(types).index(name) + 1} AS {role}" for role, name in columns.items())
    try:
        with connect() as connection:
            rows = connection.read_json(path, columns=types, format="newline_delimited", hive_partitioning=False)
            cells = rows.project(keys).aggregate("*, count(*) AS counts").limit(BATCH_ROWS).pl()
    except duckdb.Error:
        return None
    batch = {role: Column(cells[role], spelling=spellings[name]) for role, name in columns.items()}
    return batch | {"counts": Column(cells["counts"])} if cells.height < BATCH_ROWS else None
