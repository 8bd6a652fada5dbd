"""A Polars LazyFrame."""

from __future__ import annotations

import polars as pl

from crosstally.engines import polars
from crosstally.model.cells import Cells
from crosstally.model.column import Column, PartSets
from crosstally.model.request import Request
from crosstally.sources.base import LocalSource, position
from crosstally.sources.columns import to_column
from crosstally.sources.streams import stream
from crosstally.util import limits


class PolarsLazy(LocalSource):
    """The caller's plan streams its batches to the engines, so lazy input has the tuned path too."""

    def __init__(self, frame: pl.LazyFrame) -> None:
        self._frame = frame

    def part_sets(self, request: Request) -> PartSets:
        return [([_batch(frame, request)] for frame in stream(self._selected(request)))]

    def count(self, request: Request) -> Cells:
        """Plain text gains nothing from leaving the plan, so there the group-by becomes the plan's last step."""
        plan = self._selected(request)
        schema = plan.collect_schema()
        plain = not request.numbers and all(not schema[role].is_nested() for role in request.keys)
        if plain and pl.String in schema.values() and request.options.engine != "duckdb":
            try:
                frame = polars.count(plan, request)
            except pl.exceptions.ComputeError as error:
                if "maximum length" not in str(error):  # past 2**32 rows, only batches will do
                    raise
            else:
                limits.check_cells(frame.height)
                return Cells(frame, request.names)
        return super().count(request)

    def emptied(self, request: Request) -> LocalSource:
        """The requested columns with no rows, from which a result's schema can be computed."""
        return _ByRole(pl.DataFrame(schema=self._selected(request).collect_schema()))

    def _selected(self, request: Request) -> pl.LazyFrame:
        names = self._frame.collect_schema().names()
        named = request.column_names("a LazyFrame", also=pl.Expr)
        return self._frame.select(
            **{role: c if isinstance(c, pl.Expr) else pl.nth(position(c, names)) for role, c in named.items()}
        )


class _ByRole(LocalSource):
    def __init__(self, frame: pl.DataFrame) -> None:
        self._frame = frame

    def part_sets(self, request: Request) -> PartSets:
        return [[[_batch(self._frame, request)]]]


def _batch(frame: pl.DataFrame, request: Request) -> dict[str, Column]:
    return {column.name: to_column(column, repr(request.names[column.name])) for column in frame}
