"""Student's t, for any degrees of freedom from 1 up, whole or not."""

from __future__ import annotations

import math
from functools import cache

import numpy as np

from crosstally.util.codes import Array


def p_value(statistic: Array, freedom: Array) -> Array:
    """Two-sided, by Craig's integral: the mean over a quarter turn of (1 + t² / (v sin² x)) ^ (-v / 2)."""
    freedom = np.maximum(freedom, 1)
    sines, weights = _quarter_turn()
    ratio = (statistic**2 / freedom)[..., None] / sines**2
    return np.asarray(np.exp(-freedom[..., None] / 2 * np.log1p(ratio)) @ weights).clip(0, 1)


def quantile(z: float, freedom: Array) -> Array:
    """The point that leaves as much in the tail as `z` does of the normal distribution."""
    return np.asarray(np.exp(np.interp(1 / np.maximum(freedom, 1), *_log_quantiles(z))))


@cache
def _quarter_turn() -> tuple[Array, Array]:
    """Gauss's nodes, squared to crowd them where a small statistic makes the integrand steep."""
    nodes, weights = np.polynomial.legendre.leggauss(48)
    nodes = (nodes + 1) / 2
    return np.sin(np.pi / 2 * nodes**2), weights * nodes


@cache
def _log_quantiles(z: float) -> tuple[Array, Array]:
    """By bisection, at even steps of 1 / freedom, in which the logarithm is nearly straight."""
    inverse, tail = np.linspace(1e-12, 1, 129), math.erfc(z / math.sqrt(2))
    found, step = np.full(len(inverse), math.log(z)), 32.0
    while (step := step / 2) > 1e-9:
        found += step * (p_value(np.exp(found + step), 1 / inverse) > tail)
    return inverse, found
