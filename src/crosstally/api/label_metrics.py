"""The public scores of predicted labels."""

from __future__ import annotations

import math
from collections.abc import Callable, Mapping
from dataclasses import replace
from typing import Any, Literal, Unpack

import numpy as np

from crosstally.api.call import Call
from crosstally.api.forms import call_forms
from crosstally.api.keywords import ClassScore, Keys, Listing, Number, OverallScore, PerClass, Values
from crosstally.api.label_results import scores
from crosstally.derive import tables
from crosstally.derive.matrix import Matrix
from crosstally.derive.sets import as_label_sets
from crosstally.errors import CrosstallyError
from crosstally.formulas.counts import METRICS, Metric, counted, fbeta
from crosstally.model.options import Average, Layout, check_choice

__all__ = [
    "accuracy_score",
    "balanced_accuracy_score",
    "class_likelihood_ratios",
    "classification_error",
    "cohen_kappa_score",
    "f1_score",
    "false_negative_rate",
    "false_positive_rate",
    "fbeta_score",
    "hamming_loss",
    "jaccard_score",
    "matthews_corrcoef",
    "multilabel_confusion_matrix",
    "npv_score",
    "precision_recall_fscore_support",
    "precision_score",
    "recall_score",
    "specificity_score",
]

MEANINGS = {
    "normalised": "True for a share, and False for a number of rows.",
    "beta": "How many times as much recall counts as precision.",
    "adjusted": "Rescale so that chance scores 0.",
    "weights": '"linear" or "quadratic" makes a miss cost its distance in the order of the classes.',
    "replace_undefined_by": "The value where agreement by chance is certain.",
    "class_likelihood_ratios.replace_undefined_by": 'The value of x/0: one number, or one each for "LR+" and "LR-".',
    "samplewise": "Give a matrix for each row, over its labels, in place of one for each label.",
}


def _averaging(y_true: Any, y_pred: Any, by: Any, options: Mapping[str, Any], average: Average | None) -> Call:
    """With "binary" or no average, the result holds the positive class's own value."""
    return Call.of(y_true, y_pred, by, options, scores_positive=average in ("binary", None))


def _share_or_count(name: str, normalised: bool) -> list[Metric]:
    check_choice("normalised", normalised, (True, False))
    return [METRICS[name] if normalised else counted(name)]


@call_forms
def accuracy_score(
    y_true: Values = None,
    y_pred: Values = None,
    normalised: bool = True,
    *,
    by: Keys | None = None,
    **options: Unpack[OverallScore],
) -> Number:
    """The share of rows predicted right, or with `normalised=False` how many.

    >>> accuracy_score([0, 1, 1, 0], [0, 1, 0, 0])
    0.75
    """
    return scores(Call.of(y_true, y_pred, by, options), _share_or_count("accuracy", normalised))


@call_forms
def classification_error(
    y_true: Values = None,
    y_pred: Values = None,
    normalised: bool = True,
    *,
    by: Keys | None = None,
    **options: Unpack[OverallScore],
) -> Number:
    """The share of rows predicted wrong, or with `normalised=False` how many.

    >>> classification_error([0, 1, 1, 0], [0, 1, 0, 0], normalised=False)
    1
    """
    return scores(Call.of(y_true, y_pred, by, options), _share_or_count("error", normalised))


_CLASS_SCORE_DOC = """{}

    With no `average` the result is an array with a value for each class, in sorted order. "macro",
    "weighted" and "micro" give one number over the classes, and "binary" the value for `pos_label`.
    With `by` it is a table.
    """


def _class_score(name: str, metric: str, summary: str) -> Callable[..., Any]:
    def score(
        y_true: Values = None,
        y_pred: Values = None,
        average: Average | None = None,
        *,
        by: Keys | None = None,
        **options: Unpack[ClassScore],
    ) -> PerClass:
        return scores(_averaging(y_true, y_pred, by, options, average), [METRICS[metric]], average)

    score.__name__ = score.__qualname__ = name
    score.__doc__ = _CLASS_SCORE_DOC.format(summary)
    return call_forms(score)


precision_score = _class_score("precision_score", "precision", "tp / (tp + fp): how often a prediction is right.")
recall_score = _class_score("recall_score", "recall", "tp / (tp + fn): how much of a class is found.")
f1_score = _class_score("f1_score", "f1", "2tp / (2tp + fp + fn): the harmonic mean of precision and recall.")
jaccard_score = _class_score("jaccard_score", "jaccard", "tp / (tp + fp + fn): intersection over union.")
specificity_score = _class_score("specificity_score", "specificity", "tn / (tn + fp): the true negative rate.")
npv_score = _class_score("npv_score", "npv", "tn / (tn + fn): the negative predictive value.")
false_positive_rate = _class_score("false_positive_rate", "fpr", "fp / (fp + tn): the rate of false alarms.")
false_negative_rate = _class_score("false_negative_rate", "fnr", "fn / (fn + tp): how much of a class is missed.")


@call_forms
def fbeta_score(
    y_true: Values = None,
    y_pred: Values = None,
    average: Average | None = None,
    *,
    beta: float,
    by: Keys | None = None,
    **options: Unpack[ClassScore],
) -> PerClass:
    """The F-score that values recall `beta` times as much as precision. It averages as `f1_score` does."""
    return scores(_averaging(y_true, y_pred, by, options, average), [fbeta(beta)], average)


@call_forms
def precision_recall_fscore_support(
    y_true: Values = None,
    y_pred: Values = None,
    average: Average | None = None,
    *,
    beta: float = 1.0,
    by: Keys | None = None,
    **options: Unpack[ClassScore],
) -> Any:
    """Precision, recall, F-beta and support from one count. With an average, support is None."""
    call = _averaging(y_true, y_pred, by, options, average)
    fscore = METRICS["f1"] if beta == 1 else fbeta(beta)
    result = scores(call, [METRICS["precision"], METRICS["recall"], fscore, METRICS["support"]], average)
    return (*result[:3], None) if not call.by and isinstance(result[0], float) else result


@call_forms
def hamming_loss(
    y_true: Values = None, y_pred: Values = None, *, by: Keys | None = None, **options: Unpack[OverallScore]
) -> Number:
    """The share of all the rows' labels that are wrong. With one label a row, it is the share of rows.

    >>> hamming_loss([[1, 0], [1, 1]], [[1, 1], [1, 1]])
    0.25
    """
    return scores(Call.of(y_true, y_pred, by, options), [METRICS["hamming_loss"]])


@call_forms
def multilabel_confusion_matrix(
    y_true: Values = None,
    y_pred: Values = None,
    *,
    samplewise: bool = False,
    by: Keys | None = None,
    **options: Unpack[Listing],
) -> Any:
    """For each class against the rest, the matrix [[tn, fp], [fn, tp]]. With `by`, a table of those four."""
    metrics = [METRICS[name] for name in ("tn", "fp", "fn", "tp")]
    if not samplewise:
        call = Call.of(y_true, y_pred, by, options)
        return scores(call, metrics) if call.by else np.stack(scores(call, metrics), axis=1).reshape(-1, 2, 2)
    if by is not None or options.get("data") is not None:
        raise CrosstallyError(
            "samplewise gives a matrix for each row of two arrays. With a table, slice by its row ids."
        )
    call = Call.of(y_true, y_pred, np.arange(np.shape(y_true)[0] if hasattr(y_true, "shape") else len(y_true)), options)
    matrix = as_label_sets(call.matrix(sets=True), every_label=False)
    listed = replace(matrix, listed=matrix.listed or len(matrix.classes))
    return np.stack(tables.values(listed, Layout.score(metrics, "micro")), axis=1).reshape(-1, 2, 2)


@call_forms
def class_likelihood_ratios(
    y_true: Values = None,
    y_pred: Values = None,
    *,
    replace_undefined_by: float | Mapping[str, float] = math.nan,
    by: Keys | None = None,
    **options: Unpack[OverallScore],
) -> Any:
    """(LR+, LR-): how many times likelier each prediction is for the positive class than for the other.

    The positive class is `pos_label`, or as in scikit-learn the second of `labels` or of the two classes.
    """
    values = (
        replace_undefined_by
        if isinstance(replace_undefined_by, Mapping)
        else dict.fromkeys(("LR+", "LR-"), replace_undefined_by)
    )
    metrics = [
        replace(METRICS[name], undefined=float(values[key]))
        for name, key in (("lr_positive", "LR+"), ("lr_negative", "LR-"))
    ]
    call = Call.of(y_true, y_pred, by, options, scores_positive=True)
    if call.options.pos_label is None and call.options.threshold is None:
        return scores(call, metrics, "binary", narrowed=Matrix.last_of_two)
    return scores(call, metrics, "binary")


@call_forms
def balanced_accuracy_score(
    y_true: Values = None,
    y_pred: Values = None,
    *,
    adjusted: bool = False,
    by: Keys | None = None,
    **options: Unpack[OverallScore],
) -> Number:
    """The mean recall of the classes in the truth. `adjusted` rescales it so that chance scores 0."""
    metric = METRICS["balanced_accuracy_adjusted" if adjusted else "balanced_accuracy"]
    return scores(Call.of(y_true, y_pred, by, options), [replace(metric, name="balanced_accuracy")])


@call_forms
def matthews_corrcoef(
    y_true: Values = None, y_pred: Values = None, *, by: Keys | None = None, **options: Unpack[OverallScore]
) -> Number:
    """The correlation of truth and prediction, from -1 to 1. It is 0 where either has one class."""
    return scores(Call.of(y_true, y_pred, by, options), [METRICS["mcc"]])


@call_forms
def cohen_kappa_score(
    y_true: Values = None,
    y_pred: Values = None,
    *,
    weights: Literal["linear", "quadratic"] | None = None,
    replace_undefined_by: float = math.nan,
    by: Keys | None = None,
    **options: Unpack[OverallScore],
) -> Number:
    """Agreement beyond chance. `weights` makes a miss cost its distance in the order of the classes.

    As in scikit-learn, `labels` gives that order, and the kappa is that of the listed rows and columns of
    the matrix.
    """
    check_choice("weights", weights, (None, "linear", "quadratic"))
    metric = METRICS[f"kappa_{weights}" if weights else "kappa"]
    call = Call.of(y_true, y_pred, by, options)
    kappa = replace(metric, name="kappa", undefined=replace_undefined_by)
    return scores(call, [kappa], narrowed=Matrix.among_listed if call.options.listed else None)
