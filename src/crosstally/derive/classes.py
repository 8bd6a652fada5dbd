"""Each class against the rest: tp, fp, fn and tn, summed from the cells by direct address."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from crosstally.derive.matrix import Matrix
from crosstally.derive.sets import LabelSets
from crosstally.errors import CrosstallyError, listing
from crosstally.formulas.counts import COMPLETENESS_TERMS, ROUNDING, Metric
from crosstally.util import dtypes, limits
from crosstally.util.codes import Array, factorize, running_sums, sums

UNORDERED_MESSAGE = (
    "A weighted kappa measures how far apart two classes are, so every row needs a prediction and labels, "
    "if given, must list every class. List all classes in order, and use missing='drop' for absent predictions."
)


@dataclass(frozen=True)
class Slots:
    """A slot for each class that occurs in a group or is listed, sorted by group and class.

    "No prediction" has a slot too. Whole-matrix metrics need it, and it is never reported.
    """

    matrix: Matrix
    group: Array
    code: Array
    # The slots that each cell falls in:
    actual: Array
    predictions: list[Array]

    @classmethod
    def of(cls, matrix: Matrix) -> Slots:
        radix, groups = len(matrix.classes) + 1, matrix.groups
        if groups == 1:
            return cls(matrix, np.zeros(radix, np.intp), np.arange(radix), matrix.actual, matrix.predictions)
        limits.check_cells(groups * matrix.listed)
        always = (np.arange(groups)[:, None] * radix + np.append(np.arange(matrix.listed), radix - 1)).ravel()
        base = matrix.group * radix
        sides = [matrix.actual, *matrix.predictions]
        keys, places = factorize(np.concatenate([*(base + side for side in sides), always]), groups * radix)
        actual, *predictions = places[: len(sides) * len(base)].reshape(len(sides), len(base))
        group = keys // radix
        return cls(matrix, group, keys - group * radix, actual, predictions)

    @property
    def predicted(self) -> Array:
        return self.predictions[0]

    def model(self, position: int) -> Slots:
        return replace(self, predictions=[self.predictions[position]])

    @cached_property
    def starts(self) -> Array:
        """The first slot of each group."""
        # Each group ends with its slot for no prediction.
        return np.concatenate([[0], (self.code == len(self.matrix.classes)).nonzero()[0] + 1])[:-1]

    @cached_property
    def reported(self) -> Array:
        """For each slot, whether `labels` selects it."""
        if self.matrix.options.labels == "actual" and not self.matrix.listed:
            return (np.bincount(self.actual, minlength=len(self.code)) > 0) & (self.code < len(self.matrix.classes))
        return np.asarray(self.matrix.reported[self.code])

    @cached_property
    def shown(self) -> Array:
        """The reported slots."""
        return self.reported.nonzero()[0]

    def totals(self, values: Array) -> Array:
        """For each slot, the sum of `values` over its group."""
        return np.add.reduceat(values, self.starts, axis=-1).take(self.group, axis=-1)

    def outcomes(self, *, squares: bool = False) -> dict[str, Array]:
        """The sums of the counts or of their squares, as floats, in which products of counts cannot overflow."""
        matrix = self.matrix
        size, misses = len(self.code), (matrix.count_sq if squares else matrix.count).astype(np.float64)
        hits = (self.actual == self.predicted).nonzero()[0]
        tp = sums(self.actual[hits], misses[hits], size)
        misses[hits] = 0
        fn, fp = sums(self.actual, misses, size), sums(self.predicted, misses, size)
        n = matrix.totals(squares=squares)[self.group] if isinstance(matrix, LabelSets) else self.totals(tp + fn)
        tn = n - (tp + fn) - fp
        return {"tp": tp, "fp": fp, "fn": fn, "tn": tn * (tn > n * ROUNDING) if self.matrix.weighted else tn}

    def terms(self, metrics: Sequence[Metric]) -> dict[str, Array]:
        """What the formulas read: see `Counts`."""
        terms = self.outcomes()
        if any(metric.ordinal for metric in metrics):
            terms |= self._ordinal_terms(terms)
        return terms | self._completeness_terms() if any(metric.completeness for metric in metrics) else terms

    def _completeness_terms(self) -> dict[str, Array]:
        matrix = self.matrix
        answered = sums(matrix.group, matrix.count * (matrix.predicted < len(matrix.classes)), matrix.groups)
        labelled = matrix.totals() + matrix.left_out(with_truth=True)
        of_group = (matrix.left_out(with_truth=False), labelled, answered)
        return {name: values[self.group] for name, values in zip(COMPLETENESS_TERMS, of_group, strict=True)}

    def _ordinal_terms(self, terms: Mapping[str, Array]) -> dict[str, Array]:
        known = self.matrix.listed or len(self.matrix.classes)
        if (self.matrix.actual >= known).any() or (self.code[self.predicted] >= known).any():
            raise CrosstallyError(UNORDERED_MESSAGE)
        classes = self.matrix.classes
        if self.matrix.from_file and not self.matrix.options.listed and known > 2 and dtypes.is_text(classes.dtype):
            raise CrosstallyError(
                f"A weighted kappa needs the classes' order, and a file gives none for {listing(classes)}. "
                "List them in labels (--labels), from lowest to highest."
            )
        apart = np.abs(self.actual - self.predicted).astype(np.float64)
        return {
            "rank": (np.arange(len(self.code)) - self.starts[self.group]).astype(np.float64),
            "distance": sums(self.actual, self.matrix.count * apart, len(self.code)),
            "distance_sq": sums(self.actual, self.matrix.count * apart**2, len(self.code)),
            "support_upto": running_sums(terms["tp"] + terms["fn"], self.group),
            "predicted_upto": running_sums(terms["tp"] + terms["fp"], self.group),
        }
