"""The public functions: signatures, docstrings and call forms. No arithmetic."""

from crosstally.api import diagnosis, scores, storing, warehouse
from crosstally.api.choosing import bins, join, period
from crosstally.api.comparing import compare
from crosstally.api.diagnosis import *  # noqa: F403
from crosstally.api.label_metrics import (
    accuracy_score,
    balanced_accuracy_score,
    class_likelihood_ratios,
    classification_error,
    cohen_kappa_score,
    f1_score,
    false_negative_rate,
    false_positive_rate,
    fbeta_score,
    hamming_loss,
    jaccard_score,
    matthews_corrcoef,
    multilabel_confusion_matrix,
    npv_score,
    precision_recall_fscore_support,
    precision_score,
    recall_score,
    specificity_score,
)
from crosstally.api.scores import *  # noqa: F403
from crosstally.api.storing import *  # noqa: F403
from crosstally.api.tables import (
    check,
    classification_report,
    confusion_counts,
    confusion_matrix,
    format_report,
    tally,
    top_confusions,
)
from crosstally.api.tallies import Tally
from crosstally.api.verdict import Verdict
from crosstally.api.warehouse import *  # noqa: F403
from crosstally.errors import CrosstallyError, DatabaseError, MissingFileError, NoRowsError

__all__ = [
    "CrosstallyError",
    "DatabaseError",
    "MissingFileError",
    "NoRowsError",
    "Tally",
    "Verdict",
    "accuracy_score",
    "balanced_accuracy_score",
    "bins",
    "check",
    "class_likelihood_ratios",
    "classification_error",
    "classification_report",
    "cohen_kappa_score",
    "compare",
    "confusion_counts",
    "confusion_matrix",
    "f1_score",
    "false_negative_rate",
    "false_positive_rate",
    "fbeta_score",
    "format_report",
    "hamming_loss",
    "jaccard_score",
    "join",
    "matthews_corrcoef",
    "multilabel_confusion_matrix",
    "npv_score",
    "period",
    "precision_recall_fscore_support",
    "precision_score",
    "recall_score",
    "specificity_score",
    "tally",
    "top_confusions",
]
__all__ += diagnosis.__all__
__all__ += scores.__all__
__all__ += storing.__all__
__all__ += warehouse.__all__
