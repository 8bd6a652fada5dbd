"""The report, the matrix and the tally."""

from __future__ import annotations

from collections.abc import Iterable
from typing import Literal, Unpack

from crosstally import labels
from crosstally.api import results
from crosstally.api.call import Call
from crosstally.api.evaluation import Evaluation
from crosstally.api.forms import call_forms
from crosstally.api.keywords import (
    Baseline,
    Counting,
    Keys,
    Listing,
    Scoring,
    Showing,
    Square,
    Table,
    Values,
)
from crosstally.api.scores.report import check_scores
from crosstally.api.tallies import Tally
from crosstally.api.verdict import Verdict
from crosstally.derive import tables
from crosstally.derive.matrix import Matrix
from crosstally.errors import CrosstallyError
from crosstally.labels import positive
from crosstally.model import ids, tallyfile
from crosstally.model.figures import Gate, Target, names_scores
from crosstally.model.options import Layout, check_choice, check_count, distinct_names
from crosstally.model.request import check_key_names
from crosstally.render.digits import AtLeast

__all__ = [
    "check",
    "classification_report",
    "confusion_counts",
    "confusion_matrix",
    "format_report",
    "tally",
    "top_confusions",
]


@call_forms
def classification_report(
    y_true: Values = None,
    y_pred: Values = None,
    *,
    by: Keys | None = None,
    metrics: Iterable[str] | None = None,
    averages: Iterable[str] | None = None,
    ci: float | None = None,
    cluster: Values = None,
    baseline: Baseline | None = None,
    **options: Unpack[Scoring],
) -> Table:
    """A row for each class: `*by, label, precision, recall, f1, accuracy, support`, unrounded.

    A list of columns as `y_pred` scores several models in one scan.

    >>> classification_report(["cat", "dog", "dog"], ["cat", "dog", "cat"])["recall"].tolist()
    [1.0, 0.5]
    """
    layout = Layout.report(metrics, averages)
    call = Call.of(y_true, y_pred, by, {**options, "ci": ci, "cluster": cluster}).giving_intervals(ci is not None)
    return call.tidy(
        lambda call: Evaluation.of(call, baseline).report(layout),
        layout.columns(bounds=ci is not None, deltas=baseline is not None),
        (lambda source: source.report(call.request, layout)) if ci is None and baseline is None else None,
        results.to_pandas if call.by else results.indexed_by_label,
    )


@call_forms
def format_report(
    y_true: Values = None,
    y_pred: Values = None,
    *,
    digits: int | None = None,
    by: Keys | None = None,
    metrics: Iterable[str] | None = None,
    averages: Iterable[str] | None = ("macro", "weighted"),
    ci: float | None = None,
    cluster: Values = None,
    baseline: Baseline | None = None,
    **options: Unpack[Showing],
) -> str:
    """The report as aligned text, with accuracy, macro and weighted rows.

    Footnotes name the classes that were only predicted, and the number of rows left out.
    """
    from crosstally.api import pages

    layout = Layout.report(metrics, averages)
    call = Call.of(y_true, y_pred, by, {**options, "ci": ci, "cluster": cluster})
    check_key_names(call.by, layout.columns(bounds=ci is not None, deltas=baseline is not None))
    return pages.report(Evaluation.of(call, baseline), layout).text(AtLeast(2) if digits is None else digits)


@call_forms
def check(
    y_true: Values = None,
    y_pred: Values = None,
    *,
    require: str | Iterable[str],
    baseline: Baseline | None = None,
    by: Keys | None = None,
    ci: float | None = None,
    cluster: Values = None,
    **options: Unpack[Scoring],
) -> Verdict:
    """Test gates on the report's figures. The verdict is true if each holds in every group.

    A gate also fails on NaN, on a class that does not occur, and on a group with no rows to score.
    Gates on `score_report`'s figures, such as "roc_auc_low>=0.8", read `y_pred` as scores.

    >>> check([0, 1, 1], [0, 1, 0], require=["accuracy>=0.5", "each.recall>0.5"])
    Gate passed: accuracy>=0.5
    Gate failed: each.recall>0.5: class 1 has 0.5, and the bound is > 0.5.
    """
    if names_scores(require := distinct_names(require)):
        return check_scores(y_true, y_pred, require, baseline, by, {**options, "ci": ci, "cluster": cluster})
    if not (gates := Gate.parse_all(require, Target.in_report, baseline=baseline is not None)):
        raise CrosstallyError("require names no gate, so nothing could fail. Pass one, such as 'macro.f1>=0.8'.")
    call = Call.of(y_true, y_pred, by, {**options, "ci": ci, "cluster": cluster})
    call = call.giving_intervals(any(gate.target.end for gate in gates))
    return Evaluation.of(call, baseline, gates).verdict(call.options.output or call.source.output)


@call_forms
def confusion_matrix(
    y_true: Values = None,
    y_pred: Values = None,
    normalised: bool | Literal["true", "pred", "all"] = True,
    as_frame: bool = False,
    *,
    by: None = None,
    **options: Unpack[Showing],
) -> Square:
    """The N x N matrix, with actual classes in rows and predicted ones in columns.

    By default it sums to 1. `normalised=False` gives counts, and "true" or "pred" divide by rows or by
    columns. `as_frame=True` gives a pandas DataFrame with the labels on its axes, and under `missing="wrong"` a last
    column "(missing)" for the rows with no prediction.

    >>> confusion_matrix([0, 1, 1], [0, 1, 0], normalised=False).tolist()
    [[1, 0], [1, 1]]
    """
    check_choice("normalised", normalised, (True, False, "true", "pred", "all"))
    call = Call.of(y_true, y_pred, by, options)
    if call.by:
        raise CrosstallyError(
            "confusion_matrix gives one matrix, so it takes no groups. Use confusion_counts for a table of "
            "each group's cells, or roll a tally up first, with where= to pick one of its models."
        )
    if not as_frame:
        call.refuse("target_names", "without as_frame, the matrix has no labels")
    matrix = call.matrix()
    values = tables.dense(matrix, normalised, with_unanswered=as_frame)
    return results.labelled_matrix(values, matrix.reported_names) if as_frame else values


@call_forms
def confusion_counts(
    y_true: Values = None, y_pred: Values = None, *, by: Keys | None = None, **options: Unpack[Listing]
) -> Table:
    """The matrix in long form: `*by, actual, predicted, count`, only the cells that occur."""
    call = Call.of(y_true, y_pred, by, options)
    return call.tidy(
        lambda call: tables.long_cells(Matrix.of(call.cells(), call.options)),
        ["actual", "predicted", "count"],
        lambda source: source.confusion_counts(call.request),
    )


@call_forms
def top_confusions(
    y_true: Values = None, y_pred: Values = None, *, n: int = 10, by: Keys | None = None, **options: Unpack[Listing]
) -> Table:
    """Each group's `n` commonest mistakes: `*by, actual, predicted, count, share` (of the actual class)."""
    check_count("n", n)
    return Call.of(y_true, y_pred, by, options).tidy(
        lambda call: tables.top_confusions(Matrix.of(call.cells(), call.options), n),
        ["actual", "predicted", "count", "share"],
    )


@call_forms
def tally(
    y_true: Values = None,
    y_pred: Values = None,
    *,
    by: Keys | None = None,
    id: str | None = None,
    **options: Unpack[Counting],
) -> Tally:
    """Count once, to score, add up or save later. `counts` names the rows' counts in an aggregated table.

    Missing labels are kept, so `missing` is chosen when the tally is scored. Here `labels` selects nothing:
    it only vouches for classes that look like scores or like the word for a missing value.
    `id` names these rows, so that `Tally.merge` takes them once even if they are counted again.

    >>> monday, tuesday = tally([0, 1], [0, 0]), tally([1, 1], [1, 1])
    >>> monday + tuesday
    <Tally of 4 rows>
    """
    ids.check_id(id)
    call = Call.of(y_true, y_pred, by, options, scores_positive=True)
    check_key_names(call.by, tallyfile.COLUMNS)
    cells = call.cells()
    cells = labels.joined_text(cells, call.options) if call.options.ignore_case else cells
    cells = positive.with_positive(cells, call.options.pos_label)
    return Tally(cells if id is None else ids.with_id(cells, id))
