"""Two models on the same rows, from the joint cells of (actual, a, b)."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace

import numpy as np
import polars as pl

from crosstally.derive.classes import Slots
from crosstally.derive.expressions import Scorer
from crosstally.derive.matrix import Matrix
from crosstally.derive.ratios import class_figure_names
from crosstally.errors import CrosstallyError, listing
from crosstally.formulas.counts import AVERAGES, find_metric
from crosstally.inference import mcnemar, normal
from crosstally.inference.margins import class_margins, group_margins
from crosstally.inference.sample import Sample
from crosstally.inference.sensitivity import Sensitivity
from crosstally.labels import is_named
from crosstally.model.figures import COMPARED, Target
from crosstally.util.codes import quotient, sums

COLUMNS = ("metric", *COMPARED)


def comparison(matrix: Matrix, targets: Sequence[Target], level: float) -> pl.DataFrame:
    """`*by, metric, a, b, delta, delta_low, delta_high, p_value`, with `delta` = b - a."""
    slots = Slots.of(matrix)
    averaged = replace(slots, matrix=matrix.over_truth())
    z = normal.quantile(level)
    frame = pl.concat([_compare(averaged if target.scope in AVERAGES else slots, target, z) for target in targets])
    frame = frame.sort("group", maintain_order=True)
    return pl.DataFrame([*matrix.key_columns(frame["group"].to_numpy()), *frame.select(COLUMNS)])


def _compare(slots: Slots, target: Target, z: float) -> pl.DataFrame:
    matrix, metric = slots.matrix, find_metric(target.metric)
    scorers = [Scorer(slots.model(position), [metric]) for position in (0, 1)]
    sample = Sample([Sensitivity(scorer.slots, scorer.terms) for scorer in scorers], z)
    if metric.kind == "class" and target.scope in ("each", "class"):
        shown = matrix.names[slots.code[slots.shown]]
        chosen = is_named(shown, target.label).to_numpy()
        if len(shown) and not chosen.any():
            raise CrosstallyError(f"{target.text!r} names no class. The classes are {listing(shown.unique().sort())}.")
        a, b = (scorer.classes()[0].filter(chosen) for scorer in scorers)
        down, up = (reach[slots.shown][chosen] for reach in class_margins(sample, metric))
        group = slots.group[slots.shown][chosen]
        name = class_figure_names(shown.filter(chosen), target)
    else:
        scope = "matrix" if metric.kind == "matrix" else str(target.scope)
        a, b = ((scorer.matrices() or scorer.average(scope))[0] for scorer in scorers)
        down, up = group_margins(sample, metric, scope)
        group = np.arange(matrix.groups)
        name = pl.Series([target.text] * matrix.groups, dtype=pl.String)
    frame = pl.DataFrame({"group": group, "metric": name, "a": a.cast(pl.Float64), "b": b.cast(pl.Float64)})
    delta, widest = pl.col("b") - pl.col("a"), metric.highest - metric.lowest
    ends = {"delta_low": delta - pl.Series(down), "delta_high": delta + pl.Series(up)}
    nothing = pl.lit(None, pl.Float64)
    return frame.with_columns(
        delta=delta,
        **{end: value.clip(-widest, widest) if metric.has_interval else nothing for end, value in ends.items()},
        p_value=_mcnemar(sample) if metric.name == "accuracy" and not matrix.weighted else nothing,
    )


def _mcnemar(sample: Sample) -> pl.Series:
    """With clusters it is the t test over them, unless the exact test of independent rows is less sure still."""
    matrix = sample.slots.matrix
    a, b = (predicted == matrix.actual for predicted in matrix.predictions)
    lost, won = (sums(matrix.group, matrix.count * only, matrix.groups) for only in (a > b, b > a))
    exact = mcnemar.p_values(lost, won)
    if sample.clusters is None:
        return exact
    variance = lost + won - quotient((won - lost) ** 2, matrix.totals(), 0.0)
    statistic = quotient(won - lost, np.sqrt(np.where(variance > 0, variance, lost + won)), 0.0)
    return pl.Series(
        np.maximum(exact.to_numpy(), sample.clusters.design(1.0 * b - a).p_value(statistic)), nan_to_null=True
    )
