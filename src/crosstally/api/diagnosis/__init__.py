"""The public functions that say where a model is wrong, and why a figure moved."""

from crosstally.api.diagnosis.change import explain_change
from crosstally.api.diagnosis.gaps import disparity
from crosstally.api.diagnosis.slices import find_slices

__all__ = ["disparity", "explain_change", "find_slices"]
