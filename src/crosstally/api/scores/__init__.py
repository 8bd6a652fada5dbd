"""The public functions of scores."""

from crosstally.api.scores.metrics import (
    average_precision_score,
    brier_score_loss,
    log_loss,
    precision_recall_curve,
    roc_auc_score,
    roc_curve,
    top_k_accuracy_score,
)
from crosstally.api.scores.report import score_report
from crosstally.api.scores.sql import scores_sql
from crosstally.api.scores.tallies import score_tally
from crosstally.api.scores.thresholds import (
    best_threshold,
    calibration_error,
    calibration_table,
    gains_table,
    threshold_table,
)

__all__ = [
    "average_precision_score",
    "best_threshold",
    "brier_score_loss",
    "calibration_error",
    "calibration_table",
    "gains_table",
    "log_loss",
    "precision_recall_curve",
    "roc_auc_score",
    "roc_curve",
    "score_report",
    "score_tally",
    "scores_sql",
    "threshold_table",
    "top_k_accuracy_score",
]
