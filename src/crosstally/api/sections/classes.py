"""Each class's figures, and what it is mistaken for."""

from __future__ import annotations

from dataclasses import replace

import polars as pl

from crosstally.api.sections.changes import Tones
from crosstally.derive import tables
from crosstally.derive.matrix import Matrix
from crosstally.inference import intervals
from crosstally.model.options import Layout
from crosstally.render.document import PAGE_ROWS, Section, cut_note
from crosstally.render.grid import Grid
from crosstally.render.matrix import SQUARE_CLASSES, Heat
from crosstally.render.report import Report


def table(matrix: Matrix, document: Report, tones: Tones, digits: int) -> Section:
    """Of too many classes, those stay whose F1 is most surely low."""
    averages, rows = len(document.layout.averages), document.table
    if (classes := rows.height - averages) > PAGE_ROWS:
        at_best = intervals.report(matrix.with_options(ci=0.95), Layout.report(["f1"], None))["f1_high"]
        rows = pl.concat([rows[at_best.arg_sort().head(PAGE_ROWS)], rows[classes:]])
    grid = replace(document, table=rows).grid(digits)
    scopes = ("class[" + rows["label"].cast(pl.String) + "]").fill_null(rows.get_column("scope", default=""))
    toned = {
        place: (scopes + f".{name}").replace_strict(tones, default="").to_list()
        for place, name in enumerate(grid.header)
        if tones
    }
    return Section("table", "Classes", replace(grid, summaries=averages, tones=toned), cut_note(classes, "classes"))


def mistakes(matrix: Matrix, digits: int) -> Section:
    grid = Grid.of(tables.top_confusions(matrix, 10), 2, digits)
    return Section("table", "Largest confusions", grid, "Share is of the actual class.", "half")


def heat(matrix: Matrix) -> Section:
    """The heat map of an ungrouped matrix: every class, or those of its largest confusions."""
    shown, note = matrix.reported.nonzero()[0], "The deeper the colour, the more mistakes."
    if len(shown) > SQUARE_CLASSES:
        note += f" These are the {SQUARE_CLASSES} most confused of {len(shown):,} classes."
        shown = tables.most_confused(matrix, SQUARE_CLASSES)
    counts, shares = (tables.square(matrix, tables.entries(matrix, share_of), shown) for share_of in (False, "true"))
    return Section("heat", "Confusion matrix", Heat.of(matrix.names[shown], counts, shares), note, "half")
