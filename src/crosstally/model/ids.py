"""Which counts a tally holds, so that a merge takes each of them once."""

from __future__ import annotations

import hashlib
from collections import Counter
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

import polars as pl

from crosstally.errors import CrosstallyError, listing
from crosstally.model.cells import SCORES, Cells, Count

_FILE_PREFIX = "file-"


def with_id(cells: Cells, id: str) -> Cells:
    if cells.origins:
        raise CrosstallyError("A tally takes no id: that was fixed when it was counted. Count it again to change it.")
    return replace(cells, origins=(Count(id, _cells_digest(cells)),))


def check_id(id: object) -> None:
    if id is not None and not (isinstance(id, str) and id.strip()):
        raise CrosstallyError(f"id must be text that names these rows, such as '2026-03-01', not {id!r}.")


def file_origin(path: Path, content: bytes, modified: int) -> Count:
    """A file that lists no id is known by its place, its time and its bytes together."""
    digest = _digest(content)
    return Count(_FILE_PREFIX + _digest(f"{path.resolve()!r} {modified} {digest}".encode()), digest, inferred=True)


def repeats(parts: Sequence[Cells]) -> dict[int, int]:
    """The place of each part whose rows another one holds, with that one's place."""
    names = [repr(part.path) if part.path else f"tally {place}" for place, part in enumerate(parts, 1)]
    held = [Counter((origin.id, origin.digest) for origin in part.origins) for part in parts]
    holders: dict[str, int] = {}
    found = {}
    for place in sorted(range(len(parts)), key=lambda place: -len(parts[place].origins)):
        ids = [id for id, _ in held[place] if id is not None]
        holder = next((holders[id] for id in ids if id in holders), None)
        if holder is None:
            holders |= dict.fromkeys(ids, place)
            continue
        both = f"{names[holder]} and {names[place]}"
        shared = [(id, digest) for id, digest in held[place] if id is not None and holders.get(id) == holder]
        changed = [id for id, digest in shared if (id, digest) not in held[holder]]
        if held[place] == held[holder] and _cells_digest(parts[place]) != _cells_digest(parts[holder]):
            changed = ids  # one of them was relabelled
        if changed and len(ids) == len(held[place]):
            raise CrosstallyError(
                f"{both} have different counts under the id {listing(changed)}. If one corrects the other, merge "
                "again without the outdated one or any total that holds it. If their rows differ, count one again "
                "with an id of its own."
            )
        if len(shared) < len(held[place]) or any(held[holder][key] < held[place][key] for key in shared):
            raise CrosstallyError(
                f"{both} overlap in part: both hold {listing(id for id, _ in shared)}, which would count twice. "
                "In place of one of them, merge the tallies that it was made from."
            )
        found[place] = holder
    _refuse_possible_copies(parts, names, set(found))
    return found


def _refuse_possible_copies(parts: Sequence[Cells], names: Sequence[str], skipped: set[int]) -> None:
    """Equal files with no id may be one day's copies, or two days that came out the same."""
    by_digest: dict[str | None, list[tuple[int, Count]]] = {}
    for place, part in enumerate(parts):
        for origin in part.origins if place not in skipped and part.frame.height else ():
            if origin.id and origin.id.startswith(_FILE_PREFIX):
                by_digest.setdefault(origin.digest, []).append((place, origin))
    for equal in by_digest.values():
        for place, origin in equal:
            other = next((other for other, _ in equal if other != place), None)
            if origin.inferred and other is not None:
                raise CrosstallyError(
                    f"{names[place]} has no id, and the same counts as a tally in {names[other]}. If it is a copy, "
                    "leave it out. If it counts other rows, give it an id first: crosstally merge FILE -o FILE, "
                    "or Tally.load(FILE).save(FILE)."
                )


def _cells_digest(cells: Cells) -> str:
    frame = cells.regrouped(sorted(cells.by)).without_written().merged().frame
    texts = pl.DataFrame([_as_text(column) for column in frame])
    return _digest(texts.sort(texts.columns).write_csv().encode())


def _as_text(column: pl.Series) -> pl.Series:
    if column.name in ("weight", "weight_sq", *SCORES.sums):
        column = column.round_sig_figs(9)  # the last digits depend on the order of addition
    if column.dtype == pl.Binary:
        return column.bin.encode("hex")
    return (column.to_physical() if column.dtype == pl.Duration else column).cast(pl.String)


def _digest(content: bytes) -> str:
    return hashlib.sha256(content).hexdigest()[:24]
