"""Rename and join the classes of cells."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from typing import Any

import polars as pl

from crosstally.errors import CrosstallyError, listing
from crosstally.model.cells import MULTILABEL, Cells
from crosstally.util.codes import encode, take


def relabelled(cells: Cells, mapping: Mapping[Any, Any] | Callable[[Any], Any], roles: Sequence[str]) -> Cells:
    if cells.from_text and not callable(mapping):  # beside names, a file's cluster 0 is the text "0"
        mapping = {str(label): new for label, new in mapping.items()} | dict(mapping)
    rename = mapping if callable(mapping) else lambda label: mapping.get(label, label)
    if cells.kind == MULTILABEL:
        return _renamed_sets(cells, rename, roles)
    columns, positive = [], cells.positive
    if positive is not None and "actual" in roles:
        # A function need not know a class that does not occur.
        occurs = any(positive in cells.frame[role].unique().to_list() for role in roles)
        positive = rename(positive) if occurs or not callable(mapping) else None
    for role in cells.label_roles:
        column = cells.frame[role]
        if role in roles:
            classes, codes = encode(column)
            column = take(_series(list(map(rename, classes))), codes).alias(role)
        columns.append(column)
    order = cells.order
    if order is not None:
        occurring = {label for role in roles for label in cells.frame[role].unique()}
        renamed = _series([rename(label) for label in order if label in occurring]).drop_nulls()
        # The side that is left alone keeps its order too, for as long as the two can be compared.
        kept = [order] if len(roles) == 1 and order.dtype == renamed.dtype else []
        if roles[0] == "actual" or kept:
            order = pl.concat([renamed, *kept] if roles[0] == "actual" else [*kept, renamed]).unique(
                maintain_order=True
            )
    is_unchanged = all(column.equals(cells.frame[column.name]) for column in columns)
    assumed = cells.assumed_negative if is_unchanged else None
    cells = cells if is_unchanged else cells.without_written(cells.label_roles)
    return replace(cells.with_columns(columns), order=order, assumed_negative=assumed, positive=positive).merged()


def _renamed_sets(cells: Cells, rename: Callable[[Any], Any], roles: Sequence[str]) -> Cells:
    classes, codes = encode(pl.concat([cells.frame[role].alias("") for role in cells.label_roles]))
    names = _series(list(map(rename, classes)))
    if len(roles) == 1 or names.has_nulls() or names.n_unique() < len(names):
        raise CrosstallyError(
            "Sets of labels were matched within each row, so their tally can only be renamed: on both sides, with no "
            "two labels joined. Change the lists, and count again."
        )
    columns = [take(names, side).alias(role) for role, side in zip(roles, codes.reshape(2, -1), strict=True)]
    order = None if cells.order is None else _series(list(map(rename, cells.order)))
    return replace(cells.without_written(roles).with_columns(columns), order=order)


def _series(values: list[Any]) -> pl.Series:
    texts = [value for value in values if isinstance(value, str)]
    others = [value for value in values if value is not None and not isinstance(value, str)]
    if texts and others:
        raise CrosstallyError(
            f"relabel would mix text ({listing(texts, 3)}) with {listing(others, 3)}. Map every class."
        )
    return pl.Series(values, strict=False)
