"""The normal distribution's two tails, and Wilson's interval."""

from __future__ import annotations

import math
from statistics import NormalDist

import numpy as np

from crosstally.util.codes import Array


def p_value(statistic: Array) -> Array:
    """Two-sided, of a statistic that is not negative."""
    return np.asarray(np.vectorize(math.erfc, "d")(statistic / math.sqrt(2)))


def quantile(level: float) -> float:
    """The z of an interval that holds `level` of the distribution."""
    return NormalDist().inv_cdf((1 + level) / 2)


def wilson(share: Array, n: Array, z: float) -> Array:
    """Two rows: the low ends and the high ends."""
    centre, reach = n * share + z * z / 2, z * np.sqrt(np.maximum(n * share * (1 - share), 0) + z * z / 4)
    return np.stack([(centre + side * reach) / (n + z * z) for side in (-1, 1)])
