"""The public functions of scores."""
