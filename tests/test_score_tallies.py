"""Score tallies: they add up across engines, answer every question of scores, and their bound holds."""

import json
import math

import numpy as np
import polars as pl
import pytest
from helpers import close, same_table, spied
from sklearn import metrics as sk
from test_scores import CALLS, CLASSES, three_classes

import crosstally as ct
from crosstally.cli.commands import command
from crosstally.engines.ranking import local
from crosstally.sources.files import Files

SHAPES = {
    "usual": lambda logit: 1 / (1 + np.exp(-logit)),
    "saturated": lambda logit: 1 / (1 + np.exp(-12 * logit)),
    "saturated float32": lambda logit: (1 / (1 + np.exp(-12 * logit))).astype(np.float32),
    "rare": lambda logit: np.exp(logit - 14),
    "narrow": lambda logit: 0.5 + logit / 1e4,
    "logit": lambda logit: 5 * logit,
    "integer": lambda logit: (2000 * logit).astype(int),
    "infinite": lambda logit: np.where(abs(logit) > 2, logit * math.inf, logit * 1e299),
    "tiny": lambda logit: logit * 1e-300,
}


def shaped(shape, rows=20_000):
    random = np.random.default_rng(0)
    y = (random.random(rows) < (0.01 if shape == "rare" else 0.4)).astype(int)
    score = SHAPES[shape](random.normal(y - 0.5))
    return pl.DataFrame({"y": y, "p": score, "w": random.exponential(size=rows), "day": random.integers(3, size=rows)})


class Tallying:
    """The functions of scores, each given a tally of the columns in place of them."""

    def __getattr__(self, name):
        def function(table, y, score, *, by=None, sample_weight=None, pos_label=None, **options):
            tally = ct.score_tally(table, y, score, by=by, sample_weight=sample_weight, pos_label=pos_label)
            return getattr(ct, name)(tally, **options)

        return function


@pytest.mark.parametrize("call", CALLS)
def test_tied_scores_lose_nothing(call, monkeypatch):
    options = {"by": "region", "sample_weight": "w", "missing": "drop", "output": "polars"}
    expected = CALLS[call](three_classes(), **options)
    monkeypatch.setattr("test_scores.ct", Tallying())
    monkeypatch.setattr(local, "_PIECE_ROWS", 150)
    if call in ("top k", "samples ap"):
        with pytest.raises(ct.CrosstallyError, match="keeps each column apart"):
            CALLS[call](three_classes(), **options)
    else:
        same_table(CALLS[call](three_classes(), **options), expected)


@pytest.mark.parametrize("shape", ["usual", "saturated float32"])
def test_losses_are_exact_and_curves_have_exact_points(shape):
    frame = shaped(shape)
    tally = ct.score_tally(frame, "y", "p", by="day").rollup()
    for function in (ct.log_loss, ct.brier_score_loss):
        close(function(tally), function(frame, "y", "p"))
    exact = ct.threshold_table(frame, "y", "p")
    banded = ct.threshold_table(tally, output="polars")
    assert 1000 < banded.height < exact.height
    same_table(banded, exact.join(banded, "threshold", "semi").sort("threshold"))
    cuts = ct.threshold_table(tally, thresholds=np.linspace(0.1, 0.9, 41), output="polars")
    close(cuts["threshold"], np.linspace(0.1, 0.9, 41), 4e-4)
    same_table(cuts, ct.threshold_table(frame, "y", "p", thresholds=cuts["threshold"]))


@pytest.mark.parametrize("shape", SHAPES)
def test_every_database_counts_the_same_bands(warehouse, shape):
    frame = shaped(shape, 300)
    frame = frame.filter(pl.col("p").is_finite()) if warehouse.dialect in ("mysql", "clickhouse") else frame
    # MySQL prints a float32 short, and SQLite has none.
    frame = frame.cast({pl.Float32: pl.Float64}) if warehouse.dialect in ("mysql", "sqlite") else frame
    theirs, ours = (ct.score_tally(t, "y", "p", by="day", sample_weight="w") for t in (warehouse.table(frame), frame))
    same_table(theirs.to_polars(), ours.to_polars())
    same_table((theirs + ours).to_polars(), (ours + ours).to_polars())


def test_every_database_counts_several_columns_with_gaps(warehouse):
    frame = three_classes().with_columns(pl.col("cat").fill_null(math.nan))
    theirs, ours = (ct.score_tally(t, "y", CLASSES, by="region") for t in (warehouse.table(frame), frame))
    same_table(theirs.to_polars(), ours.to_polars())
    assert theirs.rows == frame.height


def test_columns_in_another_order_add_up_and_pos_label_picks_one(tmp_path):
    frame = three_classes()
    frame[200:].write_csv(tmp_path / "rows.csv")
    ct.score_tally(tmp_path / "rows.csv", "y", CLASSES[::-1]).save(tmp_path / "late.parquet")
    total = ct.score_tally(frame[:200], "y", CLASSES) + ct.Tally.load(tmp_path / "late.parquet")
    for function in (ct.log_loss, ct.brier_score_loss, ct.average_precision_score):
        for options in ({"missing": "drop"}, {"missing": "drop", "pos_label": "cat"}):
            close(function(total, **options), function(frame, "y", CLASSES, **options))


def test_days_are_saved_and_merged_once(run, tmp_path):
    frame = shaped("usual", 500)
    for (day,), rows in frame.group_by("day"):
        rows.write_csv(tmp_path / "rows.csv")
        run("tally", "rows.csv", "y", "--score", "p", "--id", day, "-o", f"day{day}.parquet")
    run("merge", "day*.parquet", "-o", "month.parquet")
    month = ct.Tally.merge([ct.Tally.load(tmp_path / "month.parquet"), ct.score_tally(rows, "y", "p", id=str(day))])
    assert (month.kind, month.rows, sorted(month.ids)) == ("scores", 500, ["0", "1", "2"])
    close(ct.log_loss(tmp_path / "month.parquet"), sk.log_loss(frame["y"], frame["p"]))
    ct.tally([0], [0]).save(tmp_path / "labels.parquet")
    versions = [pl.read_parquet_metadata(tmp_path / f"{name}.parquet")["crosstally"] for name in ("month", "labels")]
    assert [json.loads(text)["version"] for text in versions] == [2, 1]


SCORES, LABELS = ct.score_tally([0, 1], [0.2, 0.7]), ct.tally([0, 1], [0, 1])


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: ct.f1_score(SCORES), "holds no predicted labels"),
        (lambda: ct.classification_report(LABELS, baseline=SCORES), "holds no predicted labels"),
        (lambda: ct.roc_auc_score(LABELS), "holds no scores"),
        (lambda: SCORES + LABELS, "of scores and another of labels"),
        (lambda: SCORES + ct.score_tally([0, 1], [0.2, 0.7], pos_label=0), "different positive classes"),
        (lambda: SCORES + ct.score_tally([0, 1], np.eye(2)), "the same score columns"),
        (lambda: ct.roc_auc_score(SCORES, pos_label=0), "the scores are those of 1"),
        (lambda: ct.roc_auc_score(SCORES, sample_weight="w"), "fixed when it was counted"),
        (lambda: SCORES.relabel({0: 2}), "fixed when it was counted"),
        (lambda: ct.roc_auc_score(ct.score_tally([0, 1, 1], [0.2, None, 1])), "missing .* 1 row"),
        (lambda: ct.score_tally([1, 2], [0.2, 0.7]), "Pass pos_label"),
    ],
)
def test_refusals(call, message):
    with pytest.raises(ct.CrosstallyError, match=message):
        call()


def test_a_page_of_ten_classes_reads_its_file_twice(tmp_path, monkeypatch):

    random, names = np.random.default_rng(0), list(map(str, range(10)))
    frame = pl.DataFrame(random.dirichlet([1] * 10, 200), names).with_columns(y=random.integers(10, size=200))
    frame.write_parquet(path := tmp_path / "rows.parquet")
    reads = spied(monkeypatch, Files, "part_sets")
    command(["scores", str(path), "y", *names, "-o", str(tmp_path / "page.html")], standalone_mode=False)
    assert (tmp_path / "page.html").read_text().count("<polyline") == 30
    assert len(reads) == 2
