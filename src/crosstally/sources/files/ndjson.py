"""JSON objects, one a line or in an array."""

from __future__ import annotations

import codecs
import glob
import io
import itertools
import json
import re
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from functools import cache, partial
from typing import Any

import polars as pl

from crosstally.errors import CrosstallyError
from crosstally.model.column import BATCH_ROWS, Batch, Column, Part, TextFormat
from crosstally.model.request import Request
from crosstally.sources.base import field_path
from crosstally.sources.columns import to_column
from crosstally.sources.fields import field_name, field_of
from crosstally.sources.files.file import File
from crosstally.sources.files.json_array import as_lines
from crosstally.sources.files.open_file import OpenFile

_HEAD_BYTES = 1 << 16
_BLOCK_BYTES = 1 << 21
# From this size on, DuckDB makes up for the time that it takes to load.
LARGE_BYTES = 1 << 26


def among(files: Sequence[File], request: Request) -> Callable[[OpenFile], Iterator[Part]]:
    """A reader to which a field that only others of the `files` have is null, as in one file of them all."""

    @cache
    def is_in_any(name: str) -> bool:
        opened = (OpenFile(file, request) for file in files)
        return any(_has(name, schema_of(file), file) for file in opened)

    return partial(read, is_elsewhere=is_in_any)


def _has(name: str, schema: Mapping[str, Any], file: OpenFile) -> bool:
    with suppress(CrosstallyError):
        return bool(_field(name, schema, file))
    return False


def read(file: OpenFile, is_elsewhere: Callable[[str], bool] = lambda _: False) -> Iterator[Part]:
    """Values are read as text and typed on the cells: a type guessed from the first lines would turn a later
    0.5 into 0. Those lines only say which columns hold JSON strings, which stay text."""
    schema = schema_of(file)
    columns = file.stored_columns(schema)
    absent = [name for name in columns.values() if not _has(name, schema, file) and is_elsewhere(name)]
    schema = {**schema, **dict.fromkeys(absent, pl.Null())}
    found = {name: _field(name, schema, file) for name in columns.values()}
    lists = {name for name, (_, dtype) in found.items() if dtype == pl.List}
    for name, (_, dtype) in found.items():
        if dtype == pl.Struct:
            raise CrosstallyError(
                f"{name!r} in {file.quoted_name} holds objects, not single values. Name one field, as in "
                f"'{name}.label'. Each row must be an object of its own, as pandas writes with orient='records'."
            )

    def batch(frame: pl.DataFrame) -> dict[str, Column]:
        values = {name: field_of(frame[path[0]], path[1:], name) for name, (path, _) in found.items()}
        return {
            role: to_column(values[name], repr(name))
            if name in lists
            else Column(values[name], text_format=TextFormat(quoted=found[name][1] == pl.String))
            for role, name in columns.items()
        }

    def parsed(block: bytes) -> Iterator[Batch]:
        types = {path: dtype if name in lists else pl.String() for name, (path, dtype) in found.items()}
        with _parsing(file):
            own = _inferred(block) if lists else {}  # a list's elements are typed by all of the block
            for name in lists:
                with suppress(CrosstallyError):
                    path, dtype = _field(name, own, file)
                    types[path] = types[path] if dtype in (pl.Null, pl.List(pl.Null)) else dtype
            rows = batch(pl.read_ndjson(block, schema=_nested(types)))
        for role, name in columns.items():
            if name not in lists and _may_be_nested(rows[role].values) and _opens(found[name][0][-1], block):
                raise CrosstallyError(
                    f"{name!r} in {file.quoted_name} holds single values in some rows, and lists or objects in others. "
                    "Write it alike in all of them."
                )
        yield rows

    is_flat = not lists and all(len(path) == 1 for path, _ in found.values())
    if is_flat and (counted := _counted_by_duckdb(file, list(found))):
        cells, counts = counted
        return iter([[batch(cells) | {"counts": Column(counts)}]])
    return map(parsed, _blocks(file, _BLOCK_BYTES))


def _may_be_nested(texts: pl.Series) -> bool:
    """Read as text, a list or an object is its JSON."""
    return texts.str.starts_with("[").any() or texts.str.starts_with("{").any()


def _opens(key: str, block: bytes) -> bool:
    """Whether a list or an object follows the key somewhere."""
    keys = (re.escape(json.dumps(key, ensure_ascii=escaped).encode()) for escaped in (False, True))
    return bool(re.search(rb"(?:%b)\s*:\s*[\[{]" % b"|".join(keys), block))


def _blocks(file: OpenFile, size: int) -> Iterator[bytes]:
    """Polars could read the file itself, but it would map it, and crash the process if it were then cut short."""
    text = io.BufferedReader(file.text())
    text.read(len(codecs.BOM_UTF8) if text.peek().startswith(codecs.BOM_UTF8) else 0)
    if b"\0" in (start := text.peek())[:4]:
        raise file.encoding_error()
    if start.lstrip().startswith(b"["):
        blocks: Iterable[bytes] = as_lines(iter(partial(text.read, size), b""))
    else:
        blocks = iter(lambda: text.read(size) + text.readline(), b"")
    yield from (block for block in blocks if block and not block.isspace())


def schema_of(file: OpenFile) -> Mapping[str, pl.DataType]:
    """The columns of the first lines, and of as many more as it takes to find a value in each one requested."""
    schema: dict[str, pl.DataType] = {}
    for block in itertools.chain(itertools.islice(_blocks(file, _HEAD_BYTES), 1), _blocks(file, _BLOCK_BYTES)):
        with _parsing(file):
            schema = _merged(schema, _inferred(block))
        with suppress(CrosstallyError):
            if all(_field(name, schema, file)[1] != pl.Null for name in file.stored_columns(schema).values()):
                break
    if not schema:
        raise CrosstallyError(f"{file.quoted_name} is empty. It needs a JSON object for each row.")
    return schema


def _inferred(block: bytes) -> Mapping[str, pl.DataType]:
    return pl.scan_ndjson(block, infer_schema_length=None).collect_schema()


def _merged(known: Mapping[str, Any], found: Mapping[str, Any]) -> dict[str, Any]:
    """The first type that each column or field was seen to have."""
    merged = dict(known)
    for name, dtype in found.items():
        if (earlier := known.get(name, pl.Null)) == pl.Null:
            merged[name] = dtype
        elif earlier == pl.Struct and dtype == pl.Struct:
            merged[name] = pl.Struct(_merged(earlier.to_schema(), dtype.to_schema()))
    return merged


def _field(name: str, schema: Mapping[str, Any], file: OpenFile) -> tuple[tuple[str, ...], pl.DataType]:
    """The keys that lead to a column's values, and their type."""
    place, path = field_path(name, columns := list(schema), file.quoted_name)
    dtype = schema[columns[place]]
    for key in path:
        key = field_name(key, dtype, name)
        dtype = dtype.to_schema()[key]
    return (columns[place], *path), dtype


def _nested(types: Mapping[tuple[str, ...], Any]) -> dict[str, Any]:
    """The schema that reads just these paths."""
    inner = {key: {path[1:]: dtype for path, dtype in types.items() if path[0] == key} for key, *_ in types}
    return {key: paths[()] if () in paths else pl.Struct(_nested(paths)) for key, paths in inner.items()}


@contextmanager
def _parsing(file: OpenFile) -> Iterator[None]:
    try:
        yield
    except pl.exceptions.ComputeError as error:
        if "utf8" in str(error).lower().replace("-", ""):
            raise file.encoding_error() from None
        raise CrosstallyError(
            f"Cannot read {file.quoted_name}: it is truncated, or is neither one JSON object a line nor an array of "
            "objects, or a field is an object in only some rows. JSON has no NaN, so write null for it."
        ) from None


def _counted_by_duckdb(file: OpenFile, names: list[str]) -> tuple[pl.DataFrame, pl.Series] | None:
    """The cells and their counts, 1.6x sooner on 150 MB than from Polars, which is left to explain faults."""
    path = str(file.version.path)
    is_plain = file.request.only_counts and file.request.options.encoding == "utf-8" and not file.version.store
    if not (is_plain and file.may_count_ahead) or file.version.size < LARGE_BYTES or glob.has_magic(path):
        return None
    if not next(iter(file.stream().read(1 << 10).split()), b"").startswith(b"{"):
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
    if len(counts) == BATCH_ROWS or any(map(_may_be_nested, keys)) or file.version.has_changed():
        return None
    return pl.DataFrame(dict(zip(names, keys, strict=True))), counts
