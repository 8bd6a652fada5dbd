"""What a place that holds scores can be asked. Each question takes one scan."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Protocol

from crosstally.formulas.terms import RankTerm, RowTerm
from crosstally.labels.scores import Bins, ScoreCells, ScoreTask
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


@dataclass(frozen=True)
class Steps:
    """Each group's distinct scores from the highest down, with the weight of each side at each."""

    group: Array
    score: Array
    positives: Array
    negatives: Array
    rows: Array


class Backend(Protocol):
    def sums(self, task: ScoreTask, terms: Mapping[str, RowTerm], bins: Bins | None = None) -> ScoreCells:
        """Cells with each term's weighted sum, the range of their scores, and a `bin` key if asked."""

    def ranked(self, task: ScoreTask, ranking: Ranking) -> tuple[ScoreCells, dict[str, Array]]:
        """Each term's weighted sum by group and score column, and under `by_class` by code too."""

    def steps(self, task: ScoreTask) -> tuple[ScoreCells, Steps]: ...
