"""Metrics as Polars expressions, for `select`, `agg`, `over`, `rolling` and `group_by_dynamic`.

They hold no Python callback. An expression cannot discover the classes or check them, so name the positive
class with `pos_label`, or all of them with `labels` and an `average`. The result is null where a function would
raise: for a null or NaN label, scores given as labels, an unusable weight, or no rows.

>>> df = pl.DataFrame({"y": [1, 1, 0], "yhat": [1, 0, 0]})
>>> df.select(recall("y", "yhat")).item()
0.5
"""

from __future__ import annotations

from collections.abc import Iterable
from typing import Any, Protocol, TypeAlias

import polars as pl
import polars.selectors as cs

from crosstally.api.parameters import documented
from crosstally.derive.expressions import PolarsAlgebra
from crosstally.errors import CrosstallyError
from crosstally.formulas.counts import METRICS, Counts, Metric
from crosstally.model.options import Average, Layout, Options

__all__ = ["accuracy", "f1", "precision", "recall"]

IntoColumn: TypeAlias = str | pl.Expr
MEANINGS = dict.fromkeys(["y_true", "y_pred", "sample_weight"], "A column's name, or an expression.")


@documented
def accuracy(y_true: IntoColumn, y_pred: IntoColumn, *, sample_weight: IntoColumn | None = None) -> pl.Expr:
    """The share of rows predicted right."""
    rows = _Rows(y_true, y_pred, sample_weight)
    # Accuracy reads only the sum of the classes' counts, so one class can stand for all.
    sums = rows.sums(rows.actual == rows.predicted, None, None)
    return rows.evaluate(METRICS["accuracy"], "matrix", [sums], 0.0)


class ClassExpression(Protocol):
    def __call__(
        self,
        y_true: IntoColumn,
        y_pred: IntoColumn,
        average: Average | None = None,
        *,
        pos_label: Any = None,
        labels: Iterable[Any] | None = None,
        sample_weight: IntoColumn | None = None,
        zero_division: float = 0.0,
    ) -> pl.Expr: ...


def _class_expression(name: str) -> ClassExpression:
    def expression(
        y_true: IntoColumn,
        y_pred: IntoColumn,
        average: Average | None = None,
        *,
        pos_label: Any = None,
        labels: Iterable[Any] | None = None,
        sample_weight: IntoColumn | None = None,
        zero_division: float = 0.0,
    ) -> pl.Expr:
        options = Options(labels=labels, pos_label=pos_label, zero_division=zero_division)  # type: ignore[arg-type]
        layout = Layout.score([METRICS[name]], average or (None if options.labels and pos_label is None else "binary"))
        if not layout.binary and not (layout.averages and options.listed):
            raise CrosstallyError(
                "An expression gives one number and cannot discover the classes. Pass pos_label, or both "
                "labels=[...] and average='macro', 'weighted' or 'micro'."
            )
        classes = [1 if pos_label is None else options.pos_label] if layout.binary else options.listed
        if len(set(classes)) < len(classes):
            raise CrosstallyError("labels names a class twice.")
        rows = _Rows(y_true, y_pred, sample_weight, fractions=any(isinstance(c, float) and c % 1 for c in classes))
        masks = ((rows.actual == pl.lit(label), rows.predicted == pl.lit(label)) for label in classes)
        sums = [rows.sums(actual & predicted, actual, predicted) for actual, predicted in masks]
        return rows.evaluate(METRICS[name], layout.averages[0], sums, options.zero_division)

    expression.__name__ = expression.__qualname__ = name
    expression.__doc__ = f"The {name} of `pos_label` (1 or True by default), or its `average` over `labels`."
    return documented(expression)


precision = _class_expression("precision")
recall = _class_expression("recall")
f1 = _class_expression("f1")


class _Rows:
    def __init__(
        self, y_true: IntoColumn, y_pred: IntoColumn, weight: IntoColumn | None, *, fractions: bool = False
    ) -> None:
        self.actual, self.predicted = _column(y_true), _column(y_pred)
        self._weight = None if weight is None else _column(weight).cast(pl.Float64)
        self._fractions = fractions

    def sums(self, hit: pl.Expr, actual: pl.Expr | None, predicted: pl.Expr | None) -> pl.Expr:
        """One class's counts. None stands for every row."""
        return pl.struct(tp=self._sum(hit), support=self._sum(actual), predicted=self._sum(predicted))

    def evaluate(self, metric: Metric, scope: str, sums: list[pl.Expr], zero_division: float) -> pl.Expr:
        """The classes become the items of a list, so each sum is computed once however often it is read."""
        tp, support, predicted = map(pl.element().struct.field, ("tp", "support", "predicted"))
        counts = Counts(PolarsAlgebra(zero_division), tp, predicted - tp, support - tp, tn=pl.lit(0.0))
        value = pl.concat_list(sums).list.agg(metric.at(scope, counts, zero_division))
        return pl.when(self._usable()).then(value).alias(metric.name)

    def _sum(self, mask: pl.Expr | None) -> pl.Expr:
        if self._weight is None:
            return (self.actual.len() if mask is None else mask.sum()).cast(pl.Float64)
        return (self._weight if mask is None else self._weight * mask).sum()

    def _usable(self) -> pl.Expr:
        known = (self.actual.null_count() + self.predicted.null_count() == 0) & (self.actual.len() > 0)
        for column in (self.actual, self.predicted):
            number = column.to_physical().cast(pl.Float64, strict=False)
            unusable = number.is_nan() if self._fractions else number - number.floor() != 0
            known &= ~pl.when(pl.dtype_of(column).matches(cs.float())).then(unusable.any()).otherwise(False)
        if self._weight is not None:
            known &= ((self._weight >= 0) & self._weight.is_finite()).fill_null(False).all()
        return known


def _column(column: IntoColumn) -> pl.Expr:
    return cs.by_name(column).as_expr() if isinstance(column, str) else column
