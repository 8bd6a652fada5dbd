"""Is the new model better?"""

from __future__ import annotations

import math
from collections.abc import Iterable, Sequence
from dataclasses import replace
from numbers import Real
from typing import Unpack

import polars as pl

from crosstally.api.call import Call, column_name
from crosstally.api.diagnosis.change import compare_tallies
from crosstally.api.forms import call_forms
from crosstally.api.keywords import Keys, Scoring, Table, Values
from crosstally.api.scores.report import compare_scores
from crosstally.api.tallies import Tally
from crosstally.api.verdict import Figures, Verdict
from crosstally.errors import CrosstallyError
from crosstally.inference import paired
from crosstally.model.choosing import Ranges
from crosstally.model.figures import Gate, Target, names_scores
from crosstally.model.options import distinct_names
from crosstally.model.request import by_roles
from crosstally.sources.tallied import Tallied

MEANINGS = {
    "y_a": "The first model's predictions, given as `y_true` is.",
    "y_b": "The second model's predictions.",
    "compare.metrics": 'More figures, named as in gates: "mcc", "weighted.recall", "class[fraud].recall", "each.f1". '
    'With "roc_auc" or any other metric of `score_report`, the two columns are scores.',
    "compare.threshold": "Reads both columns as scores. A pair gives each its own cut, and `y_b` may then be left out.",
}


@call_forms
def compare(  # type: ignore[misc]  # its threshold may be a pair
    y_true: Values = None,
    y_a: Values = None,
    y_b: Values = None,
    *,
    by: Keys | None = None,
    metrics: Iterable[str] | None = None,
    ci: float = 0.95,
    cluster: Values = None,
    threshold: float | tuple[float, float] | None = None,
    **options: Unpack[Scoring],
) -> Table:
    """Two models on the same rows and classes: `*by, metric, a, b, delta, delta_low, delta_high, p_value`.

    `delta` is b - a, for `accuracy`, `macro.f1` and any `metrics`. Averages run over the classes in the truth,
    unless `labels` says otherwise. `p_value` is McNemar's exact test, on the unweighted
    accuracy row. A null prediction is never dropped: `missing="drop"` counts it as a miss.

    With metrics of scores, those alone are compared, and `p_value` is the paired z test: DeLong's, for the AUC.

    `compare(tally_a, tally_b)` takes two independent samples, so its intervals are unpaired and its test is Pearson's.
    """
    if isinstance(options.get("data"), Tally):
        raise CrosstallyError(
            "A tally does not know which rows two models both got right. Pass the table, or two tallies."
        )
    cuts = list(threshold) if isinstance(threshold, Iterable) else []
    if isinstance(threshold, Iterable) and not (len(cuts) == 2 and all(map(_is_finite, cuts))):
        raise CrosstallyError(f"threshold must be a number, or a pair of finite ones, not {threshold!r}.")
    keywords = {**options, "ci": ci, "cluster": cluster, "threshold": cuts[0] if cuts else threshold}
    if names_scores(names := distinct_names(metrics or ())):
        if isinstance(y_a, Tally):
            raise CrosstallyError("Scores are compared row by row. For two tallies, use score_report(b, baseline=a).")
        return compare_scores(y_true, y_a, y_b, by, names, keywords)
    targets = [Target.in_report(name) for name in distinct_names(["accuracy", "macro.f1", *names])]
    for target in (target for target in targets if target.end):
        raise CrosstallyError(f"compare gives every figure an interval. Write {target.text.removesuffix(target.end)}.")
    if isinstance(y_a, Tally) and y_b is None:
        return compare_tallies(y_true, y_a, by, targets, keywords)
    if options.get("missing") == "drop":
        keywords["missing"] = "wrong"
    y_b = y_a if cuts and y_b is None else y_b
    models = [(column_name(y_a, "y_a"), y_a), (column_name(y_b, "y_b"), y_b)]
    call = Call.reading(y_true, "predictions", models, by, keywords).checked(scores_positive=False)

    def build(scan: Call) -> pl.DataFrame:
        return paired.comparison((_counted_apart(call, scan) if cuts else scan).matrix(), targets, ci)

    return (_cut_apart(call, cuts) if cuts else call).tidy(build, paired.COLUMNS)


def _is_finite(cut: object) -> bool:
    return isinstance(cut, Real) and math.isfinite(cut)


class _TwoCuts(Call):
    """Each score is read as one more key, whose two ranges meet at its own cut."""

    @property
    def by(self) -> tuple[str, ...]:
        return self.request.by[:-2]


def _cut_apart(call: Call, cuts: Sequence[float]) -> _TwoCuts:
    request = call.request
    keys = dict(zip(request.predictions, by_roles(len(request.groups) + 2)[-2:], strict=True))
    columns, names = ({keys.get(role, role): v for role, v in of.items()} for of in (request.columns, request.names))
    ranges = {key: Ranges(columns[key], [cut]) for key, cut in zip(keys.values(), cuts, strict=True)}
    keyed = replace(request, columns=columns, names=names, groups=[*request.groups, *ranges], predictions=(), scores=())
    keyed = replace(keyed, derived={**request.derived, **ranges}, options=replace(call.options, threshold=None))
    return _TwoCuts(call.source, keyed)


def _counted_apart(call: Call, scan: Call) -> Call:
    """`call` on the cells of `scan`, whose last two keys become the predictions."""
    cells, keys = (
        scan.source.count(scan.request),
        dict(zip(call.request.predictions, scan.request.groups[-2:], strict=True)),
    )
    frame = cells.frame.with_columns(**{role: pl.col(key).to_physical() > 0 for role, key in keys.items()})
    counted = Tallied(replace(cells, frame=frame.drop(keys.values()), names=call.request.names))
    return replace(call, source=counted, may_be_empty=scan.may_be_empty)


class _Comparison(Figures):
    def of(self, target: Target) -> pl.DataFrame:
        metric, keys = self.table["metric"], dict(zip(by_roles(len(self.by)), self.table.get_columns(), strict=False))
        label = metric.str.extract(rf"(?s)^class\[(.*)\]\.{pl.escape_regex(target.metric)}$")
        chosen = label.is_not_null() if target.scope == "each" else metric == target.text
        rows = pl.DataFrame(keys | {"label": label, "value": self.table[target.end]})
        return rows.filter(chosen).with_columns(absent=False, in_truth=True)


def verdict(table: pl.DataFrame, gates: Sequence[Gate]) -> Verdict:
    """Gates on the columns of `compare`'s table."""
    return Verdict.of(gates, _Comparison(table, tuple(table.columns[: -len(paired.COLUMNS)])), None)
