"""A score of labels in the form that its call asks for: a number, an array, or a table."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any

import numpy as np
import polars as pl

from crosstally.api.call import NO_TABLE, Call
from crosstally.derive import tables
from crosstally.derive.matrix import Matrix
from crosstally.errors import CrosstallyError
from crosstally.formulas.counts import METRICS, Metric
from crosstally.inference import intervals
from crosstally.model.options import Average, Layout


def scores(
    call: Call,
    metrics: Sequence[Metric],
    average: Average | None = None,
    *,
    narrowed: Callable[[Matrix], Matrix] | None = None,
) -> Any:
    """A table with `by`, and otherwise an array or a number for each metric."""
    layout = Layout.score(metrics, average)
    if not (call.by and layout.per_class):
        call.refuse("target_names", "this result names no class")

    def matrix(call: Call) -> Matrix:
        return narrowed(call.matrix()) if narrowed else call.matrix(binary=layout.binary, sets=True)

    if call.wants_evidence():
        if call.options.ci is not None and not metrics[0].has_interval:
            raise CrosstallyError("A number of rows is no estimate, so it has no interval. Leave normalised or ci out.")
        shown = replace(layout, metrics=tuple(dict.fromkeys([*metrics, *[METRICS["support"]] * call.options.support])))
        columns = shown.columns(bounds=call.options.ci is not None)
        return call.tidy(lambda call: _from_report(matrix(call), shown), columns)
    if call.by:
        return call.tidy(
            lambda call: tables.scores(matrix(call), layout),
            layout.columns(),
            None if narrowed else lambda source: source.report(call.request, layout),
        )
    call.refuse("output", NO_TABLE)
    values = tables.values(matrix(call), layout)
    results = [column.to_numpy(writable=True) if layout.per_class else column.item() for column in values]
    return results[0] if len(metrics) == 1 else tuple(results)


def _from_report(matrix: Matrix, layout: Layout) -> pl.DataFrame:
    """The report's rows and columns for one score, so that its intervals are the report's own."""
    if layout.per_class:
        return intervals.report(matrix, layout)
    numbered, averages = matrix.by_position(), layout.averages or ("macro",)
    report = intervals.report(numbered, Layout(layout.metrics, () if layout.binary else averages))
    rows = report if layout.binary else report.remove(scope="class")
    if layout.metrics[0].kind == "matrix":  # it rests on every row, whatever `labels` selects
        rows = rows.with_columns(support=matrix.totals())
    figures = rows.select(layout.columns(bounds=matrix.options.ci is not None))
    return pl.DataFrame([*matrix.key_columns(np.arange(matrix.groups)), *figures])
