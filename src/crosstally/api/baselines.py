"""The part of a baseline that a run is set against."""

from __future__ import annotations

import re
from collections.abc import Sequence
from dataclasses import replace

import polars as pl

from crosstally.api.call import key_column
from crosstally.api.tallies import Tally
from crosstally.errors import CrosstallyError, listing
from crosstally.model.choosing import Filter
from crosstally.render.trend import as_times
from crosstally.sources.pruning import kept_by_keys


def under_filter(baseline: Tally, where: str | pl.Expr | None) -> Tally:
    """The baseline's slices that the run's filter keeps. Times are left alone, since a baseline is of earlier ones."""
    cells = baseline.cells
    if where is None or cells.frame.is_empty():
        return baseline
    keys = {name: key_column(cells, name) for name in cells.by}
    keys = {name: key for name, key in keys.items() if as_times(key.values, least=1) is None}
    try:
        kept = kept_by_keys(Filter.of(where), keys)
    except CrosstallyError:  # a database's own SQL
        if any(re.search(rf"(?i)\b{re.escape(name)}\b", str(where)) for name in keys):
            raise _refusal(where, "cannot be applied to the baseline") from None
        return baseline
    if kept is not None and not kept.any():
        raise _refusal(where, "leaves none of the baseline's rows")
    return baseline if kept is None else Tally(replace(cells, frame=cells.frame.filter(kept), origins=(), path=None))


def _refusal(where: str | pl.Expr, cause: str) -> CrosstallyError:
    return CrosstallyError(
        f"The condition {str(where)!r} {cause}. Count a baseline of just the rows to compare with, without the keys "
        "that the condition names."
    )


def change_note(by: Sequence[str], matched: Sequence[str]) -> str:
    own = [name for name in by if name not in matched]
    return "Parentheses hold the change from the baseline" + (
        f", which is not split by {listing(own)}." if own else "."
    )
