"""Does the model serve every group alike?"""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from typing import Unpack

import polars as pl

from crosstally.api.call import Call
from crosstally.api.forms import call_forms
from crosstally.api.keywords import Keys, Scoring, Table, Values
from crosstally.derive.matrix import Matrix
from crosstally.derive.ratios import class_figure_names, named_classes
from crosstally.derive.spread import spreads
from crosstally.errors import CrosstallyError
from crosstally.model.figures import Target
from crosstally.model.options import distinct_names
from crosstally.render.grid import group_titles
from crosstally.util.codes import take

MEANINGS = {
    "disparity.by": "The columns or vectors whose groups are compared. A tally's own keys serve by default.",
    "disparity.metrics": 'Figures, named as in gates: "accuracy", "class[1].selection_rate", "each.recall".',
}


@call_forms
def disparity(
    y_true: Values = None,
    y_pred: Values = None,
    *,
    by: Keys | None = None,
    metrics: Iterable[str] = ("accuracy",),
    **options: Unpack[Scoring],
) -> Table:
    """The gaps between groups: `metric, lowest, highest, difference, ratio, lowest_group, highest_group`.

    A group whose figure is 0/0 takes no part. The gate `spread.class[1].recall<=0.05` tests the difference.

    >>> disparity([1, 1, 1, 1], [1, 1, 1, 0], by=["a", "a", "b", "b"]).iloc[0].tolist()[-2:]
    ['b', 'a']
    """
    if not (targets := [Target.in_report(name) for name in distinct_names(metrics)]):
        raise CrosstallyError("metrics names no figure. Pass one, such as 'class[1].recall'.")
    for target in (target for target in targets if target.end):
        raise CrosstallyError(
            f"disparity compares figures, not intervals. Write {target.text.removesuffix(target.end)}."
        )
    call = Call.of(y_true, y_pred, by, options)
    if not call.request.by:
        raise CrosstallyError("disparity compares groups. Name them with by=.")
    return call.tidy(lambda call: gaps(call.matrix(), targets, models=call.models), ())


def gaps(matrix: Matrix, targets: Sequence[Target], *, models: bool = False) -> pl.DataFrame:
    """With `models`, the first key tells them apart, and each has rows of its own."""
    for target in (target for target in targets if target.scope == "class"):
        named_classes(matrix, target)
    parts = [(target, spreads(matrix, target, models=models)) for target in targets]
    found = pl.concat(part.with_columns(label=class_figure_names(part["label"], target)) for target, part in parts)
    keys = [key.alias(name) for key, name in zip(matrix.keys, matrix.by, strict=True)][models:]
    names = keys[0] if len(keys) == 1 else group_titles(keys)
    columns = [
        *matrix.key_columns(found["first"].to_numpy())[:models],
        *found.select(pl.col("label").alias("metric"), "lowest", "highest", "difference", "ratio"),
        *(
            take(names, found[end].fill_null(matrix.groups).to_numpy()).alias(end)
            for end in ("lowest_group", "highest_group")
        ),
    ]
    return pl.DataFrame(columns).sort(pl.first(), maintain_order=True) if models else pl.DataFrame(columns)
