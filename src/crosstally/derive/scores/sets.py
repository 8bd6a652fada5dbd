"""Ranking metrics of sets of labels. Each row and label is a binary pair, and an average is a way to group them."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import replace

import numpy as np
import polars as pl

from crosstally.derive.scores.backend import Backend
from crosstally.derive.scores.summaries import Figures
from crosstally.labels.scores import ScoreTask
from crosstally.util.codes import encode_rows, quotient, sums


def of_sets(
    backend: Backend, task: ScoreTask, average: str | None, binary: Callable[[Backend, ScoreTask], Figures]
) -> Figures:
    """`binary` is the metric of one score column."""
    if average == "micro":
        found = binary(backend, task.in_pairs(None))
        return replace(found, sizes=found.cells.totals() / task.width)
    found = binary(backend, task.in_pairs("row" if average == "samples" else "label"))
    cells, values = found.cells, found.values
    keys, group = encode_rows(cells.keys[:-1], cells.groups)
    groups = len(keys[0]) if keys else 1
    if not keys:
        cells.require_rows()
    # Only the keys are read from here on.
    outer = replace(cells, by=cells.by[:-1], keys=keys)
    if average is None:
        labels = pl.Series(list(task.classes), strict=False)
        return Figures(outer, values.reshape(groups, task.width), labels, cells.support[:, 0])
    weight = {"macro": np.ones(len(values)), "weighted": cells.support[:, 0], "samples": cells.support.sum(1)}[average]
    total, whole = sums(group, np.where(weight > 0, values * weight, 0), groups), sums(group, weight, groups)
    # As in scikit-learn, the weighted average is 0 where no row has any label.
    means = quotient(total, whole, 0.0 if average == "weighted" else np.nan)
    return Figures(outer, means, sizes=sums(group, cells.totals(), groups) / task.width)
