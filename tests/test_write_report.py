import datetime
import decimal
import re
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import polars as pl
import pytest
from helpers import close, messy, same_table
from warehouses import TRANSACTIONAL, fresh_name

import crosstally as ct

FRAME = messy()
OPTIONS = {"by": "region", "missing": "wrong", "averages": "macro"}
EXPECTED = ct.classification_report(FRAME, "y", "yhat", **OPTIONS)


@pytest.fixture(params=TRANSACTIONAL)
def server(request, opened):
    return opened(request.param)


def write(source, into, **options):
    ct.write_report(source, "y", "yhat", into=into, **OPTIONS | options)


def stored(warehouse, name):
    table = warehouse.select(f"SELECT * FROM {warehouse.quote(name)}")
    return table.sort(table.columns[: table.columns.index("label") + 1], nulls_last=True)


def test_create_fail_and_append(warehouse):
    source, into = warehouse.table(FRAME), fresh_name()
    write(source, into)
    same_table(stored(warehouse, into), EXPECTED)
    with pytest.raises(ct.CrosstallyError, match=r"exists.*if_exists"):
        write(source, into)
    write(source, into, if_exists="append")
    assert stored(warehouse, into).height == 2 * EXPECTED.height


@pytest.mark.parametrize("name", ["clickhouse", "spark", "trino"])
@pytest.mark.parametrize("if_exists", ["replace", "replace_groups"])
def test_no_transaction_means_no_delete(opened, name, if_exists):
    with pytest.raises(ct.CrosstallyError, match="could not undo"):
        write(opened(name).table(FRAME), fresh_name(), if_exists=if_exists)


def test_replace_groups_and_replace(server):
    name, into = server.load(FRAME), f'{fresh_name()} a"b; 100%'
    day = datetime.date(2026, 1, 2)

    def run(model, where=None, **options):
        source = ct.table(name, server.con, where=where and f"region = {server.mark}", params=where and [where])
        write(source, into, constants={"model": model, "day": day}, **{"if_exists": "replace_groups"} | options)
        return dict(stored(server, into).group_by("model").len().rows())

    whole, one = EXPECTED.height, EXPECTED.filter(region="eu").height
    assert run("v1") == run("v1") == run("v1", "eu") == {"v1": whole}
    assert run("it's 100%") == {"v1": whole, "it's 100%": whole}
    assert run("v1", "eu", keys=["model"]) == {"v1": one, "it's 100%": whole}
    assert run("v2", if_exists="replace") == {"v2": whole}
    same_table(stored(server, into).drop("model", "day"), EXPECTED)


@pytest.mark.parametrize("by", [None, "region", ["region", "fold"]], ids=str)
def test_running_again_changes_nothing(server, by):
    source, into = server.table(FRAME), fresh_name()
    for _ in range(2):
        write(source, into, by=by, if_exists="replace_groups")
    same_table(stored(server, into), ct.classification_report(FRAME, "y", "yhat", **OPTIONS | {"by": by}))


@pytest.mark.parametrize("if_exists", ["append", "replace", "replace_groups"])
def test_a_failed_write_changes_nothing(server, if_exists):
    source, into = server.table(FRAME), fresh_name()
    write(source, into)
    with pytest.raises(ct.CrosstallyError, match=r"^'y' is missing"):
        write(source, into, if_exists=if_exists, missing="error")
    same_table(stored(server, into), EXPECTED)


@pytest.mark.parametrize("by", [None, "region"])
def test_an_empty_result_changes_nothing(warehouse, by):
    empty, into = warehouse.table(FRAME.clear()), fresh_name()
    with pytest.raises(ct.NoRowsError):
        write(empty, into, by=by)
    write(warehouse.table(FRAME), into)  # which would fail had a table been made
    for if_exists in ("append", "replace", "replace_groups")[: 3 if warehouse.transactions else 1]:
        with pytest.raises(ct.NoRowsError):
            write(empty, into, by=by, if_exists=if_exists)
    same_table(stored(warehouse, into), EXPECTED)


@pytest.mark.parametrize("extra", [[], ["support"], ["label", "model"], ["label", "model", "support"]], ids=str)
def test_the_predictions_are_never_the_target(server, extra):
    values = {"label": "ant", "model": "v1", "support": 1}
    rows = pl.DataFrame({"truth": ["ant", "bee"], "guess": "ant"} | {name: values[name] for name in extra})
    raw = server.load(rows.cast({pl.Int32: pl.Int64}))
    server.execute(f"CREATE VIEW {raw}_view AS SELECT truth AS y, guess AS yhat FROM {raw}")
    view = ct.table(f"{raw}_view", server.con)
    for options in ({}, {"constants": {"model": "v1"}}, {"constants": {"model": "v1"}, "keys": "model"}):
        for if_exists in ("append", "replace", "replace_groups"):
            with pytest.raises(ct.CrosstallyError, match=r"has no column|no report"):
                ct.write_report(view, "y", "yhat", into=raw, if_exists=if_exists, **options)
    same_table(server.select(f"SELECT * FROM {raw}"), rows)


def test_predictions_that_pass_for_a_report_are_kept(server):
    rows = pl.DataFrame({"label": ["ant"], "guess": ["bee"], "support": [1], "error": [0.5]})
    raw = server.load(rows)
    server.execute(f"CREATE VIEW {raw}_view AS SELECT label AS y, guess AS yhat FROM {raw}")
    view = ct.table(f"{raw}_view", server.con)
    with pytest.raises(ct.CrosstallyError, match="predictions themselves"):
        ct.write_report(view, "y", "yhat", into=raw, if_exists="replace", metrics="error", keys="label")
    same_table(server.select(f"SELECT * FROM {raw}"), rows)


@pytest.mark.parametrize("error", [0.5, 1, True, "x"])
def test_a_metrics_name_does_not_make_predictions_a_report(server, error):
    rows = pl.DataFrame({"y": [1, 0], "p": 1, "label": [1, 0], "support": 1, "error": error, "tp": 1, "fp": 0})
    raw = server.load(rows := rows.cast({pl.Int32: pl.Int64}))
    copy = server.table(rows.select(a="y", b="p"))
    for metrics in (None, "error", ["tp", "fp"]):
        for if_exists in ("replace", "replace_groups"):
            with pytest.raises(ct.CrosstallyError):
                ct.write_report(copy, "a", "b", into=raw, if_exists=if_exists, metrics=metrics)
    same_table(server.select(f"SELECT * FROM {raw}"), rows)


@pytest.mark.parametrize(("name", "value"), [("answered", True), ("error", "x"), ("f2", 0.5), ("tp", 3)])
@pytest.mark.parametrize("given", ["by", "constants", "later"])
def test_a_key_named_like_a_metric_is_a_key(server, name, value, given):
    rows = pl.DataFrame({"y": [1, 0], "p": 1, "day": "mon", name: value}).cast({pl.Int32: pl.Int64})
    source, into = server.table(rows), fresh_name()
    first = {"by": {"by": ["day", name]}, "constants": {"constants": {name: value}}, "later": {}}[given]
    ct.write_report(source, "y", "p", into=into, **{"by": "day"} | first)
    if given == "later":  # the column stands last
        server.execute(f"ALTER TABLE {into} ADD COLUMN {name} {server.types[rows[name].dtype.base_type()]}")
        ct.write_report(source, "y", "p", into=into, by=["day", name], if_exists="append")
    before = server.select(f"SELECT * FROM {into}")
    with pytest.raises(ct.CrosstallyError, match=f"values in '{name}'"):
        ct.write_report(source, "y", "p", into=into, by="day", if_exists="replace_groups")
    same_table(server.select(f"SELECT * FROM {into}"), before)


def test_part_of_a_report_does_not_replace_the_rest(server):
    source, into = server.table(pl.DataFrame({"y": [0, 1], "p": [1, 1], "day": "mon"})), fresh_name()

    def run(**options):
        ct.write_report(source, "y", "p", into=into, by="day", if_exists="replace_groups", **options)
        return sorted(server.select(f"SELECT label FROM {into}")["label"])

    assert run(labels=[0]) == run(labels=[0]) == [0]
    with pytest.raises(ct.CrosstallyError, match=r"another 'label'.*keys="):
        run(labels=[1])
    assert run(labels=[1], keys=["day", "label"]) == run() == [0, 1]
    write(server.table(FRAME), into := fresh_name(), averages="macro")
    with pytest.raises(ct.CrosstallyError, match="another 'scope'"):
        write(server.table(FRAME), into, averages="micro", if_exists="replace_groups")


def test_replace_keeps_the_table_and_adds_metrics(server):
    source, into = server.table(FRAME), fresh_name()
    write(source, into, metrics="f1")
    server.execute(f"ALTER TABLE {into} ADD COLUMN note INT DEFAULT 7")
    server.execute(f"CREATE VIEW {into}_view AS SELECT note FROM {into}")
    if server.dialect == "mysql":  # ALTER TABLE commits
        with pytest.raises(ct.CrosstallyError, match="has no column 'mcc', 'tp'"):
            write(source, into, metrics=["mcc", "tp"], if_exists="replace")
        return
    with pytest.raises(ct.CrosstallyError, match=r"values in 'note'.*keys="):
        write(source, into, metrics=["mcc", "tp"], if_exists="replace")
    write(source, into, metrics=["mcc", "tp", "f1"], if_exists="replace", keys="region")
    write(source, into, metrics=["mcc", "tp", "f1"], if_exists="replace")
    write(source, into, metrics=["mcc", "tp"], if_exists="replace", keys="region")
    expected = ct.classification_report(FRAME, "y", "yhat", metrics=["mcc", "tp"], **OPTIONS)
    same_table(stored(server, into)[expected.columns], expected)
    assert server.select(f"SELECT note FROM {into}_view")["note"].to_list() == [7] * expected.height


@pytest.mark.parametrize(
    ("first", "column"),
    [({"constants": {"model": "v1"}}, "model"), ({"by": ["region", "fold"]}, "fold"), ({}, "region")],
)
def test_replace_groups_deletes_only_what_it_writes_again(server, first, column):
    source, into = server.table(FRAME), fresh_name()
    write(source, into, metrics=["mcc", "precision", "recall", "f1", "accuracy"], **first)
    before, by = stored(server, into), None if column == "region" else "region"
    with pytest.raises(ct.CrosstallyError, match=f"values in '{column}', 'mcc', which.*keys="):
        write(source, into, by=by, if_exists="replace_groups")
    same_table(stored(server, into), before)
    write(source, into, by=by, if_exists="replace_groups", keys=by or "scope")
    write(source, into, by=by, if_exists="replace_groups")
    assert stored(server, into).height == ct.classification_report(FRAME, "y", "yhat", **OPTIONS | {"by": by}).height


NARROW = [
    ("f1", "DECIMAL(3, 1)", "v1"),
    ("f1", pl.Float32, "v1"),
    ("f1", pl.Int64, "v1"),
    ("c", "VARCHAR(2)", "v1 "),
    ("c", "VARCHAR(2)", "v10"),
    ("c", pl.Int64, "07"),
    ("c", pl.Float32, 2**24 + 1),
    ("c", pl.Float64, 2**53 + 1),
    ("c", "DECIMAL(3, 1)", 0.25),
    ("c", "TIMESTAMP(0)", datetime.datetime(2026, 1, 2, 3, 4, 5, 600)),
]


@pytest.mark.parametrize(("column", "kind", "constant"), NARROW, ids=str)
def test_a_value_is_stored_whole_or_refused(warehouse, column, kind, constant):
    if warehouse.dialect in ("spark", "clickhouse") and kind in ("VARCHAR(2)", "TIMESTAMP(0)"):
        kind = pl.String if kind == "VARCHAR(2)" else pl.Date
    types = {"c": pl.String, "label": pl.Int64, "f1": pl.Float64, "support": pl.Int64, column: kind}
    into, source = fresh_name(), warehouse.table(pl.DataFrame({"y": [1, 1], "p": [1, 0]}))
    warehouse.execute(
        f"CREATE TABLE {into} ({', '.join(f'{c} {warehouse.types.get(t, t)}' for c, t in types.items())})"
    )
    try:
        options = {"constants": {"c": constant}, "metrics": "f1", "labels": [1]}
        ct.write_report(source, "y", "p", into=into, if_exists="append", **options)
    except ct.CrosstallyError as error:
        refusal, expected = str(error), []
        assert re.search(f"another type for '{column}'|too long", refusal), refusal
    else:  # SQLite ignores most types, and DuckDB lengths
        expected = [(constant if isinstance(constant, int | float) else str(constant), 2 / 3)]
    rows = warehouse.select(f"SELECT c, f1 FROM {into}").rows()
    assert [(c if isinstance(c, int | float) else str(c), f1) for c, f1 in rows] == expected


@pytest.mark.parametrize("name", ["duckdb", "postgres"])
def test_nan_and_infinity_are_keys(opened, name):
    source, into = (
        opened(name).table(pl.DataFrame({"y": 1, "p": 1, "k": [np.nan, np.inf]}).cast({pl.Int32: pl.Int64})),
        fresh_name(),
    )
    for _ in range(2):
        ct.write_report(source, "y", "p", by="k", into=into, if_exists="replace_groups")
    assert stored(opened(name), into).height == 2


def test_wide_enough_types_are_written_to(warehouse):
    into, wide = fresh_name(), "DECIMAL(30, 20)"
    warehouse.execute(f"CREATE TABLE {into} (label INT, f1 {wide}, support {warehouse.types[pl.Float64]})")
    source = warehouse.table(pl.DataFrame({"y": [1, 1], "p": [1, 0]}))
    ct.write_report(source, "y", "p", into=into, if_exists="append", metrics="f1", labels=[1])
    close([float(value) for value in warehouse.select(f"SELECT * FROM {into}").row(0)], [1, 2 / 3, 2])


def test_a_failed_insert_brings_the_deleted_rows_back(server):
    into = fresh_name()
    server.execute(f"CREATE TABLE {into} (label VARCHAR(9), support BIGINT CHECK (support < 2))")
    server.execute(f"INSERT INTO {into} VALUES ('kept', 1)")
    with pytest.raises(ct.DatabaseError):
        write(server.table(FRAME), into, if_exists="replace_groups", by=None, averages=None, metrics=[])
    assert stored(server, into).rows() == [("kept", 1)]


def test_writes_that_would_lose_something_are_refused(server):
    name, into = server.load(FRAME), fresh_name()
    server.execute(f"CREATE VIEW {name}_view AS SELECT * FROM {name}")
    renamed = ct.query(f"SELECT yhat AS a, region FROM {name}", server.con)
    for source, columns in ((ct.table(f"{name}_view", server.con), ("y", "yhat")), (renamed, ("a", "a"))):
        with pytest.raises(ct.CrosstallyError, match="predictions themselves"):
            ct.write_report(source, *columns, into=name, if_exists="replace", missing="drop")
    with pytest.raises(ct.CrosstallyError, match="every row would match"):
        write(ct.table(name, server.con), into, if_exists="replace_groups", keys=[])
    write(ct.table(name, server.con), into)
    if server.dialect != "sqlite":  # whose integer columns hold fractions
        with pytest.raises(ct.CrosstallyError, match="another type for 'support'"):
            write(ct.table(name, server.con), into, if_exists="append", sample_weight="w")


@pytest.mark.parametrize(
    "values", [("modelA", "modela"), (decimal.Decimal("0.5"), decimal.Decimal("0.55")), (np.int8(1), 2**40)]
)
def test_constants_that_differ_stay_apart(server, values):
    source, into = server.table(FRAME), fresh_name()
    for value in (*values, *values):
        write(source, into, constants={"c": value}, if_exists="replace_groups")
    assert stored(server, into)["c"].value_counts()["count"].to_list() == [EXPECTED.height] * 2


@pytest.mark.parametrize("name", ["duckdb", "postgres", "mariadb", "mysql"])
def test_a_key_that_would_be_cut_short_is_refused(opened, name):
    source, into = opened(name).table(FRAME), fresh_name()
    write(source, into, constants={"at": datetime.date(2026, 1, 2)})
    with pytest.raises(ct.CrosstallyError, match="another type for 'at'"):
        write(source, into, constants={"at": datetime.datetime(2026, 1, 2, 3)}, if_exists="replace_groups")


def test_inside_the_callers_transaction(server):
    name, into, con = server.load(FRAME), fresh_name(), server.connect()
    write(ct.table(name, con), into)
    execute = con.execute if server.dialect == "duckdb" else con.cursor().execute
    if server.dialect == "duckdb":
        con.begin()
    execute(f"DELETE FROM {name} WHERE fold = 1")
    with pytest.raises(ct.CrosstallyError, match="missing"):
        write(ct.table(name, con), into, if_exists="replace", missing="error")
    write(ct.table(name, con), into, if_exists="replace")
    assert ct.tally(ct.table(name, con), "y", "yhat").rows == FRAME.filter(pl.col("fold") != 1).height
    con.rollback()
    con.close()
    same_table(stored(server, into), EXPECTED)


def test_runs_at_once_leave_no_duplicates(server):
    name, into = server.load(FRAME), fresh_name()
    with ThreadPoolExecutor(4) as pool:
        list(pool.map(lambda _: write(ct.table(name, server.url), into, if_exists="replace_groups"), range(8)))
    same_table(stored(server, into), EXPECTED)


def test_a_killed_write_changes_nothing(opened):
    postgres, into = opened("postgres"), fresh_name()
    name = postgres.load(FRAME)
    write(ct.table(name, postgres.con), into)
    # The insert stalls, after the old rows have been deleted.
    postgres.execute(f"""
        CREATE FUNCTION {into}() RETURNS trigger LANGUAGE plpgsql AS 'BEGIN PERFORM pg_sleep(2); RETURN NULL; END';
        CREATE TRIGGER stall BEFORE INSERT ON {into} EXECUTE FUNCTION {into}()""")
    job = f"import crosstally as ct; ct.write_report(ct.table({name!r}, {postgres.url!r}), 'y', 'yhat', into={into!r}, "
    with subprocess.Popen([sys.executable, "-c", job + f"if_exists='replace', **{OPTIONS})"]) as process:
        while postgres.select("SELECT 1 FROM pg_stat_activity WHERE wait_event = 'PgSleep'").is_empty():
            assert process.poll() is None
            time.sleep(0.05)
        process.kill()
    postgres.execute(f"LOCK TABLE {into}")
    same_table(stored(postgres, into), EXPECTED)
