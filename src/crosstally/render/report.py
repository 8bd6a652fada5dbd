"""The classification report as text, in scikit-learn's layout."""

from __future__ import annotations

import itertools
from dataclasses import dataclass, replace

import polars as pl

from crosstally.model.options import Layout
from crosstally.render import text
from crosstally.render.document import Document
from crosstally.render.grid import Grid, group_titles, number


@dataclass(frozen=True)
class Report(Document):
    layout: Layout
    totals: pl.Series  # each group's rows, or their weight

    def grid(self, digits: int) -> Grid:
        """A whole-matrix score is no class's, so it stands beside the averages alone."""
        grid = super().grid(digits)
        if not self.scoped:
            return grid
        whole, of_class = [m.name for m in self.layout.metrics if m.kind == "matrix"], self.table["scope"] == "class"
        figures = zip(grid.header[grid.names :], grid.columns[grid.names :], strict=True)
        shown = [column.set(of_class, "") if name in whole else column for name, column in figures]
        return replace(grid, columns=[*grid.columns[: grid.names], *shown])

    def of_classes(self) -> Report:
        """Without the whole-matrix scores."""
        layout = replace(self.layout, metrics=tuple(m for m in self.layout.metrics if m.kind == "class"))
        kept = [*self.table.columns[: self.names], *layout.columns(bounds=True, deltas=True)]
        return replace(self, table=pl.DataFrame([c for c in self.table if c.name in kept]), layout=layout)

    def body(self, digits: int) -> str:
        """A block for each group: classes, whole-matrix scores, then averages."""
        if self.table.is_empty():
            return "No rows.\n"
        keys = self.table.get_columns()[: self.names - len(self.layout.leading_columns)]
        names, *columns = (column.to_list() for column in self.grid(digits).columns[len(keys) :])
        figures = dict(zip((metric.name for metric in self.layout.metrics), columns, strict=True))
        whole = {metric.name: figures.pop(metric.name) for metric in self.layout.metrics if metric.kind == "matrix"}
        figures = figures if len(figures) > 1 else {"": [""] * len(names), **figures}
        header = ("", *("f1-score" if name == "f1" else name for name in figures))
        cells, blank = list(zip(names, *figures.values(), strict=True)), ("",) * len(header)
        starts = pl.DataFrame(keys).to_struct().is_first_distinct().arg_true().to_list() if keys else [0]
        rows: list[tuple[str, ...]] = []
        headings = []
        for (start, end), total in zip(
            itertools.pairwise([*starts, len(cells)]), number(self.totals, digits), strict=True
        ):
            averages = end - len(self.layout.averages)
            scores = [(name, *blank[3:], values[end - 1], total) for name, values in whole.items()]
            headings.append(len(rows))
            rows += [header, blank, *cells[start:averages], blank, *scores, *cells[averages:end], blank]
        first, *others = zip(*rows, strict=True)
        gap = " " if self.table.width == self.names + len(columns) else "  "  # wider beside intervals and changes
        aligned = zip(text.padded(first, least=12), *(text.padded(column, least=9) for column in others), strict=True)
        lines = [f"{name} {gap}{gap.join(row)}".rstrip() for name, *row in aligned]
        titles = group_titles([key[starts] for key in keys]).to_list() if keys else []
        for heading, title in zip(headings, titles, strict=False):
            lines[heading] = f"{title}\n{lines[heading]}"
        return "\n".join(lines).rstrip() + "\n"
