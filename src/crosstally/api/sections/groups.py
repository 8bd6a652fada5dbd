"""Where and when the model is weak: its slices, and its trend."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace

import polars as pl

from crosstally.api.baselines import change_note
from crosstally.api.evaluation import Evaluation
from crosstally.derive import tables
from crosstally.derive.matrix import Matrix
from crosstally.derive.sets import matrix_of
from crosstally.formulas.counts import METRICS
from crosstally.model.options import Layout
from crosstally.model.request import MODEL, by_roles
from crosstally.render.document import PAGE_ROWS, UNTESTED, Document, Section, cut_note
from crosstally.render.figures import Bars
from crosstally.render.grid import Grid, label
from crosstally.render.trend import as_times, trend_section

_FIGURES = {"accuracy": "Accuracy", "f1": "Macro F1"}
# Past this many rows, nobody compares bars by eye.
_MAX_BARS = 200


def summary(asked: Layout, averages: Sequence[str] = ("macro",)) -> Layout:
    """The figures that sum a group up."""
    return Layout.report([*_FIGURES, *(metric.name for metric in asked.metrics if metric.kind == "matrix")], averages)


def slices(evaluation: Evaluation, asked: Layout, digits: int) -> list[Section]:
    """A slice is ranked by its gap to the whole, in units of its own margin. So a few unlucky rows do not lead."""
    matrix = evaluation.with_intervals().matrix
    if not matrix.by:
        return []
    overall, rows = _accuracy(matrix), _each_group(matrix, summary(asked), evaluation.baseline)
    # An average's support counts only the listed classes, or every label of a set. The accuracy rests on the rows.
    rows = rows.with_columns(support=matrix.totals())
    gap = pl.col("accuracy") - overall
    margin = pl.when(gap < 0).then("accuracy_high").otherwise("accuracy_low") - pl.col("accuracy")
    worst = rows.sort((gap / margin.abs()).fill_nan(0), maintain_order=True).head(PAGE_ROWS)
    if evaluation.matrix.options.ci is None:
        worst = worst.drop(pl.selectors.ends_with("_low", "_high") - pl.selectors.starts_with("accuracy"))
    grid = Grid.of(worst, len(matrix.by), digits)
    header = [
        *label(pl.Series(matrix.by)),
        *("macro F1" if name == "f1" else name for name in grid.header[grid.names :]),
    ]
    ends = worst.select("accuracy", "accuracy_low", "accuracy_high").to_numpy()
    bars = Bars.of_intervals(ends, overall) if worst.height <= _MAX_BARS else None
    note = "By the evidence that accuracy is below that of all rows, so a few unlucky rows do not lead. "
    if evaluation.baseline:
        note += f"{change_note(matrix.by[evaluation.models :], evaluation.baseline.by)} {UNTESTED} "
    note += cut_note(rows.height, "slices")
    return [Section("table", "Slices, worst first", replace(grid, header=header, bars=bars), note.strip())]


def weak(found: Document, whole: Matrix, digits: int) -> Section:
    table, (legend, *notes) = found.table, found.notes
    shown = table.select("slice", accuracy="value", accuracy_low="low", accuracy_high="high", rest="rest", rows="rows")
    shown = shown.with_columns(table["excess"].round().cast(pl.Int64).alias("excess mistakes"), table["p_value"])
    bars = Bars.of_intervals(table.select("value", "low", "high").to_numpy(), _accuracy(whole))
    grid = replace(Grid.of(shown, 1, digits), bars=replace(bars, alarming=True))
    legend = "Worse than the rest by more than chance, the strongest evidence first." if table.height else legend
    return Section("table", found.title, grid, " ".join([legend, *notes]))


def trend(evaluation: Evaluation, digits: int) -> list[Section]:
    """Over the first key that holds times, with a line for each model."""
    matrix, baseline = evaluation.with_intervals().matrix, evaluation.baseline
    times = [name for name, key in zip(matrix.by, matrix.keys, strict=True) if as_times(key) is not None]
    if not times:
        return []
    keys = [*[MODEL] * (matrix.by[0] == MODEL), times[0]]
    cells = evaluation.counts[0].regrouped([*keys, *evaluation.counts[0].by[len(matrix.by) :]])  # and any cluster
    rows = _each_group(matrix_of(cells, matrix.options), Layout.report(_FIGURES, "macro"))
    *models, time = rows.get_columns()[: len(keys)]
    before = None
    if baseline is not None and baseline.totals().any() and not models:
        before = _each_group(baseline.pooled(), Layout.report(_FIGURES, "macro")).row(0, named=True)
    return trend_section(rows, time.alias(times[0]), label(models[0]) if models else None, _FIGURES, digits, before)


def _each_group(matrix: Matrix, layout: Layout, baseline: Matrix | None = None) -> pl.DataFrame:
    """Keys go by position here, since one may be called f1."""
    roles = dict(zip(matrix.by, by_roles(len(matrix.by)), strict=True))

    def numbered(named: Matrix) -> Matrix:
        return replace(named, by=tuple(roles[name] for name in named.by))

    report = Evaluation(numbered(matrix), baseline and numbered(baseline)).report(layout)
    return report.filter(scope="macro").drop("scope", "label")


def _accuracy(matrix: Matrix) -> float:
    return float(tables.values(matrix.pooled(), Layout.score([METRICS["accuracy"]], None))[0][0])
