"""Which of a call's columns hold lists, and of what shape. It must be known before their scores are scanned."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, replace
from itertools import chain

import polars as pl

from crosstally.engines.choosing import filtered
from crosstally.engines.shapes import elements, is_nested, sizes, squeezed
from crosstally.errors import CrosstallyError
from crosstally.model.column import Column
from crosstally.model.request import Request
from crosstally.sources.base import LocalSource, Source
from crosstally.sources.columns import to_column
from crosstally.sources.frames import Arrays
from crosstally.sources.joined import SIDES, Joined
from crosstally.sources.lazy import PolarsLazy
from crosstally.sources.streams import ArrowStream


@dataclass(frozen=True)
class Shape:
    depth: int = 0  # how many levels of lists a row has
    width: int = 0  # the length of the first innermost list that is not empty, or 0 if there is none


def shapes(source: Source, request: Request) -> tuple[Request, dict[str, Shape]]:
    """The shapes of the truth and the scores. Vectors are converted once, so the request comes back with them."""
    roles = ["actual", *request.scores]
    found = dict.fromkeys(roles, Shape())
    if not isinstance(source, LocalSource):
        from crosstally.sources.databases.scores import shapes_in
        from crosstally.sources.databases.session import Database

        return request, shapes_in(source, request) if isinstance(source, Database) else found
    if isinstance(source, Arrays):
        vectors = {role: to_column(source.lookup(request.columns[role]), repr(request.names[role])) for role in roles}
        request = replace(request, columns={**request.columns, **vectors})
        if not any(map(is_nested, vectors.values())):
            return request, found
    elif not _may_hold_lists(source, request, roles):
        return request, found
    parts = source.first_parts(request) if isinstance(source, ArrowStream) else source.part_sets(request)
    for batch in chain.from_iterable(chain.from_iterable(parts)):
        rows = filtered(batch, request)
        found = {
            role: found[role] if found[role].width else _shape(rows[role], is_nested(rows["actual"])) for role in roles
        }
        if all(found[role].width or not found[role].depth for role in request.scores):
            break
    return request, found


def _shape(column: Column, in_lists: bool) -> Shape:
    values, depth, width = column.plain() if is_nested(column) else column.values, 0, 0
    values = values if in_lists else squeezed(values)
    while isinstance(values.dtype, pl.List | pl.Array):
        lengths = sizes(values)
        width = values.dtype.size if isinstance(values.dtype, pl.Array) else int(lengths[lengths > 0][:1].sum())
        values, depth = elements(values if values.dtype.inner.is_nested() else values.clear()), depth + 1
    return Shape(depth, width)


def _may_hold_lists(source: Source, request: Request, roles: Sequence[str]) -> bool:
    """From the schema alone, where there is one."""
    if isinstance(source, PolarsLazy | ArrowStream):
        ((batch,),) = next(iter(source.emptied(request).part_sets(request)))
        return any(is_nested(batch[role]) for role in roles)
    names = request.column_names("this source")
    if isinstance(source, Joined):
        options = replace(request.options, where=None)
        for role in roles:
            prefix, _, rest = names[role].partition(".")
            side, name = (SIDES.index(prefix), rest) if prefix in SIDES else (int(role != "actual"), names[role])
            if _may_hold_lists(source.sides[side], Request.of(options, (name, name)), ["actual"]):
                return True
        return False
    try:
        is_plain = source.columns(request)
    except CrosstallyError:
        return True
    return not all(is_plain.get(names[role], is_plain.get(names[role].partition(".")[0], True)) for role in roles)
