"""Make payments.csv: invented payments, and a fraud model with two planted weaknesses.

It is wrong 5% of the time, but 35% of the time on tablets from the age of 60, and 20% where the region is unknown.
"""

from pathlib import Path

import numpy as np
import polars as pl

ROWS = 5000
random = np.random.default_rng(0)
age = random.integers(18, 81, ROWS)
device = random.choice(["phone", "laptop", "tablet"], ROWS, p=[0.5, 0.3, 0.2])
region = random.choice(["north", "south", "east", "west", ""], ROWS, p=[0.25, 0.25, 0.22, 0.22, 0.06])
is_fraud = random.random(ROWS) < 0.3
is_wrong = random.random(ROWS) < np.select([(device == "tablet") & (age >= 60), region == ""], [0.35, 0.2], 0.05)

pl.DataFrame(
    {
        "id": np.arange(ROWS),
        "day": np.datetime64("2026-03-01") + np.arange(ROWS) * 28 // ROWS,
        "device": device,
        "age": age,
        "region": pl.Series(region).replace("", None),
        "amount": random.lognormal(3, 1, ROWS).round(2),
        "y": np.where(is_fraud, "fraud", "ok"),
        "yhat": np.where(is_fraud != is_wrong, "fraud", "ok"),
    }
).write_csv(Path(__file__).with_name("payments.csv"))
