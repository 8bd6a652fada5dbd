"""From a path, glob, folder or list of them to the files that hold rows, each once."""

# ruff: noqa: PTH114, PTH207 - on thousands of files, pathlib is too slow
from __future__ import annotations

import glob
import os
import re
from collections.abc import Iterable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from fnmatch import fnmatchcase
from pathlib import Path
from typing import Any, NamedTuple, TypeAlias
from urllib.parse import unquote

from crosstally.errors import CrosstallyError, MissingFileError
from crosstally.util.remote import StorageOptions, Store, is_remote, key_of

PathLike: TypeAlias = str | os.PathLike[str]
Location: TypeAlias = Path | str  # a local file, or a remote one's URL

FORMATS = {
    **dict.fromkeys((".parquet", ".pq"), "parquet"),
    **dict.fromkeys((".arrow", ".arrows", ".feather", ".ipc"), "ipc"),
    **dict.fromkeys((".json", ".jsonl", ".ndjson"), "ndjson"),
    **dict.fromkeys((".xlsx", ".xlsm"), "excel"),
}
_DATA = (*FORMATS, ".csv", ".tsv", ".tab", ".psv", ".txt", ".gz", ".bz2", ".zst", ".orc", ".avro", ".tally")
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
        status = path.stat() if handle is None else os.fstat(handle.fileno())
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


class TableRoot(NamedTuple):
    kind: str
    location: str
    store: Store | None


def expand(sources: Sequence[PathLike], options: StorageOptions = None) -> list[Location]:
    """A versioned table stands for itself."""
    if root := find_table(sources, options):
        return [root.location if root.store else Path(root.location)]
    return [file.name if file.store else file.path for file in find_files(sources, options)]


def is_same_file(file: Location, other: Location) -> bool:
    if is_remote(file) or is_remote(other):
        return file == other
    return Path(file).exists() and Path(other).exists() and Path(file).samefile(other)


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
    kind = "Iceberg" if is_version else _table_kind(location, store)
    return TableRoot(kind, location, store) if kind in ("Delta", "Iceberg") else None


def iceberg_versions(root: str, store: Store | None) -> list[File]:
    if store is None:
        return [File.at(path) for path in Path(root).glob(_TABLE_LOGS["Iceberg"])]
    found = store.listing(f"{root}/metadata", recursive=False)
    return [File.in_store(store, status) for status in found if ".metadata.json" in status.base_name]


def find_files(sources: Sequence[PathLike], options: StorageOptions = None) -> list[File]:
    urls = [os.fspath(source) for source in sources if is_remote(source)]
    stores = {bucket: Store(url, options) for bucket, url in {tuple(url.split("/")[:3]): url for url in urls}.items()}
    remote = {file.identity: file for url in urls for file in _objects(url, stores[tuple(url.split("/")[:3])])}
    paths = [path for source in sources if not is_remote(source) for path in _expand(os.fspath(source))]
    names: dict[object, list[File]] = {}
    for path in paths:
        try:
            file = File.at(path)
        except OSError as error:
            raise CrosstallyError(f"Cannot read {str(path)!r}: {error.strerror}. Check the path.") from None
        names.setdefault(file.identity, []).append(file)
    _refuse_versioned_tables(paths)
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


def _refuse_versioned_tables(paths: list[Path]) -> None:
    """Only a table's log says which files are live, and it may lie any number of folders above them."""
    parts = {str(path) for path in paths if path.suffix.lower() in _TABLE_PARTS}
    above: set[str] = set()
    while parts:  # upwards from each name, and from whatever it links to
        parts |= {os.path.realpath(part) for part in parts if os.path.islink(part)}
        parts = set(map(os.path.abspath, set(map(os.path.dirname, parts)))) - above
        above |= parts
    for root in sorted(above):
        _refuse_table(root, _table_kind(root, None))


def _table_kind(root: str, store: Store | None) -> str | None:
    def has(log: str) -> bool:
        if store is None:
            return os.access(f"{root}/{log.partition('/')[0]}", os.F_OK) and bool(glob.glob(log, root_dir=root))
        with suppress(CrosstallyError):  # access may end below this folder
            return bool(
                iceberg_versions(root, store) if "*" in log else store.listing(f"{root}/{log}", recursive=False)
            )
        return False

    return next((kind for kind, log in _TABLE_LOGS.items() if has(log)), None)


def _refuse_table(root: str, kind: str | None) -> None:
    if kind:
        way_out = (
            "Score it through Spark or Trino" if kind == "Hudi" else "Pass that path alone, and choose rows with where="
        )
        raise CrosstallyError(f"{root!r} is a versioned table ({kind}), whose files include deleted rows. {way_out}.")


def _objects(url: str, store: Store) -> list[File]:
    """The files of a remote name, prefix or pattern, by the rules for local ones."""
    parts = key_of(url).split("/")
    fixed = next((place for place, part in enumerate(parts) if place and glob.has_magic(part)), len(parts))
    folders = [f"{store.scheme}://{'/'.join(parts[:length])}" for length in range(1, len(parts) + 1)]
    if status := store.status(url):
        files, above, listed = [File.in_store(store, status)], folders[:-1], []
    else:
        above, listed = folders[:fixed], store.listing(folders[fixed - 1])
        files = [File.in_store(store, s) for s in listed if _is_wanted(s.path.split("/")[fixed:], parts[fixed:])]
    if rows := [file.name for file in files if file.path.suffix.lower() in _TABLE_PARTS]:
        logs = r"(.*?)/(?:_delta_log/|\.hoodie/|metadata/[^/]*\.metadata\.json)"
        below = {f"{store.scheme}://{found[1]}" for status in listed if (found := re.match(logs, status.path))}
        roots = [*above, *(root for root in below if any(name.startswith(f"{root}/") for name in rows))]
        with ThreadPoolExecutor(8) as pool:
            for root, kind in zip(roots, pool.map(lambda root: _table_kind(root, store), roots), strict=True):
                _refuse_table(root, kind)
    if not files:
        raise MissingFileError(f"There is no file of rows at {url!r}. Check the path.")
    return files


def _is_wanted(parts: list[str], pattern: list[str]) -> bool:
    """Whether a path matches the pattern, or lies in a folder that does."""
    if not pattern:
        return not any(map(_is_hidden, parts)) and any(_data([Path(*parts[-1:])])) and "$folder$" not in "".join(parts)
    if not parts or (_is_hidden(parts[0]) and parts[0] not in pattern):
        return False
    if pattern[0] == "**":
        return _is_wanted(parts, pattern[1:]) or _is_wanted(parts[1:], pattern)
    if len(parts) == len(pattern) == 1 and ((suffix := Path(pattern[0]).suffix) == "" or glob.has_magic(suffix)):
        return fnmatchcase(parts[0], pattern[0]) and _is_wanted(parts, [])
    return fnmatchcase(parts[0], pattern[0]) and _is_wanted(parts[1:], pattern[1:])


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
    return name.startswith((".", "~$"))  # Excel's lock on an open workbook
