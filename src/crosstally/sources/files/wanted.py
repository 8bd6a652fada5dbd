"""What a reader is asked for in one file."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

import polars as pl

from crosstally.engines.batches import Column
from crosstally.errors import CrosstallyError
from crosstally.request import Request
from crosstally.sources.base import position
from crosstally.sources.files.paths import partition_keys
from crosstally.spelling import Spelling


@dataclass(frozen=True)
class Wanted:
    path: Path
    request: Request
    columns: Mapping[str, str]  # role -> column name
    optional: Mapping[str, str | None]  # the columns that the file's folders supply if the file does not

    @classmethod
    def of(cls, path: Path, request: Request) -> Wanted:
        columns, folders = request.column_names("files"), partition_keys(path)
        # Some column must be read, to know how many rows there are.
        return cls(path, request, columns, folders if set(columns.values()) - set(folders) else {})

    @property
    def where(self) -> str:
        return repr(str(self.path))

    def among(self, names: Sequence[str]) -> dict[str, str]:
        """Each role's column, for a format whose names are exact."""
        return {
            role: names[position(name, names, self.where)]
            for role, name in self.columns.items()
            if name in names or name not in self.optional
        }

    @contextmanager
    def explained(self) -> Iterator[None]:
        """Put the file's name on whatever goes wrong while it is read."""
        import pyarrow as pa

        try:
            yield
        except (OSError, pa.ArrowException, pl.exceptions.PolarsError, pl.exceptions.PanicException) as error:
            raise unreadable(self.path, error) from None


def unreadable(path: Path, error: BaseException) -> CrosstallyError:
    cause = str(getattr(error, "strerror", None) or error).partition("\n")[0][:200].rstrip(".")
    return CrosstallyError(
        f"Cannot read {str(path)!r}: {cause!r}. It may be truncated, damaged, still being written, or not "
        "in the format that its name says. Check it, and write it again."
    )


def folder_key(values: Sequence[str | None], files: pl.Series) -> Column:
    """The column that folders supply, from each file's value and each row's file."""
    return Column(files, pl.Series(values, dtype=pl.String), spelling=Spelling(dates=True))
