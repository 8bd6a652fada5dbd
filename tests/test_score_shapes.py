"""Scores as lists, one-hot and multilabel truths, ignore and flatten, against scikit-learn."""

import numpy as np
import pandas as pd
import polars as pl
import pytest
from helpers import close, same_table
from matplotlib.figure import Figure
from scipy import sparse
from sklearn import metrics as sk
from test_shapes_sql import loaded

import crosstally as ct
from crosstally import plot
from crosstally.engines.ranking import unpacking

RANDOM = np.random.default_rng(3)
ROWS, NAMES = 240, ["dog", "ant", "cat"]
Y, W, G = RANDOM.integers(0, 3, ROWS), RANDOM.integers(0, 4, ROWS) / 2, RANDOM.integers(0, 2, ROWS)
P = RANDOM.integers(1, 6, (ROWS, 3)) + np.eye(3)[Y]
P /= P.sum(1, keepdims=True)
SETS = np.maximum(np.eye(3, dtype=int)[Y], np.eye(3, dtype=int)[RANDOM.integers(0, 3, ROWS)])
PADDED = RANDOM.random(ROWS) < 0.2
FRAME = pl.DataFrame({"y": Y, "name": np.array(NAMES)[Y], "p": P.tolist(), "w": W, "g": G, "p1": P[:, 1]})
FRAME = FRAME.with_columns(padded=np.where(PADDED, -100, Y), flag=np.where(PADDED, -100, Y == 1))
APART = FRAME.with_columns(**{str(n): P[:, n] for n in range(3)})
AVERAGES = [None, "macro", "weighted", "micro", "samples"]


def written(frame, path, write):
    write(frame, path)
    return path


SOURCES = {
    "list": lambda frame, _: frame,
    "array": lambda frame, _: frame.cast({"p": pl.Array(pl.Float64, 3)}),
    "lazy": lambda frame, _: frame.lazy(),
    "pandas": lambda frame, _: frame.to_pandas(),
    "arrow": lambda frame, _: frame.to_arrow(),
    "stream": lambda frame, _: frame.to_arrow().to_reader(50),
    "parquet": lambda frame, folder: written(frame, folder / "a.parquet", pl.DataFrame.write_parquet),
    "ndjson": lambda frame, folder: written(frame, folder / "a.jsonl", pl.DataFrame.write_ndjson),
}


def check_lists(source):
    close(ct.log_loss(source(), "y", "p", sample_weight="w"), sk.log_loss(Y, P, sample_weight=W))
    close(ct.roc_auc_score(source(), "y", "p", multi_class="ovo"), sk.roc_auc_score(Y, P, multi_class="ovo"))
    close(ct.roc_auc_score(source(), "name", "p", labels=NAMES, pos_label="ant"), sk.roc_auc_score(Y == 1, P[:, 1]))
    by_name = sk.top_k_accuracy_score(FRAME["name"], P[:, np.argsort(NAMES)])
    close(ct.top_k_accuracy_score(source(), "name", "p", labels=NAMES), by_name)
    options = {"by": "g", "output": "polars", "ignore": -100}
    expected = ct.score_report(APART.filter(~PADDED), "y", ["0", "1", "2"], by="g")
    same_table(ct.score_report(source(), "padded", "p", **options), expected)
    same_table(
        ct.score_report(ct.score_tally(source(), "padded", "p", by="g", ignore=-100), output="polars")[
            expected.columns
        ],
        expected,
    )


def check_gaps(load):
    lists = [None, [0.5, None, 0.5], *P[2:].tolist()]
    gaps = FRAME.with_columns(p=pl.Series(lists))
    with pytest.raises(ct.CrosstallyError, match=r"'p' is missing .* in 2 rows"):
        ct.log_loss(load(gaps), "y", "p")
    close(ct.log_loss(load(gaps), "y", "p", missing="drop"), sk.log_loss(Y[2:], P[2:]))


def check_ragged(load):
    for last in ([], [0.5, 0.5], [0.25] * 4):
        ragged = FRAME.with_columns(p=pl.Series([*P[1:].tolist(), last]))
        for function in (ct.log_loss, ct.score_report, ct.score_tally):
            with pytest.raises(ct.CrosstallyError, match="ragged"):
                function(
                    load(ragged),
                    "y",
                    "p",
                    **{} if function is ct.score_tally else {"missing": "drop", "output": "polars", "by": "g"},
                )


@pytest.mark.parametrize("kind", SOURCES)
def test_a_list_of_scores(kind, tmp_path):
    check_lists(lambda: SOURCES[kind](FRAME, tmp_path))
    check_gaps(lambda frame: SOURCES[kind](frame, tmp_path))
    if kind != "array":
        check_ragged(lambda frame: SOURCES[kind](frame, tmp_path))


@pytest.mark.parametrize("name", ["duckdb", "postgres", "spark"])
def test_an_array_of_scores_in_a_database(opened, name):
    server = opened(name)
    table = loaded(server, FRAME)
    check_lists(lambda: table)
    check_gaps(lambda frame: loaded(server, frame))
    for last in ([], [0.25] * 4):
        ragged = loaded(server, FRAME.with_columns(p=pl.Series([*P[1:].tolist(), last])))
        for function in (ct.log_loss, ct.average_precision_score):
            with pytest.raises(ct.CrosstallyError, match=r"^'p' holds ragged"):
                function(ragged, "y", "p", missing="drop")
    tokens = loaded(server, FRAME.group_by("g").agg("flag", "p1"))
    expected = sk.roc_auc_score(Y[~PADDED] == 1, P[~PADDED, 1])
    close(ct.roc_auc_score(tokens, "flag", "p1", flatten=True, ignore=-100), expected)
    with pytest.raises(ct.CrosstallyError, match="into a frame"):
        ct.roc_auc_score(tokens, "flag", "p1")


def test_a_spark_vector(opened):
    spark = opened("spark")
    from pyspark.ml.functions import array_to_vector
    from pyspark.sql.functions import col, when

    vectors = spark.table(FRAME).withColumn("a.b", when(col("g") == 0, array_to_vector("p")))
    close(ct.log_loss(vectors, "y", "a.b", missing="drop"), sk.log_loss(Y[G == 0], P[G == 0]))


def test_every_function_takes_a_list():
    for function in (ct.threshold_table, ct.best_threshold, ct.calibration_table, ct.gains_table, ct.roc_curve):
        options = {"pos_label": 1, "output": "polars"}
        same_table(function(FRAME, "y", "p", **options), function(FRAME, "y", "p1", **options))
    same_table(ct.score_report(FRAME.lazy(), "y", "p").collect(), ct.score_report(FRAME, "y", "p"))
    frame = FRAME.with_columns(q=P[::-1], q1=P[::-1, 1])
    options = {"pos_label": 1, "metrics": ["roc_auc"]}
    same_table(ct.compare(frame, "y", "p", "q", **options), ct.compare(frame, "y", "p1", "q1", **options))
    same_table(
        ct.score_report(frame, "y", ["p", "q"], **options),
        ct.score_report(frame, "y", {"p": "p1", "q": "q1"}, **options),
    )
    options = {"ci": 0.9, "cluster": np.arange(ROWS) // 4}
    same_table(ct.score_report(FRAME, "y", "p", **options), ct.score_report(APART, "y", ["0", "1", "2"], **options))
    joined = ct.join(FRAME.select("y").with_row_index(), FRAME.select("p").with_row_index(), on="index")
    close(ct.log_loss(joined, "y", "p"), sk.log_loss(Y, P))
    mixed = pl.concat([FRAME.head(1).with_columns(p=[0.5, 0.5], g=pl.lit(9, pl.Int64)), FRAME])
    close(ct.log_loss(mixed, "y", "p", where="g < 9"), sk.log_loss(Y, P))


def test_the_command(run, tmp_path):
    FRAME.write_parquet(tmp_path / "a.parquet")
    shown = run("scores", "a.parquet", "name", "p", "--labels", ",".join(NAMES), "--format", "csv").stdout
    close(pl.read_csv(shown.encode())["log_loss"][0], sk.log_loss(Y, P))
    shown = run("scores", "a.parquet", "padded", "p", "--ignore=-100", "--pos-label", "1").stdout
    assert f"{PADDED.sum()} rows whose truth is ignored" in shown
    run("scores", "a.parquet", "y", "p", "--ignore", "0", "-o", "ignoring.html")
    run("scores", "a.parquet", "y", "p", "-o", "page.html", "--ci", "0.9", "--cluster", "w")
    assert "--split" in run("tally", "a.parquet", "y", "--score", "p", "--split", "|", "-o", "t.tally", status=2).stderr


@pytest.mark.parametrize("shape", [np.asarray, np.ndarray.tolist, sparse.csr_array, pd.DataFrame])
def test_a_one_hot_truth(shape):
    truth = np.eye(3, dtype=int)[Y]
    close(ct.log_loss(shape(truth), P, sample_weight=W), sk.log_loss(truth, P, sample_weight=W))
    close(ct.roc_auc_score(shape(truth), P), sk.roc_auc_score(truth, P))
    close(ct.roc_auc_score(shape(truth), P, multi_class="ovo"), sk.roc_auc_score(Y, P, multi_class="ovo"))
    close(ct.top_k_accuracy_score(shape(truth), P), sk.top_k_accuracy_score(Y, P))
    same_table(ct.score_report(shape(truth), P, output="polars"), ct.score_report(Y, P, output="polars"))


@pytest.mark.parametrize("average", AVERAGES)
@pytest.mark.parametrize("name", ["roc_auc_score", "average_precision_score"])
def test_sets_of_labels(name, average, tmp_path):
    ours, theirs = getattr(ct, name), getattr(sk, name)
    for weight in (None, W):
        expected = theirs(SETS, P, average=average, sample_weight=weight)
        for truth in (SETS, SETS.tolist(), SETS == 1, sparse.csr_matrix(SETS), pd.DataFrame(SETS, columns=NAMES)):
            close(ours(truth, P, average=average, sample_weight=weight), expected)
    truth, scores = pd.DataFrame(SETS, columns=NAMES), pd.DataFrame(P, columns=NAMES)
    close(ours(truth[sorted(NAMES)], scores, average=average, sample_weight=W), expected)
    frame = FRAME.with_columns(tags=pl.Series([np.array(NAMES)[row == 1].tolist() for row in SETS]))
    gaps = pl.concat(
        [frame, frame.head(2).with_columns(p=pl.Series([[0.1, None, 0.2], [0.1] * 3]), tags=pl.Series([["ant"], None]))]
    )
    for kind in ("list", "lazy", "ndjson"):
        options = {"labels": NAMES, "average": average, "by": "g", "missing": "drop", "output": "polars"}
        table = ours(SOURCES[kind](gaps, tmp_path), "tags", "p", **options)
        close(table[:, -1].to_numpy(), np.ravel([theirs(SETS[g == G], P[g == G], average=average) for g in (0, 1)]))
        assert average or table["label"].to_list() == NAMES * 2


@pytest.mark.parametrize("average", AVERAGES)
def test_the_support_of_sets(average):
    table = ct.roc_auc_score(SETS, P, average=average, by=G, support=True)
    assert (
        table["support"].tolist()
        == np.ravel([(g == G).sum() if average else SETS[g == G].sum(0) for g in (0, 1)]).tolist()
    )
    with pytest.raises(ct.CrosstallyError, match="intervals"):
        ct.roc_auc_score(SETS, P, average=average, by=G, ci=0.9)


def test_sets_in_several_batches(monkeypatch):
    monkeypatch.setattr(unpacking, "BATCH_ROWS", 25)
    for average in AVERAGES:
        expected = sk.average_precision_score(SETS, P, average=average, sample_weight=W)
        close(ct.average_precision_score(SETS, P, average=average, sample_weight=W), expected)


def test_the_partial_auc_of_sets():
    close(ct.roc_auc_score(SETS, P, max_fpr=0.3), sk.roc_auc_score(SETS, P, max_fpr=0.3))


def test_ignore_on_arrays_and_tallies():
    flag, kept = FRAME["flag"].to_numpy(), ~PADDED
    score = np.where(PADDED, np.where(G, np.nan, 7), P[:, 1])
    for name in ("roc_auc_score", "average_precision_score", "log_loss", "brier_score_loss"):
        expected = getattr(sk, name)(flag[kept], score[kept])
        close(getattr(ct, name)(flag, score, ignore=-100), expected)
        close(getattr(ct, name)(ct.score_tally(flag, score, ignore=-100)), expected)
        close(getattr(ct, name)(ct.score_tally(ct.score_tally(flag, score, pos_label=1), ignore=-100)), expected)
    close(ct.log_loss(FRAME["padded"], P, ignore=-100), sk.log_loss(Y[kept], P[kept]))
    before = ct.score_tally(flag, score, pos_label=1)
    close(ct.score_report(flag, score, ignore=-100, baseline=before)["roc_auc_delta"][0], 0)


def test_an_ignored_class_with_a_score_is_no_class():
    kept = Y > 0
    areas = [sk.roc_auc_score(Y[kept] == n, P[kept, n]) for n in (1, 2)]
    close(ct.roc_auc_score(Y, P, multi_class="ovr", average=None, ignore=0), areas)
    report = ct.score_report(FRAME, "name", "p", labels=NAMES, ignore="dog", averages="macro", ci=0.9)
    close(report["roc_auc"].to_numpy(), [*areas, np.mean(areas)])
    for draw in (plot.roc, plot.calibration):
        legend = draw(FRAME, "y", "p", ignore=0, ax=Figure().subplots()).get_legend_handles_labels()[1]
        assert [name[0] for name in legend if name[0].isdigit()] == ["1", "2"]
    assert report["roc_auc_low"].is_finite().all()
    close(report["log_loss"][0], sk.log_loss(Y[kept], P[kept], labels=[0, 1, 2]))


def test_ignore_in_a_database(warehouse):
    frame, options = FRAME.drop("p"), {"by": "g", "sample_weight": "w"}
    expected, table = ct.score_report(frame.filter(~PADDED), "flag", "p1", **options), warehouse.load(frame)
    same_table(ct.score_report(warehouse.table(frame), "flag", "p1", ignore=-100, output="polars", **options), expected)
    sql = ct.scores_sql(table, "flag", "p1", ignore=-100, dialect=warehouse.dialect, **options)
    same_table(warehouse.select(sql), expected)


@pytest.mark.parametrize("shape", [(12, 20), (4, 6, 10), (240, 1)])
def test_flatten(shape):
    kept, truth, flag = ~PADDED, FRAME["padded"].to_numpy().reshape(shape), FRAME["flag"].to_numpy().reshape(shape)
    options = {"flatten": True, "ignore": -100, "sample_weight": W[: shape[0]]}
    weight = W[: shape[0]].repeat(ROWS // shape[0])[kept]
    close(ct.log_loss(truth, P.reshape(*shape, 3), **options), sk.log_loss(Y[kept], P[kept], sample_weight=weight))
    expected = sk.roc_auc_score(Y[kept] == 1, P[kept, 1], sample_weight=weight)
    close(ct.roc_auc_score(flag, P[:, 1].reshape(shape), **options), expected)


def test_flatten_lists_of_equal_lengths(tmp_path):
    frame = FRAME.group_by("w", "g").agg("y", "p", "p1")
    for source in (frame, SOURCES["parquet"](frame, tmp_path), SOURCES["ndjson"](frame, tmp_path)):
        options = {"by": "g", "sample_weight": "w", "output": "polars"}
        for score, more in (("p", {}), ("p1", {"pos_label": 1})):
            expected = ct.score_report(FRAME, "y", score, **options, **more)
            same_table(ct.score_report(source, "y", score, flatten=True, **options, **more), expected)
    close(ct.roc_auc_score([[0, 1, 1], [0]], [[0.1, 0.9, 0.3], [0.4]], flatten=True), 0.75)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: ct.log_loss(FRAME, "name", "p"), "in labels"),
        (lambda: ct.log_loss(FRAME, "padded", "p"), "pass ignore"),
        (lambda: ct.log_loss(FRAME, "y", "p", labels=[0, 1]), "3 scores in a row"),
        (lambda: ct.log_loss([0, 1], [[0.5, 0.5], [1.0]]), "ragged"),
        (lambda: ct.log_loss(SETS, P), "roc_auc_score.*flatten"),
        (lambda: ct.score_report(SETS, P), "roc_auc_score.*flatten"),
        (lambda: ct.log_loss(Y.reshape(12, 20), P.reshape(12, 20, 3)), "flatten=True"),
        (lambda: ct.log_loss(Y.reshape(12, 20), P.reshape(12, 3, 20), flatten=True), "last dimension"),
        (lambda: ct.roc_auc_score(SETS * 2, P), "flatten=True"),
        (lambda: ct.roc_auc_score(SETS, P[:, 0]), "flatten=True"),
        (lambda: ct.roc_auc_score(SETS[:, :2], P), "2 columns"),
        (lambda: ct.roc_auc_score(SETS, P, ignore=-100), "flatten=True"),
        (lambda: ct.roc_auc_score(SETS, P, pos_label=2), "pos_label"),
        (lambda: ct.roc_auc_score(pl.Series(SETS.tolist()), P), "repeats"),
        (lambda: ct.roc_auc_score(Y == 1, P[:, 1], ignore=True, pos_label=True), "whose rows are ignored"),
        (lambda: ct.score_report(FRAME.with_columns(q="p"), "y", ["p", "q"]), "pos_label"),
        (lambda: ct.check(FRAME, "flag", "p1", require="roc_auc>0", split="|"), "split"),
        (lambda: ct.compare(FRAME, "flag", "p1", "w", metrics=["roc_auc"], split="|"), "split"),
        (lambda: ct.log_loss(ct.score_tally(FRAME, "y", "p"), flatten=True), "flatten"),
        (lambda: ct.scores_sql("t", "y", "p", flatten=True), "flatten"),
        (
            lambda: ct.check(
                FRAME,
                "y",
                "p",
                by="g",
                baseline=ct.score_tally(FRAME, "y", "p"),
                require=["roc_auc>0", "delta.support>=0"],
            ),
            "has no key 'g'",
        ),
    ],
)
def test_refusals(call, message):
    with pytest.raises(ct.CrosstallyError, match=message):
        call()


def test_a_baseline_tells_version_1_10_from_1_1(run, tmp_path):
    rows = {"old": "1.10,0,0.1\n1.10,1,0.9\n", "new": "1.1,0,0.8\n1.1,1,0.2\n"}
    for name, text in (rows | {"both": rows["old"] + rows["new"]}).items():
        (tmp_path / f"{name}.csv").write_text("v,y,p\n" + text)
    old, new, both = (tmp_path / f"{name}.csv" for name in ("old", "new", "both"))

    def deltas(source, baseline):
        return ct.score_report(source, "y", "p", by="v", baseline=baseline, output="polars")["roc_auc_delta"].to_list()

    assert deltas(new, ct.score_tally(old, "y", "p", by="v")) == [None]
    assert deltas(both, ct.score_tally(old, "y", "p", by="v")) == [None, 0]
    assert deltas(old, ct.score_tally(both, "y", "p", by="v")) == [0]
    for name in ("old", "both"):
        run("scores", f"{name}.csv", "y", "p", "--by", "v", "-o", f"{name}.json")
    assert deltas(old, tmp_path / "both.json") == [0]
    with pytest.raises(ct.CrosstallyError, match="score tally"):
        deltas(new, tmp_path / "old.json")
