"""Scores counted once, by narrow bands."""

from __future__ import annotations

from dataclasses import replace
from typing import Unpack

import polars as pl

from crosstally import labels
from crosstally.api.forms import call_forms
from crosstally.api.keywords import Keys, Reading, Values
from crosstally.api.scores.call import ScoreCall
from crosstally.api.tallies import Tally
from crosstally.derive.scores.backend import Backend
from crosstally.engines.ranking import bands
from crosstally.labels.scores import ScoreTask
from crosstally.model import ids
from crosstally.model.cells import SCORES, Cells
from crosstally.model.options import plain
from crosstally.model.request import MODEL, check_key_names
from crosstally.sources.tallied import Tallied
from crosstally.util.codes import take

MEANINGS = {"labels": "Vouches for classes that look like scores, or like a word for a missing value."}


@call_forms
def score_tally(
    y_true: Values = None,
    y_score: Values = None,
    *,
    by: Keys | None = None,
    id: str | None = None,
    **options: Unpack[Reading],
) -> Tally:
    """Count scores once by narrow bands, to add up, save, and pass to any function of scores later.

    It takes one GROUP BY and no sort. The losses stay exact, each point of a curve is a point of the exact curve,
    and `score_report` says how far the AUC can be from the exact one. Several models become the key `model`.

    >>> score_tally([0, 1], [0.2, 0.9]) + score_tally([1, 0], [0.4, 0.5])
    <Tally of 4 rows of scores>
    """
    ids.check_id(id)
    call = ScoreCall.of(y_true, y_score, by, options, models=True)
    check_key_names(call.call.by, SCORES.columns.values())
    if isinstance(call.call.source, Tallied) and options.get("pos_label") is not None:
        call.call.refuse("pos_label", "the classes were fixed when the tally was counted")
    cells = call.run(tallied)
    return Tally(cells if id is None else ids.with_id(cells, id))


def tallied(backend: Backend, task: ScoreTask) -> Cells:
    request, cells = task.request, backend.banded(task)
    if cells.kind == SCORES:
        return labels.checked(cells, request)
    whole, real = pl.col("code", "side", "band"), pl.col("low", "high", *SCORES.sums).cast(pl.Float64)
    frame = cells.frame.with_columns(whole.cast(pl.Int64), pl.when(pl.col("band").is_not_null()).then(real + 0.0))
    cells = labels.checked(replace(cells, frame=frame.with_columns(real.fill_null(0.0))), request)
    cells = labels.joined_text(cells, request.options) if request.options.ignore_case else cells
    # One day may lack a class, and what is missing is decided when the tally is scored.
    vouched = [*request.options.listed, *task.classes] if request.options.listed else None
    lenient = replace(request, options=replace(request.options, missing="drop", labels=vouched))
    classes = bands.checked(cells, replace(task, request=lenient, guessed=False, may_be_empty=True)).classes()
    names = {role: name for role, name in request.names.items() if role in (*request.groups, "actual")}
    names["predicted"] = task.shown
    cells = replace(cells, names=names, kind=SCORES, sums=SCORES.sums)
    cells = replace(cells, classes=tuple(classes)) if task.width > 1 else replace(cells, positive=plain(classes[0]))
    if task.models:
        check_key_names(cells.by, [MODEL])
        model = take(pl.Series(MODEL, task.models), cells.frame["side"].to_numpy())
        cells = replace(cells.with_columns([cells.frame["side"] * 0]).regrouped(cells.by, model), models=True)
    return cells.merged()
