"""A figure whose numerator and denominator are both sums over rows, so that groups of rows add up."""

from __future__ import annotations

import numpy as np
import polars as pl

from crosstally.derive.arrays import ArrayAlgebra
from crosstally.derive.matrix import Matrix
from crosstally.errors import CrosstallyError, listing
from crosstally.formulas.counts import Counts, find_metric
from crosstally.labels import is_named
from crosstally.model.figures import Target
from crosstally.util.codes import Array, sums


def is_proportion(target: Target) -> bool:
    metric = find_metric(target.metric)
    return metric.proportion and not target.end and (metric.kind == "matrix" or target.scope == "class")


def named_classes(matrix: Matrix, target: Target) -> Array:
    """For each class code, whether the target names it."""
    chosen = np.append(is_named(matrix.names, target.label).to_numpy(), False) & matrix.reported
    if matrix.groups and not chosen.any():
        raise CrosstallyError(f"{target.text!r} names no class. The classes are {listing(matrix.reported_names)}.")
    return np.asarray(chosen)


def fraction(matrix: Matrix, target: Target) -> tuple[Array, Array]:
    """Each group's numerator and denominator. The formula is given one row of each cell."""
    metric = find_metric(target.metric)
    if metric.kind == "matrix":
        actual, predicted = np.ones(len(matrix.actual), np.bool_), matrix.actual == matrix.predicted
    else:
        chosen = named_classes(matrix, target)
        actual, predicted = chosen[matrix.actual], chosen[matrix.predicted]
    outcomes = (actual & predicted, ~actual & predicted, actual & ~predicted, ~actual & ~predicted)
    above, below = metric.formula(Counts(ArrayAlgebra(), *(outcome[None] * matrix.count for outcome in outcomes)))
    return sums(matrix.group, above[0], matrix.groups), sums(matrix.group, below[0], matrix.groups)


def class_figure_names(labels: pl.Series, target: Target) -> pl.Series:
    """What gates call the target's figure for each label. A null label stands for no class."""
    return ("class[" + labels.cast(pl.String) + f"].{target.metric}").fill_null(target.text)
