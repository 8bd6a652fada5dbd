"""A saved tally: plain Parquet, with what it needs to be scored again in its metadata."""

from __future__ import annotations

import io
import json
import os
import uuid
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

import polars as pl

from crosstally.errors import CrosstallyError, MissingFileError
from crosstally.model import ids
from crosstally.model.cells import KINDS, LABELS, MEASURES, Cells, Count, Kind, written
from crosstally.model.request import by_roles, check_key_names
from crosstally.util import dtypes
from crosstally.util.atomic import write_atomically
from crosstally.util.remote import StorageOptions, Store, key_of, store_of

FORMAT_VERSION = max(kind.version for kind in KINDS.values())
METADATA_KEY = "crosstally"
COLUMNS = tuple(LABELS.columns.values())
_WRITTEN = " as written"


def table(cells: Cells) -> pl.DataFrame:
    """The cells under their public names, sorted, with one row a combination."""
    return _public(cells.without_written())


def _public_names(by: Sequence[str], kind: Kind) -> dict[str, str]:
    return {**dict(zip(by_roles(len(by)), by, strict=True)), **kind.columns}


def _public(cells: Cells) -> pl.DataFrame:
    names = _public_names(cells.by, cells.kind)
    names |= {written(role): name + _WRITTEN for role, name in names.items() if written(role) in cells.frame.columns}
    check_key_names(cells.by, list(names.values())[len(cells.by) :])
    frame = cells.merged().frame
    frame = pl.DataFrame([frame[role] for role in names if role in frame.columns])
    frame = frame.sort([role for role in frame.columns if role not in MEASURES], nulls_last=True)
    return pl.DataFrame([column.alias(names[column.name]) for column in frame])


def save(cells: Cells, path: str | os.PathLike[str], options: StorageOptions = None) -> None:
    names = _public_names(cells.by, cells.kind)
    names = {role: name for role, name in names.items() if written(role) in cells.frame.columns}
    plain = [role for role in names if _prints_as_written(cells.frame[role], cells.frame[written(role)])]
    frame = pl.DataFrame([dtypes.narrowed(column) for column in _public(cells.without_written(plain))])
    for origin in cells.origins:
        origin.id = origin.id or uuid.uuid4().hex
    described = {
        "version": max(cells.kind.version, 2 if cells.ignored else 1),  # an older reader would score those rows
        "ignore": cells.ignored,
        "kind": cells.kind.name,
        "classes": cells.classes,
        "by": cells.by,
        "models": cells.models,
        "order": None if cells.order is None else cells.order.cast(pl.String).to_list(),
        "spelled": cells.from_text and not cells.quoted,
        "quoted": cells.quoted,
        "written": {name: name if role in plain else name + _WRITTEN for role, name in names.items()},
        "columns": [cells.names["actual"], cells.names["predicted"]],
        "assumed_negative": cells.assumed_negative,
        # As text, since JSON has no infinity.
        "thresholds": sorted((None if value is None else repr(value) for value in cells.thresholds), key=str),
        "pos_label": cells.positive,
        "ids": [origin.id for origin in cells.origins],
        "digests": [origin.digest for origin in cells.origins],
    }
    buffer = io.BytesIO()
    frame.write_parquet(buffer, metadata={METADATA_KEY: json.dumps(described, default=str)})
    write_atomically(path, buffer.getbuffer(), options)


def _prints_as_written(values: pl.Series, texts: pl.Series) -> bool:
    return not values.dtype.is_float() and values.cast(pl.String).equals(texts)


def load(path: str | os.PathLike[str], options: StorageOptions = None) -> Cells:
    store = store_of(path, options)
    name, file = repr(os.fspath(path)), os.fspath(path) if store else Path(path).expanduser()
    try:
        content, modified = _remote_content(store, str(file)) if store else _local_content(Path(file))
    except FileNotFoundError:
        raise MissingFileError(f"There is no file {name}. Check the path.") from None
    except (OSError, pl.exceptions.PolarsError):
        content = None
    if content is None:
        raise CrosstallyError(
            f"{name} is not a saved tally, or is damaged. To score a table of rows, name its actual and "
            "predicted columns."
        )
    try:
        cells = _cells(content, name)
    except CrosstallyError:
        raise
    except (pl.exceptions.PolarsError, ValueError, KeyError, TypeError):
        raise CrosstallyError(f"The saved tally {name} is damaged. Count it again.") from None
    return replace(
        cells,
        origins=cells.origins or (ids.file_origin(Path("/", file) if store else Path(file), content, modified),),
        path=os.fspath(path),
    )


def _local_content(file: Path) -> tuple[bytes | None, int]:
    """The bytes, if they are a tally's, and their time."""
    with file.open("rb") as opened:
        is_tally, modified = METADATA_KEY in pl.read_parquet_metadata(opened), os.fstat(opened.fileno()).st_mtime_ns
        opened.seek(0)
        return opened.read() if is_tally else None, modified


def _remote_content(store: Store, url: str) -> tuple[bytes | None, int]:
    import pyarrow.parquet as pq

    if (status := store.status(url)) is None:
        raise FileNotFoundError
    with store.reaching(url), store.files.open_input_file(key_of(url)) as opened:
        is_tally = opened.read_at(4, 0) == b"PAR1" and METADATA_KEY.encode() in (
            pq.read_metadata(opened).metadata or {}
        )
        return opened.read_at(opened.size(), 0) if is_tally else None, status.mtime_ns


def _cells(content: bytes, name: str) -> Cells:
    described = json.loads(pl.read_parquet_metadata(io.BytesIO(content))[METADATA_KEY])
    if described["version"] > FORMAT_VERSION:
        raise CrosstallyError(
            f"{name} has tally format version {described['version']}, and this crosstally reads up to "
            f"version {FORMAT_VERSION}. Upgrade crosstally to open it."
        )
    if (kind := KINDS.get(described.get("kind", LABELS.name))) is None:
        raise CrosstallyError(f"{name} is a tally of the kind {described['kind']!r}. Upgrade crosstally to open it.")
    stored, by = pl.read_parquet(io.BytesIO(content)), described["by"]
    public, absent = _public_names(by, kind), () if "weight" in stored.columns else MEASURES[1:]
    roles = dict(zip(by_roles(len(by)), by, strict=True))
    frame = pl.DataFrame({role: stored[column] for role, column in public.items() if role not in absent})
    texts = described.get("written", {})
    frame = frame.hstack(
        [stored[texts[n]].cast(pl.String).alias(written(role)) for role, n in public.items() if n in texts]
    )
    order = described["order"] and pl.Series(described["order"])
    if order is not None and not dtypes.is_text(frame["actual"].dtype):
        order = order == "true" if frame["actual"].dtype == pl.Boolean else order.cast(frame["actual"].dtype)
    names = roles | dict(zip(COLUMNS[:2], described["columns"], strict=True))
    quoted = described.get("quoted", False)
    return Cells(
        frame,
        names,
        order,
        described["spelled"] or quoted,
        described.get("assumed_negative"),
        quoted=quoted,
        sums=kind.sums,
        kind=kind,
        models=described.get("models", False),
        ignored=tuple(described.get("ignore", ())),
        classes=tuple(described.get("classes", ())),
        thresholds=frozenset(None if text is None else float(text) for text in described.get("thresholds", [None])),
        positive=described.get("pos_label"),
        origins=tuple(
            Count(*pair) for pair in zip(described.get("ids", ()), described.get("digests", ()), strict=True)
        ),
    )
