"""How far an interval reaches on each side of a score, or of the difference between two models' scores.

This is Wilson's interval made general. Wilson's reaches `D/2 + sqrt(z²V + D²/4)` from a proportion, where V
is its variance and D is how far z² contrary rows would move it. For any other score, V comes from the
jackknife and D from those rows landing in the class where they matter most. Scores averaged over small
classes are biased, so the interval is also stretched over the jackknife's estimate of the bias.
"""

from __future__ import annotations

import numpy as np

from crosstally.derive.classes import Slots
from crosstally.formulas.counts import Metric
from crosstally.inference.sample import Sample
from crosstally.inference.sensitivity import difference, group_effects
from crosstally.util.codes import Array


def group_margins(sample: Sample, metric: Metric, scope: str) -> tuple[Array, Array]:
    """The reach down and up for each group: of one model's score, or of the second's minus the first's."""
    models, slots, matrix = sample.models, sample.slots, sample.slots.matrix
    effect, inflation = group_effects(models, metric, scope), sample.group_inflation(metric, scope)
    z = sample.z * np.sqrt(inflation)
    contrary = (z * z)[slots.group]
    variance = np.bincount(matrix.group, matrix.count_sq * effect**2, matrix.groups)
    # Derivatives, which is what ordinal metrics have, sum to nothing but rounding error.
    bias = np.bincount(matrix.group, matrix.count * effect, matrix.groups) * (not metric.ordinal)
    bias = models[0].bias_of_draws(bias, inflation)
    adding = [model.of_adding(metric, scope, contrary) for model in models]
    own, other = _neighbours(slots)
    moves = [
        difference([effects.on_group(actual, side) for effects, side in zip(adding, sides, strict=False)])
        for actual, wrong in ((own, other), (other, own))
        for sides in ((actual, wrong), (wrong, actual))
    ]
    # Nothing is actually of the class "no prediction".
    real = np.stack([slots.code[actual] < len(matrix.classes) for actual in (own, own, other, other)])
    move = np.where(real, moves, 0.0) * contrary * models[0].row_weight
    down, up = (np.maximum.reduceat((sign * move).max(0), slots.starts) for sign in (-1, 1))
    return reach(down, variance, z) + np.maximum(bias, 0), reach(up, variance, z) + np.maximum(-bias, 0)


def class_margins(sample: Sample, metric: Metric) -> tuple[Array, Array]:
    """The same for each slot's own score."""
    models, slots, matrix = sample.models, sample.slots, sample.slots.matrix
    z = sample.z * np.sqrt(sample.class_inflation(metric))
    removing = [model.of_removing(metric, "class") for model in models]
    sides = [slots.actual, *(model.slots.predicted for model in models)]
    size = len(slots.code)
    variance, untouched = (np.zeros(size), matrix.totals(squares=True)[slots.group])
    for position, slot in enumerate(sides):
        amount = matrix.count_sq * np.all([slot != earlier for earlier in sides[:position]], axis=0)
        effect = difference([e.on_class(slot, slots.actual, p) for e, p in zip(removing, sides[1:], strict=True)])
        variance += np.bincount(slot, amount * effect**2, size)
        untouched = untouched - np.bincount(slot, amount, size)
    variance += np.maximum(untouched, 0) * difference([effects.of["tn"] for effects in removing]) ** 2
    adding = [model.of_adding(metric, "class", z * z) for model in models]
    disagreements = (("tp", "fn"), ("fn", "tp"), ("fp", "tn"), ("tn", "fp"))
    moves = [difference([e.of[name] for e, name in zip(adding, pair, strict=False)]) for pair in disagreements]
    move = np.stack(moves) * z * z * models[0].row_weight
    return reach(-move.min(0), variance, z), reach(move.max(0), variance, z)


def reach(move: Array, variance: Array, z: Array) -> Array:
    half = np.maximum(move, 0) / 2
    return np.asarray(half + np.sqrt(z * z * variance + half * half))


def _neighbours(slots: Slots) -> tuple[Array, Array]:
    """Each slot, and a class to mistake it for: the next in its group, or "no prediction" if it is alone."""
    own, start = np.arange(len(slots.code)), slots.starts[slots.group]
    classes = np.bincount(slots.group)[slots.group] - 1
    return own, np.where(classes > 1, start + (own - start + 1) % np.maximum(classes, 1), start + classes)
