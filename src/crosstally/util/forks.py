"""Polars' threads do not survive a fork, so in the child its next query would wait for ever."""

import os
from contextlib import suppress
from pathlib import Path

from crosstally.errors import CrosstallyError

_had_threads = _lost_threads = False


def check() -> None:
    if _lost_threads:
        raise CrosstallyError(
            "This process was forked after Polars had started its threads, so the call would hang. Start workers "
            "with multiprocessing.get_context('spawn'), or use threads."
        )


def _before() -> None:
    """Only Linux forks by default, and only it lists a process's threads here."""
    global _had_threads
    for thread in Path("/proc/self/task").glob("*/comm"):
        with suppress(OSError):  # it has just ended
            _had_threads |= thread.read_bytes() == b"polars-0\n"


def _in_child() -> None:
    global _lost_threads
    _lost_threads = _had_threads


if hasattr(os, "register_at_fork"):
    os.register_at_fork(before=_before, after_in_child=_in_child)
