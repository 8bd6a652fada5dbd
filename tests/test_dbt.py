"""The dbt package, run by dbt on DuckDB: the example project, with more models and tests added to it."""

import itertools
import json
import math
import os
import shutil
import subprocess
from types import SimpleNamespace

import duckdb
import jinja2
import numpy as np
import polars as pl
import pytest
from conftest import ROOT
from helpers import messy, same_table
from test_periods_sql import DATABASES, ODD, ROWS, ZONES, expected
from warehouses import needs_servers

import crosstally as ct
from crosstally.formulas.counts import AVERAGES, METRICS
from crosstally.sqlgen.periods import UNITS

# Each day but the first has nothing to score under some option, or weights past the limit.
DAYS = pl.DataFrame(
    [
        *[("good", label, label, 1.0) for label in (0, 1)],
        ("unlabelled", None, 1, 1.0),
        (None, None, 1, 1.0),
        ("unanswered", 1, None, 1.0),
        ("weightless", 1, 1, 0.0),
        *[("overflowing", label, label, 1e308) for label in (0, 1)],
    ],
    ["day", "y", "yhat", "w"],
    orient="row",
)
USUAL = {"actual": "y", "predicted": "yhat", "metric": "f1", "threshold": 0.9, "by": "day", "missing": "drop"}
# More arguments of metric_at_least, and the days that fail.
GATES = {
    "dropped": ({}, {"unlabelled", None, "unanswered"}),
    "wrong": ({"missing": "wrong"}, {"unlabelled", None, "unanswered"}),
    "each_class": ({"scope": "class"}, {"unlabelled", None, "unanswered"}),
    "any_value": ({"missing": "wrong", "threshold": 0}, {"unlabelled", None}),
    "weightless": ({"weight": "w", "threshold": 0, "where": "day in ('good', 'weightless')"}, {"weightless"}),
    "undefined": (
        {"metric": "precision", "scope": "class", "missing": "wrong", "threshold": 0, "where": "y = 1"},
        {"unanswered"},
    ),
    "named_key": (
        {"by": {"day": "{{ crosstally.bins('w', [0.5]) }}"}, "where": "yhat is not null", "weight": "least(w, 1)"},
        {"<0.5"},
    ),
    "no_rows": ({"where": "false"}, {None}),
    "passing": ({"metric": "support", "threshold": 2, "where": "day = 'good'"}, set()),
}
OVERFLOWING = {"weight": "w", "metric": "accuracy", "where": "day in ('good', 'overflowing')"}
# Arguments of score_within, and how many rows fail.
SCORE_GATES = {
    "area_passes": ({"metric": "roc_auc", "at_least": 0.3}, 0),
    "area_fails": ({"metric": "roc_auc", "at_least": 0.9}, 3),
    "loss_passes": ({"metric": "brier", "at_most": 0.6, "actual": "y", "pos_label": "'dog'", "missing": "drop"}, 0),
    "one_class": ({"metric": "roc_auc", "at_least": 0, "where": "flag = 0 or fold > 1"}, 1),
    "no_scores": ({"metric": "brier", "at_most": 1, "score": "score / nullif(fold, 2)", "missing": "drop"}, 1),
    "no_scored_rows": ({"metric": "brier", "at_most": 1, "where": "false"}, 1),
}
EVERYTHING = f"'y', 'yhat', by=['region', 'fold'], weight='w', metrics={list(METRICS)}, averages={list(AVERAGES)}"
REFUSED = {
    "test_metric_at_least('days', 'y', 'yhat', 'fnr', 0.1)": "a lower fnr is better",
    "test_metric_at_least('days', 'y', 'yhat', 'f1', 0.1, scope='Macro')": "unknown scope Macro",
    "confusion_counts('days', 'y', 'yhat', missing='skip')": "unknown missing skip",
    "period('ts', 'fortnight')": "unknown period fortnight",
    "period('ts', 'day', '+05:30')": "unknown time zone +05:30",
    "default__period_start('ts', 'day', none)": "write the period in your own SQL",
    "sqlite__period_start('ts', 'day', 'Asia/Tokyo')": "knows no time zones",
    "bins('age', [40, 18])": "rising numbers",
    "bins('age', ['18'])": "rising numbers",
}
PERIODS = list(itertools.product(ROWS[0], UNITS, ZONES))
AGES = {
    -math.inf: "<18",
    17.9: "<18",
    18: "[18, 40)",
    40: "[40, 65)",
    65: ">=65",
    math.inf: ">=65",
    math.nan: None,
    None: None,
}
MODELS = {
    "periods": f"""{{{{ config(pre_hook="set TimeZone = '{ODD}'") }}}}
        select {{% for key in {PERIODS} %}}{{{{ crosstally.period(*key) }}}} as p{{{{ loop.index }}}}, {{% endfor %}}
        from 'times.parquet'""",
    "ranges": "select {{ crosstally.bins('age', [18, 40, 65]) }} from 'ages.parquet'",
    "days": "select * from 'days.parquet'",
    "messy": "select * from 'messy.parquet'",
    "everything": f"{{{{ crosstally.classification_report(ref('messy'), {EVERYTHING}, missing='drop') }}}}",
    "standard": f"{{{{ crosstally.classification_report(ref('messy'), {EVERYTHING}, missing='drop') }}}}",
    "standard_null": "{{ crosstally.classification_report(ref('messy'), 'y', 'yhat') }}",
    "gated": "select * from 'messy.parquet'",  # a failed test skips the models that read its own
    "scored": "{{ crosstally.score_report(ref('messy'), 'flag', 'score', by='region', weight='w') }}",
    "chosen": """{{ crosstally.confusion_counts(
        ref('messy'), 'y', 'yhat', by=['region', {'odd': 'fold % 2'}], missing='wrong', where='w > 1 or flag = 1 -- why'
    ) }}""",
}
# dbt compiles a model only when it builds it, so `execute` lets each of these fail on its own.
MODELS |= {f"refused{n}": f"{{{{ crosstally.{call} if execute }}}}" for n, call in enumerate(REFUSED)}
# Models called standard get the macros of an adapter that has none of its own.
DISPATCH = """{% macro duckdb__classification_metrics_stages() %}
{% if 'standard' in model.name %}{{ crosstally.default__classification_metrics_stages(*varargs) }}
{% else %}{{ crosstally.duckdb__classification_metrics_stages(*varargs) if execute }}{% endif %}
{% endmacro %}"""


class Project:
    def __init__(self, folder):
        self.folder = folder

    def dbt(self, *arguments):
        command, quiet = ["dbt", "--no-version-check", *arguments], os.environ | {"DO_NOT_TRACK": "1"}
        self.log = subprocess.run(command, cwd=self.folder, env=quiet, capture_output=True, text=True).stdout

    def build(self, *arguments):
        """Each model's and test's result, by name."""
        results = self.folder / "target" / "run_results.json"
        results.unlink(missing_ok=True)
        self.dbt("build", *arguments)
        assert results.exists(), self.log
        return {each["unique_id"].split(".")[2]: each for each in json.loads(results.read_text())["results"]}

    def read(self, sql):
        with duckdb.connect(self.folder / "digits.duckdb") as con:
            return con.sql(sql).pl()


@pytest.fixture(scope="module")
def project(tmp_path_factory):
    needs_servers()
    root = tmp_path_factory.mktemp("dbt")
    for name in ("examples", "sql"):
        shutil.copytree(ROOT / name, root / name)
    folder = root / "examples" / "dbt"
    DAYS.write_parquet(folder / "days.parquet")
    messy().write_parquet(folder / "messy.parquet")
    times = pl.DataFrame(ROWS).with_columns(pl.col("naive").dt.replace_time_zone(None))
    times.write_parquet(folder / "times.parquet")
    pl.DataFrame({"age": pl.Series(list(AGES), dtype=pl.Float64)}).write_parquet(folder / "ages.parquet")
    (folder / "macros").mkdir()
    (folder / "macros" / "dispatch.sql").write_text(DISPATCH)
    for name, sql in MODELS.items():
        (folder / "models" / f"{name}.sql").write_text("{{ config(materialized='table') }}\n" + sql)
    tests = [
        {"crosstally.metric_at_least": {"name": name, "arguments": USUAL | arguments}}
        for name, (arguments, _) in (GATES | {"overflowing": (OVERFLOWING, None)}).items()
    ]
    scored = {"actual": "flag", "score": "score", "by": "fold"}
    limits = [{"crosstally.score_within": {"name": n, "arguments": scored | a}} for n, (a, _) in SCORE_GATES.items()]
    (folder / "models" / "gated.yml").write_text(json.dumps({"models": [{"name": "gated", "data_tests": limits}]}))
    (folder / "models" / "days.yml").write_text(json.dumps({"models": [{"name": "days", "data_tests": tests}]}))
    project = Project(folder)
    project.dbt("deps")
    project.results = project.build("--store-failures")
    return project


def test_the_example_project(project, digits):
    same_table(
        project.read("SELECT * REPLACE (day::TEXT AS day) FROM report ORDER BY ALL"),
        ct.classification_report(digits, "y", "yhat", by=["day", "ink"], averages="macro"),
    )
    same_table(project.read("FROM confusions ORDER BY ALL"), ct.confusion_counts(digits, "y", "yhat"))


@pytest.mark.parametrize("name", GATES)
def test_the_days_that_fail(project, name):
    result, days = project.results[name], GATES[name][1]
    assert (result["status"], result["failures"]) == ("fail" if days else "pass", len(days)), result["message"]
    assert set(project.read(f"SELECT day FROM main_dbt_test__audit.{name}")["day"]) == days


def test_weights_that_overflow_stop_the_gate(project):
    result = project.results["overflowing"]
    assert result["status"] == "error"
    assert "The weights of a group must add up to between" in result["message"]


def test_scores(project):
    expected = ct.score_report(messy(), "flag", "score", by="region", sample_weight="w")
    same_table(project.read("FROM scored ORDER BY ALL"), expected)
    for name, (_, failures) in SCORE_GATES.items():
        assert project.results[name]["failures"] == failures, project.results[name]["message"]


def test_bad_arguments_are_refused(project):
    for number, text in enumerate(REFUSED.values()):
        assert text in project.results[f"refused{number}"]["message"]


@pytest.mark.parametrize("model", ["everything", "standard"])
def test_every_metric(project, model):
    options = {"metrics": METRICS, "averages": AVERAGES, "missing": "drop", "sample_weight": "w"}
    theirs = ct.classification_report(messy(), "y", "yhat", by=["region", "fold"], **options)
    order = ["region", "fold", "scope", "label"]
    same_table(project.read(f"FROM {model}").sort(order), theirs.sort(order))
    assert ("TYPEOF" in project.results[model]["compiled_code"]) == (model != "standard")


def test_standard_sql_refuses_a_null_label(project):
    assert "is missing" in project.results["standard_null"]["message"]


def test_where_and_named_keys(project):
    rows = messy().filter((pl.col("w") > 1) | (pl.col("flag") == 1)).with_columns(odd=pl.col("fold") % 2)
    theirs = ct.confusion_counts(rows, "y", "yhat", by=["region", "odd"], missing="wrong")
    same_table(project.read("FROM chosen ORDER BY ALL"), theirs)


def test_periods(project):
    for (column, unit, zone), ours in zip(PERIODS, project.read("FROM periods"), strict=True):
        assert ours.to_list() == [expected(row[column], unit, zone) for row in ROWS], (column, unit, zone)


def test_bins(project):
    assert project.read("FROM ranges").to_series().to_list() == list(AGES.values())


def test_periods_and_bins_as_keys(project, digits):
    week = pl.col("day").str.to_date().dt.truncate("1w")
    ranges = np.array(["<0.1", "[0.1, 0.9)", ">=0.9"])[np.digitize(digits["p_eight"], [0.1, 0.9])]
    rows = digits.with_columns(week=week, p_eight=ranges)
    report = ct.classification_report(rows, "y", "yhat", by=["week", "p_eight"])
    same_table(project.read("FROM weekly_report ORDER BY ALL"), report)


def test_a_second_run(project, digits):
    """The last day gains rows, a new day arrives, and no stored row is doubled."""
    late = digits.head(40).with_columns(day=pl.Series(["2026-03-03", "2026-03-04"] * 20))
    grown = pl.concat([digits, late])
    grown.write_csv(project.folder.parent / "digits.csv")
    results = project.build("--select", "+daily_report")
    assert "max(day)" in results["daily_report"]["compiled_code"]
    same_table(
        project.read("SELECT * REPLACE (day::TEXT AS day) FROM daily_report ORDER BY ALL"),
        ct.classification_report(grown, "y", "yhat", by="day", averages="macro"),
    )


class Returned(Exception):
    """How a dbt macro gives a value that is not text."""


class Package:
    """The macros in plain Jinja, with the little of dbt that they use, for warehouses whose adapter is not here."""

    def __init__(self, warehouse, text_type):
        def give(value):
            raise Returned(value)

        context = {
            "crosstally": self,
            "return": give,
            "adapter": SimpleNamespace(
                dispatch=lambda name, _: getattr(self, f"{warehouse.dialect}__{name}"), quote=warehouse.quote
            ),
            "target": SimpleNamespace(type=warehouse.dialect),
            "dbt": SimpleNamespace(type_string=lambda: text_type),
        }
        source = "".join(path.read_text() for path in (ROOT / "sql" / "dbt" / "macros").rglob("*.sql"))
        source = source.replace("{% test ", "{% macro ").replace("{% endtest", "{% endmacro")
        source = source.replace("{% macro ", "{% macro m")  # Jinja exports no name that starts with an underscore
        self.macros = jinja2.Environment(extensions=["jinja2.ext.do"]).from_string(source, context).module

    def __getattr__(self, name):
        def call(*arguments, **options):
            try:
                return getattr(self.macros, f"m{name}")(*arguments, **options)
            except Returned as returned:
                return returned.args[0]

        return call


@pytest.mark.parametrize("name", ["sqlite", "postgres", "clickhouse", "spark"])
def test_the_gate_in_other_warehouses(opened, name):
    warehouse = opened(name)
    package, table = Package(warehouse, DATABASES[name][2]), warehouse.load(DAYS)
    by_range = {"by": {"day": package.bins("y", [1])}, "threshold": 2}, {"<1", ">=1", None}
    for arguments, days in (GATES["dropped"], GATES["weightless"], GATES["no_rows"], by_range):
        assert set(warehouse.select(package.metric_at_least(table, **USUAL | arguments))["day"]) == days
