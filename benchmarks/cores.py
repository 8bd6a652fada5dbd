"""How long each path holds the GIL, and the ratio that this projects for more cores. Nothing here ran on them.

Each side is timed on one thread, and py-spy samples how much of our time holds the GIL. The projection divides the
rest of our time among the threads that we use, and all of the rival's among the cores, so it favours the rival.
"""

import json
import os
import re
import subprocess
import sys
import tempfile
from pathlib import Path

from benchmarks.harness import duration, header, row, wanted
from crosstally.engines.coded import most_cores

CASES = {
    "10 integer classes": "predictions(N)",
    "100 classes": "predictions(N, 100, 'skewed')",
    "1,000 groups": "predictions(N, groups=1000)",
    "50,000 classes": "predictions(N, 50_000)",
    "weights": "predictions(N).with_columns(w=pl.lit(0.5) + pl.col('y'))",
    "booleans": "predictions(N, 2).cast(pl.Boolean)",
}
SECONDS, RATE = 1.5, 1000
SCRIPT = """
import json, sys, time, timeit, polars as pl, crosstally as ct
from benchmarks.data import by_hand, predictions
N = 10**7
rows = {rows}
by, weight = (name if name in rows.columns else None for name in "gw")
ours = lambda: ct.classification_report(rows, "y", "p", by=by, sample_weight=weight)
theirs = by_hand(rows.lazy, keys=rows.drop("w", strict=False).columns, weight=weight)["Polars streaming"]
times = [min(timeit.repeat(call, number=1, repeat=4)) for call in (ours, theirs)]
def sampled(end):
    while time.perf_counter() < end:
        ours()
sampled(time.perf_counter() + {seconds})
open({out!r}, "w").write(json.dumps(times))
"""


def main():
    header(
        "10M rows", "One thread", "Holding the GIL", "Polars, one thread", "8 cores, projected", "16 cores, projected"
    )
    for name, rows in CASES.items():
        if wanted(name):
            ours, theirs, share = measured(rows)
            most = most_cores(2 + ("groups" in name), name == "weights")
            projected = (
                f"{theirs / cores / max(ours * share, ours / min(cores, 8)):.2f}x"
                + ", so Polars counts" * (cores > most and name != "booleans")
                for cores in (8, 16)
            )
            row(name, duration(ours), duration(ours * share), duration(theirs), *projected)


def measured(rows):
    with tempfile.TemporaryDirectory() as folder:
        out, profile = Path(folder, "times"), Path(folder, "profile")
        spy = [Path(sys.executable).with_name("py-spy"), "record", "--gil", "--nonblocking", "-f", "raw", "-o", profile]
        script = SCRIPT.format(rows=rows, seconds=SECONDS, out=str(out))
        command = [*spy, "-r", str(RATE), "--", sys.executable, "-c", script]
        subprocess.run(command, env=os.environ | {"POLARS_MAX_THREADS": "1"}, capture_output=True, check=False)
        samples = sum(map(int, re.findall(r"sampled .* (\d+)$", profile.read_text(), re.MULTILINE)))
        return *json.loads(out.read_text()), samples / (SECONDS * RATE)
