"""Check gates against a tidy table of figures, and say where they fail."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass

import polars as pl

from crosstally import dtypes
from crosstally.cells import concat
from crosstally.errors import CrosstallyError, listing
from crosstally.render.grid import group_titles, label
from crosstally.request import by_roles
from crosstally.targets import Gate, Target

_SHOWN_FAILURES = 10

Verdict = tuple[bool, str]


@dataclass(frozen=True)
class Figures:
    """`*by, scope, label, ...figures`. `groups` are all that the source had, scored or not."""

    table: pl.DataFrame
    by: tuple[str, ...]
    groups: pl.DataFrame | None = None

    def of(self, target: Target) -> pl.DataFrame:
        """`by0, ..., label, value`."""
        table = self.table
        if target.scope in ("each", "class"):
            table = table.filter((table["scope"] == "class") & target.selects(table["label"]))
        else:
            table = table.filter(scope=target.scope or "macro")
        keys = dict(zip(by_roles(len(self.by)), table.get_columns(), strict=False))
        return pl.DataFrame({**keys, "label": table["label"], "value": table[target.column].cast(pl.Float64)})


def checked(gates: Sequence[Gate], figures: Figures, baseline: Figures | None) -> list[Verdict]:
    return [verdict for gate in gates for verdict in _check(gate, figures, baseline)]


def aligned(
    rows: pl.DataFrame, by: Sequence[str], earlier: pl.DataFrame, earlier_by: Sequence[str], on: Sequence[str]
) -> pl.DataFrame:
    """For each of `rows`, the baseline's row with the same `on` and the same keys, as far as it has them.

    Both frames start with their keys.
    """
    pairs = [(rows.to_series(by.index(name)), earlier.to_series(place), name) for place, name in enumerate(earlier_by)]
    pairs += [(rows[name], earlier[name], name) for name in on]
    unified = [dtypes.unify([now, then], [repr(name), "the baseline's"]) for now, then, name in pairs]
    left, right = (pl.DataFrame({str(n): pair[side] for n, pair in enumerate(unified)}) for side in (0, 1))
    found = left.join(right.with_row_index("row"), left.columns, "left", nulls_equal=True, maintain_order="left")
    return earlier.clear(rows.height) if earlier.is_empty() else earlier.select(pl.all().gather(found["row"]))


def _check(gate: Gate, figures: Figures, baseline: Figures | None) -> list[Verdict]:
    failures = _failures(gate, figures, baseline if gate.delta else None)
    if failures.is_empty():
        return [(True, f"Gate passed: {gate.text}")]
    shown = failures.head(_SHOWN_FAILURES)
    keys = [shown[role].alias(name) for role, name in zip(by_roles(len(figures.by)), figures.by, strict=True)]
    groups = group_titles(keys) if keys and len(figures.table) else [None] * shown.height
    classes = ("class " + label(shown["label"])).set(shown["label"].is_null(), None)
    lines = []
    for *place, value, reason in zip(groups, classes, shown["value"], shown["reason"], strict=True):
        found = reason or f"has {_precise(value, gate.bound)}, and the bound is {gate.sign} {gate.bound:g}"
        lines.append(f"{', '.join(filter(None, place)) or 'the input'} {found}.")
    if failures.height > shown.height:
        lines.append(f"and in {failures.height - shown.height:,} more places.")
    return [(False, f"Gate failed: {gate.text}: {line}") for line in lines]


def _failures(gate: Gate, figures: Figures, baseline: Figures | None) -> pl.DataFrame:
    """`by0, ..., label, value, reason`, with a reason wherever there is no value to show."""
    values = figures.of(gate.target).with_columns(reason=pl.lit(None, pl.String))
    roles, expected = by_roles(len(figures.by)), [] if figures.groups is None else [figures.groups]
    if baseline is not None:
        earlier = baseline.of(gate.target)
        before = aligned(values, figures.by, earlier, baseline.by, ["label"])["value"]
        is_new = pl.when(pl.lit(before).is_null()).then(pl.lit("is not in the baseline"))
        values = values.with_columns(pl.col("value") - before, reason=is_new)
        expected += [earlier.select(roles)] * (baseline.by == figures.by)  # a slice that has vanished fails too
    absent = pl.lit("has no rows" if gate.target.label is None else f"has no class {gate.target.label!r}")
    if not roles or figures.table.is_empty():
        unscored = values.clear(int(values.is_empty()))
    else:
        groups = concat([values.select(roles), *expected], dict(zip(roles, figures.by, strict=True)))
        unscored = groups.unique().join(groups.head(values.height), roles, "anti", nulls_equal=True)
        unscored = unscored.sort(roles, nulls_last=True)
    failed = values.filter(~gate.holds(values["value"]))
    return pl.concat([failed, unscored.with_columns(reason=absent)], how="diagonal_relaxed")


def _precise(value: float | None, bound: float) -> str:
    """Enough digits to tell the value from its bound."""
    return "no value" if value is None else f"{value:.6g}" if f"{value:.6g}" != f"{bound:.6g}" else f"{value:.12g}"


def shared_keys(by: Sequence[str], earlier_by: Sequence[str]) -> list[str]:
    return [name for name in by if name in earlier_by]


def require_baseline(gates: Sequence[Gate], baseline: str | None) -> None:
    if baseline is None and (deltas := [gate.text for gate in gates if gate.delta]):
        raise CrosstallyError(f"The gate {listing(deltas[:1])} compares with an earlier run. Pass --baseline.")


def refuse_percentages(gates: Sequence[Gate], highest: float) -> None:
    for gate in gates:
        if gate.sign in ("<", "<=") and gate.bound > highest:
            raise CrosstallyError(
                f"The gate {gate.text!r} could never fail: its figure runs up to {highest:g}. "
                f"Write {gate.bound / 100:g} for {gate.bound:g}%."
            )
