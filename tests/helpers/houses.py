"""A made-up table with every kind of column."""

import numpy as np
import pandas as pd


def houses(rows=200):
    rng = np.random.default_rng(0)
    area, town = (
        rng.uniform(40, 2400, rows).round(2),
        rng.choice(["Évry", "Lyon", "Nice, Est"], rows),
    )
    return pd.DataFrame(
        {
            "id": np.arange(rows) + 7,
            "area": area,
            "rooms": np.where(rng.random(rows) < 0.1, np.nan, rng.integers(1, 6, rows)),
            "<script>": town,
            "sold": pd.Timestamp("2020-01-01") + pd.to_timedelta(rng.integers(0, 900, rows), "D"),
            "country": "FR",
            "price": (area * np.where(town == "Lyon", 30, 10) + rng.normal(0, 99, rows)).round(1),
        }
    )
