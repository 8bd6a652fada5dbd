"""The expressions that storing a result needs: its constants, the rows that it replaces, and what a column loses."""

from __future__ import annotations

import decimal
import math
import uuid
from collections.abc import Mapping, Sequence
from functools import reduce
from typing import Any

import polars as pl
from sqlglot import exp

from crosstally.errors import CrosstallyError
from crosstally.model.options import plain
from crosstally.sqlgen import nodes
from crosstally.sqlgen.dialects import Dialect
from crosstally.sqlgen.nodes import Node, case, cast, double, is_null, literal
from crosstally.sqlgen.origin import ColumnType, Origin
from crosstally.util import dtypes

# PostgreSQL's NUMERIC takes 15 digits of a double, and is wide enough for a figure.
_TOLERANCE = 1e-12
# SQLite keeps times as text, where a day has two spellings. A CASE also has no affinity, so 7 does not match '007'.
_UNTYPED_KEY = f"CASE WHEN :x GLOB '{'####-##-## 00:00:00'.replace('#', '[0-9]')}' THEN SUBSTR(:x, 1, 10) ELSE :x END"


def with_constants(select: Node, constants: Mapping[str, Any], dialect: Dialect) -> Node:
    """The SELECT with a leading column for each constant."""
    leading = [_constant(plain(value), dialect).as_(nodes.name(name, dialect)) for name, value in constants.items()]
    return select.select(*leading, *select.expressions, append=False)


def _constant(value: Any, dialect: Dialect) -> Node:
    """In a type that is wide enough for later runs' values, and tells them apart."""
    if isinstance(value, float | decimal.Decimal):
        if not math.isfinite(value):
            raise CrosstallyError(f"A constant must be finite, not {value!r}. Use None for no value.")
        return literal(float(value))
    if getattr(value, "nanosecond", 0):
        raise too_fine(f"The constant {value}")
    if value is None or isinstance(value, str | uuid.UUID):
        return wide_text(literal(value and str(value)), dialect)
    return wide_integer(literal(value), dialect) if type(value) is int else literal(value)


def too_fine(what: str) -> CrosstallyError:
    return CrosstallyError(f"{what} has nanoseconds, and times are stored to the microsecond. Round it, or use text.")


def wide_text(node: Node, dialect: Dialect, *, is_long: bool = False) -> Node:
    text = cast(node, "TEXT" if is_long else dialect.text_type)
    return exp.Collate(this=text, expression=exp.var(dialect.exact_collation)) if dialect.exact_collation else text


def wide_integer(node: Node, dialect: Dialect) -> Node:
    return reduce(cast, dialect.integer_casts, node)


def same_keys(target: str, stage: Origin, keys: Sequence[str], dialect: Dialect) -> list[Node]:
    """Two conditions, which between them pick the rows of `target` whose keys some row of `stage` has."""
    old, new = (
        [exp.Column(this=nodes.name(key, dialect), table=nodes.name(table, dialect)) for key in keys]
        for table in (target, "ct_new")
    )
    if dialect.mixes_types:
        old, new = ([nodes.filled(_UNTYPED_KEY, dialect, x=key) for key in side] for side in (old, new))
    written = exp.select(*new).from_(nodes.table(stage.table, dialect).as_("ct_new")).distinct()
    # IN can use a hash but never matches a null, so the few null keys get a condition of their own.
    same = [exp.NullSafeEQ(this=ours, expression=theirs) for ours, theirs in zip(new, old, strict=True)]
    nulls = exp.or_(*map(is_null, old)).and_(exp.Exists(this=written.where(*same)))
    return [exp.In(this=exp.Tuple(expressions=old) if len(old) > 1 else old[0], query=written.subquery()), nulls]


def is_no_figure(name: str, dialect: Dialect, *, is_count: bool) -> Node:
    """Whether a stored value is text, or is whole where a figure would be a float."""
    value = exp.column(name, quoted=True)
    if is_count:
        return nodes.condition(str(dialect.is_text), dialect, value)
    return nodes.not_null(value.copy()).and_(nodes.condition(str(dialect.is_float), dialect, value).not_())


def is_retyped(value: Node, stored: Node, dialect: Dialect) -> Node:
    """Whether just one of them is text, where each value has its own type."""
    ours, theirs = (exp.paren(nodes.condition(str(dialect.is_text), dialect, node)) for node in (value, stored))
    return ours.neq(theirs)


def is_changed(
    value: Node, stored: Node, kind: ColumnType, stored_kind: ColumnType, dialect: Dialect, *, exactly: bool
) -> Node:
    """Whether `stored` is no longer `value`. A plain comparison could convert `value` just as storing did."""

    def differ_as(type_name: str) -> Node:
        return cast(value.copy(), type_name).neq(cast(stored.copy(), type_name))

    known = [dtype for dtype in (kind.dtype, stored_kind.dtype) if dtype is not None]
    if any(map(dtypes.is_text, known)):
        lengths = [exp.Length(this=cast(node.copy(), "TEXT")) for node in (value, stored)]
        differ = differ_as("TEXT").or_(lengths[0].neq(lengths[1]))  # MySQL's equality ignores trailing spaces
    elif kind.dtype == pl.Int64:
        differ = differ_as("DECIMAL(38, 0)")
    elif kind.dtype is not None and kind.dtype.is_float():
        gap, size = (
            exp.Abs(this=node) for node in (double(value.copy()) - double(stored.copy()), double(value.copy()))
        )
        is_far = differ_as("DOUBLE").and_(gap > size * literal(_TOLERANCE))  # equal infinities are NaN apart
        differ = differ_as("DOUBLE").or_(value.neq(stored)) if exactly else is_far
    elif not known and dialect.is_text:
        is_text = exp.or_(*(nodes.condition(dialect.is_text, dialect, node) for node in (value, stored)))
        differ = case((is_text, differ_as("TEXT")), otherwise=value.neq(stored))
    else:
        differ = value.neq(stored)
    return differ.or_(is_null(stored.copy()).and_(nodes.not_null(value.copy())))
