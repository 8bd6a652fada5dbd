"""What people are shown of a table of scores."""

from __future__ import annotations

from dataclasses import replace

from crosstally.api.scores.call import ScoreCall
from crosstally.api.scores.evaluation import ScoreEvaluation
from crosstally.api.scores.tallies import tallied
from crosstally.api.tallies import Tally
from crosstally.derive.scores.calibration import calibration
from crosstally.derive.scores.curves import Sweep
from crosstally.labels.scores import ScoreCells
from crosstally.render.document import Document, Section
from crosstally.render.grid import label
from crosstally.render.lines import Chart, calibration_chart, precision_recall_chart, roc_chart

_MAX_LINES = 10


def report(evaluation: ScoreEvaluation) -> Document:
    scored, cells = evaluation.scored, evaluation.scored.cells
    notes, several = list(cells.notes), cells.task.width > 1
    if not cells.has_probabilities():
        notes.append("The scores run from {:g} to {:g}, so they have no losses.".format(*cells.score_range()))
    if cells.options.ci is not None:
        notes.append(f"Brackets hold {cells.options.ci * 100:g}% intervals, which assume independent rows.")
    if evaluation.baseline is not None:
        notes.append("Parentheses hold the change from the baseline.")
    if scored.is_banded:
        notes.append("The scores were tallied in bands. The exact AUC is within roc_auc_bound.")
    return Document("Scores", evaluation.report(), len(scored.by) + 2 * several, notes=notes, scoped=several)


def sections(call: ScoreCall, cells: ScoreCells, document: Document, digits: int) -> list[Section]:
    if document.table.is_empty():
        return []
    # One more scan, by bands, gives every curve in flat memory.
    tally = Tally(call.run(tallied))
    tally = tally.rollup() if cells.task.width > 1 else tally
    banded = call.on_tally(tally)
    drawn = [_charts(banded, cells, place) for place in range(min(cells.task.width, _MAX_LINES))]
    charts = [
        (title, replace(first, lines=[line for each in drawn for line in each[title].lines][:_MAX_LINES]))
        for title, first in drawn[0].items()
    ]
    lines = cells.task.width if cells.task.width > 1 else cells.groups * cells.task.sides
    note = f"The first {_MAX_LINES} of {lines:,} lines." if lines > _MAX_LINES else ""
    return [document.section(digits), Section("charts", "Curves", charts, note)]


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
