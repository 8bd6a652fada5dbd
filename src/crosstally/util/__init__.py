"""Plumbing that knows nothing of classification."""
