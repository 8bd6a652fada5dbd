"""One file, wherever it lies, and what its name says of it."""

from __future__ import annotations

import os
import re
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any, NamedTuple, TypeAlias
from urllib.parse import unquote

from crosstally.util.remote import Store, key_of

PathLike: TypeAlias = str | os.PathLike[str]
FORMATS = {
    **dict.fromkeys((".parquet", ".pq"), "parquet"),
    **dict.fromkeys((".arrow", ".arrows", ".feather", ".ipc"), "ipc"),
    **dict.fromkeys((".json", ".jsonl", ".ndjson"), "ndjson"),
    **dict.fromkeys((".xlsx", ".xlsm"), "excel"),
}
# For a join, a text file keeps its blank rows, and under this role says which rows are not.
FILLED = "filled"
_DATA = (*FORMATS, ".csv", ".tsv", ".tab", ".psv", ".txt", ".gz", ".bz2", ".zst", ".orc", ".avro", ".tally")
# Anything else in a folder is read, and fails loudly if it is no table.
_NOT_DATA = {".crc", ".html", ".ipynb", ".md", ".pdf", ".png", ".py", ".sql", ".yaml", ".yml"}
_MARKER = re.compile(r"_(success|(common_)?metadata|manifest|schema|(committed|started)_\d+)\.(json|txt)")
_HIVE_NULL = "__HIVE_DEFAULT_PARTITION__"


class File(NamedTuple):
    """One version of a file. Readers get at its bytes through `open`, so they need not know where it lies."""

    path: Path
    size: int
    modified: int
    identity: object  # the same under each of the file's names, and a remote one's URL
    store: Store | None = None

    @classmethod
    def in_store(cls, store: Store, status: Any) -> File:
        seconds = (status.mtime_ns or 0) // 10**9  # a listing's times may be finer than a single object's
        return cls(Path(status.path), status.size, seconds, f"{store.scheme}://{status.path}", store)

    @property
    def name(self) -> str:
        return str(self.identity if self.store else self.path)

    @classmethod
    def at(cls, path: Path, handle: Any = None) -> File:
        """What is at `path` now, or in the `handle` that was opened there."""
        try:
            status = path.stat() if handle is None else os.fstat(handle.fileno())
        except AttributeError:  # fileno is broken up to PyArrow 24. There a file that is renamed over counts as changed
            status = path.stat()
        identity = (status.st_dev, status.st_ino) if status.st_ino else path.resolve()  # not all systems have inodes
        return cls(path, status.st_size, status.st_mtime_ns, identity)

    def open(self) -> Any:
        """An Arrow file, which any number of threads can read at any offset."""
        import pyarrow as pa

        return self.store.files.open_input_file(key_of(self.name)) if self.store else pa.OSFile(str(self.path))

    def has_changed(self, handle: Any = None) -> bool:
        if self.store:
            return not (status := self.store.status(self.name)) or self.in_store(self.store, status) != self
        return self.at(self.path, handle) != self

    def folder_values(self) -> dict[str, str | None]:
        """The `key=value` folders above the file."""
        pairs = (part.partition("=") for part in self.path.parts[:-1] if "=" in part)
        return {unquote(key): None if value == _HIVE_NULL else unquote(value) for key, _, value in pairs}


def data_files(files: Iterable[Path]) -> Iterator[Path]:
    return (file for file in files if file.suffix.lower() not in _NOT_DATA and file.stem.upper() != "README")


def is_hidden(name: str) -> bool:
    """Spark's markers and drafts start with an underscore, but _2.csv is somebody's rows."""
    if name.startswith("_") and "=" not in name:
        return not name.lower().endswith(_DATA) or bool(_MARKER.fullmatch(name.lower()))
    return name.startswith((".", "~$"))  # Excel's lock on an open workbook
