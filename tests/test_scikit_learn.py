"""Metrics of labels equal scikit-learn's to 1e-12."""

import functools
import inspect
import math
import pickle
import re

import numpy as np
import polars as pl
import pytest
from helpers import LABEL_POOLS, close, predictions
from hypothesis import given
from hypothesis import strategies as st
from sklearn import metrics as sk
from sklearn.datasets import load_iris
from sklearn.linear_model import LogisticRegression
from sklearn.model_selection import GridSearchCV

import crosstally as ct
from crosstally.formulas.counts import METRICS

pytestmark = pytest.mark.filterwarnings("ignore:::sklearn")

ZERO_DIVISION = st.sampled_from([0.0, 1.0, math.nan])
AVERAGES = st.sampled_from([None, "macro", "weighted", "micro"])


def some_labels(data, pool):
    return data.draw(st.none() | st.lists(st.sampled_from(pool), min_size=1, unique=True))


@pytest.mark.parametrize("name", ["precision_score", "recall_score", "f1_score", "fbeta_score", "jaccard_score"])
@given(predictions(), AVERAGES, ZERO_DIVISION, st.data())
def test_class_scores(name, case, average, zero_division, data):
    pool, y, p, w = case
    options = {"average": average, "sample_weight": w, "labels": some_labels(data, pool)}
    # scikit-learn's Jaccard score takes no NaN.
    options["zero_division"] = 0.0 if name == "jaccard_score" and math.isnan(zero_division) else zero_division
    if name == "fbeta_score":
        options["beta"] = data.draw(st.sampled_from([0, 0.5, 2, math.inf]))
    close(getattr(ct, name)(y, p, **options), getattr(sk, name)(y, p, **options))


@given(predictions([[0, 1], [False, True], [-1, 1], ["no", "yes"]]), ZERO_DIVISION, st.data())
def test_binary(case, zero_division, data):
    pool, y, p, w = case
    options = {"pos_label": data.draw(st.sampled_from(pool)), "sample_weight": w, "zero_division": zero_division}
    expected = sk.precision_recall_fscore_support(y, p, average="binary", **options)
    ours = ct.precision_recall_fscore_support(y, p, **options)
    assert ours[3] is None
    close(ours[:3], expected[:3])


@given(predictions(), st.data())
def test_rates_from_the_one_against_rest_matrices(case, data):
    pool, y, p, w = case
    options = {"sample_weight": w, "labels": some_labels(data, pool)}
    tn, fp, fn, tp = sk.multilabel_confusion_matrix(y, p, **options).reshape(-1, 4).T.round(13)
    report = ct.classification_report(y, p, metrics=["tp", "fp", "fn", "tn"], **options)
    close(report.to_numpy().T, [tp, fp, fn, tn, tp + fn])
    shares = ct.classification_report(y, p, metrics=["selection_rate", "prevalence"], **options)
    close(shares.to_numpy().T[:2], [tp + fp, tp + fn] / (tp + fp + fn + tn))
    rates = {
        ct.specificity_score: (tn, fp),
        ct.npv_score: (tn, fn),
        ct.false_positive_rate: (fp, tn),
        ct.false_negative_rate: (fn, tp),
    }
    for function, (part, rest) in rates.items():
        with np.errstate(invalid="ignore"):
            close(function(y, p, zero_division=math.nan, **options), part / (part + rest))


@given(predictions())
def test_whole_matrix_scores(case):
    _, y, p, w = case
    close(ct.accuracy_score(y, p, sample_weight=w), sk.accuracy_score(y, p, sample_weight=w))
    close(ct.accuracy_score(y, p, False, sample_weight=w), sk.accuracy_score(y, p, normalize=False, sample_weight=w))
    close(ct.classification_error(y, p, sample_weight=w), sk.zero_one_loss(y, p, sample_weight=w))
    close(ct.balanced_accuracy_score(y, p, sample_weight=w), sk.balanced_accuracy_score(y, p, sample_weight=w))
    adjusted = sk.balanced_accuracy_score(y, p, sample_weight=w, adjusted=True)
    close(
        ct.balanced_accuracy_score(y, p, sample_weight=w, adjusted=True), adjusted if np.isfinite(adjusted) else np.nan
    )
    # With fractional weights, scikit-learn divides rounding errors where the coefficient is 0 / 0.
    whole = None if w is None else np.round(np.multiply(w, 10))
    close(ct.matthews_corrcoef(y, p, sample_weight=w), sk.matthews_corrcoef(y, p, sample_weight=whole))


@given(predictions(), st.sampled_from([None, "linear", "quadratic"]), st.data())
def test_kappa(case, weights, data):
    pool, y, p, w = case
    labels = some_labels(data, pool)
    options = {"weights": weights, "sample_weight": w, "labels": labels if labels and set(labels) & set(y) else None}
    close(ct.cohen_kappa_score(y, p, **options), sk.cohen_kappa_score(y, p, **options))


@given(predictions(), st.sampled_from([(True, "all"), (False, None), ("true", "true"), ("pred", "pred")]))
def test_confusion_matrix(case, normalised):
    _, y, p, w = case
    ours = ct.confusion_matrix(y, p, normalised[0], sample_weight=w)
    close(ours, sk.confusion_matrix(y, p, normalize=normalised[1], sample_weight=w))
    assert ours.dtype == (np.int64 if w is None and not normalised[0] else np.float64)


@given(predictions(LABEL_POOLS[:4]), st.integers(5, 7))
def test_text_report_is_the_familiar_one(case, digits):
    _, y, p, _ = case
    # With no row right, scikit-learn prints its supports as floats.
    y, p = [y[0], *y], [y[0], *p]
    ours, theirs = ct.format_report(y, p, digits=digits), sk.classification_report(y, p, digits=digits)
    # A score that ends in exactly 5 may round either way.
    assert re.sub(r"\d\b", "0", ours).partition("\nOnly predicted")[0] == re.sub(r"\d\b", "0", theirs)


@pytest.mark.parametrize(
    ("file", "columns", "rows", "classes", "figures"),
    [
        ("hpc_cv.csv", ("obs", "pred"), 3467, 4, (0.708682, 0.570451, 0.685799)),
        ("pathology.csv", ("pathology", "scan"), 344, 2, (0.828488, 0.766731, 0.826744)),
        ("imagenet_val.parquet", ("y", "yhat"), 50_000, 1000, (0.727320, 0.720482, 0.720482)),
        ("cifar10_test.parquet", ("y", "yhat"), 10_000, 10, (0.929400, 0.929491, 0.929491)),
        ("imdb_test.parquet", ("y", "yhat"), 25_000, 2, (0.895760, 0.895759, 0.895759)),
    ],
)
def test_real_tables(real, engine, file, columns, rows, classes, figures):
    counted = ct.tally(real / file, *columns, engine=engine)
    assert (counted.rows, len(ct.f1_score(counted))) == (rows, classes)
    close([ct.accuracy_score(counted), ct.f1_score(counted, "macro"), ct.f1_score(counted, "weighted")], figures, 5e-7)


def test_yardsticks_published_values(real, engine):
    counted = ct.tally(real / "hpc_cv.csv", "obs", "pred", engine=engine)
    close(ct.precision_score(counted, "macro"), 0.631422, 5e-7)
    ours = [ct.recall_score(counted, "macro"), ct.cohen_kappa_score(counted), ct.matthews_corrcoef(counted)]
    close(ours, [0.56033964, 0.50824843, 0.51530814], 5e-9)


def test_declared_order_sets_the_distances_of_kappa():
    order = ["low", "mid", "high"]
    y, p = ["low", "mid", "high", "high", "low"], ["mid", "mid", "low", "high", "low"]
    ordered = [pl.Series(values, dtype=pl.Enum(order)) for values in (y, p)]
    close(
        ct.cohen_kappa_score(*ordered, weights="quadratic"),
        sk.cohen_kappa_score(y, p, labels=order, weights="quadratic"),
    )


PROBABILITIES = {"response_method": "predict_proba"}
SCORERS = {
    **dict.fromkeys(["accuracy_score", "balanced_accuracy_score", "matthews_corrcoef", "cohen_kappa_score"], ({},)),
    **dict.fromkeys(["precision_score", "recall_score", "f1_score", "jaccard_score"], ({"average": "macro"},)),
    "fbeta_score": ({"average": "weighted", "beta": 2},),
    **dict.fromkeys(["average_precision_score", "log_loss", "brier_score_loss"], (PROBABILITIES,)),
    "roc_auc_score": (PROBABILITIES | {"multi_class": "ovr"}, {"response_method": "decision_function"}),
    "top_k_accuracy_score": (PROBABILITIES | {"k": 1},),
}


@pytest.mark.parametrize("classes", [(0, 1), (1, 2), (-1, 1), (2, 5), (False, True), ("a", "b"), (1, 2, 3)], ids=str)
def test_make_scorer(classes):
    """Wherever scikit-learn answers we give its value, and where it refuses we do not answer for another class."""
    x, y = load_iris(return_X_y=True)
    x, y = x[:, :2], np.array(classes)[np.minimum(2 - y, len(classes) - 1)]
    model, compared = LogisticRegression().fit(x, y), 0
    for name, variants in SCORERS.items():
        takes_positive = len(classes) == 2 and "pos_label" in inspect.signature(getattr(sk, name)).parameters
        binary = {"average": "binary"} if "average" in variants[0] else {}
        positives = [variants[0] | binary | {"pos_label": label} for label in classes] if takes_positive else []
        for options in (*variants, *positives):
            ours, theirs = (sk.make_scorer(getattr(module, name), **options) for module in (ct, sk))
            try:
                expected = theirs(model, x, y)
            except ValueError:
                if "response_method" in options:
                    with pytest.raises(ValueError, match=r"pos_label|multi_class"):
                        ours(model, x, y)
            else:
                close(ours(model, x, y), expected)
                compared += 1
    assert compared >= 8


@pytest.mark.parametrize("scale", [1e-100, 1e100])
def test_the_scale_of_the_weights_changes_no_score(scale):
    y, p, w = [0, 1, 2, 2, 1, 0], [0, 2, 2, 2, 1, 1], np.array([1, 2, 3, 1, 2, 3])
    shares = [name for name, metric in METRICS.items() if not metric.counts_rows]
    scaled, plain = (ct.classification_report(y, p, sample_weight=v, metrics=shares, ci=0.9) for v in (w * scale, w))
    close(scaled.drop(columns="support"), plain.drop(columns="support"), 1e-6)
    close(ct.matthews_corrcoef(y, p, sample_weight=w * scale), sk.matthews_corrcoef(y, p, sample_weight=w))
    for function in (ct.matthews_corrcoef, functools.partial(ct.roc_auc_score, pos_label=1)):
        with pytest.raises(ct.CrosstallyError, match="Multiply or divide them all"):
            function(y, p, sample_weight=w * scale**2)


def test_grid_search_in_worker_processes():
    x, y = load_iris(return_X_y=True)
    assert pickle.loads(pickle.dumps(ct.f1_score)) is ct.f1_score
    searches = [
        GridSearchCV(LogisticRegression(), {"C": [0.001, 1]}, scoring=sk.make_scorer(f1, average="binary"), n_jobs=2)
        for f1 in (ct.f1_score, sk.f1_score)
    ]
    close(*(search.fit(x, y == 1).cv_results_["mean_test_score"] for search in searches))


@pytest.mark.parametrize("kind", ["parquet", "csv"])
def test_a_weighted_kappa_never_ranks_a_files_words_by_the_alphabet(kind, tmp_path):
    order, path = ["low", "mid", "high"], tmp_path / f"rows.{kind}"
    y, p = ["low", "mid", "high", "high", "low"], ["mid", "mid", "mid", "high", "low"]
    getattr(pl.DataFrame({"y": y, "p": p}).cast(pl.Enum(order)), f"write_{kind}")(path)
    with pytest.raises(ct.CrosstallyError, match="List them in labels"):
        ct.cohen_kappa_score(path, "y", "p", weights="linear")
    options = {"weights": "linear", "labels": order}
    close(ct.cohen_kappa_score(path, "y", "p", **options), sk.cohen_kappa_score(y, p, **options))
