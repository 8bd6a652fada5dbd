"""Files of rows, streamed. Each format has a reader, which is imported when it is first needed."""

from __future__ import annotations

import importlib
import re
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import replace
from functools import cached_property, partial
from itertools import chain
from typing import Any

import numpy as np
import polars as pl

from crosstally.errors import CrosstallyError
from crosstally.model.cells import Cells
from crosstally.model.column import Column, Part, PartSets
from crosstally.model.options import Options
from crosstally.model.request import Request
from crosstally.sources.base import LocalSource, Source
from crosstally.sources.files.file import FORMATS, File, PathLike
from crosstally.sources.files.open_file import OpenFile, decompressed, explaining_faults, folder_column
from crosstally.sources.files.paths import find_files
from crosstally.sources.files.tables import find_table
from crosstally.sources.pruning import kept_by_keys
from crosstally.util.parallel import workers
from crosstally.util.remote import is_remote

# For standard input, and for the parts that warehouses write with no extension.
_BY_START = {
    "parquet": rb"PAR1",
    "ipc": rb"ARROW1|\xff\xff\xff\xff",
    "ndjson": rb'(\xef\xbb\xbf)?\s*(\[\s*)?\{\s*"',
    "excel": rb"PK\x03\x04|\xd0\xcf\x11\xe0",
}
_UNREAD = {"compressed with xz": rb"\xfd7zXZ", "in Avro": rb"Obj\x01", "in ORC": rb"ORC[\x00-\x08\x11]"}
_FORMATS_THAT_READ = {"encoding": ("delimited", "ndjson"), "header": ("delimited", "excel"), "sheet": ("excel",)}


class Files(LocalSource):
    def __init__(self, sources: Sequence[PathLike]) -> None:
        self._sources, self.is_remote = sources, any(map(is_remote, sources))
        self._files: list[File] = []
        self._table: LocalSource | None = None

    @property
    def has_order(self) -> bool:
        """Several files have one only if each is listed, and not as a shell lists part-1, part-10, part-2."""
        names = [file.name for file in self._files]
        numbered = sorted(names, key=lambda name: re.sub(r"\d+", lambda digits: digits[0].zfill(32), name))
        is_listed = len(names) == len(self._sources) and len(set(map(is_remote, self._sources))) == 1
        return len(names) == 1 or (is_listed and (names != sorted(names) or names == numbered))

    def _find(self, options: Options) -> None:
        """Once, so that every pass reads the same files. Only a request has the credentials to list them."""
        if self._files or self._table:
            return
        if root := find_table(self._sources, options.storage_options):
            from crosstally.sources.lakes import table_at  # which imports this package

            self._table = table_at(root)
        else:
            self._files = find_files(self._sources, options.storage_options)

    def prepared(self, request: Request) -> tuple[Source, Request]:
        self._find(request.options)
        for option, kinds in _FORMATS_THAT_READ.items():
            is_given = getattr(request.options, option) != getattr(Options, option)
            if is_given and not any(_format(file) in kinds for file in self._files):
                raise CrosstallyError(
                    f"{option} would do nothing here: it is not for files of this format. Leave it out."
                )
        return self._table.prepared(request) if self._table else super().prepared(request)

    def part_sets(self, request: Request) -> PartSets:
        self._find(request.options)
        if self._table:
            return self._table.part_sets(request)
        formats: dict[str, list[File]] = {}
        for file in self._in_kept_partitions(request):
            formats.setdefault(_format(file), []).append(file)
        return [_parts(kind, files, request) for kind, files in formats.items()]

    def _in_kept_partitions(self, request: Request) -> list[File]:
        """The files whose folders leave room for a row that the filter keeps, or else one, to show the columns."""
        if request.filter is None or len(files := self._files) == 1:
            return self._files
        keys = {name: self._keys[name] for name in request.filter.columns if name in self._keys}
        if not keys or (mask := kept_by_keys(request.filter, keys)) is None or mask.all():
            return files
        kept = [files[place] for place in mask.arg_true()] or files[:1]
        return kept if _agrees_with_folders(kept[0], list(keys), request) else files

    @cached_property
    def _keys(self) -> dict[str, Column]:
        """Each file's value of the keys that all of them have folders for."""
        folders = [file.folder_values() for file in self._files]
        places = pl.Series(np.arange(len(folders), dtype=np.uint32))
        names = set(folders[0]).intersection(*folders)
        return {name: folder_column([values[name] for values in folders], places) for name in names}

    def count(self, request: Request) -> Cells:
        self._find(request.options)
        if request.filter and len(self._files) == 1 and not self.is_remote and _format(self._files[0]) == "parquet":
            from crosstally.sources.files import parquet

            if (cells := parquet.counted_while_filtering(OpenFile(self._files[0], request))) is not None:
                return cells
        return super().count(request)

    def columns(self, request: Request) -> dict[Any, bool]:
        """Those of the first file and its folders."""
        from crosstally.sources.files import listing

        self._find(request.options)
        if self._table:
            return self._table.columns(request)
        first = self._files[0]
        with (file := OpenFile(first, request)).reading():
            return dict.fromkeys(first.folder_values(), True) | listing.columns(_format(first), file)


def _agrees_with_folders(file: File, names: list[str], request: Request) -> bool:
    """A file's own column comes before a folder of its name. Some writers keep both, and then the two agree."""
    columns = {"actual": request.columns["actual"]} | {f"by{place}": name for place, name in enumerate(names)}
    parts = _parts(_format(file), [file], replace(request, columns=columns, filter=None))
    batch, values = next(chain.from_iterable(parts)), file.folder_values()
    stored = (batch[f"by{place}"].plain().cast(pl.String, strict=False) for place in range(len(names)))
    return all(column.eq_missing(values[name]).all() for column, name in zip(stored, names, strict=True))


def _format(file: File) -> str:
    stem, _, suffix = file.path.name.lower().rpartition(".")
    if stem and (kind := FORMATS.get("." + (stem.rpartition(".")[2] if suffix in ("gz", "zst", "bz2") else suffix))):
        return kind
    with explaining_faults(file), file.open() as handle:
        start = decompressed(handle, handle.size()).read(64)
    for form in (form for form, magic in _UNREAD.items() if re.match(magic, start)):
        raise CrosstallyError(f"{file.name!r} is {form}, which is not read. Write it again as Parquet or CSV.")
    return next((kind for kind, magic in _BY_START.items() if re.match(magic, start)), "delimited")


def _parts(kind: str, files: list[File], request: Request) -> Iterable[Part]:
    reader = importlib.import_module(f"{__name__}.{kind}")
    read = reader.among(files, request) if kind == "ndjson" and len(files) > 1 else reader.read
    read_one = partial(_file_parts, read, request)
    if len(files) < 4 * workers():
        return chain.from_iterable(map(read_one, files))
    if kind == "parquet" and not any(file.store for file in files):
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
