"""Whether scores can be read as probabilities."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np
import polars as pl

from crosstally.derive.scores.backend import Backend
from crosstally.derive.scores.summaries import Figures
from crosstally.formulas import terms
from crosstally.labels.scores import Bins, ScoreCells, ScoreTask
from crosstally.util.codes import Array, factorize, quotient, running_sums, sums

COLUMNS = ("bin", "low", "high", "rows", "mean_score", "observed_rate")


@dataclass(frozen=True)
class _Binned:
    """Parts of bins, with an entry for each in every array."""

    group: Array
    bin: Array
    low: Array
    high: Array
    rows: Array
    amount: Array
    positives: Array
    total: Array  # of the scores, by weight


def calibration(backend: Backend, task: ScoreTask, bins: int, *, quantile: bool) -> pl.DataFrame:
    """`*by, *COLUMNS` for the bins that hold rows."""
    cells, parts = (_by_quantile if quantile else _by_width)(backend, task, bins)
    cells.require_probabilities()
    keys, place = factorize(parts.group * bins + parts.bin, cells.groups * bins)
    low, high = np.full(len(keys), np.inf), np.full(len(keys), -np.inf)
    np.minimum.at(low, place, parts.low)
    np.maximum.at(high, place, parts.high)
    rows, amount, *summed = (
        sums(place, a, len(keys)) for a in (parts.rows, parts.amount, parts.total, parts.positives)
    )
    columns = (keys % bins, low, high, rows.astype(np.int64), *(quotient(total, amount, np.nan) for total in summed))
    return cells.keyed(keys // bins, dict(zip(COLUMNS, columns, strict=True)))


def error(backend: Backend, task: ScoreTask, bins: int, *, quantile: bool) -> Figures:
    cells, parts = (_by_quantile if quantile else _by_width)(backend, task, bins)
    cells.require_probabilities()
    keys, place = factorize(parts.group * bins + parts.bin, cells.groups * bins)
    gaps = abs(sums(place, parts.positives - parts.total, len(keys)))
    return Figures(cells, quotient(sums(keys // bins, gaps, cells.groups), cells.support.sum(1), np.nan))


def _by_quantile(backend: Backend, task: ScoreTask, bins: int) -> tuple[ScoreCells, _Binned]:
    cells, steps = backend.steps(task)
    amount = steps.positives + steps.negatives
    # A score is past a quantile exactly when more rows lie below it than the quantile's place.
    size = sums(steps.group, steps.rows, cells.groups).astype(np.int64)[steps.group]
    below = size - running_sums(steps.rows, steps.group)
    place = ((below * bins - 1) // np.maximum(size - 1, 1)).clip(0, bins - 1)
    score = steps.score
    return cells, _Binned(steps.group, place, score, score, steps.rows, amount, steps.positives, score * amount)


def _by_width(backend: Backend, task: ScoreTask, bins: int) -> tuple[ScoreCells, _Binned]:
    # As in scikit-learn, a bin holds its upper edge.
    edges = np.linspace(0, 1, bins + 1)
    inner = Bins(np.nextafter(edges[1:-1], 2).tolist(), in_own_precision=False)
    cells = backend.sums(task, {"total": terms.score}, inner)
    place, rows, amount = cells.frame["bin"].to_numpy(), cells.frame["rows"].to_numpy(), cells.count
    positives, total = amount * (cells.code == 0), cells.values("total")
    return cells, _Binned(cells.group, place, edges[place], edges[place + 1], rows, amount, positives, total)
