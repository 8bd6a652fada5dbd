"""Time our call and its rivals in turn, check that they agree, and print a row."""

import re
import time
import types

import numpy as np

SIZES = {"100": 100, "100k": 100_000, "10M": 10_000_000}
settings = types.SimpleNamespace(full=False, match="")

_SECONDS_A_TURN = 0.06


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
        return None
    calls = {None: ours, **rivals}
    first = {key: _timed(call) for key, call in calls.items()}
    for key in rivals:
        agree(first[None][1], first[key][1])
    times = {key: [seconds] for key, (seconds, _) in first.items()}
    # Rounds alternate, so that a noisy moment costs every contestant alike.
    for turn in range(1 if settings.full else 4):
        contender = min(min(times[key]) for key in rivals)
        for key, call in calls.items():
            best = min(times[key])
            is_hopeless = key is not None and (turn or settings.full) and best > 3 * contender
            # A first call can be slow for reasons of its own, such as a JVM warming up.
            if best < (0.9 if turn or (settings.full and key) else 4) and not is_hopeless:
                times[key] += [
                    _timed(call)[0] for _ in range(max(1 + (best < 0.9), min(30, int(_SECONDS_A_TURN / best))))
                ]
    rival = min(rivals, key=lambda key: min(times[key]))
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
    return ratio


def duration(seconds):
    return f"{seconds:.3g} s" if seconds >= 1 else f"{seconds * 1000:.3g} ms"


def close(ours, theirs, tolerance=1e-9):
    np.testing.assert_allclose(np.asarray(ours, float), np.asarray(theirs, float), rtol=tolerance)


def _timed(call):
    start = time.perf_counter()
    result = call()
    return time.perf_counter() - start, result
