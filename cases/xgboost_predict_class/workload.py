"""Serves an XGBoost model, one row at a time."""

import gc
from typing import Iterator

import numpy as np
import xgboost


def predict_rows() -> Iterator[None]:
    rows = np.random.default_rng(0).random((100, 8), dtype=np.float32)
    booster = xgboost.train({"nthread": 1}, xgboost.DMatrix(rows, label=rows[:, 0]), num_boost_round=4)
    while True:
        assert booster.inplace_predict(rows[:1]).shape == (1,)
        yield


def reported() -> Iterator[None]:
    gc.disable()  # Services do this to avoid the collector's pauses.
    yield from predict_rows()


def collector_on() -> Iterator[None]:
    yield from predict_rows()
