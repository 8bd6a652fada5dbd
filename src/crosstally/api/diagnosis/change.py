"""Why did a figure move between two tallies, and by more than noise?"""

from __future__ import annotations

import re
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace
from typing import Any, Literal

import polars as pl

from crosstally.api import results
from crosstally.api.call import Call, column_name, loaded_tally
from crosstally.api.keywords import Baseline, Keys, Table
from crosstally.api.parameters import documented
from crosstally.derive import change
from crosstally.derive.matrix import Matrix
from crosstally.derive.ratios import is_proportion
from crosstally.errors import CrosstallyError
from crosstally.formulas.counts import find_metric
from crosstally.inference import paired, unpaired
from crosstally.labels.merging import added, check_addable
from crosstally.model.cells import Cells
from crosstally.model.figures import Target
from crosstally.model.options import Missing, Output
from crosstally.model.request import check_key_names
from crosstally.util import forks

MEANINGS = {
    "before": "The earlier tally, or a saved one's path.",
    "after": "The later one.",
    "explain_change.by": "The keys to split the change by. By default, all that both tallies have.",
    "metric": 'A figure, named as in gates: "accuracy", "class[fraud].recall", "class[fraud].f1" or "macro.f1".',
}


@documented
def explain_change(
    before: Baseline,
    after: Baseline,
    *,
    by: Keys | None = None,
    metric: str = "accuracy",
    where: str | pl.Expr | None = None,
    labels: Iterable[Any] | Literal["actual"] | None = None,
    target_names: Mapping[Any, str] | Iterable[str] | None = None,
    missing: Missing = "error",
    zero_division: float = 0.0,
    ignore_case: bool = False,
    output: Output | None = None,
) -> Table:
    """Each slice's part in a change: `*by, rows_before, rows_after, before, after, mix, rate, contribution`.

    `mix` comes from a slice's changed share of the rows, and `rate` from its changed score. The contributions sum
    to the whole change, and the largest comes first. For a macro or weighted average, the rows are classes.
    """
    forks.check()
    options = {"labels": labels, "target_names": target_names, "missing": missing, "zero_division": zero_division}
    target = explainable(metric, by)
    matrix = two_periods(before, after, by, options | {"where": where, "ignore_case": ignore_case, "output": output})
    table = contributions(matrix, target)
    return table if output == "polars" else results.to_pandas(table)


def explainable(metric: str, by: Any = None) -> Target:
    target = Target.in_report(metric)
    is_f_score = target.scope == "class" and re.fullmatch(r"f[0-9.]+", target.column)
    if not (is_proportion(target) or is_f_score or _is_average(target)):
        raise CrosstallyError(
            f"{metric} is no mean over rows or classes, so its change does not split into parts. Use accuracy, "
            "one class's figure such as class[LABEL].recall, or a macro or weighted average."
        )
    if by and _is_average(target):
        raise CrosstallyError(
            f"{metric} splits by class, not by slice. Leave by out, or use class[LABEL].{target.metric}."
        )
    return target


def _is_average(target: Target) -> bool:
    metric = find_metric(target.metric)
    return target.scope in ("macro", "weighted") and metric.kind == "class" and metric.has_interval and not target.end


def two_periods(before: Any, after: Any, by: Any, keywords: Mapping[str, Any], *, as_whole: bool = True) -> Matrix:
    """Two tallies under one set of label rules. The first key is 0 for `before` and 1 for `after`."""
    tallies = [loaded_tally(before), loaded_tally(after)]
    cluster = column_name(keywords.get("cluster"), "")
    by = [name for name in tallies[1].by if name in tallies[0].by and name != cluster] if by is None else by
    calls = [Call.of(None, None, by, {**keywords, "data": tally}) for tally in tallies]
    check_addable(parts := [call.cells() for call in calls])
    for part in parts:
        if as_whole and part.has_several_models:
            raise CrosstallyError(
                "A change is explained for one model. Pick it with where=\"model = 'NAME'\" (--where)."
            )
        Matrix.of(part, replace(calls[0].options, target_names=None)).require_rows()
    return Matrix.of(side_by_side(parts), calls[0].options)


def side_by_side(parts: Sequence[Cells]) -> Cells:
    sides = [pl.repeat(side, part.frame.height, eager=True).alias("\0side") for side, part in enumerate(parts)]
    return added([part.regrouped(part.by, side) for part, side in zip(parts, sides, strict=True)])


def contributions(periods: Matrix, target: Target) -> pl.DataFrame:
    if _is_average(target):
        return change.by_class(periods, target)
    check_key_names(periods.by, change.COLUMNS)
    return change.by_slice(periods, target)


def compare_tallies(a: Any, b: Any, by: Any, targets: Sequence[Target], keywords: Mapping[str, Any]) -> Table:
    periods = two_periods(a, b, by, keywords, as_whole=False)
    check_key_names(periods.by, paired.COLUMNS)
    table = unpaired.comparison(periods, targets, keywords["ci"])
    return table if periods.options.output == "polars" else results.to_pandas(table)
