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


class NumpyRows:
    """The terms of scores, with an entry for each row."""

    def log(self, term: Array) -> Array:
        return np.asarray(np.log(term))

    def floor(self, term: Array) -> Array:
        return np.asarray(np.floor(term))

    def abs(self, term: Array) -> Array:
        return np.asarray(np.abs(term))

    def sign(self, term: Array) -> Array:
        return np.asarray(np.sign(term))

    def clip(self, term: Array, low: float, high: float) -> Array:
        return term.clip(low, high)

    def flag(self, condition: Array) -> Array:
        return condition.astype(np.float64)

    def divide(self, numerator: Array, denominator: Array) -> Array:
        return quotient(numerator, denominator, 0.0)
