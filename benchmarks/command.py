"""Each subcommand through each source that it reads, as a whole process from start to exit.

At 100 rows the alternative is a script on pandas and scikit-learn. Above that it is a script that only counts,
on DuckDB or Polars, or for `scores` one that gives the AUC alone. By default `report` runs through every
source, and every subcommand from Parquet.
"""

import io
import subprocess
import sys
import tempfile
from pathlib import Path

import duckdb
import polars as pl

import crosstally as ct
from benchmarks import servers
from benchmarks.data import MILLION, by_hand, hits, named, predictions, report_agrees, scored, two_models
from benchmarks.harness import SIZES, close, header, race, settings, wanted

COMMAND = str(Path(sys.executable).with_name("crosstally"))
# How a script opens each source: in pandas, in DuckDB and in Polars.
OPENING = {
    "Parquet": ("read_parquet(path)", "duckdb.read_parquet(path)", "polars.scan_parquet(path)"),
    "Parquet in 1,000 files": (
        "read_parquet(path)",
        "duckdb.read_parquet(path + '/*')",
        "polars.scan_parquet(path + '/*')",
    ),
    "CSV": ("read_csv(path)", "duckdb.read_csv(path)", "polars.scan_csv(path)"),
    "NDJSON": ("read_json(path, lines=True)", "duckdb.read_json(path)", "polars.scan_ndjson(path)"),
    "DuckDB": ("read_sql('FROM rows', __import__('duckdb').connect(path))", "duckdb.connect(path).table('rows')", None),
    **(
        {"PostgreSQL": ("read_sql('TABLE rows', __import__('psycopg').connect(path))", None, None)}
        if servers.URL
        else {}
    ),
}
# Each subcommand's columns, and how to find the accuracy, or the AUC, in its CSV output.
SUBCOMMANDS = {
    "report": ("y p", lambda table: table["accuracy"][0]),
    "matrix": (
        "y p",
        lambda table: hits(table.rename(dict(zip(table.columns, "ypn", strict=True)))) / table["count"].sum(),
    ),
    "compare": ("y p q", lambda table: table["a"][0]),
    "tally": ("y p", None),
    "slices": ("y p --over b", None),
    "scores": ("b s", lambda table: table["roc_auc"][0]),
}


def process(*arguments):
    return lambda: subprocess.check_output(list(map(str, arguments)), text=True, stderr=subprocess.DEVNULL)


def script(code, path):
    return process(sys.executable, "-c", f"path = {str(path)!r}\n{code}")


def main():
    header()
    importing = {"import sklearn.metrics": process(sys.executable, "-c", "import sklearn.metrics")}
    race("`crosstally --help`", process(COMMAND, "--help"), importing, 4, lambda ours, _: ours.index("Usage"))
    for size, rows in SIZES.items():
        for source in OPENING:
            subcommands = SUBCOMMANDS if settings.full or source == "Parquet" else ["report"]
            if cells := {s: name for s in subcommands if wanted(name := f"`crosstally {s}`, {source}, {size}")}:
                frame = two_models(named(predictions(rows))).with_columns(
                    b=scored(rows)["y"], s=scored(rows)["s"].round(4)
                )
                with tempfile.TemporaryDirectory() as folder:
                    path, arguments = stored(frame, source, Path(folder))
                    for subcommand, name in cells.items():
                        cell(name, subcommand, arguments, rivals(subcommand, source, path, rows), Path(folder), rows)
    if wanted(name := "`crosstally explain`, two tallies"):
        explain(name)
    integers = predictions(10 * MILLION)
    wide = named(integers).with_row_index("id").with_columns(s=scored(10 * MILLION)["s"].round(4))
    for work, frame in (("two integer columns", integers), ("text, with an id and a score", wide)):
        if wanted(name := f"10M-row CSV in a running process, {work}"):
            csv_in_process(name, frame)


def stored(frame, source, folder):
    """Where a script finds the rows, and how the command is told."""
    if source == "PostgreSQL":
        servers.postgres(frame).close()
        return servers.URL, ["rows", "--db", servers.URL]
    path = folder / f"data.{source.split()[0].lower()}"
    if source == "DuckDB":
        with duckdb.connect(path) as con:
            con.from_arrow(frame.to_arrow()).create("rows")
        return path, ["rows", "--db", f"duckdb:///{path}"]
    if "files" in source:
        path.mkdir()
        for number, part in enumerate(frame.iter_slices(-(-frame.height // 1000))):
            part.write_parquet(path / f"{number}.parquet")
    else:
        getattr(frame, f"write_{source.lower()}")(path)
    return path, [path]


def rivals(subcommand, source, path, rows):
    """Scripts that print the accuracy, or for `scores` the AUC."""
    in_pandas, in_duckdb, in_polars = OPENING[source]
    if rows == 100:
        figure = "roc_auc_score(d.b, d.s)" if subcommand == "scores" else "accuracy_score(d.y, d.p)"
        code = f"import pandas, sklearn.metrics as m; d = pandas.{in_pandas}; print(m.{figure})"
        found = {"pandas and scikit-learn": code}
    elif subcommand == "scores":
        fetched = "psycopg.connect(path).execute('SELECT b, s FROM rows').fetchall()"
        loading = {
            "DuckDB": f"import duckdb; d = {in_duckdb}.select('b, s').pl().lazy()",
            "PostgreSQL": f"import psycopg; d = polars.LazyFrame({fetched}, ['b', 's'], orient='row')",
        }.get(source, f"d = {in_polars}")
        auc = "print(d.select(polars_ds.query_roc_auc('b', 's')).collect().item())"
        found = {"polars-ds": f"import polars, polars_ds; {loading}; {auc}"}
    else:
        keys = ["y", "p", *{"compare": "q", "slices": "b"}.get(subcommand, "")]
        listed = ", ".join(keys)
        bare = f"SELECT {listed}, count(*) FROM rows GROUP BY {listed}"
        cells = {
            "DuckDB": in_duckdb and f"import duckdb; c = {in_duckdb}.aggregate('{listed}, count(*)').fetchall()",
            "Polars": in_polars and f"import polars; c = {in_polars}.group_by({keys}).len().collect().rows()",
            "psycopg": not in_duckdb and f"import psycopg; c = psycopg.connect(path).execute({bare!r}).fetchall()",
        }
        accuracy = "print(sum(n for y, p, *_, n in c if y == p) / sum(n for *_, n in c))"
        found = {name: f"{code}; {accuracy}" for name, code in cells.items() if code}
    return {name: script(code, path) for name, code in found.items()}


def cell(name, subcommand, source, rivals, folder, rows):
    columns, figure = SUBCOMMANDS[subcommand]
    saved = folder / "counts.tally"
    output = ["--format", "csv"] if subcommand != "tally" else ["-o", saved]

    def agree(ours, theirs):
        if subcommand == "slices":  # `b` has nothing to do with the mistakes
            return close(pl.read_csv(io.StringIO(ours)).height, 0)
        found = figure(pl.read_csv(io.StringIO(ours))) if figure else ct.accuracy_score(ct.Tally.load(saved))
        return close(found, float(theirs.split()[-1]), 1e-6)

    ours = process(COMMAND, subcommand, source[0], *columns.split(), *source[1:], *output)
    race(name, ours, rivals, 2 if rows == 100 else 0.9, agree)


def explain(name):
    """It reads no rows, so it has one size. The script gives the change in accuracy alone."""
    with tempfile.TemporaryDirectory() as folder:
        paths = [Path(folder, f"{seed}.parquet") for seed in range(2)]
        for seed, path in enumerate(paths):
            ct.tally(predictions(100_000, groups=20, seed=seed), "y", "p", by="g").save(path)
        code = (
            "import polars as pl; n = pl.col('rows'); right = n.filter(pl.col('actual') == pl.col('predicted')).sum()\n"
            "a, b = (pl.read_parquet(f'{path}/{seed}.parquet').select(right / n.sum()).item() for seed in (0, 1))\n"
            "print(b - a)"
        )
        race(
            name,
            process(COMMAND, "explain", *paths, "--format", "csv"),
            {"Polars": script(code, folder)},
            0.9,
            lambda ours, theirs: close(pl.read_csv(io.StringIO(ours))["contribution"].sum(), float(theirs), 1e-6),
        )


def csv_in_process(name, frame):
    with tempfile.TemporaryDirectory() as folder:
        frame.write_csv(path := Path(folder, "rows.csv"))
        counts = by_hand(lambda: pl.scan_csv(path), lambda: duckdb.read_csv(str(path)))
        for rival, target in (("DuckDB", 1), ("Polars streaming", 0.9)):
            race(name, lambda: ct.classification_report(path, "y", "p"), {rival: counts[rival]}, target, report_agrees)
