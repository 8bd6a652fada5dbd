"""Delta and Iceberg tables. Their own libraries say which rows are live, and Polars streams those."""

from __future__ import annotations

import re
from abc import abstractmethod
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import polars as pl

from crosstally.errors import CrosstallyError, needs_extra
from crosstally.model.cells import Cells
from crosstally.model.column import Part, PartSets
from crosstally.model.request import Request
from crosstally.sources.base import LocalSource, field_path
from crosstally.sources.files.tables import TableRoot, iceberg_versions
from crosstally.sources.lazy import PolarsLazy
from crosstally.sources.pruning import pushed_down, without_filter
from crosstally.sources.streams import ArrowStream
from crosstally.util.remote import Store, cause_of


def table_at(root: TableRoot) -> VersionedTable:
    """The current snapshot."""
    store, name = root.store, root.location
    with needs_extra("lake", "deltalake", "pyiceberg"), _explaining_faults(name, store):
        if root.kind == "Delta":
            from deltalake import DeltaTable

            return Delta(DeltaTable(name, storage_options=store.settings if store else None), store)
        from pyiceberg.table import StaticTable

        properties = store.settings_for("iceberg") if store else {}
        return Iceberg(StaticTable.from_metadata(_current_metadata(root), properties), store)


class VersionedTable(LocalSource):
    def __init__(self, table: Any, store: Store | None = None) -> None:
        self._table, self._store, self.is_remote = table, store, store is not None

    @property
    def has_order(self) -> bool:
        return False

    @property
    @abstractmethod
    def _name(self) -> str: ...

    @abstractmethod
    def _scan(self) -> pl.LazyFrame | None:
        """None if Polars cannot read the table."""

    def columns(self, request: Request) -> dict[Any, bool]:
        with _explaining_faults(self._name, self._store):
            plan = self._scan()
            schema = pl.Schema(self._table.schema()) if plan is None else plan.collect_schema()
        return {name: not dtype.is_nested() for name, dtype in schema.items()}

    def count(self, request: Request) -> Cells:
        with _explaining_faults(self._name, self._store):
            source, is_filtered = self._rows(request)
            return source.count(without_filter(request) if is_filtered else request)

    def part_sets(self, request: Request) -> PartSets:
        def parts() -> Iterator[Part]:
            with _explaining_faults(self._name, self._store):
                for part_set in self._rows(request)[0].part_sets(request):
                    yield from part_set

        return [parts()]

    def _rows(self, request: Request) -> tuple[LocalSource, bool]:
        """What reads the rows, and whether it applies all of the filter."""
        named = request.column_names("a Delta or Iceberg table")
        if (plan := self._scan()) is None:
            names = [field.name for field in self._table.schema().fields]
            needed = {names[field_path(name, names)[0]] for name in named.values()}
            return ArrowStream(self._table.scan(columns=sorted(needed))), False
        plan, is_filtered = pushed_down(request.filter, plan) if request.filter else (plan, False)
        return PolarsLazy(plan), is_filtered


class Delta(VersionedTable):
    @property
    def _name(self) -> str:
        return str(self._table.table_uri)

    def _scan(self) -> pl.LazyFrame | None:
        protocol = self._table.protocol()
        if protocol.min_reader_version == 2 or {*(protocol.reader_features or ())} - {
            "deletionVectors",
            "timestampNtz",
        }:
            return None  # renamed columns, for one, which deltalake's own slower engine reads
        if self._store is None:
            return pl.scan_delta(self._table)
        # Only given a URL does Polars look for a profile's credentials.
        return pl.scan_delta(self._name, version=self._table.version(), storage_options=self._store.settings)


class Iceberg(VersionedTable):
    @property
    def _name(self) -> str:
        return str(self._table.location())

    def _scan(self) -> pl.LazyFrame:
        return pl.scan_iceberg(self._table, storage_options=self._store.settings if self._store else None)


def _current_metadata(root: TableRoot) -> str:
    """Only a catalog knows for certain, so the files must leave no doubt: one has the highest number, and is newest."""
    if root.location.endswith(".metadata.json"):
        return root.location
    files = iceberg_versions(root.location, root.store)
    numbers = [int(found[1]) if (found := re.match(r"v?(\d+)[-.]", file.path.name)) else -1 for file in files]
    last = files[numbers.index(max(numbers))]
    if numbers.count(max(numbers)) > 1 or -1 in numbers or any(file.modified > last.modified for file in files):
        raise CrosstallyError(
            f"The files of the Iceberg table {root.location!r} do not show which version is current. Pass the table "
            "from its catalog, catalog.load_table(name), or the path of its current .metadata.json file."
        )
    return last.name


@contextmanager
def _explaining_faults(name: str, store: Store | None) -> Iterator[None]:
    try:
        yield
    except (CrosstallyError, ImportError, AssertionError, MemoryError):
        raise
    except (Exception, pl.exceptions.PanicException) as error:  # the libraries' errors have no common base
        raise CrosstallyError(
            f"Cannot read the table {name!r}: {cause_of(error, store.settings if store else None)!r}. Check your "
            "access to it. If it needs a feature that this reader lacks, score it through Spark or Trino."
        ) from None
