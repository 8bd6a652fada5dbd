"""The report of scores: any of their metrics, from one scan."""

from __future__ import annotations

from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
import polars as pl

from crosstally.derive.arrays import ArrayAlgebra
from crosstally.derive.scores.backend import Backend, Draws, Ranking
from crosstally.formulas.counts import Term
from crosstally.formulas.scores import UNORDERED, ScoreMetric, Totals
from crosstally.formulas.terms import Row
from crosstally.labels.scores import ROUNDING, ScoreCells, ScoreTask
from crosstally.model.request import MODEL, check_key_names
from crosstally.util.codes import Array, quotient, take


def ranking_of(metrics: Sequence[ScoreMetric]) -> Ranking:
    return Ranking(
        {name: term for metric in metrics for name, term in metric.rank_terms.items()},
        row_terms={name: term for metric in metrics for name, term in metric.row_terms.items()},
    )


def _is_outside(row: Row) -> Term:
    return row.algebra.flag(row.algebra.abs(row.scores[0] - 0.5) > 0.5 + ROUNDING)


@dataclass(frozen=True)
class Scored:
    """Arrays here have a row for each group and a column for each score column."""

    cells: ScoreCells
    sums: Mapping[str, Array]
    draws: Sequence[Draws] = ()  # kept only for intervals

    @classmethod
    def of(cls, backend: Backend, task: ScoreTask, metrics: Sequence[ScoreMetric], *, draws: bool = False) -> Scored:
        ranking = ranking_of(metrics)
        if task.models and ranking.row_terms:  # the cells have one range for all the models
            ranking = replace(ranking, row_terms={**ranking.row_terms, "outside": _is_outside})
        return cls(*(backend.drawn if draws else backend.ranked)(task, ranking))

    @property
    def by(self) -> tuple[str, ...]:
        return (MODEL,) * bool(self.cells.task.models) + self.cells.by

    @property
    def is_banded(self) -> bool:
        return UNORDERED in self.sums

    def values(self, metric: ScoreMetric) -> Array:
        """NaN for a metric of probabilities, where the scores are none."""
        task, support = self.cells.task, self.cells.support
        positives = support[:, task.code_of(np.arange(task.sides))].T
        negatives = support[:, 1:].T if task.width == 1 else support.sum(1) - positives
        sums = {name: values.T for name, values in self.sums.items()}
        values = metric.value(Totals(ArrayAlgebra(), task.width, positives, negatives, sums))
        values = np.broadcast_to(values, positives.shape).T
        return np.where(self.outside, np.nan, values) if metric.needs_probabilities else values

    @cached_property
    def outside(self) -> Array:
        """Where the scores are no probabilities: by group, and by model if there are several."""
        if "outside" in self.sums:
            return self.sums["outside"] > 0
        low, high = self.cells.values("low"), self.cells.values("high")
        return self.cells.sums((low < -ROUNDING) | (high > 1 + ROUNDING))[:, None] > 0

    def shares(self, average: str) -> Array:
        """Each class's part in an average."""
        support = self.cells.support[:, :-1]
        parts = support if average == "weighted" else np.ones_like(support) * self.cells.reported
        return quotient(parts, parts.sum(1, keepdims=True), np.nan)

    def average(self, values: Array, average: str) -> Array:
        shares = self.shares(average)
        return np.asarray(np.where(shares == 0, 0, values * shares).sum(1))

    def with_averages(self, metric: ScoreMetric, averages: Sequence[str]) -> Array:
        values = self.values(metric)
        if metric.counts_rows:
            return np.column_stack([values, *(values.sum(1) for _ in averages)]).astype(self.cells.count.dtype)
        return np.column_stack(
            [values, *(self.average(values, a) if metric.per_class else values[:, 0] for a in averages)]
        )

    def table(self, figures: Mapping[str, Array], averages: Sequence[str], losses: Collection[str]) -> pl.DataFrame:
        """`[model,] *by, [scope,] [label,] *figures`, where each figure has the columns of the averages too.

        Those among `losses` are null where the scores are no probabilities.
        """
        cells, task = self.cells, self.cells.task
        places = np.indices((cells.groups, task.sides + len(averages)))
        group, place = (index.ravel("F" if task.models else "C") for index in places)
        if not cells.reported.all():
            is_shown = np.append(cells.reported, [True] * len(averages)).astype(np.bool_)[place]
            group, place = group[is_shown], place[is_shown]
        columns = [take(pl.Series(MODEL, task.models), place)] if task.models else []
        columns += cells.key_columns(group)
        columns += [take(pl.Series("scope", ["class"] * task.width + list(averages)), place)] if averages else []
        columns += [take(cells.classes(), place.clip(0, task.width)).alias("label")] if task.width > 1 else []
        for name, values in figures.items():
            column = pl.Series(name, values[group, place])
            if name in losses:
                column = column.set(pl.Series(np.broadcast_to(self.outside, values.shape)[group, place]), None)
            columns.append(column)
        check_key_names(self.by, [column.name for column in columns[len(self.by) :]])
        return pl.DataFrame(columns)
