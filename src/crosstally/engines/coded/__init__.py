"""The count by direct address, for keys that are already small integer codes.

Hashing such keys is wasted work. Each row's keys are packed into one integer, which is its cell's place
in a table. Rows go through in chunks that fit the cache, on a thread pool.

On 10M rows of 10 classes, the report is 3.0x as fast as through Polars' group-by. Each special case gives its own
gain, on 10M rows too.
"""

from __future__ import annotations

import math
import threading
from collections import defaultdict
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any, TypeAlias

import numpy as np
import polars as pl

from crosstally.engines.coded.axes import Axis, NotCodesError, OutOfRangeError, is_codable, is_short_text
from crosstally.util.codes import Array
from crosstally.util.parallel import for_each, sort_in_place, workers

_CHUNK = 1 << 18
_ONE = np.uint32(1)
_PAIRS = "pairs"
_CACHED_TABLE, _MAX_TABLE = 1 << 19, 1 << 23
_ROWS_A_PAIR = 512

# The packed keys of the cells that occur, and each measure's values for them.
_Counted: TypeAlias = tuple[Array, dict[str, Array]]


def count(keys: Sequence[pl.Series], amounts: Mapping[str, pl.Series], squares: bool) -> pl.DataFrame | None:
    """The cells, or None if these keys are not codes. `amounts` may hold `weight` and `counts`."""
    if not len(keys[0]) or not all(is_codable(key.dtype) for key in keys):
        return None
    if not amounts and len(keys) == 2 and all(isinstance(k.dtype, pl.Boolean) and not k.has_nulls() for k in keys):
        return _count_bits(*keys)
    if len(keys) < 3 and all(map(is_short_text, keys)):  # which Polars groups as fast
        return None
    if workers() > 1 and len(keys[0]) > _CHUNK and pl.thread_pool_size() > most_cores(len(keys), bool(amounts)):
        return None
    amounts = {**amounts, "weight_sq": amounts["weight"]} if squares and "weight" in amounts else amounts
    try:
        try:
            return _count([Axis.of(key, guess=True) for key in keys], amounts)
        except OutOfRangeError:
            return _count([Axis.of(key, guess=False) for key in keys], amounts)
    except NotCodesError:
        return None


def most_cores(keys: int, weighted: bool) -> int:
    """NumPy's scatter-add holds the GIL, so on more cores Polars' group-by is projected to win: benchmarks/cores.py."""
    return keys * (3 if weighted else 6)


def count_table(columns: Sequence[Array], sizes: Sequence[int]) -> Array:
    """The rows of every possible cell, in order, for one chunk of columns that lie in `range(size)`."""
    size, rows = math.prod(sizes), len(columns[0])
    key = _packed((column.astype(np.min_scalar_type(size)) for column in columns), sizes)
    return _tables(range(0, rows, rows), lambda _: key, size, {})["rows"]


def _packed(codes: Iterator[Array], sizes: Sequence[int]) -> Array:
    key = next(codes)
    for size, own in zip(sizes[1:], codes, strict=True):
        key *= size
        key += own
    return key


def _count(axes: Sequence[Axis], amounts: Mapping[str, pl.Series]) -> pl.DataFrame:
    rows, sizes = len(axes[0].column), [axis.size for axis in axes]
    size = math.prod(sizes)
    addressable = size <= min(_MAX_TABLE, 4 * rows + 4096)
    if size >= 2**63 or (amounts and not addressable):
        raise NotCodesError
    dtype = np.min_scalar_type(size).type
    starts = range(0, rows, _CHUNK)

    def packed(start: int) -> Array:
        return _packed((axis.codes(start, starts.step, dtype) for axis in axes), sizes)

    fits_without_last = size > _CACHED_TABLE and size // sizes[-1] <= min(_CACHED_TABLE, rows)
    if fits_without_last and not amounts and _mostly_hits(axes, dtype):
        keys, measures = _hits_apart(starts, axes, dtype)
    elif addressable:
        keys, measures = _occurring(_tables(starts, packed, size, amounts))
    else:
        everything = np.empty(rows, dtype)
        for_each(lambda start: np.copyto(everything[start : start + starts.step], packed(start)), starts)
        keys, measures = _runs(everything)
    keys, columns = keys.astype(dtype, copy=False), []
    for axis in reversed(axes[1:]):
        rest = keys // dtype(axis.size)
        columns.append(axis.decode(keys - rest * dtype(axis.size)))
        keys = rest
    sums = [pl.Series(name, values) for name, values in measures.items()]
    return pl.DataFrame([axes[0].decode(keys), *reversed(columns), *sums])


def _tables(
    starts: range, packed: Callable[[int], Array], size: int, amounts: Mapping[str, pl.Series]
) -> dict[str, Array]:
    """Add each row to its place in one table for each measure."""
    once = "counts" not in amounts
    # A batch has fewer than 2**32 rows, and a narrow table stays in the cache.
    kinds: dict[str, type] = {"rows": np.uint32 if once else np.int64}
    kinds |= {name: np.float64 for name in ("weight", "weight_sq") if name in amounts}
    # Two one-byte keys read as one uint16 halve the additions: 1.4x on an Enum of 10 classes.
    in_pairs = once and size < 256 and starts.stop > _ROWS_A_PAIR * size

    def empty_tables() -> dict[str, Array]:
        pairs = {_PAIRS: np.zeros((size, 256), np.uint32)} if in_pairs else {}
        return {name: np.zeros(size, kind) for name, kind in kinds.items()} | pairs

    # Shared tables would travel between the cores' caches with every chunk.
    of_thread: defaultdict[int, dict[str, Array]] = defaultdict(empty_tables)

    def add(start: int) -> None:
        tables, key = of_thread[threading.get_ident()], packed(start)
        if amounts:
            places = key.astype(np.intp)
            for name, values in _added_by_rows(amounts, start, starts.step).items():
                np.add.at(tables[name], places, values)
        if once:
            _add_occurrences(key, tables["rows"], tables.get(_PAIRS))

    for_each(add, starts)
    tables, *others = of_thread.values()
    for other in others:
        for name, table in tables.items():
            table += other[name]
    if in_pairs:
        pairs = tables.pop(_PAIRS)[:, :size]
        tables["rows"] += (pairs + pairs.T).sum(0, np.uint32)
    return tables


def _occurring(tables: Mapping[str, Array]) -> _Counted:
    keys = (tables["rows"] > 0).nonzero()[0]
    measures = {name: table.take(keys) for name, table in tables.items()}
    return keys, measures | {"rows": measures["rows"].astype(np.int64)}


def _add_occurrences(key: Array, table: Array, pairs: Array | None) -> None:
    sample = sorted(key[:: len(key) // 24 + 1].tolist())
    if sample[len(sample) // 8] == (common := sample[-len(sample) // 8]):
        key = _without_dominant(key, common, table)
    if pairs is not None:
        key = _add_pairs(key.astype(np.uint8, copy=False), pairs)
    if len(key):
        np.add.at(table, key.astype(np.intp), _ONE)


def _add_pairs(key: Array, pairs: Array) -> Array:
    """Returns the odd key that is left over, if there is one."""
    even = len(key) - len(key) % 2
    np.add.at(pairs.reshape(-1), key[:even].view(np.uint16).astype(np.intp), _ONE)
    return key[even:]


def _without_dominant(key: Array, common: int, table: Array) -> Array:
    """Each addition to one place waits for the one before, so compare instead: 1.6x where one class has 99%."""
    others = key.compress(key != common)
    table[common] += len(key) - len(others)
    return others


def _added_by_rows(amounts: Mapping[str, pl.Series], start: int, length: int) -> dict[str, Array]:
    """What each row of a chunk adds to each measure, where that is not just one."""
    added = {"rows": amounts["counts"].slice(start, length).to_numpy()} if "counts" in amounts else {}
    if "weight" in amounts:
        weight = amounts["weight"].slice(start, length).to_numpy()
        added["weight"] = weight * added["rows"] if added else weight
    if "weight_sq" in amounts:
        added["weight_sq"] = added["weight"] * weight
    return added


def _mostly_hits(axes: Sequence[Axis], dtype: type[np.integer[Any]]) -> bool:
    return len(axes) > 1 and np.equal(*(axis.codes(0, 1024, dtype) for axis in axes[-2:])).mean() > 0.6


def _hits_apart(starts: range, axes: Sequence[Axis], dtype: type[np.integer[Any]]) -> _Counted:
    """A table without the last key is small enough for the cache. Less the misses, which are few, it holds the hits.

    That is 1.8x on 1,000 classes.
    """
    sizes, missed = [axis.size for axis in axes], []

    def leading(start: int) -> Array:
        *codes, last = (axis.codes(start, starts.step, dtype) for axis in axes)
        misses = (codes[-1] != last).nonzero()[0]
        key = _packed(iter(codes), sizes[:-1])
        missed.append(key.take(misses) * dtype(sizes[-1]) + last.take(misses))
        return key

    table = _tables(starts, leading, math.prod(sizes[:-1]), {})["rows"].astype(np.int64)
    keys, misses = _runs(np.concatenate(missed))
    np.subtract.at(table, (keys // dtype(sizes[-1])).astype(np.intp), misses["rows"])
    places, hits = _occurring({"rows": table})
    on_diagonal = (places * sizes[-1] + places % sizes[-2]).astype(dtype)
    return np.concatenate([keys, on_diagonal]), {"rows": np.concatenate([misses["rows"], hits["rows"]])}


def _runs(keys: Array) -> _Counted:
    """Where a table would be mostly empty, sort the packed keys and measure the runs: 3.8x on 100,000 groups."""
    sort_in_place(keys)
    is_bound = np.ones(len(keys) + 1, np.bool_)
    np.not_equal(keys[1:], keys[:-1], out=is_bound[1:-1])
    bounds = is_bound.nonzero()[0]
    return keys.take(bounds[:-1]), {"rows": bounds[1:] - bounds[:-1]}


def _count_bits(first: pl.Series, second: pl.Series) -> pl.DataFrame:
    """Two bitmaps need only three population counts: 26x."""
    both, ones, twos = int((first & second).sum()), int(first.sum()), int(second.sum())
    rows = np.array([len(first) - ones - twos + both, twos - both, ones - both, both])
    seen = rows.nonzero()[0]
    return pl.DataFrame({first.name: seen >= 2, second.name: seen % 2 == 1, "rows": rows[seen]})
