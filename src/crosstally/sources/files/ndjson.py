"""Newline-delimited JSON."""

from __future__ import annotations

import codecs
import glob
import io
import itertools
from collections.abc import Iterator, Mapping
from contextlib import contextmanager

import polars as pl

from crosstally.errors import CrosstallyError
from crosstally.model.column import BATCH_ROWS, Batch, Column, Part, TextFormat
from crosstally.sources.files.open_file import OpenFile

_HEAD_LINES = 1000
_BLOCK_BYTES = 1 << 22
# From this size on, DuckDB makes up for the time that it takes to load.
LARGE_BYTES = 1 << 26


def read(file: OpenFile) -> Iterator[Part]:
    """Values are read as text and typed on the cells: a type guessed from the first lines would turn a later
    0.5 into 0. Those lines only say which columns hold JSON strings, which stay text."""
    schema = schema_of(file)
    columns = file.stored_columns(list(schema))
    for name in columns.values():
        if schema[name].is_nested():
            raise CrosstallyError(f"{name!r} in {file.quoted_name} holds lists or objects, not single values.")
    spellings = {name: TextFormat(quoted=schema[name] == pl.String) for name in columns.values()}

    def batch(frame: pl.DataFrame) -> dict[str, Column]:
        return {role: Column(frame[name], text_format=spellings[name]) for role, name in columns.items()}

    def parsed(block: bytes) -> Iterator[Batch]:
        with _parsing(file):
            yield batch(pl.read_ndjson(block, schema=dict.fromkeys(spellings, pl.String)))

    if counted := _counted_by_duckdb(file, list(spellings)):
        cells, counts = counted
        return iter([[batch(cells) | {"counts": Column(counts)}]])
    return map(parsed, _blocks(file))


def _lines(file: OpenFile) -> io.BufferedReader:
    lines = io.BufferedReader(file.stream())
    lines.read(len(codecs.BOM_UTF8) if lines.peek().startswith(codecs.BOM_UTF8) else 0)
    return lines


def _blocks(file: OpenFile) -> Iterator[bytes]:
    """Polars could read the file itself, but it would map it, and crash the process if it were then cut short."""
    lines = _lines(file)
    while block := lines.read(_BLOCK_BYTES) + lines.readline():
        if not block.isspace():
            yield block


def schema_of(file: OpenFile) -> Mapping[str, pl.DataType]:
    """The columns of the first lines, and of as many more as it takes to find a value in each one requested."""
    head = b"".join(itertools.islice((line for line in _lines(file) if line.strip()), _HEAD_LINES))
    schema: dict[str, pl.DataType] = {}
    for block in itertools.chain([head], _blocks(file)):
        with _parsing(file):
            found = pl.scan_ndjson(block, infer_schema_length=None).collect_schema()
        schema |= {name: dtype for name, dtype in found.items() if schema.get(name, pl.Null) == pl.Null}
        if all(
            schema[name] != pl.Null if name in schema else name in file.folder_values for name in file.columns.values()
        ):
            break
    return schema


@contextmanager
def _parsing(file: OpenFile) -> Iterator[None]:
    try:
        yield
    except pl.exceptions.ComputeError:
        raise CrosstallyError(
            f"Cannot read {file.quoted_name}: it is truncated, or is not one JSON object a line. JSON has no NaN, "
            "so write null for it."
        ) from None


def _counted_by_duckdb(file: OpenFile, names: list[str]) -> tuple[pl.DataFrame, pl.Series] | None:
    """The cells and their counts, 1.6x sooner on 150 MB than from Polars, which is left to explain faults."""
    path = str(file.version.path)
    if not file.may_count_ahead or file.version.size < LARGE_BYTES or glob.has_magic(path):
        return None
    import duckdb

    from crosstally.engines.duckdb import connect

    types = dict.fromkeys(names, "VARCHAR")
    try:
        with connect() as connection:
            rows = connection.read_json(path, columns=types, format="newline_delimited", hive_partitioning=False)
            *keys, counts = rows.aggregate("*, count(*)").limit(BATCH_ROWS).pl()
    except duckdb.Error:
        return None
    # DuckDB opened the path anew, so it may have met another version.
    if len(counts) == BATCH_ROWS or file.version.has_changed():
        return None
    return pl.DataFrame(dict(zip(names, keys, strict=True))), counts
