"""Add up counts that were made apart."""

from __future__ import annotations

from collections.abc import Sequence

import polars as pl

from crosstally import spelling
from crosstally.cells import Cells, merge
from crosstally.labels import joined_order
from crosstally.positive import with_one_negative
from crosstally.request import by_roles


def added(parts: Sequence[Cells]) -> Cells:
    """The sum of counts with the same roles."""
    parts = with_one_negative(parts)
    spelled = all(part.spelled for part in parts)
    # Whether NA is a class can stay open only while every part is text from such a file.
    still_open = spelled and all(part.frame["actual"].dtype == pl.String for part in parts)
    frames = [(part if still_open else spelling.without_missing_words(part)).frame for part in parts]
    for role in by_roles(len(parts[0].by)) if spelled else ():
        if any(frame[role].dtype == pl.String for frame in frames):  # one day's keys may happen to be digits
            frames = [frame.cast({role: pl.String}) for frame in frames]
    order = joined_order([part.order for part in parts])
    assumed = {part.assumed_negative for part in parts}
    return Cells(
        merge(frames, parts[0].names), parts[0].names, order, spelled, assumed.pop() if len(assumed) == 1 else None
    )
