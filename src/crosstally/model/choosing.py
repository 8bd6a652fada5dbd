"""Which rows count, and keys that are derived from a column: periods of time, and ranges of a number."""

from __future__ import annotations

import itertools
import math
import re
import zoneinfo
from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import cached_property
from numbers import Real
from typing import Any, Literal, TypeAlias, get_args

import polars as pl

from crosstally.errors import CrosstallyError, unknown
from crosstally.model import conditions
from crosstally.model.options import check_choice
from crosstally.util import dtypes

Unit: TypeAlias = Literal["hour", "day", "week", "month", "quarter", "year"]

MAX_EDGES = 250
_ROW_BY_ROW = (
    "where must judge each row by its own named columns, with no aggregate, window or subquery. Work the figure out "
    "first, and write it in the condition."
)
_TEXT_AGAINST_NUMBER = "It compares text with a number. Quote the number, or write TRY_CAST(column AS DOUBLE)"
_ASKS_FOR_NAN = re.compile(r"\.is_(nan|not_nan|finite)\(")
_NAME = r'"(?:[^"]|"")+"|[^\W\d]\w*'
_TEXT_OR_FIELD = re.compile(rf"'[^']*'|--.*|(?P<field>(?:{_NAME})(?:\.(?:{_NAME}))+)|{_NAME}")


@dataclass(frozen=True)
class Period:
    """What `period` returns."""

    column: Any
    unit: Unit
    time_zone: str | None

    def __post_init__(self) -> None:
        check_choice("unit", self.unit, get_args(Unit))
        try:
            zoneinfo.ZoneInfo(self.time_zone or "UTC")
        except (zoneinfo.ZoneInfoNotFoundError, ValueError, OSError, TypeError):
            raise unknown("time zone", self.time_zone, sorted(zoneinfo.available_timezones())) from None


@dataclass(frozen=True)
class Ranges:
    """What `bins` returns."""

    column: Any
    edges: Sequence[float]

    def __post_init__(self) -> None:
        edges = self.edges
        are_numbers = all(isinstance(edge, Real) and math.isfinite(edge) for edge in edges)
        if not (0 < len(edges) <= MAX_EDGES and are_numbers and all(a < b for a, b in itertools.pairwise(edges))):
            raise CrosstallyError(f"bins takes 1 to {MAX_EDGES} rising numbers, such as [18, 40, 65], not {edges!r}.")

    @cached_property
    def names(self) -> pl.Series:
        """A range's place is the number of edges that its values reach."""
        between = (f"[{low}, {high})" for low, high in itertools.pairwise(self.edges))
        names = [f"<{self.edges[0]}", *between, f">={self.edges[-1]}"]
        return pl.Series(names, dtype=pl.Enum(names))


Derived: TypeAlias = Period | Ranges


@dataclass(frozen=True)
class Filter:
    """A condition that Polars evaluates, on the columns that it names."""

    condition: str | pl.Expr
    columns: tuple[str, ...]
    # By the columns' types. Each batch would ask again.
    _uses: dict[Any, list[set[conditions.Use]]] = field(default_factory=dict, compare=False, repr=False)
    _mixes: dict[Any, bool] = field(default_factory=dict, compare=False, repr=False)

    @classmethod
    def of(cls, where: str | pl.Expr) -> Filter:
        if isinstance(where, str):  # a field such as response.label is read as a column of that name
            where = _TEXT_OR_FIELD.sub(lambda found: _as_one_name(found[0]) if found["field"] else found[0], where)
        try:
            expression = pl.sql_expr(where) if isinstance(where, str) else where
            by_row = isinstance(where, str) or where.meta.is_row_separable()
        except pl.exceptions.PolarsError as error:
            raise cls(where, ()).refusal(error) from None
        words = {word[0].upper() for word in _TEXT_OR_FIELD.finditer(where)} if isinstance(where, str) else set()
        if not by_row or expression.meta.has_multiple_outputs() or words & {"SELECT", "OVER"}:
            raise CrosstallyError(_ROW_BY_ROW)
        return cls(where, tuple(dict.fromkeys(expression.meta.root_names())))

    @property
    def roles(self) -> dict[str, str]:
        """The roles under which a source reads the columns."""
        return {f"where{place}": name for place, name in enumerate(self.columns)}

    @cached_property
    def _expression(self) -> pl.Expr:
        return pl.sql_expr(self.condition) if isinstance(self.condition, str) else self.condition

    def uses(self, types: tuple[pl.DataType | None, ...]) -> list[set[conditions.Use]]:
        """What the condition takes each column for, of those whose type is None."""
        if types not in self._uses:
            schema = {name: dtype for name, dtype in zip(self.columns, types, strict=True) if dtype is not None}
            untyped = set(self.columns) - set(schema)
            found = conditions.uses(self._expression, schema, untyped) if untyped else {}
            self._uses[types] = [found.get(name, set()) for name in self.columns]
        return self._uses[types]

    def mask(self, columns: Sequence[pl.Series]) -> pl.Series:
        """Whether each row is kept. Polars' errors pass through. NaN is missing, as it is everywhere here."""
        frame = pl.DataFrame([column.alias(name) for column, name in zip(columns, self.columns, strict=True)])
        if (types := tuple(frame.dtypes)) not in self._mixes:
            has_text = any(map(dtypes.is_text, types))
            self._mixes[types] = has_text and conditions.text_against_number(self._expression, frame.schema)
        if self._mixes[types]:
            raise pl.exceptions.InvalidOperationError(_TEXT_AGAINST_NUMBER)
        rows = frame.lazy()
        if isinstance(self.condition, pl.Expr):
            plan = (rows if _ASKS_FOR_NAN.search(str(self.condition)) else rows.fill_nan(None)).select(self.condition)
        else:
            rows.sql(f"SELECT 1 FROM self WHERE (\n{self.condition}\n)")  # which refuses an aggregate
            plan = rows.fill_nan(None).sql(f"SELECT (\n{self.condition}\n) AS kept" + " FROM self" * bool(columns))
        kept = plan.collect(engine="in-memory").to_series()
        if kept.dtype not in (pl.Boolean, pl.Null):
            raise pl.exceptions.InvalidOperationError(f"It gives {kept.dtype} values, not true or false")
        return kept.cast(pl.Boolean)

    def refusal(self, error: Exception) -> CrosstallyError:
        cause = str(error).partition("\n")[0][:200].rstrip(".")
        return CrosstallyError(
            f"Cannot apply the condition {str(self.condition)!r}: {cause!r}. Write SQL such as \"day >= '2026-03-08' "
            'AND age > 30", with text in single quotes.'
        )


def _as_one_name(field: str) -> str:
    return '"' + ".".join(part[1:-1] if part[0] == '"' else part for part in re.findall(_NAME, field)) + '"'
