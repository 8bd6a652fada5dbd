"""Bad input gets one error that names the cause and the way out, the same from every engine."""

import math

import duckdb
import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest

import crosstally as ct
from crosstally.util import limits

FRAME = pl.DataFrame({"y": [0, 1, 2], "yhat": [0, 1, 1], "label": "a", "score": [0.1, 0.5, 0.9]})

CASES = [
    (([1, 2], [1]), {}, "has 2 values but 'y_pred' has 1"),
    (([1, 2], [1, 2]), {"sample_weight": [1]}, "lengths must be equal"),
    ((FRAME, "y", "y_hat"), {}, "Did you mean 'yhat'"),
    ((FRAME, "Y", "yhat"), {}, "Did you mean 'y'"),
    ((pd.DataFrame([[1, 1]], columns=["y", "y"]), "y", "y"), {}, "More than one column"),
    (("y", "yhat"), {}, "two bare strings"),
    (([1], [1]), {"by": "k"}, "there is no table"),
    (([1, 1], [1.0, math.nan]), {}, "'y_pred' is missing .* 1 row"),
    ((FRAME, "y", "label"), {}, r"'y' holds numbers \(Int64\) but 'label' holds text \(String\)"),
    (([1, "a"], [1, 1]), {}, "mixes .*all text, or all numbers"),
    ((FRAME, "y", "score"), {}, "'score' .* look like scores.*threshold="),
    (([0, 1], [math.inf, 1.0]), {}, "look like scores"),
    (([0.5, 1.5], [0.5, 0.5]), {"labels": [0.5]}, "look like scores"),
    ((np.zeros(300_000), np.linspace(0, 1, 300_000)), {}, "look like scores"),
    (([0, 1], np.eye(2)), {}, "exactly one class.*several"),
    (([0, 1], [[0.2, 0.8], [0.9, 0.1]]), {}, "holds lists"),
    (([["a"], ["b"]], ["a", "b"]), {}, "holds lists"),
    (({1, 2}, [1, 2]), {}, "in row order"),
    ((["\ud800"], ["a"]), {}, "not valid Unicode"),
    (([2**200], [1]), {}, "more than 128 bits"),
    ((pa.array([1], pa.decimal256(50, 0)), [1]), {}, "decimal256.*Cast them to text"),
    ((pa.array([(1, 0, 0)], pa.month_day_nano_interval()), [1]), {}, "interval.*Cast them to text"),
    (([object()], [1]), {}, "object objects"),
    (([], []), {}, "no rows"),
    (([None], [1]), {"missing": "drop"}, "1 row had a missing value"),
    ((FRAME, "y", "yhat"), {"average": "marco"}, "Did you mean 'macro'"),
    ((FRAME, "y", "yhat"), {"average": "binary"}, "two classes, but there are 3"),
    ((["a", "b"], ["a", "b"]), {"average": "binary"}, "Pass pos_label.*'a', 'b'"),
    (([0, 2], [0, 2]), {"average": "binary"}, "positive class 1 is not among"),
    ((FRAME, "y", "yhat"), {"labels": ["a"]}, "labels holds text"),
    ((FRAME, "y", "yhat"), {"labels": []}, "list of classes"),
    ((FRAME, "y", "yhat"), {"labels": [1, None]}, "none missing"),
    ((FRAME, "y", "yhat"), {"missing": "skip"}, "Choose from: 'error', 'drop', 'wrong'"),
    ((FRAME, "y", "yhat"), {"zero_division": "warn"}, "0.0, 1.0 or nan"),
    ((FRAME, "y", "yhat"), {"by": "label"}, "Rename it: by={'label_key': 'label'}"),
    ((FRAME, "y", "yhat"), {"by": ["y", "y"]}, "another column"),
    ((FRAME, "y", "score"), {"threshold": 0.5}, "two classes, but there are 3"),
    ((FRAME, "y", "score"), {"threshold": math.nan}, "must be a number"),
    ((FRAME, "y", "yhat"), {"by": pl.col("label", "score")}, "List them one by one"),
    (("absent.parquet", "y", "yhat"), {}, "no file of rows at 'absent.parquet'"),
]


@pytest.mark.parametrize(("arguments", "options", "message"), CASES, ids=[case[2] for case in CASES])
def test_bad_input(arguments, options, message, engine):
    with pytest.raises(ct.CrosstallyError, match=message) as caught:
        ct.f1_score(*arguments, **options, engine=engine)
    assert isinstance(caught.value, ValueError)


THREE, WEIGHED = {"y": [0, 1, 2], "p": [0, 1, 1]}, {"sample_weight": "w"}
# The label rules exist in Polars and in SQL, and each table here must be refused by both.
BAD_TABLES = {
    "null truth": ({"y": [1, None, None], "p": [1, 1, 1]}, {}, "'y' is missing .* 2 row.*drop.*wrong"),
    "null prediction": ({"y": [1, 1, 1], "p": [1, None, None]}, {}, "'p' is missing .* 2 row"),
    "text and numbers": ({"y": [1, 0], "p": ["1", "0"]}, {}, "(?s)text.*numbers|numbers.*text"),
    "scores": ({"y": [1.0, 0.0], "p": [1.0, 0.25]}, {}, "look like scores"),
    **{
        f"weight {w}": (THREE | {"w": [3.0, 1.0, w]}, WEIGHED, "finite and not negative.* 1 row")
        for w in (-1.0, math.inf, math.nan, None)
    },
    **{
        f"count {n}": (THREE | {"n": [3.0, 1.0, n]}, {"counts": "n"}, "whole numbers.* 1 row")
        for n in (-1.0, 0.5, None)
    },
    "text weight": (THREE | {"w": "10%"}, WEIGHED, "'w' must"),
    "zero weights": (THREE | {"w": 0.0}, WEIGHED, "Every weight is zero"),
    "zero weights left": (
        {"y": [1, None], "p": [1, 1], "w": [0.0, 1.0]},
        WEIGHED | {"missing": "drop"},
        "Every weight is zero",
    ),
    "one and two": ({"y": [1, 2], "p": [0.1, 0.9]}, {"threshold": 0.5}, "Which class is"),
    "three classes": ({"y": [1, 0, 2], "p": [0.1, 0.2, 0.3]}, {"threshold": 0.5}, "two classes"),
    "one class": ({"y": ["a"], "p": [0.1]}, {"threshold": 0.5, "pos_label": "a"}, "Name both classes"),
    "repeated label": (THREE, {"labels": [1, 1]}, "twice"),
    "repeated name": (THREE, {"target_names": {0: "a", 1: "a"}}, "several classes"),
    "repeated listed name": (THREE, {"labels": [0, 1], "target_names": ["a", "a"]}, "several classes"),
    "another's name": (THREE, {"target_names": {0: "1"}}, "several classes"),
    "unlisted rank": (THREE, {"metrics": "kappa_linear", "labels": [0, 1]}, "must list every class"),
}


@pytest.mark.parametrize("fault", BAD_TABLES)
def test_bad_table_in_memory(fault, engine):
    columns, options, message = BAD_TABLES[fault]
    with pytest.raises(ct.CrosstallyError, match=message):
        ct.classification_report(pl.DataFrame(columns), "y", "p", engine=engine, **options)


@pytest.mark.parametrize("fault", BAD_TABLES)
def test_bad_table_as_a_relation(fault):
    columns, options, message = BAD_TABLES[fault]
    relation = duckdb.from_arrow(pl.DataFrame(columns).to_arrow())
    with pytest.raises((ct.CrosstallyError, duckdb.Error), match=message):
        ct.classification_report(relation, "y", "p", **options).fetchall()


@pytest.mark.parametrize("fault", BAD_TABLES)
def test_bad_table_in_a_database(warehouse, fault):
    columns, options, message = BAD_TABLES[fault]
    if (warehouse.dialect, fault) == ("mysql", "weight inf"):
        return  # it has no infinity
    name = warehouse.load(pl.DataFrame(columns))
    with pytest.raises(ct.CrosstallyError, match=message):
        ct.classification_report(ct.table(name, warehouse.con), "y", "p", **options)
    if warehouse.dialect == "mysql":  # its message is fixed
        message += "|crosstally: "
    elif "text" in fault:  # a database that checks types speaks first
        message = "."
    # ClickHouse escapes the quotes. A count shows that the check is not pruned with the columns.
    for statement in ("{}", "SELECT COUNT(*) FROM ({}) AS r"):
        with pytest.raises(Exception, match=message.replace("'", ".{1,3}")):
            warehouse.select(statement.format(ct.report_sql(name, "y", "p", dialect=warehouse.dialect, **options)))


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"metrics": ["recal"]}, "Did you mean 'recall'"),
        ({"averages": ["binary"]}, "Choose from: 'macro'"),
        ({"ci": 95}, "Try ci=0.95"),
        ({"ci": 0}, "between 0 and 1"),
        ({"target_names": ["a"]}, "1 name for 3 classes"),
        ({"target_names": ["2", "1", "0"]}, "pass this list as labels"),
    ],
)
def test_bad_report_options(options, message):
    with pytest.raises(ct.CrosstallyError, match=message):
        ct.classification_report(FRAME, "y", "yhat", **options)


@pytest.mark.parametrize(
    ("keyword", "way_out"),
    [("normalize", "normalised"), ("output_dict", "to_dict"), ("digits", "format_report"), ("lables", "'labels'")],
)
def test_scikit_learns_keywords_name_ours(keyword, way_out):
    with pytest.raises(TypeError, match=way_out):
        ct.classification_report([1], [1], **{keyword: True})


def test_negative_beta():
    with pytest.raises(ct.CrosstallyError, match="beta must be 0 or more"):
        ct.fbeta_score([1], [1], beta=-1)


def test_a_dense_matrix_points_to_the_long_form():
    with pytest.raises(ct.CrosstallyError, match="confusion_counts"):
        ct.confusion_matrix(FRAME, "y", "yhat", by="label")
    with pytest.raises(ct.CrosstallyError, match=r"25,000.*confusion_counts"):
        ct.confusion_matrix(range(25_001), range(25_001))


def test_ids_are_refused_as_classes(engine):
    ids = np.arange(limits.MAX_CLASSES + 2)
    with pytest.raises(ct.CrosstallyError, match="more than 1,000,000 classes"):
        ct.f1_score(ids, ids, engine=engine)


def test_too_many_cells_are_refused_before_they_are_made():
    with pytest.raises(ct.CrosstallyError, match="50,000,000 cells"):
        ct.f1_score(np.zeros(10_000), np.zeros(10_000), by=np.arange(10_000), labels=range(10_000))
