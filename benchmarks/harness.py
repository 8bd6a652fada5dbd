"""Time our call and its rivals in turn, check that they agree, and print a row."""

import re
import time
import types

import numpy as np

SIZES = {"100": 100, "100k": 100_000, "10M": 10_000_000}
settings = types.SimpleNamespace(full=False, match="")

ratios = []  # of every race so far

_SECONDS_A_RACE = 0.5


def wanted(name):
    return re.search(settings.match, name) is not None


def header(*columns):
    columns = columns or ("Work", "crosstally", "Fastest alternative", "Its time", "Ratio", "Target")
    print(f"| {' | '.join(columns)} |\n|{'---|' * len(columns)}")


def row(*cells):
    print(f"| {' | '.join(map(str, cells))} |", flush=True)


def race(name, ours, rivals, target, agree):
    """`agree(our result, a rival's)` raises if they differ. The ratio is the fastest rival's time over ours."""
    if not wanted(name):
        return
    calls = {None: ours, **rivals}
    first = {key: _timed(call) for key, call in calls.items()}
    for key in rivals:
        agree(first[None][1], first[key][1])
    times = {key: [seconds] for key, (seconds, _) in first.items()}
    # Everyone is called equally often, in turn, so that a noisy moment costs all alike. Only a rival that is three
    # times behind another after two calls drops out.
    for turn in range(60):
        for key, call in calls.items():
            times[key].append(_timed(call)[0])
        rival = min(rivals, key=lambda key: min(times[key]))
        calls = {key: call for key, call in calls.items() if key is None or min(times[key]) < 3 * min(times[rival])}
        a_turn = sum(min(times[key]) for key in calls)
        if (turn + 1) * a_turn > _SECONDS_A_RACE and (turn >= 3 or a_turn > _SECONDS_A_RACE):
            break
    ratio = min(times[rival]) / min(times[None])
    verdict = "" if target is None else f"{target:.3g}x" + ("" if ratio >= target else " **missed**")
    row(
        name,
        duration(min(times[None])),
        rival,
        duration(min(times[rival])),
        f"{ratio:,.{2 if ratio < 10 else 0}f}x",
        verdict,
    )
    ratios.append(ratio)


def duration(seconds):
    return f"{seconds:.3g} s" if seconds >= 1 else f"{seconds * 1000:.3g} ms"


def close(ours, theirs, tolerance=1e-9):
    np.testing.assert_allclose(np.asarray(ours, float), np.asarray(theirs, float), rtol=tolerance)


def _timed(call):
    start = time.perf_counter()
    result = call()
    return time.perf_counter() - start, result
