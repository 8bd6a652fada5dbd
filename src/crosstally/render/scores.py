"""The metrics of a table of scores, as people read them."""

from __future__ import annotations

from dataclasses import dataclass, replace

import numpy as np

from crosstally.render.document import Document, Section
from crosstally.render.grid import Grid, label
from crosstally.render.lines import Chart, calibration_chart, precision_recall_chart, roc_chart
from crosstally.render.report import PAGE_ROWS, left_out_note
from crosstally.scores import summaries
from crosstally.scores.backend import Backend
from crosstally.scores.calibration import calibration
from crosstally.scores.curves import Sweep
from crosstally.scores.task import Survey, Task

_MAX_LINES = 10
# Past this many rows, curves are drawn through a grid of thresholds, which takes no memory.
_EXACT_ROWS = 2_000_000


@dataclass(frozen=True)
class ScoresDocument(Document):
    backend: Backend
    survey: Survey

    @classmethod
    def of(cls, backend: Backend, task: Task) -> ScoresDocument:
        survey, table = summaries.overview(backend, task)
        notes = [left_out_note(survey.left_out)] if survey.left_out else []
        if not survey.has_probabilities():
            notes.append("The scores run from {:g} to {:g}, so they have no losses.".format(*survey.score_range()))
        names = len(task.request.by) + 2 * (task.width > 1)
        return cls("Scores", table, names, backend, survey, notes=notes)

    def grid(self, digits: int) -> Grid:
        several = self.survey.task.width > 1
        return Grid.of_scoped(self.table, self.names - 2, digits) if several else super().grid(digits)

    def sections(self, digits: int) -> list[Section]:
        if self.table.is_empty():
            return []
        grid, survey = self.grid(digits), self.survey
        drawn = [self._charts(place) for place in range(min(survey.task.width, _MAX_LINES))]
        charts = [
            (title, replace(first, lines=[line for each in drawn for line in each[title].lines][:_MAX_LINES]))
            for title, first in drawn[0].items()
        ]
        lines = survey.task.width if survey.task.width > 1 else survey.groups
        note = f"The first {_MAX_LINES} of {lines:,} lines." if lines > _MAX_LINES else ""
        table = Section(
            "table",
            "",
            replace(grid, columns=[column.head(PAGE_ROWS) for column in grid.columns]),
            f"The first {PAGE_ROWS:,} rows. CSV and JSON have them all." if self.table.height > PAGE_ROWS else "",
        )
        return [table, Section("charts", "Curves", charts, note)]

    def _charts(self, place: int) -> dict[str, Chart]:
        """A line for each group of one column, or with several columns a line for this one's class."""
        survey, task = self.survey, self.survey.task
        task = task.only(place, pooled=True) if task.width > 1 else task
        grid = None if survey.frame["rows"].sum() <= _EXACT_ROWS else np.linspace(*survey.score_range(), 1001).tolist()
        sweep, keys = Sweep.of(self.backend, task, grid), len(task.request.by)
        charts = {
            "ROC": roc_chart(sweep.roc(True), keys),
            "Precision and recall": precision_recall_chart(sweep.precision_recall(False), keys),
        }
        if survey.has_probabilities():
            charts["Calibration"] = calibration_chart(calibration(self.backend, task, 10, quantile=False), keys)
        if survey.task.width == 1:
            return charts
        name = label(survey.classes())[place]
        return {title: replace(c, lines=[replace(line, name=name) for line in c.lines]) for title, c in charts.items()}
