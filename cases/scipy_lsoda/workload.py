"""Solves a small system of differential equations again and again, as a fit of its parameters does."""

from typing import Iterator

import numpy as np
from scipy.integrate import odeint, solve_ivp


def decay(t: float, y: np.ndarray) -> np.ndarray:
    return -y


def reported() -> Iterator[None]:
    while True:
        solution = solve_ivp(decay, [0, 1], np.ones(3), method="LSODA")
        assert 0.36 < solution.y[0, -1] < 0.37
        yield


def through_odeint() -> Iterator[None]:
    while True:
        states = odeint(decay, np.ones(3), [0, 1], tfirst=True)
        assert 0.36 < states[-1, 0] < 0.37
        yield
