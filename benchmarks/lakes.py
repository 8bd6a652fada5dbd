"""Filters on Parquet, partitions, Delta, and S3 on a server on this machine, against the same query by hand."""

import os
import socket
import subprocess
import sys
import tempfile
import time
from contextlib import contextmanager, suppress
from pathlib import Path

import duckdb
import numpy as np
import polars as pl
import pyarrow.fs
from polars.testing import assert_frame_equal

import crosstally as ct
from benchmarks.data import MILLION, by_hand, named, predictions, report_agrees
from benchmarks.harness import header, race, row, wanted
from crosstally.util.remote import Store

ROWS = 10 * MILLION
FILTERS = {"half the rows, scattered": "age > 50", "a tenth, in order": "day >= 90", "text": "region = 'r1'"}
PEAK = """
import re, sys, crosstally as ct
ct.tally(sys.argv[1], "y", "p")
print(int(re.search(r"VmHWM:\\s*(\\d+)", open("/proc/self/status").read())[1]) // 1024)
"""


def main():
    random = np.random.default_rng(0)
    integers = predictions(ROWS).with_columns(
        age=random.integers(100, size=ROWS),
        day=np.arange(ROWS) * 100 // ROWS,
        region=pl.Series(["r0", "r1", "r2"])[random.integers(3, size=ROWS)],
    )
    frames = {"integers": integers, "text": named(integers)}
    header()
    with tempfile.TemporaryDirectory() as scratch:
        for kind, frame in frames.items():
            frame.write_parquet(path := f"{scratch}/{kind}.parquet")
            filtered(kind, path)
            delta(kind, frame, f"{scratch}/{kind}")
            if wanted(f"S3, {kind}"):
                on_s3(kind, path)
        if wanted("One partition"):
            one_partition(frames["text"], Path(scratch, "hive"))
        if wanted("Memory"):
            memory(frames["text"].select("y", "p"), f"{scratch}/growing")


def report(source, **options):
    return lambda: ct.classification_report(source, "y", "p", output="polars", **options)


def filtered(kind, path):
    for name, where in FILTERS.items():
        rivals = by_hand(
            lambda where=where: pl.scan_parquet(path).filter(pl.sql_expr(where)),
            lambda where=where: duckdb.read_parquet(path).filter(where),
        )
        race(f"Parquet, {kind}, where {name}", report(path, where=where), rivals, 1.2, report_agrees)


def delta(kind, frame, root):
    if wanted(name := f"Delta, {kind}"):
        import deltalake

        frame.write_delta(root)
        rivals = by_hand(
            lambda: pl.scan_delta(root), lambda: duckdb.from_arrow(deltalake.DeltaTable(root).to_pyarrow_dataset())
        )
        race(name, report(root), rivals, 0.9, report_agrees)


def on_s3(kind, path):
    """DuckDB reads S3 only with an extension that it would download."""
    with s3_server() as options:
        store = Store(url := "s3://bucket/rows.parquet", options)
        pyarrow.fs.S3FileSystem(**store.settings_for("arrow"), allow_bucket_creation=True).create_dir("bucket")
        store.write(url, Path(path).read_bytes())
        rivals = by_hand(lambda: pl.scan_parquet(url, storage_options=store.settings))
        race(f"S3, {kind}", report(url, storage_options=options), rivals, 0.9, report_agrees)


@contextmanager
def s3_server():
    os.environ["AWS_EC2_METADATA_DISABLED"] = "true"
    with socket.create_server(("127.0.0.1", 0)) as free:
        port = free.getsockname()[1]
    command = [sys.executable, "-m", "moto.server", "-H", "127.0.0.1", "-p", str(port)]
    with subprocess.Popen(command, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL) as server:
        try:
            while server.poll() is None:
                with suppress(ConnectionRefusedError), socket.create_connection(("127.0.0.1", port)):
                    break
                time.sleep(0.1)
            keys = dict.fromkeys(("aws_access_key_id", "aws_secret_access_key"), "dummy")
            yield keys | {"aws_region": "us-east-1", "aws_endpoint_url": f"http://127.0.0.1:{port}"}
        finally:
            server.terminate()


def one_partition(frame, root):
    """Both sides list their files before the clock starts."""
    from crosstally.sources.files import Files

    parts = frame.select("y", "p", k=np.arange(ROWS) * 1000 // ROWS)
    parts.lazy().sink_parquet(pl.PartitionBy(root, key="k", include_key=False), mkdir=True)
    rivals = {"That partition alone": report(Files([root / "k=500"]))}
    race("One partition of 1,000", report(Files([root]), where="k = 500"), rivals, 0.5, assert_frame_equal)


def memory(frame, root):
    print()
    header("Rows in Delta", "Peak memory")
    for copies in range(1, 9):
        frame.write_delta(root, mode="append")
        if copies in (1, 4, 8):
            peak = subprocess.run([sys.executable, "-c", PEAK, root], capture_output=True, text=True, check=True)
            row(f"{10 * copies}M", f"{peak.stdout.strip()} MB")
