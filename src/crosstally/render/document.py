"""What every format is made from, and the parts of a page."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, field, replace

import polars as pl

from crosstally.render import text
from crosstally.render.grid import Grid

# A page stays small, and quick to sort, with this many rows in a table.
PAGE_ROWS = 2000
UNTESTED = "These changes are not tested against noise."


@dataclass(frozen=True)
class Section:
    """One part of the HTML page. `kind` names the template's macro that draws `content`."""

    kind: str
    title: str
    content: object
    note: str = ""
    layout: str = ""  # "half" may stand beside another, and "folded" opens on a click


@dataclass(frozen=True)
class Document:
    """A tidy table with notes. Subclasses lay theirs out in a way of their own."""

    title: str
    table: pl.DataFrame
    names: int  # how many leading columns hold names, not figures
    notes: Sequence[str] = field(default=(), kw_only=True)
    scoped: bool = field(default=False, kw_only=True)  # the names end with `scope, label`

    def grid(self, digits: int) -> Grid:
        return (Grid.of_scoped if self.scoped else Grid.of)(self.table, self.names, digits)

    def body(self, digits: int) -> str:
        return text.aligned(self.grid(digits))

    def text(self, digits: int) -> str:
        return "\n".join([self.body(digits), *(["\n".join(self.notes) + "\n"] if self.notes else [])])

    def section(self, digits: int) -> Section:
        note = f"The first {PAGE_ROWS:,} rows. CSV and JSON have them all." if self.table.height > PAGE_ROWS else ""
        return Section("table", "", replace(self, table=self.table.head(PAGE_ROWS)).grid(digits), note)


def cut_note(size: int, what: str) -> str:
    return f"The worst {PAGE_ROWS:,} of {size:,} {what}. CSV and JSON have them all." if size > PAGE_ROWS else ""


def interval_note(level: float, cluster: str | None) -> str:
    draws = "assume independent rows" if cluster is None else f"take the rows of each {cluster!r} as one draw"
    return f"Brackets hold {level * 100:g}% intervals, which {draws}."
