"""The confusion matrix in long form, as one SELECT."""

from __future__ import annotations

from sqlglot import exp

from crosstally.sqlgen import nodes
from crosstally.sqlgen.nodes import Node, case, col, is_null, literal, total
from crosstally.sqlgen.rules import CheckedCells


def confusion_counts(rules: CheckedCells) -> Node:
    """`*by, actual, predicted, count`."""
    rules.add_stages()
    cell = {"actual": col("actual"), "predicted": col("predicted")}
    select = rules.stages.select(*nodes.aliased(rules.keys | cell | {"n": total(col("n"))}))
    if rules.listed:
        listed = [literal(value) for value in rules.listed]
        select = select.where(
            col("actual").isin(*listed), col("predicted").isin(*listed).or_(is_null(col("predicted")))
        )
    elif rules.options.labels == "actual":
        same_group = [exp.NullSafeEQ(this=col(role, "o"), expression=col(role)) for role in rules.keys]
        wanted = exp.func("COALESCE", col("predicted"), col("actual"))  # a row with no prediction finds itself
        truth = exp.select("1").from_("ct_kept AS o").where(col("actual", "o").eq(wanted), *same_group)
        select = select.where(exp.Exists(this=truth))
    rules.stages.add("counts", select.group_by(*rules.keys.values(), *cell.values()))
    order = list(cell.values())
    if rules.listed:
        order = [case(*((node.eq(literal(v)), place) for place, v in enumerate(rules.listed))) for node in order]
    shown = {name: rules.shown(node) for name, node in cell.items()}
    return rules.result(shown | {"count": rules.as_count(col("n"))}, order)
