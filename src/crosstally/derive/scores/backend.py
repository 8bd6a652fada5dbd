"""What a place that holds scores can be asked. Each question takes one scan."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Protocol

from crosstally.formulas.scores import of_positives
from crosstally.formulas.terms import RankTerm, RowTerm
from crosstally.labels.scores import Bins, ScoreCells, ScoreTask
from crosstally.model.cells import Cells
from crosstally.util.codes import Array


@dataclass(frozen=True)
class Ranking:
    terms: Mapping[str, RankTerm]
    # Rank all the columns' scores together, as a micro average does.
    pooled: bool = False
    # Keep the sums for each actual class apart, as one-against-one does.
    by_class: bool = False
    # A term reads the weight of the whole group's negatives.
    partial: bool = False
    # Summed in the same scan, for each score column against the rest.
    row_terms: Mapping[str, RowTerm] = field(default_factory=dict)


@dataclass(frozen=True)
class Steps:
    """Each group's distinct scores from the highest down, with the weight of each side at each."""

    group: Array
    score: Array
    positives: Array
    negatives: Array
    rows: Array


@dataclass(frozen=True)
class Draws:
    """The rows of one score column, in memory. An entry may stand for several rows that are alike."""

    steps: Steps
    step: Array  # each entry's place among them
    positive: Array
    score: Array
    amount: Array  # rows, or their weight
    squares: Array  # the sum of their squared weights
    # Every column has the same rows in the same order. A tally's columns do not.
    aligned: bool = True
    cluster: Array | None = None


def by_side(cells: ScoreCells, name: str, values: Array, side: Array) -> dict[str, Array]:
    """A row term's sums by group and score column, from its `values` in cells that are each of one `side`."""
    task = cells.task
    sums = cells.sums(values, (side, task.sides), (cells.code != task.code_of(side), 2))
    return {name: sums.sum(2), of_positives(name): sums[:, :, 0]}


class Backend(Protocol):
    def sums(self, task: ScoreTask, terms: Mapping[str, RowTerm], bins: Bins | None = None) -> ScoreCells:
        """Cells with each term's weighted sum, the range of their scores, and a `bin` key if asked."""

    def ranked(self, task: ScoreTask, ranking: Ranking) -> tuple[ScoreCells, dict[str, Array]]:
        """Each term's weighted sum by group and score column, and under `by_class` by code too."""

    def steps(self, task: ScoreTask) -> tuple[ScoreCells, Steps]: ...

    def drawn(self, task: ScoreTask, ranking: Ranking) -> tuple[ScoreCells, dict[str, Array], list[Draws]]:
        """What `ranked` gives, and each score column's rows, from which intervals are made."""

    def banded(self, task: ScoreTask) -> Cells:
        """The cells of a score tally, before any label rule."""
