"""Every formula, written once: one registry for counts, and one for scores."""
