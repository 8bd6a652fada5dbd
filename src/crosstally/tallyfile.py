"""A saved tally: plain Parquet, with what it needs to be scored again in its metadata."""

from __future__ import annotations

import io
import json
import os
from pathlib import Path

import polars as pl

from crosstally import dtypes
from crosstally.atomic import write_atomically
from crosstally.cells import Cells
from crosstally.errors import CrosstallyError, MissingFileError
from crosstally.request import by_roles, check_key_names

FORMAT_VERSION = 1
METADATA_KEY = "crosstally"
COLUMNS = ("actual", "predicted", "rows", "weight", "weight_sq")


def table(cells: Cells) -> pl.DataFrame:
    """The cells under their public names, sorted, with one row a combination."""
    check_key_names(cells.by, COLUMNS)
    roles = by_roles(len(cells.by))
    frame = cells.merged().frame.sort(*roles, "actual", "predicted", nulls_last=True)
    return pl.DataFrame([column.alias(name) for column, name in zip(frame, [*cells.by, *COLUMNS], strict=False)])


def save(cells: Cells, path: str | os.PathLike[str]) -> None:
    frame = pl.DataFrame([dtypes.narrowed(column) for column in table(cells)])
    order = None if cells.order is None else cells.order.cast(pl.String).to_list()
    described = {"version": FORMAT_VERSION, "by": cells.by, "order": order, "spelled": cells.spelled}
    described["columns"] = [cells.names["actual"], cells.names["predicted"]]
    described["assumed_negative"] = cells.assumed_negative
    buffer = io.BytesIO()
    frame.write_parquet(buffer, metadata={METADATA_KEY: json.dumps(described)})
    write_atomically(path, buffer.getbuffer())


def load(path: str | os.PathLike[str]) -> Cells:
    name = repr(os.fspath(path))
    try:
        content = Path(path).expanduser().read_bytes() if _is_tally(path) else None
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
        return _cells(content, name)
    except CrosstallyError:
        raise
    except (pl.exceptions.PolarsError, ValueError, KeyError, TypeError):
        raise CrosstallyError(f"The saved tally {name} is damaged. Count it again.") from None


def _is_tally(path: str | os.PathLike[str]) -> bool:
    with Path(path).expanduser().open("rb") as file:
        return METADATA_KEY in pl.read_parquet_metadata(file)


def _cells(content: bytes, name: str) -> Cells:
    described = json.loads(pl.read_parquet_metadata(io.BytesIO(content))[METADATA_KEY])
    if described["version"] > FORMAT_VERSION:
        raise CrosstallyError(
            f"{name} has tally format version {described['version']}, and this crosstally reads up to "
            f"version {FORMAT_VERSION}. Upgrade crosstally to open it."
        )
    stored, by = pl.read_parquet(io.BytesIO(content)), described["by"]
    own = COLUMNS if "weight" in stored.columns else COLUMNS[:3]
    roles = dict(zip(by_roles(len(by)), by, strict=True))
    frame = pl.DataFrame({role: stored[column] for role, column in (roles | {c: c for c in own}).items()})
    order = described["order"] and pl.Series(described["order"])
    if order is not None and not dtypes.is_text(frame["actual"].dtype):
        order = order == "true" if frame["actual"].dtype == pl.Boolean else order.cast(frame["actual"].dtype)
    names = roles | dict(zip(COLUMNS[:2], described["columns"], strict=True))
    return Cells(frame, names, order, described["spelled"], described.get("assumed_negative"))
