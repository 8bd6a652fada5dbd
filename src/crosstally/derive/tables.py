"""Tidy tables of a matrix: scores, the report, and the cells themselves."""

from __future__ import annotations

import math
from collections.abc import Callable, Mapping, Sequence

import numpy as np
import polars as pl

from crosstally.derive.arrays import ArrayAlgebra
from crosstally.derive.classes import Slots
from crosstally.derive.expressions import Scorer
from crosstally.derive.matrix import Matrix
from crosstally.errors import CrosstallyError
from crosstally.formulas.counts import OUTCOMES, Counts, Metric
from crosstally.model.options import Layout
from crosstally.util import limits
from crosstally.util.codes import Array, factorize, quotient, take

# Gives the ends of the intervals for the columns of a report.
Bounds = Callable[[Scorer, Sequence[str], Mapping[str, pl.Series]], Mapping[str, pl.Series]]


def values(matrix: Matrix, layout: Layout) -> list[pl.Series]:
    """The columns of metrics of one kind, with a row for each class or else for each group."""
    scorer = Scorer(Slots.of(matrix), layout.metrics)
    if layout.per_class:
        return scorer.classes()
    return scorer.average(layout.averages[0]) if layout.averages else scorer.matrices()


def scores(matrix: Matrix, layout: Layout, bounds: Bounds | None = None) -> pl.DataFrame:
    """`*by, [scope,] [label,] *metrics`: each group's classes, then its averages."""
    every_group = np.arange(matrix.groups)
    if not layout.per_class:
        return pl.DataFrame([*matrix.key_columns(every_group), *values(matrix, layout)])
    scorer, averages = Scorer(slots := Slots.of(matrix), layout.metrics), layout.averages
    group, code = slots.group[slots.shown], slots.code[slots.shown]
    if averages:
        columns = [pl.concat(parts) for parts in zip(scorer.classes(), *map(scorer.average, averages), strict=True)]
        scope = np.repeat(np.arange(len(averages) + 1), [len(code)] + [matrix.groups] * len(averages))
        columns.append(take(pl.Series("scope", ["class", *averages]), scope))
        group = np.concatenate([group, np.tile(every_group, len(averages))])
        code = np.append(code, np.full(matrix.groups * len(averages), len(matrix.classes)))
    else:
        columns = scorer.classes()
    columns += [take(column, group) for column in scorer.matrices()]
    named = {column.name: column for column in (*columns, take(matrix.names, code).alias("label"))}
    if bounds:
        named |= bounds(scorer, averages, named)
    frame = pl.DataFrame([*matrix.key_columns(group), *(named[name] for name in layout.columns(bounds=bool(bounds)))])
    return frame[group.argsort(kind="stable")] if averages and matrix.groups > 1 else frame


def baseless(report: pl.DataFrame, metric: Metric) -> pl.Series:
    """The rows of a report whose class is not in the truth, and whose figure no prediction bears on either."""
    _, denominator = metric.formula(Counts(ArrayAlgebra(), *report.select(OUTCOMES)))
    return (report["support"] == 0) & pl.Series((report["fp"] == 0) | (denominator == 0))


def long_cells(matrix: Matrix, share_of: str | None = None) -> pl.DataFrame:
    """`*by, actual, predicted, count` for the cells that occur, sorted, and a `share` if asked for."""
    slots = Slots.of(matrix)
    return _cell_table(slots, *_reported_cells(slots), share_of)


def top_confusions(matrix: Matrix, n: int) -> pl.DataFrame:
    """Each group's `n` largest mistakes. Equals stay in the order of their classes."""
    entry, count = _reported_cells(slots := Slots.of(matrix))
    wrong = ((matrix.actual[entry] != matrix.predicted[entry]) & (count > 0)).nonzero()[0]
    ranked = wrong[np.lexsort((-count[wrong], matrix.group[entry[wrong]]))]
    group = matrix.group[entry[ranked]]
    top = ranked[np.arange(len(group)) - group.searchsorted(group) < n]
    return _cell_table(slots, entry[top], count[top], "true")


def _reported_cells(slots: Slots) -> tuple[Array, Array]:
    """For each cell in order, its count and one of the entries that make it up, which gives its group and classes."""
    matrix, radix = slots.matrix, len(slots.matrix.classes) + 1
    keys, cell = factorize(slots.actual * radix + matrix.predicted, len(slots.code) * radix)
    count, entry = np.zeros(len(keys), matrix.count.dtype), np.empty(len(keys), np.intp)
    np.add.at(count, cell, matrix.count)
    entry[cell] = np.arange(len(cell))
    has_column = slots.reported[slots.predicted[entry]] | (matrix.predicted[entry] == radix - 1)
    kept = slots.reported[slots.actual[entry]] & has_column
    return entry[kept], count[kept]


def _cell_table(slots: Slots, entry: Array, count: Array, share_of: str | None) -> pl.DataFrame:
    matrix = slots.matrix
    columns = [
        *matrix.key_columns(matrix.group[entry]),
        take(matrix.names, matrix.actual[entry]).alias("actual"),
        take(matrix.names, matrix.predicted[entry]).alias("predicted"),
        pl.Series("count", count),
    ]
    if share_of:
        whole = _whole(slots, share_of)[entry]
        columns.append(pl.Series("share", quotient(count, whole, matrix.options.zero_division)))
    return pl.DataFrame(columns)


def dense(matrix: Matrix, normalised: bool | str, *, with_unanswered: bool = False) -> Array:
    """The N x N matrix of the reported classes. Shares are taken before `labels` selects."""
    shown = matrix.reported.nonzero()[0]
    if len(shown) > limits.MAX_DENSE_CLASSES:
        raise CrosstallyError(
            f"A full matrix of {len(shown):,} classes is over the limit of {limits.MAX_DENSE_CLASSES:,}. "
            "Use confusion_counts, which holds only the cells that occur."
        )
    table = square(matrix, entries(matrix, normalised), shown)
    zero_division = matrix.options.zero_division
    if normalised in ("true", "pred") and zero_division != 0:
        side = matrix.actual if normalised == "true" else matrix.predicted
        empty = (np.bincount(side, matrix.count, len(matrix.classes) + 1)[shown] == 0).nonzero()[0]
        if math.isnan(zero_division):
            (table if normalised == "true" else table.T)[empty] = np.nan
        table[empty, empty] = zero_division
    return table if with_unanswered else np.ascontiguousarray(table[:, : len(shown)])


def square(matrix: Matrix, values: Array, shown: Array, combine: np.ufunc = np.add, block: int = 1) -> Array:
    """A value for each entry, in the rows and columns of the classes `shown`, `block` of them to a place.

    If any of those classes' rows have no prediction, they get a last column.
    """
    size = -(-len(shown) // block)
    place = np.full(len(matrix.classes) + 1, -1)
    place[shown], place[-1] = np.arange(len(shown)) // block, size
    row, column = place[matrix.actual], place[matrix.predicted]
    kept = (row >= 0) & (column >= 0)
    width = size + bool((column[kept] == size).any())
    table = np.zeros(size * width, values.dtype)
    combine.at(table, (row * width + column)[kept], values[kept])
    return table.reshape(size, width)


def most_confused(matrix: Matrix, n: int) -> Array:
    """`n` of the reported classes. Those that are mistaken for each other stand side by side."""
    mistakes = matrix.count * (matrix.actual != matrix.predicted)
    pairs = pl.DataFrame({"a": matrix.actual, "p": matrix.predicted, "n": mistakes})
    largest = pairs.group_by("a", "p").sum().sort("n", "a", "p", descending=[True, False, False])
    classes = np.append(largest.select("a", "p").to_numpy().ravel(), matrix.reported.nonzero()[0])
    ranked = pl.Series(classes).unique(maintain_order=True).to_numpy()
    return np.asarray(ranked[matrix.reported[ranked]][:n])


def largest_in_blocks(matrix: Matrix, normalised: bool | str, block: int) -> Array:
    radix = len(matrix.classes) + 1
    _, cell = factorize(matrix.actual * radix + matrix.predicted, radix * radix)
    values = np.bincount(cell, entries(matrix, normalised))[cell]
    return square(matrix, values, matrix.reported.nonzero()[0], np.maximum, block)


def entries(matrix: Matrix, normalised: bool | str) -> Array:
    """Each entry's count, or its share."""
    return quotient(matrix.count, _whole(Slots.of(matrix), str(normalised)), 0.0) if normalised else matrix.count


def _whole(slots: Slots, share_of: str) -> Array:
    """For each entry, the total of its actual class ("true"), its predicted class ("pred"), or its group."""
    side = {"true": slots.actual, "pred": slots.predicted}.get(share_of, slots.matrix.group)
    return np.asarray(np.bincount(side, slots.matrix.count)[side])
