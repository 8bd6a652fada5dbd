"""What the rows with the highest scores hold."""

from __future__ import annotations

from collections.abc import Sequence
from numbers import Integral

import numpy as np
import polars as pl

from crosstally.derive.scores.backend import Backend
from crosstally.labels.scores import ScoreTask
from crosstally.util.codes import quotient, running_sums, sums

COLUMNS = ("top", "rows", "threshold", "precision", "recall", "lift")


def gains(backend: Backend, task: ScoreTask, tops: Sequence[float]) -> pl.DataFrame:
    """`*by, *COLUMNS`. The cut is by rows, and the figures are by weight."""
    cells, steps = backend.steps(task)
    group, top = np.arange(cells.groups).repeat(len(tops)), np.tile(np.asarray(tops, np.float64), cells.groups)
    is_share = np.tile([not isinstance(each, Integral) and each <= 1 for each in tops], cells.groups)
    sizes = sums(steps.group, steps.rows, cells.groups)
    # 0.07 * 100 is a little over 7.
    rows = np.minimum(np.ceil(np.where(is_share, top * sizes[group] * (1 - 1e-15), top)), sizes[group])
    passed, last_row = steps.rows.cumsum(), (sizes.cumsum() - sizes)[group] + rows
    cut = passed.searchsorted(last_row)
    left_out = (passed[cut] - last_row) / steps.rows[cut]
    tp, fp = (
        running_sums(side, steps.group)[cut] - left_out * side[cut] for side in (steps.positives, steps.negatives)
    )
    positives, everything = cells.support[group, 0], cells.support.sum(1)[group]
    precision = quotient(tp, tp + fp, np.nan)
    figures = (precision, quotient(tp, positives, np.nan), quotient(precision * everything, positives, np.nan))
    return cells.keyed(group, dict(zip(COLUMNS, (top, rows.astype(np.int64), steps.score[cut], *figures), strict=True)))
