"""Count rows whose truth and prediction are sets of labels: each label's outcomes, and each row's."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import polars as pl

from crosstally.engines.set_columns import Sets, as_sets
from crosstally.model import refusals
from crosstally.model.cells import PRESENT, ROW_OUTCOMES, with_columns
from crosstally.model.column import Batch
from crosstally.model.request import Request
from crosstally.util.codes import Array, take
from crosstally.util.parallel import for_each

# Counts rows by some keys, given their weights and counts.
Group = Callable[[list[pl.Series], Mapping[str, pl.Series]], pl.DataFrame]

# About this many labels, or elements of a matrix, are handled at a time.
_CHUNK = 1 << 19
# With up to this many classes, lists are marked in a matrix.
_MOST_MARKED = 128
_FOLD = 128
_AMOUNTS = ("weight", "counts")
_FOUND, _ADDED, _MISSED, _UNANSWERED = range(4)


@dataclass(frozen=True)
class _Outcomes:
    """For each label of either side of some rows: its row, its class and what became of it. Then each row's sums."""

    row: Array  # or, where only totals were kept, the number of rows
    code: Array
    outcome: Array
    of_rows: Sequence[Array]


def count(batch: Batch, request: Request, group: Group) -> tuple[pl.DataFrame, pl.Series | None]:
    """The cells, and the classes if a matrix declares them."""
    truth, predicted, classes, declared = as_sets(batch, request)
    beside = {role: column.values.alias(role) for role, column in batch.items() if role not in ("actual", "predicted")}
    step = max(_CHUNK * truth.rows // max(truth.size + predicted.size, 1), 1)
    is_narrow = len(classes) <= _MOST_MARKED or (truth.is_dense and predicted.is_dense)
    is_plain = bool(is_narrow and len(classes) and not beside and truth.known.all() and predicted.known.all())
    step = max(4 * _CHUNK // len(classes), 1) if is_plain else step
    found: dict[int, _Outcomes] = {}

    def compare(start: int) -> None:
        pair = truth.slice(start, step), predicted.slice(start, step)
        found[start] = _by_columns(*pair, len(classes)) if is_plain else _by_sorting(*pair, len(classes), start)

    for_each(compare, range(0, max(truth.rows, 1), step))
    chunks = [found[start] for start in sorted(found)]
    code, outcome = (pl.Series(n, np.concatenate([getattr(c, n) for c in chunks])) for n in ("code", "outcome"))
    of_labels = {}
    if is_plain or beside:
        row = pl.Series("counts", np.concatenate([chunk.row for chunk in chunks]))
        of_labels = {"counts": row} if is_plain else {role: column[row] for role, column in beside.items()}
    sums = [pl.Series(name, np.concatenate([c.of_rows[n] for c in chunks])) for n, name in enumerate(ROW_OUTCOMES)]
    sides = [pl.Series(name, side.known) for name, side in zip(PRESENT, (truth, predicted), strict=True)]
    labelled, rows = (
        group(
            [*(c for role, c in columns.items() if role not in _AMOUNTS), *keys],
            {r: c for r, c in columns.items() if r in _AMOUNTS},
        )
        for columns, keys in ((of_labels, [code, outcome]), (beside, [*sums, *sides]))
    )
    return _as_cells(labelled, rows, classes), classes if declared else None


def _by_sorting(truth: Sets, predicted: Sets, classes: int, start: int) -> _Outcomes:
    """One integer holds a label's row, its class and its side, so a sort puts the two sides of a hit together."""
    bits = max(classes - 1, 0).bit_length() + 1
    dtype: Any = np.uint32 if truth.rows << bits < 2**32 else np.uint64
    sides = []
    for side, (row, code) in enumerate((truth.entries(), predicted.entries())):
        key = row.astype(dtype) << dtype(bits)
        key |= code.astype(dtype) << dtype(1)
        sides.append(key[truth.known[row]] | dtype(1) if side and not truth.known.all() else key | dtype(side))
    (keys := np.concatenate(sides)).sort()
    if (repeated := keys[1:] == keys[:-1]).any():
        if not (keys[1:][repeated] & 1).all():
            raise refusals.repeats(truth.name)
        keys = keys[np.append(True, ~repeated)]
    is_hit = np.append((keys[1:] ^ keys[:-1]) == 1, False)[: len(keys)]
    outcome = _MISSED - (keys.astype(np.uint8) & 1) - 2 * is_hit.view(np.uint8)
    once = (~np.roll(is_hit, 1)).nonzero()[0]
    keys, outcome = keys.take(once), outcome.take(once)
    row = (keys >> dtype(bits)).astype(np.intp)
    of_rows = np.bincount(row * 3 + outcome, minlength=3 * truth.rows).astype(np.int32).reshape(-1, 3).T
    if not predicted.known.all():
        outcome[~predicted.known[row]] = _UNANSWERED
    code = (keys >> dtype(1)) & dtype((1 << bits - 1) - 1)
    return _Outcomes(row + start, code.astype(np.uint32, copy=False), outcome, list(of_rows))


def _column_sums(table: Array) -> Array:
    """Bytes add many at a time, and a long row lets them, so `_FOLD` blocks of rows are first added as bytes."""
    whole = len(table) - len(table) % _FOLD
    folded = table[:whole].reshape(_FOLD, -1).sum(0, np.uint8).reshape(-1, table.shape[1])
    return np.asarray(np.concatenate([folded, table[whole:]]).sum(0, np.int64))


def _by_columns(truth: Sets, predicted: Sets, classes: int) -> _Outcomes:
    """With no keys or weights, two matrices need only their sums: 3.7x on 1M rows of 50 labels."""
    actual, guessed = truth.matrix(classes), predicted.matrix(classes)
    tables = actual & guessed, guessed, actual
    found, *others = map(_column_sums, tables)
    if not truth.is_dense and others[1].sum() < truth.size:
        raise refusals.repeats(truth.name)
    # einsum adds bytes several at a time, and so can add up no more than 255.
    in_row, *of_row = (np.einsum("ij->i", table) if classes < 256 else table.sum(1) for table in tables)
    of_rows = [sums.astype(np.int32) for sums in (in_row, *(total - in_row for total in of_row))]
    code, outcome = np.tile(np.arange(classes, dtype=np.uint32), 3), np.arange(3, dtype=np.uint8).repeat(classes)
    return _Outcomes(np.concatenate([found, *(total - found for total in others)]), code, outcome, of_rows)


def _as_cells(labelled: pl.DataFrame, rows: pl.DataFrame, classes: pl.Series) -> pl.DataFrame:
    code, outcome = (labelled[name].to_numpy() for name in ("code", "outcome"))
    labels = {
        "actual": take(classes, np.where(outcome == _ADDED, len(classes), code)),
        "predicted": take(classes, np.where(outcome > _ADDED, len(classes), code)),
        PRESENT[0]: pl.Series(np.ones(len(code), np.bool_)),
        PRESENT[1]: pl.Series(outcome != _UNANSWERED),
    }
    labelled = with_columns(labelled.drop("code", "outcome"), [column.alias(name) for name, column in labels.items()])
    cells = pl.concat([labelled, rows], how="diagonal")
    return cells.with_columns(pl.when(name).then(True).alias(name) for name in PRESENT)
