"""How far apart the groups' figures lie."""

from __future__ import annotations

import math
from dataclasses import replace

import numpy as np
import polars as pl

from crosstally.derive.classes import Slots
from crosstally.derive.expressions import Scorer
from crosstally.derive.matrix import Matrix
from crosstally.formulas.counts import find_metric
from crosstally.labels import is_named
from crosstally.model.figures import Target
from crosstally.util.codes import encode, take


def spreads(matrix: Matrix, target: Target, *, models: bool) -> pl.DataFrame:
    """`first, label, groups, lowest, highest, difference, ratio, lowest_group, highest_group`.

    There is a row for each class of the target, and with `models` for each value of the first key. Groups go by
    number: `first` is one of the row's own, and `groups` counts those that have a figure.
    """
    figures = _figures(matrix, target)
    model = encode(matrix.keys[0])[1] if models else np.zeros(matrix.groups, np.intp)
    value, group = pl.col("value"), pl.col("group")
    found = (
        figures.with_columns(value.cast(pl.Float64).fill_nan(None), model=model[figures["group"].to_numpy()])
        .group_by("model", "code", maintain_order=True)
        .agg(
            first=group.first(),
            groups=value.count(),
            lowest=value.min(),
            highest=value.max(),
            difference=value.max() - value.min(),
            ratio=value.min() / value.max(),
            lowest_group=group.filter(value == value.min()).first(),
            highest_group=group.filter(value == value.max()).first(),
        )
    )
    return found.with_columns(label=take(matrix.names, found["code"].to_numpy())).drop("model", "code")


def _figures(matrix: Matrix, target: Target) -> pl.DataFrame:
    """`group, code, value`, which is NaN for 0/0. An average is the report's own."""
    metric = find_metric(target.metric)
    strict = replace(metric, undefined=math.nan)
    if metric.kind == "class" and target.scope in ("each", "class"):
        # A group that never meets a class still has a selection rate for it, so each gets every slot.
        slots = Slots.of(replace(matrix, listed=matrix.listed or len(matrix.classes)))
        group, code = slots.group[slots.shown], slots.code[slots.shown]
        chosen = is_named(matrix.names, target.label).to_numpy() & matrix.reported[:-1]
        return pl.DataFrame({"group": group, "code": code, "value": Scorer(slots, [strict]).classes()[0]}).filter(
            chosen[code]
        )
    slots = Slots.of(matrix)
    values = Scorer(slots, [strict]).matrices() or Scorer(slots, [metric]).average(str(target.scope))
    no_class = np.full(matrix.groups, len(matrix.classes))
    return pl.DataFrame({"group": np.arange(matrix.groups), "code": no_class, "value": values[0]}).filter(
        matrix.totals() > 0
    )
