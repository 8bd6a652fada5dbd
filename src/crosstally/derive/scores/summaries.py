"""One number for each group from the summed terms: AUC, average precision, the losses and top-k."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np
import polars as pl

from crosstally.derive.arrays import ArrayAlgebra
from crosstally.derive.scores.backend import Backend, Ranking
from crosstally.formulas import terms
from crosstally.formulas.scores import SCORE_METRICS, Totals
from crosstally.labels.scores import ScoreCells, ScoreTask
from crosstally.util.codes import Array, quotient


@dataclass(frozen=True)
class Figures:
    """A value for each group, or for each group and class."""

    cells: ScoreCells
    values: Array
    # For sets of labels, whose cells are pairs of a row and a label: the labels, and each value's support.
    labels: pl.Series | None = None
    sizes: Array | None = None

    def table(self, name: str, *, support: bool = False) -> pl.DataFrame:
        cells, groups, sizes = self.cells, np.arange(self.cells.groups), self.sizes
        if sizes is None:
            sizes = cells.totals() if self.values.ndim == 1 else cells.support[:, :-1][:, cells.reported]
        columns = {name: self.values.ravel()} | (
            {"support": sizes.astype(cells.count.dtype).ravel()} if support else {}
        )
        if self.values.ndim == 1:
            return cells.keyed(groups, columns)
        classes = cells.classes().filter(cells.reported) if self.labels is None else self.labels
        label = classes[np.tile(np.arange(len(classes)), len(groups))].alias("label")
        return cells.keyed(groups.repeat(len(classes)), columns).insert_column(len(cells.by), label)


def roc_auc(backend: Backend, task: ScoreTask, average: str | None, max_fpr: float | None, ovo: bool) -> Figures:
    term = terms.PAIRS_IN_ORDER if max_fpr is None else terms.pairs_in_order_below(max_fpr)
    pooled = average == "micro" and task.width > 1
    cells, sums = backend.ranked(task, Ranking({"pairs": term}, pooled, ovo, partial=max_fpr is not None))
    if ovo:
        return Figures(cells, _one_against_one(sums["pairs"], cells.support[:, :-1], average))
    area = areas(cells, sums["pairs"], pooled=pooled)
    if max_fpr is not None:  # McClish's correction puts chance at 0.5 again
        chance = max_fpr**2 / 2
        area = (1 + (area - chance) / (max_fpr - chance)) / 2
    return averaged(cells, area, average)


def average_precision(backend: Backend, task: ScoreTask, average: str | None) -> Figures:
    if average == "samples" and task.width > 1:
        return mean(backend.sums(task, {"total": terms.reciprocal_rank}), "total")
    pooled = average == "micro" and task.width > 1
    cells, sums = backend.ranked(task, Ranking({"precisions": terms.PRECISION}, pooled))
    return averaged(cells, precisions(cells, sums["precisions"], pooled=pooled), average)


def areas(cells: ScoreCells, pairs: Array, *, pooled: bool = False) -> Array:
    """NaN where a group lacks a side: neither 0 nor 0.5 would be true."""
    positives, negatives = _sides(cells, pooled)
    return np.asarray(SCORE_METRICS["roc_auc"].value(Totals(ArrayAlgebra(), 1, positives, negatives, {"pairs": pairs})))


def precisions(cells: ScoreCells, sums: Array, *, pooled: bool = False) -> Array:
    totals = Totals(ArrayAlgebra(), 1, *_sides(cells, pooled), {"precisions": sums})
    return np.asarray(SCORE_METRICS["average_precision"].value(totals))


def averaged(cells: ScoreCells, values: Array, average: str | None) -> Figures:
    if values.shape[1] == 1:
        return Figures(cells, values[:, 0])
    if average == "weighted":
        support = cells.support[:, :-1]
        return Figures(cells, quotient(np.where(support > 0, values * support, 0).sum(1), support.sum(1), np.nan))
    values = values[:, cells.reported]
    return Figures(cells, values if average is None else values.mean(1))


def mean(cells: ScoreCells, column: str, *, normalize: bool = True, scale: float = 1.0) -> Figures:
    """Rows with no score add nothing, and still count."""
    total = scale * cells.sums(cells.values(column))
    return Figures(cells, quotient(total, cells.sums(cells.count), np.nan) if normalize else total)


def loss(
    backend: Backend, task: ScoreTask, term: terms.RowTerm, *, normalize: bool = True, scale: float = 1.0
) -> Figures:
    cells = backend.sums(task, {"total": term})
    cells.require_probabilities()
    return mean(cells, "total", normalize=normalize, scale=scale)


def top_k(backend: Backend, task: ScoreTask, k: int, *, normalize: bool) -> Figures:
    if task.width > 1 or k > 1:
        return mean(backend.sums(task, {"total": terms.in_top(k)}), "total", normalize=normalize)
    # As in scikit-learn, one column is cut at 0.5 if it holds probabilities, and otherwise at 0.
    cells = backend.sums(task, {"at_half": terms.right_at(0.5), "at_zero": terms.right_at(0.0)})
    outside = (cells.values("low") < 0) | (cells.values("high") > 1)
    at_zero, at_half = (mean(cells, name, normalize=normalize).values for name in ("at_zero", "at_half"))
    return Figures(cells, np.where(cells.sums(outside) > 0, at_zero, at_half))


def _sides(cells: ScoreCells, pooled: bool) -> tuple[Array, Array]:
    """The weight of the positives and of the negatives, by group and score column."""
    support = cells.support
    everything, positives = support.sum(1, keepdims=True), support[:, :-1]
    if pooled:
        return everything, everything * (cells.task.width - 1)
    return positives, support[:, 1:] if cells.task.width == 1 else everything - positives


def _one_against_one(pairs: Array, support: Array, average: str | None) -> Array:
    """Hand and Till's measure: the mean AUC over ordered pairs of the classes that occur."""
    first, second = support[:, :, None], support[:, None, :]
    counted = (first * second > 0) & ~np.eye(support.shape[1], dtype=np.bool_)
    weight = counted * (first + second if average == "weighted" else 1)
    area = quotient(pairs[:, :, :-1], first * second, 0.0)
    return quotient((area * weight).sum((1, 2)), weight.sum((1, 2)), np.nan)
