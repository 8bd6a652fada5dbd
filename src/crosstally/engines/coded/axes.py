"""One key column as small integer codes, a chunk at a time."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any

import numpy as np
import polars as pl

from crosstally.engines.coded.sparse import INLINE_BYTES, recoded
from crosstally.util.codes import Array

# A range is guessed from this many rows at each end, which suits sorted rows too. That is 1.9x on 10M integers.
_END_ROWS = 1 << 16
# A wider range is worth searching for the few values that occur in it.
_WIDE = 1 << 12
# Fewer texts do not repay the search.
_TEXT_ROWS = 1 << 19


class OutOfRangeError(Exception):
    """A value lies outside the range that was guessed."""


class NotCodesError(Exception):
    """The rows need a general engine."""


def is_codable(dtype: pl.DataType) -> bool:
    if dtype.is_integer():
        return not isinstance(dtype, pl.Int128 | pl.UInt128)
    return isinstance(dtype, pl.Boolean | pl.String | pl.Enum | pl.Categorical | pl.Date | pl.Float32 | pl.Float64)


def is_short_text(column: pl.Series) -> bool:
    return column.dtype == pl.String and max(map(len, column.head(32).drop_nulls()), default=0) <= INLINE_BYTES


@dataclass(frozen=True)
class Axis:
    """`low` has code 0, and null has the code after the last value's."""

    column: pl.Series
    numbers: pl.Series  # the column's physical values, or their places in `dictionary`
    low: int
    span: int
    guessed: bool = False
    dictionary: pl.Series | None = None

    @classmethod
    def of(cls, column: pl.Series, *, guess: bool) -> Axis:
        dtype = column.dtype
        if isinstance(dtype, pl.String):
            if len(column) < _TEXT_ROWS or not (axis := cls._by_dictionary(column, column)):
                raise NotCodesError
            return axis
        numbers = column if dtype.is_numeric() else column.to_physical()
        if isinstance(dtype, pl.Boolean):
            return cls(column, numbers.cast(pl.UInt8), 0, 2)
        guess &= len(column) > 2 * _END_ROWS
        seen = numbers.slice(0, _END_ROWS).append(numbers.slice(-_END_ROWS)) if guess else numbers
        low: Any = seen.min() or 0
        high: Any = seen.max() or 0
        if dtype.is_float() and not max(-low, high) < 2**30:
            raise NotCodesError
        low, high = int(low), int(high)
        if high - low > _WIDE and not dtype.is_float() and (axis := cls._by_dictionary(column, numbers)):
            return axis
        if 0 < low <= high // 2:
            low = 0  # saves a subtraction
        if guess and not dtype.is_float():
            # A guess misses the rarest values, so leave some room. Past the type's end, one below `low` would wrap in.
            high = min(high + (high - low) // 32, np.iinfo(str(numbers.dtype).lower()).max)
        return cls(column, numbers, low, high - low + 1, guess)

    @classmethod
    def _by_dictionary(cls, column: pl.Series, values: pl.Series) -> Axis | None:
        if not (sparse := recoded(values)):
            return None
        codes, examples = sparse
        return cls(column, pl.Series(codes), 0, len(examples), dictionary=column[examples])

    @property
    def size(self) -> int:
        return self.span + self.numbers.has_nulls()

    def codes(self, start: int, length: int, dtype: type[np.integer[Any]]) -> Array:
        chunk = self.numbers.slice(start, length)
        nulls = chunk.null_count()
        values = (self._filled(chunk) if nulls else chunk).to_numpy()
        if values.dtype.kind == "f":
            if not (np.rint(values) == values).all():
                raise NotCodesError
            with np.errstate(invalid="ignore"):
                values = values.astype(np.int32)
        if self.low:
            values = values - self.low
        # Read as unsigned, a value below `low` is huge, so one pass checks both ends.
        values = values.view(f"u{values.itemsize}")
        if self.guessed and int(values.max()) >= self.span + bool(nulls):
            raise OutOfRangeError
        codes = values.astype(dtype)
        if self.guessed and nulls and np.count_nonzero(codes == self.span) > nulls:
            raise OutOfRangeError
        return codes

    def _filled(self, chunk: pl.Series) -> pl.Series:
        after_last = self.low + self.span
        if not -(2**31) < after_last < 2**31:
            raise NotCodesError
        # A narrow type may have no room after its last value, and a float32 may round it.
        if not (isinstance(chunk.dtype, pl.Int32 | pl.Int64 | pl.UInt64) or 0 <= after_last < 128):
            chunk = chunk.cast(pl.Float64 if chunk.dtype.is_float() else pl.Int64)
        return chunk.fill_null(pl.lit(after_last, chunk.dtype))

    def decode(self, codes: Array) -> pl.Series:
        if self.dictionary is not None:
            return self.dictionary[codes]
        dtype = self.column.dtype
        wide = np.uint64 if isinstance(dtype, pl.UInt64) else np.int64
        values = pl.Series(self.column.name, codes.astype(wide) + wide(self.low) if self.low else codes)
        if self.column.has_nulls():
            values = values.set(pl.Series(codes == self.span), None)
        values = values.cast(self.numbers.dtype)
        return values.cat.to(dtype) if isinstance(dtype, pl.Enum | pl.Categorical) else values.cast(dtype)
