"""Recognise the root of a Delta, Iceberg or Hudi table, whose files must not be read as they are."""

# ruff: noqa: PTH114, PTH207 - on thousands of files, pathlib is too slow
from __future__ import annotations

import glob
import os
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

from crosstally.errors import CrosstallyError
from crosstally.sources.files.file import File, PathLike
from crosstally.util.remote import StorageOptions, Store, is_remote

# What marks the root of a versioned table, and the kinds of file in which such a table keeps its rows.
_TABLE_LOGS = {"Delta": "_delta_log", "Hudi": ".hoodie", "Iceberg": "metadata/*.metadata.json*"}
TABLE_PARTS = (".parquet", ".orc", ".avro", "")


class TableRoot(NamedTuple):
    kind: str
    location: str
    store: Store | None


def find_table(sources: Sequence[PathLike], options: StorageOptions) -> TableRoot | None:
    """The Delta or Iceberg table whose root, or metadata file, is the one source."""
    name = os.fspath(sources[0])
    is_version = name.endswith(".metadata.json")
    if len(sources) > 1 or not name or (name.lower().endswith((".parquet", ".csv", ".tally")) and is_remote(name)):
        return None
    store = Store(name, options) if is_remote(name) else None
    location = name.rstrip("/") if store else str(Path(name).expanduser())
    if glob.has_magic(name) if store else not os.path.exists(location):  # noqa: PTH110
        return None
    kind = "Iceberg" if is_version else table_kind(location, store)
    return TableRoot(kind, location, store) if kind in ("Delta", "Iceberg") else None


def iceberg_versions(root: str, store: Store | None) -> list[File]:
    if store is None:
        return [File.at(path) for path in Path(root).glob(_TABLE_LOGS["Iceberg"])]
    found = store.listing(f"{root}/metadata", recursive=False)
    return [File.in_store(store, status) for status in found if ".metadata.json" in status.base_name]


def refuse_versioned_tables(paths: list[Path]) -> None:
    """Only a table's log says which files are live, and it may lie any number of folders above them."""
    parts = {str(path) for path in paths if path.suffix.lower() in TABLE_PARTS}
    above: set[str] = set()
    while parts:  # upwards from each name, and from whatever it links to
        parts |= {os.path.realpath(part) for part in parts if os.path.islink(part)}
        parts = set(map(os.path.abspath, set(map(os.path.dirname, parts)))) - above
        above |= parts
    for root in sorted(above):
        refuse_table(root, table_kind(root, None))


def table_kind(root: str, store: Store | None) -> str | None:
    def has(log: str) -> bool:
        if store is None:
            return os.access(f"{root}/{log.partition('/')[0]}", os.F_OK) and bool(glob.glob(log, root_dir=root))
        with suppress(CrosstallyError):  # access may end below this folder
            return bool(
                iceberg_versions(root, store) if "*" in log else store.listing(f"{root}/{log}", recursive=False)
            )
        return False

    return next((kind for kind, log in _TABLE_LOGS.items() if has(log)), None)


def refuse_table(root: str, kind: str | None) -> None:
    if kind:
        way_out = (
            "Score it through Spark or Trino" if kind == "Hudi" else "Pass that path alone, and choose rows with where="
        )
        raise CrosstallyError(f"{root!r} is a versioned table ({kind}), whose files include deleted rows. {way_out}.")
