"""What a condition does with its columns, judged by its types alone, before any row is seen."""

from __future__ import annotations

import re
from collections.abc import Collection, Iterator, Mapping
from typing import Any, Literal, TypeAlias

import polars as pl

from crosstally.util import dtypes

# "cast" and "any" leave the type open, as do `x IS NULL` and `a < b`.
Use: TypeAlias = Literal["text", "number", "time", "cast", "any"]
Schema: TypeAlias = Mapping[str, Any]

_TYPES: dict[Use, Any] = {"text": pl.String, "number": pl.Float64, "time": pl.Datetime("us")}
_CAST = re.compile(r'col\(".*"\)\.(?:strict_)?cast\((\w+).*\)')
_TIME = re.compile(r"\d{4}-\d\d-\d\d([Tt ]\d\d:\d\d.*)?")


def uses(condition: pl.Expr, schema: Schema, untyped: Collection[str]) -> dict[str, set[Use]]:
    """What each of the `untyped` columns is taken for, wherever the condition names it."""
    found: dict[str, set[Use]] = {name: set() for name in untyped}
    for node in _nodes(condition):
        for part in node.meta.pop():
            if part.meta.is_column() and (name := part.meta.output_name()) in untyped:
                found[name].add(_use(node, schema, untyped))
    return found


def text_against_number(condition: pl.Expr, schema: Schema) -> bool:
    """Polars' SQL would compare their spellings, so that '03' is not 3."""
    return any(_mixes(node, schema) for node in _nodes(condition))


def _nodes(node: pl.Expr) -> Iterator[pl.Expr]:
    yield node
    for part in node.meta.pop():
        yield from _nodes(part)


def _mixes(node: pl.Expr, schema: Schema) -> bool:
    kinds = {_kind(_values(part, schema)) for part in node.meta.pop()}
    return kinds == {"text", "number"} and getattr(_values(node, schema), "dtype", pl.Boolean) == pl.Boolean


def _use(node: pl.Expr, schema: Schema, untyped: Collection[str]) -> Use:
    parts, written = node.meta.pop(), str(node)
    if len(parts) == 1 and (cast := _CAST.fullmatch(written)):
        return "text" if cast[1] == "String" else "cast"
    if written.startswith(".when("):  # its parts have nothing to do with each other
        return "any"
    known = (_values(part, schema) for part in parts if not set(part.meta.root_names()) & set(untyped))
    others = [values for values in known if values is not None]
    texts = [text for values in others if values.dtype == pl.String for text in values.drop_nulls()]
    if texts and all(map(_TIME.fullmatch, texts)) and ".str." not in written:
        return "time"
    tried = {use: {**schema, **dict.fromkeys(untyped, dtype)} for use, dtype in _TYPES.items()}
    fits = [use for use, types in tried.items() if _values(node, types) is not None and not _mixes(node, types)]
    return fits[0] if len(fits) == 1 else next(filter(None, map(_kind, others)), "any")


def _values(node: pl.Expr, schema: Schema) -> pl.Series | None:
    """What it gives for a row of nulls, with a list as its elements. None if the types do not allow it."""
    try:
        values = pl.DataFrame(schema=dict(schema)).clear(1).select(node).to_series()
    except pl.exceptions.PolarsError:
        return None
    return values.explode() if values.dtype == pl.List and not node.meta.root_names() else values


def _kind(values: pl.Series | None) -> Use | None:
    if values is None or dtypes.is_text(values.dtype):
        return None if values is None else "text"
    return "number" if dtypes.is_number(values.dtype) else "time" if values.dtype.is_temporal() else None
