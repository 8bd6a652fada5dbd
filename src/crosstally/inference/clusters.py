"""Rows that share a key are one draw. What that costs a figure is one number: how many rows are worth one.

Each row's effect on the figure is summed by cluster. The squares of those sums, over the squares of the rows' own
effects, are the design effect. Every interval is then the one for independent rows, with that many times fewer.
"""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple, TypeAlias

import numpy as np

from crosstally.inference import student
from crosstally.util.codes import Array, factorize, quotient, sums


class Sums(NamedTuple):
    """Over each cluster's rows."""

    size: Array  # the weight of those that the figure rests on
    squares: Array  # their squared weights
    moved: Array  # weight times effect
    variance: Array  # the squares of that


Term: TypeAlias = Callable[[Sums], Array]


@dataclass(frozen=True)
class Design:
    """An entry for each figure."""

    clustered: Array  # its variance over clusters
    independent: Array  # and over rows
    correlation: Array  # of two rows in one cluster
    clusters: Array  # Kish's effective number of those that it rests on
    worst: Array  # the design effect if each cluster's rows were copies of one
    witnesses: Array  # the effective number of clusters whose rows vary

    @classmethod
    def of(cls, total: Callable[[Term, int], Array]) -> Design:
        """`total` sums a term over each figure's clusters. It is told the term's degree in the rows' effects."""
        size_sq, squares = total(lambda c: c.size**2, 0), total(lambda c: c.squares, 0)
        variance, worst = total(lambda c: c.variance, 2), np.maximum(quotient(size_sq, squares, 1.0), 1)
        together = total(lambda c: quotient(c.moved**2 - c.variance, c.size, 0.0), 2)
        pairs = total(lambda c: quotient(c.size**2 - c.squares, c.size, 0.0), 0)
        return cls(
            clustered=total(lambda c: c.moved**2, 2),
            independent=variance,
            correlation=quotient(together * squares, pairs * variance, 0.0).clip(0, 1),
            clusters=quotient(total(lambda c: c.size, 0) ** 2, size_sq, 0.0),
            worst=worst,
            witnesses=quotient(variance**2, total(lambda c: c.variance**2, 4), 0.0),
        )

    @cached_property
    def effect(self) -> Array:
        # A few large clusters can agree by luck, so they are taken to be no less alike inside than the rest.
        measured = np.maximum(self._observed, 1 + (self.worst - 1) * self.correlation)
        measured *= self.clusters / np.maximum(self.clusters - 1, 1e-9)
        # Where few clusters hold a mistake, little shows that mistakes do not come by the cluster.
        doubt = 0.5 ** np.maximum(self.witnesses - 1, 0)
        return np.asarray(np.maximum(measured + doubt * np.maximum(self.worst - measured, 0), 1))

    def inflation(self, z: float) -> Array:
        """The effect with Student's allowance for few clusters, up to where each cluster counts as one row."""
        allowed = self.effect * (student.quantile(z, self.clusters - 1) / z) ** 2
        return np.asarray(np.minimum(allowed, np.maximum(self.worst, self._observed)))

    def p_value(self, statistic: Array) -> Array:
        """The t test, from the z statistic of independent rows. One cluster has none."""
        found = student.p_value(statistic / np.sqrt(self.effect), self.clusters - 1)
        return np.where(self.clusters > 1 + 1e-9, found, np.nan)

    @property
    def _observed(self) -> Array:
        return quotient(self.clustered, self.independent, 1.0)


@dataclass(frozen=True)
class Clusters:
    """Entries, each some rows that are alike, by cluster. A key that is in two groups is a cluster of each."""

    groups: int
    group: Array  # of each cluster
    place: Array  # each entry's cluster
    amount: Array  # its rows, or their weight
    squares: Array

    @classmethod
    def of(cls, groups: int, group: Array, key: Array, amount: Array, squares: Array) -> Clusters:
        radix = int(key.max(initial=0)) + 1
        found, place = factorize(group * radix + key, groups * radix)
        return cls(groups, found // radix, place, amount.astype(np.float64), squares.astype(np.float64))

    def each(self, values: Array) -> Array:
        """The entries' values, summed by cluster."""
        return sums(self.place, values, len(self.group))

    def total(self, of_clusters: Array) -> Array:
        return sums(self.group, of_clusters, self.groups)

    def design(self, effect: Array, rests_on: Array | float = 1.0) -> Design:
        """For each group's figure, which a unit of an entry's weight moves by `effect`."""
        group = self.group[self.place]
        whole, moved = (sums(group, values, self.groups) for values in (self.amount, self.amount * effect))
        effect = without_rounding(effect - quotient(moved, whole, 0.0)[group], whole[group])
        of_rows = (self.amount * rests_on, self.squares * rests_on**2, self.amount * effect, self.squares * effect**2)
        each = Sums(*map(self.each, of_rows))
        return Design.of(lambda term, _: self.total(term(each)))


def without_rounding(effect: Array, weight: Array) -> Array:
    """A figure that nothing moves must not seem to vary. `weight` is that of all its rows."""
    return np.asarray(effect * (np.abs(effect) * weight > 1e-7))
