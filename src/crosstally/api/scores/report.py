"""The report of scores, gates on it, and two models' scores side by side."""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from functools import partial
from typing import Any, Unpack

import polars as pl

from crosstally.api.call import Call, column_name
from crosstally.api.forms import call_forms
from crosstally.api.keywords import Baseline, Keys, Ranking, Table, Values
from crosstally.api.scores import lists
from crosstally.api.scores.call import ScoreCall
from crosstally.api.scores.evaluation import ScoreEvaluation
from crosstally.api.verdict import Verdict
from crosstally.derive.scores.backend import Backend
from crosstally.derive.scores.report import Scored
from crosstally.errors import CrosstallyError
from crosstally.formulas.scores import find_score_metric
from crosstally.inference import paired, scores
from crosstally.labels.scores import ScoreTask
from crosstally.model.figures import Gate, ScoreLayout, Target
from crosstally.model.request import check_key_names

MEANINGS = {
    "y_score": "The score of `pos_label`, or a list or mapping of several columns: one for each class, or each model.",
    "metrics": 'Any of "roc_auc", "average_precision", "log_loss", "brier" and "calibration_error".',
    "averages": 'With a score for each class, summary rows to append: "macro", "weighted" or both.',
    "baseline": "A score tally of an earlier run, or a saved one's path. The report gains `<metric>_delta`.",
}


@call_forms
def score_report(
    y_true: Values = None,
    y_score: Values = None,
    *,
    by: Keys | None = None,
    metrics: Iterable[str] | None = None,
    averages: Iterable[str] | None = None,
    ci: float | None = None,
    cluster: Values = None,
    baseline: Baseline | None = None,
    **options: Unpack[Ranking],
) -> Table:
    """`*by, [label,] roc_auc, average_precision, log_loss, brier, support`, from one scan.

    Several columns are one model's if any is named after a class, and give a row for each `label`. If none is, they
    are several models' scores of `pos_label`, and give a leading `model`. Scores outside 0 to 1 have null losses.
    The report of a score tally adds `roc_auc_bound`: the exact AUC is never further away.

    >>> score_report([0, 0, 1, 1], {"old": [0.1, 0.4, 0.35, 0.8], "new": [0.1, 0.2, 0.6, 0.8]})["roc_auc"].tolist()
    [0.75, 1.0]
    """
    layout = ScoreLayout.of(metrics, averages)
    call = ScoreCall.of(y_true, y_score, by, {**options, "ci": ci, "cluster": cluster}, models=True)
    call.call.giving_intervals(ci is not None)
    return call.tidy(lambda backend, task: ScoreEvaluation.of(backend, task, layout, baseline).report(), layout.columns)


def check_scores(
    y_true: Any, y_score: Any, require: Any, baseline: Any, by: Any, options: Mapping[str, Any]
) -> Verdict:
    """`check`, for gates on the metrics of scores."""
    gates = Gate.parse_all(require, Target.in_scores, baseline=baseline is not None)
    call, layout = ScoreCall.of(y_true, y_score, by, options, models=True), ScoreLayout.of([], None)
    _refuse_label_options(call.call.giving_intervals(any(gate.target.end for gate in gates)))
    check_key_names(call.call.by, ["scope", "label"])
    evaluation: ScoreEvaluation = call.run(partial(ScoreEvaluation.of, layout=layout, baseline=baseline, gates=gates))
    return evaluation.verdict(call.call.options.output or call.call.source.output)


def compare_scores(y_true: Any, y_a: Any, y_b: Any, by: Any, names: Iterable[str], options: Mapping[str, Any]) -> Any:
    """`compare`, for two models' scores of one class."""
    metrics = [find_score_metric(name) for name in names if name != "support"]
    columns = [(column_name(y_a, "y_a"), y_a), (column_name(y_b, "y_b"), y_b)]
    call = Call.reading(y_true, "scores", columns, by, options).checked(scores_positive=True)
    _refuse_label_options(call)
    call, widths, has_matrix = lists.with_shapes(call)
    if has_matrix:
        raise CrosstallyError(
            "compare needs one class a row as the truth. If each element is an item of its own, pass flatten=True."
        )
    request = lists.of_positive(call, widths).request

    def build(backend: Backend, task: ScoreTask) -> pl.DataFrame:
        scored = Scored.of(backend, task, metrics, draws=True)
        if any(metric.needs_probabilities for metric in metrics):
            scored.cells.require_probabilities()
        return scores.comparison(scored, metrics, options["ci"])

    return ScoreCall(call, ScoreTask(request, []).of_models(["a", "b"])).tidy(build, paired.COLUMNS)


def _refuse_label_options(call: Call) -> None:
    for option in ("threshold", "split", "engine", "target_names", "zero_division"):
        call.refuse(option, "the figures named are metrics of scores")
    if "counts" in call.request.columns:
        raise CrosstallyError("Metrics of scores take no counts. Pass that column as sample_weight.")
