"""Metrics from scores. They have scikit-learn's arguments and results, and every call form and source."""

from __future__ import annotations

from collections.abc import Callable
from functools import partial
from typing import Any, Literal, Unpack

import polars as pl

from crosstally.api.call import NO_TABLE
from crosstally.api.forms import call_forms
from crosstally.api.keywords import (
    Averaged,
    Curve,
    Keys,
    Number,
    Ranking,
    RankScore,
    Values,
)
from crosstally.api.scores.call import ScoreCall
from crosstally.api.scores.evaluation import ScoreEvaluation
from crosstally.derive.scores import summaries
from crosstally.derive.scores.backend import Backend
from crosstally.derive.scores.curves import Sweep
from crosstally.derive.scores.sets import of_sets
from crosstally.derive.scores.summaries import Figures
from crosstally.errors import CrosstallyError
from crosstally.formulas import terms
from crosstally.formulas.scores import SCORE_AVERAGES
from crosstally.labels.scores import ScoreTask
from crosstally.model.figures import ScoreLayout
from crosstally.model.options import check_choice, check_count

MEANINGS = {
    "normalize": "True for the mean over the rows, and False for the sum.",
    "max_fpr": "Take only the area up to this false positive rate, rescaled so that chance scores 0.5.",
    "multi_class": 'With several score columns: "ovr" for each class against the rest, or "ovo" for each pair.',
    "scale_by_half": 'Halve the error, so that it lies in 0 to 1. "auto" does that for two classes.',
    "k": "How many of each row's highest scores count as right.",
    "drop_intermediate": "Leave out the points that do not change the curve's shape.",
}


def figures(
    call: ScoreCall,
    name: str,
    compute: Callable[[Backend, ScoreTask], Figures],
    average: str | None = "macro",
    *,
    as_reported: bool = True,
) -> Any:
    """`as_reported` says that the figure is `score_report`'s, and so has its interval."""
    options, is_one = call.call.options, call.task.width == 1
    if call.call.wants_evidence() and options.ci is not None:
        if not (as_reported and (is_one or average in (None, *SCORE_AVERAGES))):
            raise CrosstallyError(
                f"Only score_report's figures have intervals, and with these arguments {name} is not one. "
                "Pass support=True in place of ci."
            )
        layout = ScoreLayout.of([name], None if is_one else average)
        return call.tidy(partial(_from_report, layout=layout), [*["label"] * (not is_one), *layout.columns])
    if call.call.by or options.support:
        columns = [*["label"] * (not is_one), name, *["support"] * options.support]
        return call.tidy(lambda backend, task: compute(backend, task).table(name, support=options.support), columns)
    call.call.refuse("output", NO_TABLE)
    values = call.run(compute).values[0]
    return values if values.ndim else float(values)


def _from_report(backend: Backend, task: ScoreTask, layout: ScoreLayout) -> pl.DataFrame:
    rows = ScoreEvaluation.of(backend, task, layout).report()
    rows = rows.remove(scope="class").drop("scope", "label") if layout.averages else rows
    return rows if task.request.options.support else rows.drop("support")


@call_forms
def roc_auc_score(
    y_true: Values = None,
    y_score: Values = None,
    *,
    average: Literal["macro", "weighted", "micro", "samples"] | None = "macro",
    max_fpr: float | None = None,
    multi_class: Literal["raise", "ovr", "ovo"] = "raise",
    by: Keys | None = None,
    **options: Unpack[RankScore],
) -> Averaged:
    """The area under the ROC curve, exact under ties. It is NaN for a group with one class.

    One score column belongs to `pos_label`. Several are matched to classes by name, and need
    `multi_class`: "ovr" (each class against the rest) or "ovo" (each pair of classes). A truth that is a matrix
    of 0 and 1, or a column of lists, is sets of labels.

    >>> roc_auc_score([0, 0, 1, 1], [0.1, 0.4, 0.35, 0.8])
    0.75
    """
    check_choice("multi_class", multi_class, ("raise", "ovr", "ovo"))
    call = ScoreCall.of(y_true, y_score, by, options, "greatest", sets=multi_class != "ovo")
    has_sets = bool(call.task.truth_classes) and multi_class != "ovo"
    width = 1 if has_sets else call.task.width
    ovo = multi_class == "ovo" and width > 1
    check_choice(
        "average", average, ("macro", "weighted", *(() if ovo else ("micro", None)), *["samples"] * (width == 1))
    )
    if multi_class == "raise" and width > 2:
        raise CrosstallyError("With several classes, pass multi_class='ovr' (against the rest) or 'ovo' (in pairs).")
    if max_fpr is not None and not (0 < max_fpr <= 1 and (width == 1 or max_fpr == 1)):
        raise CrosstallyError(f"max_fpr needs one score column and a rate above 0 and up to 1, not {max_fpr!r}.")
    limit = None if max_fpr == 1 else max_fpr
    compute = partial(summaries.roc_auc, average=average, max_fpr=limit, ovo=ovo)
    compute = partial(of_sets, average=average, binary=compute) if has_sets else compute
    return figures(call, "roc_auc", compute, average, as_reported=limit is None and not ovo and not has_sets)


@partial(call_forms, shown_defaults={"pos_label": 1})  # make_scorer passes the scores of this class
def average_precision_score(
    y_true: Values = None,
    y_score: Values = None,
    *,
    average: Literal["macro", "weighted", "micro", "samples"] | None = "macro",
    by: Keys | None = None,
    **options: Unpack[RankScore],
) -> Averaged:
    """The mean of the precision at each positive row's score, with no interpolation."""
    check_choice("average", average, ("macro", "weighted", "micro", "samples", None))
    call = ScoreCall.of(y_true, y_score, by, options, "one", sets=True)
    compute, has_sets = partial(summaries.average_precision, average=average), bool(call.task.truth_classes)
    compute = partial(of_sets, average=average, binary=compute) if has_sets else compute
    return figures(call, "average_precision", compute, average, as_reported=not has_sets)


@call_forms
def log_loss(
    y_true: Values = None,
    y_proba: Values = None,
    *,
    normalize: bool = True,
    by: Keys | None = None,
    **options: Unpack[RankScore],
) -> Number:
    """The mean of -log(probability of the actual class), or with `normalize=False` the sum."""
    call = ScoreCall.of(y_true, y_proba, by, options, "greatest")
    return figures(
        call, "log_loss", partial(summaries.loss, term=terms.log_loss, normalize=normalize), as_reported=normalize
    )


@call_forms
def brier_score_loss(
    y_true: Values = None,
    y_proba: Values = None,
    *,
    scale_by_half: bool | Literal["auto"] = "auto",
    by: Keys | None = None,
    **options: Unpack[RankScore],
) -> Number:
    """The mean squared error of the probabilities. By default it is halved for two classes, to lie in 0 to 1."""
    check_choice("scale_by_half", scale_by_half, ("auto", True, False))
    call = ScoreCall.of(y_true, y_proba, by, options, "greatest number")
    scale = 0.5 if (call.task.width < 3 if scale_by_half == "auto" else scale_by_half) else 1.0
    compute = partial(summaries.loss, term=terms.squared_error, scale=scale)
    return figures(call, "brier", compute, as_reported=(scale < 1) == (call.task.width < 3))


@call_forms
def top_k_accuracy_score(
    y_true: Values = None,
    y_score: Values = None,
    *,
    k: int = 2,
    normalize: bool = True,
    by: Keys | None = None,
    **options: Unpack[RankScore],
) -> Number:
    """The share of rows whose class is among the `k` highest scores, or with `normalize=False` how many."""
    check_count("k", k)
    call = ScoreCall.of(y_true, y_score, by, options, "greatest", counts_misses=True, top_k=True)
    if k > (classes := max(call.task.width, 2)):
        raise CrosstallyError(
            f"k counts classes, not rows, and with {classes:,} classes every row is in the top {k:,}. Pass a smaller k."
        )
    return figures(call, "top_k_accuracy", partial(summaries.top_k, k=k, normalize=normalize), as_reported=False)


@call_forms
def roc_curve(
    y_true: Values = None,
    y_score: Values = None,
    *,
    drop_intermediate: bool = True,
    by: Keys | None = None,
    **options: Unpack[Ranking],
) -> Curve:
    """The arrays (fpr, tpr, thresholds). With `by` or `output`, the table `*by, threshold, fpr, tpr`."""
    call = ScoreCall.of(y_true, y_score, by, options).require_one_column("roc_curve")
    return _curve(call, lambda sweep: sweep.roc(drop_intermediate), ["fpr", "tpr"], slice(None))


@call_forms
def precision_recall_curve(
    y_true: Values = None,
    y_score: Values = None,
    *,
    drop_intermediate: bool = False,
    by: Keys | None = None,
    **options: Unpack[Ranking],
) -> Curve:
    """The arrays (precision, recall, thresholds). With `by` or `output`, `*by, threshold, precision, recall`."""
    call = ScoreCall.of(y_true, y_score, by, options).require_one_column("precision_recall_curve")
    # The curve's last point has no threshold in scikit-learn's arrays.
    return _curve(call, lambda sweep: sweep.precision_recall(drop_intermediate), ["precision", "recall"], slice(-1))


def _curve(call: ScoreCall, draw: Callable[[Sweep], pl.DataFrame], axes: list[str], thresholds: slice) -> Any:
    def build(backend: Backend, task: ScoreTask) -> pl.DataFrame:
        return draw(Sweep.of(backend, task))

    if call.call.by or call.call.options.output:
        return call.tidy(build, ["threshold", *axes])
    curve = call.run(build)
    return (
        *(curve[axis].to_numpy(writable=True) for axis in axes),
        curve["threshold"].to_numpy(writable=True)[thresholds],
    )
