"""The functions of `crosstally.plot`."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any, Literal, Unpack

import numpy as np

from crosstally.api.call import Call
from crosstally.api.forms import call_forms
from crosstally.api.keywords import Drawing, Keys, Showing, Values
from crosstally.api.scores import charts
from crosstally.api.scores.call import ScoreCall
from crosstally.derive import tables
from crosstally.errors import needs_extra
from crosstally.inference import normal
from crosstally.model.options import check_choice, check_count
from crosstally.render import lines
from crosstally.render.grid import MISSING
from crosstally.render.grid import label as shown_label

if TYPE_CHECKING:
    from matplotlib.axes import Axes


_ANNOTATED_CLASSES = 15
_NAMED_CLASSES = 30
# With more classes than this, a cell would be smaller than a pixel or two.
_MAX_BLOCKS = 125
_MAX_LEGEND = 12
_NAMED = "crosstally-line"
_RARE = 0.05

MEANINGS = {
    "ax": "The Matplotlib Axes to draw on. By default, a new figure's.",
    "label": "The line's name in the legend, or the start of each line's.",
}


@call_forms
def confusion_matrix(
    y_true: Values = None,
    y_pred: Values = None,
    normalised: bool | Literal["true", "pred"] = "true",
    *,
    ax: Axes | None = None,
    **options: Unpack[Showing],
) -> Axes:
    """A heat map, by default of each row's shares. With many classes, a square shows its largest cell."""
    check_choice("normalised", normalised, (True, False, "true", "pred"))
    ax = _axes(ax)
    from matplotlib.colors import PowerNorm

    matrix = Call.of(y_true, y_pred, None, options).matrix().pooled()
    shown = matrix.reported.nonzero()[0]
    names, size = shown_label(matrix.names[shown]), len(shown)
    block = -(-size // _MAX_BLOCKS)
    if block == 1:
        values = tables.dense(matrix, normalised, with_unanswered=True)
    else:
        values = tables.largest_in_blocks(matrix, normalised, block)
    bottom, right = (length * block - 0.5 for length in values.shape)
    # The square root keeps rare mistakes visible beside the diagonal.
    norm = PowerNorm(0.5, 0, 1 if normalised in ("true", "pred") else values.max() or 1)
    image = ax.imshow(values, cmap="Blues", norm=norm, extent=(-0.5, right, bottom, -0.5), interpolation="nearest")
    meaning = {"true": "Share of the actual class", "pred": "Share of the predicted class", True: "Share of all rows"}
    title = meaning.get(normalised, "Rows") + (f" (largest of {block} x {block} cells)" if block > 1 else "")
    ax.figure.colorbar(image, ax=ax, label=title)
    ticks = np.arange(0, size, 1 if size <= _NAMED_CLASSES else -(-size // 10))
    texts = [_shortened(name) for name in names[ticks]]
    style: dict[str, Any] = {
        "parse_math": False,
        "fontsize": "medium" if len(ticks) <= _ANNOTATED_CLASSES else "x-small",
    }
    upright = sum(map(len, texts)) + len(texts) <= 40
    unanswered = {right - block / 2: MISSING} if right > bottom else {}
    ax.set_xticks([*ticks, *unanswered], [*texts, *unanswered.values()], rotation=0 if upright else 90, **style)
    ax.set_yticks(ticks, texts, **style)
    ax.set(xlabel="Predicted", ylabel="Actual")
    if size <= _ANNOTATED_CLASSES:
        for (row, column), value in np.ndenumerate(values):
            text = f"{value:.2f}" if values.dtype.kind == "f" else f"{value:,}"
            colour = "white" if norm(value) > 0.6 else "black"
            ax.text(
                column, row, text * bool(value), ha="center", va="center", color=colour, fontsize=min(11, 75 / size)
            )
    return ax


@call_forms
def roc(
    y_true: Values = None,
    y_score: Values = None,
    *,
    by: Keys | None = None,
    ax: Axes | None = None,
    label: str | None = None,
    **options: Unpack[Drawing],
) -> Axes:
    """The ROC curve, with a line for each group and each model or class, named with its AUC."""
    return _draw(charts.curves(ScoreCall.of(y_true, y_score, by, options, models=True), "roc_auc", label), ax)


@call_forms
def precision_recall(
    y_true: Values = None,
    y_score: Values = None,
    *,
    by: Keys | None = None,
    ax: Axes | None = None,
    label: str | None = None,
    **options: Unpack[Drawing],
) -> Axes:
    """The precision-recall curve, with a line for each group and each model or class, named with its AP."""
    return _draw(charts.curves(ScoreCall.of(y_true, y_score, by, options, models=True), "average_precision", label), ax)


@call_forms
def calibration(
    y_true: Values = None,
    y_proba: Values = None,
    *,
    n_bins: int = 10,
    strategy: Literal["auto", "uniform", "quantile"] = "auto",
    by: Keys | None = None,
    ax: Axes | None = None,
    label: str | None = None,
    **options: Unpack[Drawing],
) -> Axes:
    """The observed rate against the mean score of each bin, with a line for each group and each model or class.

    A marker's area shows its bin's rows, and a bar the rate's 95% interval. "auto" takes quantile bins where one
    uniform bin would hold nine rows in ten. Small scores are drawn on logarithmic axes.
    """
    check_count("n_bins", n_bins)
    check_choice("strategy", strategy, ("auto", "uniform", "quantile"))
    chart = charts.calibration(ScoreCall.of(y_true, y_proba, by, options, models=True), n_bins, strategy, label)
    ax = _draw(chart, ax)
    most = max((line.rows.max() for line in chart.lines if line.rows is not None), default=1)
    for line, drawn in zip(chart.lines, ax.lines[len(ax.lines) - len(chart.lines) :], strict=True):
        rows, colour = np.asarray(line.rows), drawn.get_color()
        ax.vlines(line.x, *normal.wilson(line.y, rows, normal.quantile(0.95)), linewidth=1, alpha=0.6, color=colour)
        ax.scatter(line.x, line.y, 8 + 90 * rows / most, color=colour)
    ax.set_xlabel(f"{chart.x_title} (the largest marker is {most:,} rows)")
    scores = np.concatenate([[], *(line.x for line in chart.lines)])
    if scores.any() and np.median(scores) < _RARE:
        # Linear under this, so that a bin with no positive row is still in sight.
        floor = 10 ** np.floor(np.log10(max(scores[scores > 0].min(), 0.1 / most)))
        top = min(1.2, 4 * max(scores.max(), *(line.y.max() for line in chart.lines)))
        ax.set_xscale("symlog", linthresh=floor, linscale=0.5)
        ax.set_yscale("symlog", linthresh=floor, linscale=0.5)
        ax.set(xlim=(-floor / 5, top), ylim=(-floor / 5, top))
    return ax


def _draw(chart: lines.Chart, ax: Axes | None) -> Axes:
    ax = _axes(ax)
    for line in chart.lines:
        ax.plot(
            line.x,
            line.y,
            label=line.name or None,
            drawstyle="steps-post" if chart.stepped else "default",
            gid=_NAMED if line.name else None,
        )
    if chart.diagonal:
        ax.add_collection(_diagonal())
    ax.set(xlabel=chart.x_title, ylabel=chart.y_title, xlim=(-0.02, 1.02), ylim=(-0.02, 1.02))
    # Lines that were there before keep their place in the legend.
    named = [line for line in ax.lines if line.get_gid() == _NAMED or not str(line.get_label()).startswith("_")]
    if 0 < len(named) <= _MAX_LEGEND:
        # The names are set afterwards, because a legend hides those that start with an underscore.
        legend = ax.legend(named, ["group"] * len(named), fontsize="small")
        for text, drawn in zip(legend.get_texts(), named, strict=True):
            text.set(text=drawn.get_label(), parse_math=False)
    return ax


def _diagonal() -> Any:
    """A collection, so that the Axes' lines are the groups' and no others."""
    from matplotlib.collections import LineCollection

    return LineCollection([[(0, 0), (1, 1)]], colors="0.7", linestyles="dashed", linewidths=1, zorder=1)


def _axes(ax: Axes | None) -> Axes:
    if ax is not None:
        return ax
    with needs_extra("plot", "matplotlib"):
        from matplotlib import pyplot

    return pyplot.subplots(layout="constrained")[1]


def _shortened(name: str) -> str:
    return name if len(name) <= 24 else name[:23] + "\N{HORIZONTAL ELLIPSIS}"
