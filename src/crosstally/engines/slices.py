"""Count the labels' cells in every bin and pair of bins: code each column once, then fill one table a pair."""

from __future__ import annotations

import threading
from collections.abc import Sequence
from dataclasses import replace
from functools import partial

import numpy as np
import polars as pl

from crosstally.derive.binning import comparable
from crosstally.engines.loop import reduced
from crosstally.errors import CrosstallyError
from crosstally.labels import spelling
from crosstally.model.cells import Cells
from crosstally.model.column import Batch, Column, PartSets, TextFormat, slices
from crosstally.model.request import Request
from crosstally.model.slicing import (
    ATOMS,
    CODES,
    FIRST_BIN,
    MAX_VALUES,
    NULL,
    OTHER,
    SLICE,
    SLICED,
    Binning,
    column_pairs,
)
from crosstally.util.codes import Array, encode_rows, factorize
from crosstally.util.parallel import for_each

_CHUNK = 1 << 19
_NARROW = 1 << 12
_adding_values = threading.Lock()


def count(part_sets: PartSets, request: Request, binnings: Sequence[Binning], depth: int) -> Cells:
    """Cells by SLICE. Their `rows` are those of the table of all rows alone, so that they add up to the rows read."""
    names = {role: name for role, name in request.names.items() if role not in request.groups}
    reduce = partial(_count_batch, request=request, binnings=binnings, depth=depth)
    return reduced(part_sets, replace(request, groups=(), names=names), reduce, [SLICED])


def _count_batch(batch: Batch, request: Request, binnings: Sequence[Binning], depth: int) -> pl.DataFrame:
    frames: list[pl.DataFrame] = []
    for_each(lambda chunk: frames.append(_count_chunk(chunk, request, binnings, depth)), slices(batch, _CHUNK))
    return pl.concat(frames)


def _count_chunk(batch: Batch, request: Request, binnings: Sequence[Binning], depth: int) -> pl.DataFrame:
    actual, predicted = (batch[role].values.alias(role) for role in ("actual", "predicted"))
    if request.scores:
        cut = batch["predicted"].in_own_precision([request.options.threshold], predicted)
        predicted = predicted.fill_nan(None) >= pl.Series(cut)
    labels, cell = encode_rows([actual, predicted], len(actual))
    cells, counts = max(len(labels[0]), 1), batch["counts"].values.to_numpy() if "counts" in batch else None
    codes = [np.zeros(len(actual), np.uint8), *(_codes(batch[b.role], b, request.names[b.role]) for b in binnings)]
    sizes, found = [1, *(binning.size for binning in binnings)], []
    for first, second in column_pairs(len(binnings), depth):
        size = cells * sizes[first] * sizes[second]
        key = (cell * sizes[first] + codes[first]) * sizes[second] + codes[second]
        keys, rows = _occurring(key, size, counts)
        own, a, b = np.unravel_index(keys, (cells, sizes[first], sizes[second]))
        found.append((own, (first * CODES + a) * ATOMS + second * CODES + b, rows))
    own, number, rows = map(np.concatenate, zip(*found, strict=True))
    measures = {SLICE: number, "rows": rows * (number == 0), SLICED: rows}
    return pl.DataFrame({label.name: label[own] for label in labels} | measures)


def _occurring(key: Array, size: int, counts: Array | None) -> tuple[Array, Array]:
    """The keys that have rows, and how many."""
    keys, key = factorize(key, size) if size > len(key) else (np.arange(size), key)
    table = np.zeros(len(keys), np.int64)
    np.add.at(table, key, 1 if counts is None else counts)
    return keys[table > 0], table[table > 0]


def _codes(column: Column, binning: Binning, name: str) -> Array:
    """A value that the sample missed gets the next bin. Bins never move, and once they are full none is added."""
    codes = _known_codes(column, binning, name)
    if binning.cuts or len(binning.values) >= MAX_VALUES or OTHER not in codes:
        return codes
    unseen = column.decode(column.values.filter(codes == OTHER))
    texts = (spelling.trimmed(unseen) if column.text_format else unseen.cast(pl.String)).unique().sort()
    with _adding_values:
        new = texts.filter(~texts.is_in(binning.values))
        binning.values.extend(new.head(MAX_VALUES - len(binning.values)))
    return _known_codes(column, binning, name)


def _known_codes(column: Column, binning: Binning, name: str) -> Array:
    places, dictionary = _with_dictionary(column)
    values = places if dictionary is None else dictionary
    if column.text_format:
        values = _read(values, column.text_format, binning, name)
    codes = _binned(values, binning)
    if dictionary is None:
        return codes
    # As in pandas, -1 stands for a missing value.
    places = places.cast(pl.Int64).fill_null(-1) if places.has_nulls() else places
    return np.append(codes, np.uint8(NULL)).take(places.to_numpy())


def _with_dictionary(column: Column) -> tuple[pl.Series, pl.Series | None]:
    """Where there are few values, each is binned once and the rows look theirs up."""
    values = column.values
    if column.dictionary is not None:
        return values, column.dictionary
    if isinstance(values.dtype, pl.Enum):
        return values.to_physical(), values.dtype.categories
    if values.dtype.is_integer() and values.null_count() < len(values):
        low, high = int(values.min()), int(values.max())  # type: ignore[arg-type]
        if 0 <= low <= high < _NARROW:
            return values, pl.Series(np.arange(high + 1))
    return values, None


def _read(values: pl.Series, style: TextFormat, binning: Binning, name: str) -> pl.Series:
    """Text as what the sample showed it to be."""
    try:
        if binning.reading == "number":
            return spelling.numbers(values, style, name, binning.role)
        text = spelling.trimmed(values)
        if binning.reading == "time":
            is_zoned = any(getattr(cut.at, "tzinfo", None) for cut in binning.cuts)
            return spelling.times(text, name).cast(pl.Datetime("us", "UTC" if is_zoned else None))
        if binning.reading == "flag":
            flags = spelling.bare_digits(text.str.to_lowercase())
            return spelling.numbers(flags, style, name, binning.role).fill_nan(None) > 0
    except CrosstallyError as error:
        raise CrosstallyError(f"{error} Or name the other columns in over (--over).") from None
    return text


def _binned(values: pl.Series, binning: Binning) -> Array:
    values = comparable(values)
    if values.null_count() == len(values):
        return np.full(len(values), NULL, np.uint8)
    if binning.cuts:
        values = values.cast(pl.String) if binning.reading == "text" else values
        passed = ((pl.first() > at if strict else pl.first() >= at).cast(pl.UInt8) for at, strict in binning.cuts)
        place = values.to_frame("value").select(pl.sum_horizontal(passed, ignore_nulls=False)).to_series()
    elif binning.reading == "flag":
        place = values.cast(pl.UInt8)
    else:
        place = values.cast(pl.String).cast(pl.Enum(list(binning.values)), strict=False).to_physical()
    codes = (place.cast(pl.UInt8) + FIRST_BIN).fill_null(OTHER).to_numpy()
    return codes * values.is_not_null().to_numpy() if values.has_nulls() else codes
