"""A sheet of a workbook, read as the CSV that it would be saved as, so that the same rules hold."""

from __future__ import annotations

import csv
import io
import posixpath
import re
import zipfile
from collections.abc import Iterator
from contextlib import suppress
from functools import partial
from typing import Any
from xml.etree import ElementTree

from crosstally.errors import CrosstallyError, listing, needs_extra, unknown
from crosstally.model.column import Part
from crosstally.sources.files import delimited
from crosstally.sources.files.open_file import OpenFile

with needs_extra("excel", "python_calamine"):
    import python_calamine as calamine

# A cell whose formula has no value after it. That of a text formula, t="str", may be empty.
_FORMULA = rb"<f(?:[^>]*/>|[^>]*>[^<]*</f>)"
_NO_VALUE = re.compile(
    rb'<c (?=[^>]*\br="([A-Z]+)(\d+)")(?:[^>]*>%b|(?![^>]*t="str")[^>]*>%b<v(?: ?/>|></v>))</c>' % (_FORMULA, _FORMULA)
)


def read(file: OpenFile) -> Iterator[Part]:
    convert(file)
    return delimited.read(file)


def convert(file: OpenFile) -> None:
    data = file.stream().read()
    try:
        book = calamine.load_workbook(io.BytesIO(data))
        sheet = _sheet(book, file)
    except calamine.CalamineError as error:
        raise CrosstallyError(
            f"Cannot read {file.quoted_name} as a workbook: {str(error)[:200]!r}. If it is a zip archive, unzip it. "
            "If it has a password or is damaged, save the sheet again, as .xlsx or CSV."
        ) from None
    text = io.StringIO()
    # From cell A1, so that lines and columns have the sheet's own numbers.
    rows = sheet.to_python(skip_empty_area=False, preserve_errors=True)
    for row, column in _not_computed(data, sheet.name):
        rows += [[] for _ in range(row + 1 - len(rows))]
        rows[row] += [""] * (column + 1 - len(rows[row]))
        rows[row][column] = delimited.NOT_COMPUTED
    width = max(map(len, rows), default=0)
    rows = [row + [""] * (width - len(row)) for row in rows]
    # A cell that is merged downwards belongs to each of its rows, but makes no row of its own.
    for (top, left), (bottom, _) in sheet.merged_cell_ranges:
        for below in rows[top + 1 : bottom + 1]:
            if left < width and below.count("") < width:
                below[left] = rows[top][left]
    csv.writer(text).writerows(map(_as_shown, row) for row in rows)
    file.as_csv = text.getvalue().encode()


def _sheet(book: Any, file: OpenFile) -> Any:
    load = partial(book.get_sheet_by_name, load_merged_cells=True)
    names = [sheet.name for sheet in book.sheets_metadata if sheet.typ == calamine.SheetTypeEnum.WorkSheet]
    if (name := file.request.options.sheet) is not None:
        if name not in names:
            raise unknown("sheet", name, names, file.quoted_name)
        return load(name)
    filled = [sheet for sheet in map(load, names) if sheet.start is not None]
    if len(filled) > 1:
        raise CrosstallyError(
            f"{file.quoted_name} has several sheets: {listing(sheet.name for sheet in filled)}. Name one with sheet= "
            "(--sheet)."
        )
    return filled[0] if filled else load(book.sheet_names[0])


def _not_computed(data: bytes, name: str) -> Iterator[tuple[int, int]]:
    """The places of formulas that a program wrote and nothing has computed. Calamine shows them as empty."""
    if not zipfile.is_zipfile(io.BytesIO(data)):
        return
    with zipfile.ZipFile(io.BytesIO(data)) as book, suppress(KeyError):  # .xlsb and .ods have no such parts
        sheets, links = (
            ElementTree.XML(book.read(f"xl/{part}")) for part in ("workbook.xml", "_rels/workbook.xml.rels")
        )
        sheet = {sheet.get("name"): sheet for sheet in sheets.iterfind("{*}sheets/*")}[name]
        link = next(value for key, value in sheet.items() if key.endswith("}id"))
        target = {link.get("Id"): link.get("Target", "") for link in links}[link]
        cells = book.read(posixpath.join("/xl", target)[1:])
        for letters, row in _NO_VALUE.findall(cells) if b"<f" in cells else ():
            yield int(row) - 1, sum((letter - 64) * 26**place for place, letter in enumerate(letters[::-1])) - 1


def _as_shown(cell: Any) -> Any:
    if type(cell) is float and cell.is_integer():
        return int(cell)
    return cell.value if type(cell) is calamine.CellError else cell
