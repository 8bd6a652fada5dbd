"""The examples in the README, the docs, the docstrings and examples/ all run, and print what they show."""

import doctest
import importlib
import re
import shutil
import sqlite3
import subprocess
import sys
from contextlib import closing

import duckdb
import pytest
from conftest import ROOT

import crosstally as ct
from crosstally.api import keywords
from crosstally.formulas.counts import METRICS

PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]
FLAGS = doctest.ELLIPSIS | doctest.NORMALIZE_WHITESPACE


@pytest.fixture(autouse=True)
def checkout(tmp_path, monkeypatch):
    for folder in ("examples", "sql"):
        shutil.copytree(ROOT / folder, tmp_path / folder)
    monkeypatch.chdir(tmp_path)


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_page(page):
    """`sh` blocks install things or run the tests themselves, and `jinja` and `yaml` are the dbt example's."""
    text, names = page.read_text(), {}
    for language, block in re.findall(r"^```(\w+)\n(.*?)^```", text, re.M | re.S):
        if language == "pycon":
            examples = doctest.DocTestParser().get_doctest(block, names, page.name, None, 0)
            assert not doctest.DocTestRunner(optionflags=FLAGS).run(examples, clear_globs=False).failed
            names = examples.globs
        elif language == "console":
            for command, expected in re.findall(r"^\$ ((?:.*\\\n)*.*)\n((?:(?!\$ ).*\n)*)", block, re.M):
                done = subprocess.run(command.removeprefix("uv run "), shell=True, text=True, capture_output=True)
                assert done.returncode == ("Gate failed" in expected), done.stderr
                assert doctest.OutputChecker().check_output(expected, done.stdout + done.stderr, FLAGS), done.stdout
        elif language == "sql":
            assert duckdb.connect().execute((ROOT / "sql" / "duckdb.sql").read_text() + block).fetchall()
        elif language in ("jinja", "yaml"):
            assert any(block in model.read_text() for model in (ROOT / "examples" / "dbt" / "models").iterdir())
        else:
            assert language in ("sh", "text")
    for link, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", text):
        target = page.parent / link if link else page
        assert target.exists()
        headings = re.findall(r"^#+ (.*)", target.read_text(), re.M) if anchor else [""]
        assert anchor in [re.sub(r"[^\w -]", "", heading).lower().replace(" ", "-") for heading in headings], link


def test_the_reference_is_complete():
    reference = "".join(page.read_text() for page in PAGES)
    assert [name for name in (*ct.__all__, *METRICS) if not re.search(rf"`{name}\b", reference)] == []


def test_the_reference_lists_every_shared_option():
    options = (ROOT / "docs" / "api.md").read_text().partition("## Options")[2].partition("\n## ")[0]
    names = {*keywords.ClassScore.__annotations__, *keywords.RankScore.__annotations__} - {"data"}
    assert [name for name in names if f"`{name}`" not in options] == []


@pytest.mark.parametrize("module", ["api.label_metrics", "api.tables", "api.scores.metrics", "expr"])
def test_docstrings(module):
    failed, attempted = doctest.testmod(importlib.import_module(f"crosstally.{module}"))
    assert (failed, attempted > 0) == (0, True)


@pytest.mark.parametrize(
    ("example", "shown"),
    [
        ("iris_kmeans.py", r"versicolor +0.77 +0.96 +0.86 +50.*Weighted F1: 0.892.*precision 0.947, recall 0.720"),
        ("compare_models.py", r"class\[8\].recall.*heavy"),
        ("pick_threshold.py", r"0.3831.*True +0.92 +0.89"),
        ("monthly_tallies.sh", "equals counting all rows"),
        ("ci_gate.sh", "Gate passed: delta"),
    ],
)
def test_example(example, shown):
    runner = sys.executable if example.endswith(".py") else "bash"
    assert re.search(shown, subprocess.check_output([runner, f"examples/{example}"], text=True), re.S)


def test_the_example_table_is_what_its_script_makes(digits):
    subprocess.run([sys.executable, "examples/make_digits.py"], check=True)
    # Another BLAS may move a borderline image or two.
    assert ct.accuracy_score("examples/digits.csv", "y", "yhat") == pytest.approx(
        ct.accuracy_score(digits, "y", "yhat"), abs=0.002
    )


def test_the_nightly_job_can_run_twice(digits):
    with closing(sqlite3.connect("w.db")) as con:
        digits.to_pandas().to_sql("predictions", con)
        for day in ("2026-03-01", "2026-03-02", "2026-03-01"):
            subprocess.run([sys.executable, "examples/nightly_job.py", "sqlite:///w.db", day], check=True)
        stored = con.execute("SELECT day, sum(support) FROM daily_metrics WHERE scope = 'macro' GROUP BY day")
        assert stored.fetchall() == [("2026-03-01", 599), ("2026-03-02", 599)]
