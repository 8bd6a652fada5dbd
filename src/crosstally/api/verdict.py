"""Gates against a tidy table of figures: where they hold, and where and why they fail."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

import polars as pl

from crosstally.api import results
from crosstally.errors import CrosstallyError
from crosstally.labels import is_named
from crosstally.model.cells import concat
from crosstally.model.figures import Gate, Target
from crosstally.model.options import Output
from crosstally.model.request import by_roles, check_key_names
from crosstally.render.grid import group_titles, label
from crosstally.util.codes import matches, take

COLUMNS = ("gate", "label", "value", "bound", "passed")
_SHOWN_FAILURES = 10
_ABSENT = "is absent"


@dataclass(frozen=True)
class Figures:
    """`*by, scope, label, support` and the figures that gates read."""

    table: pl.DataFrame
    by: tuple[str, ...]
    # The keys of every group that the source had, scored or not.
    groups: pl.DataFrame | None = None
    # By metric, the rows whose figure rests on no row of the source.
    baseless: Mapping[str, pl.Series] = field(default_factory=dict)
    # The classes were asked for by name, so each is expected to occur.
    listed: bool = False
    # By `spread.` gate: the model's key if there are several, and `label, groups, value, ends`.
    spreads: Mapping[Gate, pl.DataFrame] = field(default_factory=dict)

    def of(self, target: Target) -> pl.DataFrame:
        """`by0, ..., label, value, margin, absent, in_truth`. The exact figure is within `margin` of `value`."""
        table, per_class = self.table, target.scope in ("each", "class")
        chosen = table["scope"] == ("class" if per_class else target.scope or "macro")
        expected = self.listed or target.scope != "each"
        columns = dict(zip(by_roles(len(self.by)), table.get_columns(), strict=False)) | {
            "label": table["label"],
            "value": table[target.column].cast(pl.Float64),
            "margin": table.get_column(f"{target.column}_bound", default=pl.zeros(table.height, eager=True)),
            "absent": self.baseless.get(target.metric, table["support"] < 0) & expected,
            "in_truth": (table["support"] > 0) | (not per_class),
        }
        return pl.DataFrame(columns).filter(chosen & is_named(table["label"], target.label) if per_class else chosen)


@dataclass(frozen=True, repr=False)
class Verdict:
    """What `check` found. It is true if every gate passed, and as text it has a line for each pass or failure."""

    _gates: Sequence[Gate]
    _outcomes: Sequence[pl.DataFrame]  # for each gate, `by0, ..., label, value, reason, passed`
    _by: tuple[str, ...]
    _output: Output = "polars"

    @classmethod
    def of(
        cls, gates: Sequence[Gate], figures: Figures, baseline: Figures | None, output: Output = "polars"
    ) -> Verdict:
        outcomes = [
            _judged_spread(gate, figures) if gate.spread else _judged(gate, figures, baseline if gate.delta else None)
            for gate in gates
        ]
        return cls(gates, outcomes, figures.by, output)

    def __bool__(self) -> bool:
        return all(outcome["passed"].all() for outcome in self._outcomes)

    def __repr__(self) -> str:
        return "\n".join(line for _, line in self.lines)

    @property
    def table(self) -> Any:
        """`gate, *by, label, value, bound, passed`, with a row for each figure that was tested. `label` is text."""
        check_key_names(self._by, COLUMNS)
        roles = by_roles(len(self._by))
        parts = [
            outcome.select(pl.lit(gate.text).alias("gate"), *roles, "label", "value", bound=gate.bound, passed="passed")
            for gate, outcome in zip(self._gates, self._outcomes, strict=True)
        ]
        names = dict(zip(roles, self._by, strict=True))
        table = pl.DataFrame([column.alias(names.get(column.name, column.name)) for column in concat(parts, names)])
        return table if self._output == "polars" else results.to_pandas(table)

    @property
    def lines(self) -> list[tuple[bool, str]]:
        """Each line of the text, and whether it tells of a pass."""
        pairs = zip(self._gates, self._outcomes, strict=True)
        return [line for gate, outcome in pairs for line in self._lines(gate, outcome.remove(passed=True))]

    def _lines(self, gate: Gate, failures: pl.DataFrame) -> list[tuple[bool, str]]:
        if failures.is_empty():
            return [(True, f"Gate passed: {gate.text}")]
        found = [self._failure(gate, row) for row in failures.head(_SHOWN_FAILURES).iter_slices(1)]
        if failures.height > _SHOWN_FAILURES:
            found.append(f"and in {failures.height - _SHOWN_FAILURES:,} more places")
        return [(False, f"Gate failed: {gate.text}: {line}.") for line in found]

    def _failure(self, gate: Gate, row: pl.DataFrame) -> str:
        named = zip(by_roles(len(self._by)), self._by, strict=True)
        keys = [row[role].alias(name) for role, name in named if name not in row["unkeyed"][0]]
        place, shown, reason = list(group_titles(keys)) if keys else [], row["label"][0], row["reason"][0]
        if reason == _ABSENT:
            reason = "has no rows" if shown is None else f"has no class {shown!r}"
        elif shown is not None:
            place.append(f"class {shown}")
        value = _precise(row["value"][0], gate.bound)
        found = f"a spread of {value}{row['ends'][0]}" if gate.spread else value
        if not gate.spread and row["undecided"][0]:
            reason = (
                f"has {found} give or take {row['margin'][0]:.2g}, so a score tally's bands leave the gate undecided. "
                "Allow for that much, or score the rows (a baseline can be their JSON report)"
            )
        reason = reason or f"has {found}, and the bound is {gate.sign} {gate.bound:g}"
        return f"{', '.join(place) or 'the input'} {reason}"


def _judged(gate: Gate, figures: Figures, baseline: Figures | None) -> pl.DataFrame:
    """A row for each figure, and for each that should be there and is not. `unkeyed` are the keys that a row lacks."""
    rows, roles = figures.of(gate.target), by_roles(len(figures.by))
    rows = rows if "margin" in rows else rows.with_columns(margin=0.0)
    reasons, lacking = [(pl.col("absent"), _ABSENT)], []
    if baseline is not None:
        earlier = baseline.of(gate.target).remove(absent=True)
        shared = [*(roles[figures.by.index(name)] for name in baseline.by), "label"]
        earlier = earlier.rename(dict(zip(by_roles(len(baseline.by)), shared, strict=False)))
        place = matches(rows[shared], earlier[shared], [*baseline.by, "label"])
        rows = rows.with_columns(
            pl.col("value") - take(earlier["value"], place), pl.col("margin") + take(earlier["margin"], place)
        )
        reasons.append((~pl.col("in_truth") & take(earlier["in_truth"], place), _ABSENT))
        reasons.append((pl.lit(place == earlier.height), "is not in the baseline"))
        gone = earlier.filter("in_truth", matches(earlier[shared], rows[shared], shared) == rows.height)[shared]
        lacking.append(_absent(gone, [name for name in figures.by if name not in baseline.by]))
    if roles and figures.groups is not None:
        unscored = figures.groups.filter(matches(figures.groups, rows[roles], figures.by) == rows.height)
        lacking.append(_absent(unscored.sort(roles, nulls_last=True).with_columns(label=pl.lit(gate.target.label))))
    if rows.is_empty() and not any(map(len, lacking)):
        lacking.append(_absent(pl.DataFrame({"label": [gate.target.label]}), figures.by))
    reason = pl.coalesce(pl.when(applies).then(pl.lit(text)) for applies, text in reasons)
    judged = _absent(rows.select(*roles, "label", "value", "margin")).with_columns(rows.select(reason=reason))
    outcome = pl.concat([judged, *lacking], how="diagonal_relaxed")
    outcome = outcome.unique([*roles, "label"], keep="first", maintain_order=True)
    value = outcome["value"].set(outcome["reason"].is_not_null(), None)
    low, high = value - outcome["margin"], value + outcome["margin"]
    passed = gate.holds(low) & gate.holds(high)
    may_hold = gate.holds(low) | gate.holds(high) | ((low < gate.bound) & (high > gate.bound) & value.is_not_nan())
    return outcome.with_columns(value, passed=passed, undecided=may_hold & ~passed)


def _judged_spread(gate: Gate, figures: Figures) -> pl.DataFrame:
    """With one group there is no gap, and so nothing that could pass."""
    if gate not in figures.spreads:
        raise CrosstallyError(f"The gate {gate.text!r} needs predicted classes: spread. does not apply to scores.")
    rows, roles = figures.spreads[gate], by_roles(len(figures.by))
    if rows.is_empty():
        rows = pl.DataFrame({"label": [gate.target.label], "groups": 0, "value": 0.0, "ends": ""})
    unkeyed = {role: name for role, name in zip(roles, figures.by, strict=True) if role not in rows.columns}
    outcome = _absent(rows, list(unkeyed.values())).with_columns(
        *(pl.lit(None, figures.table.dtypes[roles.index(role)]).alias(role) for role in unkeyed),
        reason=pl.when(pl.col("groups") < 2).then(pl.lit("has fewer than two groups with that figure")),
        value=pl.when(pl.col("groups") >= 2).then("value"),
    )
    return outcome.with_columns(passed=gate.holds(outcome["value"]))


def _absent(rows: pl.DataFrame, unkeyed: Sequence[str] = ()) -> pl.DataFrame:
    text = label(rows["label"]).set(rows["label"].is_null(), None)
    return rows.with_columns(label=text, reason=pl.lit(_ABSENT), unkeyed=pl.lit(list(unkeyed), pl.List(pl.String)))


def _precise(value: float | None, bound: float) -> str:
    """Enough digits to tell the value from its bound."""
    return "no value" if value is None else f"{value:.6g}" if f"{value:.6g}" != f"{bound:.6g}" else f"{value:.12g}"
