"""How far an interval reaches for an average over sets of labels, where the row is the draw and not the label.

The cells of rows give the variance of anything that is a ratio of sums over rows. An average over labels has the
variance that it would have if they were independent, times the factor by which that understates the micro average's.
"""

from __future__ import annotations

import numpy as np

from crosstally.derive.arrays import ArrayAlgebra
from crosstally.derive.sets import LabelSets
from crosstally.formulas.counts import OUTCOMES, SAMPLES, Counts, Metric
from crosstally.inference.margins import reach
from crosstally.inference.sample import Sample
from crosstally.inference.sensitivity import Sensitivity
from crosstally.util.codes import Array, quotient, sums

_HAMMING = Metric("hamming", "class", lambda c: (c.fp + c.fn, c.tp + c.fp + c.fn + c.tn))


def set_margins(sample: Sample, sets: LabelSets, metric: Metric, scope: str) -> tuple[Array, Array]:
    """The reach down and up for each group."""
    model, slots, terms, clusters = sample.models[0], sample.slots, sets.row_terms(), sample.clusters
    counts = Counts(ArrayAlgebra(), *(terms[name] for name in OUTCOMES))
    if scope == SAMPLES:
        value = metric.value(counts, sets.options.zero_division)
        parts = np.nan_to_num(value), 1.0 - np.isnan(value)
    else:
        parts = (_HAMMING if metric.kind == "matrix" else metric).formula(counts)
    ratio, whole, variance = _of_rows(sets, *parts)
    group, z = sets.row_cells.group, np.full(sets.groups, sample.z)
    design = clusters and clusters.design(quotient(parts[0] - ratio[group] * parts[1], whole[group], 0.0), parts[1])
    if metric.kind == "matrix" or scope == SAMPLES or (scope == "micro" and sets.reported[:-1].all()):
        rows = quotient(whole**2, sums(sets.row_cells.group, sets.row_cells.count_sq * parts[1] ** 2, sets.groups), 0.0)
        z *= np.sqrt(design.inflation(sample.z)) if design else 1
        contrary = z * z / (rows + z * z)
        return reach(ratio * contrary, variance, z), reach((1 - ratio) * contrary, variance, z)
    # What one label of one row adds to the micro average, by its outcome.
    units = (metric.formula(Counts(ArrayAlgebra(), *unit)) for unit in np.eye(len(OUTCOMES)))
    micro = [quotient(top - ratio * bottom, whole, 0.0)[slots.group] for top, bottom in units]
    is_label = slots.code < len(sets.classes)
    dependence = np.maximum(quotient(variance, _if_independent(model, micro, is_label), 1.0), 1)
    removing = model.of_removing(metric, scope).of
    variance = _if_independent(model, [removing[name] for name in OUTCOMES], slots.reported) * dependence
    bias = sums(slots.group, sum(model.terms[name] * removing[name] for name in OUTCOMES) * slots.reported, sets.groups)
    if design:
        inflation = sample.over_labels(design, removing, variance).inflation(sample.z)
        z, bias = z * np.sqrt(inflation), model.bias_of_draws(bias, inflation)
    contrary = (z * z)[slots.group]
    adding = model.of_adding(metric, scope, contrary).of
    # A contrary row is wrong about as many labels as a usual row has.
    labels = np.maximum(
        quotient(sums(sets.row_cells.group, terms["rows"] * counts.support, sets.groups), sets.totals(), 1.0), 1
    )
    move = np.stack([adding[name] for name in OUTCOMES]) * slots.reported * contrary * model.row_weight
    worst = [np.maximum(sign * move, 0).max(0) for sign in (-1, 1)]
    down, up = (
        np.minimum(np.maximum.reduceat(w, slots.starts) * labels, np.add.reduceat(w, slots.starts)) for w in worst
    )
    return reach(down, variance, z) + np.maximum(bias, 0), reach(up, variance, z) + np.maximum(-bias, 0)


def _of_rows(sets: LabelSets, top: Array, bottom: Array) -> tuple[Array, Array, Array]:
    """For each group: the ratio of two sums over its rows, the second sum, and the ratio's variance."""
    cells = sets.row_cells
    above, below = (sums(cells.group, cells.count * part, sets.groups) for part in (top, bottom))
    ratio = quotient(above, below, 0.0)
    spread = sums(cells.group, cells.count_sq * (top - ratio[cells.group] * bottom) ** 2, sets.groups)
    return ratio, below, quotient(spread, below**2, 0.0)


def _if_independent(model: Sensitivity, effects: list[Array], included: Array) -> Array:
    squares, effect = np.stack([model.squares[name] for name in OUTCOMES]), np.stack(effects)
    centred = effect - quotient((squares * effect).sum(0), squares.sum(0), 0.0)
    return sums(model.slots.group, (squares * centred**2).sum(0) * included, model.slots.matrix.groups)
