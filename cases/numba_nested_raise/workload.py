"""Passes a new array to a compiled function that rejects its other argument."""

from typing import Callable, Iterator

import numpy as np
from numba import njit

SAMPLES = 1024  # 8 KiB


@njit
def check_gain(gain: float) -> None:
    if gain > 1:
        raise ValueError("the gain is too high")


@njit
def amplify(samples: np.ndarray, gain: float) -> None:
    check_gain(gain)
    for index in range(samples.size):
        samples[index] *= gain


@njit
def amplify_with_own_check(samples: np.ndarray, gain: float) -> None:
    if gain > 1:
        raise ValueError("the gain is too high")
    for index in range(samples.size):
        samples[index] *= gain


def call_with_bad_gain(function: Callable[[np.ndarray, float], None]) -> Iterator[None]:
    while True:
        try:
            function(np.ones(SAMPLES), 2.0)
        except ValueError:
            yield
        else:
            raise AssertionError("the gain was accepted")


def reported() -> Iterator[None]:
    yield from call_with_bad_gain(amplify)


def direct_raise() -> Iterator[None]:
    yield from call_with_bad_gain(amplify_with_own_check)
