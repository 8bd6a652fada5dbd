"""From a URL to the objects that hold rows."""

from __future__ import annotations

import glob
import re
from concurrent.futures import ThreadPoolExecutor
from fnmatch import fnmatchcase
from pathlib import Path

from crosstally.errors import MissingFileError
from crosstally.sources.files.file import File, data_files, is_hidden
from crosstally.sources.files.tables import TABLE_PARTS, refuse_table, table_kind
from crosstally.util.remote import Store, key_of


def find_objects(url: str, store: Store) -> list[File]:
    """The files of a remote name, prefix or pattern, by the rules for local ones."""
    parts = key_of(url).split("/")
    fixed = next((place for place, part in enumerate(parts) if place and glob.has_magic(part)), len(parts))
    folders = [f"{store.scheme}://{'/'.join(parts[:length])}" for length in range(1, len(parts) + 1)]
    if status := store.status(url):
        files, above, listed = [File.in_store(store, status)], folders[:-1], []
    else:
        above, listed = folders[:fixed], store.listing(folders[fixed - 1])
        files = [File.in_store(store, s) for s in listed if _is_wanted(s.path.split("/")[fixed:], parts[fixed:])]
    if rows := [file.name for file in files if file.path.suffix.lower() in TABLE_PARTS]:
        logs = r"(.*?)/(?:_delta_log/|\.hoodie/|metadata/[^/]*\.metadata\.json)"
        below = {f"{store.scheme}://{found[1]}" for status in listed if (found := re.match(logs, status.path))}
        roots = [*above, *(root for root in below if any(name.startswith(f"{root}/") for name in rows))]
        with ThreadPoolExecutor(8) as pool:
            for root, kind in zip(roots, pool.map(lambda root: table_kind(root, store), roots), strict=True):
                refuse_table(root, kind)
    if not files:
        raise MissingFileError(f"There is no file of rows at {url!r}. Check the path.")
    return files


def _is_wanted(parts: list[str], pattern: list[str]) -> bool:
    """Whether a path matches the pattern, or lies in a folder that does."""
    if not pattern:
        return (
            not any(map(is_hidden, parts)) and any(data_files([Path(*parts[-1:])])) and "$folder$" not in "".join(parts)
        )
    if not parts or (is_hidden(parts[0]) and parts[0] not in pattern):
        return False
    if pattern[0] == "**":
        return _is_wanted(parts, pattern[1:]) or _is_wanted(parts[1:], pattern)
    if len(parts) == len(pattern) == 1 and ((suffix := Path(pattern[0]).suffix) == "" or glob.has_magic(suffix)):
        return fnmatchcase(parts[0], pattern[0]) and _is_wanted(parts, [])
    return fnmatchcase(parts[0], pattern[0]) and _is_wanted(parts[1:], pattern[1:])
