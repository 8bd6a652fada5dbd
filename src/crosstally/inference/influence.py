"""How far one row's weight moves each metric of scores. A variance is the sum of the squares of that."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from crosstally.derive.arrays import NumpyRows
from crosstally.derive.scores.backend import Draws
from crosstally.formulas import terms
from crosstally.formulas.scores import SCORE_METRICS, brier_share
from crosstally.inference.clusters import Clusters, Design
from crosstally.util.codes import Array, quotient, running_sums, sums


@dataclass(frozen=True)
class Influence:
    """Of one score column."""

    of_row: Array
    # For each group:
    rows: Array  # how many equally weighted rows the figure rests on
    worst: Array | float = 1.0  # the highest value that one contrary row could have
    bias: Array | float = 0.0  # how far chance alone may have raised the figure: alike for any model,
    noise: Array | float = 0.0  # or by an amount of this model's own
    rests_on: Array | float = 1.0  # for each row, whether it is one of `rows`


@dataclass(frozen=True)
class Column:
    draws: Draws
    groups: int
    classes: int
    z: float

    @cached_property
    def group(self) -> Array:
        return self.draws.steps.group.take(self.draws.step)

    def total(self, values: Array) -> Array:
        return sums(self.group, values, self.groups) if self.groups != 1 else np.sum(values, keepdims=True, dtype=float)

    def each(self, of_group: Array) -> Array:
        return of_group.take(self.group) if self.groups != 1 else of_group

    @cached_property
    def _clusters(self) -> Clusters | None:
        draws = self.draws
        if draws.cluster is None:
            return None
        return Clusters.of(self.groups, self.group, draws.cluster, draws.amount, draws.squares)

    def variance(self, of_row: Array) -> Array:
        """If the rows were independent."""
        return self.total(self.draws.squares * of_row * of_row)

    def design(self, of_row: Array, rests_on: Array | float = 1.0) -> Design | None:
        return None if self._clusters is None else self._clusters.design(np.nan_to_num(of_row), rests_on)

    def inflation(self, of_row: Array, rests_on: Array | float = 1.0) -> Array | float:
        """How many rows are worth one independent row."""
        design = self.design(of_row, rests_on)
        return design.inflation(self.z) if design else 1.0

    def size(self, chosen: Array | bool = True) -> tuple[Array, Array]:
        """The weight of some rows, and Kish's effective number of them."""
        weight = self.total(self.draws.amount * chosen)
        return weight, quotient(weight * weight, self.total(self.draws.squares * chosen), 0.0)

    def centred(self, values: Array) -> Array:
        """The influence on the mean of `values`."""
        weight = self.total(self.draws.amount)
        return np.asarray((values - self.each(self.total(values * self.draws.amount) / weight)) / self.each(weight))

    def row(self) -> terms.Row:
        score = self.draws.score
        return terms.against_rest(
            NumpyRows(), score.astype(float), 1.0 - self.draws.positive, np.finfo(score.dtype).eps
        )


def _roc_auc(column: Column, value: Array) -> Influence:
    """DeLong's placements: the share of the other side that a row is in order with."""
    draws, steps = column.draws, column.draws.steps
    (positives, m), (negatives, n) = column.size(draws.positive), column.size(~draws.positive)
    above = [running_sums(side, steps.group) - side / 2 for side in (steps.positives, steps.negatives)]
    placements = (1 - above[1] / negatives[steps.group], above[0] / positives[steps.group])
    of_positive, of_negative = (
        (placement - value[steps.group]) * (np.sqrt(np.where(rows > 1, rows / (rows - 1), 1)) / weight)[steps.group]
        for placement, weight, rows in zip(placements, (positives, negatives), (m, n), strict=True)
    )
    of_row = np.where(draws.positive, of_positive[draws.step], of_negative[draws.step])
    return Influence(of_row, np.minimum(m, n), rests_on=draws.positive == column.each(m <= n))


def _average_precision(column: Column, value: Array) -> Influence:
    """A row also moves the precision of every positive row at or under its score."""
    draws, steps = column.draws, column.draws.steps
    positives, rows = column.size(draws.positive)
    reached = running_sums(steps.positives + steps.negatives, steps.group)
    precision, part = (quotient(a, reached, 0.0) for a in (running_sums(steps.positives, steps.group), steps.positives))
    raised, lowered = (running_sums(a[::-1], -steps.group[::-1])[::-1] for a in (part, part * precision))
    of_row = draws.positive * (precision - value[steps.group] + raised)[draws.step] - lowered[draws.step]
    size = column.size()[1]  # scores in random order beat the prevalence by about log(n) / n
    return Influence(
        of_row / column.each(positives), rows, bias=(1 - value) * np.log(size) / size, rests_on=draws.positive
    )


def _mean_loss(column: Column, losses: Array, at_least: Array | float) -> Influence:
    worst = np.full(column.groups, at_least)
    np.maximum.at(worst, column.group, losses * (column.draws.amount > 0))
    return Influence(column.centred(losses), column.size()[1], worst)


def _log_loss(column: Column, value: Array) -> Influence:
    """A sample of n rows may well lack one whose class was given a probability of 1 / n."""
    charged = column.draws.positive | (column.classes == 1)
    return _mean_loss(column, terms.log_loss(column.row()) * charged, np.log(column.size()[1] + 1))


def _brier(column: Column, value: Array) -> Influence:
    return _mean_loss(column, terms.squared_error(column.row()) * brier_share(column.classes), 1.0)


def _calibration_error(column: Column, value: Array) -> Influence:
    """Noise in a bin's gap only ever adds to its size, so a calibrated model scores above zero."""
    row, signed, noise, (weight, rows) = (
        column.row(),
        np.zeros(len(column.group)),
        np.zeros(column.groups),
        column.size(),
    )
    expected = (row.scores[0] * (1 - row.scores[0])).clip(0) ** 0.5
    for term in SCORE_METRICS["calibration_error"].row_terms.values():
        gap = term(row)
        signed += gap * column.each(np.sign(column.total(gap * column.draws.amount)))
        variance = np.maximum(column.variance(gap), column.variance(expected * (gap != 0)))
        noise += (variance * column.inflation(gap / column.each(weight), gap != 0)) ** 0.5
    return Influence(column.centred(signed), rows, noise=noise * np.sqrt(2 / np.pi) / weight)


INFLUENCES: Mapping[str, Callable[[Column, Array], Influence]] = {
    "roc_auc": _roc_auc,
    "average_precision": _average_precision,
    "log_loss": _log_loss,
    "brier": _brier,
    "calibration_error": _calibration_error,
}
