"""Tables with a row for each threshold: the curves, threshold tables, and the best row of one."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np
import polars as pl

from crosstally.derive.arrays import ArrayAlgebra
from crosstally.derive.classes import UNORDERED_MESSAGE
from crosstally.derive.scores.backend import Backend, Steps
from crosstally.errors import CrosstallyError
from crosstally.formulas.counts import OUTCOMES, ROUNDING, Counts, Metric
from crosstally.labels.scores import Bins, ScoreCells, ScoreTask
from crosstally.model.figures import Gate
from crosstally.util.codes import Array, quotient, running_sums, take
from crosstally.util.parallel import for_each

_CHUNK = 1 << 16


@dataclass(frozen=True)
class Sweep:
    """What reaches each threshold, in each group from the highest threshold down."""

    cells: ScoreCells
    group: Array
    threshold: Array
    tp: Array
    fp: Array

    @classmethod
    def of(cls, backend: Backend, task: ScoreTask, thresholds: Sequence[float] | None = None) -> Sweep:
        if thresholds is not None:
            return cls._at(backend, task, np.unique(np.asarray(thresholds, np.float64)))
        return cls.of_steps(*backend.steps(task))

    @classmethod
    def of_steps(cls, cells: ScoreCells, steps: Steps) -> Sweep:
        tp, fp = (running_sums(side, steps.group) for side in (steps.positives, steps.negatives))
        sweep = cls(cells, steps.group, steps.score, tp, fp)
        return sweep._only(steps.positives + steps.negatives > 0) if tp.dtype.kind == "f" else sweep

    @classmethod
    def _at(cls, backend: Backend, task: ScoreTask, edges: Array) -> Sweep:
        cells = backend.sums(task, {}, Bins(edges.tolist(), in_own_precision=True))
        # The first bin is under every threshold, and a missing score reaches none either.
        places = cells.frame["bin"].to_numpy() * cells.scored
        sums = cells.sums(cells.count, (cells.code, 2), (places, len(edges) + 1)).astype(cells.count.dtype)
        tp, fp = (sums[:, side, :0:-1].cumsum(1).ravel() for side in (0, 1))
        cuts = np.tile(edges, (cells.groups, 1))
        if "reached" in cells.frame.columns:  # a tally cannot cut through a band, so it cuts just under it
            lowest = np.full((cells.groups, len(edges) + 1), np.inf)
            np.minimum.at(lowest, (cells.group, places), cells.values("reached"))
            cuts = np.minimum(cuts, np.minimum.accumulate(lowest[:, :0:-1], axis=1)[:, ::-1])
        return cls(cells, np.arange(cells.groups).repeat(len(edges)), cuts[:, ::-1].ravel(), tp, fp)

    def roc(self, drop_intermediate: bool) -> pl.DataFrame:
        """`*by, threshold, fpr, tpr`, from the origin."""
        sweep = self
        if drop_intermediate:
            sweep = self._thinned((np.diff(self.fp, 2) != 0) | (np.diff(self.tp, 2) != 0))
        sweep = sweep._from_nothing()
        tp, fp, fn, tn = sweep._outcomes.values()
        rates = {"fpr": quotient(fp, fp + tn, np.nan), "tpr": quotient(tp, tp + fn, np.nan)}
        return sweep._frame(rates, slice(None))

    def precision_recall(self, drop_intermediate: bool) -> pl.DataFrame:
        """`*by, threshold, precision, recall`, from the lowest threshold up to the point (1, 0)."""
        sweep = (self._thinned(self.tp[2:] != self.tp[:-2]) if drop_intermediate else self)._from_nothing()
        tp, fp, fn, _ = sweep._outcomes.values()
        recall = quotient(tp, tp + fn, 1.0)
        recall[sweep._bounds[:-1]] = 0
        return sweep._frame({"precision": quotient(tp, tp + fp, 1.0), "recall": recall}, sweep._upwards())

    def table(self, metrics: Sequence[Metric]) -> pl.DataFrame:
        """`*by, threshold, tp, fp, fn, tn, *metrics`, from the lowest threshold up."""
        return self._frame(self._scored(metrics), self._upwards())

    def best(
        self, metric: Metric, gates: Sequence[Gate], shown: Sequence[Metric], costs: Mapping[str, float]
    ) -> pl.DataFrame:
        """Each group's best row, the highest threshold among equals. All null where none meets the gates."""
        sweep = self._from_nothing() if costs else self  # passing nothing can be the cheapest of all
        columns = {"threshold": sweep.threshold} | sweep._scored(shown)
        if costs:
            columns["cost"] = np.sum([columns[name] * float(cost) for name, cost in costs.items()], axis=0)
        goal = -columns["cost"] if costs else columns[metric.name] * (1.0 if metric.higher_is_better else -1.0)
        for gate in gates:
            goal[~gate.holds(pl.Series(columns[gate.target.metric])).to_numpy()] = np.nan
        groups, bounds = np.arange(self.cells.groups), sweep._bounds
        top, filled = np.full(len(groups), np.nan), bounds[1:] > bounds[:-1]
        top[filled] = np.fmax.reduceat(goal, bounds[:-1][filled])
        winners = (goal == sweep._of_group(top)).nonzero()[0]
        found = ~np.isnan(top)
        rows = winners[sweep.group[winners].searchsorted(groups[found])]
        places = np.where(found, found.cumsum() - 1, len(rows))
        chosen = [take(pl.Series(name, values[rows]), places) for name, values in columns.items()]
        return pl.DataFrame([*self.cells.key_columns(groups), *chosen])

    @cached_property
    def _bounds(self) -> Array:
        """The first row of each group, and then the number of rows."""
        return self.group.searchsorted(np.arange(self.cells.groups + 1))

    @cached_property
    def _outcomes(self) -> dict[str, Array]:
        support = self.cells.support.astype(self.tp.dtype)
        fn, tn = self._of_group(support[:, 0]) - self.tp, self._of_group(support[:, 1]) - self.fp
        if support.dtype.kind == "f":
            noise = self._of_group(support.sum(1) * ROUNDING)
            fn, tn = (np.where(left > noise, left, 0.0) for left in (fn, tn))
        return dict(zip(OUTCOMES, (self.tp, self.fp, fn, tn), strict=True))

    def _scored(self, metrics: Sequence[Metric]) -> dict[str, Array]:
        """Per-class metrics are the positive class's. The others see the negative class and missing scores too."""
        cells, outcomes = self.cells, self._outcomes
        unscored = cells.sums(cells.count * ~cells.scored, (cells.code, 2))
        if unscored.any() and any(metric.ordinal for metric in metrics):
            raise CrosstallyError(UNORDERED_MESSAGE)
        values = {metric.name: np.empty(len(self.group)) for metric in metrics}
        is_whole = any(metric.kind == "matrix" for metric in metrics)

        def score(start: int) -> None:
            rows = slice(start, start + _CHUNK)
            positive = Counts(ArrayAlgebra(), *(count[None, rows].astype(np.float64) for count in outcomes.values()))
            matrix = _whole_matrix(positive, *unscored[self.group[rows]].T) if is_whole else positive
            for metric in metrics:
                counts = matrix if metric.kind == "matrix" else positive
                values[metric.name][rows] = metric.value(counts, cells.task.request.options.zero_division)[0]

        for_each(score, range(0, len(self.group), _CHUNK))
        return outcomes | values

    def _of_group(self, values: Array) -> Array:
        return values if len(values) == 1 else values[self.group]

    def _only(self, kept: Array) -> Sweep:
        rows = kept.nonzero()[0]
        return Sweep(self.cells, *(values.take(rows) for values in (self.group, self.threshold, self.tp, self.fp)))

    def _thinned(self, matters: Array) -> Sweep:
        """Each group's two ends, and the rows that matter. `matters` leaves out the very first and last."""
        kept = np.ones(len(self.group), np.bool_)
        kept[1:-1] = matters | (self.group[2:] != self.group[:-2])
        return self._only(kept)

    def _from_nothing(self) -> Sweep:
        """With a first row in each group for a threshold that no score reaches."""
        groups = np.arange(self.cells.groups)
        firsts = map(np.asarray, (groups, [np.inf], [0], [0]))
        pairs = zip((self.group, self.threshold, self.tp, self.fp), firsts, strict=True)
        if len(groups) == 1:
            return Sweep(self.cells, *(np.concatenate([first, values]) for values, first in pairs))
        return Sweep(self.cells, *(np.insert(values, self._bounds[:-1], first) for values, first in pairs))

    def _upwards(self) -> Array | slice:
        """The order that turns each group's rows around."""
        if self.cells.groups == 1:
            return slice(None, None, -1)
        return self._of_group(self._bounds[:-1] + self._bounds[1:] - 1) - np.arange(len(self.group))

    def _frame(self, columns: Mapping[str, Array], order: Array | slice) -> pl.DataFrame:
        columns = {"threshold": self.threshold, **columns}
        return self.cells.keyed(self.group, {name: values[order] for name, values in columns.items()})


def _whole_matrix(positive: Counts, unscored_positives: Array, unscored_negatives: Array) -> Counts:
    """The counts of three classes: positive, negative and no prediction."""
    tp, fp, fn, tn = (getattr(positive, name)[0] for name in OUTCOMES)
    n, unscored, zero = tp + fp + fn + tn, unscored_positives + unscored_negatives, np.zeros_like(tp)
    terms = {
        "tp": [tp, tn - unscored_negatives, zero],
        "fp": [fp, fn - unscored_positives, unscored],
        "fn": [fn, fp + unscored_negatives, zero],
        "tn": [tn, tp + unscored_positives, n - unscored],
        "rank": [zero, zero + 1, zero],
        "distance": [fn, fp, zero],
        "distance_sq": [fn, fp, zero],
        "support_upto": [tp + fn, n, n],
        "predicted_upto": [tp + fp, n, n],
    }
    return Counts(positive.algebra, **{name: np.array(rows) for name, rows in terms.items()})
