"""Rank rows that are in memory."""

from __future__ import annotations

import threading
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from crosstally.derive.arrays import NumpyRows
from crosstally.derive.scores.backend import Draws, Ranking, Steps
from crosstally.engines.ranking import sorting
from crosstally.engines.ranking.sorting import CHUNK, Sorted
from crosstally.formulas.terms import Standing
from crosstally.labels.scores import ScoreCells, ScoreTask
from crosstally.util import limits
from crosstally.util.codes import Array, quotient, sums
from crosstally.util.parallel import for_each, gather


@dataclass(frozen=True)
class Rows:
    """The rows that count."""

    groups: int
    group: Array | None  # None where there is one group
    code: Array
    scores: list[Array]
    weight: Array | None
    repeats: Array | None = None  # how many rows each stands for, where a database has counted them already
    cluster: Array | None = None

    @classmethod
    def of(
        cls,
        cells: ScoreCells,
        first: int,
        cell: Array,
        scores: list[Array],
        weight: Array | None,
        repeats: Array | None,
    ) -> Rows:
        """A piece's rows, but for those that the cells left out. Its cells are numbered from `first`."""
        of_cell = cells.scanned
        code, width = of_cell.code[first:].take(cell), cells.task.width
        kept = code <= width if of_cell.has_gaps else slice(None)
        group = of_cell.group[first:].take(cell)[kept] if cells.groups > 1 else None
        weight, repeats = (None if values is None else values[kept] for values in (weight, repeats))
        cluster = None if of_cell.cluster is None else of_cell.cluster[first:].take(cell)[kept]
        return cls(cells.groups, group, code[kept], [score[kept] for score in scores], weight, repeats, cluster)

    @classmethod
    def joined(cls, parts: Sequence[Rows]) -> Rows:
        def whole(name: str) -> Any:
            return None if getattr(parts[0], name) is None else np.concatenate([getattr(p, name) for p in parts])

        if len(parts) == 1:
            return parts[0]
        scores = [np.concatenate(column) for column in zip(*(part.scores for part in parts), strict=True)]
        return cls(
            parts[0].groups, whole("group"), whole("code"), scores, *map(whole, ("weight", "repeats", "cluster"))
        )

    @property
    def amount(self) -> Array | float:
        return next((amount for amount in (self.weight, self.repeats) if amount is not None), 1.0)

    def against_rest(self, place: int) -> Rows:
        """With code 0 for the class at `place`, and 1 for all others."""
        return replace(self, code=(self.code != place).view(np.uint8))

    def ranked(self, ranking: Ranking, task: ScoreTask) -> dict[str, Array]:
        rows = self
        if ranking.pooled:
            rows = Rows.joined([replace(self.against_rest(n), scores=[score]) for n, score in enumerate(self.scores)])
        return by_column([rows.column(s, task.code_of(n), task.width, ranking) for n, s in enumerate(rows.scores)])

    def steps(self) -> Steps:
        return self._steps(self.scores[0], sorting.sort(self.scores[0], self.code == 0, self.group, self.groups))

    def draws(self, side: int, code: int) -> Draws:
        scores, positive = self.scores[side], self.code == code
        order = sorting.sort(scores, positive, self.group, self.groups)
        step = np.empty(len(scores), np.intp)
        step[order.rows()] = order.is_last.cumsum() - order.is_last
        amount = np.broadcast_to(self.amount, len(scores))
        squares = amount if self.weight is None else amount**2 / (1 if self.repeats is None else self.repeats)
        return Draws(self._steps(scores, order), step, positive, scores, amount, squares, cluster=self.cluster)

    def _steps(self, scores: Array, order: Sorted) -> Steps:
        rows, positive = order.rows(), order.positive()
        starts = np.roll(order.is_last, 1).nonzero()[0]

        def summed(values: Array) -> Array:
            return np.add.reduceat(values, starts) if len(order.tied) else values

        repeats = np.ones(len(rows), np.int64) if self.repeats is None else gather(self.repeats, rows)
        amount = repeats if self.weight is None else gather(self.weight, rows)
        group = np.repeat(np.arange(self.groups), np.diff(starts.searchsorted(order.group_starts)))
        score = gather(scores, rows[starts] if len(order.tied) else rows).astype(np.float64, copy=False)
        return Steps(group, score, summed(amount * positive), summed(amount * ~positive), summed(repeats))

    def column(
        self, scores: Array, place: int, width: int, ranking: Ranking, outside: Outside | None = None
    ) -> dict[str, Array]:
        """Each term's sums for the scores of the class at `place`, one of `width`."""
        if not ranking.terms:
            return {}
        order = sorting.sort(scores, self.code == place, self.group, self.groups)
        amount = self.amount
        ladder = _Ladder(order, None if isinstance(amount, float) else gather(amount, order.rows()))
        codes = width + 1 if ranking.by_class else 1
        limits.check_cells(self.groups * codes * width)
        totals = {name: np.zeros(self.groups * codes) for name in ranking.terms}
        lock = threading.Lock()

        def add(start: int) -> None:
            positive = order.positive(slice(start, start + CHUNK))
            for name, term in ranking.terms.items():
                places = (positive if term.of_positives else ~positive).nonzero()[0] + start
                if not len(places):
                    continue
                group = ladder.group_of(places)
                standing = ladder.standing(places, group)
                values = ladder.weighted(term.formula(outside.behind(standing, group) if outside else standing), places)
                cell = group * codes + self.code[order.rows(places)] if ranking.by_class else group
                with lock:
                    if isinstance(cell, int):
                        totals[name][cell] += values.sum()
                    else:
                        totals[name] += np.bincount(cell, values, len(totals[name]))

        for_each(add, range(0, len(order.keys), CHUNK))
        return {name: values.reshape(-1, codes) if ranking.by_class else values for name, values in totals.items()}


def by_column(columns: Sequence[Mapping[str, Array]]) -> dict[str, Array]:
    """Each term's sums by group and score column."""
    return {name: np.stack([column[name] for column in columns], axis=1) for name in columns[0]}


@dataclass(frozen=True)
class Outside:
    """For rows that are one band of the scores: each group's weight in the bands above, and all its negatives."""

    positives_above: Array
    all_above: Array
    negatives: Array

    def behind(self, own: Standing, group: Array | int) -> Standing:
        positives, everything = self.positives_above[group], self.all_above[group]
        return Standing(
            own.algebra,
            own.positives_above + positives,
            own.positives_upto + positives,
            own.all_above + everything,
            own.all_upto + everything,
            self.negatives[group],
        )

    def after(self, band: Rows, place: int) -> Outside:
        def by_group(amounts: Array) -> Array:
            return np.asarray(amounts.sum()) if band.group is None else sums(band.group, amounts, band.groups)

        positives, everything = (by_group(counted * band.amount) for counted in (band.code == place, band.code >= 0))
        return Outside(self.positives_above + positives, self.all_above + everything, self.negatives)


class _Ladder:
    """The weight that comes before each place of the sorted rows."""

    def __init__(self, order: Sorted, weight: Array | None) -> None:
        self._starts, self._weight, self._scale = order.group_starts, weight, None
        size, positive = len(order.keys), order.positive()
        self._all: Array | None = None
        if weight is None:
            self._positives = np.zeros(size + 1, np.uint32 if size < 2**32 else np.int64)
            np.cumsum(positive, out=self._positives[1:])
        else:
            # With each group scaled to a sum of one, a heavy group cannot swamp the digits of the next.
            sizes = np.diff(self._starts)
            self._scale = np.zeros(len(sizes))
            self._scale[sizes > 0] = np.add.reduceat(weight, self._starts[:-1][sizes > 0])
            share = weight * np.repeat(quotient(np.ones(1), self._scale, 0.0), sizes)
            self._all, self._positives = _running(share), _running(share * positive)
        self._bounds = self._run = None
        if len(order.tied):
            self._bounds = np.append(0, order.is_last.nonzero()[0] + 1)
            self._run = np.cumsum(np.roll(order.is_last, 1), dtype=self._bounds.dtype) - 1

    def group_of(self, places: Array) -> Array | int:
        first, last = self._starts.searchsorted(places[[0, -1]], "right") - 1
        if first == last:
            return int(first)
        return np.repeat(np.arange(first, last + 1), np.diff(places.searchsorted(self._starts[first : last + 2])))

    def standing(self, places: Array, group: Array | int) -> Standing:
        above, upto = places, places + 1
        if self._run is not None and self._bounds is not None:
            above, upto = self._bounds[self._run[places]], self._bounds[self._run[places] + 1]
        start, end = self._starts[group], self._starts[group + 1]

        def between(before: Array | None, stop: Array) -> Array:
            first, last = (start, stop) if before is None else (before[start], before[stop])
            amount = np.subtract(last, first, dtype=np.float64)
            return np.asarray(amount if self._scale is None else amount * self._scale[group])

        positives, everything = self._positives, self._all
        return Standing(
            NumpyRows(),
            positives_above=between(positives, above),
            positives_upto=between(positives, upto),
            all_above=between(everything, above),
            all_upto=between(everything, upto),
            negatives=between(everything, end) - between(positives, end),
        )

    def weighted(self, values: Array, places: Array) -> Array:
        return values if self._weight is None else values * self._weight[places]


def _running(values: Array) -> Array:
    return np.concatenate([[0.0], values.cumsum()])
