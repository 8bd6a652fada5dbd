"""A full join of truth and predictions that this process reads. Past a size, it goes through the disk in parts."""

from __future__ import annotations

import tempfile
from collections.abc import Iterable, Iterator, Sequence
from contextlib import ExitStack
from dataclasses import dataclass, field
from pathlib import Path

import numpy as np
import polars as pl

from crosstally.engines import join_keys
from crosstally.errors import CrosstallyError, listing, plural
from crosstally.model.cells import concat
from crosstally.model.column import Batch, Column, TextFormat
from crosstally.util.codes import NATIVE_INTEGERS, Array, take

# A side with more rows than this is split by key into parts, which are joined one after another.
MEMORY_ROWS = 1 << 25
_PARTS = 64
_SAMPLE = 100_000
_POSITION = "position"


@dataclass
class Side:
    """The rows of one source. Its batches hold the `keys`, under the same roles on both sides, and other roles."""

    name: str
    keys: Sequence[str]
    rows: int = 0
    unpaired: int = 0
    templates: dict[str, Column] = field(default_factory=dict)  # what is known of each role, beyond its values
    _held: list[pl.DataFrame] = field(default_factory=list)
    _files: list[list[Path]] = field(default_factory=list)  # for each time that it spilled, a file a part

    def read(self, batches: Iterable[Batch], stack: ExitStack) -> None:
        for batch in batches:
            # Under a key's role, a declared order comes out as an Enum.
            frame = pl.DataFrame({role: column.decode(column.values.alias("by")) for role, column in batch.items()})
            for role, column in batch.items():
                known = self.templates.get(role, column).text_format
                text_format = column.text_format and column.text_format | known
                self.templates[role] = Column(
                    frame[role].clear(), None, False, text_format, column.bfloat16, column.utc_offset
                )
            if not self.keys:
                frame = frame.with_columns(pl.int_range(self.rows, self.rows + frame.height).alias(_POSITION))
            self._held.append(frame)
            self.rows += frame.height
            if sum(map(len, self._held)) > MEMORY_ROWS:
                self.spill(stack)

    def spill(self, stack: ExitStack) -> None:
        frame, folder = (
            concat(self._held, {}),
            Path(stack.enter_context(tempfile.TemporaryDirectory(prefix="crosstally-"))),
        )
        places = [join_keys.digest(frame[role]).alias(role) for role in self.keys or [_POSITION]]
        part = pl.DataFrame(places).hash_rows() % _PARTS
        self._files.append([folder / str(number) for number in range(_PARTS)])
        for number, path in enumerate(self._files[-1]):
            frame.filter(part == number).write_ipc(path, compression="lz4")
        self._held = [frame.clear()]

    @property
    def has_spilled(self) -> bool:
        return bool(self._files)

    def part(self, number: int) -> pl.DataFrame:
        return concat([pl.read_ipc(paths[number].read_bytes()) for paths in self._files] or self._held, {})

    def style(self, role: str) -> TextFormat | None:
        return self.templates[role].text_format if self.keys else None


def paired(
    sides: Sequence[Side], batches: Sequence[Iterable[Batch]], on: Sequence[str], *, many: bool
) -> Iterator[dict[str, Column]]:
    """Batches with the roles of both sides, truth first. A row with no partner has nulls in the other's."""
    truth, predictions = sides
    with ExitStack() as stack:
        for side, rows in zip(sides, batches, strict=True):
            side.read(rows, stack)
        if not on and truth.rows != predictions.rows:
            raise CrosstallyError(
                f"The truth has {plural(truth.rows, 'row')} and the predictions {predictions.rows:,}. With no key they "
                "pair by position, so their lengths must be equal. Name the column that identifies a row: on= (--on)."
            )
        if in_parts := truth.has_spilled or predictions.has_spilled:
            truth.spill(stack)
            predictions.spill(stack)
        for number in range(_PARTS if in_parts else 1):
            for columns in _joined(sides, [side.part(number) for side in sides], on, many, "at least " * in_parts):
                # A file's keys that stayed text are codes, which a condition may still take for numbers.
                codes = {
                    role: Column(columns[role], text_format=TextFormat(quoted=True))
                    for role in truth.keys
                    if columns[role].dtype == pl.String and truth.style(role) and predictions.style(role)
                }
                templates = truth.templates | predictions.templates | dict.fromkeys(truth.keys) | codes
                yield {role: _like(values, templates.get(role)) for role, values in columns.items()}


def _like(values: pl.Series, template: Column | None) -> Column:
    return Column(values) if template is None else Column(**vars(template) | {"values": values})


def _joined(
    sides: Sequence[Side], frames: Sequence[pl.DataFrame], on: Sequence[str], many: bool, bound: str
) -> Iterator[dict[str, pl.Series]]:
    """The predictions beside their truth, and then the truth that has none."""
    (truth, predictions), roles = frames, sides[0].keys or [_POSITION]
    keys = pl.DataFrame([_key_of_both(sides, frames, *pair) for pair in zip(roles, on or roles, strict=True)])
    of_truth, of_predictions = keys.head(truth.height), keys.slice(truth.height)
    places = _by_address(keys, truth.height)
    if places is None and pl.String in keys.dtypes:
        places = _by_digest(keys, truth.height)
    places = _by_hash(of_truth, of_predictions) if places is None else places
    if places is None:
        raise repeated_keys(on, sides[0].name, bound + plural(_repeats(of_truth), "key"))
    is_paired = np.zeros(truth.height + 1, np.bool_)
    is_paired[places] = True
    alone, unpaired = (~is_paired[:-1]).nonzero()[0], (places == truth.height).nonzero()[0]
    # A repeated key shows in the pairs, or among the few rows that are left over.
    if _repeats(of_truth[alone]):
        raise repeated_keys(on, sides[0].name, bound + plural(_repeats(of_truth), "key"))
    if not many and (len(places) - len(unpaired) > truth.height - len(alone) or _repeats(of_predictions[unpaired])):
        raise repeated_keys(on, sides[1].name, bound + plural(_repeats(of_predictions), "key"))
    sides[0].unpaired += len(alone)
    sides[1].unpaired += len(unpaired)
    beside = {column.name: take(column, places) for column in truth.drop(roles)}
    yield beside | predictions.to_dict() | of_predictions.to_dict()
    if len(alone):
        yield predictions.clear(len(alone)).to_dict() | truth[alone].to_dict() | keys[alone].to_dict()


def _key_of_both(sides: Sequence[Side], frames: Sequence[pl.DataFrame], role: str, name: str) -> pl.Series:
    return join_keys.of_both(
        [Column(f[role], text_format=s.style(role)) for s, f in zip(sides, frames, strict=True)], name
    )


def _by_address(keys: pl.DataFrame, truths: int) -> Array | None:
    """Row ids need no hashing: 2.3x on 10M rows. None for other keys, and if one repeats in the truth."""
    ids = keys.to_series()
    if keys.width > 1 or type(ids.dtype) not in NATIVE_INTEGERS or ids.is_empty() or ids.has_nulls():
        return None
    values = ids.to_numpy().astype(np.int64, copy=False)
    if (span := int(values.max()) - (low := int(values.min()))) > 4 * len(values):
        return None
    partner = np.full(span + 1, truths, np.uint32)
    partner[values[:truths] - low] = np.arange(truths, dtype=np.uint32)
    return partner.take(values[truths:] - low) if np.count_nonzero(partner != truths) == truths else None


def _by_digest(keys: pl.DataFrame, truths: int) -> Array | None:
    """Text joins 3x as fast by its hash, on 10M rows. None unless every pair that this finds has equal keys."""
    has_null = keys.select(pl.any_horizontal(pl.all().is_null())).to_series()
    digests = keys.hash_rows().set(has_null, None).to_frame("digest")
    if (places := _by_hash(digests.head(truths), digests.slice(truths))) is None:
        return None
    agree = all((take(key.head(truths), places) == key.slice(truths)).all() for key in keys)
    return places if agree else None


def _by_hash(truth: pl.DataFrame, predictions: pl.DataFrame) -> Array | None:
    """Each prediction's row of the truth, or the row after the last. None if a key is seen to repeat there."""
    if _repeats(truth.gather_every(truth.height // _SAMPLE + 1)):  # many repeats would make the join itself huge
        return None
    rows = predictions.lazy().with_row_index("own").join(truth.lazy().with_row_index("row"), truth.columns)
    pairs = rows.select("own", "row").collect(engine="streaming")
    places = np.full(predictions.height, truth.height, np.uint32)
    places[pairs["own"].to_numpy()] = pairs["row"].to_numpy()
    return places if np.count_nonzero(places != truth.height) == pairs.height else None


def _repeats(keys: pl.DataFrame) -> int:
    """How many keys stand on several rows. A null key equals no other."""
    return keys.drop_nulls().group_by(keys.columns).len("n").filter(pl.col("n") > 1).height


def repeated_keys(on: Sequence[str], side: str, number: str) -> CrosstallyError:
    way_out = "pass many=True (--many) to score each" if side == "predictions" else "keep one row for each"
    return CrosstallyError(
        f"{listing(on)} repeats in the {side}, for {number}, so rows would count more than once. Add the columns that "
        f"tell them apart to on (--on), or {way_out}."
    )
