"""The formulas as Polars lazy expressions over each class's counts."""

from __future__ import annotations

import sys
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import lru_cache

import numpy as np
import polars as pl

from crosstally.derive.classes import Slots
from crosstally.derive.sets import LabelSets, as_label_sets
from crosstally.formulas.counts import SAMPLES, TERMS, Counts, Metric
from crosstally.util.codes import Array

# These plans are a step or two over few rows: optimising one takes longer than running it.
_AS_WRITTEN = pl.QueryOptFlags.none()
_ALL = slice(None)


@dataclass(frozen=True)
class PolarsAlgebra:
    """Each class is a row, and undefined is NaN."""

    zero_division: float

    def total(self, term: pl.Expr) -> pl.Expr:
        return term.sum()

    def mean(self, term: pl.Expr) -> pl.Expr:
        return term.fill_nan(None).mean().fill_null(np.nan) if np.isnan(self.zero_division) else term.mean()

    def first_defined(self, term: pl.Expr, otherwise: pl.Expr | float) -> pl.Expr:
        return term.fill_nan(otherwise)

    def divide(self, numerator: pl.Expr, denominator: pl.Expr, otherwise: float = np.nan) -> pl.Expr:
        if otherwise == 0:  # filling the NaN in afterwards takes twice as long
            return numerator / denominator.clip(sys.float_info.min)
        ratio = numerator / denominator
        return ratio if np.isnan(otherwise) else self.first_defined(ratio, otherwise)


@lru_cache(maxsize=512)
def _expressions(
    metrics: tuple[Metric, ...], scope: str, zero_division: float, weighted: bool
) -> tuple[list[pl.Expr], set[str]]:
    """Each metric's expression, and the terms that they read."""
    values = [_expression(metric, scope, zero_division).alias(metric.name) for metric in metrics]
    typed = [v.cast(pl.Int64) if m.counts_rows and not weighted else v for m, v in zip(metrics, values, strict=True)]
    return typed, {name for value in values for name in value.meta.root_names()}


def _expression(metric: Metric, scope: str, zero_division: float) -> pl.Expr:
    algebra = PolarsAlgebra(zero_division if metric.undefined is None else metric.undefined)
    counts = Counts(algebra, *(pl.col(name) for name in TERMS))
    if scope != SAMPLES:
        return metric.at(scope, counts, zero_division)  # type: ignore[no-any-return]
    value, rows = metric.value(counts, zero_division), pl.col("rows")
    total = (value * rows).fill_nan(0).sum()
    return total if metric.counts_rows else total / rows.filter(value.is_not_nan()).sum()  # type: ignore[no-any-return]


class Scorer:
    """Evaluates metrics on the slots of one matrix."""

    def __init__(self, slots: Slots, metrics: Sequence[Metric]) -> None:
        self.slots, self.metrics = slots, metrics
        self.terms = slots.terms(
            [m for m in metrics if m.kind == "class"] if isinstance(slots.matrix, LabelSets) else metrics
        )

    def classes(self) -> list[pl.Series]:
        """The per-class metrics, with a row for each reported slot."""
        return self._run("class", self._of_kind("class"), self.slots.shown)

    def average(self, how: str) -> list[pl.Series]:
        """The per-class metrics averaged over the reported slots, with a row for each group."""
        if how != SAMPLES:
            return self._run(how, self._of_kind("class"), self.slots.shown)
        sets = as_label_sets(self.slots.matrix)
        return self._evaluated(how, self._of_kind("class"), sets.row_terms(), sets.row_cells.group)

    def matrices(self) -> list[pl.Series]:
        """The whole-matrix metrics, which `labels` does not narrow, with a row for each group."""
        matrix, metrics = self.slots.matrix, self._of_kind("matrix")
        if not isinstance(matrix, LabelSets):
            return self._run("matrix", metrics, slice(None))
        return [Scorer(Slots.of(matrix.judged_whole(metric)), [metric]).matrices()[0] for metric in metrics]

    def _of_kind(self, kind: str) -> list[Metric]:
        return [metric for metric in self.metrics if metric.kind == kind]

    def _run(self, scope: str, metrics: Sequence[Metric], rows: Array | slice) -> list[pl.Series]:
        return self._evaluated(scope, metrics, self.terms, self.slots.group, rows)

    def _evaluated(
        self,
        scope: str,
        metrics: Sequence[Metric],
        terms: Mapping[str, Array],
        group: Array,
        rows: Array | slice = _ALL,
    ) -> list[pl.Series]:
        if not metrics:
            return []
        matrix = self.slots.matrix
        values, read = _expressions(tuple(metrics), scope, matrix.options.zero_division, matrix.weighted)
        columns = [pl.Series(name, terms[name][rows]) for name in read]
        if scope == "class" or matrix.groups == 1:
            plan = pl.DataFrame(columns).lazy().select(values)
            return plan.collect(engine="in-memory", optimizations=_AS_WRITTEN).get_columns()
        keys = pl.Series("group", group[rows])
        plan = pl.DataFrame([keys if scope == SAMPLES else keys.set_sorted(), *columns]).lazy()
        table = (
            plan.group_by("group", maintain_order=True)
            .agg(values)
            .collect(engine="in-memory", optimizations=_AS_WRITTEN)
        )
        if scope == SAMPLES or table.height < matrix.groups:  # a group of empty sets has no class
            table = pl.DataFrame({"group": np.arange(matrix.groups)}).join(
                table, "group", "left", maintain_order="left"
            )
        return table.drop("group").get_columns()
