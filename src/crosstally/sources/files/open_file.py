"""A file that is opened once for the whole read, and the columns that are asked of it."""

from __future__ import annotations

import codecs
import re
from collections.abc import Collection, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from typing import Any

import polars as pl

from crosstally.errors import CrosstallyError
from crosstally.model.column import Column, TextFormat
from crosstally.model.request import Request
from crosstally.sources.files.file import File
from crosstally.sources.streams import ArrowField, arrow_fields
from crosstally.util.remote import cause_of

_COMPRESSIONS = {"gzip": rb"\x1f\x8b\x08", "zstd": rb"\x28\xb5\x2f\xfd", "bz2": rb"BZh[1-9](1AY&SY|\x17rE8P)"}


class OpenFile:
    """Parts are read after their reader has returned, so the handle closes when the last of them lets go of it."""

    def __init__(self, file: File, request: Request) -> None:
        self.request, self.columns = request, request.column_names("files")  # role -> column name
        self.quoted_name = repr(file.name)
        self.as_csv: bytes | None = None  # a sheet's cells, which then stand for the file's own bytes
        with explaining_faults(file):
            self.handle = file.open()
            self.version = file if file.store else file.at(file.path, self.handle)
        # Folders supply the columns that the file lacks. But some column must be read, to know how many rows there are.
        folder_values = file.folder_values()
        self.folder_values = folder_values if set(self.columns.values()) - set(folder_values) else {}

    @property
    def may_count_ahead(self) -> bool:
        """Whether a reader may hand over cells in place of rows. A filter or a derived key works on either."""
        return replace(self.request, filter=None, derived={}).only_counts and self.request.options.engine is None

    def stream(self) -> Any:
        """The bytes from the start, decompressed, at a position of their own."""
        return decompressed(self.handle, self.version.size)

    def text(self) -> Any:
        """The same, as UTF-8."""
        import pyarrow as pa

        if self.as_csv is not None:
            return pa.BufferReader(self.as_csv)
        encoding = self.request.options.encoding
        try:
            codec = codecs.lookup(encoding).name
            " ".encode(codec)  # some codecs, such as hex, are not for text
        except LookupError:
            raise CrosstallyError(f"Unknown encoding {encoding!r}. Try utf-8, cp1252, latin-1 or utf-16.") from None
        return self.stream() if codec == "utf-8" else pa.transcoding_input_stream(self.stream(), codec, "utf-8")

    def encoding_error(self) -> CrosstallyError:
        return CrosstallyError(
            f"{self.quoted_name} is not {self.request.options.encoding} text. Name its encoding with encoding= "
            "(--encoding), such as cp1252 or utf-16, or save it as UTF-8."
        )

    def stored_columns(self, names: Collection[str]) -> dict[str, str]:
        """The roles that the file itself must supply, for a format whose names are exact."""
        return {role: name for role, name in self.columns.items() if name in names or name not in self.folder_values}

    def stored_fields(self, schema: Any) -> dict[str, ArrowField]:
        return arrow_fields(self.stored_columns(schema.names), schema, self.quoted_name)

    @contextmanager
    def reading(self, *, by_path: bool = False) -> Iterator[None]:
        """Refuse a mix of two versions. The handle outlives a rename, but not a write in place; a path, neither."""
        with explaining_faults(self.version):
            try:
                yield
            except UnicodeError:
                raise self.encoding_error() from None
            except (Exception, pl.exceptions.PanicException):
                self._require_unchanged(by_path)  # then that is the cause
                raise
            self._require_unchanged(by_path)

    def _require_unchanged(self, by_path: bool) -> None:
        if self.version.has_changed(None if by_path else self.handle):
            raise CrosstallyError(
                f"{self.quoted_name} changed while it was being read. Run again once it is written, or read a copy."
            ) from None


def decompressed(handle: Any, size: int) -> Any:
    import pyarrow as pa

    stream, start = handle.get_stream(0, size), handle.read_at(10, 0)
    compression = next((name for name, magic in _COMPRESSIONS.items() if re.match(magic, start)), None)
    return pa.CompressedInputStream(stream, compression) if compression else stream


@contextmanager
def explaining_faults(file: File) -> Iterator[None]:
    """Put the file's name on whatever goes wrong while it is read."""
    import pyarrow as pa

    try:
        yield
    except (OSError, pa.ArrowException, pl.exceptions.PolarsError, pl.exceptions.PanicException) as error:
        if file.store:
            raise CrosstallyError(
                f"Cannot read {file.name!r}: {cause_of(error, file.store.settings)!r}. Check that your credentials "
                "or storage_options may read it, and that it is whole and in the format that its name says."
            ) from None
        cause = str(getattr(error, "strerror", None) or error).partition("\n")[0][:200].rstrip(".")
        raise CrosstallyError(
            f"Cannot read {file.name!r}: {cause!r}. It may be truncated, damaged, still being written, or not "
            "in the format that its name says. Check it, and write it again."
        ) from None


def folder_column(values: Sequence[str | None], files: pl.Series) -> Column:
    """The column that folders supply, from each file's value and each row's file."""
    return Column(files, pl.Series(values, dtype=pl.String), text_format=TextFormat(dates=True))
