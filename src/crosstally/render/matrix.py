"""The confusion matrix, as people read it."""

from __future__ import annotations

from dataclasses import dataclass, replace

import numpy as np
import polars as pl

from crosstally.render.document import Document
from crosstally.render.grid import Grid, label
from crosstally.util.codes import Array, encode_rows

# Past this many classes a square no longer fits a screen.
SQUARE_CLASSES = 30


@dataclass(frozen=True)
class MatrixDocument(Document):
    """The table is the long form. People get a square, if it fits."""

    classes: pl.Series

    def grid(self, digits: int) -> Grid:
        table, classes, by = self.table, self.classes, self.table.columns[: self.names - 2]
        if len(classes) > SQUARE_CLASSES or table.is_empty():
            return super().grid(digits)
        across = classes.extend_constant(None, int(table["predicted"].has_nulls()))
        places = {side: table[side].replace_strict(across, range(len(across))) for side in ("actual", "predicted")}
        keys, group = encode_rows(table.get_columns()[: len(by)], table.height)
        values = table.to_series(-1).to_numpy()
        square = np.zeros((group.max() + 1, len(classes), len(across)), values.dtype)
        square[group, places["actual"], places["predicted"]] = values
        groups, actual = np.divmod(np.arange(square.size // len(across)), len(classes))
        columns = [*(key[groups] for key in keys), classes[actual], *map(pl.Series, square.reshape(-1, len(across)).T)]
        numbered = pl.DataFrame({str(place): column for place, column in enumerate(columns)})
        header = [*label(pl.Series(by, dtype=pl.String)), "actual \\ predicted", *label(across)]
        return replace(Grid.of(numbered, len(keys) + 1, digits), header=header)


@dataclass(frozen=True)
class Heat:
    labels: list[str]  # of the columns. The last may be that of the rows with no prediction
    # For each actual class and each predicted one: the count, its share of the row, and that of the largest mistake.
    rows: list[list[tuple[str, float, float]]]

    @classmethod
    def of(cls, classes: pl.Series, counts: Array, shares: Array) -> Heat:
        mistakes = counts * (1 - np.eye(*counts.shape))
        cells = zip(counts.tolist(), shares.tolist(), (mistakes / (mistakes.max(initial=0) or 1)).tolist(), strict=True)
        rows = [list(zip(map(_amount, count), share, heat, strict=True)) for count, share, heat in cells]
        return cls(label(classes.extend_constant(None, counts.shape[1] - len(classes))).to_list(), rows)


def _amount(value: float) -> str:
    return f"{round(value):,}" if value >= 1e5 else f"{value:,.6g}"
