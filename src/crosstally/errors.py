"""The exceptions, and the phrases that several messages share."""

from __future__ import annotations

import difflib
from collections.abc import Iterable, Iterator
from contextlib import contextmanager


class CrosstallyError(ValueError):
    """The input cannot be scored. The message names the cause and the way out."""


class UnknownNameError(CrosstallyError):
    """A name is not among those that there are."""


class NoRowsError(CrosstallyError):
    """There is nothing to score."""


class MissingFileError(CrosstallyError, FileNotFoundError):
    """A path, glob or folder holds no file to read."""


class DatabaseError(CrosstallyError):
    """A database refused a statement or could not be reached."""


def listing(values: Iterable[object], limit: int = 8) -> str:
    """The first few values, quoted, which also keeps control characters away from a terminal."""
    values = list(values)
    shown = ", ".join(repr(value) for value in values[:limit])
    return shown if len(values) <= limit else f"{shown} and {len(values) - limit:,} more"


def plural(number: int, noun: str) -> str:
    return f"{number:,} {noun}{'' if number == 1 else 's'}"


def unknown(what: str, name: object, choices: Iterable[object], where: str = "") -> CrosstallyError:
    """The error for a name that is not among `choices`, suggesting the nearest one."""
    choices = list(choices)
    folded = {str(choice).strip().casefold(): choice for choice in choices}
    nearest = difflib.get_close_matches(str(name).strip().casefold(), folded, n=1, cutoff=0.5)
    hint = f" Did you mean {folded[nearest[0]]!r}?" if nearest else ""
    place = f" in {where}" if where else ""
    return UnknownNameError(f"Unknown {what} {name!r}{place}.{hint} Choose from: {listing(choices, 24)}.")


@contextmanager
def needs_extra(extra: str, *modules: str) -> Iterator[None]:
    """Name what to install when an import inside the block fails. `extra` holds `modules`."""
    try:
        yield
    except ModuleNotFoundError as error:
        way_out = (
            f"comes with the '{extra}' extra: crosstally[{extra}]" if error.name in modules else "is not installed"
        )
        message = f"This needs {error.name}, which {way_out}."
        raise ModuleNotFoundError(message, name=error.name) from None
