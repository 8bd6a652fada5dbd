"""Rows that hold several values each: split text into lists, and flatten lists or arrays into rows of their own."""

from __future__ import annotations

import math
from collections.abc import Iterator, Sequence
from dataclasses import replace

import numpy as np
import polars as pl

from crosstally.errors import CrosstallyError
from crosstally.labels import spelling
from crosstally.model import refusals
from crosstally.model.column import Batch, Column, slices
from crosstally.model.request import Request
from crosstally.util import dtypes
from crosstally.util.codes import Array

# A flattened batch has about this many rows.
_ELEMENTS = 1 << 25


def shaped(batch: Batch, request: Request) -> Iterator[Batch]:
    """The batch with `split` and `flatten` done. Only labels may still be nested, and then they are sets."""
    options = request.options
    if options.split:
        batch = {**batch, **{role: _split(batch[role], role, request) for role in request.labels}}
    if options.flatten:
        yield from flattened(batch, request)
    else:
        refuse_nested(batch, request, but=("actual", *request.predictions) if request.predictions else ())
        yield _undictionaried(batch, request)


def flattened(batch: Batch, request: Request) -> Iterator[Batch]:
    """A row for each element of the truth. A list of scores for each element stays a list."""
    batch = _undictionaried(batch, request)
    _require_places([column for column in batch.values() if is_nested(column) and column.classes is not None])
    actual = batch["actual"].values
    items = (_lengths(actual).sum() if is_nested(batch["actual"]) else 0) * max(len(request.scores), 1)
    for part in slices(batch, max(_ELEMENTS * len(actual) // max(int(items), 1), 1)) if items else [batch]:
        yield _flattened(part, request)


def refuse_nested(batch: Batch, request: Request, but: Sequence[str]) -> None:
    for role in (role for role in request.names if role in batch and role not in but and is_nested(batch[role])):
        raise refusals.nested(request.names[role], described(batch[role].plain()))


def _undictionaried(batch: Batch, request: Request) -> Batch:
    nested = [role for role in request.names if role in batch and is_nested(batch[role])]
    return {**batch, **{role: replace(batch[role], values=batch[role].plain(), dictionary=None) for role in nested}}


def is_nested(column: Column) -> bool:
    return isinstance(column.entries.dtype, pl.List | pl.Array)


def described(values: pl.Series) -> str:
    if isinstance(values.dtype, pl.Array):
        return f"an array of shape {(len(values), *values.dtype.shape)}"
    if not isinstance(values.dtype, pl.List):
        return "single values"
    return "ragged lists" if values.list.len().drop_nulls().n_unique() > 1 else "lists"


def elements(values: pl.Series) -> pl.Series:
    """The items of all the rows, end to end. A null row has none."""
    present = values.drop_nulls() if values.has_nulls() else values
    return present.explode(empty_as_null=False, keep_nulls=False)


def sizes(values: pl.Series) -> Array:
    """How many items each row has."""
    if isinstance(values.dtype, pl.Array) and not values.has_nulls():
        return np.full(len(values), values.dtype.size, np.uint32)
    lengths = values.list.len() if isinstance(values.dtype, pl.List) else values.arr.len()
    return lengths.fill_null(0).to_numpy()


def squeezed(values: pl.Series) -> pl.Series:
    """A truth of shape (n, 1) is read as a vector, so its scores of shape (n, 1, k) are a matrix."""
    while isinstance(values.dtype, pl.Array) and values.dtype.size == 1 and values.dtype.inner == pl.Array:
        values = values.arr.first()
    return values


def _lengths(values: pl.Series) -> Array:
    """The same, with all of an array's dimensions."""
    return sizes(values) * np.int64(math.prod(values.dtype.shape[1:]) if isinstance(values.dtype, pl.Array) else 1)


def _split(column: Column, role: str, request: Request) -> Column:
    text = column.plain()
    if not dtypes.is_text(text.dtype) and text.null_count() < len(text):
        raise refusals.not_text(request.names[role], dtypes.describe(text.dtype))
    text = text.cast(pl.String)
    if column.text_format and not column.text_format.quoted:
        words = [word for word in spelling.MISSING_WORDS if word not in request.options.listed]
        text = text.set(text.str.strip_chars().is_in(words).fill_null(False), None)
    items = pl.element().str.strip_chars()
    # Flattened items pair by their place, so an empty one is missing and not left out.
    kept = items.replace("", None).filter((items != "").any()) if request.options.flatten else items.filter(items != "")
    lists = text.str.split(str(request.options.split)).list.eval(kept)
    return Column(lists, text_format=column.text_format)


def _require_places(matrices: list[Column]) -> None:
    headers = {tuple(() if column.classes is None else column.classes) for column in matrices}
    if len(headers) > 1 or any(isinstance(column.values.dtype, pl.List) for column in matrices):
        raise CrosstallyError(
            "flatten pairs elements by their place, so it takes no sparse matrix, and no frames whose columns differ. "
            "Leave it out to score sets of labels, or pass dense arrays."
        )


def _flattened(batch: Batch, request: Request) -> Batch:
    """One level at a time. What is given once for an outer row is repeated for its elements."""
    nested = [role for role, column in batch.items() if is_nested(column)]
    if all(role in request.lists for role in nested):
        return batch
    truth = batch["actual"].values
    for role in filter(batch.__contains__, ("actual", *request.predictions, *request.scores)):
        values = batch[role].values
        if role not in nested and (role == "actual" or values.null_count() < len(values)):
            raise _unequal(batch, nested[0] if role == "actual" else role, request)
    size = np.where(truth.is_null().to_numpy(), 1, sizes(truth)) if truth.has_nulls() else sizes(truth)
    flat, outer = {}, None
    for role, column in batch.items():
        if role in nested:
            flat[role] = replace(column, values=_spread(batch, role, size, request), classes=None, literal=False)
        else:
            outer = np.arange(len(size), dtype=np.uint32).repeat(size) if outer is None else outer
            flat[role] = replace(column, values=column.values[outer])
    return _flattened(flat, request)


def _spread(batch: Batch, role: str, size: Array, request: Request) -> pl.Series:
    """A null row is as many missing values as the truth has there, and a null truth is one."""
    values, truth = batch[role].values, batch["actual"].values
    known, own = (values.is_not_null() & truth.is_not_null()).to_numpy(), sizes(values)
    if len(unequal := ((own != size) & known).nonzero()[0]):
        raise _unequal(
            batch, role, request, f" In one row they have {size[unequal[0]]} and {own[unequal[0]]} elements."
        )
    if known.all():
        return elements(values)
    items, is_item = elements(values.filter(known)), known.repeat(size)
    return items.gather(pl.Series(is_item.cumsum() - 1).set(pl.Series(~is_item), None))


def _unequal(batch: Batch, role: str, request: Request, detail: str = "") -> CrosstallyError:
    truth, other = (f"{request.names[each]!r} holds {described(batch[each].values)}" for each in ("actual", role))
    way_out = (
        refusals.PAD_CLASSES if request.predictions else f"{refusals.PAD} the classes must be their last dimension."
    )
    return CrosstallyError(f"{refusals.unequal(truth, other)}{detail} {way_out}")
