"""Fits a support vector machine and carries on if the fit is refused, as a search of parameters does."""

from typing import Iterator

import numpy as np
from sklearn.svm import NuSVC

X = np.linspace(-1, 1, 200).reshape(100, 2)
Y = np.repeat([0, 1], 50)


def reported() -> Iterator[None]:
    weights = np.repeat([0.0, 1.0], 50)
    while True:
        try:
            NuSVC().fit(X, Y, sample_weight=weights)
        except ValueError:
            pass
        else:
            raise AssertionError("The weights were accepted.")
        yield


def accepted() -> Iterator[None]:
    weights = np.ones(100)
    while True:
        assert NuSVC().fit(X, Y, sample_weight=weights).fit_status_ == 0
        yield
