"""Sets of labels, against scikit-learn and by the laws that tie their forms together."""

import numpy as np
import pandas as pd
import polars as pl
import pytest
from helpers import spied
from scipy import sparse
from sklearn import metrics as sk

import crosstally as ct
from crosstally.engines import set_columns, sets

TRUTH, GUESS = [[1, 0, 1], [0, 1, 0], [1, 1, 0]], [[1, 0, 0], [0, 1, 0], [1, 1, 1]]
AVERAGES = [None, "micro", "macro", "weighted", "samples"]
SCORES = ["precision_score", "recall_score", "f1_score", "jaccard_score"]

pytestmark = pytest.mark.filterwarnings("ignore::sklearn.exceptions.UndefinedMetricWarning")


def matrices(seed, rows=None, classes=None):
    """Lopsided on purpose: some labels never occur, and some rows are empty."""
    random = np.random.default_rng(seed)
    rows, classes = rows or int(random.integers(1, 300)), classes or int(random.integers(2, 12))
    truth = random.random((rows, classes)) < random.random(classes) ** 3
    return truth.astype(int), (truth ^ (random.random((rows, classes)) < random.random(classes) ** 3 / 2)).astype(int)


def lists(matrix, names=None):
    return pl.Series([[c if names is None else names[c] for c in row.nonzero()[0].tolist()] for row in matrix])


def report(*arguments, **options):
    options = {"averages": ["micro", "macro", "weighted", "samples"], "output": "polars", **options}
    return ct.classification_report(*arguments, **options)


def same(a, b):
    assert a.columns == b.columns
    for name in a.columns:
        if a[name].dtype.is_float():
            np.testing.assert_allclose(a[name].to_numpy(), b[name].to_numpy(), rtol=1e-10, atol=1e-12, err_msg=name)
        else:
            assert a[name].to_list() == b[name].to_list(), name


def test_a_small_case_worked_by_hand():
    assert ct.f1_score(TRUTH, GUESS, average="micro") == pytest.approx(0.8)
    assert ct.f1_score(TRUTH, GUESS, average="samples") == pytest.approx((2 / 3 + 1 + 0.8) / 3)
    assert ct.accuracy_score(TRUTH, GUESS) == pytest.approx(1 / 3)
    assert ct.hamming_loss(TRUTH, GUESS) == pytest.approx(2 / 9)


@pytest.mark.parametrize("seed", range(12))
def test_every_average_equals_scikit_learn(seed):
    truth, guess = matrices(seed)
    weights = np.random.default_rng(seed).random(len(truth)) if seed % 2 else None
    for name in SCORES:
        for average in AVERAGES:
            for undefined in (0, 1, np.nan)[: 2 if name == "jaccard_score" else 3]:
                options = {"average": average, "sample_weight": weights, "zero_division": undefined}
                ours, theirs = (getattr(module, name)(truth, guess, **options) for module in (ct, sk))
                np.testing.assert_allclose(ours, theirs, atol=1e-12, err_msg=f"{name} {average} {undefined}")
    for name in ("accuracy_score", "hamming_loss", "multilabel_confusion_matrix"):
        ours, theirs = (getattr(module, name)(truth, guess, sample_weight=weights) for module in (ct, sk))
        np.testing.assert_allclose(ours, theirs, atol=1e-9, err_msg=name)
    ours, theirs = (
        m.multilabel_confusion_matrix(truth, guess, sample_weight=weights, samplewise=True) for m in (ct, sk)
    )
    np.testing.assert_allclose(ours, theirs)


@pytest.mark.parametrize("average", AVERAGES[:-1])
def test_some_labels_equal_scikit_learn(average):
    truth, guess = matrices(3, 200, 6)
    ours, theirs = (m.f1_score(truth, guess, labels=[4, 0, 2], average=average, zero_division=0) for m in (ct, sk))
    np.testing.assert_allclose(ours, theirs)


def test_the_report_is_scikit_learns():
    truth, guess = matrices(5, 200, 5)
    theirs = sk.classification_report(truth, guess, output_dict=True)
    ours = report(truth, guess).select("precision", "recall", "f1", "support")
    np.testing.assert_allclose(ours.to_numpy(), [list(row.values()) for row in theirs.values()])


@pytest.mark.parametrize("seed", range(6))
def test_lists_sparse_matrices_and_frames_equal_dense_matrices(seed):
    truth, guess = matrices(seed, 150, 7)
    options = {"labels": range(7), "ci": 0.9}
    expected = report(truth, guess, **options)
    forms = [lists, sparse.csr_matrix, sparse.coo_array, sparse.csc_array, pd.DataFrame, pl.Series]
    for form in [*forms, lambda m: m.astype(bool), lambda m: m.astype(np.float32), np.asfortranarray]:
        same(report(form(truth), form(guess), **options), expected)
    same(report(sparse.csr_array(truth), guess, **options), expected)
    same(report(lists(truth).to_list(), lists(guess).to_pandas(), **options), expected)


@pytest.mark.parametrize("classes", [3, 255, 256, 700])
def test_summing_columns_runs_and_equals_sorting(classes, monkeypatch):
    truth, guess = matrices(classes, 3000, classes)
    truth[0] = guess[0] = 1
    calls, by_columns = [], sets._by_columns
    monkeypatch.setattr(sets, "_by_columns", lambda *pair: calls.append(1) or by_columns(*pair))
    fast = report(truth, guess, ci=0.95)
    assert calls
    if classes < sets._MOST_MARKED:
        calls.clear()
        same(report(lists(truth), lists(guess), ci=0.95), fast)
        assert calls
    calls.clear()
    same(report(truth, guess, ci=0.95, counts=np.ones(len(truth), int)), fast)
    assert not calls


def test_long_columns_of_lists_are_coded_and_score_the_same(monkeypatch):
    names = ["a", "B", "b", "a label of more than twelve bytes", "z"]
    pair = [lists(matrix, names) for matrix in matrices(2, 300, 5)]
    expected, ran = report(*pair), spied(monkeypatch, set_columns, "recoded")
    long = report(*(side[np.arange(300).repeat(1000)] for side in pair))
    assert ran == [True, True]
    same(long.drop("support"), expected.drop("support"))


def test_frames_are_matched_by_name():
    truth, guess = (pd.DataFrame(matrix, columns=["c", "a", "b"]) for matrix in (TRUTH, GUESS))
    assert report(truth, guess[["b", "c", "a"]])["label", "f1"].rows()[:3] == [("c", 1), ("a", 1), ("b", 0)]
    with pytest.raises(ct.CrosstallyError, match="has the columns"):
        report(truth, guess.rename(columns={"a": "z"}))


def table(seed=0, rows=400):
    truth, guess = matrices(seed, rows, 5)
    truth[:5] = np.eye(5)
    random, names = np.random.default_rng(seed), ["é", "b b", "c", "d", "e"]
    columns = {"y": lists(truth, names), "p": lists(guess, names), "g": random.integers(0, 3, rows)}
    return pl.DataFrame(columns | {"w": random.random(rows), "n": random.integers(0, 4, rows)})


def test_a_group_is_scored_as_its_own_table():
    rows = table()
    grouped = report(rows, "y", "p", by="g", sample_weight="w", ci=0.95)
    for (key,), part in rows.group_by("g"):
        same(grouped.filter(g=key).drop("g"), report(part, "y", "p", sample_weight="w", ci=0.95))


def test_counts_are_repeated_rows():
    rows = table()
    repeated = rows[np.arange(rows.height).repeat(rows["n"])]
    same(*(report(r, "y", "p", counts=n, ci=0.95) for r, n in ((rows, "n"), (repeated, None))))


@pytest.mark.parametrize("suffix", ["parquet", "ndjson", "arrow", "csv", "lazy", "arrow table", "pandas"])
def test_every_local_source_gives_the_frames_report(suffix, tmp_path):
    rows, path, split = table(), tmp_path / f"rows.{suffix}", None
    if suffix == "csv":
        rows.with_columns(pl.col("y", "p").list.join(" | ")).write_csv(path)
        split = "|"
    elif writer := {"parquet": rows.write_parquet, "ndjson": rows.write_ndjson, "arrow": rows.write_ipc}.get(suffix):
        writer(path)
    else:
        path = {"lazy": rows.lazy, "arrow table": rows.to_arrow, "pandas": rows.to_pandas}[suffix]()
    same(report(path, "y", "p", by="g", split=split), report(rows, "y", "p", by="g"))


def test_a_csv_row_with_no_labels_on_either_side_is_a_match(tmp_path):
    (path := tmp_path / "tags.csv").write_text("id,y,p\n1,a|b,a\n2,,\n3,b,b\n4,,\n,,\n")
    assert ct.accuracy_score(path, "y", "p", split="|") == 0.75
    path.write_text("y,p\na|b,a\n,\n")
    with pytest.raises(ct.CrosstallyError, match="blank line or a row with no labels"):
        ct.accuracy_score(path, "y", "p", split="|")


def test_tallies_add_up_save_and_roll_up(tmp_path):
    rows = pl.concat([table(), table().head(1).with_columns(y=pl.lit(["only here"]))])
    parts = [ct.tally(part, "y", "p", by="g", sample_weight="w") for part in rows.iter_slices(100)]
    sum(parts).save(path := tmp_path / "tags.parquet")
    total = ct.Tally.load(path)
    assert total.rows == rows.height
    whole = report(rows, "y", "p", sample_weight="w", ci=0.95)
    same(report(total.rollup(), ci=0.95), whole)
    assert ct.hamming_loss(total.rollup()) == pytest.approx(ct.hamming_loss(rows, "y", "p", sample_weight="w"))
    with pytest.raises(ct.CrosstallyError, match="do not add up"):
        total.rollup() + ct.tally(["a"], ["a"], sample_weight=[1.0])


def test_an_empty_list_is_no_labels_and_a_null_is_missing():
    rows = pl.DataFrame({"y": [["a"], [], None, ["a"], []], "p": [["a"], [], ["a"], None, None]})
    with pytest.raises(ct.CrosstallyError, match=r"'y'.* 1 row"):
        ct.accuracy_score(rows, "y", "p")
    assert ct.accuracy_score(rows, "y", "p", missing="drop") == 1
    assert ct.accuracy_score(rows, "y", "p", missing="wrong") == 0.5
    assert ct.recall_score(rows, "y", "p", missing="wrong", average="micro") == 0.5
    assert ct.precision_score(rows, "y", "p", missing="wrong", average="micro") == 1


def test_a_threshold_reads_a_matrix_of_scores():
    truth, _ = matrices(1, 100, 4)
    scores = np.random.default_rng(1).random(truth.shape).astype(np.float32)
    same(report(truth, scores, threshold=0.3), report(truth, scores >= 0.3))


def test_gates_and_pages_work_on_sets():
    counted = ct.tally(table(), "y", "p")
    assert ct.check(counted, require="samples.f1>=0.01")
    assert not ct.check(counted, require="class[c].recall>1")
    page = counted._repr_html_()
    assert "b b" in page
    assert "Confusion matrix" not in page


def test_sparse_input_never_grows_with_rows_times_labels():
    rows, classes = 300_000, 100_000
    random = np.random.default_rng(0)
    first = random.integers(0, classes, rows)
    truth, guess = (
        sparse.csr_array((np.ones(rows, np.int8), column, np.arange(rows + 1)), shape=(rows, classes))
        for column in (first, np.where(random.random(rows) < 0.8, first, 0))
    )
    assert ct.f1_score(truth, guess, average="macro") == pytest.approx(sk.f1_score(truth, guess, average="macro"))


@pytest.mark.parametrize(("scope", "metric"), [*((scope, "f1") for scope in AVERAGES[1:]), ("macro", "accuracy")])
@pytest.mark.parametrize("together", [0.0, 0.9])
def test_intervals_cover_when_a_rows_labels_fail_together(scope, metric, together):
    random, draws, rows, classes = np.random.default_rng(7), 400, 250, 8

    def sample(size):
        truth = random.random((size, classes)) < np.linspace(0.15, 0.6, classes)
        lot = np.where(random.random((size, 1)) < together, random.random((size, 1)), random.random((size, classes)))
        return truth, truth ^ (lot < 0.15)

    def figures(*pair, **options):
        return report(*pair, **options).filter(scope=scope)

    true = figures(*sample(400_000))[metric].item()
    found = figures(*sample(draws * rows), by=np.arange(draws).repeat(rows), ci=0.95)
    assert 0.925 <= ((found[f"{metric}_low"] <= true) & (true <= found[f"{metric}_high"])).mean() <= 0.99


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: ct.f1_score([["a", "a"]], [["a"]], average="micro"), "repeats.*flatten"),
        (lambda: ct.f1_score([[0, 2], [1, 2]], [0, 1], average="micro"), "exactly one class.*flatten"),
        (lambda: ct.f1_score(np.array([[0, 2], [1, 2]]), np.eye(2), average="micro"), "more than 0 and 1.*flatten"),
        (lambda: ct.f1_score(np.eye(2), np.full((2, 2), 0.3), average="micro"), "threshold"),
        (lambda: ct.f1_score(np.eye(3), np.eye(3)[:, :2], average="micro"), "has the columns"),
        (lambda: ct.f1_score(np.ones((2, 2, 2)), np.ones((2, 2, 2)), average="micro"), r"\(2, 2, 2\).*flatten"),
        (lambda: ct.f1_score([[1, 2], [3]], [1, 3], average="micro"), "ragged"),
        (lambda: ct.f1_score([["a", None]], [["a"]], average="micro"), "missing one"),
        (lambda: ct.f1_score(TRUTH, GUESS, average="binary"), "no one positive"),
        (lambda: ct.f1_score([0, 1], [0, 1], average="samples"), "Only sets"),
        (lambda: ct.f1_score(TRUTH, GUESS, average="samples", labels=[0]), "all its labels"),
        (lambda: ct.confusion_matrix(TRUTH, GUESS), "multilabel_confusion_matrix"),
        (lambda: ct.find_slices(table(), "y", "p", over="g"), "one label each"),
        (lambda: ct.find_slices(ct.tally(table(), "y", "p", by="g")), "no meaning"),
        (lambda: ct.explain_change(*[ct.tally(table(), "y", "p", by="g")] * 2), "no meaning"),
        (lambda: ct.disparity(table(), "y", "p", by="g"), "no meaning"),
        (lambda: ct.cohen_kappa_score(TRUTH, GUESS), "no meaning"),
        (lambda: ct.matthews_corrcoef(TRUTH, GUESS), "no meaning"),
        (lambda: ct.balanced_accuracy_score(TRUTH, GUESS), "no meaning"),
        (lambda: ct.accuracy_score(TRUTH, GUESS, ignore=0), "flatten"),
        (lambda: ct.accuracy_score([1, 2], [1, 2], split="|"), "split cuts text"),
    ],
)
def test_what_has_no_one_reading_is_refused(call, message):
    with pytest.raises(ct.CrosstallyError, match=message):
        call()


@pytest.mark.parametrize("seed", range(4))
def test_the_new_functions_on_single_labels_equal_scikit_learn(seed):
    random = np.random.default_rng(seed)
    truth, guess, weights = random.integers(0, 4, 90), random.integers(0, 4, 90), random.random(90)
    for name, a, b in [
        ("hamming_loss", truth, guess),
        ("multilabel_confusion_matrix", truth, guess),
        ("class_likelihood_ratios", truth % 2, guess % 2),
    ]:
        np.testing.assert_allclose(*(getattr(m, name)(a, b, sample_weight=weights) for m in (ct, sk)), err_msg=name)


def test_lists_of_zeros_and_ones_are_never_misread():
    matrix = np.array(TRUTH)
    assert ct.accuracy_score(matrix, pd.Series(list(matrix))) == 1
    assert ct.accuracy_score(pl.Series(matrix[:, :2]), pl.Series(matrix[:, :2].tolist())) == 1
    assert ct.recall_score([{0, 1}, {0, 1}], [{0, 1}, {0, 1}]).tolist() == [1, 1]
    with pytest.raises(ct.CrosstallyError, match="type Array"):
        ct.accuracy_score(pl.Series([[0, 1], [1, 0]]), pl.Series([[1, 0], [1, 0]]))
    with pytest.raises(ct.CrosstallyError, match="as sets"):
        ct.tally([[0, 1]], [[1, 0]]) + ct.tally([[0, 2]], [[2, 0]])


def test_a_row_with_no_partner_is_missing_and_not_empty(tmp_path):
    (truth := tmp_path / "a.csv").write_text("id,y\n1,a|b\n2,a\n3,\n")
    (guess := tmp_path / "b.csv").write_text("id,p\n1,b|a\n9,b\n3,\n")
    both = ct.join(truth, guess, on="id")
    assert ct.tally(both, "y", "p", split="|").rows == 4
    assert ct.accuracy_score(both, "y", "p", split="|", missing="drop") == 1
    with pytest.raises(ct.CrosstallyError, match="1 row"):
        ct.accuracy_score(both, "y", "p", split="|")


def test_a_listed_word_for_missing_is_a_label_in_split_text(tmp_path):
    (path := tmp_path / "a.csv").write_text("y,p,g,id\n" + "NA,NA,ab,1\n,,,1\n" * 1000)
    table = ct.recall_score(path, "y", "p", "micro", split="|", labels=["NA"], by="g", output="polars")
    assert table.rows() == [("ab", 1), (None, 0)]


def test_a_part_with_nothing_but_nulls(tmp_path):
    (tmp_path / "1.ndjson").write_text('{"y": ["a"], "p": ["a"]}\n')
    (tmp_path / "2.ndjson").write_text('{"y": null, "p": null}\n')
    assert ct.accuracy_score(tmp_path, "y", "p", missing="drop") == 1
    assert ct.tally(tmp_path, "y", "p").rows == 2


def test_no_prediction_is_a_miss_even_where_there_are_no_labels():
    rows = pl.DataFrame({"y": [["a"], []], "p": [["a"], None]})
    assert ct.f1_score(rows, "y", "p", "samples", missing="wrong", zero_division=1) == 0.5
