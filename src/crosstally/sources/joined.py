"""Truth and predictions that lie in two sources."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from itertools import chain
from typing import Any

from crosstally.engines import counting
from crosstally.engines.pairing import Side, paired
from crosstally.errors import CrosstallyError, UnknownNameError
from crosstally.model.cells import Cells
from crosstally.model.column import Batch, PartSets
from crosstally.model.options import Options
from crosstally.model.request import Request, by_roles
from crosstally.sources.base import LocalSource, Source
from crosstally.sources.files import Files
from crosstally.sources.files.file import FILLED

SIDES = ("truth", "predictions")


@dataclass
class Joined(LocalSource):
    truth: Source
    predictions: Source
    on: Sequence[str]
    many: bool

    def __post_init__(self) -> None:
        if self.many and not self.on:
            raise CrosstallyError("many lets a key repeat, and there is none. Name it with on= (--on).")
        self.output = "polars" if self.truth.output == self.predictions.output == "polars" else "pandas"

    @property
    def sides(self) -> tuple[Source, Source]:
        return self.truth, self.predictions

    def columns(self, request: Request) -> dict[Any, bool]:
        """A name that both sides have is given with each side's prefix. The keys are ids."""
        options = replace(request.options, where=None)
        truth, predictions = found = [
            side.columns(Request.of(options, (request.names[role], request.columns[role])))
            for side, role in zip(self.sides, ("actual", "predicted"), strict=True)
        ]
        return {
            f"{side}.{name}" if name in truth and name in predictions else name: is_plain
            for side, columns in zip(SIDES, found, strict=True)
            for name, is_plain in columns.items()
            if name not in (*self.on, request.names["actual"], request.names["predicted"])
        }

    def prepared(self, request: Request) -> tuple[Source, Request]:
        if not any(isinstance(side, LocalSource) for side in self.sides):
            from crosstally.sources.databases.joining import joined_there

            if there := joined_there(self, request):
                return there
        return super().prepared(request)

    def count(self, request: Request) -> Cells:
        part_sets, sides = self._paired(request)
        cells = counting.count(part_sets, request)
        return replace(cells, unpaired=tuple(side.unpaired for side in sides))

    def part_sets(self, request: Request) -> PartSets:
        return self._paired(request)[0]

    def _paired(self, request: Request) -> tuple[PartSets, list[Side]]:
        options, keys = replace(request.options, where=None), {f"key{n}": name for n, name in enumerate(self.on)}
        wanted, of_keys = (dict(keys), dict(keys)), {}
        for role, name in request.column_names("a join").items():
            if name in self.on and role not in ("actual", *request.predictions, *request.scores):
                of_keys[role] = f"key{self.on.index(name)}"
            else:
                side, column = self.place_of(
                    role, name, request, lambda side, name: _has(self.sides[side], name, options)
                )
                wanted[side][role] = column
        sides = [Side(name, list(keys)) for name in SIDES]
        rows = [self._batches(*pair, options) for pair in zip(self.sides, wanted, strict=True)]
        batches = paired(sides, rows, self.on, many=self.many)
        return [([{role: batch[of_keys.get(role, role)] for role in request.columns}] for batch in batches)], sides

    def place_of(self, role: str, name: str, request: Request, has: Callable[[int, str], bool]) -> tuple[int, str]:
        """The side that a role is read from, and the column there."""
        prefix, _, rest = name.partition(".")
        if prefix in SIDES and rest and has(SIDES.index(prefix), rest):
            return SIDES.index(prefix), rest
        if role in ("actual", *request.predictions, *request.scores):
            return int(role != "actual"), name
        found = [side for side in (0, 1) if has(side, name)]
        if len(found) == 2:
            raise CrosstallyError(f"Both sources have a column {name!r}. Write 'truth.{name}' or 'predictions.{name}'.")
        return (found or [1])[0], name

    def _batches(self, source: Source, columns: Mapping[str, str], options: Options) -> Iterator[Batch]:
        part_sets = list(_read(source, list(columns.values()), options))
        if not self.on and (len(part_sets) > 1 or not source.has_order):
            raise CrosstallyError(
                "The rows of a database, a Delta or Iceberg table, or a folder or glob of files have no order. Pass "
                "on= (--on), or list files of one kind in their order, with part-2 before part-10."
            )
        roles = dict(zip(columns, ["actual", *by_roles(len(columns) - 1)], strict=True))
        for part_set in part_sets:
            for batch in _without_blanks(chain.from_iterable(part_set), by_position=not self.on):
                yield {role: batch[read] for role, read in roles.items()}


def _without_blanks(batches: Iterable[Batch], *, by_position: bool) -> Iterator[Batch]:
    """A text file's reader marks its blank rows. By position, only those after the last row are sure to be none."""
    has_ended = False
    for batch in batches:
        rows = len(batch["actual"].values)
        filled = batch[FILLED].values if FILLED in batch else None
        kept = rows if filled is None else int(filled.sum())
        if by_position and kept and (has_ended or (filled is not None and not filled.head(kept).all())):
            raise CrosstallyError(
                "A file has a blank row among its rows, so pairing by position may shift them. Remove it, write NA "
                "in it if it is a row with no label, or pass on= (--on)."
            )
        has_ended |= kept < rows
        yield batch if filled is None else {r: replace(c, values=c.values.filter(filled)) for r, c in batch.items()}


def _read(source: Source, names: Sequence[str], options: Options) -> PartSets:
    """The rows as they are, in their order. The first column has the role `actual`, and the others are keys."""
    first, *others = ((name, name) for name in names)
    if not isinstance(source, Files):
        options = replace(options, encoding=Options.encoding, header=True, sheet=None)
    return source.part_sets(replace(Request.of(replace(options, engine=None), first, keys=others), keeps_rows=True))


def _has(source: Source, name: str, options: Options) -> bool:
    try:
        part_sets = _read(source, [name], options)
        if isinstance(source, Files):  # which are opened only when they are read
            next(chain.from_iterable(chain.from_iterable(part_sets)))
    except UnknownNameError:
        return False
    return True
