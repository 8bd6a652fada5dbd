"""The plots."""

import io

import numpy as np
import polars as pl
import pytest
from helpers import close
from matplotlib import pyplot

import crosstally as ct


@pytest.fixture
def ax():
    figure, axes = pyplot.subplots()
    yield axes
    figure.savefig(io.BytesIO())  # bad mathtext fails only when it is drawn
    pyplot.close(figure)


def test_confusion_matrix(ax):
    y, p = ["$\\x$", "b", "b"], ["$\\x$", "b", "$\\x$"]
    assert ct.plot.confusion_matrix(y, p, ax=ax) is ax
    close(ax.images[0].get_array(), ct.confusion_matrix(y, p, "true"))
    assert [label.get_text() for label in ax.get_yticklabels()] == ["$\\x$", "b"]


def test_a_thousand_classes_keep_their_worst_cell_in_sight(ax):
    y = np.arange(1000)
    ct.plot.confusion_matrix(ct.tally(y, np.where(y == 3, 900, y)), ax=ax)
    assert ax.images[0].get_array()[0, 900 // 8] == 1
    assert len(ax.get_xticks()) <= 12


@pytest.mark.parametrize("name", ["roc", "precision_recall", "calibration"])
def test_a_line_for_each_group(ax, name):
    random = np.random.default_rng(0)
    s = random.random(200_000)
    frame = pl.DataFrame({"y": random.random(len(s)) < s, "s": s, "_k": random.choice(["$\\x$", "b"], len(s))})
    getattr(ct.plot, name)(frame, "y", "s", by="_k", ax=ax)
    assert [text.get_text().split(" (")[0] for text in ax.get_legend().get_texts()] == ["_k = $\\x$", "_k = b"]
    assert [len(line.get_xdata()) < 5000 for line in ax.lines] == [True, True]
    if name == "roc":
        close(np.trapezoid(*ax.lines[1].get_data()[::-1]), ct.roc_auc_score(frame.filter(_k="b"), "y", "s"), 1e-3)


def test_models_and_later_calls_share_a_legend(ax):
    y, scores = [0, 0, 1, 1], {"old": [0.1, 0.4, 0.35, 0.8], "new": [0.1, 0.2, 0.6, 0.8]}
    ct.plot.roc(y, scores, ax=ax)
    ct.plot.roc(y, np.eye(2)[y], label="oracle", ax=ax)
    names = ["old (AUC 0.750)", "new (AUC 1.000)", "oracle, 0 (AUC 1.000)", "oracle, 1 (AUC 1.000)"]
    assert [text.get_text() for text in ax.get_legend().get_texts()] == names


def test_calibration_keeps_the_order_of_models(ax):
    ct.plot.calibration([0, 1], {"old": [0.3, 0.6], "new": [0.1, 0.9]}, ax=ax)
    assert [line.get_label() for line in ax.lines] == ["model = old", "model = new"]


def test_the_calibration_of_rare_events_is_spread_out(ax):
    random = np.random.default_rng(0)
    s = np.exp(random.normal(-7, 1, 50_000))
    ct.plot.calibration(random.random(len(s)) < s, s, ax=ax)
    _, bars, markers = ax.collections
    assert (ax.get_xscale(), len(markers.get_sizes())) == ("symlog", 10)
    assert sum(low <= x <= high for (x, low), (_, high) in bars.get_segments()) >= 9
