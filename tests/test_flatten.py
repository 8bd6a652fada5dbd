"""Tokens and pixels: `flatten` and `ignore` give what masking by hand gives."""

import numpy as np
import polars as pl
import pytest
from scipy import sparse
from sklearn import metrics as sk

import crosstally as ct
from crosstally.engines import shapes

TRUTH, GUESS = [[0, 1, 2, -100], [1, 0, -100, -100]], [[0, 1, 1, 0], [1, 0, 1, 2]]


def test_a_small_case_worked_by_hand():
    assert ct.accuracy_score(TRUTH, GUESS, flatten=True, ignore=-100) == pytest.approx(0.8)
    assert ct.f1_score(TRUTH, GUESS, average="macro", flatten=True, ignore=-100) == pytest.approx(0.6)
    assert "3 rows whose truth is ignored" in ct.format_report(TRUTH, GUESS, flatten=True, ignore=-100)


@pytest.mark.parametrize("shape", [(40,), (9, 30), (6, 20, 15), (5, 1, 4, 3), (30, 1), (3, 300, 300)])
@pytest.mark.parametrize(("dtype", "void"), [(np.uint8, 255), (np.int64, -100), (np.float32, -1)])
def test_flattened_arrays_equal_masking_by_hand(shape, dtype, void, monkeypatch):
    monkeypatch.setattr(shapes, "_ELEMENTS", 100)
    random = np.random.default_rng(len(shape))
    truth, guess = (random.integers(0, 4, shape).astype(dtype) for _ in range(2))
    truth[random.random(shape) < 0.2] = void
    weights, kept = random.random(shape[0]), truth != void
    each = np.broadcast_to(weights.reshape(-1, *[1] * (len(shape) - 1)), shape)
    for given, by_hand in ((None, None), (weights, each[kept]), (each, each[kept])):
        ours = ct.jaccard_score(truth, guess, average="macro", flatten=True, ignore=void, sample_weight=given)
        assert ours == pytest.approx(sk.jaccard_score(truth[kept], guess[kept], average="macro", sample_weight=by_hand))


@pytest.mark.parametrize("source", ["frame", "parquet", "ndjson"])
def test_ragged_lists_equal_the_exploded_table(source, tmp_path):
    random = np.random.default_rng(0)
    lengths = random.integers(0, 9, 200)
    y, p = ([random.choice(["O", "B", "I", "pad"][:k], n).tolist() for n in lengths] for k in (4, 3))
    rows = pl.DataFrame({"y": y, "p": p, "g": random.integers(0, 3, 200), "w": random.random(200)})
    flat = rows.filter(lengths > 0).explode("y", "p").filter(pl.col("y") != "pad")
    if source != "frame":
        getattr(rows, f"write_{source}")(rows := tmp_path / f"rows.{source}")
    ours = ct.confusion_counts(rows, "y", "p", by="g", sample_weight="w", flatten=True, ignore="pad", output="polars")
    theirs = ct.confusion_counts(flat, "y", "p", by="g", sample_weight="w")
    assert ours[:, :-1].equals(theirs[:, :-1])
    np.testing.assert_allclose(ours[:, -1], theirs[:, -1])


def test_predicting_an_ignored_value_is_a_miss_and_no_class():
    report = ct.classification_report(
        [0, 0, 1, 9, 8], [0, 9, 1, 9, 0], ignore=[8, 9], averages=["micro"], output="polars"
    )
    assert report["label"].drop_nulls().to_list() == [0, 1]
    assert report["recall"].to_list() == pytest.approx([0.5, 1, 2 / 3])
    assert report["precision"].to_list()[:2] == [1, 1]


def test_a_threshold_takes_no_notice_of_ignored_rows():
    scores = [[0.9, 0.2, 0.9], [0.6, 0.1, 0.3]]
    truth = [[1, 0, 255], [0, 255, 1]]
    assert ct.precision_score(truth, scores, average="binary", threshold=0.5, flatten=True, ignore=255) == 0.5


def test_a_null_row_of_predictions_misses_each_element():
    rows = pl.DataFrame({"y": [[1, 2], [1, 2, 3], None], "p": [[1, 2], None, [1]]})
    assert ct.accuracy_score(rows, "y", "p", flatten=True, missing="wrong") == 0.4


def test_a_saved_tally_remembers_what_it_ignores(tmp_path):
    ct.tally(TRUTH, GUESS, flatten=True, ignore=-100).save(path := tmp_path / "tokens.parquet")
    assert ct.accuracy_score(ct.Tally.load(path)) == pytest.approx(0.8)
    with pytest.raises(ct.CrosstallyError, match="same ignore"):
        ct.Tally.load(path) + ct.tally([0], [0])


def test_a_training_loop_keeps_a_tally_of_one_size():
    random, total, hits = np.random.default_rng(0), 0, 0
    for _ in range(1200):
        truth, guess = random.integers(0, 5, (2, 4, 8))
        total, hits = total + ct.tally(truth, guess, flatten=True), hits + (truth == guess).sum()
    assert ct.accuracy_score(total) == pytest.approx(hits / (1200 * 32))
    assert total.cells.frame.height <= 25
    assert len(total.cells.origins) <= 501


@pytest.mark.parametrize(
    ("truth", "guess", "message"),
    [
        ([[1, 2], [3]], [[1], [2, 3]], "ragged lists.* 2 and 1 elements"),
        (np.ones((2, 3, 4)), np.ones((2, 4, 3)), r"shapes must be equal"),
        (np.ones((2, 3)), np.ones((2, 3, 5)), "class that wins"),
        (np.ones((2, 3)), np.ones(2), "single values"),
    ],
)
def test_unequal_shapes_are_refused(truth, guess, message):
    with pytest.raises(ct.CrosstallyError, match=message):
        ct.accuracy_score(truth, guess, flatten=True)


def test_elements_that_have_no_place_are_refused():
    frame = pl.DataFrame({"a": [1, 0], "b": [0, 0]})
    for pair in ((frame, frame["b", "a"]), [sparse.csr_array(frame.to_numpy())] * 2):
        with pytest.raises(ct.CrosstallyError, match="by their place"):
            ct.accuracy_score(y_true=pair[0], y_pred=pair[1], flatten=True)


def test_an_empty_token_keeps_its_place():
    assert ct.accuracy_score(["a||b", ""], ["a|b|", ""], split="|", flatten=True, missing="wrong") == 0.5
