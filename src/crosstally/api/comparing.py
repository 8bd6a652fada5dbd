"""Is the new model better?"""

from __future__ import annotations

from collections.abc import Iterable
from typing import Unpack

import polars as pl

from crosstally.api.call import Call, column_name
from crosstally.api.diagnosis.change import compare_tallies
from crosstally.api.forms import call_forms
from crosstally.api.keywords import (
    Keys,
    Scoring,
    Table,
    Values,
)
from crosstally.api.tallies import Tally
from crosstally.errors import CrosstallyError
from crosstally.inference import paired
from crosstally.model.figures import Target

MEANINGS = {
    "y_a": "The first model's predictions, given as `y_true` is.",
    "y_b": "The second model's predictions.",
    "compare.metrics": 'More figures, named as in gates: "mcc", "weighted.recall", "class[fraud].recall", "each.f1".',
}


@call_forms
def compare(
    y_true: Values = None,
    y_a: Values = None,
    y_b: Values = None,
    *,
    by: Keys | None = None,
    metrics: Iterable[str] | None = None,
    ci: float = 0.95,
    **options: Unpack[Scoring],
) -> Table:
    """Two models on the same rows and classes: `*by, metric, a, b, delta, delta_low, delta_high, p_value`.

    `delta` is b - a, for `accuracy`, `macro.f1` and any `metrics`. Averages run over the classes in the truth,
    unless `labels` says otherwise. `p_value` is McNemar's exact test, on the unweighted
    accuracy row. A null prediction is never dropped: `missing="drop"` counts it as a miss.

    `compare(tally_a, tally_b)` takes two independent samples, so its intervals are unpaired and its test is Pearson's.
    """
    if isinstance(options.get("data"), Tally):
        raise CrosstallyError(
            "A tally does not know which rows two models both got right. Pass the table, or two tallies."
        )
    names = dict.fromkeys(["accuracy", "macro.f1", *([metrics] if isinstance(metrics, str) else metrics or ())])
    targets = [Target.in_report(name) for name in names]
    for target in (target for target in targets if target.end):
        raise CrosstallyError(f"compare gives every figure an interval. Write {target.text.removesuffix(target.end)}.")
    if isinstance(y_a, Tally) and y_b is None:
        return compare_tallies(y_true, y_a, by, targets, {**options, "ci": ci})
    if options.get("missing") == "drop":
        options["missing"] = "wrong"
    models = [(column_name(y_a, "y_a"), y_a), (column_name(y_b, "y_b"), y_b)]
    call = Call.reading(y_true, "predictions", models, by, {**options, "ci": ci}).checked(scores_positive=False)

    def build(call: Call) -> pl.DataFrame:
        return paired.comparison(call.matrix(), targets, ci)

    return call.tidy(build, paired.COLUMNS)
