"""Generated inputs, and comparisons that several test files share."""

import numpy as np
import polars as pl
from hypothesis import strategies as st

LABEL_POOLS = [
    [0, 1],
    [False, True],
    [0, 1, 2, 3, 4],
    [-3, 7, 100, 101],
    [2**53, 2**53 + 1, -(2**62), 5],
    [0.0, 1.0, 2.0],
    ["cat", "dog", "Émeu", "07", "7", "macro avg", "NA"],
]
WEIGHTS = st.sampled_from([0.0, 0.1, 0.5, 1.0, 2.0, 3.7])


@st.composite
def predictions(draw, pools=LABEL_POOLS, models=1):
    """(the pool of labels, y_true, *y_preds, weights or None)."""
    pool, size = draw(st.sampled_from(pools)), draw(st.integers(1, 30))
    columns = [draw(st.lists(st.sampled_from(pool), min_size=size, max_size=size)) for _ in range(1 + models)]
    weights = draw(st.none() | st.lists(WEIGHTS, min_size=size, max_size=size).filter(any))
    return pool, *columns, weights


def close(ours, theirs, tolerance=1e-12):
    np.testing.assert_allclose(np.asarray(ours, float), np.asarray(theirs, float), rtol=tolerance, atol=tolerance)


def same_table(ours, expected):
    """Equal names, order and values. SQL's NULL stands for NaN, and a database may keep True as 1."""
    assert ours.columns == expected.columns
    assert ours.height == expected.height
    for name in expected.columns:
        if expected[name].dtype.is_float():
            close(*(frame[name].cast(pl.Float64).fill_null(np.nan) for frame in (ours, expected)))
        else:
            assert ours[name].to_list() == expected[name].to_list(), name


def messy(rows=400, seed=0):
    """Null labels and keys, a class that is only predicted, weights with zeros, and tied scores."""
    random = np.random.default_rng(seed)

    def drawn(values):
        return pl.Series([values[place] for place in random.integers(len(values), size=rows)])

    y = drawn(["ant", "bee", "bee", "cat", "dog", "dog", "dog", None])
    return pl.DataFrame(
        {
            "y": y,
            "yhat": y.zip_with(pl.Series(random.random(rows) < 0.6), drawn(["ant", "bee", "cat", "dog", "eel", None])),
            "region": drawn(["eu", "us", None]),
            "fold": drawn([1, 2, 10]),
            "w": drawn([0.0, 0.3, 1.0, 2.5]),
            "flag": drawn([0, 1, 1, 0, 0]),
            "score": random.random(rows).round(1),
        }
    )


def spied(monkeypatch, owner, name):
    """A list that gains an entry whenever the function returns: False if it declined by returning None."""
    function, results = getattr(owner, name), []

    def spy(*arguments, **options):
        results.append((result := function(*arguments, **options)) is not None)
        return result

    monkeypatch.setattr(owner, name, spy)
    return results
