"""Two independent samples, as a matrix whose first key is 0 for one and 1 for the other."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace

import polars as pl

from crosstally.derive.classes import Slots
from crosstally.derive.matrix import Matrix
from crosstally.derive.ratios import class_figure_names, named_classes
from crosstally.formulas.counts import AVERAGES, find_metric
from crosstally.inference import intervals, normal
from crosstally.inference.paired import COLUMNS
from crosstally.inference.sample import Sample
from crosstally.inference.sensitivity import Sensitivity
from crosstally.labels import is_named
from crosstally.model.figures import Target
from crosstally.model.options import Layout
from crosstally.util.codes import encode_rows


def comparison(matrix: Matrix, targets: Sequence[Target], level: float) -> pl.DataFrame:
    """`*by, metric, a, b, delta, delta_low, delta_high, p_value`. What one sample lacks is null."""
    keys, pair = encode_rows(matrix.keys[1:], matrix.groups)
    slots = Slots.of(matrix)
    sample = Sample([Sensitivity(slots, slots.outcomes())], normal.quantile(level))
    rows = matrix.totals() / sample.group_inflation(find_metric("accuracy"), "matrix")
    sides = [matrix.keys[0], pl.Series(pair), pl.Series(rows)]
    numbered = replace(matrix, by=("side", "pair", "rows"), keys=sides).with_options(ci=level)
    frame = pl.concat([_compare(numbered, target) for target in targets]).sort("pair", maintain_order=True)
    named = [key[frame["pair"]].alias(name) for key, name in zip(keys, matrix.by[1:], strict=True)]
    return pl.DataFrame([*named, *frame.select(COLUMNS)])


def _compare(matrix: Matrix, target: Target) -> pl.DataFrame:
    """Newcombe's interval: the two samples' own margins, added in quadrature."""
    metric, nothing = find_metric(target.metric), pl.lit(None, pl.Float64)
    scope = "class" if metric.kind == "class" and target.scope not in AVERAGES else target.scope or "macro"
    if scope == "class":
        named_classes(matrix, target)
    else:
        matrix = matrix.over_truth()
    report = intervals.report(matrix, Layout.report([metric.name], [scope if scope in AVERAGES else "macro"]))
    rows = report.filter(is_named(report["label"], target.label) if scope == "class" else report["scope"] != "class")
    value = pl.col(metric.name).cast(pl.Float64)
    ends = {end: (pl.col(f"{metric.name}_{end}") - value) ** 2 for end in ("low", "high")}
    figures = rows.select(
        *matrix.by,
        metric=class_figure_names(rows["label"], target),
        a=value,
        **(ends if metric.has_interval else dict.fromkeys(ends, nothing)),
    )
    first, second = (figures.filter(side=side) for side in (0, 1))
    both = first.join(second, ["pair", "metric"], "full", suffix="_b", coalesce=True, maintain_order="left_right")
    a, b, widest = pl.col("a"), pl.col("a_b"), 1 - metric.lowest
    both = both.with_columns(
        b=b,
        delta=b - a,
        delta_low=(b - a - (pl.col("low_b") + pl.col("high")).sqrt()).clip(-widest, widest),
        delta_high=(b - a + (pl.col("high_b") + pl.col("low")).sqrt()).clip(-widest, widest),
    )
    is_tested = metric.name == "accuracy" and not matrix.weighted
    return both.with_columns(p_value=_pearson(both) if is_tested else nothing).select("pair", *COLUMNS)


def _pearson(both: pl.DataFrame) -> pl.Series:
    """The two-sided chi-squared test of two proportions. With clusters, on the rows that each is worth."""
    m, n = pl.col("rows"), pl.col("rows_b")
    pooled = (pl.col("a") * m + pl.col("b") * n) / (m + n)
    z = both.select((pl.col("delta").abs() / (pooled * (1 - pooled) * (1 / m + 1 / n)).sqrt()).fill_nan(0))
    return pl.Series(normal.p_value(z.to_series().to_numpy()), nan_to_null=True)
