"""Tell whoever listens how many rows a scan has read."""

from collections.abc import Callable
from contextvars import ContextVar

listener: ContextVar[Callable[[int], object]] = ContextVar("listener", default=lambda rows: None)


def advance(rows: int) -> None:
    listener.get()(rows)
