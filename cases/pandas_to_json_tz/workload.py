"""Serialises a column of timestamps to JSON."""

from typing import Iterator

import pandas as pd

ROWS = 50


def events() -> pd.DataFrame:
    return pd.DataFrame({"time": pd.date_range("2025-01-01", periods=ROWS, freq="s", tz="UTC")})


def reported() -> Iterator[None]:
    frame = events()
    while True:
        frame.to_json(orient="values", date_format="iso")
        yield


def no_time_zone() -> Iterator[None]:
    frame = events()
    frame["time"] = frame["time"].dt.tz_convert(None)
    while True:
        frame.to_json(orient="values", date_format="iso")
        yield
