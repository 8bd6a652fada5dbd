"""The confusion matrix, as people read it."""

from __future__ import annotations

from dataclasses import dataclass, replace

import numpy as np
import polars as pl

from crosstally.aggregate import tables
from crosstally.aggregate.matrix import Matrix
from crosstally.codes import encode_rows, quotient
from crosstally.render.document import Document, Section
from crosstally.render.grid import Grid, label
from crosstally.request import MODEL

# Past this many classes a square no longer fits a screen.
_SQUARE_CLASSES = 30


@dataclass(frozen=True)
class MatrixDocument(Document):
    """The table is the long form. People get a square, if it fits."""

    matrix: Matrix

    @classmethod
    def of(cls, matrix: Matrix, share_of: str | None, notes: list[str]) -> MatrixDocument:
        return cls("Confusion matrix", tables.long_cells(matrix, share_of), len(matrix.by) + 2, matrix, notes=notes)

    def grid(self, digits: int) -> Grid:
        matrix, table = self.matrix, self.table
        classes = matrix.names.filter(matrix.reported[:-1])
        if len(classes) > _SQUARE_CLASSES or table.is_empty():
            return super().grid(digits)
        across = classes.extend_constant(None, int(table["predicted"].has_nulls()))
        places = {side: table[side].replace_strict(across, range(len(across))) for side in ("actual", "predicted")}
        keys, group = encode_rows(table.get_columns()[: len(matrix.by)], table.height)
        values = table.to_series(-1).to_numpy()
        square = np.zeros((group.max() + 1, len(classes), len(across)), values.dtype)
        square[group, places["actual"], places["predicted"]] = values
        groups, actual = np.divmod(np.arange(square.size // len(across)), len(classes))
        columns = [*(key[groups] for key in keys), classes[actual], *map(pl.Series, square.reshape(-1, len(across)).T)]
        numbered = pl.DataFrame({str(place): column for place, column in enumerate(columns)})
        header = [*label(pl.Series(matrix.by, dtype=pl.String)), "actual \\ predicted", *label(across)]
        return replace(Grid.of(numbered, len(keys) + 1, digits), header=header)

    def sections(self, digits: int) -> list[Section]:
        if not self.matrix.groups:
            return []
        mistakes = tables.top_confusions(self.matrix, 15).head(2000)
        listed = Section("table", "Largest confusions", Grid.of(mistakes, self.names, digits))
        return [listed] if self.matrix.by[:1] == (MODEL,) else [heat_section(self.matrix.pooled()), listed]


@dataclass(frozen=True)
class Heat:
    labels: list[str]  # of the columns. The last may be that of the rows with no prediction
    # For each actual class, each predicted class's count and share of the row.
    rows: list[list[tuple[str, float]]]


def heat_section(matrix: Matrix) -> Section:
    """The heat map of an ungrouped matrix: every class, or those of its largest confusions."""
    shown, note = (
        matrix.reported.nonzero()[0],
        "Rows are actual classes, and columns predicted ones. Colour is the share of the row.",
    )
    if len(shown) > _SQUARE_CLASSES:
        note += f" These are the {_SQUARE_CLASSES} most confused of {len(shown):,} classes."
        pairs = pl.DataFrame(
            {"a": matrix.actual, "p": matrix.predicted, "n": matrix.count * (matrix.actual != matrix.predicted)}
        )
        largest = pairs.group_by("a", "p").sum().sort("n", "a", "p", descending=[True, False, False])
        # In this order, classes that are mistaken for each other sit side by side.
        ranked = pl.Series(np.append(largest.select("a", "p").to_numpy().ravel(), shown)).unique(maintain_order=True)
        shown = ranked.to_numpy()[matrix.reported[ranked]][:_SQUARE_CLASSES]
    counts = tables.square(matrix, matrix.count, shown)
    support = np.bincount(matrix.actual, matrix.count, len(matrix.classes))[shown]
    shares = quotient(counts, support[:, None], 0.0)
    rows = [
        [(f"{count:,.6g}" if matrix.weighted else f"{count:,}", share) for count, share in zip(*row, strict=True)]
        for row in zip(counts.tolist(), shares.tolist(), strict=True)
    ]
    names = label(matrix.names[shown].extend_constant(None, counts.shape[1] - len(shown)))
    return Section("heat", "Confusion matrix", Heat(names.to_list(), rows), note)
