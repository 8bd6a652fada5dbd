"""Counts made earlier."""

from __future__ import annotations

from crosstally.derive.scores.backend import Backend
from crosstally.errors import CrosstallyError
from crosstally.model.cells import Cells
from crosstally.model.column import PartSets
from crosstally.model.request import Request
from crosstally.sources.base import Source


class Tallied(Source):
    def __init__(self, cells: Cells) -> None:
        self._cells = cells

    def count(self, request: Request) -> Cells:
        return self._cells

    def scores(self) -> Backend:
        raise CrosstallyError("A tally holds no scores. Pass the table and its score columns.")

    def part_sets(self, request: Request) -> PartSets:
        raise CrosstallyError("A tally holds no rows. Pass the table that it was counted from.")
