"""Turns each batch of class labels into one-hot rows."""

from typing import Iterator

import numpy as np

CLASSES = 10
LABELS = np.arange(32) % CLASSES


def reported() -> Iterator[None]:
    while True:
        rows = np.eye(CLASSES)[LABELS]
        assert rows.sum() == len(LABELS)
        yield


def index_arrays() -> Iterator[None]:
    while True:
        rows = np.zeros((len(LABELS), CLASSES))
        rows[np.arange(len(LABELS)), LABELS] = 1
        assert rows.sum() == len(LABELS)
        yield
