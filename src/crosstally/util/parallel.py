"""A thread pool for work that releases the GIL: NumPy, Arrow and Polars calls."""

from __future__ import annotations

import itertools
import threading
from collections.abc import Callable, Iterable
from concurrent.futures import ThreadPoolExecutor
from contextvars import ContextVar, copy_context
from typing import Any, TypeVar

import numpy as np
import polars as pl
from numpy.typing import NDArray

T = TypeVar("T")

# Each worker holds a batch, and past this many the GIL limits them anyway.
_MAX_WORKERS = 8
# Fewer values than this are not worth a thread.
_SHARE = 1 << 19
_inside = ContextVar("inside", default=False)


def workers() -> int:
    """How many threads a call from here may use. Work that is already on the pool stays on its thread."""
    return 1 if _inside.get() else min(pl.thread_pool_size(), _MAX_WORKERS)


def for_each(work: Callable[[T], object], items: Iterable[T]) -> None:
    """Call `work` on each item, drawing items only as workers come free. The first error stops all."""
    source = iter(items)
    head = list(itertools.islice(source, 2))
    pending = itertools.chain((head.pop(0) for _ in range(len(head))), source)
    if len(head) < 2 or workers() == 1:
        for item in pending:
            work(item)
        return
    lock, stop = threading.Lock(), threading.Event()

    def drain() -> None:
        _inside.set(True)
        try:
            while not stop.is_set():
                with lock:
                    drawn = list(itertools.islice(pending, 1))
                if not drawn:
                    return
                work(drawn.pop())
        except BaseException:
            stop.set()
            raise

    # A pool of its own for each call is safe after a fork and from many threads, and costs microseconds.
    with ThreadPoolExecutor(workers() - 1) as pool:
        helpers = [pool.submit(copy_context().run, drain) for _ in range(workers() - 1)]
        copy_context().run(drain)
        for helper in helpers:
            helper.result()


def sort_in_place(values: NDArray[Any]) -> None:
    """Partition into a range for each worker, and sort those side by side."""
    parts = workers() if len(values) > _SHARE else 1
    bounds = [len(values) * part // parts for part in range(parts + 1)]
    for start, cut in itertools.pairwise(bounds[:-1]):
        values[start:].partition(cut - start)
    for_each(lambda part: values[bounds[part] : bounds[part + 1]].sort(), range(parts))


def gather(values: NDArray[Any], places: NDArray[Any]) -> NDArray[Any]:
    """`values[places]`. Places in no order miss the cache, and each core can wait for its own misses."""
    values, taken = np.ascontiguousarray(values), np.empty(len(places), values.dtype)

    def take(start: int) -> None:
        values.take(places[start : start + _SHARE], out=taken[start : start + _SHARE], mode="clip")

    for_each(take, range(0, len(places), _SHARE))
    return taken
