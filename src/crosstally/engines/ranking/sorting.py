"""Order rows by group and falling score with one integer sort.

NumPy sorts integers with SIMD, many times faster than it finds the order of anything. So each row becomes
one integer: its group, as many leading bits of its score as fit, its row number, and whether it is positive.
The few neighbours whose leading bits agree are then put in their exact order.
"""

from __future__ import annotations

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from crosstally.util.codes import Array
from crosstally.util.parallel import for_each, sort_in_place

CHUNK = 1 << 17
_ONE = np.uint64(1)


@dataclass(frozen=True)
class Sorted:
    keys: Array
    row_bits: int
    group_starts: Array  # with the number of rows at the end
    # The places of the rows whose group and score the next row shares.
    tied: Array

    def rows(self, places: Array | slice = slice(None)) -> Array:
        """The input's row numbers at these places."""
        return np.asarray((self.keys[places] >> _ONE) & np.uint64((1 << self.row_bits) - 1)).view(np.int64)

    def positive(self, places: slice = slice(None)) -> Array:
        return np.asarray(self.keys[places].astype(np.uint8) & 1).view(np.bool_)

    @cached_property
    def is_last(self) -> Array:
        """Whether each place ends its run of equal scores."""
        last = np.ones(len(self.keys), np.bool_)
        last[self.tied] = False
        return last


def sort(scores: Array, positive: Array, group: Array | None, groups: int) -> Sorted:
    size = len(scores)
    row_bits, group_bits = max(size - 1, 0).bit_length(), max(groups - 1, 0).bit_length()
    score_bits = 63 - row_bits - group_bits
    lowest, highest = _ordered(np.array([scores.min(), scores.max()] if size else [0, 0], scores.dtype))
    dropped = max((int(highest) - int(lowest)).bit_length() - score_bits, 0)
    keys = np.empty(size, np.uint64)

    def pack(start: int) -> None:
        rows = slice(start, start + CHUNK)
        key = (highest - _ordered(scores[rows])).view(f"u{scores.itemsize}").astype(np.uint64, copy=False)
        key >>= np.uint64(dropped)
        key <<= np.uint64(row_bits + 1)
        if group is not None and group_bits:
            key |= group[rows].astype(np.uint64) << np.uint64(64 - group_bits)
        key |= np.arange(2 * start, 2 * (start + len(key)), 2, dtype=np.uint64)
        np.bitwise_or(key, positive[rows], out=keys[rows])

    for_each(pack, range(0, size, CHUNK))
    sort_in_place(keys)
    firsts = np.arange(groups, dtype=np.uint64) << np.uint64(64 - group_bits if group_bits else 0)
    result = Sorted(keys, row_bits, np.append(keys.searchsorted(firsts), size), _alike(keys, row_bits))
    return _made_exact(result, scores) if dropped and len(result.tied) else result


def _ordered(scores: Array) -> Array:
    """Integers in the order of the floats. Adding zero first turns -0.0 into 0.0."""
    bits = (scores + 0).view(f"i{scores.itemsize}")
    bits ^= (bits >> (8 * scores.itemsize - 1)) & np.iinfo(bits.dtype).max
    return bits


def _alike(keys: Array, row_bits: int) -> Array:
    """The places whose group and leading bits the next place shares."""
    alike = np.zeros(len(keys), np.bool_)

    def compare(start: int) -> None:
        chunk = keys[start : start + CHUNK + 1]
        np.less(chunk[1:] ^ chunk[:-1], np.uint64(2 << row_bits), out=alike[start : start + len(chunk) - 1])

    for_each(compare, range(0, len(keys), CHUNK))
    return alike.nonzero()[0]


def _made_exact(near: Sorted, scores: Array) -> Sorted:
    """Sort again each run whose leading bits agree but whose scores differ."""
    is_alike = ~near.is_last
    in_run = is_alike.copy()
    in_run[1:] |= is_alike[:-1]
    places = in_run.nonzero()[0]
    values, continues = scores[near.rows(places)], is_alike[places][:-1]
    differs = continues & (values[1:] != values[:-1])
    if not differs.any():
        return near
    run = np.append(0, (~continues).cumsum())
    unsettled = np.zeros(run[-1] + 1, np.bool_)
    unsettled[run[1:][differs]] = True
    redo = unsettled[run].nonzero()[0]
    order = redo[np.lexsort((-values[redo], run[redo]))]
    near.keys[places[redo]], values[redo] = near.keys[places[order]], values[order]
    return Sorted(near.keys, near.row_bits, near.group_starts, places[:-1][continues & (values[1:] == values[:-1])])
