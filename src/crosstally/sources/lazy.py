"""A Polars LazyFrame."""

from __future__ import annotations

from typing import Any

import polars as pl

from crosstally.engines import polars
from crosstally.model.cells import Cells
from crosstally.model.column import Column, PartSets
from crosstally.model.request import Request
from crosstally.sources.base import LocalSource, field_path
from crosstally.sources.columns import to_column
from crosstally.sources.fields import field_name
from crosstally.sources.streams import stream
from crosstally.util import limits


class PolarsLazy(LocalSource):
    """The caller's plan streams its batches to the engines, so lazy input has the tuned path too."""

    def __init__(self, frame: pl.LazyFrame) -> None:
        self._frame = frame

    def columns(self, request: Request) -> dict[Any, bool]:
        return {name: not dtype.is_nested() for name, dtype in self._frame.collect_schema().items()}

    def part_sets(self, request: Request) -> PartSets:
        return [([_batch(frame, request)] for frame in stream(self._selected(request)))]

    def count(self, request: Request) -> Cells:
        """Plain text gains nothing from leaving the plan, so there the group-by becomes the plan's last step."""
        plan = self._selected(request)
        schema = plan.collect_schema()
        plain = request.only_counts and all(not schema[role].is_nested() for role in request.keys)
        if plain and pl.String in schema.values() and request.options.engine != "duckdb":
            try:
                frame = polars.count(plan, request.keys, request.squares)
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
        schema = self._frame.collect_schema()
        named = request.column_names("a LazyFrame", also=pl.Expr)
        return self._frame.select(**{role: _expression(column, schema) for role, column in named.items()})


def _expression(column: str | pl.Expr, schema: pl.Schema) -> pl.Expr:
    if isinstance(column, pl.Expr):
        return column
    place, path = field_path(column, schema.names())
    expression, dtype = pl.nth(place), schema.dtypes()[place]
    for field in path:
        expression = expression.struct.field(field_name(field, dtype, column))
        dtype = pl.Schema(dtype)[field]  # type: ignore[arg-type]
    return expression


class _ByRole(LocalSource):
    def __init__(self, frame: pl.DataFrame) -> None:
        self._frame = frame

    def part_sets(self, request: Request) -> PartSets:
        return [[[_batch(self._frame, request)]]]


def _batch(frame: pl.DataFrame, request: Request) -> dict[str, Column]:
    return {column.name: to_column(column, repr(request.names[column.name])) for column in frame}
