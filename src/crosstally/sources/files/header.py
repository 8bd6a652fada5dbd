"""Find a delimited file's header: the first line that holds the requested columns."""

from __future__ import annotations

import csv
import io
import re
import unicodedata
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass

from crosstally.errors import CrosstallyError, unknown
from crosstally.sources.files.open_file import OpenFile

HEAD_BYTES = 1 << 18
_SEPARATORS = ",;\t|"
# A quoted name may be wrapped over a few lines.
_MAX_HEADER_LINES = 16
_BOM = "\ufeff"


@dataclass(frozen=True)
class Header:
    separator: str
    fields: list[str]
    places: dict[str, int]  # role -> position in a row
    lines: int  # the lines up to and including the header
    size: int  # their bytes


def find_header(head: bytes, file: OpenFile) -> Header:
    """`head` is the start of the file, as UTF-8."""
    text = head.decode(errors="surrogateescape")
    lines = io.StringIO(text.removeprefix(_BOM), newline="").readlines()
    required = {_folded(name) for name in file.columns.values() if name not in file.folder_values}
    closest: list[str] = []
    closeness = (0, 0)
    for separator, fields, end in _records(lines):
        found = required & set(map(_folded, fields))
        if found == required:
            size = len(("".join([_BOM] * text.startswith(_BOM) + lines[:end])).encode(errors="surrogateescape"))
            return Header(separator, fields, _places(fields, file), end, size)
        if (len(found), len(fields)) > closeness:
            closest, closeness = fields, (len(found), len(fields))
    if re.search("[\0\udc80-\udcff]", text[:-4]):
        raise encoding_error(file)
    if not text.strip(_BOM).strip():
        raise CrosstallyError(f"{file.quoted_name} is empty. It needs a header line that names the columns.")
    absent = required - set(map(_folded, closest))
    name = next(name for name in file.columns.values() if _folded(name) in absent)
    raise unknown("column", name, [field.strip() for field in closest], f"the header of {file.quoted_name}")


def encoding_error(file: OpenFile) -> CrosstallyError:
    return CrosstallyError(
        f"{file.quoted_name} is not {file.request.options.encoding} text. Name its encoding with encoding= "
        "(--encoding), such as cp1252 or utf-16, or save it as UTF-8."
    )


def _records(lines: list[str]) -> Iterator[tuple[str, list[str], int]]:
    """Each way to read a record from each line. A title's stray quote cannot hide the lines after it."""
    for start in range(len(lines)):
        for separator in _SEPARATORS:
            with suppress(csv.Error):
                fields, length = _record(lines[start : start + _MAX_HEADER_LINES], separator, strict=False)
                if length > 1:
                    _record(lines[start : start + length], separator, strict=True)
                yield separator, fields, start + length


def _record(lines: list[str], separator: str, *, strict: bool) -> tuple[list[str], int]:
    reader = csv.reader(lines, delimiter=separator, skipinitialspace=True, strict=strict)
    return next(reader), reader.line_num


def _places(fields: list[str], file: OpenFile) -> dict[str, int]:
    places = {}
    for role, name in file.columns.items():
        matches = [place for place, field in enumerate(fields) if _folded(field) == _folded(name)]
        matches = [place for place in matches if fields[place].strip() == name.strip()] or matches
        if len(matches) > 1:
            raise CrosstallyError(f"More than one column of {file.quoted_name} is called {name!r}. Rename all but one.")
        if matches:
            places[role] = matches[0]
    return places


def _folded(name: str) -> str:
    return unicodedata.normalize("NFC", name).strip().casefold()
