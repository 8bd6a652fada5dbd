"""The datasets of pyarrow and of Hugging Face, streamed."""

from __future__ import annotations

from typing import Any

from crosstally.errors import CrosstallyError
from crosstally.model.column import PartSets
from crosstally.model.request import Request
from crosstally.sources.base import LocalSource
from crosstally.sources.pruning import arrow_filter
from crosstally.sources.streams import ArrowField, arrow_batches, arrow_fields

_PIECE_ROWS = 1 << 17


class ArrowDataset(LocalSource):
    def __init__(self, dataset: Any) -> None:
        self._dataset = dataset

    def columns(self, request: Request) -> dict[Any, bool]:
        return {field.name: not field.type.num_fields for field in self._dataset.schema}

    def part_sets(self, request: Request) -> PartSets:
        import pyarrow.compute as pc

        schema = self._dataset.schema
        fields = arrow_fields(request.column_names("a Dataset"), schema)
        scanner = self._dataset.scanner(
            columns={role: pc.field(*field.path) for role, field in fields.items()},
            filter=arrow_filter(request.filter, schema) if request.filter else None,
            batch_size=_PIECE_ROWS,
            batch_readahead=2,
            fragment_readahead=1,
        )
        selected = {role: ArrowField(field.name, (role,)) for role, field in fields.items()}
        batches = arrow_batches(scanner.to_batches(), scanner.projected_schema, selected)
        return [([batch] for batch in batches)]


class HuggingFaceDataset(LocalSource):
    def __init__(self, dataset: Any) -> None:
        if dataset.format["type"] == "custom":
            raise CrosstallyError(
                "This Dataset has a transform, so its rows may differ from the stored ones. Apply it with map(), or "
                "pass dataset.with_format(None) to score what is stored."
            )
        self._dataset = dataset

    def columns(self, request: Request) -> dict[Any, bool]:
        return {field.name: not field.type.num_fields for field in self._dataset.features.arrow_schema}

    def part_sets(self, request: Request) -> PartSets:
        schema = self._dataset.features.arrow_schema
        fields = arrow_fields(request.column_names("a Dataset"), schema)
        needed = self._dataset.select_columns(list({field.path[0] for field in fields.values()}))
        # Its `data` still holds the rows that select and filter left out. `iter` follows their indices.
        tables = needed.with_format("arrow").iter(_PIECE_ROWS)
        pieces = (piece for table in tables for piece in table.combine_chunks().to_batches())
        return [([batch] for batch in arrow_batches(pieces, needed.features.arrow_schema, fields))]
