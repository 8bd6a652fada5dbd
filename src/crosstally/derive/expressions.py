"""The formulas as Polars lazy expressions over each class's counts."""

from __future__ import annotations

import sys
from collections.abc import Sequence
from dataclasses import dataclass
from functools import lru_cache

import numpy as np
import polars as pl

from crosstally.derive.classes import Slots
from crosstally.formulas.counts import TERMS, Counts, Metric
from crosstally.util.codes import Array

# These plans are a step or two over few rows: optimising one takes longer than running it.
_AS_WRITTEN = pl.QueryOptFlags.none()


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
    counts = Counts(PolarsAlgebra(zero_division), *(pl.col(name) for name in TERMS))
    values = [metric.at(scope, counts, zero_division).alias(metric.name) for metric in metrics]
    typed = [v.cast(pl.Int64) if m.counts_rows and not weighted else v for m, v in zip(metrics, values, strict=True)]
    return typed, {name for value in values for name in value.meta.root_names()}


class Scorer:
    """Evaluates metrics on the slots of one matrix."""

    def __init__(self, slots: Slots, metrics: Sequence[Metric]) -> None:
        self.slots, self.metrics = slots, metrics
        self.terms = slots.terms(metrics)

    def classes(self) -> list[pl.Series]:
        """The per-class metrics, with a row for each reported slot."""
        return self._run("class", self._of_kind("class"), self.slots.shown)

    def average(self, how: str) -> list[pl.Series]:
        """The per-class metrics averaged over the reported slots, with a row for each group."""
        return self._run(how, self._of_kind("class"), self.slots.shown)

    def matrices(self) -> list[pl.Series]:
        """The whole-matrix metrics, which `labels` does not narrow, with a row for each group."""
        return self._run("matrix", self._of_kind("matrix"), slice(None))

    def _of_kind(self, kind: str) -> list[Metric]:
        return [metric for metric in self.metrics if metric.kind == kind]

    def _run(self, scope: str, metrics: Sequence[Metric], rows: Array | slice) -> list[pl.Series]:
        if not metrics:
            return []
        matrix = self.slots.matrix
        values, read = _expressions(tuple(metrics), scope, matrix.options.zero_division, matrix.weighted)
        terms = [pl.Series(name, self.terms[name][rows]) for name in read]
        if scope != "class" and matrix.groups != 1:
            group = pl.Series("group", self.slots.group[rows]).set_sorted()
            plan = pl.DataFrame([group, *terms]).lazy().group_by("group", maintain_order=True).agg(values).drop("group")
        else:
            plan = pl.DataFrame(terms).lazy().select(values)
        return plan.collect(engine="in-memory", optimizations=_AS_WRITTEN).get_columns()
