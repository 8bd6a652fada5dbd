"""Any tidy result goes into a table whole, under the rules of `write_report`."""

import datetime
import decimal
import math
import sqlite3
from contextlib import closing

import duckdb
import polars as pl
import pytest
from helpers import messy, same_table
from warehouses import TRANSACTIONAL, fresh_name

import crosstally as ct

FRAME = messy().with_columns(other=pl.col("yhat").reverse())
DAY = datetime.date(2026, 1, 1)
OPTIONS = {"by": "region", "missing": "drop"}
RESULTS = {
    "report": lambda t: ct.classification_report(t, "y", ["yhat", "other"], ci=0.9, averages="macro", **OPTIONS),
    "accuracy": lambda t: ct.accuracy_score(t, "y", "yhat", **OPTIONS),
    "counts": lambda t: ct.confusion_counts(t, "y", "yhat", **OPTIONS),
    "compare": lambda t: ct.compare(t, "y", "yhat", "other", **OPTIONS),
    "verdict": lambda t: ct.check(t, "y", "yhat", require=["accuracy>=0.7", "each.f1>0.5"], **OPTIONS).table,
    "auc": lambda t: ct.roc_auc_score(t, "flag", "score", **OPTIONS),
    "curve": lambda t: ct.roc_curve(t, "flag", "score", **OPTIONS),
    "calibration": lambda t: ct.calibration_table(t, "flag", "score", **OPTIONS),
}


def holds(warehouse, name, expected):
    stored, order = warehouse.select(f"SELECT * FROM {name}"), expected.columns
    same_table(stored.sort(order, nulls_last=True), expected.fill_nan(None).sort(order, nulls_last=True))


def test_values_arrive_as_they_were(warehouse):
    texts = ["it's", "a\\", "100%% %s :x ?", "${x}\n", "", "é" * 300, None]
    frame = pl.DataFrame(
        {
            "n": [-(2**62), 1, 2, 3, 4, 2**53 + 1, None],
            "select": pl.Series(texts, dtype=pl.Categorical),
            "passed": [None, True, False, True, True, True, True],
            "day": [None, *[datetime.date(2026, 1, 2)] * 6],
            "nothing": None,
            "f1": [math.nan, 1 / 3, 1e-300, 1e300, 0.0, None, 1.0 if warehouse.dialect == "mysql" else math.inf],
        }
    )
    into = fresh_name()
    ct.store(frame, warehouse.con, into=into)
    ct.store(frame[6], warehouse.con, into=into, if_exists="append")
    stored, expected = warehouse.select(f"SELECT * FROM {into}"), pl.concat([frame, frame[6]])
    same_table(*(t.cast({"day": pl.String}).sort("n") for t in (stored, expected)))
    assert stored.sort("n")["f1"][2:5].to_list() == [None, 1 / 3, 1e-300]
    with pytest.raises(ct.CrosstallyError, match=r"exists.*if_exists"):
        ct.store(frame, warehouse.con, into=into)


def test_a_thousand_classes(warehouse):
    classes, into = pl.DataFrame({"y": range(1000)}), fresh_name()
    ct.store(report := ct.classification_report(classes, "y", "y"), warehouse.con, into=into)
    holds(warehouse, into, report)


@pytest.mark.parametrize("name", TRANSACTIONAL)
def test_times_and_decimals_are_keys(opened, name):
    hour, into = datetime.datetime(2026, 1, 2, 3), fresh_name()
    frame = pl.DataFrame({"hour": [hour, None], "price": decimal.Decimal("1.25"), "accuracy": [0.5, 1]})
    frame = frame.with_columns(instant=pl.col("hour").dt.replace_time_zone("Asia/Kolkata"))
    for part in (frame, frame[0], frame[1]):
        ct.store(part, opened(name).con, into=into, if_exists="replace_groups", keys=["hour", "price", "instant"])
    stored = opened(name).select(f"SELECT hour, price FROM {into} ORDER BY accuracy").rows()
    assert [(str(at), str(price.normalize() if name != "sqlite" else price)) for at, price in stored] == [
        (str(hour), "1.25"),
        ("None", "1.25"),
    ]


@pytest.mark.parametrize("name", ["sqlite", "postgres", "duckdb"])
@pytest.mark.parametrize("kind", RESULTS)
def test_a_group_is_replaced_and_the_others_stay(opened, name, kind):
    server, into, result = opened(name), fresh_name(), RESULTS[kind](FRAME)
    for part in (result, result, result.filter(region="eu")):
        ct.store(part, server.con, into=into, constants={"run": 1}, if_exists="replace_groups")
    holds(server, into, result.select(pl.lit(1).alias("run"), pl.all()))


@pytest.mark.parametrize("kind", [pl.DataFrame.lazy, pl.DataFrame.to_pandas, lambda t: duckdb.from_arrow(t.to_arrow())])
def test_every_kind_of_result(opened, kind):
    for by in (None, "region"):
        into = fresh_name()
        ct.store(
            ct.classification_report(kind(FRAME), "y", "yhat", by=by, missing="drop"), opened("duckdb").con, into=into
        )
        holds(opened("duckdb"), into, ct.classification_report(FRAME, "y", "yhat", by=by, missing="drop"))


def test_an_index_of_classes_and_averages():
    con = duckdb.connect()
    ct.store(ct.classification_report([0, 1], [0, 1], averages="macro"), con, into="m")
    assert con.sql("SELECT label, support FROM m").fetchall() == [("0", 1), ("1", 1), ("macro avg", 2)]


@pytest.fixture(params=TRANSACTIONAL)
def server(request, opened):
    return opened(request.param)


def replace(server, into, result, **options):
    ct.store(result, server.con, into=into, if_exists="replace_groups", **options)
    return server.select(f"SELECT * FROM {into}")


@pytest.mark.parametrize(("there", "value"), [(["007", "07"], 7), (["1.10"], 1.1), ([DAY], str(DAY))], ids=str)
@pytest.mark.parametrize("keys", [(), "v"])
def test_text_matches_no_key_of_another_type(server, there, value, keys):
    into, result = fresh_name(), pl.DataFrame({"f1": [0.5]})
    for each in there:
        before = replace(server, into, result, constants={"v": each})
    if server.dialect != "sqlite" or there != [DAY]:  # whose dates are text
        with pytest.raises(ct.CrosstallyError, match="another type for 'v': text on one side"):
            replace(server, into, result, constants={"v": value}, keys=keys)
    same_table(replace(server, into, result, constants={"v": there[-1]}).sort("v"), before.sort("v"))


def test_an_untyped_column_keeps_text_and_numbers_apart(opened):
    server, into = opened("sqlite"), fresh_name()
    server.execute(f"CREATE TABLE {into} (v, f1 REAL)")
    for value in ("007", 7, 7):
        ct.store(pl.DataFrame({"v": [value], "f1": 0.5}), server.con, into=into, if_exists="replace_groups")
    assert server.select(f"SELECT QUOTE(v) AS v FROM {into} ORDER BY 1")["v"].to_list() == ["'007'", "7"]


@pytest.mark.parametrize("key", ["f3", "prevalence", "error"])
@pytest.mark.parametrize("others", [[], ["day"]], ids=str)
def test_a_float_key_named_like_a_metric_is_not_taken_for_one(server, key, others):
    rows, into, by = pl.DataFrame({"y": [0, 1], "p": [0.1, 0.9], "day": "mon"}), fresh_name(), [*others, key]
    first, second = (ct.score_report(rows.with_columns(pl.lit(v).alias(key)), "y", "p", by=by) for v in (0.5, 1.5))
    assert replace(server, into, first).height == replace(server, into, first).height == 1
    with pytest.raises(ct.CrosstallyError, match=f"another '{key}'.*keys="):
        replace(server, into, second)
    assert sorted(replace(server, into, second, keys=by)[key]) == [0.5, 1.5]


def test_new_scores_replace_a_days_old_ones(server):
    into = fresh_name()
    for p in ([0.9, 0.1], [0.1, 0.9]):
        report = ct.score_report(pl.DataFrame({"y": [0, 1], "p": p, "day": "mon"}), "y", "p", by="day")
        stored = replace(server, into, report)
    assert stored["roc_auc"].to_list() == [1.0]


def test_a_date_and_its_midnight_are_one_key(server):
    into, result = fresh_name(), pl.DataFrame({"day": [DAY], "f1": 0.5})
    for part in (result, result.to_pandas(), result):
        assert replace(server, into, part).height == 1


def test_nanoseconds_are_not_cut(server):
    into, at = fresh_name(), pl.Series([10**18, 10**18 + 1]).cast(pl.Datetime("ns"))
    result = pl.DataFrame({"at": at, "f1": 0.5})
    before = replace(server, into, result[0])
    for part, constants in (
        (result[1], {}),
        (result[1].to_pandas(), {}),
        (result[1, ["f1"]], {"at": at.to_pandas()[1]}),
    ):
        with pytest.raises(ct.CrosstallyError, match="nanoseconds"):
            replace(server, into, part, constants=constants)
    same_table(server.select(f"SELECT * FROM {into}"), before)


def test_rows_of_one_name_are_refused(opened):
    gains, into = ct.gains_table([0, 1], [0.1, 0.9], top=[1, 1.0]), fresh_name()
    with pytest.raises(ct.CrosstallyError, match=r"differ only in.*keys="):
        replace(opened("sqlite"), into, gains)
    assert replace(opened("sqlite"), into, gains, keys=["top", "rows"]).height == 2


@pytest.mark.parametrize("name", ["sqlite", "postgres", "duckdb"])
def test_figures_that_this_run_lacks_go_only_if_confirmed_and_new_ones_are_added(opened, name):
    server, into = opened(name), fresh_name()
    first = pl.DataFrame({"day": [1], "roc_auc": 0.5, "roc_auc_low": 0.4, "brier_delta": 0.1, "roc_auc_bound": 0.0})
    ct.store(first, server.con, into=into)
    second = pl.DataFrame({"day": [1], "log_loss": 0.3})
    with pytest.raises(ct.CrosstallyError, match=r"values in 'roc_auc'.*keys="):
        replace(server, into, second)
    holds(server, into, first)
    replace(server, into, second, keys="day")
    assert server.select(f"SELECT day, roc_auc, log_loss FROM {into}").rows() == [(1, None, 0.3)]


@pytest.mark.parametrize(
    ("there", "result", "message"),
    [
        ({"label": ["a", "b"], "accuracy": 0.5}, {"label": ["a"], "accuracy": 1.0}, "another 'label'.*keys="),
        ({"error": [0, 1], "accuracy": 0.5}, {"error": [0], "accuracy": 1.0}, None),
        ({"f1": [0.5], "rank": 1}, {"f1": [0.6], "rank": 2}, "not clear.*keys="),
        ({"a": [1], "f1": 0.5}, {"f1": [0.6]}, "values in 'a'"),
        ({"actual": [1], "predicted": 1}, {"actual": [1], "predicted": 1, "count": 5}, "no column 'count'"),
        ({"region": ["eu"]}, {"region": ["eu"], "accuracy": 1.0}, "no report"),
        ({"f1": [0.5]}, {"f1": []}, "no rows"),
        ({"f1": [0.5]}, {"k": [[1]], "f1": 0.5}, "cannot be stored"),
    ],
    ids=str,
)
def test_nothing_is_deleted_on_a_guess(opened, there, result, message):
    server, there = opened("sqlite"), pl.DataFrame(there).cast({pl.Int32: pl.Int64})
    into = server.load(there)
    if message is None:
        ct.store(pl.DataFrame(result), server.con, into=into, if_exists="replace_groups")
        there = pl.concat([pl.DataFrame(result), there[1:]])
    else:
        with pytest.raises(ct.CrosstallyError, match=message):
            ct.store(pl.DataFrame(result), server.con, into=into, if_exists="replace_groups")
    holds(server, into, there)


@pytest.fixture
def database(tmp_path):
    with closing(sqlite3.connect(tmp_path / "w.db")) as con:
        FRAME.to_pandas().to_sql("p", con, index=False)
        FRAME.write_parquet(tmp_path / "p.parquet")
        yield con


INTO = ["--db", "sqlite:///w.db", "--into", "m", "--if-exists", "replace_groups", "--by", "region"]


def shown(con):
    return pl.read_database("SELECT * FROM m", con, infer_schema_length=None)


@pytest.mark.parametrize("source", ["p", "p.parquet"])
def test_the_command_stores_intervals_changes_and_models(run, tmp_path, database, source):
    (tmp_path / "p").mkdir()  # a bare word is still the table
    ct.tally(FRAME[:200], "y", "yhat").save(tmp_path / "last.tally.parquet")
    options = {"ci": 0.9, "baseline": tmp_path / "last.tally.parquet", "averages": ["macro", "weighted"]}
    flags = ["--missing", "drop", "--ci", "0.9", "--baseline", "last.tally.parquet"]
    for _ in range(2):
        assert run("report", source, "y", "yhat", "other", *flags, *INTO).stdout == ""
    same_table(shown(database), ct.classification_report(FRAME, "y", ["yhat", "other"], **options, **OPTIONS))


def test_a_version_read_as_a_number_replaces_no_other(run, tmp_path, database):
    def store(version, *flags, status=0):
        (tmp_path / "k.csv").write_text(f"y,p,region\n0,.1,{version}\n1,.9,{version}\n")
        return run("scores", "k.csv", "y", "p", *INTO, *flags, status=status).stderr

    store("1.1")
    store("1.2")
    assert "--key" in store("1.10", status=2)
    store("1.1", "--key", "region")
    assert sorted(shown(database)["region"]) == [1.1, 1.2]


def test_the_command_stores_a_tally_and_spares_its_inputs(run, tmp_path, database):
    ct.tally(FRAME, "y", "yhat", by="region").save(tmp_path / "t.tally.parquet")
    run("report", "t.tally.parquet", "--missing", "drop", *INTO, "--require", "accuracy>0.99", status=1)
    same_table(shown(database), ct.classification_report(FRAME, "y", "yhat", averages=["macro", "weighted"], **OPTIONS))
    assert "one of the inputs" in run("report", "p.parquet", "y", "yhat", *INTO, "-o", "w.db", status=2).stderr
    onto_itself = ["--db", "sqlite:///w.db", "--into", "p", "--if-exists", "replace", "--ci", "0.9"]
    assert "predictions themselves" in run("report", "p", "flag", "fold", *onto_itself, status=2).stderr


@pytest.mark.parametrize(
    ("source", "arguments"),
    [
        ("p", ["scores", "flag", "score", "--ci", "0.9"]),
        ("p.parquet", ["scores", "flag", "score", "w", "--metrics", "roc_auc"]),
        ("p.parquet", ["compare", "y", "yhat", "other", "--missing", "drop"]),
    ],
)
def test_scores_and_comparisons_are_stored_as_shown(run, tmp_path, database, source, arguments):
    for _ in range(2):
        run(arguments[0], source, *arguments[1:], *INTO, "-o", "shown.json")
    same_table(shown(database), pl.read_json(tmp_path / "shown.json", infer_schema_length=None))
