"""The call forms, the options, and what comes back."""

import array
import inspect
import math
import subprocess
import sys

import duckdb
import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from helpers import close, messy, same_table
from polars.io.plugins import register_io_source

import crosstally as ct

Y, P = [0, 1, 2, 2, 1], [0, 2, 2, 2, 1]
F1 = [1.0, 2 / 3, 0.8]
FRAME = pl.DataFrame({"y": Y, "p": P, "k": ["a", "a", "b", "b", None]})


class Tensor:
    def __init__(self, values):
        self.values = values

    def __array__(self, dtype=None, copy=None):
        return np.array(self.values)


VECTORS = {
    "tuple": tuple,
    "generator": lambda values: (value for value in values),
    "array.array": lambda values: array.array("i", values),
    "numpy": np.array,
    "big-endian": lambda values: np.array(values, ">i4"),
    "strided": lambda values: np.repeat(values, 2)[::2],
    "column vector": lambda values: np.array(values)[:, None],
    "polars arrays of one": lambda values: pl.Series(np.array(values)[:, None]),
    "numpy scalars": lambda values: list(np.array(values, np.float32)),
    "scalar arrays": lambda values: [np.array(value) for value in values],
    "numpy text": lambda values: np.array(values).astype(str),
    "numpy StringDType": lambda values: np.array(values).astype(np.dtypes.StringDType()),
    "numpy objects": lambda values: np.array(values, object),
    "float16": lambda values: np.array(values, np.float16),
    "masked": np.ma.array,
    "pandas": lambda values: pd.Series(values, np.random.default_rng().permutation(5)),
    "pandas nullable": lambda values: pd.Series(values, dtype="Int8"),
    "pandas array": pd.array,
    "pandas Arrow": lambda values: pd.Series(values, dtype="int32[pyarrow]"),
    "pandas string": lambda values: pd.Series(values).astype("string"),
    "pandas categorical": lambda values: pd.Series(pd.Categorical(values, [9, 2, 1, 0])),
    "pandas sparse": lambda values: pd.Series(values, dtype="Sparse[int]"),
    "pandas frame of one": pd.DataFrame,
    "pandas index": pd.Index,
    "polars": pl.Series,
    "polars Int128": lambda values: pl.Series(values, dtype=pl.Int128),
    "polars decimal": lambda values: pl.Series(values).cast(pl.Decimal(5, 1)),
    "arrow": pa.array,
    "arrow dictionaries": lambda v: pa.chunked_array([pa.array(part).dictionary_encode() for part in (v[:2], v[2:])]),
    "tensor": Tensor,
}


@pytest.mark.parametrize("vector", VECTORS)
def test_any_vector(vector, engine):
    close(ct.f1_score(VECTORS[vector](Y), VECTORS[vector](P), engine=engine), F1)


TABLES = {
    "polars": (lambda frame: frame, pl.DataFrame),
    "lazy": (pl.DataFrame.lazy, pl.LazyFrame),
    "pandas": (pl.DataFrame.to_pandas, pd.DataFrame),
    "arrow": (pl.DataFrame.to_arrow, pd.DataFrame),
    "stream": (lambda frame: frame.to_arrow().to_reader(2), pd.DataFrame),
    "mapping": (lambda frame: frame.to_dict(as_series=False), pd.DataFrame),
    "relation": (lambda frame: duckdb.connect().from_arrow(frame.to_arrow()), duckdb.DuckDBPyRelation),
}


def as_polars(table):
    if isinstance(table, pd.DataFrame):
        return pl.from_pandas(table)
    return table.pl() if isinstance(table, duckdb.DuckDBPyRelation) else table.lazy().collect()


TIDY_CALLS = {
    "weights": lambda t: ct.classification_report(
        t, "flag", "fold", by="region", sample_weight="w", metrics=["tp", "tn"]
    ),
    "weighted rows": lambda t: ct.accuracy_score(t, "flag", "fold", False, by="region", sample_weight="w"),
    "weighted counts": lambda t: ct.top_confusions(t, "flag", "fold", by="region", sample_weight="w"),
    "weighted sweep": lambda t: ct.threshold_table(
        t, "flag", "score", by="region", sample_weight="w", metrics="support"
    ),
    "weighted grid": lambda t: ct.threshold_table(t, "flag", "score", by="region", sample_weight="w", thresholds=[0.5]),
    "weighted bins": lambda t: ct.calibration_table(t, "flag", "score", by="region", sample_weight="w"),
    "names": lambda t: ct.recall_score(t, "flag", "flag", by="region", target_names=["no", "yes"]),
    "report": lambda t: ct.classification_report(t, "y", "yhat", by="region", averages="macro", missing="wrong"),
    "intervals": lambda t: ct.classification_report(t, "y", "yhat", by="region", ci=0.9, missing="drop"),
    "models": lambda t: ct.classification_report(t, "y", ["yhat", "y"], missing="drop"),
    "counts": lambda t: ct.confusion_counts(t, "y", "yhat", by=["fold", "region"], missing="wrong"),
    "per class": lambda t: ct.recall_score(t, "y", "yhat", by="fold", missing="drop"),
    "average": lambda t: ct.f1_score(t, "y", "yhat", "weighted", by="fold", missing="drop"),
    "binary": lambda t: ct.f1_score(t, "flag", "score", "binary", threshold=0.5, by="fold"),
    "right rows": lambda t: ct.accuracy_score(t, "y", "yhat", False, by="fold", missing="wrong"),
    "kappa": lambda t: ct.cohen_kappa_score(t, "y", "yhat", weights="linear", by="fold", missing="drop"),
    "top": lambda t: ct.top_confusions(t, "y", "yhat", n=2, by="fold", missing="drop"),
    "compare": lambda t: ct.compare(t, "y", "yhat", "y", missing="wrong", metrics=["class[bee].f1"]),
    "auc": lambda t: ct.roc_auc_score(t, "flag", "score", by="region"),
    "loss": lambda t: ct.log_loss(t, "flag", "score", by="region"),
    "curve": lambda t: ct.roc_curve(t, "flag", "score", by="region"),
    "thresholds": lambda t: ct.threshold_table(t, "flag", "score", thresholds=[0.2, 0.7]),
    "best": lambda t: ct.best_threshold(t, "flag", "score", costs={"fp": 1, "fn": 2}, by="fold"),
    "calibration": lambda t: ct.calibration_table(t, "flag", "score", strategy="quantile"),
}


@pytest.mark.parametrize("kind", TABLES)
@pytest.mark.parametrize("call", TIDY_CALLS)
def test_tidy_tables_follow_the_input(kind, call):
    convert, result_type = TABLES[kind]
    result = TIDY_CALLS[call](convert(messy()))
    assert isinstance(result, result_type)
    same_table(as_polars(result), TIDY_CALLS[call](messy()))


def test_call_forms():
    assert type(expected := ct.f1_score(Y, P, "macro")) is float
    assert FRAME.pipe(ct.f1_score, "y", "p", average="macro") == expected
    assert ct.f1_score(FRAME, "y", "p", "macro") == expected
    assert ct.f1_score("y", "p", "macro", data=FRAME) == expected
    assert ct.f1_score(FRAME, y_true="y", y_pred="p", average="macro") == expected
    assert ct.f1_score(y_true=Y, y_pred=P, average="macro") == expected
    assert ct.f1_score(ct.tally(FRAME, "y", "p"), "macro") == expected
    assert ct.f1_score(FRAME.lazy(), pl.col("y") * 1, "p", "macro") == expected
    assert ct.f1_score(pd.DataFrame([Y, P]).T, 0, 1, "macro") == expected


def test_documented_signatures_and_types():
    parameters = inspect.signature(ct.f1_score).parameters
    assert list(parameters)[:3] == ["y_true", "y_pred", "average"]
    assert (parameters["pos_label"].default, parameters["missing"].default) == (None, "error")
    assert type(ct.accuracy_score(Y, P, False)) is type(ct.classification_error(Y, P, False)) is int
    assert ct.f1_score(Y, P).flags.writeable


def test_ungrouped_pandas_report_is_indexed_by_label():
    report = ct.classification_report(Y, P, averages=["macro", "micro"])
    assert (report.index.name, list(report.index)) == ("label", [0, 1, 2, "macro avg", "micro avg"])
    assert list(report) == ["precision", "recall", "f1", "accuracy", "support"]
    assert list(report["support"]) == [1, 2, 2, 5, 5]


def test_labels_keep_their_type_beside_summary_rows():
    big = [2**53, 2**53 + 1]
    report = ct.classification_report(big, big, by=["a", "a"], averages="macro")
    assert list(report)[:3] == ["group", "scope", "label"]
    assert list(report["label"][:2]) == big
    assert report["label"].isna().tolist() == [False, False, True]


@pytest.mark.parametrize("stream", [False, True])
@pytest.mark.parametrize("words", [["z", None, "m"], [f"c{n}" for n in range(100)]], ids=["null", "200 in int8"])
def test_chunks_with_dictionaries_of_their_own(words, stream):
    halves = [words, [word and word + "2" for word in words]]
    codes = pa.array(range(len(words)), pa.int8())
    table = pa.table({"y": pa.chunked_array([pa.DictionaryArray.from_arrays(codes, half) for half in halves])})
    assert ct.tally(table.to_reader() if stream else table, "y", "y") == ct.tally(*[halves[0] + halves[1]] * 2)


def test_ways_to_give_keys():
    expected = ct.accuracy_score(FRAME, "y", "p", by="k")
    assert expected.rows() == [("a", 0.5), ("b", 1.0), (None, 1.0)]
    for by in (FRAME["k"], pl.col("k"), ["k"], [FRAME["k"]], {"k": FRAME["k"].to_list()}):
        same_table(ct.accuracy_score(FRAME, "y", "p", by=by), expected)
    assert list(ct.accuracy_score(Y, P, by=[Y, P])) == ["group1", "group2", "accuracy"]
    for keys in (FRAME.select("k", "p"), FRAME.select("k", "p").to_pandas()):
        same_table(ct.accuracy_score(FRAME, "y", "p", by=keys), ct.accuracy_score(FRAME, "y", "p", by=["k", "p"]))
    indexed = pd.Series([1, 1], index=["columns", "rows"], name="k")  # its index makes `columns` an attribute
    assert ct.accuracy_score([1, 1], [1, 0], by=indexed).values.tolist() == [[1, 0.5]]
    bins = pd.cut(pd.Series([5, 5, 50, 50, 500]), [0, 10, 100, 1000])
    assert list(ct.accuracy_score(Y, P, by=bins)["group"]) == ["(0, 10]", "(10, 100]", "(100, 1000]"]


@pytest.mark.parametrize("name", ["count", "label", "*", "^a.*$", 'a"b; --', "", "actual", "rows", "by0"])
@pytest.mark.parametrize("kind", ["polars", "lazy", "pandas", "arrow"])
def test_any_column_name(name, kind, engine):
    table = TABLES[kind][0](pl.DataFrame({name: Y, "ab": P, "key " + name: Y}))
    close(ct.f1_score(table, name, "ab", engine=engine), F1)


@pytest.mark.parametrize("name", ["*", "^.*$", "group", "count", "weight", "n"])
@pytest.mark.parametrize("lazy", [False, True])
def test_any_key_name(name, lazy):
    frame = pl.DataFrame({"y": Y, "p": P, name: FRAME["k"]})
    report = as_polars(ct.classification_report(frame.lazy() if lazy else frame, "y", "p", by=name, averages="macro"))
    assert report.get_column(name).to_list() == ["a"] * 4 + ["b"] * 2 + [None] * 2
    assert ct.format_report(frame, "y", "p", by=name).startswith(f"{name} = a\n")


@pytest.mark.parametrize(
    ("y", "p", "classes"),
    [
        ([True, False], [1, 2], [0, 1, 2]),
        ([1, 2], [1.0, 3.0], [1, 2, 3]),
        ([True, 2], [1.0, 2], [1, 2]),
        ([2**53 + 1, 0], [2.0**53, 0.0], [0, 2**53, 2**53 + 1]),
        (np.array([2**64 - 1, 1], np.uint64), [-1, 1], [-1, 1, 2**64 - 1]),
        ([2**63, 1], [1, 1], [1, 2**63]),
        (["b", "B"], ["é", "a"], ["B", "a", "b", "é"]),
        (pl.Series(["z", "a"], dtype=pl.Enum(["z", "m", "a"])), ["b", "a"], ["z", "a", "b"]),
        (pl.Series(["z"], dtype=pl.Enum(["z", "a"])), pl.Series(["b"], dtype=pl.Enum(["b", "z"])), ["z", "b"]),
        (pl.Series(["z", "a"], dtype=pl.Categorical), pl.Series(["z", "a"], dtype=pl.Categorical), ["a", "z"]),
        (pd.Categorical([1, 3], [3, 2, 1], ordered=True), [1, 3], [3, 1]),
        (pd.Categorical(["lo", "hi"], ["lo", "hi"], ordered=True), ["hi", "hi"], ["lo", "hi"]),
    ],
)
def test_classes_and_their_order(y, p, classes, engine):
    assert list(ct.classification_report(y, p, engine=engine).index) == classes


def test_labels_select_after_counting():
    report = ct.classification_report(Y, P, labels=[2, 9])
    close(report.to_numpy(), [[2 / 3, 1, 0.8, 0.8, 2], [0, 0, 0, 0.8, 0]])
    close(np.diag(ct.confusion_matrix(Y, P, "true", labels=[1, 0])), ct.recall_score(Y, P, labels=[1, 0]))
    close(ct.f1_score([0, 0, 1], [0, 7, 1], "macro", labels="actual"), (2 / 3 + 1) / 2)
    close(ct.recall_score([0.5, 1.5], [0.5, 0.5], labels=[1.5, 0.5]), [0, 1])
    assert list(ct.classification_report(np.uint8(Y), np.uint8(P), labels=[300, 1]).index) == [300, 1]


def test_target_names():
    assert list(ct.classification_report(Y, P, target_names=["x", "y", "z"]).index) == ["x", "y", "z"]
    assert list(ct.classification_report(Y, P, target_names={2: "two"}).index) == ["0", "1", "two"]
    matrix = ct.confusion_matrix(Y, P, False, True, labels=[2, 1], target_names=["two", "one"])
    assert (matrix.index.name, matrix.columns.name, matrix.loc["one", "two"]) == ("actual", "predicted", 1)


@pytest.mark.parametrize("gap", [None, math.nan, pd.NA])
def test_missing(gap, engine):
    y, p = ["a", "a", gap, "b"], ["a", gap, "b", "b"]
    assert ct.accuracy_score(y, p, missing="drop", engine=engine) == 1
    close(ct.classification_report(y, p, missing="wrong", engine=engine).loc["a"], [1, 0.5, 2 / 3, 2 / 3, 2])
    assert "Left out: 2 rows" in ct.format_report(y, p, missing="drop")
    assert ct.accuracy_score(["a"], [gap], missing="wrong", engine=engine) == 0


@pytest.mark.parametrize("missing", ["drop", "wrong"])
@pytest.mark.parametrize("weight", [None, "w"])
def test_the_shares_of_rows_that_are_labelled_and_answered(missing, weight):
    options = {"by": "region", "missing": missing, "sample_weight": weight}
    report = ct.classification_report(messy(), "y", "yhat", metrics=["labelled", "answered"], **options)
    w, labelled = pl.col("w") if weight else pl.col("w") * 0 + 1, pl.col("y").is_not_null()
    answered = (w * (labelled & pl.col("yhat").is_not_null())).sum() / (w * labelled).sum()
    expected = messy().group_by("region").agg(labelled=(w * labelled).sum() / w.sum(), answered=answered)
    same_table(report[expected.columns].unique("region", maintain_order=True), expected.sort("region", nulls_last=True))
    assert not ct.check(messy(), "y", "yhat", require="labelled>=0.95", **options)


def test_a_labelled_matrix_shows_the_unanswered_rows():
    y, p = [0, 0, 1, 1], [0, None, 1, None]
    matrix = ct.confusion_matrix(y, p, "true", as_frame=True, missing="wrong")
    assert (list(matrix), matrix.to_numpy().tolist()) == ([0, 1, "(missing)"], [[0.5, 0, 0.5], [0, 0.5, 0.5]])
    assert ct.confusion_matrix(y, p, False, missing="wrong").tolist() == [[1, 0], [0, 1]]
    assert 'title="(missing)"' in ct.tally(y, p)._repr_html_()
    for classes in (2, 200):
        ax = ct.plot.confusion_matrix([*range(classes), 0], [*range(classes), None], missing="wrong")
        assert ax.get_xticklabels()[-1].get_text() == "(missing)"
        assert ax.images[0].get_array()[0, -1] == 0.5


def test_an_explicit_average_of_none_is_per_class_beside_pos_label():
    assert ct.recall_score([0, 1, 1], [0, 1, 0], pos_label=1) == 0.5
    close(ct.recall_score([0, 1, 1], [0, 1, 0], None, pos_label=1), [1, 0.5])
    close(ct.recall_score(ct.tally([0, 1, 1], [0, 1, 0]), average=None, pos_label=1), [1, 0.5])
    close(ct.precision_recall_fscore_support([1, 2], [0.1, 0.2], None, threshold=0.5, pos_label=2)[1], [1, 0])


def test_a_mask_is_missing():
    assert ct.accuracy_score(np.ma.array([1, 2], mask=[0, 1]), [1, 1], missing="drop") == 1


def test_several_models_equal_each_alone():
    frame = messy().with_columns(other=pl.col("yhat").reverse())
    both = ct.classification_report(frame, "y", ["yhat", "other"], by="fold", missing="wrong", sample_weight="w")
    assert both["model"].unique(maintain_order=True).to_list() == ["yhat", "other"]
    alone = ct.classification_report(frame, "y", "other", by="fold", missing="wrong", sample_weight="w")
    same_table(both.filter(model="other").drop("model"), alone)


def test_top_confusions():
    top = ct.top_confusions(list("aaaabbc"), list("abbcaac"), n=2, output="polars")
    assert top.rows() == [("a", "b", 2, 0.5), ("b", "a", 2, 1.0)]


def test_a_lazy_result_scans_once_and_only_when_collected():
    reads = []

    def source(columns, predicate, rows, batch_size):
        reads.append(sorted(columns))
        yield FRAME.select(columns)

    report = ct.classification_report(register_io_source(source, schema=FRAME.schema), "y", "p", averages="macro")
    assert report.collect_schema()["label"] == pl.Int64
    assert reads == []
    close(report.filter(scope="class").select("f1").collect()["f1"], F1)
    assert reads == [["p", "y"]]


@pytest.mark.parametrize(("p", "message"), [([1, None], "missing"), (["a", "b"], "text"), ([0.2, 0.4], "scores")])
def test_a_lazy_result_raises_our_error_when_collected(p, message):
    report = ct.classification_report(pl.LazyFrame({"y": [1, 0], "p": p}), "y", "p")
    with pytest.raises(ct.CrosstallyError, match=message):
        report.collect()


def test_lazy_results_work_on_a_single_thread():
    script = """
import polars as pl, crosstally as ct
rows = pl.LazyFrame({"y": [0, 1]})
reports = [ct.classification_report(rows, "y", "y") for _ in range(4)]
print(pl.concat(reports).collect().height, len(pl.collect_all(reports)))
"""
    done = subprocess.run(
        [sys.executable, "-c", script], env={"POLARS_MAX_THREADS": "1"}, capture_output=True, timeout=60
    )
    assert done.stdout.split() == [b"8", b"4"]


@pytest.mark.parametrize(
    "call", [name for name in TIDY_CALLS if name not in ("models", "compare", "thresholds", "calibration")]
)
def test_grouped_tables_of_no_rows_are_empty_and_typed(call):
    empty = TIDY_CALLS[call](messy().clear())
    assert (empty.height, empty.schema) == (0, TIDY_CALLS[call](messy()).schema)


def test_fifty_thousand_classes():
    y = np.arange(50_000).repeat(2)
    report = ct.classification_report(y, np.roll(y, 1))
    assert (len(report), set(report["f1"])) == (50_000, {0.5})


def test_heavy_libraries_load_on_first_use():
    script = """
import sys, crosstally as ct
assert "polars" not in sys.modules
import numpy
ct.f1_score(numpy.arange(3), numpy.arange(3))
print([name for name in ("pandas", "duckdb", "sqlglot", "pyarrow", "matplotlib", "sklearn") if name in sys.modules])
"""
    assert subprocess.check_output([sys.executable, "-c", script], text=True) == "[]\n"
