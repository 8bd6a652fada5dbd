"""Find a delimited file's header: the first line that holds the requested columns."""

from __future__ import annotations

import csv
import io
import itertools
import re
import unicodedata
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass
from typing import Any

from crosstally.errors import CrosstallyError, UnknownNameError, listing, unknown
from crosstally.sources.files.open_file import OpenFile

HEAD_BYTES = 1 << 18
_SEPARATORS = ",;\t|"
# A quoted name may be wrapped over a few lines.
_MAX_HEADER_LINES = 16
# So many rows show how a file is laid out. All the others are then held to that.
_SAMPLE_ROWS = 50
_INNER_SPACE = r"[,;|] | [,;|]|\d \d\d:\d\d"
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
    if not text.strip(_BOM).strip():
        raise CrosstallyError(f"{file.quoted_name} is empty. It needs a header line that names the columns.")
    separators = _SEPARATORS if file.as_csv is None else ","
    if not file.request.options.header:
        if "\0" in text:
            raise file.encoding_error()
        return _numbered(lines, separators, len(_BOM.encode()) * text.startswith(_BOM), file)
    required = {_folded(name) for name in file.columns.values() if name not in file.folder_values}
    closest: list[str] = []
    closeness = (0, 0)
    # Spaces come last, or a title that mentions the columns would pass for the header.
    spaced = _records(lines, " " if file.as_csv is None else "")
    for separator, fields, start, end in itertools.chain(_records(lines, separators), spaced):
        found = required & set(map(_folded, fields))
        if found == required:
            if all(map(str.isdigit, required)) and any(
                len(row) == len(fields) for row in _rows(lines[:start], separator)
            ):
                raise CrosstallyError(
                    f"The first line of {file.quoted_name} does not name the columns {listing(sorted(required))}. "
                    "If it has no header, pass header=False (--no-header). If it has, remove the lines above that."
                )
            size = len(("".join([_BOM] * text.startswith(_BOM) + lines[:end])).encode(errors="surrogateescape"))
            fields = [""] * _has_row_names(lines[start:], len(fields), separator) + fields
            return Header(separator, fields, _places(fields, file), end, size)
        names = [name for field in fields if (name := field.strip())]
        if (len(found), len(names)) > closeness and (separator != " " or len(found) > closeness[0] or closeness[1] < 2):
            closest, closeness = names, (len(found), len(names))
    if re.search("[\0\udc80-\udcff]", text[:-4]):
        raise file.encoding_error()
    absent = required - set(map(_folded, closest))
    name = next(name for name in file.columns.values() if _folded(name) in absent)
    raise UnknownNameError(
        f"{unknown('column', name, closest, f'the header of {file.quoted_name}')} If it has no header, pass "
        "header=False (--no-header), and call the columns '1', '2', '3'."
    )


def _numbered(lines: list[str], separators: str, size: int, file: OpenFile) -> Header:
    """With no header to go by, the separator is the one that splits the first rows alike."""
    samples = {separator: _rows(lines, separator) for separator in separators + " "}
    splitting = [separator for separator in separators if any(len(row) > 1 for row in samples[separator])]
    even = [separator for separator in splitting if len(set(map(len, samples[separator]))) == 1]
    if ";" in even and not re.search(r"(?<!\d),|,(?!\d)", "".join(lines[:_SAMPLE_ROWS])):
        even = [separator for separator in even if separator != ","]  # those are decimal commas
    # Spaces may separate too, unless they pad another separator, part a date from its time, or the name says CSV.
    widths = set(map(len, samples[" "]))
    is_spaced = len(widths) == 1 and widths != {1} and not re.search(_INNER_SPACE, lines[0])
    if even and is_spaced and file.as_csv is None and ".csv" not in file.version.path.name.lower():
        even.append(" ")
    if len(even) > 1 and "\t" not in even:
        raise CrosstallyError(
            f"The rows of {file.quoted_name} may be separated by any of {listing(even)}. Add a header line."
        )
    separator = "\t" if "\t" in even else [*even, *splitting, " " if file.as_csv is None else ","][0]
    fields = [str(place) for place, _ in enumerate(next(iter(samples[separator]), []), 1)]
    for name in file.columns.values():
        if name not in fields and name not in file.folder_values:
            raise unknown("column", name, fields, f"{file.quoted_name}, which has no header")
    return Header(separator, fields, _places(fields, file), 0, size)


def _has_row_names(lines: list[str], names: int, separator: str) -> bool:
    """R's write.table quotes each name, and each row's own, whose column it leaves out of the header."""
    is_quoted = re.fullmatch(rf'"[^"]*"({re.escape(separator)}"[^"]*")*\s*', lines[0])
    if not is_quoted or not all(line.startswith('"') for line in lines[1:2]):
        return False
    rows = _rows(lines[1:], separator)
    are_longer = {len(row) for row in rows} == {names + 1} and any(row[-1] for row in rows)
    return are_longer and len({row[0] for row in rows}) == len(rows)


def _rows(lines: list[str], separator: str) -> list[list[str]]:
    """The first few that are not blank, without the last line of a full head, which may have been cut."""
    rows: list[list[str]] = []
    reader = _reader(lines[:-1] if sum(map(len, lines)) > HEAD_BYTES // 8 and len(lines) > 1 else lines, separator)
    with suppress(csv.Error):
        rows.extend(itertools.islice((row for row in reader if "".join(row).strip()), _SAMPLE_ROWS))
    return rows


def _records(lines: list[str], separators: str) -> Iterator[tuple[str, list[str], int, int]]:
    """Each way to read a record from each line. A title's stray quote cannot hide the lines after it."""
    for start, separator in itertools.product(range(len(lines)), separators):
        if separator == " " and set(re.sub('"[^"]*"', "", lines[start])) & set(_SEPARATORS):
            continue
        with suppress(csv.Error):
            fields = next(reader := _reader(lines[start : start + _MAX_HEADER_LINES], separator))
            if (length := reader.line_num) > 1:
                next(_reader(lines[start : start + length], separator, strict=True))
            yield separator, fields, start, start + length


def _reader(lines: list[str], separator: str, *, strict: bool = False) -> Any:
    text = map(str.strip, lines) if separator == " " else lines
    return csv.reader(text, delimiter=separator, skipinitialspace=True, strict=strict)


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
