"""Peak memory of whole processes, and counts past 2**32 rows."""

import json
import subprocess
import sys
import tempfile
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from benchmarks.data import MILLION, named, predictions
from benchmarks.harness import close, duration, header, row, settings, wanted

SUPPORT = "int(ct.classification_report(path, 'y', 'p'{})['support'].sum())"
# The kernel's own high-water mark. getrusage would report the parent's, which a child inherits.
PEAK = "int(next(line for line in open('/proc/self/status') if 'VmHWM' in line).split()[1]) // 1000"
SCRIPT = """
import json, time, numpy, pandas, polars, pyarrow.csv, pyarrow.parquet, crosstally.api, crosstally as ct
path, start = {path!r}, time.perf_counter()
print(json.dumps([{call}, time.perf_counter() - start, {peak}]))
"""


def in_a_process(call, path=None):
    """The call's result, its seconds without the imports, and the process's peak memory in MB."""
    script = SCRIPT.format(call=call, path=path and str(path), peak=PEAK)
    return json.loads(subprocess.check_output([sys.executable, "-c", script]))


def measure(name, call, expected, target="", tolerance=1e-12, path=None):
    result, seconds, peak = in_a_process(call, path)
    close(result, expected, tolerance)
    row(name, duration(seconds), f"{peak:,} MB", target)


def main():
    header("Work", "Time", "Peak memory", "Target")
    with tempfile.TemporaryDirectory() as folder:
        piece = named(predictions(10 * MILLION))
        for pieces in (10, 100) if settings.full else (10,):
            if wanted(name := f"Report, {pieces * 10:,}M rows of Parquet in one file"):
                write(path := Path(folder, "labels.parquet"), [piece.to_arrow()] * pieces)
                measure(name, SUPPORT.format(""), piece.height * pieces, "500 MB", path=path)
        if wanted(name := "5 billion rows of one class, from a LazyFrame"):
            rows = "polars.concat([polars.LazyFrame({'y': numpy.ones(10**8, 'u1')})] * 50)"
            measure(name, f"ct.accuracy_score({rows}, 'y', 'y', False)", 5 * 10**9, "exact", 0)
        if settings.full and wanted(name := "Exact AUC, 200M distinct scores in Parquet"):
            write(path := Path(folder, "scores.parquet"), map(scores, range(20)))
            # With calibrated uniform scores the AUC is 5/6, give or take sampling error.
            measure(name, "ct.roc_auc_score(path, 'y', 's')", 5 / 6, "2,000 MB", 2e-4, path)


def scores(seed):
    chance, s = np.random.default_rng(seed).random((2, 10 * MILLION))
    return pa.table({"y": chance < s, "s": s})


def write(path, tables):
    tables = iter(tables)
    with pq.ParquetWriter(path, (first := next(tables)).schema) as writer:
        writer.write_table(first)
        for table in tables:
            writer.write_table(table)
