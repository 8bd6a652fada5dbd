"""The label rules. They run on cells, never on rows, so every engine obeys the same ones."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import polars as pl

from crosstally.errors import CrosstallyError, listing
from crosstally.labels import spelling, variants
from crosstally.model.cells import Cells
from crosstally.model.options import LabelText, Options
from crosstally.model.request import Request
from crosstally.util import dtypes, limits
from crosstally.util.codes import may_hold_nan

# Engines that cannot stop early count every fraction as this one, so that scores make few cells.
ANY_FRACTION = 0.5


def checked(cells: Cells, request: Request) -> Cells:
    """An engine's cells with scores refused, NaN as null, and any declared order noted."""
    if "counts" in request.columns:  # each batch may be within the limit, and their sum past it
        limits.check_rows(int(cells.frame["rows"].cast(pl.Int128).sum()))
    if ignore := request.options.ignore:
        cells = replace(cells, ignored=tuple(dict.fromkeys([*cells.ignored, *ignore])))
    refuse_scores(cells, request)
    columns = map(cells.frame.get_column, request.labels)
    declared = [column.dtype.categories for column in columns if isinstance(column.dtype, pl.Enum)]
    if declared:
        cells = replace(cells, order=joined_order([cells.order, *declared]))
    keys = map(cells.frame.get_column, [*request.groups, *request.labels])
    if floats := [key.fill_nan(None) for key in keys if may_hold_nan(key)]:
        cells = cells.with_columns(floats)
    return cells


def in_one_type(cells: Cells) -> Cells:
    """This waits until cells are scored, so that a tally of names against cluster numbers can be relabelled."""
    roles = cells.label_roles
    columns = [cells.frame.get_column(role) for role in roles]
    if all(column.dtype == columns[0].dtype for column in columns):
        return cells
    return cells.with_columns(dtypes.unify(columns, [repr(cells.names[role]) for role in roles]))


def with_text_rules(cells: Cells, options: Options) -> Cells:
    """Cells after the choices about text that wait until they are scored."""
    cells = joined_text(cells, options)
    if cells.from_text:
        variants.check_numbers(cells, options.named)
    return cells


def joined_text(cells: Cells, options: Options) -> Cells:
    """Cells with no words for a missing value, and one spelling of each label under `ignore_case`."""
    cells = variants.without_missing_words(cells, options.named)
    return variants.case_joined(cells, options.named) if options.ignore_case else cells


def joined_order(orders: Sequence[pl.Series | None]) -> pl.Series | None:
    """Several declared orders as one: each adds the classes that the earlier ones lack."""
    declared = [order for order in orders if order is not None]
    if len(declared) < 2:
        return declared[0] if declared else None
    return pl.concat(dtypes.unify(declared, ["One column", *["another"] * len(declared[1:])])).unique(
        maintain_order=True
    )


def allows_fractions(options: Options) -> bool:
    """Whether `labels` may name a fraction."""
    return not all(isinstance(label, int) for label in options.listed)


def refuse_scores(cells: Cells, request: Request) -> None:
    options = request.options
    for column in map(cells.frame.get_column, request.labels):
        if not (column.dtype.is_float() or column.dtype.is_decimal()):
            continue
        found = dtypes.fractions(column)
        if len(found) and options.listed:
            named, found = in_label_type(options.listed, found, "labels", from_text=cells.from_text)
            found = found.filter(~found.is_in(named.implode()))
        if len(found):
            raise CrosstallyError(scores_message(cells.names[column.name]))


def scores_message(name: str) -> str:
    return (
        f"{name!r} holds numbers with a fraction, which look like scores, not classes. Pass threshold= "
        "(--threshold) to turn scores into classes, use a metric of scores such as roc_auc_score, or name "
        "every such class in labels."
    )


def missing_message(name: str, rows: str) -> str:
    return (
        f"{name!r} is missing (null or NaN) in {rows}. Use missing='drop' (--missing drop) to leave such rows "
        "out, or missing='wrong' to leave out rows with no truth and count no prediction as a miss."
    )


def in_label_type(
    values: Sequence[Any], column: pl.Series, option: str, *, from_text: bool = False
) -> tuple[pl.Series, pl.Series]:
    """An option's classes and a label column in one type, which is the column's own where they fit it."""
    texts = [isinstance(value, str) for value in values]
    if any(value is None or value != value for value in values) or any(texts) != all(texts):
        raise CrosstallyError(
            f"{option} must be all text or all numbers, and none missing, but it has {listing(values)}."
        )
    given = pl.Series(column.name, list(values), strict=False)
    if all(texts) and not dtypes.is_text(column.dtype) and (from_text or isinstance(values[0], LabelText)):
        parsed = given.cast(column.dtype, strict=False) if column.dtype.is_temporal() else spelling.parsed(given)
        given = given if parsed is None or parsed.has_nulls() else parsed
    common, widened = dtypes.unify([given, column], [option, "the label column"])
    if column.dtype == pl.Null or not (column.null_count() < len(column) or common.dtype == widened.dtype):
        return common, widened
    if dtypes.is_text(common.dtype) != dtypes.is_text(column.dtype):
        return common, widened
    fitted = common.cast(column.dtype, strict=False)
    fits = (column.dtype.is_float() and common.dtype.is_float()) or fitted.cast(common.dtype).equals(common)
    return (fitted, column) if fits else (common, widened)


def is_ignored(cells: Cells, role: str) -> pl.Series:
    column = cells.frame.get_column(role)
    if not cells.ignored or column.null_count() == len(column):
        return pl.repeat(False, len(column), eager=True)
    values = (
        [LabelText(value) for value in cells.ignored]
        if cells.from_text and dtypes.is_text(column.dtype)
        else cells.ignored
    )
    ignored, column = in_label_type(values, column, "ignore", from_text=True)
    return column.is_in(ignored.implode()).fill_null(False)


def is_named(classes: pl.Series, name: str | None) -> pl.Series:
    """Which of `classes` a name such as the one in `class[fraud].recall` picks. No name picks them all."""
    if name is None:
        return classes.is_not_null()
    if dtypes.is_text(classes.dtype):
        return (classes.cast(pl.String) == name).fill_null(False)
    try:
        named, classes = in_label_type([LabelText(name)], classes, "class")
    except CrosstallyError:  # a word among numbers is simply a class that does not occur
        return classes.is_null() & classes.is_not_null()
    return (classes == named).fill_null(False)
