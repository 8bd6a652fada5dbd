"""The public functions that say where a model is wrong, and why a figure moved."""

from crosstally.api.diagnosis.change import explain_change
from crosstally.api.diagnosis.gaps import disparity

__all__ = ["disparity", "explain_change"]
