"""Metrics from scores.

Each is a term for each row, summed into cells by group and actual class. Losses read the term off the row
itself; AUC and average precision read it off the row's standing among the others, which takes a sort.
"""
