"""Scores that this process reads: summed, or sorted in memory or on disk."""
