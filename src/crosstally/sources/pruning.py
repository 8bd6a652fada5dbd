"""What a filter lets a source skip. The loop still filters every row that is read, so in doubt nothing is skipped."""

from __future__ import annotations

import datetime
import operator
import re
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import replace
from functools import reduce
from typing import Any

import polars as pl

from crosstally.engines.filtering import kept_rows
from crosstally.errors import CrosstallyError
from crosstally.model.choosing import Filter
from crosstally.model.column import Column
from crosstally.model.request import Request

_TOKEN = re.compile(r"""'[^']*'|"[^"]*"|`[^`]*`|--.*|/\*(?s:.*?)\*/|[()\[\]]|\w+""")
_DEPTH = {"(": 1, "[": 1, "case": 1, ")": -1, "]": -1, "end": -1}
_COMPARISONS = (operator.eq, operator.lt, operator.le, operator.gt, operator.ge)


def conjuncts(where: Filter) -> list[Filter]:
    """Conditions that every kept row meets, and that together are the filter."""
    if isinstance(where.condition, pl.Expr):
        sides = _operands(where.condition, operator.and_)
        return [part for side in sides for part in conjuncts(Filter.of(side))] or [where]
    parts: list[str] = []
    text, start, depth, in_between = where.condition, 0, 0, False
    for token in _TOKEN.finditer(text):
        word = token[0].lower()
        if (depth := depth + _DEPTH.get(word, 0)) or word not in ("and", "or", "xor", "between"):
            continue
        if word in ("or", "xor"):
            return [where]
        if word == "and" and not in_between:
            parts, start = [*parts, text[start : token.start()]], token.end()
        in_between = word == "between"
    try:
        return [Filter.of(part) for part in (*parts, text[start:])] if parts else [where]
    except CrosstallyError:
        return [where]


def kept_by_keys(where: Filter, keys: Mapping[str, Column]) -> pl.Series | None:
    """Which partitions may hold a row to keep, given each one's value of some columns. None if any may."""
    masks = []
    for part in conjuncts(where):
        if part.columns and set(part.columns) <= set(keys):
            with suppress(CrosstallyError):
                masks.append(kept_rows(part, [keys[name] for name in part.columns]).fill_null(False))
    return reduce(operator.and_, masks) if masks else None


def pushed_down(where: Filter, plan: pl.LazyFrame) -> tuple[pl.LazyFrame, bool]:
    """The plan with as much of the filter as its scan can take, and whether that was all of it."""
    schema, is_whole = plan.collect_schema(), True
    for part in conjuncts(where):
        # Statistics leave NaN out, and SQL here takes it for missing.
        if part.columns and all(name in schema and not schema[name].is_float() for name in part.columns):
            with suppress(pl.exceptions.PolarsError):
                part.mask([pl.Series([None], dtype=schema[name]) for name in part.columns])
                condition = part.condition
                is_sql = isinstance(condition, str)
                plan = plan.sql(f"SELECT * FROM self WHERE (\n{condition}\n)") if is_sql else plan.filter(condition)
                continue
        is_whole = False
    return plan, is_whole


def without_filter(request: Request) -> Request:
    """The request of rows that have met its filter."""
    roles = request.filter.roles if request.filter else ()
    return replace(request, columns={r: name for r, name in request.columns.items() if r not in roles}, filter=None)


def arrow_filter(where: Filter, schema: Any) -> Any:
    """An Arrow expression that holds for every kept row, or None. It has the comparisons of a column with a value."""
    import pyarrow as pa
    import pyarrow.compute as pc

    is_sql = isinstance(where.condition, str)

    def compared(column: pl.Expr, compare: Any, value: Any) -> Any:
        if not column.meta.is_column() or schema.names.count(name := column.meta.output_name()) != 1:
            return None
        kind = schema.field(name).type
        kind = kind.value_type if pa.types.is_dictionary(kind) else kind
        with suppress(ValueError, OverflowError):
            if (value := _in_type(value, str(kind), is_sql)) is not None:
                return compare(pc.field(name), pa.scalar(value, kind))
        return None

    def translated(node: pl.Expr) -> Any:
        if sides := _operands(node, operator.and_):
            return _joined(operator.and_, [side for side in map(translated, sides) if side is not None])
        if sides := _operands(node, operator.or_):
            return _joined(operator.or_, list(map(translated, sides)))
        for compare in (*_COMPARISONS, pl.Expr.is_in):
            if (sides := _operands(node, compare)) and not sides[1].meta.root_names():
                values = pl.select(sides[1]).to_series().to_list()
                if len(values) == 1 and compare in _COMPARISONS:
                    return compared(sides[0], compare, values[0])
                if len(values) == 1 and isinstance(values[0], list) and len(values[0]) <= 100:
                    return _joined(operator.or_, [compared(sides[0], operator.eq, value) for value in values[0]])
        return None

    with suppress(pl.exceptions.PolarsError):
        return translated(pl.sql_expr(where.condition) if isinstance(where.condition, str) else where.condition)
    return None


def _joined(join: Any, parts: list[Any]) -> Any:
    return reduce(join, parts) if parts and all(part is not None for part in parts) else None


def _operands(node: pl.Expr, combine: Any) -> list[pl.Expr]:
    """The two sides, if `combine` is what made the node of them."""
    inputs = node.meta.pop()
    if combine is pl.Expr.is_in and len(inputs) == 2 and str(node) == f"{inputs[1]}.sql_is_in([{inputs[0]}])":
        return inputs[::-1]  # SQL's IN, which no method builds
    orders = (inputs, inputs[::-1]) if len(inputs) == 2 else ()
    return next((sides for sides in orders if combine(*sides).meta.eq(node)), [])


def _in_type(value: Any, kind: str, is_sql: bool) -> Any:
    """The value, where Arrow and Polars are sure to compare it with a column of this type alike."""
    if re.fullmatch(r"u?int\d+", kind):
        return value if type(value) is int else None
    if kind == "double":  # to an expression NaN is the greatest number, and statistics leave it out
        return float(value) if is_sql and type(value) in (int, float) else None
    if kind in ("string", "large_string"):
        return value if isinstance(value, str) else None
    if kind == "date32[day]":
        value = datetime.date.fromisoformat(value) if isinstance(value, str) else value
        return value if type(value) is datetime.date else None
    if re.fullmatch(r"timestamp\[(ms|us|ns)(, tz=UTC)?\]", kind):
        value = datetime.datetime.fromisoformat(value) if isinstance(value, str) else value
        is_plain = isinstance(value, datetime.datetime) and not value.microsecond and not value.utcoffset()
        return value if is_plain else None
    return None
