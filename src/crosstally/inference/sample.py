"""The design effects of a matrix's figures: of one model's, or of the difference between two."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from crosstally.derive.arrays import ArrayAlgebra
from crosstally.derive.classes import Slots
from crosstally.derive.sets import LabelSets
from crosstally.formulas.counts import Counts, Metric
from crosstally.inference.clusters import Clusters, Design, Sums, Term, without_rounding
from crosstally.inference.sensitivity import Sensitivity, difference, group_effects
from crosstally.util.codes import Array, factorize, quotient, sums

# By whether a row is of the class, and then whether it is predicted to be.
_OUTCOME = ("tn", "fp", "fn", "tp")


@dataclass(frozen=True)
class _Meetings:
    """Each class in each cluster where it occurs. The tables have a row for each outcome, all models' together."""

    slot: Array
    cluster: Array
    amount: Array
    squares: Array

    def summed(self, of_slots: Array, table: Array) -> Array:
        """One of the tables, weighed by outcome and slot, and summed over the outcomes."""
        return np.asarray(np.einsum("ij,ij->j", of_slots.take(self.slot, 1), table))


@dataclass(frozen=True)
class Sample:
    """The models of one matrix. If its rows are independent, every inflation is 1."""

    models: Sequence[Sensitivity]
    z: float

    @property
    def slots(self) -> Slots:
        return self.models[0].slots

    @cached_property
    def clusters(self) -> Clusters | None:
        matrix = self.slots.matrix
        cells = matrix.row_cells if isinstance(matrix, LabelSets) else matrix
        if cells.cluster is None:
            return None
        return Clusters.of(matrix.groups, cells.group, cells.cluster, cells.count, cells.count_sq)

    def group_inflation(self, metric: Metric, scope: str) -> Array:
        if self.clusters is None:
            return np.ones(self.slots.matrix.groups)
        return self.clusters.design(group_effects(self.models, metric, scope)).inflation(self.z)

    def class_inflation(self, metric: Metric) -> Array:
        """For each slot."""
        if self.clusters is None or not metric.has_interval:
            return np.ones(len(self.slots.code))
        return self._class_design(self.clusters, metric).inflation(self.z)

    def over_labels(self, design: Design, effects: Mapping[str, Array], independent: Array) -> Design:
        """`design` for an average over sets of labels, with each slot's `effects` by outcome."""
        slots, clusters = self.slots, self.clusters
        assert clusters is not None
        effect = np.stack([effects[name] for name in _OUTCOME]) * slots.reported
        met, rows = self._meetings, clusters.each(clusters.amount)
        moved = sums(met.cluster, met.summed(effect - effect[0], met.amount), len(rows))
        moved += rows * np.add.reduceat(effect[0], slots.starts)[clusters.group]
        moved -= rows * quotient(clusters.total(moved), clusters.total(rows), 0.0)[clusters.group]
        return replace(design, clustered=clusters.total(moved**2), independent=independent)

    def _class_design(self, clusters: Clusters, metric: Metric) -> Design:
        slots, met, size = self.slots, self._meetings, len(self.slots.code)
        effect, rests_on = self._by_outcome(metric)
        rows, squares = clusters.each(clusters.amount), clusters.each(clusters.squares)

        def elsewhere(of_clusters: Array) -> Array:
            """The sum over the clusters that do not meet a class, whose rows are all its true negatives."""
            everywhere = clusters.total(of_clusters)[slots.group]
            rest = everywhere - sums(met.slot, of_clusters[met.cluster], size)
            return np.asarray(rest * (rest > everywhere * 1e-12))

        amounts = np.stack([sums(met.slot, amount, size) for amount in met.amount])
        amounts[0] += elsewhere(rows)
        weight = (amounts * rests_on).sum(0)
        effect = without_rounding(effect - quotient((amounts * effect).sum(0), weight, 0.0), weight) * rests_on
        factors = zip((rests_on, rests_on, effect, effect**2), (met.amount, met.squares) * 2, strict=True)
        each = Sums(*(met.summed(factor, table) for factor, table in factors))

        def total(term: Term, degree: int) -> Array:
            apart = (
                effect[0] ** degree * elsewhere(term(Sums(rows, squares, rows, squares))) if rests_on[0].any() else 0
            )
            return np.asarray(sums(met.slot, term(each), size) + apart)

        return Design.of(total)

    def _by_outcome(self, metric: Metric) -> tuple[Array, Array]:
        """For each outcome and slot: a row's effect, and whether it is among the rows that the figure rests on."""
        actual, *predicted = np.indices((2,) * (len(self.models) + 1)).reshape(len(self.models) + 1, -1)
        units = Counts(ArrayAlgebra(), **dict(zip(_OUTCOME, np.eye(len(_OUTCOME)), strict=True)))
        counted = np.ones(len(_OUTCOME), np.bool_) if metric.ratio_of else metric.formula(units)[1] > 0
        removing = (model.of_removing(metric, "class").of for model in self.models)
        tables = [np.stack([of[name] for name in _OUTCOME]) for of in removing]
        effect = difference([table[2 * actual + own] for table, own in zip(tables, predicted, strict=True)])
        rests_on = np.any([counted[2 * actual + own] for own in predicted], axis=0)
        return effect, np.broadcast_to(rests_on[:, None], effect.shape).astype(np.float64)

    @cached_property
    def _meetings(self) -> _Meetings:
        slots, matrix, clusters = self.slots, self.slots.matrix, self.clusters
        assert clusters is not None
        sides, count = [slots.actual, *(model.slots.predicted for model in self.models)], len(clusters.group)
        # A cell is listed once for each class that it names.
        firsts = [
            np.all([slot != earlier for earlier in [-1, *sides[:place]]], axis=0).nonzero()[0]
            for place, slot in enumerate(sides)
        ]
        cell, slot = np.concatenate(firsts), np.concatenate([s[first] for s, first in zip(sides, firsts, strict=True)])
        found, place = factorize(slot * count + self._cluster_of_cells(clusters)[cell], len(slots.code) * count)
        outcome = sum((side[cell] == slot) << bit for bit, side in enumerate(reversed(sides)))
        met_slot, met_cluster = np.divmod(found, max(count, 1))

        def table(of_cells: Array, of_rows: Array) -> Array:
            shape = (2 ** len(sides), len(found))
            amounts = sums(outcome * len(found) + place, of_cells[cell], shape[0] * shape[1]).reshape(shape)
            amounts[0] = np.maximum(clusters.each(of_rows)[met_cluster] - amounts.sum(0), 0)
            return amounts

        amount = table(matrix.count, clusters.amount)
        squares = table(matrix.count_sq, clusters.squares) if matrix.weighted else amount
        return _Meetings(met_slot, met_cluster, amount, squares)

    def _cluster_of_cells(self, clusters: Clusters) -> Array:
        matrix = self.slots.matrix
        if not isinstance(matrix, LabelSets):
            return clusters.place
        # Every cell of a label has its rows' cell in the same cluster, so both are numbered alike.
        rows = matrix.row_cells
        assert matrix.cluster is not None
        assert rows.cluster is not None
        group, key = np.append(matrix.group, rows.group), np.append(matrix.cluster, rows.cluster)
        return Clusters.of(matrix.groups, group, key, matrix.count, matrix.count_sq).place[: len(matrix.group)]
