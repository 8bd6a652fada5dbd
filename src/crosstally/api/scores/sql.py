"""The report of scores as SQL text."""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import replace
from typing import Unpack

from crosstally.api.forms import call_forms
from crosstally.api.keywords import Keys, ScoreQuerying
from crosstally.api.scores import report
from crosstally.errors import CrosstallyError
from crosstally.formulas.scores import SCORE_METRICS
from crosstally.model.figures import ScoreLayout

MEANINGS = {
    "y_score": "The name of the column that holds the score of `pos_label`.",
    "metrics": report.MEANINGS["metrics"],
    "dialect": 'The SQL to write, where no connection says it: "postgres", "bigquery", "snowflake" and so on.',
}


@call_forms
def scores_sql(
    y_true: str | None = None,
    y_score: str | None = None,
    *,
    dialect: str | None = None,
    by: Keys | None = None,
    metrics: Iterable[str] | None = None,
    **options: Unpack[ScoreQuerying],
) -> str:
    """One SELECT that gives the `score_report` of one score column, for a table name, a `table` or a `query`.

    It needs no connection, but given one it asks for the score's type, which decides where the log loss is clipped.
    By default the SELECT fails on a null label or score, as the functions do.
    """
    from crosstally.api.warehouse import unconnected
    from crosstally.sources.databases.connect import SqlSource
    from crosstally.sqlgen.score_report import ScoreRules, score_report

    if not isinstance(y_score, str):
        raise CrosstallyError("SQL is written for one score column at a time. Name one, with its class as pos_label.")
    layout = ScoreLayout.of(metrics, None)
    # Under a threshold, a call on labels reads its predictions as scores.
    scan = unconnected(y_true, y_score, by, dialect, {**options, "threshold": 0}, layout.columns)
    request = scan.request
    columns, names = (
        {r.replace("predicted", "score"): v for r, v in of.items()} for of in (request.columns, request.names)
    )
    request = replace(request, columns=columns, names=names, predictions=(), scores=["score"])
    scan = replace(scan, request=replace(request, options=replace(request.options, threshold=None)))
    source = options.get("data")
    if isinstance(source, SqlSource) and source.con is not None and SCORE_METRICS["log_loss"] in layout.metrics:
        with source.scanning(scan.request) as (_, described):  # the loss is clipped in the score's own precision
            scan = replace(scan, types={"score": described.types["score"]})
    return scan.standalone(score_report(ScoreRules(scan), layout))
