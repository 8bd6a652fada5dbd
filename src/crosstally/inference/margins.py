"""How far an interval reaches on each side of a score, or of the difference between two models' scores.

This is Wilson's interval made general. Wilson's reaches `D/2 + sqrt(z²V + D²/4)` from a proportion, where V
is its variance and D is how far z² contrary rows would move it. For any other score, V comes from the
jackknife and D from those rows landing in the class where they matter most. Scores averaged over small
classes are biased, so the interval is also stretched over the jackknife's estimate of the bias.
"""

from __future__ import annotations

from collections.abc import Sequence
from statistics import NormalDist

import numpy as np

from crosstally.derive.classes import Slots
from crosstally.formulas.counts import Metric
from crosstally.inference.sensitivity import Sensitivity
from crosstally.util.codes import Array


def normal_quantile(level: float) -> float:
    return NormalDist().inv_cdf((1 + level) / 2)


def group_margins(models: Sequence[Sensitivity], metric: Metric, scope: str, z: float) -> tuple[Array, Array]:
    """The reach down and up for each group: of one model's score, or of the second's minus the first's."""
    slots, matrix = models[0].slots, models[0].slots.matrix
    effect = _difference(
        [model.of_removing(metric, scope).on_group(slots.actual, model.slots.predicted) for model in models]
    )
    variance = np.bincount(matrix.group, matrix.count_sq * effect**2, matrix.groups)
    # Derivatives, which is what ordinal metrics have, sum to nothing but rounding error.
    bias = np.bincount(matrix.group, matrix.count * effect, matrix.groups) * (not metric.ordinal)
    adding = [model.of_adding(metric, scope, z * z) for model in models]
    own, other = _neighbours(slots)
    moves = [
        _difference([effects.on_group(actual, side) for effects, side in zip(adding, sides, strict=False)])
        for actual, wrong in ((own, other), (other, own))
        for sides in ((actual, wrong), (wrong, actual))
    ]
    # Nothing is actually of the class "no prediction".
    real = np.stack([slots.code[actual] < len(matrix.classes) for actual in (own, own, other, other)])
    move = np.where(real, moves, 0.0) * z * z * models[0].row_weight
    down, up = (np.maximum.reduceat((sign * move).max(0), slots.starts) for sign in (-1, 1))
    return reach(down, variance, z) + np.maximum(bias, 0), reach(up, variance, z) + np.maximum(-bias, 0)


def class_margins(models: Sequence[Sensitivity], metric: Metric, z: float) -> tuple[Array, Array]:
    """The same for each slot's own score."""
    slots, matrix = models[0].slots, models[0].slots.matrix
    removing = [model.of_removing(metric, "class") for model in models]
    sides = [slots.actual, *(model.slots.predicted for model in models)]
    size = len(slots.code)
    variance, untouched = (np.zeros(size), matrix.totals(squares=True)[slots.group])
    for position, slot in enumerate(sides):
        amount = matrix.count_sq * np.all([slot != earlier for earlier in sides[:position]], axis=0)
        effect = _difference([e.on_class(slot, slots.actual, p) for e, p in zip(removing, sides[1:], strict=True)])
        variance += np.bincount(slot, amount * effect**2, size)
        untouched = untouched - np.bincount(slot, amount, size)
    variance += np.maximum(untouched, 0) * _difference([effects.of["tn"] for effects in removing]) ** 2
    adding = [model.of_adding(metric, "class", z * z) for model in models]
    disagreements = (("tp", "fn"), ("fn", "tp"), ("fp", "tn"), ("tn", "fp"))
    moves = [_difference([e.of[name] for e, name in zip(adding, pair, strict=False)]) for pair in disagreements]
    move = np.stack(moves) * z * z * models[0].row_weight
    return reach(-move.min(0), variance, z), reach(move.max(0), variance, z)


def _difference(values: Sequence[Array]) -> Array:
    return values[0] if len(values) == 1 else values[1] - values[0]


def reach(move: Array, variance: Array, z: float) -> Array:
    half = np.maximum(move, 0) / 2
    return np.asarray(half + np.sqrt(z * z * variance + half * half))


def _neighbours(slots: Slots) -> tuple[Array, Array]:
    """Each slot, and a class to mistake it for: the next in its group, or "no prediction" if it is alone."""
    own, start = np.arange(len(slots.code)), slots.starts[slots.group]
    classes = np.bincount(slots.group)[slots.group] - 1
    return own, np.where(classes > 1, start + (own - start + 1) % np.maximum(classes, 1), start + classes)
