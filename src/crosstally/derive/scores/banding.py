"""How far a figure from a score tally can be from that of its rows."""

from __future__ import annotations

import numpy as np

from crosstally.derive.scores.backend import Draws
from crosstally.derive.scores.report import Scored
from crosstally.formulas.scores import CALIBRATION_BINS, ROC_AUC_BOUND
from crosstally.labels.scores import ScoreCells
from crosstally.util.codes import Array, quotient, sums

BOUNDED = ("roc_auc", "average_precision", "calibration_error")


def bound(scored: Scored, metric: str) -> Array:
    """By group and score column. `scored` has its draws."""
    if metric == "roc_auc":
        return scored.values(ROC_AUC_BOUND)
    cells, of_column = scored.cells, _precision if metric == "average_precision" else _calibration
    sides = cells.frame["side"].to_numpy()
    return np.column_stack([of_column(cells, (sides == n) & cells.scored, d) for n, d in enumerate(scored.draws)])


def _precision(cells: ScoreCells, own: Array, draws: Draws) -> Array:
    """At best a band's positives tie above its negatives. At worst they follow them, one by one."""
    steps = draws.steps
    is_open = sums(draws.step, cells.values("high")[own] > steps.score[draws.step], len(steps.score)) > 0
    first = steps.group.searchsorted(steps.group)
    hits, misses = (np.cumsum(side) - (np.cumsum(side) - side)[first] for side in (steps.positives, steps.negatives))
    tied, best = (steps.positives * quotient(hits, hits + n, 0.0) for n in (misses, misses - steps.negatives))
    worst = steps.positives - misses * np.log1p(quotient(steps.positives, hits - steps.positives + misses, 0.0))
    reach = sums(steps.group, np.maximum(best - tied, tied - worst) * is_open, cells.groups)
    return quotient(reach, sums(steps.group, steps.positives, cells.groups), 0.0)


def _calibration(cells: ScoreCells, own: Array, draws: Draws) -> Array:
    """A row of a band that an edge cuts may take its gap out of one bin, and into the next."""
    low, high, amount = (cells.values(name)[own] for name in ("low", "high", "amount"))
    edges = np.arange(1, CALIBRATION_BINS) / CALIBRATION_BINS
    is_cut = (low < high) & (edges.searchsorted(low) < edges.searchsorted(high, "right"))
    gap = np.where(draws.positive, 1 - low, high)
    moved, whole = (sums(cells.group[own], part, cells.groups) for part in (np.where(is_cut, gap, 0) * amount, amount))
    return quotient(2 * moved, whole, 0.0)
