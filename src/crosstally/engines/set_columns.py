"""Read two nested columns as sets of labels, or say which other readings their shapes have."""

from __future__ import annotations

from dataclasses import dataclass, replace

import numpy as np
import polars as pl

from crosstally.engines.coded.sparse import recoded
from crosstally.engines.shapes import described, elements, is_nested, sizes
from crosstally.errors import CrosstallyError, listing
from crosstally.labels import spelling
from crosstally.model import refusals
from crosstally.model.column import Batch, Column
from crosstally.model.request import Request
from crosstally.util import dtypes, limits
from crosstally.util.codes import Array, encode
from crosstally.util.parallel import gather

_ROLES = ("actual", "predicted")


@dataclass(frozen=True)
class Sets:
    """A matrix with a column for each class, or else each row's class codes end to end."""

    name: str
    known: Array  # for each row, whether it is there
    values: Array
    starts: Array | None = None  # of each row's codes, and then their end

    @property
    def rows(self) -> int:
        return len(self.known)

    @property
    def size(self) -> int:
        return self.values.size

    @property
    def is_dense(self) -> bool:
        return self.starts is None

    def slice(self, start: int, length: int) -> Sets:
        rows = slice(start, start + length)
        if self.starts is None:
            return replace(self, known=self.known[rows], values=self.values[rows])
        starts = self.starts[start : start + length + 1]
        return Sets(self.name, self.known[rows], self.values[starts[0] : starts[-1]], starts - starts[0])

    def matrix(self, classes: int) -> Array:
        """As bytes. It is checked here, a cached chunk at a time."""
        if self.starts is not None:
            marks = np.zeros(self.rows * classes, np.uint8)
            places = np.arange(0, len(marks), classes).repeat(np.diff(self.starts))
            places += self.values
            marks[places] = 1
            return marks.reshape(self.rows, classes)
        if not is_binary(self.values):
            raise refusals.not_binary(self.name)
        return self.values.view(np.uint8) if self.values.itemsize == 1 else self.values.astype(np.uint8)

    def entries(self) -> tuple[Array, Array]:
        """Each label's row, and its code."""
        if self.starts is None:
            return np.divmod(np.flatnonzero(self.matrix(self.values.shape[1]).view(np.bool_)), self.values.shape[1])
        return np.arange(self.rows, dtype=np.uint32).repeat(np.diff(self.starts)), self.values


def as_sets(batch: Batch, request: Request) -> tuple[Sets, Sets, pl.Series, bool]:
    """The truth, the predictions, the classes that their codes number, and whether matrices declare those."""
    if len(request.predictions) > 1:
        raise refusals.several_models()
    names, columns = [request.names[role] for role in _ROLES], _nested(batch, request)
    declared = first, second = _declared(columns[0]), _declared(columns[1])
    if first is None or second is None:
        lists = [_as_lists(*side, request) for side in zip(columns, names, declared, strict=True)]
        coded = [_shortened(labels) for _, _, labels in lists]
        items = dtypes.unify([_canonical(labels, batch, request) for labels, _ in coded], list(map(repr, names)))
        classes, codes = encode(pl.concat([labels.alias("") for labels in items]))
        if any(labels.has_nulls() for labels in items) or (classes.dtype.is_float() and classes.is_nan().any()):
            raise refusals.null_in_list()
        limits.check_classes(len(classes))
        tables = np.split(codes.astype(np.min_scalar_type(len(classes))), [len(items[0])])
        of_sides = [table if own is None else gather(table, own) for table, (_, own) in zip(tables, coded, strict=True)]
        truth, predicted = (Sets(n, k, c, s) for n, (k, s, _), c in zip(names, lists, of_sides, strict=True))
        return truth, predicted, classes, False
    is_named = [column.classes is not None for column in columns]
    if len(first) != len(second) or (all(is_named) and set(first) != set(second)):
        raise CrosstallyError(
            f"{names[0]!r} has the columns {listing(first)}, but {names[1]!r} has {listing(second)}. Give both a "
            "column for each class."
        )
    if (classes := first if is_named[0] else second).n_unique() < len(classes):
        raise CrosstallyError(f"Two columns of {names[0]!r} have one name. Name each after its class.")
    truth, predicted = (numbered(*side, request) for side in zip(columns, names, _ROLES, strict=True))
    if all(is_named) and not second.equals(first):  # frames are matched by name
        predicted = replace(predicted, values=predicted.values[:, second.arg_sort()[first.rank("ordinal") - 1]])
    return truth, predicted, classes, True


def _nested(batch: Batch, request: Request) -> list[Column]:
    """Both columns as lists or matrices of single values."""
    columns = [batch[role] for role in _ROLES]
    for place, column in enumerate(columns):
        if not is_nested(column) and column.values.null_count() == len(column.values):
            columns[place] = Column(pl.Series(dtype=pl.List(pl.Null)).extend_constant(None, len(column.values)))
    if not all(is_nested(column) and not elements(column.values.clear()).dtype.is_nested() for column in columns):
        truth, other = (f"{request.names[role]!r} holds {described(batch[role].values)}" for role in _ROLES)
        raise refusals.not_sets(truth, other)
    scores = [False, request.options.threshold is not None]
    if any(_declared(column) is not None for column in columns):  # beside a matrix, lists may be its like
        columns = [replace(column, literal=True) for column in columns]
    elif not columns[0].literal and is_one_hot_pairs(columns[0].values):
        raise refusals.one_hot_pairs(request.names["actual"], "both columns of type Array")
    matrices = [as_matrix(column, is_scores=is_scores) for column, is_scores in zip(columns, scores, strict=True)]
    if scores[1] and (matrices[1] is None or not isinstance(matrices[1].values.dtype, pl.Array)):
        raise refusals.not_score_matrix(request.names["predicted"], described(columns[1].values))
    if matrices[0] and matrices[1]:
        return [matrices[0], matrices[1]]
    return [columns[0], matrices[1] if scores[1] and matrices[1] else columns[1]]


def is_one_hot_pairs(lists: pl.Series) -> bool:
    if not dtypes.is_number((head := elements(lists.head(8))).dtype) or not is_binary(head.drop_nulls().to_numpy()):
        return False
    return (distinct := lists.unique().drop_nulls()).len() == 2 and all(
        row in ([0, 1], [1, 0]) for row in distinct.to_list()
    )


def as_matrix(column: Column, *, is_scores: bool) -> Column | None:
    values = column.values
    if _declared(column) is not None:
        return column
    if not (column.literal or is_scores):
        return None
    widths, items = values.list.len().drop_nulls().unique(), elements(values).drop_nulls()
    if len(widths) != 1 or widths[0] < 2 - is_scores or not dtypes.is_number(items.dtype):
        return None
    return replace(column, values=values.list.to_array(widths[0])) if is_scores or is_binary(items.to_numpy()) else None


def is_binary(values: Array) -> bool:
    if values.dtype.kind in "iu":
        return bool(values.view(f"u{values.itemsize}").max(initial=0) <= 1)
    return bool(values.dtype == np.bool_ or ((values == 0) | (values == 1)).all())


def _declared(column: Column) -> pl.Series | None:
    if column.classes is None and isinstance(column.values.dtype, pl.Array):
        return pl.Series(np.arange(column.values.dtype.size))
    return column.classes


def numbered(column: Column, name: str, role: str, request: Request) -> Sets:
    """A matrix, dense or sparse. A row with a null or NaN in it is missing."""
    values, known = column.values, column.values.is_not_null().to_numpy(writable=True)
    if not isinstance(values.dtype, pl.Array):
        return Sets(name, known, elements(values).to_numpy(), np.append(0, sizes(values).cumsum(dtype=np.int64)))
    items = elements(values)
    if not dtypes.is_number(items.dtype) and items.null_count() < len(items):
        raise refusals.not_numbers(name, f"a matrix of {dtypes.describe(items.dtype)}")
    is_scores = role in request.scores
    if items.has_nulls() or items.dtype.is_decimal() or (is_scores and not items.dtype.is_float()):
        items = dtypes.cast(items, pl.Float64())
    matrix = items.to_numpy().reshape(-1, values.dtype.size)
    gaps = np.isnan(matrix).any(1) if matrix.dtype.kind == "f" else np.zeros(len(matrix), np.bool_)
    if is_scores:
        matrix = matrix >= column.in_own_precision([request.options.threshold], items)
    if known.all() and not gaps.any():
        return Sets(name, known, matrix)
    known[known] = ~gaps
    whole = np.zeros((len(known), matrix.shape[1]), matrix.dtype)
    whole[known] = matrix[~gaps]
    return Sets(name, known, whole)


def _as_lists(
    column: Column, name: str, declared: pl.Series | None, request: Request
) -> tuple[Array, Array, pl.Series]:
    """Which rows are there, where each one's labels start, and the labels."""
    if declared is None:
        starts = np.append(0, sizes(column.values).cumsum(dtype=np.int64))
        return column.values.is_not_null().to_numpy(), starts, elements(column.values)
    is_scores = request.scores and name == request.names["predicted"]
    sets = numbered(column, name, "predicted" if is_scores else "actual", request)
    row, code = sets.entries()
    return sets.known, row.searchsorted(np.arange(sets.rows + 1)), declared[code]


def _shortened(labels: pl.Series) -> tuple[pl.Series, Array | None]:
    """Where few texts recur, those few and each item's place among them."""
    found = recoded(labels) if labels.dtype == pl.String else None
    return (labels, None) if found is None else (labels[found[1]], found[0])


def _canonical(labels: pl.Series, batch: Batch, request: Request) -> pl.Series:
    """Labels are matched within each row, so spellings cannot wait for the cells to be joined."""
    if not dtypes.is_text(labels.dtype):
        return labels
    labels = labels.cast(pl.String)
    if any(batch[role].text_format for role in _ROLES):
        labels = spelling.trimmed(labels)
    if any((text_format := batch[role].text_format) and not text_format.quoted for role in _ROLES):
        labels = labels.str.replace(r"^\+?(-?(?:0|[1-9][0-9]*))(?:\.0*)?$", "$1")
    return spelling.folded(labels) if request.options.ignore_case else labels
