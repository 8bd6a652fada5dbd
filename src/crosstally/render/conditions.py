"""A run of one column's bins as a condition in SQL."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from crosstally.model.slicing import CODES, FIRST_BIN, NULL, Binning
from crosstally.util.codes import Array


def condition(column: str, literal: Callable[[Any], str], binning: Binning, first: int, last: int, atoms: Array) -> str:
    """The condition of the atoms from `first` to `last`. `atoms` are those with rows, beyond which a range is open."""
    own = atoms[(atoms // CODES == first // CODES) & (atoms % CODES != NULL)]
    if first % CODES == NULL:
        return f"{column} IS NULL"
    low, high = first % CODES - FIRST_BIN, last % CODES - FIRST_BIN
    if first == own[0] and last == own[-1]:
        return f"{column} IS NOT NULL"
    if not binning.cuts:
        return f"{column} = {literal(binning.values[low])}"
    above, below = binning.cuts[max(low - 1, 0)], binning.cuts[min(high, len(binning.cuts) - 1)]
    if low == high and (above.at, above.strict, below.strict) == (below.at, False, True):
        return f"{column} = {literal(above.at)}"
    bounds = [f"{column} {'>' if above.strict else '>='} {literal(above.at)}"] * bool(low and first > own[0])
    bounds += [f"{column} {'<=' if below.strict else '<'} {literal(below.at)}"] * bool(last < own[-1])
    return " AND ".join(bounds)
