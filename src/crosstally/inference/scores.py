"""Intervals for the metrics of scores, and for the difference between two models'.

The variance is the sum of the rows' squared influences, which for the AUC is DeLong's. As in Wilson's interval, it
is taken to shrink towards the ends of the range, so the interval leans away from them. Few rows can hide all their
variance, so it also reaches at least as far as z² contrary rows would move the figure.
"""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import replace

import numpy as np
import polars as pl

from crosstally.derive.scores.report import Scored
from crosstally.formulas.scores import ScoreMetric
from crosstally.inference import normal, student
from crosstally.inference.influence import INFLUENCES, Column, Influence
from crosstally.util.codes import Array, quotient


@np.errstate(divide="ignore", invalid="ignore")  # a group that lacks a class has NaN throughout
def bounds(scored: Scored, metric: ScoreMetric, averages: Sequence[str], level: float) -> tuple[Array, Array]:
    """The low and high ends of `scored.with_averages`."""
    values, z, width = scored.with_averages(metric, averages), normal.quantile(level), scored.cells.task.width
    columns, influences = _influences(scored, metric, z)
    top = metric.highest if width > 2 or math.isinf(metric.highest) else 1.0
    own_deviations, influences = zip(*map(_as_drawn, columns, influences), strict=True)
    deviations = np.column_stack(own_deviations)
    if width > 1 and not metric.per_class:
        joint = _joint(columns, [influence.of_row for influence in influences], deviations.sum(1))
        whole = Influence(
            joint, influences[0].rows, np.max([np.asarray(influence.worst) for influence in influences], axis=0)
        )
        reach = _reach(values[:, 0], joint, whole, z, top)[:, :, None]
    else:
        sides = [_reach(values[:, n], deviations[:, n], each, z, top) for n, each in enumerate(influences)]
        own = np.stack(sides, axis=2)
        for average in averages:
            shrunk = _diversity(scored, columns, influences, values[:, :width], deviations, average)
            sides.append(np.stack([scored.average(side, average) * shrunk for side in own]))
        reach = np.stack(sides, axis=2)
    return (values - reach[0]).clip(0, top), np.maximum((values + reach[1]).clip(0, top), values)


@np.errstate(divide="ignore", invalid="ignore")
def comparison(scored: Scored, metrics: Sequence[ScoreMetric], level: float) -> pl.DataFrame:
    """`*by, metric, a, b, delta, delta_low, delta_high, p_value`, for the two models of `scored`."""
    parts, groups, z = [], np.arange(scored.cells.groups), normal.quantile(level)
    for metric in metrics:
        (a, b), ((column, _), (first, second)) = scored.values(metric).T, _influences(scored, metric, z)
        of_row = second.of_row - first.of_row
        deviation, design = column.variance(of_row) ** 0.5, column.design(of_row, first.rests_on)
        inflation = design.inflation(z) if design else 1.0
        rows = first.rows / inflation
        one_row = np.maximum(first.worst, second.worst) / (rows + 1)
        reach = np.hypot(student.quantile(z, rows - 1) * deviation * inflation**0.5, one_row)
        widest = math.inf if math.isinf(metric.highest) else 1.0
        low, high = (b - a - reach - second.noise).clip(-widest), (b - a + reach + first.noise).clip(None, widest)
        statistic = np.where(a == b, 0, np.where(deviation > 0, abs(b - a) / deviation, np.nan))
        # A biased figure's difference is not centred on zero, and one row has no variance.
        statistic = np.where((first.rows > 1) & (first.noise == 0), statistic, np.nan)
        p_value = design.p_value(statistic) if design else normal.p_value(statistic)
        figures = {"a": a, "b": b, "delta": b - a, "delta_low": low, "delta_high": high, "p_value": p_value}
        parts.append(pl.DataFrame({"group": groups}).with_columns(metric=pl.lit(metric.name), **figures))
    table = pl.concat(parts).sort("group", maintain_order=True).with_columns(pl.col("p_value").fill_nan(None))
    return pl.DataFrame([*scored.cells.key_columns(table["group"].to_numpy()), *table.drop("group")])


def _influences(scored: Scored, metric: ScoreMetric, z: float) -> tuple[list[Column], Sequence[Influence]]:
    columns = [Column(draws, scored.cells.groups, scored.cells.task.width, z) for draws in scored.draws]
    values = scored.values(metric).T
    return columns, [INFLUENCES[metric.name](column, value) for column, value in zip(columns, values, strict=True)]


def _as_drawn(column: Column, influence: Influence) -> tuple[Array, Influence]:
    """The deviation, and the influence with as many rows as its clusters are worth."""
    inflation = column.inflation(influence.of_row, influence.rests_on)
    deviation = (column.variance(influence.of_row) * inflation) ** 0.5
    return deviation, replace(influence, rows=influence.rows / inflation, bias=influence.bias * inflation)


def _joint(columns: Sequence[Column], of_rows: Sequence[Array], at_most: Array) -> Array:
    """The deviation of a sum over the score columns. A tally does not know how they vary together."""
    if not columns[0].draws.aligned:
        return at_most
    of_row = np.sum(of_rows, axis=0)
    return np.asarray((columns[0].variance(of_row) * columns[0].inflation(of_row)) ** 0.5)


def _diversity(
    scored: Scored, columns: Sequence[Column], influences: Sequence[Influence], values: Array, own: Array, average: str
) -> Array:
    """An average's deviation, as a share of the average of its classes' deviations."""
    parts, mean, shares = [], scored.average(values, average), scored.shares(average)
    for n, (column, influence) in enumerate(zip(columns, influences, strict=True)):
        part = influence.of_row * column.each(shares[:, n])
        if average == "weighted":  # the classes' sizes are drawn too
            part = part + column.draws.positive * column.each((values[:, n] - mean) / column.size()[0])
        parts.append(np.nan_to_num(part))
    apart = scored.average(own, average)
    return quotient(_joint(columns, parts, apart), apart, 1.0)


def _reach(value: Array, deviation: Array, influence: Influence, z: float, top: float) -> Array:
    """How far down and how far up."""
    spread, contrary = value * (1 - value / top), z * z / (influence.rows + z * z)
    k = np.where(spread > 0, (student.quantile(z, influence.rows - 1) * deviation) ** 2 / spread, 0)
    low, high = ((value + k / 2 + sign * np.sqrt(k * spread.clip(0) + k * k / 4)) / (1 + k / top) for sign in (-1, 1))
    down, up = np.maximum(value - low, contrary * value), np.maximum(high - value, contrary * (influence.worst - value))
    return np.stack([down + influence.bias + influence.noise, up])
