"""Codes for values that are few but are no small integers: hashed ids, the addresses of Python objects, and text.

The report is 6.8x as fast on pandas' shared strings, 1.3x on 100 hashed ids, and 1.8x on long text or a key of text.
"""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np
import polars as pl

from crosstally.util.codes import Array, encode
from crosstally.util.parallel import for_each

_CHUNK = 1 << 16
_FEWEST_ROWS = 1 << 14
_MOST_SAMPLED = 1 << 13
_MOST_CODES = 1 << 16
INLINE_BYTES = 12
# Multiplying by 2**64 over the golden ratio spreads regular values evenly through the leading bits. So do its powers.
_MULTIPLIERS = np.full(8, 0x9E3779B97F4A7C15, np.uint64).cumprod()


def recoded(values: pl.Series) -> tuple[Array, Array] | None:
    """Each row's code, and for each code a row that has it. None where the values are too many to gain.

    The values in a sample go into a hash table with no probing. Rows that do not find their value there,
    because it is rare or lost its slot, are sorted out afterwards. Long text may get more codes than one.
    """
    if len(values) < _FEWEST_ROWS * max(values.n_chunks() // 4, 1):
        return None
    pieces = [_words(piece) for piece in values.get_chunks()]
    starts = np.cumsum([0, *map(len, pieces)])
    missing = values.is_null().to_numpy() if values.has_nulls() else None
    if (found := _common(pieces, starts, missing)) is None:
        return None
    known, examples, shares = found
    bits = min(2 * len(known).bit_length() + 2, 17)
    code_in, multiplier = _table(_mixed(known), shares, bits)
    value_in, codes, strays = known.take(code_in, axis=0), np.empty(len(values), code_in.dtype), [starts[:0]]

    def look_up(place: tuple[int, Array]) -> None:
        start, chunk = place
        rows, slot = slice(start, start + len(chunk)), _slots(_mixed(chunk), multiplier, bits)
        # No slot is out of bounds, and "wrap" is the mode that checks least.
        code_in.take(slot, out=codes[rows], mode="wrap")
        differs = (value_in.take(slot, axis=0, mode="wrap") != chunk).view(f"u{chunk.shape[1]}").ravel()
        if missing is not None:
            np.putmask(codes[rows], missing[rows], len(examples))
            differs *= ~missing[rows]
        if differs.max():
            strays.append((differs != 0).nonzero()[0] + start)

    placed = zip(starts.tolist(), pieces, strict=False)
    for_each(look_up, ((s + at, piece[at : at + _CHUNK]) for s, piece in placed for at in range(0, len(piece), _CHUNK)))
    examples = examples if missing is None else np.append(examples, missing.argmax())
    rows = np.concatenate(strays)
    return None if len(rows) > len(values) // 8 else _with_strays(codes, examples, rows, values)


def _words(values: pl.Series) -> Array:
    """A row of 64-bit words for each value. Text is its view: a length, and a few bytes or else their address."""
    if values.dtype == pl.String:
        views = values.to_arrow(compat_level=pl.CompatLevel.newest())
        return np.frombuffer(views.buffers()[1], np.uint64).reshape(-1, 2)[views.offset : views.offset + len(views)]
    numbers = (values.fill_null(0) if values.has_nulls() else values).to_numpy()
    return (numbers.view(np.uint64) if numbers.itemsize == 8 else numbers.astype(np.uint64))[:, None]


def _common(pieces: Sequence[Array], starts: Array, missing: Array | None) -> tuple[Array, Array, Array] | None:
    """The distinct values of an even sample, a row that has each, and how often the sample has it."""
    rows = np.arange(0, starts[-1], max(starts[-1] // _MOST_SAMPLED, 32) | 1)
    parts = np.split(rows, rows.searchsorted(starts[1:-1]))
    sample = np.concatenate([p.take(part - s, axis=0) for p, part, s in zip(pieces, parts, starts, strict=False)])
    usable = np.ones(len(rows), np.bool_) if missing is None else ~missing[rows]
    present = usable.sum()
    if sample.shape[1] > 1 and len(pieces) > 1:  # an address holds only within its own piece
        usable &= sample[:, 0].astype(np.uint32) <= INLINE_BYTES
    _, firsts, shares = np.unique(_mixed(sample[usable]), return_index=True, return_counts=True)
    if not 0 < len(firsts) <= len(rows) // 4 or (shares > 1) @ shares < present * 7 // 8:
        return None
    return sample[usable][firsts], rows[usable][firsts], shares


def _table(mixed: Array, shares: Array, bits: int) -> tuple[Array, np.uint64]:
    """The code in each slot, by the multiplier that keeps the most rows. A slot goes to its commonest value."""
    order, tables = shares.argsort(), []
    for multiplier in _MULTIPLIERS:
        slots, code_in = _slots(mixed, multiplier, bits), np.zeros(1 << bits, np.min_scalar_type(len(mixed)))
        code_in[slots[order]] = order
        tables.append((shares @ (code_in[slots] != np.arange(len(slots))), code_in, multiplier))
        if not tables[-1][0]:
            break
    return min(tables, key=lambda table: table[0])[1:]


def _mixed(words: Array) -> Array:
    return words[:, 0] + words[:, 1] if words.shape[1] > 1 else words[:, 0]


def _slots(mixed: Array, multiplier: np.uint64, bits: int) -> Array:
    spread = mixed * multiplier
    spread >>= np.uint64(64 - bits)
    return spread.view(np.int64)


def _with_strays(codes: Array, examples: Array, rows: Array, values: pl.Series) -> tuple[Array, Array] | None:
    if not len(rows):
        return codes, examples
    rare, places = encode(values[rows])
    if (size := len(examples) + len(rare)) > _MOST_CODES:
        return None
    codes, has_it = codes.astype(np.min_scalar_type(size), copy=False), np.empty(len(rare), np.int64)
    codes[rows], has_it[places] = places.astype(np.int64) + len(examples), rows
    return codes, np.concatenate([examples, has_it])
