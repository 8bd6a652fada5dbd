"""Display names for classes."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any

import polars as pl

from crosstally.errors import CrosstallyError, listing, plural
from crosstally.labels import in_label_type


def display_names(classes: pl.Series, target_names: Mapping[Any, str] | Sequence[str]) -> pl.Series:
    """What to call each of the reported `classes`."""
    own = classes.cast(pl.String)
    if isinstance(target_names, Mapping):
        if not target_names:
            return own
        keys, classes = in_label_type(list(target_names), classes, "target_names")
        shown = [str(name) for name in target_names.values()]
        names = classes.replace_strict(keys, shown, default=own, return_dtype=pl.String)
    elif classes.is_empty():
        return own
    else:
        names = pl.Series([str(name) for name in target_names])
        if len(names) != len(classes):
            raise CrosstallyError(
                f"target_names has {plural(len(names), 'name')} for {len(classes):,} classes "
                f"({listing(classes)}). Give one name a class, or a mapping from label to name."
            )
        if not names.equals(own) and names.sort().equals(own.sort()):
            raise CrosstallyError(
                "target_names holds the labels themselves in another order, which would put each name on "
                "another class's scores. To order the classes, pass this list as labels."
            )
    if names.n_unique() < len(names):
        raise CrosstallyError(
            f"target_names gives the name {names.filter(names.is_duplicated())[0]!r} to several classes. "
            "To join classes, use Tally.relabel."
        )
    return names
