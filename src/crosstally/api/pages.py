"""What people are shown of an evaluation: its tables and notes, and the parts of its page. `render` lays them out."""

from __future__ import annotations

from dataclasses import replace

import numpy as np
import polars as pl

from crosstally.api.evaluation import Evaluation
from crosstally.derive import tables
from crosstally.derive.matrix import Matrix
from crosstally.derive.sets import LabelSets, matrix_of
from crosstally.errors import CrosstallyError, listing
from crosstally.inference import intervals
from crosstally.model.cells import Cells
from crosstally.model.options import Layout, Options
from crosstally.model.request import MODEL
from crosstally.render.document import PAGE_ROWS, Section
from crosstally.render.grid import Grid, label
from crosstally.render.matrix import SQUARE_CLASSES, Heat, MatrixDocument
from crosstally.render.report import Report

_HEADLINE = Layout.report(["accuracy", "f1"], ["macro", "weighted"])
_PER_LABEL = Layout.report(["precision", "recall", "f1"], None)


def report(evaluation: Evaluation, layout: Layout) -> Report:
    matrix, notes = evaluation.matrix, _notes(evaluation.matrix)
    if evaluation.baseline is not None:
        notes.append("Parentheses hold the change from the baseline.")
    names = len(matrix.by) + len(layout.leading_columns)
    table, totals = evaluation.report(layout), pl.Series(matrix.totals())
    return Report("Classification report", table, names, layout, totals, notes=notes, scoped=bool(layout.averages))


def report_sections(evaluation: Evaluation, document: Report, digits: int) -> list[Section]:
    matrix = evaluation.matrix
    if not matrix.groups:
        return []
    fits = bool(matrix.by) and document.table.height <= PAGE_ROWS
    each_slice = [Section("table", "Classes in each slice", document.grid(digits))] if fits else []
    if matrix.by[:1] == (MODEL,):  # models score the same rows, so their sum means nothing
        return [_slices(matrix, digits), *each_slice]
    whole = matrix.pooled()
    classes = report(Evaluation(whole, evaluation.baseline and evaluation.baseline.pooled()), document.layout)
    return [
        _headline(whole, digits),
        *([_slices(matrix, digits)] if matrix.by else []),
        _classes(whole, classes, digits),
        *([] if isinstance(whole, LabelSets) else [_heat(whole), _mistakes(whole, digits)]),
        *each_slice,
    ]


def confusions(matrix: Matrix, share_of: str | None) -> MatrixDocument:
    table, classes = tables.long_cells(matrix, share_of), matrix.names.filter(matrix.reported[:-1])
    return MatrixDocument("Confusion matrix", table, len(matrix.by) + 2, classes, notes=_notes(matrix))


def confusion_sections(matrix: Matrix, digits: int) -> list[Section]:
    if not matrix.groups:
        return []
    mistakes = tables.top_confusions(matrix, 15).head(PAGE_ROWS)
    listed = Section("table", "Largest confusions", Grid.of(mistakes, len(matrix.by) + 2, digits))
    return [listed] if matrix.by[:1] == (MODEL,) else [_heat(matrix.pooled()), listed]


def notebook_display(title: str, cells: Cells) -> str:
    """Headline scores and the heat map. A tally that cannot be scored as it stands says why."""
    from crosstally.render import html

    try:
        matrix = matrix_of(cells, Options(missing="wrong")).pooled()
    except CrosstallyError as error:
        return html.notebook(title, [], [str(error)])
    if not matrix.groups:
        return html.notebook(title, [], _notes(matrix))
    each = (
        _classes(matrix, report(Evaluation(matrix), _PER_LABEL), 3) if isinstance(matrix, LabelSets) else _heat(matrix)
    )
    return html.notebook(title, [_headline(matrix, 3), each], _notes(matrix))


def _notes(matrix: Matrix) -> list[str]:
    found = list(matrix.notes)
    occurs = [np.bincount(side, minlength=len(matrix.classes) + 1) > 0 for side in (matrix.actual, matrix.predicted)]
    if len(stray := (occurs[1] & ~occurs[0])[:-1].nonzero()[0]):
        found.append(f"Only predicted, never actual: {listing(matrix.names[stray])}.")
    if not matrix.row_cells.answered.all() if isinstance(matrix, LabelSets) else occurs[1][-1]:
        found.append("Rows with no prediction count as misses.")
    if matrix.options.ci is not None:
        found.append(f"Brackets hold {matrix.options.ci * 100:g}% intervals, which assume independent rows.")
    return found


def _headline(matrix: Matrix, digits: int) -> Section:
    summary = intervals.report(matrix, _HEADLINE).filter(pl.col("scope") != "class")
    accuracy, f1, _ = Grid.of(summary.drop("scope", "label"), 0, digits).columns
    total = matrix.totals().sum()
    size = ("Weight", f"{total:,.{digits}f}") if matrix.weighted else ("Rows", f"{total:,}")
    scores = [("Accuracy", accuracy[0]), ("Macro F1", f1[0]), ("Weighted F1", f1[1])]
    return Section("cards", "", [*scores, size, ("Classes", f"{matrix.reported.sum():,}")])


def _slices(matrix: Matrix, digits: int) -> Section:
    keys = len(matrix.by)
    # Keys go by position here, since one may be called f1.
    numbered = replace(matrix, by=tuple(f"key{place}" for place in range(keys)))
    slices = intervals.report(numbered, _HEADLINE).filter(scope="macro").drop("scope", "label")
    grid = Grid.of(slices.sort("accuracy", maintain_order=True).head(PAGE_ROWS), keys, digits)
    header = [*label(pl.Series(matrix.by)), "accuracy", "macro F1", "support"]
    return Section("table", "Slices, worst first", replace(grid, header=header), _cut(slices.height, "slices"))


def _classes(matrix: Matrix, document: Report, digits: int) -> Section:
    averages, table = len(document.layout.averages), document.table
    if (classes := table.height - averages) > PAGE_ROWS:
        f1 = tables.values(matrix, Layout.report(["f1"], None))[0]
        table = pl.concat([table[f1.arg_sort().head(PAGE_ROWS)], table[classes:]])
    grid = replace(document, table=table).grid(digits)
    return Section("table", "Classes", replace(grid, summaries=averages), _cut(classes, "classes"))


def _mistakes(matrix: Matrix, digits: int) -> Section:
    mistakes = Grid.of(tables.top_confusions(matrix, 15), 2, digits)
    return Section("table", "Largest confusions", mistakes, "Share is of the actual class.")


def _heat(matrix: Matrix) -> Section:
    """The heat map of an ungrouped matrix: every class, or those of its largest confusions."""
    shown = matrix.reported.nonzero()[0]
    note = "Rows are actual classes, and columns predicted ones. Colour is the share of the row."
    if len(shown) > SQUARE_CLASSES:
        note += f" These are the {SQUARE_CLASSES} most confused of {len(shown):,} classes."
        shown = tables.most_confused(matrix, SQUARE_CLASSES)
    counts, shares = (tables.square(matrix, tables.entries(matrix, share_of), shown) for share_of in (False, "true"))
    return Section("heat", "Confusion matrix", Heat.of(matrix.names[shown], counts, shares), note)


def _cut(size: int, what: str) -> str:
    return f"The worst {PAGE_ROWS:,} of {size:,} {what}. CSV and JSON have them all." if size > PAGE_ROWS else ""
