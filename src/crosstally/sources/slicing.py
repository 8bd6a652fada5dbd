"""The two scans of a slice search, on each kind of source."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING

import polars as pl

from crosstally.derive.binning import UNSUPPORTED, comparable
from crosstally.engines import profiles, slices
from crosstally.errors import CrosstallyError
from crosstally.model.cells import LABELS, Cells
from crosstally.model.column import Column, PartSets
from crosstally.model.request import Request
from crosstally.model.slicing import SLICED, Binning, Profile
from crosstally.sources.base import LocalSource, Source
from crosstally.sources.streams import ArrowStream
from crosstally.sources.tallied import Tallied
from crosstally.util import dtypes

if TYPE_CHECKING:
    from crosstally.sources.databases.session import Session
    from crosstally.sqlgen.cells import Scan

_UNCUT = (pl.String, pl.Categorical, pl.Boolean)


@dataclass
class LocalSlicing:
    source: Source
    request: Request
    held: PartSets | None = None  # rows in memory are converted once
    scan = None

    def profiles(self) -> dict[str, Profile]:
        return profiles.profiles(self.held or self.source.part_sets(self.request), self.request)

    def count(self, binnings: Sequence[Binning], depth: int) -> Cells:
        unused = set(self.request.groups) - {binning.role for binning in binnings}
        request = replace(self.request, columns={r: c for r, c in self.request.columns.items() if r not in unused})
        cells = slices.count(self.held or self.source.part_sets(request), request, binnings, depth)
        frame = cells.frame.drop("rows").rename({SLICED: "rows"})
        # A tally knows how its labels were read.
        known = self.source.count(request) if isinstance(self.source, Tallied) else cells
        return replace(known, frame=frame, names=cells.names, sums=())


@dataclass
class DatabaseSlicing:
    session: Session
    scan: Scan

    def profiles(self) -> dict[str, Profile]:
        from crosstally.sqlgen import slices

        scan, roles = self.scan, [*self.scan.request.groups, "actual"]
        for role in (role for role in roles[:-1] if not scan.dialect.is_plain(scan.types[role])):
            raise CrosstallyError(f"Cannot slice by {scan.request.names[role]!r}: it is {UNSUPPORTED}. Cast it.")
        found = self._sampled() if scan.dialect.is_duckdb else {}
        roles = [role for role in roles if role not in found]
        rows = self.session.fetch(scan, slices.profiles(scan, roles))
        rows = rows.cast(dict.fromkeys(["side", "n", "upto", "whole", "kinds"], pl.Int64)).sort("upto")
        return found | {role: _profile(rows.filter(side=side), role) for side, role in enumerate(roles)}

    def _sampled(self) -> dict[str, Profile]:
        """DuckDB is in this process, so its numbers and times are cut by a sample too: 4x on a million rows.

        Text is not, because a value that the sample missed would get no bin.
        """
        from crosstally.sqlgen import slices

        scan = self.scan
        if not (roles := [role for role in scan.request.groups if scan.dtype(role) not in _UNCUT]):
            return {}
        rows = self.session.fetch(scan, slices.sample(scan, roles, profiles.SAMPLE_ROWS)).filter(pl.col("n") > 0)
        return {role: profiles.profile(rows[role], rows["n"].cast(pl.Int64)) for role in roles}

    def count(self, binnings: Sequence[Binning], depth: int) -> Cells:
        from crosstally.engines import database
        from crosstally.sqlgen.slices import SliceScan

        scan = replace(self.scan, request=self.scan.request.ungrouped())
        return database.count(SliceScan(**vars(scan), binnings=binnings, depth=depth), self.session.fetch)


def _profile(rows: pl.DataFrame, role: str) -> Profile:
    value = rows[role].cast(pl.String) if dtypes.is_text(rows[role].dtype) else comparable(rows[role])
    return Profile(rows.select("n", "upto", value=value).drop_nulls(), *(rows["kinds", "whole"].rows() or [(0, 0)])[0])


@contextmanager
def slicing(source: Source, request: Request) -> Iterator[LocalSlicing | DatabaseSlicing]:
    if isinstance(source, ArrowStream):
        raise CrosstallyError("A stream can be read once, and a slice search reads twice. Pass a table or a file.")
    if isinstance(source, Tallied):
        frame = source.count(request).of_kind(LABELS).frame
        batch = {role: Column(frame[role]) for role in request.keys} | {"counts": Column(frame["rows"])}
        yield LocalSlicing(source, request, [[[batch]]])
    elif isinstance(source, LocalSource):
        held = [list(parts) for parts in source.part_sets(request)] if source.fits_in_memory else None
        yield LocalSlicing(source, request, held)
    else:
        from crosstally.sources.databases.session import Database

        assert isinstance(source, Database)
        with source.scanning(request) as (session, scan):
            yield DatabaseSlicing(session, scan)
