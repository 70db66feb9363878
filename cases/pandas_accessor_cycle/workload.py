"""Uses a custom accessor on one short-lived DataFrame after another."""

from typing import Iterator

import numpy as np
import pandas as pd

ROWS = 2**17  # 1 MiB


@pd.api.extensions.register_dataframe_accessor("samples")
class Samples:
    def __init__(self, frame: pd.DataFrame) -> None:
        self.frame = frame

    def count(self) -> int:
        return len(self.frame)


def load() -> pd.DataFrame:
    return pd.DataFrame({"score": np.ones(ROWS)})


def reported() -> Iterator[None]:
    while True:
        assert load().samples.count() == ROWS
        yield


def called_directly() -> Iterator[None]:
    while True:
        assert Samples(load()).count() == ROWS
        yield
