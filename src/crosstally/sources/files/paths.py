"""From a path, glob, folder or list of them to the files that hold rows, each once."""

# ruff: noqa: PTH114, PTH207 - on thousands of files, pathlib is too slow
from __future__ import annotations

import glob
import os
import re
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any, NamedTuple, TypeAlias
from urllib.parse import unquote

from crosstally.errors import CrosstallyError, MissingFileError

PathLike: TypeAlias = str | os.PathLike[str]

FORMATS = {
    **dict.fromkeys((".parquet", ".pq"), "parquet"),
    **dict.fromkeys((".arrow", ".arrows", ".feather", ".ipc"), "ipc"),
    **dict.fromkeys((".json", ".jsonl", ".ndjson"), "ndjson"),
}
_DATA = (*FORMATS, ".csv", ".tsv", ".tab", ".psv", ".txt", ".gz", ".bz2", ".zst", ".orc", ".avro", ".xlsx", ".tally")
# Anything else in a folder is read, and fails loudly if it is no table.
_NOT_DATA = {".crc", ".html", ".ipynb", ".md", ".pdf", ".png", ".py", ".sql", ".yaml", ".yml"}
_MARKER = re.compile(r"_(success|(common_)?metadata|manifest|schema|(committed|started)_\d+)\.(json|txt)")
_HIVE_NULL = "__HIVE_DEFAULT_PARTITION__"
# What marks the root of a versioned table, and the kinds of file in which such a table keeps its rows.
_TABLE_LOGS = {"Delta": "_delta_log", "Hudi": ".hoodie", "Iceberg": "metadata/*.metadata.json*"}
_TABLE_PARTS = (".parquet", ".orc", ".avro", "")


class File(NamedTuple):
    """One version of a file. Readers get at its bytes through `open`, so they need not know where it lies."""

    path: Path
    size: int
    modified: int
    identity: object  # the same under each of the file's names

    @classmethod
    def at(cls, path: Path, handle: Any = None) -> File:
        """What is at `path` now, or in the `handle` that was opened there."""
        status = path.stat() if handle is None else os.fstat(handle.fileno())
        identity = (status.st_dev, status.st_ino) if status.st_ino else path.resolve()  # not all systems have inodes
        return cls(path, status.st_size, status.st_mtime_ns, identity)

    def open(self) -> Any:
        """An Arrow file, which any number of threads can read at any offset."""
        import pyarrow as pa

        return pa.OSFile(str(self.path))

    def has_changed(self, handle: Any = None) -> bool:
        return self.at(self.path, handle) != self

    def folder_values(self) -> dict[str, str | None]:
        """The `key=value` folders above the file."""
        pairs = (part.partition("=") for part in self.path.parts[:-1] if "=" in part)
        return {unquote(key): None if value == _HIVE_NULL else unquote(value) for key, _, value in pairs}


def expand(sources: Iterable[PathLike]) -> list[Path]:
    return [file.path for file in find_files(sources)]


def find_files(sources: Iterable[PathLike]) -> list[File]:
    paths = [path for source in sources for path in _expand(os.fspath(source))]
    names: dict[object, list[File]] = {}
    for path in paths:
        try:
            file = File.at(path)
        except OSError as error:
            raise CrosstallyError(f"Cannot read {str(path)!r}: {error.strerror}. Check the path.") from None
        names.setdefault(file.identity, []).append(file)
    _refuse_versioned_tables(paths)
    return [files[0] if len(files) == 1 else _best_name(files) for files in names.values()]


def _best_name(names: list[File]) -> File:
    """Of one file's names, the one that is no symbolic link and says most about its partition."""
    names = [file for file in names if file.path.resolve() == file.path.absolute()] or names
    best = max(names, key=lambda file: len(file.folder_values()))
    for file in names:
        if not file.folder_values().items() <= best.folder_values().items():
            raise CrosstallyError(
                f"{str(best.path)!r} and {str(file.path)!r} are one file in two partitions. Leave one out or, if "
                "its rows belong to both, replace the link with a copy."
            )
    return best


def _refuse_versioned_tables(paths: list[Path]) -> None:
    """Only a table's log says which files are live, and it may lie any number of folders above them."""
    parts = {str(path) for path in paths if path.suffix.lower() in _TABLE_PARTS}
    above: set[str] = set()
    while parts:  # upwards from each name, and from whatever it links to
        parts |= {os.path.realpath(part) for part in parts if os.path.islink(part)}
        parts = set(map(os.path.abspath, set(map(os.path.dirname, parts)))) - above
        above |= parts
    for root in sorted(above):
        for kind, log in _TABLE_LOGS.items():
            if os.access(f"{root}/{log.partition('/')[0]}", os.F_OK) and glob.glob(log, root_dir=root):
                raise CrosstallyError(
                    f"{root!r} is a versioned table ({kind}), whose files include deleted rows. Pass a frame "
                    "from a reader that follows its log, such as polars.scan_delta or polars.scan_iceberg."
                )


def _expand(source: str) -> list[Path]:
    if "://" in source:
        raise CrosstallyError(
            "A source cannot be a URL. For a database, use table(name, url) or --db. For a remote file, "
            "pass a Polars scan of it."
        )
    path = Path(source).expanduser()
    # An existing name wins: a[1].csv is a file, not a pattern.
    if source and path.exists():
        found = list(_walk(path)) if path.is_dir() else [path]
    else:
        found = _matches(path) if source else []
    if not found:
        raise MissingFileError(f"There is no file of rows at {source!r}. Check the path.")
    return found


def _walk(folder: Path) -> Iterator[Path]:
    for entry in sorted(os.scandir(folder), key=lambda entry: entry.name):
        if _is_hidden(entry.name):
            continue
        path = folder / entry.name
        if not entry.is_dir():
            yield from _data([path])
        elif not (entry.is_symlink() and any(map(path.samefile, path.parents))):  # a link back up would never end
            yield from _walk(path)


def _matches(pattern: Path) -> list[Path]:
    """An extension or a folder that a pattern spells out is wanted even if it is not usual."""
    matches = [Path(match) for match in sorted(glob.glob(str(pattern), recursive=True))]
    spelled_out = set(pattern.parts)
    matches = [match for match in matches if not any(map(_is_hidden, set(match.parts) - spelled_out))]
    any_kind = not pattern.suffix or glob.has_magic(pattern.suffix)
    files = (file for m in matches for file in (_walk(m) if m.is_dir() else _data([m]) if any_kind else [m]))
    return list(dict.fromkeys(files))  # `**` matches a folder and the files in it


def _data(files: Iterable[Path]) -> Iterator[Path]:
    return (file for file in files if file.suffix.lower() not in _NOT_DATA and file.stem.upper() != "README")


def _is_hidden(name: str) -> bool:
    """Spark's markers and drafts start with an underscore, but _2.csv is somebody's rows."""
    if name.startswith("_") and "=" not in name:
        return not name.lower().endswith(_DATA) or bool(_MARKER.fullmatch(name.lower()))
    return name.startswith(".")
