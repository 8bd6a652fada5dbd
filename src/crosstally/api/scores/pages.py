"""What people are shown of a table of scores."""

from __future__ import annotations

from dataclasses import replace

import polars as pl

from crosstally.api.baselines import change_note
from crosstally.api.scores.call import ScoreCall
from crosstally.api.scores.evaluation import ScoreEvaluation
from crosstally.api.scores.tallies import tallied
from crosstally.api.tallies import Tally
from crosstally.derive.scores.calibration import calibration
from crosstally.derive.scores.curves import Sweep
from crosstally.formulas.scores import SCORE_METRICS
from crosstally.labels.scores import ScoreCells, as_read
from crosstally.model.request import check_key_names
from crosstally.render.document import Document, Section, interval_note
from crosstally.render.figures import Card, titled
from crosstally.render.grid import Grid, group_titles, label
from crosstally.render.lines import Chart, calibration_chart, precision_recall_chart, roc_chart
from crosstally.render.trend import as_times, trend_section

_MAX_LINES = 10


def report(evaluation: ScoreEvaluation) -> Document:
    scored, cells = evaluation.scored, evaluation.scored.cells
    notes, several = list(cells.notes), cells.task.width > 1
    if not cells.has_probabilities():
        notes.append(
            "The scores run from {:g} to {:g}, so they have no losses where they leave 0 to 1.".format(
                *cells.score_range()
            )
        )
    if cells.options.ci is not None:
        notes.append(interval_note(cells.options.ci, cells.options.cluster))
    if evaluation.baseline is not None:
        notes.append(change_note(scored.by[bool(cells.task.models) :], evaluation.baseline.by))
    if scored.is_banded:
        notes.append("The scores were tallied in bands. The exact AUC is within roc_auc_bound.")
    return Document("Scores", evaluation.report(), len(scored.by) + 2 * several, notes=notes, scoped=several)


def with_positive(document: Document, cells: ScoreCells) -> Document:
    """JSON may be a later run's baseline, so it says whose score it holds, unless that is 1's."""
    if cells.task.width > 1 or as_read(positive := cells.task.classes[0]) == 1:
        return document
    check_key_names(cells.by, ["pos_label"])
    column = pl.repeat(str(positive), document.table.height, dtype=pl.String, eager=True).alias("pos_label")
    return replace(document, table=pl.DataFrame([column, *document.table]), names=document.names + 1)


def sections(call: ScoreCall, cells: ScoreCells, document: Document, digits: int) -> list[Section]:
    if document.table.is_empty():
        return []
    # One more scan, by bands, gives every curve in flat memory.
    call = replace(call, task=replace(call.task, request=call.task.request.unclustered()))
    tally = Tally(call.run(tallied))
    tally = tally.rollup() if cells.task.width > 1 else tally
    banded = call.on_tally(tally)
    drawn = [_charts(banded, cells, place) for place in cells.reported.nonzero()[0][:_MAX_LINES].tolist()]
    charts = [
        (title, replace(first, lines=[line for each in drawn for line in each[title].lines][:_MAX_LINES]))
        for title, first in drawn[0].items()
    ]
    lines = int(cells.reported.sum()) if cells.task.width > 1 else cells.groups * cells.task.sides
    note = f"The first {_MAX_LINES} of {lines:,} lines." if lines > _MAX_LINES else ""
    return [*_summary(document, digits), Section("charts", "Curves", charts, note)]


def _summary(document: Document, digits: int) -> list[Section]:
    """One row of figures makes cards. More make a table, after their trend if a key holds times."""
    table, keys = document.table, document.names - 2 * document.scoped
    whole = table.filter(scope="macro") if document.scoped else table
    figures = pl.DataFrame([c for c in whole.get_columns()[document.names :] if c.null_count() < len(c)])
    note = "Changes from the baseline are not tested against noise." * any(
        n.endswith("_delta") for n in figures.columns
    )
    listed = replace(document.section(digits), title="Slices" if keys else "Classes")
    if not keys:
        grid = Grid.of(figures, 0, digits)
        cards = [Card(titled(name), column[0]) for name, column in zip(grid.header, grid.columns, strict=True)]
        note = ("Macro averages over the classes. " * document.scoped + note).strip()
        return [Section("cards", "", cards, note), *[listed] * document.scoped]
    by = whole.get_columns()[:keys]
    for key in (key for key in by if as_times(key) is not None):
        others = [other for other in by if other.name != key.name]
        titles = {name: titled(name) for name in figures.columns if name in SCORE_METRICS and name != "support"}
        return [*trend_section(figures, key, group_titles(others) if others else None, titles, digits), listed]
    return [listed]


def _charts(banded: ScoreCall, cells: ScoreCells, place: int) -> dict[str, Chart]:
    """A line for each group of one column, or with several columns a line for this one's class."""
    backend, task = banded.call.source.scores(), banded.task.only(place) if banded.task.width > 1 else banded.task
    sweep, keys = Sweep.of(backend, task), len(task.request.by)
    charts = {
        "ROC": roc_chart(sweep.roc(True), keys),
        "Precision and recall": precision_recall_chart(sweep.precision_recall(False), keys),
    }
    if cells.has_probabilities():
        charts["Calibration"] = calibration_chart(calibration(backend, task, 10, quantile=False), keys)
    if cells.task.width == 1:
        return charts
    name = label(cells.classes())[place]
    return {title: replace(c, lines=[replace(line, name=name) for line in c.lines]) for title, c in charts.items()}
