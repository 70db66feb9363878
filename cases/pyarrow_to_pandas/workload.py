"""Converts one Arrow table to pandas again and again, and drops each result."""

from typing import Iterator

import numpy as np
import pyarrow as pa

ROWS = 2**18  # 2 MiB


def reported() -> Iterator[None]:
    table = pa.table({"id": np.arange(ROWS)})
    while True:
        table.to_pandas()
        yield
