"""Count the labels' cells in every bin and pair of bins: code each column once, then fill one table a pair."""

from __future__ import annotations

import threading
from collections.abc import Sequence
from functools import partial
from typing import Any

import numpy as np
import polars as pl

from crosstally import labels
from crosstally.derive.binning import comparable
from crosstally.engines.filtering import without_unused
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
from crosstally.util.codes import NATIVE_INTEGERS, Array, encode_rows, factorize
from crosstally.util.parallel import for_each

_CHUNK = 1 << 19
_NARROW = 1 << 12
_adding_values = threading.Lock()


def count(part_sets: PartSets, request: Request, binnings: Sequence[Binning], depth: int) -> Cells:
    """Cells by SLICE. Their `rows` are those of the table of all rows alone, so that they add up to the rows read."""
    reduce = partial(_count_batch, request=request, binnings=binnings, depth=depth)
    return reduced(part_sets, request.ungrouped(), reduce, [SLICED])


def _count_batch(batch: Batch, request: Request, binnings: Sequence[Binning], depth: int) -> pl.DataFrame:
    frames: list[pl.DataFrame] = []
    for_each(lambda chunk: frames.append(_count_chunk(chunk, request, binnings, depth)), slices(batch, _CHUNK))
    return pl.concat(frames)


def _count_chunk(batch: Batch, request: Request, binnings: Sequence[Binning], depth: int) -> pl.DataFrame:
    actual, predicted = (batch[role].values.alias(role) for role in ("actual", "predicted"))
    if request.scores:
        cut = batch["predicted"].in_own_precision([request.options.threshold], predicted)
        predicted = predicted.fill_nan(None) >= pl.Series(cut)
    classes, cell = encode_rows([actual, predicted], len(actual))
    labels.refuse_scores(Cells(pl.DataFrame(classes), request.names), request)  # each would be a cell of every table
    cells, counts = max(len(classes[0]), 1), batch["counts"].values.to_numpy() if "counts" in batch else None
    codes = [np.zeros(len(actual), np.uint8), *(_codes(batch[b.role], b, request.names[b.role]) for b in binnings)]
    sizes, found = [1, *(binning.size for binning in binnings)], []
    cell = cell.astype(np.min_scalar_type(cells * max(sizes) ** 2))
    for first, second in column_pairs(len(binnings), depth):
        key = cell * sizes[first]
        key += codes[first]
        key *= sizes[second]
        key += codes[second]
        keys, rows = _occurring(key, cells * sizes[first] * sizes[second], counts)
        own, a, b = np.unravel_index(keys, (cells, sizes[first], sizes[second]))
        found.append((own, (first * CODES + a) * ATOMS + second * CODES + b, rows))
    own, number, rows = map(np.concatenate, zip(*found, strict=True))
    measures = {SLICE: number, "rows": rows * (number == 0), SLICED: rows}
    return pl.DataFrame({label.name: label[own] for label in classes} | measures)


def _occurring(key: Array, size: int, counts: Array | None) -> tuple[Array, Array]:
    """The keys that have rows, and how many."""
    keys, key = factorize(key, size) if size > len(key) else (np.arange(size), key)
    table = np.zeros(len(keys), np.int64)
    np.add.at(table, key.astype(np.intp), 1 if counts is None else counts)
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
        try:
            values = _read(values, column.text_format, binning, name)
        except CrosstallyError:
            values = _read(without_unused(column).entries, column.text_format, binning, name)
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
    if type(values.dtype) in NATIVE_INTEGERS and values.null_count() < len(values):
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
            return spelling.times(text, name).cast(pl.Datetime("us"))
        if binning.reading == "flag":
            flags = spelling.bare_digits(text.str.to_lowercase())
            return spelling.numbers(flags, style, name, binning.role).fill_nan(None) > 0
    except CrosstallyError as error:
        raise CrosstallyError(f"{error} Or name the other columns in over (--over).") from None
    return text


def _passed(values: pl.Series, binning: Binning) -> Array:
    """How many cuts each value passes. On numbers, NumPy is over 10x as fast at this as Polars."""
    own: Any = values
    if values.dtype.is_float() or type(values.dtype) in NATIVE_INTEGERS:
        own = (values.fill_null(0) if values.has_nulls() else values).to_numpy()
    passed = np.zeros(len(values), np.uint8)
    for at, strict in binning.cuts:
        cut = pl.Series([at]).cast(values.dtype) if values.dtype.is_temporal() else at
        passes = own > cut if strict else own >= cut
        passed += (passes.fill_null(False).to_numpy() if own is values else passes).view(np.uint8)
    return passed


def _binned(values: pl.Series, binning: Binning) -> Array:
    values = comparable(values)
    if values.null_count() == len(values):
        return np.full(len(values), NULL, np.uint8)
    if binning.cuts:
        place = pl.Series(_passed(values.cast(pl.String) if binning.reading == "text" else values, binning))
    elif binning.reading == "flag":
        place = values.cast(pl.UInt8)
    else:
        place = values.cast(pl.String).cast(pl.Enum(list(binning.values)), strict=False).to_physical()
    place = place.cast(pl.UInt8) + FIRST_BIN
    codes = (place.fill_null(OTHER) if place.has_nulls() else place).to_numpy()
    return codes * values.is_not_null().to_numpy() if values.has_nulls() else codes
