"""From a path, glob, folder or list of them to the files that hold rows, each once."""

# ruff: noqa: PTH207 - on thousands of files, pathlib is too slow
from __future__ import annotations

import glob
import os
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import TypeAlias

from crosstally.errors import CrosstallyError, MissingFileError
from crosstally.sources.files.file import File, PathLike, data_files, is_hidden
from crosstally.sources.files.objects import find_objects
from crosstally.sources.files.tables import find_table, refuse_versioned_tables
from crosstally.util.remote import StorageOptions, Store, is_remote

Location: TypeAlias = Path | str  # a local file, or a remote one's URL


def expand(sources: Sequence[PathLike], options: StorageOptions = None) -> list[Location]:
    """A versioned table stands for itself."""
    if root := find_table(sources, options):
        return [root.location if root.store else Path(root.location)]
    return [file.name if file.store else file.path for file in find_files(sources, options)]


def is_same_file(file: Location, other: Location) -> bool:
    if is_remote(file) or is_remote(other):
        return file == other
    return Path(file).exists() and Path(other).exists() and Path(file).samefile(other)


def find_files(sources: Sequence[PathLike], options: StorageOptions = None) -> list[File]:
    urls = [os.fspath(source) for source in sources if is_remote(source)]
    stores = {bucket: Store(url, options) for bucket, url in {tuple(url.split("/")[:3]): url for url in urls}.items()}
    remote = {file.identity: file for url in urls for file in find_objects(url, stores[tuple(url.split("/")[:3])])}
    paths = [path for source in sources if not is_remote(source) for path in _expand(os.fspath(source))]
    names: dict[object, list[File]] = {}
    for path in paths:
        try:
            file = File.at(path)
        except OSError as error:
            raise CrosstallyError(f"Cannot read {str(path)!r}: {error.strerror}. Check the path.") from None
        names.setdefault(file.identity, []).append(file)
    refuse_versioned_tables(paths)
    return [*(files[0] if len(files) == 1 else _best_name(files) for files in names.values()), *remote.values()]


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


def _expand(source: str) -> list[Path]:
    if "://" in source:
        raise CrosstallyError(
            "A source can be a URL only if it starts with s3://, gs:// or az://. For a database, use "
            "table(name, url) or --db. Download any other file first."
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
        if is_hidden(entry.name):
            continue
        path = folder / entry.name
        if not entry.is_dir():
            yield from data_files([path])
        elif not (entry.is_symlink() and any(map(path.samefile, path.parents))):  # a link back up would never end
            yield from _walk(path)


def _matches(pattern: Path) -> list[Path]:
    """An extension or a folder that a pattern spells out is wanted even if it is not usual."""
    matches = [Path(match) for match in sorted(glob.glob(str(pattern), recursive=True))]
    spelled_out = set(pattern.parts)
    matches = [match for match in matches if not any(map(is_hidden, set(match.parts) - spelled_out))]
    any_kind = not pattern.suffix or glob.has_magic(pattern.suffix)
    files = (file for m in matches for file in (_walk(m) if m.is_dir() else data_files([m]) if any_kind else [m]))
    return list(dict.fromkeys(files))  # `**` matches a folder and the files in it
