"""From a path, glob, folder or list of them to the files that hold rows."""

from __future__ import annotations

import glob
import os
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import TypeAlias
from urllib.parse import unquote

from crosstally.errors import CrosstallyError, MissingFileError

PathLike: TypeAlias = str | os.PathLike[str]

# Anything else in a folder is read, and fails loudly if it is no table.
_NOT_DATA = {".crc", ".html", ".ipynb", ".md", ".pdf", ".png", ".py", ".sql", ".yaml", ".yml"}
_HIVE_NULL = "__HIVE_DEFAULT_PARTITION__"


def expand(sources: Iterable[PathLike]) -> list[Path]:
    return [path for source in sources for path in _expand(os.fspath(source))]


def partition_keys(path: Path) -> dict[str, str | None]:
    """The `key=value` folders above a file."""
    pairs = (part.partition("=") for part in path.parts[:-1] if "=" in part)
    return {unquote(key): None if value == _HIVE_NULL else unquote(value) for key, _, value in pairs}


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
    entries = sorted(os.scandir(folder), key=lambda entry: entry.name)
    if any(entry.name in ("_delta_log", ".hoodie") for entry in entries):
        raise CrosstallyError(
            f"{str(folder)!r} is a versioned table, whose files include deleted rows. "
            "Pass a scan that reads its log, such as polars.scan_delta."
        )
    for entry in entries:
        if not _is_hidden(entry.name):
            yield from _walk(folder / entry.name) if entry.is_dir() else _data([folder / entry.name])


def _matches(pattern: Path) -> list[Path]:
    """An extension or a folder that a pattern spells out is wanted even if it is not usual."""
    matches = [Path(match) for match in sorted(glob.glob(str(pattern), recursive=True))]  # noqa: PTH207
    spelled_out = set(pattern.parts)
    matches = [match for match in matches if not any(map(_is_hidden, set(match.parts) - spelled_out))]
    any_kind = not pattern.suffix or glob.has_magic(pattern.suffix)
    files = (file for m in matches for file in (_walk(m) if m.is_dir() else _data([m]) if any_kind else [m]))
    return list(dict.fromkeys(files))  # `**` matches a folder and the files in it


def _data(files: Iterable[Path]) -> Iterator[Path]:
    return (file for file in files if file.suffix.lower() not in _NOT_DATA and file.stem.upper() != "README")


def _is_hidden(name: str) -> bool:
    """Spark's markers and drafts start with an underscore, but _2.csv is somebody's rows."""
    if name.startswith("_"):
        return "=" not in name and not name.lower().endswith((".csv", ".tsv", ".gz", ".parquet", ".jsonl", ".ndjson"))
    return name.startswith(".")
