"""Sets of labels as a matrix. Each label's hits and misses are its cells, and the rows are counted beside them."""

from __future__ import annotations

from dataclasses import dataclass, replace

import numpy as np
import polars as pl

from crosstally.derive.matrix import Matrix
from crosstally.errors import CrosstallyError
from crosstally.formulas.counts import OUTCOMES, Metric
from crosstally.model.cells import MULTILABEL, PRESENT, ROW_OUTCOMES, Cells
from crosstally.model.options import Options
from crosstally.util.codes import Array, factorize, sums


@dataclass(frozen=True)
class RowCells:
    """Rows by how many of their labels were found, added and missed."""

    group: Array
    count: Array
    count_sq: Array
    tp: Array
    fp: Array
    fn: Array
    answered: Array
    cluster: Array | None


@dataclass(frozen=True)
class LabelSets(Matrix):
    """A label that was only predicted has the code of no prediction as its actual class."""

    row_cells: RowCells
    declared: bool  # the classes are a matrix's columns, which every group has

    @property
    def groups(self) -> int:
        return len(self.keys[0]) if self.keys else min(1, len(self.row_cells.count))

    def totals(self, *, squares: bool = False) -> Array:
        return self._of_rows(np.ones(len(self.row_cells.count), np.bool_)).totals(squares=squares)

    def require_rows(self) -> None:
        self._of_rows(self.row_cells.answered).require_rows()

    def pooled(self) -> Matrix:
        rows = replace(self.row_cells, group=np.zeros_like(self.row_cells.group))
        return Matrix.pooled(replace(self, row_cells=rows))

    def row_terms(self) -> dict[str, Array]:
        """Each cell of rows as if it were a class: its outcomes over all the labels, and its `rows`."""
        cells, radix = self.row_cells, len(self.classes) + 1
        sides = np.concatenate([self.group * radix + side for side in (self.actual, self.predicted)])
        occurring, _ = factorize(sides, self.groups * radix)
        labels = np.bincount(occurring[occurring % radix < radix - 1] // radix, minlength=self.groups)
        tp, fp, fn = (values.astype(np.float64) for values in (cells.tp, cells.fp, cells.fn))
        fn = np.maximum(fn, ~cells.answered)  # a row with no prediction is never right
        tn = (len(self.classes) if self.declared else labels[cells.group]) - tp - fp - fn
        return dict(zip(OUTCOMES, (tp, fp, fn, tn), strict=True)) | {"rows": cells.count.astype(np.float64)}

    def judged_whole(self, metric: Metric) -> Matrix:
        """A matrix of one class, whose predictions are the rows' whole sets, or else their single labels."""
        cells = self.row_cells
        if metric.on_sets is None:
            raise CrosstallyError(f"{metric.name}: {MULTILABEL.refusal}")
        if metric.on_sets == "rows":
            return self._of_rows(cells.answered & (cells.fp + cells.fn == 0))
        terms = self.row_terms()
        amounts = [cells.count * (terms[a] + terms[b]) for a, b in (("tp", "tn"), ("fp", "fn"))]
        count = np.concatenate([sums(cells.group, amount, self.groups) for amount in amounts])
        group, predicted = np.tile(np.arange(self.groups), 2), np.arange(2).repeat(self.groups)
        return self._single(group, count, count, predicted)

    def _of_rows(self, is_right: Array) -> Matrix:
        cells = self.row_cells
        single = self._single(cells.group, cells.count, cells.count_sq, np.where(cells.answered, ~is_right, 2))
        return replace(single, cluster=cells.cluster)

    def _single(self, group: Array, count: Array, count_sq: Array, predicted: Array) -> Matrix:
        """Every truth is class 0. A prediction is 0 if right, 1 if wrong and 2 if there is none."""
        options = replace(self.options, labels=None, target_names=None)
        grouped = options, self.by, self.keys, self.omitted, self.notes, group, count
        return Matrix(*grouped, pl.Series([0, 1]), 0, np.zeros_like(group), [predicted], count_sq)


def matrix_of(cells: Cells, options: Options, *, binary: bool = False) -> Matrix:
    """`Matrix.of`, for the results that sets of labels have too."""
    if cells.kind != MULTILABEL:
        return Matrix.of(cells, options, binary=binary)
    if binary or options.pos_label not in (None, 1):
        raise CrosstallyError("Sets of labels have no one positive class. Use labels=[...] and another average.")
    matrix, frame = Matrix.with_cells(cells, options, binary=False, always=cells.order)
    is_rows, none = frame[ROW_OUTCOMES[0]].is_not_null().to_numpy(), len(matrix.classes)
    if ((matrix.actual == none) & (matrix.predicted == none) & ~is_rows).any():
        raise CrosstallyError("A list of labels has a word for a missing value. If it is a class, name it in labels.")
    tp, fp, fn = (frame[name].drop_nulls().to_numpy() for name in ROW_OUTCOMES)
    answered = frame[PRESENT[1]].is_not_null().to_numpy()[is_rows]
    of_rows, of_labels = (None if matrix.cluster is None else matrix.cluster[own] for own in (is_rows, ~is_rows))
    rows = RowCells(
        matrix.group[is_rows], matrix.count[is_rows], matrix.count_sq[is_rows], tp, fp, fn, answered, of_rows
    )
    labels = {name: getattr(matrix, name)[~is_rows] for name in ("group", "count", "count_sq", "actual")}
    fields = {name: getattr(matrix, name) for name in Matrix.__dataclass_fields__}
    return LabelSets(
        **fields | labels | {"predictions": [matrix.predicted[~is_rows]], "cluster": of_labels},
        row_cells=rows,
        declared=cells.order is not None,
    )


def as_label_sets(matrix: Matrix, *, every_label: bool = True) -> LabelSets:
    """For what is taken row by row."""
    if not isinstance(matrix, LabelSets):
        raise CrosstallyError(
            "Only sets of labels are scored sample by sample. With one label a row, use the accuracy."
        )
    if every_label and not matrix.reported[:-1].all():
        raise CrosstallyError(
            "The average 'samples' scores each row on all its labels, so labels cannot leave one out. Take the others "
            "out of both columns first."
        )
    return matrix
