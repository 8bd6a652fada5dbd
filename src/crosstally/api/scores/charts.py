"""The lines that the plots of scores draw, each from one scan."""

from __future__ import annotations

from dataclasses import replace
from functools import partial

import numpy as np
import polars as pl

from crosstally.api.scores.call import ScoreCall
from crosstally.api.scores.tallies import tallied
from crosstally.api.tallies import Tally
from crosstally.derive.scores.backend import Backend
from crosstally.derive.scores.calibration import calibration as bins_of
from crosstally.derive.scores.curves import Sweep
from crosstally.derive.scores.report import Scored
from crosstally.formulas.scores import SCORE_METRICS
from crosstally.labels.scores import ScoreCells, ScoreTask
from crosstally.model.cells import Cells
from crosstally.render import grid, lines
from crosstally.render.lines import Chart


def curves(call: ScoreCall, metric: str, label: str | None) -> Chart:
    """The curves whose area is `metric`, each named with it."""
    scored: Scored = call.run(partial(Scored.of, metrics=[SCORE_METRICS[metric]], draws=True))
    cells, keys, found = scored.cells, len(scored.cells.by), []
    titles = grid.group_titles(cells.key_columns(np.arange(cells.groups))) if keys else [""]
    for side, name in _column_names(cells).items():
        sweep = Sweep.of_steps(cells.against_rest(side), scored.draws[side].steps)
        if metric == "roc_auc":
            chart, short = lines.roc_chart(sweep.roc(True), keys), "AUC"
        else:
            chart, short = lines.precision_recall_chart(sweep.precision_recall(False), keys), "AP"
        areas = dict(zip(titles, scored.values(SCORE_METRICS[metric])[:, side], strict=True))
        for line in chart.lines:
            start, area = _joined(label, name, line.name), f"{short} {areas[line.name]:.3f}"
            found.append(replace(line, name=f"{start} ({area})" if start else area))
    return replace(chart, lines=found)


def calibration(call: ScoreCall, bins: int, strategy: str, label: str | None) -> Chart:
    """A tally's bands are far finer than a picture, and take flat memory."""
    banded = call.on_tally(Tally(call.run(_in_models_order)))
    backend, whole, keys, found = banded.call.source.scores(), banded.task, len(banded.call.by), []
    names = _column_names(backend.sums(whole, {}))
    tasks = [whole.only(side) for side in names] if whole.width > 1 else [whole]
    tables = [bins_of(backend, task, bins, quantile=strategy == "quantile") for task in tasks]
    if strategy == "auto" and any(map(_is_crowded, tables)):
        tables = [bins_of(backend, task, bins, quantile=True) for task in tasks]
    for name, table in zip(names.values(), tables, strict=True):
        chart = lines.calibration_chart(table, keys)
        found += [replace(line, name=_joined(label, name, line.name)) for line in chart.lines]
    return replace(chart, lines=found)


def _in_models_order(backend: Backend, task: ScoreTask) -> Cells:
    """So that a model has the same colour in every plot."""
    cells = tallied(backend, task)
    return cells.with_columns([cells.frame["by0"].cast(pl.Enum(task.models))]) if task.models else cells


def _is_crowded(bins: pl.DataFrame) -> bool:
    return bool(np.bincount(bins["bin"], bins["rows"]).max(initial=0) >= 0.9 * int(bins["rows"].sum()))


def _column_names(cells: ScoreCells) -> dict[int, str]:
    """By side. An ignored class has no line."""
    if cells.task.models:
        return dict(enumerate(grid.label(pl.Series(cells.task.models))))
    names = grid.label(cells.classes()) if cells.task.width > 1 else [""]
    return {side: name for side, name in enumerate(names) if cells.reported[side]}


def _joined(*parts: str | None) -> str:
    return ", ".join(filter(None, parts))
