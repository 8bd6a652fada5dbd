"""Split the change in a figure among slices or classes: Kitagawa's decomposition into mix and rate.

The matrix holds two periods. Its first key is 0 before, and 1 after.
"""

from __future__ import annotations

from dataclasses import replace

import numpy as np
import polars as pl

from crosstally.derive.classes import Slots
from crosstally.derive.expressions import Scorer
from crosstally.derive.matrix import Matrix
from crosstally.derive.ratios import fraction
from crosstally.errors import CrosstallyError
from crosstally.formulas.counts import find_metric
from crosstally.model.figures import Target
from crosstally.util.codes import Array, encode_rows, quotient

COLUMNS = ("rows_before", "rows_after", "before", "after", "mix", "rate", "contribution")


def by_slice(matrix: Matrix, target: Target) -> pl.DataFrame:
    """`*by, *COLUMNS`. A slice's share is that of the figure's denominator."""
    keys, place = encode_rows(matrix.keys[1:], matrix.groups)
    numerator, denominator = fraction(matrix, target)
    named = [key.alias(name) for key, name in zip(keys, matrix.by[1:], strict=True)]
    value = quotient(numerator, denominator, np.nan)
    return _table(named, (matrix.keys[0].to_numpy(), place), matrix.totals(), denominator, value, target)


def by_class(matrix: Matrix, target: Target) -> pl.DataFrame:
    """`label, *COLUMNS` for a macro or weighted average."""
    slots = Slots.of(replace(matrix, by=matrix.by[:1], keys=[pl.Series([0, 1])], group=_periods(matrix)))
    scorer = Scorer(slots, [find_metric(target.metric), find_metric("support")])
    value, support = (column.to_numpy() for column in scorer.classes())
    codes, place = np.unique(slots.code[slots.shown], return_inverse=True)
    weight = ~np.isnan(value) * (support if target.scope == "weighted" else 1.0)
    return _table(
        [matrix.names[codes].alias("label")], (slots.group[slots.shown], place), support, weight, value, target
    )


def _periods(matrix: Matrix) -> Array:
    return np.asarray(matrix.keys[0].to_numpy()[matrix.group], np.intp)


def _table(
    keys: list[pl.Series], places: tuple[Array, Array], rows: Array, weight: Array, value: Array, target: Target
) -> pl.DataFrame:
    """The figure is the mean of `value` by `weight`. `places` are each entry's period and row of the result."""

    def by_period(entries: Array, otherwise: float) -> Array:
        table = np.full((2, places[1].max(initial=0) + 1), otherwise, entries.dtype)
        table[places] = entries
        return table

    rows, weight, value = by_period(rows, 0), by_period(weight * 1.0, 0), by_period(value, np.nan)
    for period in np.array(["before", "after"])[~weight.any(1)]:
        raise CrosstallyError(f"{target.text} is 0/0 {period}, so it has no change to explain. Choose another metric.")
    share = weight / weight.sum(1, keepdims=True)
    # A slice that appears or vanishes has only one score, so all of its effect is mix.
    score = np.nan_to_num(np.where(np.isnan(value), value[::-1], value))
    # Measured from the overall figure, the growth of a weak slice counts against it. The sum is the same.
    mix = (share[1] - share[0]) * (score.mean(0) - (share * score).sum(1).mean()) + 0.0
    rate = share.mean(0) * (score[1] - score[0]) + 0.0
    figures = map(pl.Series, COLUMNS, [*rows, *value, mix, rate, mix + rate])
    return pl.DataFrame([*keys, *figures])[np.argsort(-np.abs(mix + rate), kind="stable")]
