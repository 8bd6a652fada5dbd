"""Matplotlib plots. Each takes the inputs of the function that it draws, and `ax=`, and returns the Axes."""

from crosstally.api.plots import calibration, confusion_matrix, precision_recall, roc

__all__ = ["calibration", "confusion_matrix", "precision_recall", "roc"]
