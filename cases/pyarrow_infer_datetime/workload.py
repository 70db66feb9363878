"""Finds the Arrow type of a NumPy array of dates."""

from typing import Iterator

import numpy as np
import pyarrow as pa

VALUES = 16


def reported() -> Iterator[None]:
    dates = np.arange(VALUES).astype("datetime64[s]")
    while True:
        assert pa.infer_type(dates) == pa.timestamp("s")
        yield


def from_dtype() -> Iterator[None]:
    dates = np.arange(VALUES).astype("datetime64[s]")
    while True:
        assert pa.from_numpy_dtype(dates.dtype) == pa.timestamp("s")
        yield
