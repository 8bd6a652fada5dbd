"""Read by itself, a file's version 1.10 was the number 1.1. A run's keys and its baseline's are read together."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace

import numpy as np
import polars as pl

from crosstally.errors import CrosstallyError
from crosstally.labels.merging import with_like_keys
from crosstally.labels.scores import ScoreCells
from crosstally.model.cells import Cells, written
from crosstally.model.request import by_roles


def beside_tally(now: ScoreCells, then: Cells) -> tuple[ScoreCells, Cells]:
    for name in filter(now.by.__contains__, then.by):
        role, theirs = f"by{now.by.index(name)}", f"by{then.by.index(name)}"
        parts = [_alone(frame, role, now.from_text) for frame in _frames(now)]
        *ours, earlier = with_like_keys([*parts, _alone(then.frame, theirs, then.from_text)], 1)
        now = _with_key(now, role, [part.frame["by0"] for part in ours])
        then = then.without_written([theirs]).with_columns([earlier.frame["by0"].alias(theirs)])
    return now, then


def beside_json(now: ScoreCells, then: pl.DataFrame) -> ScoreCells:
    """JSON keeps text as it was, but not how a number was written."""
    for role, name in zip(by_roles(len(now.by)), now.by, strict=True):
        is_typed = written(role) in now.frame.columns
        if name in then and then[name].dtype == pl.String and is_typed:
            now = _with_key(now, role, [frame[written(role)] for frame in _frames(now)])
        elif name in then and then[name].dtype.is_float() and (is_typed or now.frame[role].dtype == pl.String):
            raise CrosstallyError(
                f"The baseline has {name!r} as numbers, so it cannot tell a key 1.10 from 1.1. Use a score tally, "
                "which keeps how they were written: crosstally tally SOURCE Y_TRUE --score COLUMN."
            )
    return now


def _frames(cells: ScoreCells) -> list[pl.DataFrame]:
    return [cells.frame] if cells.omitted is None else [cells.frame, cells.omitted]


def _alone(frame: pl.DataFrame, role: str, from_text: bool) -> Cells:
    names = {old: new for old, new in ((role, "by0"), (written(role), written("by0"))) if old in frame.columns}
    return Cells(frame.select(list(names)).rename(names), {"by0": "key"}, from_text=from_text)


def _with_key(cells: ScoreCells, role: str, columns: Sequence[pl.Series]) -> ScoreCells:
    first = np.unique(cells.group, return_index=True)[1]
    keys = [columns[0][first].alias(role) if key.name == role else key for key in cells.keys]
    omitted = None if cells.omitted is None else cells.omitted.with_columns(columns[1].alias(role))
    return replace(cells, keys=keys, omitted=omitted)
