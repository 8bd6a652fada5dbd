"""Filters, periods, ranges, nested fields and joins: one test body, on every source."""

import bisect
import collections
import contextlib
import datetime
import json
import urllib.parse
import zoneinfo

import duckdb
import numpy as np
import pandas as pd
import polars as pl
import pytest
import warehouses
from helpers import close, messy, same_table, spied

import crosstally as ct
from crosstally.engines import choosing, pairing

LOCAL = {
    "polars": lambda frame: frame,
    "lazy": pl.DataFrame.lazy,
    "pandas": pl.DataFrame.to_pandas,
    "arrow": pl.DataFrame.to_arrow,
}
FILES = ["parquet", "csv", "ndjson", "ipc"]


@pytest.fixture(params=[*LOCAL, *FILES, "relation", *warehouses.KINDS])
def kind(request):
    return request.param


@pytest.fixture
def held(kind, tmp_path, opened):
    """Puts a frame in one kind of source."""

    def source(frame):
        if kind in FILES:
            getattr(frame, f"write_{kind}")(path := tmp_path / f"{warehouses.fresh_name()}.{kind}")
            return path
        if kind == "relation":
            return duckdb.connect().from_arrow(frame.to_arrow())
        return LOCAL[kind](frame) if kind in LOCAL else ct.table(opened(kind).load(frame), opened(kind).con)

    return source


def people():
    random = np.random.default_rng(1)
    days = pl.Series([datetime.date(2025, 12, 20) + datetime.timedelta(int(n)) for n in random.integers(30, size=400)])
    age = pl.Series(random.integers(5, 90, 400)).set(pl.Series(random.random(400) < 0.1), None)
    return messy().with_columns(day=days, age=age, uid=pl.int_range(400))


def counts(source, **options):
    return ct.confusion_counts(source, "y", "yhat", missing="wrong", output="polars", **options)


CONDITIONS = {
    "day >= '2026-01-08' AND age > 30": (pl.col("day") >= datetime.date(2026, 1, 8)) & (pl.col("age") > 30),
    "region <> 'eu' OR age IS NULL -- note": (pl.col("region") != "eu") | pl.col("age").is_null(),
    "age > fold * 9 AND y LIKE '%e'": (pl.col("age") > pl.col("fold") * 9) & pl.col("y").str.ends_with("e"),
    "fold IN (1, 10) AND score <= 0.55": pl.col("fold").is_in([1, 10]) & (pl.col("score") <= 0.55),
}


def test_where(held, kind):
    source = held(people())
    for condition, expression in CONDITIONS.items():
        if kind == "trino":  # which never reads text as a date
            condition = condition.replace("'2026", "DATE '2026")
        same_table(counts(source, where=condition), counts(people().filter(expression)))
    close(
        ct.roc_auc_score(source, "flag", "score", where=condition),
        ct.roc_auc_score(people().filter(expression), "flag", "score"),
    )
    with pytest.raises(ct.NoRowsError):
        ct.accuracy_score(source, "y", "yhat", where="1 = 0")


def test_periods_and_ranges(held):
    options = {"by": [ct.period("day", "week"), ct.bins("age", [9, 18, 40.5])], "missing": "drop", "output": "polars"}
    names = ["<9", "[9, 18)", "[18, 40.5)", ">=40.5"]
    age = pl.Series("age", [n and names[bisect.bisect([9, 18, 40.5], n)] for n in people()["age"]], pl.Enum(names))
    by_hand = people().with_columns(age, week=pl.col("day") - pl.duration(days=pl.col("day").dt.weekday() - 1))
    source, plain = held(people()), options | {"by": ["week", "age"]}
    same_table(ct.accuracy_score(source, "y", "yhat", **options), ct.accuracy_score(by_hand, "y", "yhat", **plain))
    same_table(
        ct.roc_auc_score(source, "flag", "score", **options), ct.roc_auc_score(by_hand, "flag", "score", **plain)
    )


def test_all_of_them_in_sql_text(warehouse):
    options = {"by": ct.bins("age", [9, 18, 40]), "where": "region <> 'two\nlines'", "missing": "wrong"}
    sql = ct.report_sql(warehouse.load(people()), "y", "yhat", dialect=warehouse.dialect, **options)
    assert "two\nlines" in sql
    same_table(warehouse.select(sql), ct.classification_report(people(), "y", "yhat", **options))
    sql = ct.counts_sql(
        warehouse.load(people()), "flag", "flag", by=ct.period("day", "year"), dialect=warehouse.dialect
    )
    assert sorted(set(map(str, warehouse.select(sql)["year"]))) == ["2025-01-01", "2026-01-01"]


def start_of(moment, unit, zone):
    local = moment.astimezone(zoneinfo.ZoneInfo(zone))
    if unit == "hour":
        return (moment - datetime.timedelta(minutes=local.minute, seconds=local.second)).replace(tzinfo=None)
    month = {"quarter": local.month - (local.month - 1) % 3, "year": 1}.get(unit, local.month)
    day = local.date()
    return {"day": day, "week": day - datetime.timedelta(day.weekday())}.get(unit, day.replace(month=month, day=1))


def moments(rows, days):
    """Around a year's end, and the clock changes of autumn."""
    random = np.random.default_rng(0)
    around = [datetime.datetime(2025, *day, tzinfo=datetime.UTC) for day in ((12, 31), (10, 25))][: 1 + (days > 5)]
    return [around[n % len(around)] + datetime.timedelta(seconds=int(random.integers(3 * 86400))) for n in range(rows)]


@pytest.mark.parametrize("zone", ["UTC", "Europe/Paris", "Asia/Kathmandu"])
@pytest.mark.parametrize("unit", ["hour", "day", "week", "month", "quarter", "year"])
def test_periods_equal_zoneinfo(unit, zone, monkeypatch):
    looked_up = spied(monkeypatch, choosing, "_by_table")
    for times in (moments(300, 70), moments(2000, 3), [t - datetime.timedelta(67) for t in moments(2000, 3)]):
        expected = collections.Counter([None, *(start_of(moment, unit, zone) for moment in times)])
        instants = pl.Series([None, *times])
        texts = [None, *(moment.astimezone(zoneinfo.ZoneInfo("America/St_Johns")).isoformat() for moment in times)]
        keys = [ct.period(column, unit, zone) for column in (instants, instants.dt.replace_time_zone(None), texts)]
        for key in (*keys, ct.period(instants.dt.convert_time_zone(zone).dt.cast_time_unit("ns"), unit)):
            cells = ct.tally([1] * len(texts), [1] * len(texts), by=key).to_polars()
            assert dict(cells.select(unit, "rows").rows()) == expected
    assert set(looked_up) == {True, False}


@pytest.mark.parametrize("name", ["duckdb", "postgres"])
@pytest.mark.parametrize("kind", ["TIMESTAMPTZ", "TIMESTAMP"])
def test_a_databases_periods_equal_local_ones(opened, name, kind):
    times, warehouse = moments(300, 70), opened(name)
    table = warehouse.load(pl.DataFrame({"y": [1] * 300, "at": [moment.isoformat() for moment in times]}))
    for key in (ct.period("ts", "hour", "Europe/Paris"), ct.period("ts", "day"), ct.period("at", "week", "Asia/Tokyo")):
        source = ct.query(f'SELECT *, CAST("at" AS {kind}) AS ts FROM {table}', warehouse.con)
        assert ct.tally(source, "y", "y", by=key) == ct.tally(
            {"y": [1] * 300, "ts": times, "at": times}, "y", "y", by=key
        )


def test_a_period_is_cut_at_a_columns_own_offset():
    times = pd.Series(pd.to_datetime(["2026-01-01 02:00+05:30"]))
    days = [ct.tally([1], [1], by=ct.period(times, "day", zone)).to_polars()["day"].item() for zone in (None, "UTC")]
    assert days == [datetime.date(2026, 1, 1), datetime.date(2025, 12, 31)]


def test_a_csv_gives_the_rows_that_parquet_gives(tmp_path):
    frame = pl.DataFrame(
        {"y": [1, 2, 3], "zip": ["07", "7", "10"], "n": [9, 10, None], "m": [10, 9, 1], "ok": [True, False, None]}
    ).with_columns(
        x=pl.Series([0.5, float("nan"), 2.0]), area=pl.Series(["NA", "1", "EU"]), ts=pl.datetime(2026, 3, 8, "y")
    )
    frame.write_parquet(tmp_path / "rows.parquet")
    for number, part in enumerate(frame.iter_slices(1)):
        part.write_csv(tmp_path / f"{number}.csv", null_value="NA")
    expected = {"zip = '7'": [2], "n > m": [2], "n < 10": [1], "ok": [1], "x > 1": [3], "area = 'NA'": [1]}
    expected |= {"n IS NULL": [3], "ts < '2026-03-08 02:30'": [1, 2], "zip LIKE '1%'": [3]}
    for condition, rows in [*expected.items(), (pl.col("n") >= 10, [2]), (pl.col("zip").is_in(["7"]), [2])]:
        for source in (tmp_path / "rows.parquet", f"{tmp_path}/*.csv"):
            assert ct.tally(source, "y", "y", where=condition).to_polars()["actual"].to_list() == rows, condition


def test_a_filter_on_coded_text_keeps_what_it_keeps_of_plain_text():
    rows = people().to_pandas().astype({"region": "category"})
    for condition in ("region IS NULL", "region <> 'eu'", "coalesce(region, 'us') LIKE 'u%'"):
        same_table(counts(rows, where=condition), counts(people(), where=condition))


def test_rows_that_are_filtered_out_are_not_judged():
    rows = pl.DataFrame({"y": [1, None], "p": [1.0, 0.5], "w": [1, -1], "ok": [True, False]})
    assert ct.accuracy_score(rows, "y", "p", sample_weight="w", where="ok") == 1


def test_a_tally_is_filtered_and_cut_by_its_keys(tmp_path):
    people().write_csv(tmp_path / "rows.csv")
    options = {
        "where": "day >= '2025-12-25' AND region = 'eu'",
        "by": [ct.period("day", "month"), ct.bins("age", [40])],
    }
    for source in (people(), tmp_path / "rows.csv"):
        counted = ct.tally(source, "y", "yhat", by=["age", "day", "region"])
        same_table(
            ct.confusion_counts(counted, missing="wrong", output="polars", **options), counts(people(), **options)
        )
    with pytest.raises(ct.CrosstallyError, match="Unknown key 'fold' in the tally"):
        ct.accuracy_score(counted, where="fold = 1")


def nested():
    return people().select(
        "y", response=pl.struct(pl.struct(label="yhat").alias("top"), "fold", "score"), **{"response.fold": "flag"}
    )


@pytest.mark.parametrize("kind", [*LOCAL, "relation"])
def test_nested_fields(held):
    ours = ct.tally(
        held(nested()),
        "y",
        "response.top.label",
        by={"k": "response.fold"},
        sample_weight="response.score",
        where="response.score > 0.2",
    )
    expected = ct.tally(people().filter(pl.col("score") > 0.2), "y", "yhat", by={"k": "flag"}, sample_weight="score")
    same_table(ours.to_polars(), expected.to_polars())
    with pytest.raises(ct.CrosstallyError, match=r"(?i)lable"):
        ct.tally(held(nested()), "y", "response.top.lable")


@pytest.mark.parametrize(
    ("name", "type"), [("duckdb", "JSON"), ("postgres", "JSONB"), ("sqlite", "TEXT"), ("mysql", "JSON")]
)
def test_fields_of_json_in_a_database(opened, name, type):
    texts = [
        json.dumps({"a b": {"label": p}, "fold": fold, "score": s})
        for p, fold, s in people()["yhat", "fold", "score"].rows()
    ]
    table = opened(name).load(people().select("y", "flag", text=pl.Series(texts)))
    source = ct.query(f"SELECT y, flag, CAST(text AS {type}) AS r FROM {table}", opened(name).con)
    ours = ct.tally(source, "y", "r.a b.label", by={"fold": "r.fold"})
    same_table(ours.to_polars(), ct.tally(people(), "y", "yhat", by="fold").to_polars())
    close(ct.log_loss(source, "flag", "r.score"), ct.log_loss(people(), "flag", "score"))


def test_a_field_in_sql_text():
    (con := duckdb.connect()).register("rows", nested().to_arrow())
    sql = ct.counts_sql("rows", "y", '"response"."top"."label"', missing="wrong")
    same_table(con.sql(sql).pl(), counts(people()))


def halves():
    """Each has rows that the other lacks, and a null key."""
    rows = people().with_columns(pl.col("uid").replace([7], [None]))
    truth, predictions = rows.head(380).select("uid", "y", "flag", "region", "day"), rows.tail(395).reverse()
    predictions = predictions.select("uid", "yhat", "score", "fold", day=pl.col("day") + pl.duration(days=1))
    return truth, predictions, truth.join(predictions, "uid", "full", coalesce=True)


def check_join(joined, expected):
    ours = ct.tally(joined, "y", "yhat", by={"a": "region", "b": "fold", "c": ct.bins("uid", [3, 390])})
    same_table(
        ours.to_polars(),
        ct.tally(expected, "y", "yhat", by={"a": "region", "b": "fold", "c": ct.bins("uid", [3, 390])}).to_polars(),
    )
    options = {"where": "fold > 1", "missing": "drop", "output": "polars"}
    same_table(
        ct.roc_auc_score(joined, "flag", "score", by=ct.period("truth.day", "month"), **options),
        ct.roc_auc_score(expected, "flag", "score", by=ct.period("day", "month"), **options),
    )


def test_join(held):
    truth, predictions, expected = halves()
    check_join(ct.join(held(truth), source := held(predictions), on="uid"), expected)
    check_join(ct.join(truth, source, on="uid"), expected)
    with pytest.raises(ct.CrosstallyError, match=r"'truth\.day' or"):
        ct.tally(ct.join(held(truth), source, on="uid"), "y", "yhat", by="day")


def test_repeated_keys(held):
    truth, predictions, _ = halves()
    once, twice = (
        held(truth),
        held(repeated := pl.concat([predictions, predictions.head(3), predictions.filter(pl.col("uid").is_null())])),
    )
    with pytest.raises(ct.CrosstallyError, match=r"repeats in the predictions, for 3 keys.*many=True"):
        counts(ct.join(once, twice, on="uid"))
    with pytest.raises(ct.CrosstallyError, match="repeats in the truth, for 3 keys"):
        ct.tally(ct.join(twice, once, on="uid", many=True), "yhat", "y")
    same_table(counts(ct.join(once, twice, on="uid", many=True)), counts(truth.join(repeated, "uid", "full")))


@pytest.mark.parametrize("memory", [50, 10**6])
@pytest.mark.parametrize("key", ["dense", "sparse", "text", "two", "position"])
def test_every_way_to_pair_rows(key, memory, tmp_path, monkeypatch):
    monkeypatch.setattr(pairing, "MEMORY_ROWS", memory)
    addressed = spied(monkeypatch, pairing, "_by_address")
    spills, id = spied(monkeypatch, pairing.Side, "spill"), pl.col("uid")
    columns = {
        "dense": [id - 9],
        "sparse": [id * 10**12],
        "text": [id.cast(pl.String) + "r"],
        "two": [id // 7, (id % 7).alias("b")],
    }
    rows = people().with_columns(columns.get(key, id))
    on = {"two": ["uid", "b"], "position": None}.get(key, ["uid"])
    truth, predictions = (rows.head(390), rows.tail(390).sample(390, shuffle=True, seed=0)) if on else (rows, rows)
    truth.write_csv(tmp_path / "truth.csv")
    predictions.write_parquet(tmp_path / "predictions.parquet", row_group_size=40)
    expected = truth.drop("yhat").join(predictions.drop("y"), on, "full") if on else rows
    assert ct.tally(ct.join(tmp_path / "truth.csv", tmp_path / "predictions.parquet", on), "y", "yhat") == ct.tally(
        expected, "y", "yhat"
    )
    assert bool(spills) == (memory == 50)
    assert (True in addressed) == (key in ("dense", "position")) or memory == 50
    for repeated in (truth.head(1), truth.tail(1)) if on else ():  # with no partner, and with one
        monkeypatch.setattr(pairing, "_SAMPLE", 2)
        for side, sources in {"truth": [repeated, None], "predictions": [None, repeated]}.items():
            pair = [predictions if extra is None else pl.concat([truth, extra]) for extra in sources]
            with pytest.raises(ct.CrosstallyError, match=f"in the {side}, for (at least )?1 key"):
                ct.tally(ct.join(*pair, on), "y", "yhat")


def test_two_tables_are_joined_where_they_lie(opened):
    sqlite, statements = opened("sqlite"), []
    (truth, predictions, expected), con = halves(), sqlite.connect()
    con.set_trace_callback(statements.append)
    sides = [
        ct.table(sqlite.load(frame), con, where="uid > ?", params=[n]) for frame, n in ((truth, 50), (predictions, 9))
    ]
    assert ct.tally(ct.join(*sides, on="uid"), "y", "yhat").rows == 390
    assert all("GROUP BY" in statement or "LIMIT 0" in statement for statement in statements)
    ct.write_report(ct.join(*sides, on="uid"), "y", "yhat", missing="drop", into=(into := warehouses.fresh_name()))
    assert (
        sqlite.select(f"SELECT sum(support) FROM {into}").item()
        == expected.filter(pl.col("uid") > 50).drop_nulls(["y", "yhat"]).height
    )


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (lambda: counts(people(), where="age >"), "Cannot apply the condition 'age >'"),
        (lambda: counts(people(), where="age = 7 garbage"), "Cannot apply"),
        (lambda: counts(people(), where="age"), "not true or false"),
        (lambda: counts(people(), where="agee > 1"), "Did you mean 'age'"),
        (lambda: counts(people(), where="region > 1"), "Cannot apply"),
        (lambda: counts(people(), where=pl.col("age") > pl.col("age").mean()), "no aggregate"),
        (lambda: counts(duckdb.from_arrow(people().to_arrow()), where=pl.col("age") > 1), "as SQL text"),
        (lambda: counts(people(), where="age > avg(age)"), "aggregate"),
        (lambda: counts(people(), where="age > avg(age) over ()"), "no aggregate"),
        (lambda: counts(people(), where=[True]), "SQL text or a Polars expression"),
        (lambda: ct.period("day", "weekly"), "Did you mean 'week'"),
        (lambda: ct.period("day", "day", "Europe/Pariss"), "Did you mean 'Europe/Paris'"),
        (lambda: counts(people(), by=ct.period("age", "day")), "needs dates or times, but 'age'"),
        (lambda: counts(people(), by=ct.period("region", "day")), "no ISO 8601 time"),
        (lambda: counts(people(), by=ct.bins("region", [1])), "'region' must hold numbers"),
        (lambda: ct.bins("age", [40, 18]), "rising numbers"),
        (lambda: ct.bins("age", 5), "rising numbers"),
        (lambda: counts(ct.join(people(), people().head(3))), "lengths must be equal"),
        (lambda: counts(ct.join(people(), people().cast({"uid": pl.String}), on="uid")), "numbers .* text"),
        (lambda: counts(ct.join(people(), people(), on="uidd")), "Did you mean 'uid'"),
        (lambda: ct.join(people(), people(), many=True), "there is none"),
    ],
)
def test_bad_input(make, message):
    with pytest.raises(ct.CrosstallyError, match=message):
        make()


def test_the_command(run, tmp_path):
    truth, predictions, expected = halves()
    truth.drop("day").write_csv(tmp_path / "truth.csv")
    predictions.write_parquet(tmp_path / "p.parquet")
    flags = "--truth truth.csv --on uid --by day:month --by size=fold:2,2.5 --time-zone Asia/Tokyo"
    flags += " --missing wrong --format csv"
    done = run("matrix", "p.parquet", "y", "yhat", *flags.split(), "--where", "score > 0.2")
    by = {"month": ct.period("day_right", "month"), "size": ct.bins("fold", [2, 2.5])}
    assert done.stdout == counts(expected, by=by, where="score > 0.2").write_csv()
    assert (
        "one of the inputs"
        in run("report", "p.parquet", "y", "yhat", "--truth", "truth.csv", "-o", "truth.csv", status=2).stderr
    )


def written(path, text):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(text)
    return path


def kept(source, where):
    return ct.tally(source, "y", "y", where=where).to_polars()["actual"].to_list()


def test_unused_entries_of_a_dictionary_decide_nothing(tmp_path):
    rows = pl.select(k=pl.int_range(3000) % 3).with_columns(y=1, yhat=pl.col("k").sign())
    rows.write_csv(path := tmp_path / "rows.csv")
    for options in ({"where": "k > 0"}, {"where": "k <> 0.0 AND y > 0"}, {"by": ct.bins("k", [1])}):
        same_table(counts(path, **options), counts(rows, **options))
    same_table(*(ct.find_slices(source, "y", "yhat", output="polars") for source in (path, rows)))
    days = pd.DataFrame({"y": 1, "yhat": 1, "day": pd.Categorical(["2026-03-01"] * 5 + ["never"])})
    assert counts(days.head(5), by=ct.period("day", "day")).height == 1
    assert kept(days.head(5), "CAST(day AS DATE) = '2026-03-01'") == [1]
    assert counts(days, by=ct.period("day", "day"), where="day <> 'never'").height == 1


@pytest.mark.parametrize(
    ("texts", "expected"),
    [
        (["03", "4.0", "10", "NA"], {"v IN (3, 10)": [0, 2], "v <> 4": [0, 2], "v = '03'": [0], "v = w": [2]}),
        (["EU", "N/A", "NULL", "NA"], {"v <> 'EU'": [1, 2, 3], "v = 'N/A'": [1], "CAST(v AS TEXT) IS NULL": []}),
        (["1.10", "beta", "1.1"], {"CAST(v AS TEXT) = '1.10'": [0], "v || '' = '1.1'": [2], "left(v, 1) = 'b'": [1]}),
        (["9", "beta", "11.5"], {"v < w": [0], "TRY_CAST(v AS DOUBLE) > 10": [2], "v IS NOT NULL": [0, 1, 2]}),
        (["true", "0", "FALSE"], {"v = 1": [0], "NOT v": [1, 2], "v IS TRUE": [0], "v AND w > 1": [0]}),
        (["9007199254740993", "NaN", "9007199254740992.0"], {"v = 9007199254740993": [0]}),
        (
            ["2026-03-01", "2026-03-01T02:00+02:00", "2026-03-01 05:00", "NA"],
            {
                "v = '2026-03-01'": [0, 1],
                "v IN ('2026-03-01')": [0, 1],
                "v > DATE '2026-03-01'": [2],
                "v >= TIMESTAMP '2026-03-01 01:00:00'": [2],
                "v >= '2026-03-01T06:00:00+05:00'": [2],
                "v LIKE '2026-03-01%'": [0, 1, 2],
            },
        ),
    ],
)
def test_a_filter_does_not_depend_on_where_files_are_cut(texts, expected, tmp_path):
    lines = [f"{y},{text},10\n" for y, text in enumerate(texts)]
    for y, (text, line) in enumerate(zip(texts, lines, strict=True)):
        written(tmp_path / f"parts/{y}.csv", "y,v,w\n" + line)
        written(tmp_path / f"hive/v={urllib.parse.quote(text, safe='')}/0.csv", f"y,w\n{y},10\n")
    wholes = [written(tmp_path / f"{n}.csv", "y,v,w\n" + "".join(lines) * n) for n in (1, 400)]
    for source in (*wholes, tmp_path / "parts", tmp_path / "hive"):
        for condition, rows in expected.items():
            with contextlib.nullcontext() if rows else pytest.raises(ct.NoRowsError):
                assert kept(source, condition) == rows, (source, condition)
                ct.accuracy_score(source, "y", "y", where=condition)


def test_text_is_never_compared_with_a_number_by_its_spelling(tmp_path):
    rows = pl.DataFrame({"y": [0, 1, 2], "x": ["0.0", "NA", "-"]})
    rows.write_csv(path := tmp_path / "rows.csv")
    rows.write_parquet(tmp_path / "rows.parquet")
    for source in (rows, rows.lazy(), path, tmp_path / "rows.parquet"):
        for condition in ("x <> 0", "x IN (0, 1)", "x = y + 1", "lower(x) = 0", "x = '-' OR x = 0"):
            with pytest.raises(ct.CrosstallyError, match="TRY_CAST"):
                kept(source, condition)
        assert kept(source, "x = '-' OR TRY_CAST(x AS DOUBLE) = 0") == [0, 2]
    with pytest.raises(ct.CrosstallyError, match="holds NA among words"):
        kept(path, "x IS NULL")


@pytest.mark.parametrize("kind", [*LOCAL, "parquet", "csv"])
def test_nan_is_null_to_an_expression_too(held):
    source = held(pl.DataFrame({"y": [0, 1, 2], "f": [0.5, float("nan"), 2.0]}))
    assert kept(source, pl.col("f") > 1) == kept(source, "f > 1") == [2]


def test_a_date_among_times_keeps_its_day():
    key = ct.period(["2026-03-01", "2026-03-01T12:00:00", "2026-03-01T00:00:00", None], "day", "America/New_York")
    days = ct.tally([1] * 4, [1] * 4, by=key).to_polars().select("day", "rows").rows()
    assert dict(days) == {datetime.date(2026, 3, 1): 2, datetime.date(2026, 2, 28): 1, None: 1}


def pairs(truth, predictions, on="id", **options):
    return ct.accuracy_score(ct.join(truth, predictions, on), "y", "yhat", normalised=False, missing="drop", **options)


@pytest.mark.parametrize("memory", [5, 10**6])
def test_equal_keys_pair_whatever_their_types(memory, tmp_path, monkeypatch):
    monkeypatch.setattr(pairing, "MEMORY_ROWS", memory)
    monkeypatch.setattr(pairing, "_PARTS", 12)  # so that some are empty
    n = pl.int_range(12, eager=True)
    times = (n * 3_600_000_000_001 + 1_770_000_000 * 10**9).cast(pl.Datetime("ns"))
    utc = times.dt.replace_time_zone("UTC")
    york = utc.dt.convert_time_zone("America/New_York")
    typed = [(n / 4, (n / 4).cast(pl.Decimal(9, 3))), (n * 10**16, n * 1e16), (utc, york), (n, -(-n * 1.0))]
    for left, right in typed:
        assert pairs(pl.DataFrame({"id": left, "y": 1}), pl.DataFrame({"id": right, "yhat": 1})) == 12
    padded = n.cast(pl.String).str.zfill(2)
    for left, right in [
        *typed,
        (times, times),
        (n.cast(pl.Date),) * 2,
        (n, padded),
        (n, (n * 1.0).extend_constant(np.nan, 1)),
    ]:
        pl.DataFrame({"id": right, "yhat": 1}).write_csv(tmp_path / "p.csv")
        assert pairs(pl.DataFrame({"id": left, "y": 1}), tmp_path / "p.csv") == 12, right


@pytest.mark.parametrize(
    ("left", "right", "where", "expected"),
    [
        ("1 2 NULL NA", "1.0 2.0 NULL NA NaN", None, 2),
        ("007 7 1.0 NA", "07 7 1 NA", "id < 5", 1),
        ("FR NA NULL", "FR NA NULL", None, 2),
        ("2026-01-01 2026-01-02", "2026-01-01T00:00 2026-01-02T00:00", "id < DATE '2026-01-02'", 1),
    ],
)
def test_the_keys_of_two_text_files(left, right, where, expected, tmp_path):
    files = [
        written(tmp_path / f"{name}.csv", f"id,{name}\n,\n" + "".join(f"{key},1\n" for key in keys.split()))
        for name, keys in {"y": left, "yhat": right}.items()
    ]
    assert pairs(*files, where=where) == expected


def test_rows_pair_by_position_only_where_their_order_is_sure(tmp_path):
    truth = pl.DataFrame({"y": range(12)})
    parts = [written(tmp_path / f"p/part-{n}.csv", f"yhat\n{n}\n") for n in range(12)]
    assert pairs(truth, parts, None) == pairs(truth.reverse(), parts[::-1], None) == 12
    for source in (tmp_path / "p", f"{tmp_path}/p/*.csv", sorted(parts)):
        with pytest.raises(ct.CrosstallyError, match="have no order"):
            pairs(truth, source, None)
    for text in ("yhat\n0\n\n1\n", "yhat,x\n0,\n,\n1,\n"):
        with pytest.raises(ct.CrosstallyError, match="blank row"):
            pairs(truth.head(2), written(tmp_path / "p.csv", text), None)
    assert pairs(truth.head(3), written(tmp_path / "p.csv", "yhat\n0\nNA\n2\n\n\n"), None) == 2


def test_rows_with_no_partner_are_named_as_such():
    truth, predictions, _ = halves()
    with pytest.raises(ct.CrosstallyError, match="6 rows of the truth and 21 of the predictions found no partner"):
        ct.accuracy_score(ct.join(truth, predictions, on="uid"), "y", "yhat")


@pytest.mark.parametrize("collides", [False, True])
def test_text_keys_pair_by_their_hash_only_where_they_are_equal(collides, monkeypatch):
    ids = [f"row {n}" for n in np.random.default_rng(0).permutation(500)]
    truth = pl.DataFrame({"id": [*sorted(ids), None, "alone"], "y": [*range(500), 0, 0]})
    answers = pl.DataFrame({"id": [*ids, None, "ALONE"], "p": [*map(sorted(ids).index, ids), 1, 1]})
    ran = spied(monkeypatch, pairing, "_by_digest")
    if collides:
        monkeypatch.setattr(pl.DataFrame, "hash_rows", lambda keys: keys.to_series().str.to_lowercase().hash())
    assert ct.accuracy_score(ct.join(truth, answers, on="id"), "y", "p", missing="drop") == 1
    assert ran == [not collides]
