"""Add up counts that were made apart."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace
from functools import reduce
from itertools import chain
from typing import Any

import polars as pl

from crosstally.errors import CrosstallyError, listing
from crosstally.labels import joined_order, spelling, variants
from crosstally.labels.positive import common_positive, with_one_negative
from crosstally.labels.scores import as_read
from crosstally.model.cells import MULTILABEL, Cells, Count, merge, written
from crosstally.model.column import TextFormat
from crosstally.model.request import by_roles

_MOST_UNNAMED = 500


def check_addable(parts: Sequence[Cells]) -> None:
    first = parts[0]
    for other in parts[1:]:
        if other.kind != first.kind:
            raise CrosstallyError(
                f"One tally is of {first.kind.name} and another of {other.kind.name}, so they do not add up. "
                "Keep a total of each kind."
            )
        if set(map(as_read, other.ignored)) != set(map(as_read, first.ignored)):
            raise CrosstallyError(
                f"One tally ignores {listing(first.ignored) or 'nothing'} and another "
                f"{listing(other.ignored) or 'nothing'}. Count both with the same ignore (--ignore)."
            )
        if sorted(map(as_read, other.classes), key=str) != sorted(map(as_read, first.classes), key=str):
            raise CrosstallyError(
                f"One tally has the scores of {listing(first.classes) or 'one class'} and another those of "
                f"{listing(other.classes) or 'one class'}. Count both with the same score columns."
            )
        if first.kind == MULTILABEL and first.rows and other.rows and (first.order is None) != (other.order is None):
            raise CrosstallyError(
                "One tally is of matrices and another of lists of labels. Nested lists of one length that hold only 0 "
                "and 1 are read as a matrix, so pass lists of labels as sets, or as a table's column."
            )
        if sorted(other.by) != sorted(first.by):
            raise CrosstallyError(
                f"One tally is sliced by {listing(first.by) or 'nothing'} and another by "
                f"{listing(other.by) or 'nothing'}. Roll both up to the keys that they share."
            )
        if other.weighted != first.weighted:
            raise CrosstallyError(
                "One tally is weighted and another is not, so their counts do not add up. "
                "Count both with sample_weight, or neither."
            )
    check_same_question(parts)


def check_same_question(parts: Sequence[Cells]) -> None:
    pairs = dict.fromkeys((part.names["actual"], part.names["predicted"]) for part in parts)
    for actual, predicted in pairs:
        if actual != predicted and (predicted, actual) in pairs:
            raise CrosstallyError(
                f"One tally has {actual!r} as the truth and {predicted!r} as the prediction, and another has the "
                "two columns swapped. Count the wrong one again, naming the truth first."
            )
    common_positive(parts)


def added(parts: Sequence[Cells]) -> Cells:
    """The sum of counts with the same roles."""
    parts = [_in_order_of(parts[0].classes, part) for part in with_one_negative(parts)]
    from_text, quoted = all(part.from_text for part in parts), any(part.quoted for part in parts)
    parts = _typed_together(parts, parts[0].label_roles) if from_text else parts
    parts = with_like_keys(parts, len(parts[0].by))
    # Whether NA is a class can stay open only while every part is bare text.
    if quoted or not from_text or any(part.frame["actual"].dtype != pl.String for part in parts):
        parts = [variants.without_missing_words(part) for part in parts]
    shared = reduce(set.intersection, (set(part.frame.columns) for part in parts))
    columns = [name for name in parts[0].frame.columns if name in shared]
    some_text = any(part.from_text for part in parts)  # whose spellings must still be checked
    assumed = {part.assumed_negative for part in parts}
    return Cells(
        merge([pl.DataFrame([part.frame[name] for name in columns]) for part in parts], parts[0].names, parts[0].sums),
        parts[0].names,
        joined_order([part.order for part in parts]),
        some_text,
        assumed.pop() if len(assumed) == 1 else None,
        quoted=some_text and (quoted or not from_text),
        thresholds=frozenset().union(*(part.thresholds for part in parts)),
        positive=common_positive(parts),
        sums=parts[0].sums,
        kind=parts[0].kind,
        ignored=parts[0].ignored,
        classes=parts[0].classes,
        models=any(part.models for part in parts),
        origins=_origins(parts),
    )


def with_like_keys(parts: Sequence[Cells], keys: int) -> Sequence[Cells]:
    """Read by itself, a file's version 1.10 was the number 1.1. The first `keys` keys are read again, together."""
    for role in by_roles(keys):
        parts = _typed_together(parts, [role])
        if all(part.from_text for part in parts) and any(part.frame[role].dtype == pl.String for part in parts):
            # A tally that kept no spellings: one day's keys may happen to be digits.
            parts = [spelling.as_written(part, [role]) for part in parts]
    return parts


def _origins(parts: Sequence[Cells]) -> tuple[Count, ...]:
    """A training loop adds a count for every batch. Past a number, those that were never saved become one."""
    origins = tuple(chain.from_iterable(part.origins for part in parts))
    named = tuple(origin for origin in origins if origin.id is not None)
    return origins if len(origins) - len(named) <= _MOST_UNNAMED else (*named, Count())


def _in_order_of(classes: Sequence[Any], part: Cells) -> Cells:
    """A score tally whose columns were listed in another order."""
    if part.classes == classes:
        return part
    wanted = list(map(as_read, classes))
    places = {place: wanted.index(as_read(label)) for place, label in enumerate(part.classes)}
    return replace(part, frame=part.frame.with_columns(pl.col("code", "side").replace(places)))


def _typed_together(parts: Sequence[Cells], roles: Sequence[str]) -> Sequence[Cells]:
    """Parts of text files, with `roles` in the type that one reading of all those files gives them."""
    typed = [part for part in parts if written(roles[0]) in part.frame.columns]
    texts = [part for part in parts if all(part.frame[role].dtype == pl.String for role in roles)]
    if not typed or len(typed) + len(texts) < len(parts):
        return parts
    # Only a file with decimal commas can have made a number of text with a comma.
    commas = pl.concat([part.frame[written(role)] for part in typed for role in roles]).str.contains(",").any()
    style = TextFormat(bool(commas), dates=any(part.frame[roles[0]].dtype == pl.Date for part in typed))
    parts = [spelling.as_written(part, roles) for part in parts]

    def retyped(some: Sequence[Cells]) -> list[pl.Series]:
        columns = [pl.concat([part.frame[role] for part in some]) for role in roles]
        return spelling.typed_columns(columns, style)

    # Text that reads as numbers by itself was kept as text on purpose.
    if any(retyped([part])[0].dtype != pl.String for part in texts):
        return parts
    columns, start, together = retyped(parts), 0, []
    for part in parts:
        together.append(part.with_columns([column.slice(start, part.frame.height) for column in columns]))
        start += part.frame.height
    return together
