"""Files of rows, streamed. Each format has a reader, which is imported when it is first needed."""

from __future__ import annotations

import importlib
import itertools
from collections.abc import Callable, Iterable, Iterator
from functools import partial
from pathlib import Path

import numpy as np
import polars as pl

from crosstally.cells import Cells
from crosstally.engines.batches import Counter, Part
from crosstally.errors import CrosstallyError
from crosstally.merging import added
from crosstally.parallel import workers
from crosstally.request import Request
from crosstally.sources.base import LocalSource
from crosstally.sources.files.paths import PathLike, expand
from crosstally.sources.files.wanted import Wanted, folder_key, unreadable

_BY_SUFFIX = {
    **dict.fromkeys((".parquet", ".pq"), "parquet"),
    **dict.fromkeys((".arrow", ".arrows", ".feather", ".ipc"), "ipc"),
    **dict.fromkeys((".json", ".jsonl", ".ndjson"), "ndjson"),
}
# For standard input, and for the parts that warehouses write with no extension.
_BY_START = {b"PAR1": "parquet", b"ARROW1": "ipc", b"\xff\xff\xff\xff": "ipc", b'{"': "ndjson"}
_WORKBOOK_STARTS = (b"PK\x03\x04", b"\xd0\xcf\x11\xe0")


class Files(LocalSource):
    def __init__(self, sources: Iterable[PathLike]) -> None:
        self.paths = expand(sources)

    def count(self, request: Request) -> Cells:
        # Formats are counted apart, so that text is typed before it meets another format's labels.
        counted = [Counter(request).count(_parts(kind, paths, request)) for kind, paths in self._formats()]
        return counted[0] if len(counted) == 1 else added(counted)

    def parts(self, request: Request) -> Iterable[Part]:
        return (part for kind, paths in self._formats() for part in _parts(kind, paths, request))

    def _formats(self) -> Iterable[tuple[str, list[Path]]]:
        formats: dict[str, list[Path]] = {}
        for path in self.paths:
            formats.setdefault(_format(path), []).append(path)
        return formats.items()


def _format(path: Path) -> str:
    if kind := _BY_SUFFIX.get((path.with_suffix("") if path.suffix.lower() == ".gz" else path).suffix.lower()):
        return kind
    try:
        with path.open("rb") as file:
            start = file.read(8)
    except OSError as error:
        raise unreadable(path, error) from None
    if start.startswith(_WORKBOOK_STARTS):
        raise CrosstallyError(
            f"{str(path)!r} is a spreadsheet workbook or a zip archive. Save the sheet as CSV, or unzip it."
        )
    return next((kind for magic, kind in _BY_START.items() if start.startswith(magic)), "delimited")


def _parts(kind: str, paths: list[Path], request: Request) -> Iterator[Part]:
    files = [Wanted.of(path, request) for path in paths]
    reader = importlib.import_module(f"{__name__}.{kind}")
    alone = partial(_file_parts, reader.read)
    if len(files) < 4 * workers():
        return itertools.chain.from_iterable(map(alone, files))
    if kind == "parquet":
        return iter(reader.read_many(files, alone))
    # There are enough to give each worker whole files, opening included.
    return (itertools.chain.from_iterable(alone(file)) for file in files)


def _file_parts(read: Callable[[Wanted], Iterator[Part]], file: Wanted) -> Iterator[Part]:
    def completed(part: Part) -> Part:
        with file.explained():
            for batch in part:
                rows = len(next(iter(batch.values())).values)
                yield {
                    role: folder_key([file.optional[name]], pl.Series(np.zeros(rows, np.uint8)))
                    for role, name in file.columns.items()
                    if role not in batch
                } | dict(batch)

    with file.explained():
        yield from map(completed, read(file))
