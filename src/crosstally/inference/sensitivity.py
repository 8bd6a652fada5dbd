"""How much a score moves when rows are taken from a cell or added to one.

A cell holds many identical rows, so the jackknife needs one evaluation for each cell, not for each row. And
a row touches the formulas only through a few of each class's counts, so one evaluation for each count will
do. All of them happen at once, in arrays with a row for each change and a column for each slot.
"""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import numpy as np

from crosstally.derive.arrays import ArrayAlgebra
from crosstally.derive.classes import Slots
from crosstally.formulas.counts import ORDINAL_TERMS, OUTCOMES, Counts, Metric
from crosstally.util.codes import Array, quotient, running_sums


@dataclass(frozen=True)
class _OneSlotChanged(ArrayAlgebra):
    """Row 0 is the data as it is. Elsewhere, a total sees the change in its own column's slot and no other."""

    slots: Slots
    included: Array | bool

    def total(self, term: Array) -> Array:
        term = np.where(self.included, term, 0.0)
        return np.asarray(self.slots.totals(term[0]) + (term - term[0]))


@dataclass(frozen=True)
class Effects:
    """For each count and slot, how the score changes for each unit of weight."""

    slots: Slots
    of: Mapping[str, Array]

    def on_group(self, actual: Array, predicted: Array) -> Array:
        """The change in a group's score from a row in each of these cells."""
        of, slots = self.of, self.slots
        # A row is a true negative of every class but its own two.
        others = slots.totals(of["tn"]) - of["tn"]
        hit, miss, stray = of["tp"] + others, of["fn"] + others, of["fp"] - of["tn"]
        effect: Array = np.where(actual == predicted, hit[actual], miss[actual] + stray[predicted])
        if "distance" in of:
            apart = np.abs(actual - predicted)
            effect += of["distance"][actual] * apart + of["distance_sq"][actual] * apart**2
            for name, side in (("support_upto", actual), ("predicted_upto", predicted)):
                effect += (slots.totals(of[name]) - running_sums(of[name], slots.group) + of[name])[side]
        return effect

    def on_class(self, slot: Array, actual: Array, predicted: Array) -> Array:
        """The change in the score of each class `slot` from a row in the matching cell."""
        table = np.stack([self.of[name] for name in ("tn", "fp", "fn", "tp")])
        return np.asarray(table[2 * (actual == slot) + (predicted == slot), slot])


class Sensitivity:
    """One model's counts, ready to be changed."""

    def __init__(self, slots: Slots, terms: Mapping[str, Array]) -> None:
        self.slots, self.terms = slots, terms
        self.squares = slots.outcomes(squares=True) if slots.matrix.weighted else terms
        self._size, squares = (np.sum([counts[name] for name in OUTCOMES], axis=0) for counts in (terms, self.squares))
        # What one row weighs, in the sense of Kish's effective sample size.
        self.row_weight = quotient(squares, self._size, 1.0)

    def of_removing(self, metric: Metric, scope: str) -> Effects:
        rows = {name: quotient(self.squares[name], self.terms[name], 0.0) for name in OUTCOMES}
        steps = {name: -np.minimum(self._visible(row), self.terms[name]) for name, row in rows.items()}
        return self._effects(metric, scope, steps, -1)

    def of_adding(self, metric: Metric, scope: str, rows: Array) -> Effects:
        return self._effects(metric, scope, dict.fromkeys(OUTCOMES, self._visible(rows * self.row_weight)), 1)

    def bias_of_draws(self, bias: Array, inflation: Array) -> Array:
        """For each group: the jackknife's bias grows with the rows that are removed at once. Rounding must not."""
        removed = (self._visible(self.row_weight) / self.row_weight)[self.slots.starts]
        return np.where(np.abs(bias) > 1e-6, bias * np.maximum(inflation / removed, 1), bias)

    def _visible(self, step: Array) -> Array:
        """Among billions of rows, the effect of one is lost in rounding."""
        return np.asarray(np.maximum(step, self._size * 1e-8))

    def _effects(self, metric: Metric, scope: str, steps: dict[str, Array], sign: int) -> Effects:
        if metric.ordinal:
            # These terms make sense only together, so each is differentiated, not moved by a whole row.
            steps = {name: sign * self._size * 1e-7 for name in (*OUTCOMES, *ORDINAL_TERMS) if name != "rank"}
        arrays = {name: np.tile(term, (len(steps) + 1, 1)) for name, term in self.terms.items()}
        for row, (name, change) in enumerate(steps.items(), 1):
            moved = arrays[name][row] + change
            arrays[name][row] = moved if metric.ordinal else moved * (moved > 1e-9 * np.abs(change))
        whole = metric.kind == "matrix"
        counts = Counts(_OneSlotChanged(self.slots, whole or self.slots.reported), **arrays)
        with np.errstate(all="ignore"):
            values = metric.at(scope, counts, self.slots.matrix.options.zero_division)
        changes = np.nan_to_num(values[1:] - values[0], posinf=0.0, neginf=0.0)
        sizes = np.abs(np.stack(list(steps.values())))
        return Effects(self.slots, dict(zip(steps, quotient(changes, sizes, 0.0), strict=True)))


def group_effects(models: Sequence[Sensitivity], metric: Metric, scope: str) -> Array:
    """For each cell, how removing a unit of its weight moves its group's score."""
    return difference([m.of_removing(metric, scope).on_group(m.slots.actual, m.slots.predicted) for m in models])


def difference(values: Sequence[Array]) -> Array:
    """One model's values, or the second's minus the first's."""
    return values[0] if len(values) == 1 else values[1] - values[0]


def plain_counts(slots: Slots, terms: Mapping[str, Array]) -> Counts:
    """The counts with nothing changed, so each array has one row."""
    return Counts(_OneSlotChanged(slots, True), **{name: term[None] for name, term in terms.items()})
