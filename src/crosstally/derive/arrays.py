"""The formulas on NumPy arrays, for scoring many versions of one matrix at once."""

from __future__ import annotations

import numpy as np

from crosstally.util.codes import Array, quotient


class ArrayAlgebra:
    """A term has a row for each class and a column for each version. Undefined is NaN."""

    def total(self, term: Array) -> Array:
        return np.asarray(term.sum(0, keepdims=True))

    def mean(self, term: Array) -> Array:
        return self.divide(self.total(self.first_defined(term, 0)), self.total(1.0 - np.isnan(term)))

    def first_defined(self, term: Array, otherwise: Array | float) -> Array:
        return np.where(np.isnan(term), otherwise, term)

    def divide(self, numerator: Array, denominator: Array, otherwise: float = np.nan) -> Array:
        return quotient(numerator, denominator, otherwise)
