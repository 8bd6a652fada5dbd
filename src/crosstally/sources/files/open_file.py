"""A file that is opened once for the whole read, and the columns that are asked of it."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Any

import polars as pl

from crosstally.errors import CrosstallyError
from crosstally.model.column import Column, TextFormat
from crosstally.model.request import Request
from crosstally.sources.base import position
from crosstally.sources.files.paths import File

_COMPRESSIONS = {b"\x1f\x8b\x08": "gzip", b"\x28\xb5\x2f": "zstd"}


class OpenFile:
    """Parts are read after their reader has returned, so the handle closes when the last of them lets go of it."""

    def __init__(self, file: File, request: Request) -> None:
        self.request, self.columns = request, request.column_names("files")  # role -> column name
        self.quoted_name = repr(str(file.path))
        with explaining_faults(file):
            self.handle = file.open()
            self.version = file.at(file.path, self.handle)
        # Folders supply the columns that the file lacks. But some column must be read, to know how many rows there are.
        folder_values = file.folder_values()
        self.folder_values = folder_values if set(self.columns.values()) - set(folder_values) else {}

    @property
    def may_count_ahead(self) -> bool:
        """Whether a reader may hand over cells in place of rows: nothing is to be done to a row but count it."""
        return self.request.only_counts and self.request.options.engine is None

    def stream(self) -> Any:
        """The bytes from the start, decompressed, at a position of their own."""
        import pyarrow as pa

        stream = self.handle.get_stream(0, self.version.size)
        compression = _COMPRESSIONS.get(self.handle.read_at(3, 0))
        return pa.CompressedInputStream(stream, compression) if compression else stream

    def stored_columns(self, names: Sequence[str]) -> dict[str, str]:
        """Each role's column among the file's own, for a format whose names are exact."""
        return {
            role: names[position(name, names, self.quoted_name)]
            for role, name in self.columns.items()
            if name in names or name not in self.folder_values
        }

    @contextmanager
    def reading(self, *, by_path: bool = False) -> Iterator[None]:
        """Refuse a mix of two versions. The handle outlives a rename, but not a write in place; a path, neither."""
        with explaining_faults(self.version):
            try:
                yield
            except (Exception, pl.exceptions.PanicException):
                self._require_unchanged(by_path)  # then that is the cause
                raise
            self._require_unchanged(by_path)

    def _require_unchanged(self, by_path: bool) -> None:
        if self.version.has_changed(None if by_path else self.handle):
            raise CrosstallyError(
                f"{self.quoted_name} changed while it was being read. Run again once it is written, or read a copy."
            ) from None


@contextmanager
def explaining_faults(file: File) -> Iterator[None]:
    """Put the file's name on whatever goes wrong while it is read."""
    import pyarrow as pa

    try:
        yield
    except (OSError, pa.ArrowException, pl.exceptions.PolarsError, pl.exceptions.PanicException) as error:
        cause = str(getattr(error, "strerror", None) or error).partition("\n")[0][:200].rstrip(".")
        raise CrosstallyError(
            f"Cannot read {str(file.path)!r}: {cause!r}. It may be truncated, damaged, still being written, or not "
            "in the format that its name says. Check it, and write it again."
        ) from None


def folder_column(values: Sequence[str | None], files: pl.Series) -> Column:
    """The column that folders supply, from each file's value and each row's file."""
    return Column(files, pl.Series(values, dtype=pl.String), text_format=TextFormat(dates=True))
