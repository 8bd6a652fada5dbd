"""Counts made earlier."""

from __future__ import annotations

from crosstally.cells import Cells
from crosstally.errors import CrosstallyError
from crosstally.request import Request
from crosstally.scores.backend import Backend
from crosstally.sources.base import Source


class Tallied(Source):
    def __init__(self, cells: Cells) -> None:
        self._cells = cells

    def count(self, request: Request) -> Cells:
        return self._cells

    def scores(self) -> Backend:
        raise CrosstallyError("A tally holds no scores. Pass the table and its score columns.")
