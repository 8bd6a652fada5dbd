"""What people are shown of an evaluation: its tables and notes, and the parts of its page. `render` lays them out."""

from __future__ import annotations

from dataclasses import replace

import numpy as np
import polars as pl

from crosstally.api.baselines import change_note
from crosstally.api.call import Call
from crosstally.api.diagnosis.slices import Search
from crosstally.api.evaluation import Evaluation
from crosstally.api.sections import changes, classes, groups
from crosstally.derive import tables
from crosstally.derive.matrix import Matrix
from crosstally.derive.sets import LabelSets, matrix_of
from crosstally.errors import CrosstallyError, listing
from crosstally.model.cells import Cells
from crosstally.model.options import Layout, Options
from crosstally.model.request import MODEL
from crosstally.render.digits import AtLeast
from crosstally.render.document import PAGE_ROWS, UNTESTED, Document, Section, interval_note
from crosstally.render.figures import Card, titled
from crosstally.render.grid import Grid
from crosstally.render.matrix import MatrixDocument
from crosstally.render.report import Report

_PER_LABEL = Layout.report(["precision", "recall", "f1"], None)


def report(evaluation: Evaluation, layout: Layout) -> Report:
    matrix, notes = evaluation.matrix, _notes(evaluation.matrix)
    if evaluation.baseline is not None:
        notes.append(change_note(matrix.by[evaluation.models :], evaluation.baseline.by))
    names = len(matrix.by) + len(layout.leading_columns)
    table, totals = evaluation.report(layout), pl.Series(matrix.totals())
    return Report("Classification report", table, names, layout, totals, notes=notes, scoped=bool(layout.averages))


def report_sections(evaluation: Evaluation, document: Report, weak: Document | None, digits: int) -> list[Section]:
    """What a reader asks first comes first: how good, what moved, and where it is weak."""
    matrix, layout, of_classes = evaluation.matrix, document.layout, document.of_classes()
    if not matrix.groups:
        return []
    each_slice = []
    if matrix.by and document.table.height <= PAGE_ROWS:
        note = UNTESTED if evaluation.baseline else ""
        each_slice = [Section("table", "Classes in each slice", of_classes.grid(digits), note, "folded")]
    trend, slices = groups.trend(evaluation, digits), groups.slices(evaluation, layout, digits)
    if matrix.by[:1] == (MODEL,):  # models score the same rows, so their sum means nothing
        return [*trend, *slices, *(replace(section, layout="") for section in each_slice)]
    whole = evaluation.pooled()
    tones = changes.tones(evaluation, layout)
    return [
        _headline(whole.with_intervals(), layout, tones, digits),
        *changes.moved(evaluation, tones, digits),
        *([groups.weak(weak, whole.matrix, digits)] if weak else []),
        *trend,
        *slices,
        classes.table(whole.matrix, report(whole, of_classes.layout), tones, digits),
        *(
            []
            if isinstance(matrix, LabelSets)
            else [classes.heat(whole.matrix), classes.mistakes(whole.matrix, digits)]
        ),
        *each_slice,
    ]


def weak_slices(search: Search, call: Call) -> Document:
    """Scan the source."""
    (table, notes), metric = search.run(call), search.target.text
    legend = (
        f"value is the slice's {metric}, with its 95% interval, and rest that of the other rows."
        if table.height
        else f"No slice's {metric} is worse than the rest by more than chance."
    )
    return Document("Weak slices", table, 1, notes=[legend, *notes])


def confusions(matrix: Matrix, share_of: str | None) -> MatrixDocument:
    table = tables.long_cells(matrix, share_of)
    return MatrixDocument("Confusion matrix", table, len(matrix.by) + 2, matrix.reported_names, notes=_notes(matrix))


def confusion_sections(matrix: Matrix, digits: int) -> list[Section]:
    if not matrix.groups:
        return []
    mistakes = tables.top_confusions(matrix, 15).head(PAGE_ROWS)
    listed = Section("table", "Largest confusions", Grid.of(mistakes, len(matrix.by) + 2, digits))
    return [listed] if matrix.by[:1] == (MODEL,) else [classes.heat(matrix.pooled()), replace(listed, layout="half")]


def notebook_display(title: str, cells: Cells) -> str:
    """Headline scores and the heat map. A tally that cannot be scored as it stands says why."""
    from crosstally.render import html

    try:
        matrix = matrix_of(cells, Options(missing="wrong")).pooled()
    except CrosstallyError as error:
        return html.notebook(title, [], [str(error)])
    if not matrix.groups:
        return html.notebook(title, [], _notes(matrix))
    evaluation, digits = Evaluation(matrix), AtLeast(3)
    is_sets = isinstance(matrix, LabelSets)
    each = classes.table(matrix, report(evaluation, _PER_LABEL), {}, digits) if is_sets else classes.heat(matrix)
    return html.notebook(title, [_headline(evaluation, _PER_LABEL, {}, digits), each], _notes(matrix))


def _notes(matrix: Matrix) -> list[str]:
    found = list(matrix.notes)
    occurs = [np.bincount(side, minlength=len(matrix.classes) + 1) > 0 for side in (matrix.actual, matrix.predicted)]
    if len(stray := (occurs[1] & ~occurs[0])[:-1].nonzero()[0]):
        found.append(f"Only predicted, never actual: {listing(matrix.names[stray])}.")
    if not matrix.row_cells.answered.all() if isinstance(matrix, LabelSets) else occurs[1][-1]:
        found.append("Rows with no prediction count as misses.")
    if matrix.options.ci is not None:
        found.append(interval_note(matrix.options.ci, matrix.options.cluster))
    return found


def _headline(whole: Evaluation, asked: Layout, tones: changes.Tones, digits: int) -> Section:
    matrix, layout = whole.matrix, groups.summary(asked, ["macro", "weighted"])
    grid = Grid.of(whole.report(layout).filter(pl.col("scope") != "class").drop("scope", "label"), 0, digits)
    figures = dict(zip(grid.header, grid.columns, strict=True))
    accuracy, *others = (
        Card(titled(metric.name), figures[metric.name][0], tones.get(metric.name, ""))
        for metric in layout.metrics
        if metric.kind == "matrix"
    )
    averages = zip(layout.averages, figures["f1"], strict=True)
    f1 = [Card(f"{titled(average)} F1", figure, tones.get(f"{average}.f1", "")) for average, figure in averages]
    total = matrix.totals().sum()
    size = Card("Weight", f"{total:,.{digits:d}f}") if matrix.weighted else Card("Rows", f"{total:,}")
    notes = [interval_note(whole.level, matrix.options.cluster)] if matrix.options.ci else []
    if whole.baseline and matrix.options.cluster is not None:
        notes.append("Changes from the baseline are not tested against noise.")
    elif whole.baseline:
        notes.append("A change from the baseline is coloured only where it exceeds noise.")
    cards = [accuracy, *f1, *others, size, Card("Classes", f"{matrix.reported.sum():,}")]
    return Section("cards", "", cards, " ".join(notes))
