"""Files of rows, streamed. Each format has a reader, which is imported when it is first needed."""

from __future__ import annotations

import importlib
from collections.abc import Callable, Iterable, Iterator
from functools import partial
from itertools import chain
from typing import Any

import numpy as np
import polars as pl

from crosstally.errors import CrosstallyError
from crosstally.model.column import Part, PartSets
from crosstally.model.request import Request
from crosstally.sources.base import LocalSource
from crosstally.sources.files.open_file import OpenFile, explaining_faults, folder_column
from crosstally.sources.files.paths import FORMATS, File, PathLike, find_files
from crosstally.util.parallel import workers

# For standard input, and for the parts that warehouses write with no extension.
_BY_START = {b"PAR1": "parquet", b"ARROW1": "ipc", b"\xff\xff\xff\xff": "ipc", b'{"': "ndjson"}
_WORKBOOK_STARTS = (b"PK\x03\x04", b"\xd0\xcf\x11\xe0")


class Files(LocalSource):
    def __init__(self, sources: Iterable[PathLike]) -> None:
        self._files = find_files(sources)

    def part_sets(self, request: Request) -> PartSets:
        formats: dict[str, list[File]] = {}
        for file in self._files:
            formats.setdefault(_format(file), []).append(file)
        return [_parts(kind, files, request) for kind, files in formats.items()]

    def columns(self, request: Request) -> dict[Any, bool]:
        """Those of the first file and its folders."""
        from crosstally.sources.files import listing

        first = self._files[0]
        with (file := OpenFile(first, request)).reading():
            return dict.fromkeys(first.folder_values(), True) | listing.columns(_format(first), file)


def _format(file: File) -> str:
    path = file.path
    if kind := FORMATS.get((path.with_suffix("") if path.suffix.lower() in (".gz", ".zst") else path).suffix.lower()):
        return kind
    with explaining_faults(file), file.open() as handle:
        start = handle.read(8)
    if start.startswith(_WORKBOOK_STARTS):
        raise CrosstallyError(
            f"{str(path)!r} is a spreadsheet workbook or a zip archive. Save the sheet as CSV, or unzip it."
        )
    return next((kind for magic, kind in _BY_START.items() if start.startswith(magic)), "delimited")


def _parts(kind: str, files: list[File], request: Request) -> Iterable[Part]:
    reader = importlib.import_module(f"{__name__}.{kind}")
    read_one = partial(_file_parts, reader.read, request)
    if len(files) < 4 * workers():
        return chain.from_iterable(map(read_one, files))
    if kind == "parquet":
        return chain(reader.read_in_runs(files, request, read_one))
    # There are enough to give each worker whole files, opening included.
    return (chain.from_iterable(read_one(file)) for file in files)


def _file_parts(read: Callable[[OpenFile], Iterator[Part]], request: Request, found: File) -> Iterator[Part]:
    file = OpenFile(found, request)

    def with_folder_columns(part: Part) -> Part:
        with file.reading():
            for batch in part:
                rows = len(next(iter(batch.values())).values)
                yield {
                    role: folder_column([file.folder_values[name]], pl.Series(np.zeros(rows, np.uint8)))
                    for role, name in file.columns.items()
                    if role not in batch
                } | dict(batch)

    with file.reading():
        yield from map(with_folder_columns, read(file))
