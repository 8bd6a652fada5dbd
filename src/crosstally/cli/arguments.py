"""From flags to the library's sources and keywords."""

from __future__ import annotations

import csv
import datetime
import os
import re
import shutil
import sys
import tempfile
from collections.abc import Iterable, Mapping, Sequence
from contextlib import ExitStack
from pathlib import Path
from typing import Any, get_args

import click
import polars as pl

from crosstally import api
from crosstally.api.call import Call, column_name
from crosstally.errors import CrosstallyError, MissingFileError
from crosstally.labels import spelling
from crosstally.model.choosing import Period, Unit
from crosstally.model.options import LabelText
from crosstally.sources.files.paths import Location, expand
from crosstally.util.remote import is_remote

Arguments = Mapping[str, Any]

_IS_QUERY = re.compile(r"[\s(]*(select|with|from)\s+\S|\s*(--|/\*)", re.IGNORECASE)
_AS_GIVEN = (
    "sample_weight",
    "counts",
    "cluster",
    "threshold",
    "missing",
    "zero_division",
    "engine",
    "encoding",
    "ignore_case",
    "header",
    "sheet",
    "where",
    "split",
    "flatten",
)


def keywords(arguments: Arguments) -> dict[str, Any]:
    """The library's keywords for the flags that were given."""
    found = {name: arguments[name] for name in _AS_GIVEN if arguments.get(name) is not None}
    found = {name: value for name, value in found.items() if value is not False or name == "header"}
    if ignored := items(arguments.get("ignore", ())):
        found["ignore"] = list(map(LabelText, ignored))
    if labels := items(arguments.get("labels", ())):
        found["labels"] = "actual" if labels == ["actual"] else list(map(LabelText, labels))
    if arguments.get("pos_label") is not None:
        found["pos_label"] = LabelText(arguments["pos_label"])
    if names := items(arguments.get("target_names", ())):
        by_label = all("=" in name for name in names)
        found["target_names"] = {LabelText(k): v for k, v in pairs(names).items()} if by_label else names
    return found


def items(values: Iterable[str]) -> list[str]:
    """Flags may be repeated or hold a list. An item with a comma of its own goes in double quotes."""
    lines = (line for value in values for line in value.splitlines())
    return [item.strip() for row in csv.reader(lines, skipinitialspace=True) for item in row]


def pairs(values: Iterable[str]) -> dict[str, str]:
    """NAME=VALUE, where anything else is its own name."""
    parts = ((value, *value.partition("=")) for value in values)
    return dict((name, rest) if name and sign else (value, value) for value, name, sign, rest in parts)


def slices(arguments: Arguments) -> Any:
    """None keeps a tally's own slices."""
    by, zone = arguments["by"], arguments["time_zone"]
    named = [(name if name != text else None, _key(text, zone)) for flag in by for name, text in pairs([flag]).items()]
    if zone and not any(isinstance(key, Period) for _, key in named):
        raise CrosstallyError("--time-zone says where periods are cut. Slice by one, as in --by ts:day.")
    if not any(name for name, _ in named):
        return [key for _, key in named] or None
    return {name or column_name(key, ""): key for name, key in named}


def _key(text: str, zone: str | None) -> Any:
    """COLUMN, COLUMN:UNIT or COLUMN:EDGE,EDGE,..."""
    column, _, how = text.rpartition(":")
    if column and how in get_args(Unit):
        return api.period(column, how, zone)  # type: ignore[arg-type]
    edges = spelling.parsed(pl.Series(how.split(",")).str.strip_chars()) if column else None
    return text if edges is None else api.bins(column, (int(edge) if edge and not edge % 1 else edge for edge in edges))


def constants(values: Sequence[str]) -> dict[str, object]:
    """Text, but for an ISO date: 1.10 may be a version."""
    for value in (value for value in values if "=" not in value):
        raise CrosstallyError(f"Write --constant as NAME=VALUE, not {value!r}.")
    found: dict[str, object] = {}
    for name, value in pairs(values).items():
        try:
            found[name] = datetime.date.fromisoformat(value) if re.fullmatch(r"\d{4}-\d\d-\d\d", value) else value
        except ValueError:
            found[name] = value
    return found


def in_database(name: str, con: str | None, arguments: Arguments) -> Any:
    return (api.query if _IS_QUERY.match(name) else api.table)(name, con, dialect=arguments["dialect"])


def source(arguments: Arguments, stack: ExitStack) -> tuple[Any, list[Location]]:
    """The data, and the files that hold it."""
    data, files = _source(arguments["source"], arguments, stack)
    if arguments["truth"] is None:
        if arguments["on"] or arguments["many"]:
            raise CrosstallyError("--on and --many go with --truth SOURCE.")
        return data, files
    # Labels that arrive later are often a file, even where the predictions are in a database.
    is_file = arguments["truth"] == "-" or is_remote(arguments["truth"]) or Path(arguments["truth"]).exists()
    truth, more = _source(
        arguments["truth"], {**arguments, "db": None, "dialect": None, "into": None} if is_file else arguments, stack
    )
    return api.join(truth, data, items(arguments["on"]), many=arguments["many"]), [*files, *more]


def _source(name: str, arguments: Arguments, stack: ExitStack) -> tuple[Any, list[Location]]:
    url = arguments["db"]
    if arguments.get("into") and _names_files(name):
        data, files = _source(name, {**arguments, "db": None, "dialect": None, "into": None}, stack)
        return data, files + _database_file(url or os.environ.get("CROSSTALLY_DB", ""))
    paths: list[Location]
    if url is None:
        try:
            paths = [_spooled(sys.stdin and sys.stdin.buffer, stack)] if name == "-" else expand([name])
        except MissingFileError:
            # The variable may be set for other jobs, so a file that exists comes first.
            if not (url := os.environ.get("CROSSTALLY_DB")) or arguments["y_true"] is None or is_remote(name):
                raise
    if url is not None:
        return in_database(name, url, arguments), _database_file(url)
    for flag in ("dialect", "into"):
        if arguments.get(flag):
            raise CrosstallyError(f"--{flag} needs a database. Pass --db URL.")
    if is_remote(name):
        return name, paths  # one listing is sooner than a request for each file
    if name != "-" and len(paths) == 1 and not ((path := Path(paths[0])).is_file() or path.is_dir()):
        paths = [_spooled(stack.enter_context(path.open("rb")), stack)]  # a named pipe, as from <(...)
    return paths, [*paths, Path("/dev/stdin")] if name == "-" else paths  # a file may have been redirected to it


def _names_files(name: str) -> bool:
    """Beside --db, a bare word stays a table even if a folder has that name."""
    if _IS_QUERY.match(name) or not re.search(r"[./*]", name):
        return name == "-"
    try:
        return bool(expand([name]))
    except MissingFileError:
        return "/" in name


def _database_file(url: str) -> list[Location]:
    local = re.fullmatch(r"(?:sqlite|duckdb)[+\w]*:///(?:file:)?([^?]+).*", url)
    return [Path(local[1])] if local else []


def _spooled(stream: Any, stack: ExitStack) -> Path:
    """Readers go back to a file's start or end, which a pipe cannot do."""
    if stream is None or stream.isatty():
        raise CrosstallyError("- reads standard input, and nothing is piped to it. Pipe a table in, or name a file.")
    path = Path(stack.enter_context(tempfile.TemporaryDirectory(prefix="crosstally-")), "standard input")
    with path.open("wb") as file:
        shutil.copyfileobj(stream, file, 1 << 20)
    return path


def columns(arguments: Arguments) -> tuple[str | None, str | list[str] | None]:
    """Y_TRUE and Y_PRED, which may be several models. A saved tally has neither."""
    y_true, y_pred = arguments["y_true"], arguments["y_pred"]
    if not y_pred and (y_true is not None or (arguments["db"] and not _names_files(arguments["source"]))):
        raise click.UsageError("Name both columns after SOURCE: Y_TRUE Y_PRED. Only a saved tally needs neither.")
    return y_true, list(y_pred) if len(y_pred) > 1 else y_pred[0] if y_pred else None


def call(arguments: Arguments, data: Any, **options: Any) -> Call:
    return Call.of(*columns(arguments), slices(arguments), keywords(arguments) | {"data": data} | options)


def subtitle(arguments: Arguments, actual: str, predicted: Iterable[str]) -> str:
    """A file's own name, not the folders above it: the page gets passed around."""
    name = arguments["source"]
    name = "standard input" if name == "-" else "a query" if _IS_QUERY.match(name) else Path(name).name
    return f"{', '.join([*predicted][:10])} against {actual}, in {name}"
