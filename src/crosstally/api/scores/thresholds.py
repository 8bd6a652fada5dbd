"""Where to cut a score, and whether it can be read as a probability."""

from __future__ import annotations

import math
from collections.abc import Iterable, Mapping
from numbers import Integral, Real
from typing import Literal, Unpack

from crosstally.api.forms import call_forms
from crosstally.api.keywords import (
    Keys,
    Number,
    Ranking,
    RankScore,
    Table,
    Values,
)
from crosstally.api.scores.call import ScoreCall
from crosstally.api.scores.metrics import figures
from crosstally.derive.scores import calibration, gains
from crosstally.derive.scores.curves import Sweep
from crosstally.errors import CrosstallyError
from crosstally.formulas.counts import OUTCOMES, Metric, find_metric
from crosstally.model.figures import Gate, Target
from crosstally.model.options import check_choice, check_count, distinct_names

_SHOWN = ("precision", "recall", "f1")

MEANINGS = {
    "top": "Where to cut the ranking: whole numbers of rows, or shares up to 1.0.",
    "thresholds": "The cuts to try. By default, each distinct score.",
    "metric": 'The report column to make best: "f1" by default.',
    "costs": 'The cost of each outcome, such as {"fp": 1, "fn": 5}, to minimise in place of a metric.',
    "best_threshold.require": 'Constraints on the positive class, such as "precision>=0.9".',
}


@call_forms
def threshold_table(
    y_true: Values = None,
    y_score: Values = None,
    *,
    thresholds: Iterable[float] | None = None,
    metrics: Iterable[str] = _SHOWN,
    zero_division: float = 0.0,
    by: Keys | None = None,
    **options: Unpack[Ranking],
) -> Table:
    """`*by, threshold, tp, fp, fn, tn, *metrics` at each distinct score, or at `thresholds`, from one scan.

    `score >= threshold` is positive. Any metric of the report can be named; per-class ones are those of the
    positive class.
    """
    if isinstance(thresholds, Integral):
        raise CrosstallyError(
            f"thresholds={thresholds} could be a cut or a number of cuts. Pass [{thresholds}] for that one cut, "
            f"or numpy.linspace(0, 1, {thresholds}) for so many."
        )
    edges = None if thresholds is None else list(thresholds) if isinstance(thresholds, Iterable) else [thresholds]
    if edges is not None and not (edges and all(isinstance(cut, Real) and not math.isnan(cut) for cut in edges)):
        raise CrosstallyError(f"thresholds must be one or more numbers, not {edges!r}.")
    shown = _metrics(distinct_names(metrics))
    call = ScoreCall.of(y_true, y_score, by, {**options, "zero_division": zero_division}, counts_misses=True)
    return call.require_one_column("threshold_table").tidy(
        lambda backend, task: Sweep.of(backend, task, edges).table(shown), _columns(shown)
    )


@call_forms
def best_threshold(
    y_true: Values = None,
    y_score: Values = None,
    metric: str | None = None,
    *,
    require: str | Iterable[str] = (),
    costs: Mapping[str, float] | None = None,
    zero_division: float = 0.0,
    by: Keys | None = None,
    **options: Unpack[Ranking],
) -> Table:
    """Each group's row of `threshold_table` with the best `metric` (F1 by default), or the lowest cost.

    `require` limits the choice: `metric="recall", require="precision>=0.9"`. `costs={"fp": 1, "fn": 5}` adds
    a `cost` column and minimises it. Among equals the highest threshold wins. A group in which no threshold
    meets `require` has nulls.
    """
    if not isinstance(costs or {}, Mapping):
        raise CrosstallyError(f"costs is a mapping such as {{'fp': 1, 'fn': 5}}, not {costs!r}.")
    if costs and metric:
        raise CrosstallyError("Pass a metric to maximise or costs to minimise, not both.")
    for outcome, cost in (costs or {}).items():
        check_choice("costs key", outcome, OUTCOMES)
        if not isinstance(cost, Real) or not math.isfinite(cost):
            raise CrosstallyError(f"The cost of {outcome} must be a finite number, not {cost!r}.")
    gates = [Gate.parse(text, Target.parse) for text in distinct_names(require)]
    for gate in (gate for gate in gates if gate.delta or gate.target.scope or gate.target.end):
        raise CrosstallyError(
            f"Here a constraint is on the positive class. Write {gate.target.metric}{gate.sign}{gate.bound}."
        )
    goal = find_metric(metric or "f1")
    shown = _metrics(distinct_names([*_SHOWN, goal.name, *(gate.target.metric for gate in gates)]))
    call = ScoreCall.of(y_true, y_score, by, {**options, "zero_division": zero_division}, counts_misses=True)
    return call.require_one_column("best_threshold").tidy(
        lambda backend, task: Sweep.of(backend, task).best(goal, gates, shown, costs or {}),
        [*_columns(shown), *["cost"] * bool(costs)],
    )


@call_forms
def calibration_table(
    y_true: Values = None,
    y_proba: Values = None,
    *,
    n_bins: int = 10,
    strategy: Literal["uniform", "quantile"] = "uniform",
    by: Keys | None = None,
    **options: Unpack[Ranking],
) -> Table:
    """`*by, bin, low, high, rows, mean_score, observed_rate` for each bin that holds rows.

    "uniform" bins are equally wide, and "quantile" bins hold equally many rows, as far as ties allow.
    """
    check_count("n_bins", n_bins)
    check_choice("strategy", strategy, ("uniform", "quantile"))
    return (
        ScoreCall.of(y_true, y_proba, by, options)
        .require_one_column("calibration_table")
        .tidy(
            lambda backend, task: calibration.calibration(backend, task, n_bins, quantile=strategy == "quantile"),
            calibration.COLUMNS,
        )
    )


@call_forms
def calibration_error(
    y_true: Values = None,
    y_proba: Values = None,
    *,
    n_bins: int = 10,
    strategy: Literal["uniform", "quantile"] = "uniform",
    by: Keys | None = None,
    **options: Unpack[RankScore],
) -> Number:
    """The expected calibration error: the mean gap between `calibration_table`'s score and rate, by the bins' weight.

    >>> calibration_error([0, 1, 1, 1], [0.25, 0.25, 1.0, 1.0])
    0.125
    """
    check_count("n_bins", n_bins)
    check_choice("strategy", strategy, ("uniform", "quantile"))
    call = ScoreCall.of(y_true, y_proba, by, options).require_one_column("calibration_error")
    return figures(
        call,
        "calibration_error",
        lambda b, t: calibration.error(b, t, n_bins, quantile=strategy == "quantile"),
        as_reported=(n_bins, strategy) == (10, "uniform"),
    )


@call_forms
def gains_table(
    y_true: Values = None,
    y_score: Values = None,
    *,
    top: float | Iterable[float] = (0.01, 0.05, 0.1, 0.2, 0.5),
    by: Keys | None = None,
    **options: Unpack[Ranking],
) -> Table:
    """`*by, top, rows, threshold, precision, recall, lift` among the rows with the highest scores.

    A share is rounded up to whole rows. Tied scores at the cut count in proportion.

    >>> gains_table([1, 0, 1, 0], [0.9, 0.5, 0.5, 0.1], top=[1, 0.5])["precision"].tolist()
    [1.0, 0.75]
    """
    tops = list(top) if isinstance(top, Iterable) else [top]
    if not (tops and all(isinstance(each, Real) and each > 0 and (each < 1 or each % 1 == 0) for each in tops)):
        raise CrosstallyError(f"top must be whole numbers of rows, or shares above 0 and up to 1.0, not {top!r}.")
    call = ScoreCall.of(y_true, y_score, by, options).require_one_column("gains_table")
    return call.tidy(lambda backend, task: gains.gains(backend, task, tops), gains.COLUMNS)


def _metrics(names: Iterable[str]) -> list[Metric]:
    metrics = [find_metric(name) for name in names if name not in OUTCOMES]
    for metric in (metric for metric in metrics if metric.completeness):
        raise CrosstallyError(f"{metric.name} is the same at every threshold. Ask classification_report for it.")
    return metrics


def _columns(metrics: Iterable[Metric]) -> list[str]:
    return ["threshold", *OUTCOMES, *(metric.name for metric in metrics)]
