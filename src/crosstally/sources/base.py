"""What every source of rows can do."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Sequence
from typing import Any

import polars as pl

from crosstally.derive.scores.backend import Backend
from crosstally.engines import counting
from crosstally.engines.ranking.local import LocalScores
from crosstally.errors import CrosstallyError, unknown
from crosstally.model.cells import Cells
from crosstally.model.column import PartSets
from crosstally.model.options import Layout, Output
from crosstally.model.request import Request


class Source(ABC):
    # The kind of tidy table that the caller gets back.
    output: Output = "pandas"

    @property
    def has_order(self) -> bool:
        """Whether the rows come in an order that their author chose. It is known once they have been read."""
        return False

    def prepared(self, request: Request) -> tuple[Source, Request]:
        """What is to read a caller's request, and the request as it must then be put."""
        return self, request

    def columns(self, request: Request) -> dict[Any, bool]:
        """Each column's name, and whether it holds single values."""
        raise CrosstallyError("The columns of this source cannot be listed. Name them with over (--over).")

    @abstractmethod
    def part_sets(self, request: Request) -> PartSets:
        """The requested columns alone, in at least one batch. Only a join asks a database for its rows."""

    @abstractmethod
    def count(self, request: Request) -> Cells:
        """Scan the rows once. The label rules have not met these cells yet."""

    @abstractmethod
    def scores(self) -> Backend:
        """What sums and ranks the rows' scores."""


class LocalSource(Source):
    """Rows that this process reads."""

    fits_in_memory = False

    @property
    def has_order(self) -> bool:
        return True

    def prepared(self, request: Request) -> tuple[Source, Request]:
        return self, request.filtering()

    def count(self, request: Request) -> Cells:
        return counting.count(self.part_sets(request), request)

    def scores(self) -> Backend:
        return LocalScores(self.part_sets, self.fits_in_memory)


class SqlResults(Source):
    """A source whose tidy tables are lazy queries on its own connection, or None where arrays rule that out."""

    @abstractmethod
    def report(self, request: Request, layout: Layout) -> Any: ...

    @abstractmethod
    def confusion_counts(self, request: Request) -> Any: ...

    @abstractmethod
    def holding(self, frame: pl.DataFrame) -> Any:
        """A table that has no SQL form, computed already."""


def position(name: Any, columns: Sequence[Any], where: str = "the table") -> int:
    """Where the one column called exactly `name` stands."""
    if name not in columns:
        raise unknown("column", name, columns, where)
    if columns.count(name) > 1:
        raise CrosstallyError(f"More than one column of {where} is called {name!r}. Rename all but one.")
    return columns.index(name)


def field_path(name: Any, columns: Sequence[Any], where: str = "the table") -> tuple[int, list[str]]:
    """Where a column stands, and for a name such as "response.label" the fields within it. An exact name wins."""
    parts = name.split(".") if isinstance(name, str) and name not in columns else []
    for length in range(len(parts) - 1, 0, -1):
        if (column := ".".join(parts[:length])) in columns:
            return position(column, columns, where), parts[length:]
    return position(name, columns, where), []
