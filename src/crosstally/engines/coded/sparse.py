"""Codes for integers that are few but far apart, such as hashed ids or the addresses of Python objects.

The report is 6.8x as fast on pandas' shared strings, and 1.3x on 100 hashed ids.
"""

from __future__ import annotations

import numpy as np

from crosstally.util.codes import Array
from crosstally.util.parallel import for_each

_CHUNK = 1 << 17
_FEWEST_ROWS = 1 << 14
_MOST_SAMPLED = 1 << 13
_MOST_CODES = 1 << 16
# Multiplying by 2**64 over the golden ratio spreads regular values evenly through the leading bits.
_MULTIPLIER = np.uint64(0x9E3779B97F4A7C15)


def recoded(ids: Array) -> tuple[Array, Array] | None:
    """Each row's code, and for each code a row that has it. None where the values are too many to gain.

    The values in a sample go into a hash table with no probing. Rows that do not find their value there,
    because it is rare or lost its slot, are sorted out afterwards.
    """
    if len(ids) < _FEWEST_ROWS:
        return None
    ids = ids.view(np.uint64) if ids.itemsize == 8 else ids.astype(np.uint64)
    step = max(len(ids) // _MOST_SAMPLED, 32) | 1
    known, examples = np.unique(sample := ids[::step], return_index=True)
    if len(known) > len(sample) // 4:
        return None
    bits = min(2 * len(known).bit_length() + 2, 17)

    def slots(values: Array) -> Array:
        spread = values * _MULTIPLIER
        spread >>= np.uint64(64 - bits)
        return spread.view(np.int64)

    code_in = np.zeros(1 << bits, np.uint16)
    code_in[slots(known)] = np.arange(len(known))
    value_in, codes, strays = known.take(code_in), np.empty(len(ids), np.uint16), []

    def look_up(start: int) -> None:
        slot = slots(chunk := ids[start : start + _CHUNK])
        # No slot is out of bounds, and "wrap" is the mode that checks least.
        code_in.take(slot, out=codes[start : start + _CHUNK], mode="wrap")
        strays.append((value_in.take(slot, mode="wrap") != chunk).nonzero()[0] + start)

    for_each(look_up, range(0, len(ids), _CHUNK))
    if sum(map(len, strays)) > len(ids) // 8:
        return None
    rows = np.concatenate(strays)
    _, firsts, places = np.unique(ids[rows], return_index=True, return_inverse=True)
    if len(known) + len(firsts) > _MOST_CODES:
        return None
    codes[rows] = places + len(known)
    return codes, np.concatenate([examples * step, rows[firsts]])
