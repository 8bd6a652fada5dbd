"""Metrics from 10M distinct scores."""

import subprocess
import sys

import duckdb
import polarbearings
import polars_ds
import rapidstats
from sklearn import metrics as sk

import crosstally as ct
from benchmarks.data import MILLION, scored
from benchmarks.harness import close, header, race, row, settings, wanted

BANDS = """SELECT y, s > 0.5, floor(1024 * log2(nullif(abs(s - (s > 0.5)::INT), 0))) AS band,
count(*), min(s), max(s), sum(s),
sum(-ln(greatest(CASE WHEN y = 1 THEN s ELSE 1 - s END, 1e-16))), sum((s - y) * (s - y)) FROM t GROUP BY ALL"""

# A process of its own, whose peak is the tally's alone. Linux gives it in kilobytes.
BILLION = """import numpy as np, pyarrow as pa, crosstally as ct
s, luck = np.random.default_rng(0).random((2, 10**6))
batch = pa.record_batch({"y": luck < s, "s": s})
assert ct.score_tally(pa.RecordBatchReader.from_batches(batch.schema, [batch] * 1000), "y", "s").rows == 10**9
print(open("/proc/self/status").read().split("VmHWM:")[1].split()[0])"""
EXPRESSIONS = {
    "roc_auc_score": {"polarbearings": polarbearings.roc_auc("y", "s"), "polars-ds": polars_ds.query_roc_auc("y", "s")},
    "average_precision_score": {
        "polarbearings": polarbearings.average_precision("y", "s"),
        "polars-ds": polars_ds.query_binary_metrics("y", "s").struct.field("avg_precision"),
    },
    "log_loss": {"polarbearings": polarbearings.log_loss("y", "s"), "polars-ds": polars_ds.query_log_loss("y", "s")},
    "brier_score_loss": {"polarbearings": polarbearings.brier_score("y", "s")},
}
RAPIDSTATS = {
    "roc_auc_score": rapidstats.metrics.roc_auc,
    "average_precision_score": rapidstats.metrics.average_precision,
    "brier_score_loss": rapidstats.metrics.brier_loss,
}


def peers(function, lazy):
    """The Polars libraries' versions of a function, over the frame that `lazy` opens."""
    rivals = {name: lambda e=e: lazy().select(e).collect().item() for name, e in EXPRESSIONS[function].items()}
    if function in RAPIDSTATS:
        rivals["rapidstats"] = lambda: RAPIDSTATS[function](*lazy().select("y", "s").collect())
    return rivals


def main():
    header()
    frame = scored(10 * MILLION, groups=1000)
    for function, target in (
        ("roc_auc_score", 3),
        ("average_precision_score", 3),
        ("log_loss", 1),
        ("brier_score_loss", 0.9),
    ):
        ours = lambda function=function: getattr(ct, function)(frame, "y", "s")  # noqa: E731
        race(f"`{function}`", ours, peers(function, frame.lazy), target, lambda a, b: close(a, b, 1e-6))
        reference = {"scikit-learn": lambda function=function: getattr(sk, function)(frame["y"], frame["s"])}
        race(f"`{function}`", ours, reference, 15 if target > 1 else None, close)
    race(
        "`roc_auc_score` in 1,000 groups",
        lambda: ct.roc_auc_score(frame, "y", "s", by="g"),
        {name: lambda e=e: frame.group_by("g").agg(e).sort("g") for name, e in EXPRESSIONS["roc_auc_score"].items()},
        1,
        close,
    )
    con = duckdb.connect()
    con.execute("CREATE TABLE t AS SELECT y::INT AS y, s FROM frame")
    fetched = peers("roc_auc_score", lambda: con.table("t").pl().lazy())
    for name, source in (("table", ct.table("t", con)), ("relation", con.table("t"))):
        ours = lambda source=source: ct.roc_auc_score(source, "y", "s")  # noqa: E731
        race(f"`roc_auc_score` of a DuckDB {name}", ours, fetched, 3, lambda a, b: close(a, b, 1e-6))
    race(
        "`score_tally` of a DuckDB table",
        lambda: ct.score_tally(ct.table("t", con), "y", "s"),
        {"its bare GROUP BY": lambda: con.sql(BANDS).pl()},
        1 / 1.5,
        lambda ours, theirs: close(ours.rows, theirs["count_star()"].sum()),
    )
    few = frame.head(100_000)  # the bootstrap of 10M rows would take many minutes
    race(
        "The AUC of 100k rows with its interval",
        lambda: ct.score_report(few, "y", "s", metrics=["roc_auc"], ci=0.95)["roc_auc_low", "roc_auc_high"].row(0),
        {"rapidstats' bootstrap": lambda: rapidstats.Bootstrap(seed=0).roc_auc(few["y"], few["s"])[::2]},
        50,
        lambda a, b: close(a, b, 2e-3),
    )
    if settings.full and wanted(name := "Peak memory of a `score_tally` of a billion rows"):
        peak = int(subprocess.check_output([sys.executable, "-c", BILLION])) / 1024
        row(name, f"{peak:.0f} MB", "", "", "", "500 MB" + " **missed**" * (peak > 500))
