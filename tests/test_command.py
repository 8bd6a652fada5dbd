"""The installed command."""

import contextlib
import io
import json
import os
import pty
import random
import shutil
import signal
import sqlite3
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import duckdb
import polars as pl
import pytest
from conftest import ROOT
from helpers import close, same_table
from markdown_it import MarkdownIt

import crosstally as ct
from crosstally.model.figures import Gate

DIGITS = ROOT / "examples" / "digits.csv"
SUBCOMMANDS = ["report", "matrix", "tally", "merge", "compare", "scores", "sql"]


def from_json(text):
    return pl.DataFrame(json.loads(text, parse_constant=pytest.fail), infer_schema_length=None)


def test_help_and_version(run):
    assert run("--version").stdout == f"crosstally {ct.__version__}\n"
    for subcommand in SUBCOMMANDS:
        assert f"Examples:\n    crosstally {subcommand}" in run(subcommand, "--help").stdout
    imports = subprocess.run(
        [sys.executable, "-X", "importtime", "-m", "crosstally", "--help"], capture_output=True, text=True
    )
    assert "Usage: crosstally" in imports.stdout
    assert "polars" not in imports.stderr


def test_report_in_each_format(run, tmp_path, digits):
    arguments = ("report", DIGITS, "y", "yhat", "--by", "ink", "--ci", "0.9")
    expected = ct.classification_report(digits, "y", "yhat", by="ink", ci=0.9, averages=["macro", "weighted"])
    assert run(*arguments).stdout == ct.format_report(digits, "y", "yhat", by="ink", ci=0.9)
    assert run(*arguments, *(f"-or.{suffix}" for suffix in ("csv", "JSON", "md", "html"))).stdout == ""
    same_table(pl.read_csv(tmp_path / "r.csv"), expected)
    same_table(from_json((tmp_path / "r.JSON").read_text()), expected)
    assert MarkdownIt("js-default").render((tmp_path / "r.md").read_text()).count("<tr>") == expected.height + 1
    assert "Slices, worst first" in (tmp_path / "r.html").read_text()


def test_options_are_flags(run):
    rows = "y,p,w,n\n1,0.9,2,1\n0,0.8,1,3\n1,,1,1\n"
    flags = "--threshold 0.85 --sample-weight w --counts n --missing drop --labels 1,0 --target-names yes,no"
    flags += " --zero-division nan --metrics tp,tn --averages micro --engine duckdb --format json"
    done = run("report", "-", "y", "p", *flags.split(), input=rows)
    assert from_json(done.stdout).rows() == [
        ("class", "yes", 2, 3, 2),
        ("class", "no", 3, 2, 3),
        ("micro", None, 5, 5, 5),
    ]
    assert done.stderr == "Left out: 1 row with a missing value.\n"


def test_several_models(run, digits):
    arguments = ("report", DIGITS, "y", "old", "yhat", "--require", "accuracy>0.9", "--format")
    done = run(*arguments, "json", status=1)
    same_table(
        from_json(done.stdout), ct.classification_report(digits, "y", ["old", "yhat"], averages=["macro", "weighted"])
    )
    assert [line.split(" has ")[0] for line in done.stderr.splitlines()] == ["Gate failed: accuracy>0.9: model = old"]
    assert 'class="cards"' not in run(*arguments, "html", status=1).stdout


def test_json_has_null_for_nan(run):
    done = run("report", "-", "y", "p", "--zero-division", "nan", "--format", "json", input="y,p\n1,0\n")
    assert from_json(done.stdout)["precision"].to_list()[:2] == [0, None]


def test_parquet_on_standard_input(run, tmp_path, digits):
    digits.write_parquet(tmp_path / "rows")
    with (tmp_path / "rows").open("rb") as file:
        assert run("report", "-", "y", "yhat", stdin=file).stdout == run("report", DIGITS, "y", "yhat").stdout


def test_matrix(run, digits):
    square = run("matrix", DIGITS, "y", "yhat").stdout.splitlines()
    assert [[int(cell) for cell in line.split()[1:]] for line in square[1:]] == ct.confusion_matrix(
        digits, "y", "yhat", False
    ).tolist()
    long = run("matrix", DIGITS, "y", "yhat", "--by", "ink", "--format", "csv").stdout
    same_table(pl.read_csv(io.StringIO(long)), ct.confusion_counts(digits, "y", "yhat", by="ink"))
    shares = run(
        "matrix", "-", "y", "p", "--normalised", "true", "--missing", "wrong", "--by", "k", input="k,y,p\nx,a,a\nx,a,\n"
    )
    assert shares.stdout.splitlines()[:2] == [
        "k  actual \\ predicted     a  (missing)",
        "x  a                   0.50       0.50",
    ]


def test_tally_and_merge_into_a_running_total(run, tmp_path, digits):
    for name in ("total", "today"):
        run("tally", DIGITS, "y", "yhat", "--by", "ink", "--by", "day", "-o", f"{name}.tally.parquet")
    run("merge", "total.tally.parquet", "today.tally.parquet", "-o", "total.tally.parquet")
    assert ct.Tally.load(tmp_path / "total.tally.parquet").rows == 2 * digits.height
    assert (
        run("report", "today.tally.parquet", "--by", "ink").stdout
        == run("report", DIGITS, "y", "yhat", "--by", "ink").stdout
    )
    run("tally", DIGITS, "y", "yhat", "-o", "whole.tally.parquet")
    assert "sliced by" in run("merge", "*.parquet", "-o", "all.tally.parquet", status=2).stderr
    assert "Skipped 'today" in run("merge", "to*.parquet", "-o", "total.tally.parquet").stderr


def test_compare(run, digits):
    done = run("compare", DIGITS, "y", "old", "yhat", "--metrics", "mcc,class[8].recall", "--format", "json")
    same_table(from_json(done.stdout), ct.compare(digits, "y", "old", "yhat", metrics=["mcc", "class[8].recall"]))
    assert "b is 'yhat'" in run(
        "compare", DIGITS, "y", "old", "yhat", "--by", "ink", "--format", "html"
    ).stdout.replace("&#39;", "'")


def test_scores(run, tmp_path, digits):
    arguments = ("scores", DIGITS, "is_eight", "p_eight", "--by", "ink")
    run(*arguments, "-o", "last.json", "--require", "roc_auc>0.9")
    ours = from_json((tmp_path / "last.json").read_text())
    for name, function in {
        "roc_auc": ct.roc_auc_score,
        "average_precision": ct.average_precision_score,
        "log_loss": ct.log_loss,
        "brier": ct.brier_score_loss,
    }.items():
        close(ours[name], function(digits, "is_eight", "p_eight", by="ink")[name])
    assert (
        "ink = heavy has 0" in run(*arguments, "--baseline", "last.json", "--require", "delta.brier<0", status=1).stderr
    )
    assert run(*arguments, "--format", "html").stdout.count("<polyline") == 6
    rows = "y,p0,p1\na,2,0\nb,0,1\n"
    done = run(
        "scores",
        "-",
        "y",
        "a=p0",
        "b=p1",
        "--require",
        "each.roc_auc>=1",
        "--require",
        "log_loss<1",
        input=rows,
        status=1,
    )
    assert ("no losses" in done.stdout, done.stderr.count("\n")) == (True, 1)


def test_a_database(run, tmp_path, digits):
    with contextlib.closing(sqlite3.connect(tmp_path / "w.db")) as con:
        digits.to_pandas().to_sql("p", con)
        expected, url = run("report", DIGITS, "y", "yhat").stdout, "sqlite:///w.db"
        assert run("report", "p", "y", "yhat", "--db", url).stdout == expected
        assert (
            run("report", "SELECT * FROM p;", "y", "yhat", env=os.environ | {"CROSSTALLY_DB": url}).stdout == expected
        )
        for _ in range(2):
            run(
                "report",
                "p",
                "y",
                "yhat",
                "--db",
                url,
                "--into",
                "m",
                "--constant",
                "model=v3",
                "--if-exists",
                "replace_groups",
            )
        rows = con.execute(run("sql", "p", "y", "yhat", "--dialect", "sqlite").stdout).fetchall()
        assert con.execute("SELECT * FROM m").fetchall() == [("v3", *row) for row in rows]
        assert len(rows) == 12
    for spelled in (url, "sqlite+pysqlite:///w.db?timeout=1"):
        assert "one of the inputs" in run("report", "p", "y", "yhat", "--db", spelled, "-o", "w.db", status=2).stderr


def test_duckdb_draws_no_progress_bar_into_the_output(tmp_path):
    """Under `python -c`, as in a notebook, DuckDB switches it on."""
    duckdb.connect(tmp_path / "w.db").close()
    source = "ct.query(\"SELECT current_setting('enable_progress_bar') AS y\", 'duckdb:///w.db')"
    script = f"import crosstally as ct; print(ct.classification_report({source}, 'y', 'y').index[0])"
    assert subprocess.check_output([sys.executable, "-c", script], cwd=tmp_path, text=True) == "False\n"


ROWS = "k,y,p\neu,a,a\neu,b,b\nus,a,a\nus,a,b\nasia,,a\n"


def test_gates_a_baseline_and_several_outputs_from_one_scan(run, tmp_path):
    run("tally", "-", "y", "p", "--by", "k", "-o", "last.parquet", input="k,y,p\neu,a,a\nus,a,a\nus,b,a\nuk,a,a\n")
    (tmp_path / "rows.csv").write_text(ROWS)
    gates, options = ["delta.accuracy>=0", "each.recall>=0"], {"by": "k", "missing": "drop", "output": "polars"}
    options |= {"data": tmp_path / "rows.csv", "baseline": tmp_path / "last.parquet"}
    flags = "--by k --missing drop --baseline last.parquet -o r.json -o - --format markdown --verdicts v.csv"
    done = run("report", "-", "y", "p", *flags.split(), *(f"--require={gate}" for gate in gates), input=ROWS, status=1)
    verdict = ct.check("y", "p", require=gates, **options)
    assert done.stderr.splitlines()[1:] == [line for line in str(verdict).splitlines() if "failed" in line]
    assert done.stdout.startswith("Gate failed: delta.accuracy>=0: k = uk has no rows.")
    assert "0.50 (+0.00)" in done.stdout
    same_table(pl.read_csv(tmp_path / "v.csv"), verdict.table)
    expected = ct.classification_report("y", "p", averages=["macro", "weighted"], **options)
    same_table(from_json((tmp_path / "r.json").read_text()), expected)


def test_a_gate_fails_on_no_rows(run):
    assert "has no rows" in run("report", "-", "y", "p", "--require", "accuracy>=0", input="y,p\n", status=1).stderr


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["--require", "acuracy>=0.9"], "Did you mean 'accuracy'"),
        (["--require", "f1>=0.9"], "Write macro.f1"),
        (["--require", "accuracy"], "in quotes"),
        (["--require", "accuracy=>0.9"], "does not name a figure"),
        (["--require", "error<5"], "never fail"),
        (["--require", "delta.accuracy>=0"], "--baseline"),
        (["--ci", "95"], "0.95"),
        (["-o", "r.xlsx"], "--format"),
        (["-o", "absent/r.csv"], "folder that exists"),
        (["-o", "./broken.csv"], "one of the inputs"),
        (["--into", "t"], "--db"),
        (["-o", "r.csv", "-o", "./r.csv"], "one place"),
        (["-o", "r.csv", "-o", "r.md", "--format", "json"], "Leave --format out"),
        (["-o", "r.csv", "--digits", "3"], "never rounded"),
        (["--verdicts", "v.csv"], "--require"),
        (["--threshold", "0.5", "--threshold", "0.6"], "--threshold is given twice"),
        (["--encoding", "hex"], "Unknown encoding"),
        (["postgresql://me:secret@host/db"], "postgresql://me:***host"),
        (["--missing", "skip"], "'error', 'drop', 'wrong'"),
    ],
)
def test_mistakes_are_refused_before_a_row_is_read(run, tmp_path, arguments, message):
    (tmp_path / "broken.csv").write_text("y,p\n1\n")
    done = run("report", "broken.csv", "y", "p", *arguments, status=2)
    assert (message in done.stderr, done.stdout) == (True, ""), done.stderr


def test_a_broken_file_never_aborts_the_process(run, tmp_path):
    (tmp_path / "broken.csv").write_text("y,p\na,a\nb,b,\n")
    with ThreadPoolExecutor(4) as pool:
        assert all(
            "Line 3" in done.stderr
            for done in pool.map(lambda _: run("matrix", "broken.csv", "y", "p", status=2), range(16))
        )


def test_gate_parser_fuzz():
    draw = random.Random(0)
    pieces = [
        "delta.",
        "macro.",
        "each.",
        "class[",
        "].",
        "a>=1",
        "f1",
        "f0.5",
        "mcc",
        "_low",
        ">=",
        "<",
        "=",
        "0.5",
        "-",
        "e",
        " ",
        "\n",
        "nan",
        "٣",
    ]
    parsed = 0
    for _ in range(20_000):
        text = "".join(draw.choices(pieces, k=draw.randrange(1, 6))) + draw.choice(["", ">0.5"])
        with contextlib.suppress(ct.CrosstallyError):
            gate = Gate.parse(text)
            again = Gate.parse(f"{'delta.' * gate.delta}{gate.target.text}{gate.sign}{gate.bound!r}")
            assert (again.target, again.sign, again.bound) == (gate.target, gate.sign, gate.bound)
            parsed += 1
    assert parsed > 100
    for label in ("a>=1", "x].f1", "", "delta.", " 7 "):
        assert Gate.parse(f"class[{label}].f0.5_low>-1e-3").target.label == label


def test_labels_stay_text(run, tmp_path):
    labels = ["<script>x</script>", "a|b", "[red]", "\x1b[2J", "=1+1", "@SUM(A1)", "-1", "*a*", "a\nb", "猫"]
    pl.DataFrame({"y": labels, "=k": "-x"}).write_parquet(tmp_path / "rows.parquet")
    arguments = ("report", "rows.parquet", "y", "y", "--by", "=k", "--format")
    text = run(*arguments, "text").stdout
    assert ("\x1b" in text, "[red]" in text, "a\\nb" in text) == (False, True, True)
    assert "<script>x" not in run(*arguments, "html").stdout
    page = MarkdownIt("js-default", {"html": True}).render(run(*arguments, "markdown").stdout)
    assert all(f"<td>{cell}</td>" in page for cell in ("&lt;script&gt;x&lt;/script&gt;", "a|b", "*a*", "[red]"))
    sheet = pl.read_csv(io.StringIO(run(*arguments, "csv").stdout))
    assert {"'=1+1", "'@SUM(A1)", "-1"} <= set(sheet["label"])
    assert (sheet.columns[0], sheet.item(0, 0)) == ("'=k", "'-x")
    assert set(from_json(run(*arguments, "json").stdout)["label"]) == {*labels, None}


@pytest.mark.parametrize("subcommand", [["report", "--format", "html"], ["tally"]])
def test_a_full_disk_loses_nothing(run, tmp_path, subcommand):
    (tmp_path / "out").write_text("before")
    # A shell sets the limit, because preexec_fn would have to fork this large process.
    limited = ["sh", "-c", 'ulimit -f 1 && PYTHONDONTWRITEBYTECODE=1 exec "$@"', "sh"]
    done = run(*subcommand, DIGITS, "y", "yhat", "-o", "out", status=2, under=limited)
    assert "Cannot write 'out'" in done.stderr
    assert {path.name: path.read_text() for path in tmp_path.iterdir()} == {"out": "before"}


def test_a_file_on_standard_input_is_not_overwritten(run, tmp_path):
    (tmp_path / "in.csv").write_text(ROWS)
    with (tmp_path / "in.csv").open() as file:
        assert "one of the inputs" in run("report", "-", "y", "p", "-o", "in.csv", stdin=file, status=2).stderr
    assert (tmp_path / "in.csv").read_text() == ROWS


@pytest.mark.parametrize("form", ["csv", "json"])
def test_data_shown_on_a_terminal_cannot_control_it(form):
    screen, terminal = pty.openpty()
    command = ["crosstally", "report", "-", "y", "y", "--format", form]
    subprocess.run(command, input="y\na\x1b[2J\x9bb\n".encode(), stdout=terminal, check=True)
    shown = os.read(screen, 65536).decode()
    assert ("\x1b" in shown, "\x9b" in shown, "[2J" in shown) == (False, False, True)
    for descriptor in (screen, terminal):
        os.close(descriptor)


def test_a_closed_pipe_ends_quietly():
    reading, writing = os.pipe()
    os.close(reading)
    done = subprocess.run(["crosstally", "report", DIGITS, "y", "yhat"], stdout=writing, stderr=subprocess.PIPE)
    os.close(writing)
    assert (done.returncode, done.stderr) == (0, b"")


@pytest.mark.parametrize("source", ["files", "sqlite", "duckdb"])
def test_progress_on_a_terminal_and_ctrl_c(tmp_path, source):
    endless = "WITH RECURSIVE r(y) AS (SELECT 1 UNION ALL SELECT 1 FROM r) SELECT y FROM r"
    if source == "files":
        pl.select(y=pl.repeat(1, 50_000_000, dtype=pl.Int8)).write_parquet(tmp_path / "rows", row_group_size=2**22)
        (tmp_path / "many").mkdir()
        for number in range(1000):
            shutil.copy(tmp_path / "rows", tmp_path / "many" / f"{number}.parquet")
    else:
        {"sqlite": sqlite3, "duckdb": duckdb}[source].connect(tmp_path / "w.db").close()
    arguments = ["many"] if source == "files" else [endless, "--db", f"{source}:///w.db"]
    screen, terminal = pty.openpty()
    command = [shutil.which("crosstally"), "report", *arguments, "y", "y"]
    with subprocess.Popen(command, cwd=tmp_path, stderr=terminal, env=os.environ | {"TERM": "xterm"}) as process:
        os.close(terminal)
        shown = b""
        try:
            while b"Counting" not in shown:
                shown += os.read(screen, 4096)
            process.send_signal(signal.SIGINT)
            assert process.wait(20) == 130, os.read(screen, 65536)
        finally:
            process.kill()
    assert b"Traceback" not in os.read(screen, 65536)
    os.close(screen)


@pytest.mark.parametrize("kind", ["parquet", "csv"])
def test_the_command_does_not_wait_for_pandas(kind, run, tmp_path):
    getattr(pl.DataFrame({"y": ["cat", "dog"] * 5000}), f"write_{kind}")(tmp_path / f"rows.{kind}")
    imports = run("report", f"rows.{kind}", "y", "y", env=os.environ | {"PYTHONPROFILEIMPORTTIME": "1"}).stderr
    assert "polars.dataframe" in imports
    assert "pandas.core" not in imports
