"""Whatever the caller passed becomes one `Source`. Only this package asks what type something is."""

from __future__ import annotations

import os
from collections.abc import Callable, Mapping
from typing import Any

import polars as pl

from crosstally.errors import CrosstallyError, listing
from crosstally.sources.base import Source
from crosstally.sources.datasets import ArrowDataset, HuggingFaceDataset
from crosstally.sources.files import Files
from crosstally.sources.foreign import is_instance, package_of
from crosstally.sources.frames import Arrays, NamedColumns, PolarsFrame
from crosstally.sources.lakes import Delta, Iceberg
from crosstally.sources.lazy import PolarsLazy
from crosstally.sources.streams import ArrowStream

_STREAMED: dict[tuple[str, str], Callable[[Any], Source]] = {
    ("pyarrow.dataset", "Dataset"): ArrowDataset,
    ("datasets", "Dataset"): HuggingFaceDataset,
    ("deltalake", "DeltaTable"): Delta,
    ("pyiceberg.table", "Table"): Iceberg,
}


def source_of(data: Any) -> Source:
    if data is None:
        return Arrays()
    if isinstance(data, Source):
        return data
    if isinstance(data, pl.DataFrame):
        return PolarsFrame(data)
    if isinstance(data, pl.LazyFrame):
        return PolarsLazy(data)
    if is_instance(data, "pandas", "DataFrame"):
        return NamedColumns(data, data.columns)
    if is_instance(data, "pyarrow", "Table", "RecordBatch"):
        return NamedColumns(data, data.column_names)
    if is_instance(data, "datasets", "DatasetDict"):
        raise CrosstallyError(f"A DatasetDict holds splits. Pass one of them: {listing(data)}.")
    if isinstance(data, Mapping):
        return NamedColumns(data, data)
    if is_paths(data):
        return Files(as_paths(data))
    for (module, kind), source in _STREAMED.items():
        if is_instance(data, module, kind):
            return source(data)
    if "dask" in package_of(data):
        raise CrosstallyError(
            "Count a Dask table a partition at a time, and pass the total to any metric: "
            "sum(tally(part.compute(), 'y', 'yhat') for part in table.partitions)."
        )
    if is_instance(data, "duckdb", "DuckDBPyRelation"):
        from crosstally.sources.databases.relation import Relation

        return Relation(data)
    if "pyspark" in package_of(data):
        from crosstally.sources.databases.spark import SparkFrame

        return SparkFrame(data)
    if is_instance(data, "ibis", "Table"):
        from crosstally.sources.databases.ibis import ibis_source

        return ibis_source(data)
    if hasattr(data, "__arrow_c_stream__") and not hasattr(data, "dtype"):
        return ArrowStream(data)
    raise CrosstallyError(
        f"Columns were named, but {type(data).__name__} is not a table. Pass two arrays, or a frame, a path "
        "or table(name, con) and then the column names. For rows that come as a series of frames, pass "
        "sum(tally(frame, 'y', 'yhat') for frame in frames)."
    )


def is_paths(data: Any) -> bool:
    paths = as_paths(data)
    return bool(paths) and all(isinstance(path, str | os.PathLike) for path in paths)


def as_paths(data: Any) -> list[Any]:
    return list(data) if isinstance(data, list | tuple) else [data]
