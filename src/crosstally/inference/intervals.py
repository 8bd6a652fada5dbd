"""The `_low` and `_high` columns of a report."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import partial

import numpy as np
import polars as pl

from crosstally.derive import tables
from crosstally.derive.classes import Slots
from crosstally.derive.expressions import Scorer
from crosstally.derive.matrix import Matrix
from crosstally.derive.sets import LabelSets
from crosstally.formulas.counts import METRICS, Metric
from crosstally.inference import normal
from crosstally.inference.margins import class_margins, group_margins
from crosstally.inference.sample import Sample
from crosstally.inference.sensitivity import Sensitivity, plain_counts
from crosstally.inference.sets import set_margins
from crosstally.model.options import Layout
from crosstally.util.codes import Array, quotient


def report(matrix: Matrix, layout: Layout) -> pl.DataFrame:
    """The report, with intervals if the options ask for them."""
    level = matrix.options.ci
    return tables.scores(matrix, layout, None if level is None else partial(_bounds, level=level))


def _bounds(
    scorer: Scorer, averages: Sequence[str], values: Mapping[str, pl.Series], level: float
) -> dict[str, pl.Series]:
    """Bounds for `values`, whose rows are the reported classes and then each average's groups."""
    slots = scorer.slots
    intervals = _Intervals.of(scorer, normal.quantile(level))
    classes, groups = len(slots.shown), slots.matrix.groups
    bounds: dict[str, pl.Series] = {}
    for metric in (metric for metric in scorer.metrics if metric.has_interval):
        value = values[metric.name].to_numpy()
        if metric.kind == "matrix":
            group = np.concatenate([slots.group[slots.shown], np.tile(np.arange(groups), len(averages))])
            of_group = np.full(groups, np.nan)
            of_group[group] = value
            ends = intervals.of_groups(metric, "matrix", of_group)[:, group]
        else:
            summaries = value[classes:].reshape(len(averages), groups)
            parts = [intervals.of_groups(metric, *pair) for pair in zip(averages, summaries, strict=True)]
            ends = np.hstack([intervals.of_classes(metric, value[:classes]), *parts])
        # fmin and fmax keep the bounds of a score that is itself NaN.
        low, high = (
            limit(end.clip(metric.lowest, metric.highest), value)
            for limit, end in zip((np.fmin, np.fmax), ends, strict=True)
        )
        bounds |= {metric.name + end: pl.Series(metric.name + end, a) for end, a in (("_low", low), ("_high", high))}
    return bounds


@dataclass(frozen=True)
class _Intervals:
    """Each method gives two rows: the low ends and the high ends."""

    sample: Sample
    terms: Mapping[str, Array]

    @classmethod
    def of(cls, scorer: Scorer, z: float) -> _Intervals:
        return cls(Sample([Sensitivity(scorer.slots, scorer.terms)], z), scorer.terms)

    @property
    def slots(self) -> Slots:
        return self.sample.slots

    def of_classes(self, metric: Metric, value: Array) -> Array:
        if metric.proportion:
            return self._wilson(metric)[:, self.slots.shown]
        if metric.function_of:
            base, function = metric.function_of
            return np.asarray(function(self.of_classes(METRICS[base], value)))
        if metric.ratio_of:
            return self._of_ratio(*(METRICS[name] for name in metric.ratio_of))
        down, up = class_margins(self.sample, metric)
        return np.stack([value - down[self.slots.shown], value + up[self.slots.shown]])

    def of_groups(self, metric: Metric, scope: str, value: Array) -> Array:
        matrix = self.slots.matrix
        if isinstance(matrix, LabelSets) and metric.on_sets == "rows":
            scorer = Scorer(Slots.of(matrix.judged_whole(metric)), [metric])
            return self.of(scorer, self.sample.z).of_groups(metric, scope, value)
        if isinstance(matrix, LabelSets):
            down, up = set_margins(self.sample, matrix, metric, scope)
        elif metric.proportion and scope == "matrix":
            return self._wilson(metric)[:, self.slots.starts]
        else:
            down, up = group_margins(self.sample, metric, scope)
        zero_division = self.slots.matrix.options.zero_division
        if scope == "macro" and zero_division in (0, 1):
            # A class that scores 0 / 0 could truly score anything.
            _, denominator = metric.formula(plain_counts(self.slots, self.terms))
            unknown, classes = self.slots.totals(
                np.stack([denominator[0] == 0, self.slots.reported]) * (self.slots.reported * 1.0)
            )
            share = quotient(unknown, classes, 0.0)[self.slots.starts]
            down, up = down + share * zero_division, up + share * (1 - zero_division)
        return np.stack([value - down, value + up])

    def _of_ratio(self, top: Metric, bottom: Metric) -> Array:
        """Zou and Donner's MOVER: each end of the logarithm's interval is recovered from the two proportions' own."""
        counts, shown = plain_counts(self.slots, self.terms), self.slots.shown
        (a, b), (of_a, of_b) = ([m.value(counts, np.nan)[0] for m in (top, bottom)], map(self._wilson, (top, bottom)))
        with np.errstate(all="ignore"):
            reach = np.hypot(np.log(of_a / a), np.log(of_b[::-1] / b))
            ends = a / b * np.exp(reach * [[-1], [1]])
            # At a proportion of zero, the widest pair of ends stands in.
            return np.asarray(np.where((a > 0) & (b > 0), ends, of_a.clip(0) / of_b[::-1].clip(0))[:, shown])

    def _wilson(self, metric: Metric) -> Array:
        """On Kish's effective number of rows, which without weights is the number of rows."""
        sample, is_whole = self.sample, metric.kind == "matrix"
        inflation = (
            sample.group_inflation(metric, "matrix")[self.slots.group] if is_whole else sample.class_inflation(metric)
        )
        successes, trials = metric.formula(plain_counts(self.slots, self.terms))
        _, squares = metric.formula(plain_counts(self.slots, sample.models[0].squares))
        return normal.wilson(
            quotient(successes, trials, 0.0)[0], quotient(trials * trials, squares, 0.0)[0] / inflation, sample.z
        )
