"""Which slices are worse than the rest by more than chance, without telling one finding twice.

A condition is a run of neighbouring atoms, and a slice is two conditions. So its counts are a box in the table of
atoms by atoms, which four entries of that table's running sums give.
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from statistics import NormalDist
from typing import Any

import numpy as np

from crosstally.inference import normal
from crosstally.model.slicing import ATOMS, CODES, FIRST_BIN, NULL, Binning, check_pairs
from crosstally.util.codes import Array, quotient

LEVEL = 0.05
ROWS, TRIALS, MISTAKES = range(3)


@dataclass(frozen=True)
class Found:
    """The slices to list, strongest first."""

    conditions: Array  # for each slice, two conditions' first and last atoms
    counts: Array  # rows, trials and mistakes, with a column for each slice
    whole: Array  # the same of all rows, in one column
    p_value: Array
    atoms: Array  # those that have rows
    tried: int


class _Table:
    """Condition 0 holds for every row."""

    def __init__(self, numbers: Array, counts: Array, binnings: Sequence[Binning], depth: int) -> None:
        first, second = np.divmod(numbers, ATOMS)
        self.atoms = np.union1d(second[first == 0], [0])
        first, second = self.atoms.searchsorted(first), self.atoms.searchsorted(second)
        runs = [np.array([[0], [1]]), *(self._runs(place, own) for place, own in enumerate(binnings, 1))]
        self.start, self.stop = np.hstack(runs)
        self.column, self.has_pairs = self.atoms[self.start] // CODES, depth == 2
        if self.has_pairs:
            check_pairs([own.shape[1] for own in runs[1:]])
        self._sums = sums = np.zeros((3, len(self.atoms) + 1 if self.has_pairs else 2, len(self.atoms) + 1))
        sums[:, first + 1, second + 1] = counts
        if self.has_pairs:
            sums[:, second + 1, first + 1] = counts
        np.cumsum(sums.cumsum(1), 2, out=sums)

    def _runs(self, place: int, binning: Binning) -> Array:
        """The starts and stops of a column's conditions: each bin, each range, null and not null."""
        own = (self.atoms // CODES == place).nonzero()[0]
        codes = self.atoms[own] % CODES
        bins = own[codes >= FIRST_BIN]
        runs: list[Any] = []
        if len(own) > 1:
            runs.append([bins, bins + 1])
        if len(own) > 1 and codes[0] == NULL:
            runs.append([own[:2], [own[1], own[-1] + 1]])
        if binning.cuts and len(bins):
            joints = np.cumsum([0, *(cut in binning.joints for cut in binning.cuts)])
            _, starts = np.unique(joints[codes[codes >= FIRST_BIN] - FIRST_BIN], return_index=True)
            ends = np.append(bins[starts], bins[-1] + 1)
            start, stop = (ends[side] for side in np.triu_indices(len(ends), 1))
            runs.append(np.array([start, stop])[:, stop - start < len(bins)])
        return np.unique(np.hstack([np.zeros((2, 0), np.intp), *runs]), axis=1)

    def against(self, conditions: Array | int, start: Array, stop: Array) -> Array:
        """The counts of each of `conditions` with each run of atoms. With no pairs, only 0 may be among them."""
        within = self._sums[:, self.stop[conditions]] - self._sums[:, self.start[conditions]]
        return np.asarray(within.take(stop, -1) - within.take(start, -1))

    def shares(self, pair: Array) -> Array:
        """The share of a slice's counts that meets each condition.

        That is exact in the slice's own columns, and for a slice of one condition. Otherwise it would take a table
        of three columns, so the larger of the shares in the slice's two parents stands in.
        """
        parents = pair[pair > 0] if self.has_pairs else np.zeros(1, np.intp)
        counts = self.against(parents, self.start, self.stop)
        shares = quotient(counts, counts[..., :1], 0.0).max(1)
        for own, other in (pair, pair[::-1]):
            if own:
                ends = self.start[own], self.stop[own]
                counts = self.against(other, self.start.clip(*ends), self.stop.clip(*ends))
                shares = np.where(self.column == self.column[own], quotient(counts, counts[:, [own]], 0.0), shares)
        return np.asarray(shares)


def search(numbers: Array, counts: Array, binnings: Sequence[Binning], depth: int, min_rows: int, n: int) -> Found:
    """`counts` are the rows, trials and mistakes of the slices that `numbers` name, each a pair of atoms."""
    table = _Table(numbers, counts, binnings, depth)
    firsts = np.arange(len(table.start) if table.has_pairs else 1)
    boxes = table.against(firsts, table.start, table.stop)
    whole, rows, trials = boxes[:, 0, :1], boxes[ROWS], boxes[TRIALS]
    is_tried = (table.column[firsts, None] < table.column) & (rows >= min_rows) & (trials > 0) & (trials < trials[0, 0])
    tried = int(is_tried.sum())
    bar = NormalDist().inv_cdf(LEVEL / 2 / max(tried, 1)) ** 2
    # Pearson's statistic is cheaper, and never under half of G.
    excess = boxes[MISTAKES] * whole[TRIALS] - trials * whole[MISTAKES]
    spread = whole[MISTAKES] * (whole[TRIALS] - whole[MISTAKES]) * trials * (whole[TRIALS] - trials)
    pairs = np.array((is_tried & (excess > 0) & (2 * whole[TRIALS] * excess**2 > bar * spread)).nonzero())
    own = boxes[:, pairs[0], pairs[1]]
    evidence, passes = _evidence(own, whole), _passes(pairs, own, boxes[:, 0], bar)
    ranked = passes.nonzero()[0][np.argsort(-evidence[passes], kind="stable")]
    listed = ranked[_distinct(table, pairs[:, ranked], own[:, ranked], boxes[:, 0], bar, n)]
    p_value = normal.p_value(np.sqrt(evidence[listed])) * tried
    conditions = np.stack([table.atoms[end[pairs[:, listed].T]] for end in (table.start, table.stop - 1)], -1)
    return Found(conditions, own[:, listed], whole, p_value, table.atoms, tried)


def _passes(pairs: Array, counts: Array, singles: Array, bar: float) -> Array:
    """A pair must be worse than the rest of each of its parents too, or the parent alone is the finding.

    `singles` are the counts of each condition by itself.
    """
    wholes = (np.zeros(1, np.intp), pairs[0], pairs[1] * (pairs[0] > 0))
    return np.asarray(np.all([_evidence(counts, singles[:, whole]) > bar for whole in wholes], 0))


def _distinct(table: _Table, pairs: Array, counts: Array, singles: Array, bar: float, n: int) -> list[int]:
    """Take the strongest, set its rows aside, and keep the others that still pass and have most of their excess."""
    listed: list[int] = []
    alive, excess = np.arange(counts.shape[1]), _excess(counts, singles[:, :1])
    while len(alive) and len(listed) < n:
        listed.append(alive[0])
        shares, taken = table.shares(pairs[:, alive[0]]), counts[:, :1]
        counts = np.maximum(counts - taken * shares[:, pairs[0, alive]] * shares[:, pairs[1, alive]], 0)
        singles = np.maximum(singles - taken * shares, 0)
        stays = _passes(pairs[:, alive], counts, singles, bar) & (_excess(counts, singles[:, :1]) > excess[alive] / 2)
        stays[0] = False
        alive, counts = alive[stays], counts[:, stays]
    return listed


def _excess(part: Array, whole: Array) -> Array:
    rest = whole - part
    return np.asarray(part[MISTAKES] - part[TRIALS] * quotient(rest[MISTAKES], rest[TRIALS], np.inf).clip(0, 1))


def _evidence(part: Array, whole: Array) -> Array:
    """The likelihood-ratio statistic G of a part against the rest, or 0 if it is no worse.

    Half a mistake is given back, without which the tail is too thin where mistakes are few.
    """
    _, n, mistakes = whole
    own, wrong = part[TRIALS], part[MISTAKES] - 0.5
    cells = _xlogx(wrong) + _xlogx(own - wrong) + _xlogx(mistakes - wrong) + _xlogx(n - own - mistakes + wrong)
    margins = _xlogx(own) + _xlogx(n - own) + _xlogx(mistakes) + _xlogx(n - mistakes) - _xlogx(n)
    return np.asarray(2 * (cells - margins) * (wrong * n > own * mistakes))


def _xlogx(x: Array) -> Array:
    return np.asarray(x * np.log(np.where(x > 0, x, 1)))
