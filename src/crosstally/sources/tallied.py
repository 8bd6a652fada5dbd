"""Counts made earlier."""

from __future__ import annotations

from crosstally.derive.scores.backend import Backend
from crosstally.engines.ranking.bands import TalliedScores
from crosstally.errors import CrosstallyError
from crosstally.model.cells import LABELS, MULTILABEL, SCORES, Cells
from crosstally.model.column import PartSets
from crosstally.model.request import Request
from crosstally.sources.base import Source


class Tallied(Source):
    def __init__(self, cells: Cells) -> None:
        self.cells = cells

    def count(self, request: Request) -> Cells:
        return self.cells.of_kind(LABELS, MULTILABEL)

    def scores(self) -> Backend:
        return TalliedScores(self.cells.of_kind(SCORES))

    def part_sets(self, request: Request) -> PartSets:
        raise CrosstallyError("A tally holds no rows. Pass the table that it was counted from.")
