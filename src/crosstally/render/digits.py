"""How many decimals a table needs, so that rounding hides no interval and no change."""

from __future__ import annotations

from collections.abc import Mapping

import polars as pl

from crosstally.errors import CrosstallyError

# A difference past this decimal is the noise of floats, or less than one row in a billion.
_MOST = 9


class AtLeast(int):
    """Decimals that the user did not fix, and that grow where they must."""


def decimals(figures: Mapping[str, pl.Series], digits: int) -> dict[str, int]:
    """For each column. All grow together until each interval's ends differ, and a change until it is not zero."""
    if not isinstance(digits, int) or not 0 <= digits <= 17:
        raise CrosstallyError(f"digits must be a whole number from 0 to 17, not {digits!r}.")
    if not isinstance(digits, AtLeast):
        return dict.fromkeys(figures, digits)
    floats = {name: column for name, column in figures.items() if column.dtype.is_float()}
    stems = [name.removesuffix("low") for name in floats if name.endswith("low")]
    ends = [(floats[f"{stem}low"], floats[f"{stem}high"]) for stem in stems if f"{stem}high" in floats]
    shared = _telling_apart(ends, digits)
    changes = {name: column for name, column in floats.items() if "delta" in name.split("_")}
    own = {name: _telling_apart([(column, column * 0)], shared) for name, column in changes.items()}
    return dict.fromkeys(figures, shared) | own


def _telling_apart(pairs: list[tuple[pl.Series, pl.Series]], least: int) -> int:
    def merges(a: pl.Series, b: pl.Series, digits: int) -> bool:
        # Either way that a tie may be rounded.
        alike = [(a + nudge).round(digits) == (b + nudge).round(digits) for nudge in (-1e-13, 1e-13)]
        return bool(((alike[0] | alike[1]) & ((a - b).abs().fill_nan(0) > 10.0**-_MOST)).any())

    return next((n for n in range(least, _MOST) if not any(merges(a, b, n) for a, b in pairs)), _MOST)
